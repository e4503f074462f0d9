"""What a picture of a graph shows: boxes and the arrows between them, with nothing about how they are drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnxtools.analysis.costs.analysis import Measurement
from onnxtools.analysis.costs.results import Analysis, Coverage, ModuleCost, NodeCost, awaited_dims
from onnxtools.analysis.inspecting.typed_graphs import typed_body, typed_graphs, typed_value
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Node, Tensor, Value
from onnxtools.shapes.results import GraphShapes, ModelShapes


@dataclass(slots=True, eq=False)
class Box:
    """A "group" is a run of nodes or modules. A "stub" is a value whose other end is not in the picture."""

    kind: Literal["node", "module", "group", "input", "output", "weight", "stub"]
    nodes: list[Node] = field(default_factory=list)
    value: Value | None = None
    module: ModuleCost | None = None
    costs: list[NodeCost] = field(default_factory=list)
    """Of all that it stands for, also of the nodes in a module that are not drawn."""
    weights: dict[str, Tensor] = field(default_factory=dict)
    """The stored tensors that a node reads."""
    inside: tuple[ModuleCost, ...] = ()
    """The modules that are drawn around it, outermost first."""
    focus: bool = False
    repeats: int = 1
    """How many inputs, outputs or side-by-side nodes it stands for."""
    parts: list[Box] = field(default_factory=list)
    """The boxes that were merged into a group."""
    wires: Sequence[Wire] = ()
    """The values that an input, an output or a stub stands for."""
    beyond: Node | None = None
    """The node outside the picture that a stub leads to or comes from."""

    def unframed(self) -> Box:
        return replace(self, inside=())


@dataclass(slots=True)
class Picture:
    sample_dims: Mapping[str, int]
    """The sizes at which formulas become numbers."""
    coverage: Coverage
    value_dims: Sequence[str]
    """Those that the MACs wait for."""
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[Box, Box], list[Value]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    title: str = ""
    copies: int = 1
    """How many repeated layers it stands for."""
    is_in_module: bool = False
    """Whether all its nodes are in one module, which their names then need not repeat."""
    left_out: int = 0
    """How many nodes are not drawn because they only compute shapes or prepare weights."""
    dropped_arrows: int = 0

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box

    def parts(self) -> list[Box]:
        """The boxes of nodes and modules, without those of values."""
        return [box for box in self.boxes if not box.value]

    def connect(self, source: Box, target: Box, value: Value) -> None:
        if source is not target:
            self.arrows.setdefault((source, target), []).append(value)


class Scene:
    """The index, types and costs of a model or of one function call, which every kind of picture draws on."""

    def __init__(self, shapes: ModelShapes, analysis: Analysis | None = None, body: GraphShapes | None = None) -> None:
        """With `body`, `analysis` is that of the call."""
        self._shapes, self._top = shapes, body or shapes.graph
        self.analysis = analysis or Measurement(shapes).analysis()
        self.index = shapes.index
        self.root = self.index.scopes[self._top.graph]
        self.costs: Mapping[Node, NodeCost] = {cost.node: cost for cost in self.analysis.nodes}
        self.coverage = self.analysis.coverage
        self._value_dims = [dim.name for dim in awaited_dims(self.analysis)]
        self._graphs = typed_body(shapes, body) if body else typed_graphs(shapes)

    def calls(self) -> dict[Node, GraphShapes]:
        """The body of each function call that the shape pass expanded."""
        if not self._shapes.model.functions:
            return {}
        stored = self._shapes.stored_nodes(self._top)
        visited = (shapes for graph in self._top.iter_graphs() for shapes in graph.nodes)
        bodies = {stored[each.node]: each.nested.graphs.get("function") for each in visited if each.nested}
        return {node: body for node, body in bodies.items() if body and node in self.costs}

    def of_body(self, body: GraphShapes) -> Scene:
        assert self.analysis._measured is not None
        return Scene(self._shapes, self.analysis._measured.function_body(body), body)

    def blank_picture(self) -> Picture:
        return Picture(self.analysis.sample_dims, self.coverage, self._value_dims)

    def value(self, wire: Wire) -> Value:
        return typed_value(wire, self._graphs)

    def node_box(self, node: Node) -> Box:
        weights = {wire.name: wire.constant for wire in self.index.vertex(node).sources if wire.constant}
        return Box("node", [node], costs=[self.costs[node]] if node in self.costs else [], weights=weights)


def scene_of(analysis: Analysis) -> Scene:
    assert analysis._measured is not None
    return Scene(analysis._measured.shapes, analysis)


def data_sources(vertex: Vertex) -> list[Wire]:
    """What a node reads, without the stored tensors."""
    return [wire for wire in vertex.sources if wire.constant is None]
