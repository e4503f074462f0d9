"""Which nodes a piece has, and where it starts and ends.

The piece is all that its outputs need, back to the values at which it is cut, or else to the model's inputs. A module
is cut at each value that it takes from other nodes, unless only constants lead to that value: those nodes come along.

The outputs may lie in a subgraph. The piece then has that graph's nodes and those that it needs of the graphs around.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from onnxtools.analysis.inspecting.lookup import NameFinder
from onnxtools.edit.extract.modules import module_nodes
from onnxtools.edit.flow import constant_wires
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.rewrite.cutting import Cutter, iter_in_order
from onnxtools.shapes.results import ModelShapes
from onnxtools.wording import counted, listing


@dataclass(frozen=True, slots=True)
class CutRequest:
    modules: Sequence[str]
    starts: Sequence[str]
    ends: Sequence[str]


@dataclass(slots=True)
class Piece:
    scope: Scope
    """The graph in which all of its values can be seen."""
    vertices: list[Vertex]
    """In an order in which they can run."""
    inputs: list[Wire]
    outputs: list[Wire]
    weights: list[Wire]
    """The initializers that it reads."""
    named: Collection[Wire]
    """The inputs that the user asked for."""
    warnings: list[str] = field(default_factory=list)


def find_piece(cutter: Cutter, shapes: ModelShapes, request: CutRequest) -> Piece:
    return _Finder(cutter, shapes).piece(request)


def enclosing(scope: Scope) -> list[Scope]:
    """The graph itself, then those around it."""
    scopes = [scope]
    while owner := scopes[-1].owner:
        scopes.append(owner.scope)
    return scopes


class _Finder:
    """Turns a request for a cut into the piece's nodes and ends."""

    def __init__(self, cutter: Cutter, shapes: ModelShapes) -> None:
        self._cutter, self._shapes, self._index = cutter, shapes, shapes.index
        self._constant = constant_wires(self._index)
        self._warnings: list[str] = []

    def piece(self, request: CutRequest) -> Piece:
        named, outputs = self._values(request.starts), self._values(request.ends)
        cuts = named
        if request.modules:
            module_inputs, module_outputs = self._module_ends(request.modules)
            cuts, outputs = named or module_inputs, outputs or module_outputs
        outputs = outputs or self._outputs_after(named)
        scope = self._common_scope([*named, *outputs])

        stops = set(cuts)
        vertices = self._cutter.needed(outputs, stops)
        needed = {*outputs, *(wire for vertex in vertices for wire in vertex.needs)}
        self._refuse_idle(named, needed, vertices)
        sources = [wire for outer in enclosing(scope) for wire in outer.wires if wire in needed and not wire.producer]
        uncut = [wire for wire in sources if wire not in stops]
        fed = [wire for wire in uncut if not wire.constant]
        if named and fed:
            self._warn_of_bypass(named, vertices, fed)
        inputs = [wire for wire in cuts if wire in needed] + fed
        weights = [wire for wire in uncut if wire.constant]
        return Piece(scope, vertices, inputs, outputs, weights, set(named), self._warnings)

    def _error(self, message: str) -> OnnxToolsError:
        return OnnxToolsError(f"{self._shapes.model.path}: {message}")

    def _values(self, names: Sequence[str]) -> list[Wire]:
        if not names:
            return []
        finder = NameFinder(self._index)
        return list(dict.fromkeys(wire for name in names for wire in self._value(finder, name)))

    def _value(self, finder: NameFinder, name: str) -> list[Wire]:
        """Several, if the name is a glob."""
        found, nearest = finder.find_all([name])
        wires = [match for match in found if isinstance(match, Wire)]
        if not found:
            similar = (_names_for(match) for match in finder.find_all(nearest[name])[0])
            suggestions = dict.fromkeys(value for values in similar for value in values)
            raise self._error(f"it has no value {name!r}. The nearest: {listing(suggestions) or 'none'}.")
        if not wires:
            vertex = found[0]
            assert isinstance(vertex, Vertex)
            reads, gives = listing(filter(None, vertex.node.inputs)), listing(_names_for(vertex))
            raise self._error(f"{name!r} is a node. Name a value: it reads {reads or 'none'} and gives {gives}.")
        outside = [wire for wire in wires if wire.scope and not wire.scope.function]
        if not outside:
            raise self._error(f"{name!r} lies in a function, where it has a value for each call. Cut at a call.")
        main = [wire for wire in outside if wire.scope is self._index.main]
        return main or outside

    def _common_scope(self, wires: Sequence[Wire]) -> Scope:
        scopes = {wire.scope: wire for wire in wires if wire.scope}
        deepest = max(scopes, key=lambda scope: len(enclosing(scope)), default=self._index.main)
        for scope, wire in scopes.items():
            if scope not in enclosing(deepest):
                places = f"{scopes[deepest].name!r} lies in {deepest.path}, and {wire.name!r} in {scope.path}"
                raise self._error(f"{places}. A piece can't span both.")
        return deepest

    def _outputs_after(self, starts: Sequence[Wire]) -> list[Wire]:
        """An output that the starts don't lead to would bring back what the user is cutting off."""
        outputs = list(dict.fromkeys(self._common_scope(starts).outputs))
        after = self._downstream(starts)
        reached = [wire for wire in outputs if wire in after]
        if reached and len(reached) < len(outputs):
            others = listing(wire.name for wire in outputs if wire not in after)
            self._warnings.append(f"--from does not lead to {others}, which the piece leaves out")
        return reached or outputs

    def _downstream(self, starts: Iterable[Wire]) -> set[Wire]:
        after = set(starts)
        for vertex in iter_in_order(self._index, self._index.main):
            if not after.isdisjoint(vertex.needs):
                after.update(filter(None, vertex.outputs))
        return after

    def _refuse_idle(self, named: Sequence[Wire], needed: set[Wire], members: Collection[Vertex]) -> None:
        if undefined := sorted(wire.name for wire in needed if wire.scope is None):
            raise self._error(f"the piece reads {listing(undefined)}, which nothing in the model defines.")
        if idle := [wire.name for wire in named if wire not in needed]:
            raise self._error(f"the outputs of the piece don't need {listing(idle)}. --from must come ahead of --to.")
        if not members:
            raise self._error("no node lies between those values.")

    def _warn_of_bypass(self, named: Sequence[Wire], vertices: Sequence[Vertex], fed: Sequence[Wire]) -> None:
        """A skip connection or a mask goes around the cut, and brings the nodes ahead of it."""
        after = self._downstream(named)
        later = [vertex for vertex in vertices if not after.isdisjoint(vertex.needs)]
        taken = {wire: None for vertex in later for wire in vertex.needs}
        crossing = [wire.name for wire in taken if wire.producer and wire not in after and wire not in self._constant]
        if crossing:
            inputs = listing(wire.name for wire in fed)
            self._warnings.append(
                f"the piece also computes {listing(crossing)} from {inputs}. Add --from to cut there too"
            )

    def _module_ends(self, names: Sequence[str]) -> tuple[list[Wire], list[Wire]]:
        members = self._outermost({self._index.vertex(node) for node in module_nodes(self._shapes, names)})
        made = {wire: None for vertex in members for wire in vertex.outputs if wire}
        taken = {wire: None for vertex in members for wire in vertex.needs}
        inputs = [wire for wire in taken if wire not in made and wire not in self._constant]
        inside = set(members)
        others = (vertex for vertex in members[0].scope.vertices if vertex not in inside)
        wanted = {wire for vertex in others for wire in vertex.needs}
        leaving = [wire for wire in made if wire in wanted or wire.is_output]
        # Exporters share one Constant between layers, which makes it no result of the first.
        results = [wire for wire in leaving if wire not in self._constant]
        return inputs, results or leaving or [wire for wire in made if wire not in taken]

    def _outermost(self, members: set[Vertex]) -> list[Vertex]:
        """A node brings its subgraphs. Of a module that is spread over graphs, the largest part is taken."""
        outermost = []
        for vertex in iter_in_order(self._index, self._index.main):
            if vertex in members and not any(scope.owner in members for scope in enclosing(vertex.scope)):
                outermost.append(vertex)
        computing = [vertex for vertex in outermost if not self._constant.issuperset(filter(None, vertex.outputs))]
        (scope, _), *others = Counter(vertex.scope for vertex in computing or outermost).most_common()
        for other, count in others:
            where = other.path or "the main graph"
            self._warnings.append(f"the module also has {counted(count, 'node')} in {where}, which the cut leaves out")
        return [vertex for vertex in outermost if vertex.scope is scope]


def _names_for(match: Vertex | Wire) -> list[str]:
    return [match.name] if isinstance(match, Wire) else [name for name in match.node.outputs if name]
