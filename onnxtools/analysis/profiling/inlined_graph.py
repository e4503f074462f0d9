"""A graph as the runtime has it before it optimizes: functions are inlined, and so is an If that it has decided."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from onnxtools.model import Node
from onnxtools.operators.catalog import find_operator, has_trait
from onnxtools.operators.registry import Trait
from onnxtools.shapes.results import GraphShapes, NodeShapes


@dataclass(slots=True, eq=False)
class NodeUse:
    """A node, or one use of a node in a function's body."""

    shapes: NodeShapes
    owner: Node
    """The node that gets its time: itself, or the outermost call."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    position: int
    constant: bool
    """Whether it depends on weights alone."""
    multiplies: bool
    adapter: bool

    @property
    def node(self) -> Node:
        return self.shapes.node

    def gives(self, tensor: str) -> bool:
        """The runtime puts a prefix for the call before the names of a function's values."""
        return any(tensor == name or tensor.endswith("_" + name.partition("/")[2]) for name in self.outputs if name)

    @property
    def may_have_macs(self) -> bool:
        """An If has those of a branch that can't be told from the other."""
        return self.multiplies or self.shapes.nested is not None or not self.shapes.known


class InlinedGraph:
    """`kept` has the names and outputs of the If nodes that the runtime still runs."""

    def __init__(self, graph: GraphShapes, kept: Collection[str], call: Node | None = None) -> None:
        self.all: list[NodeUse] = []
        self.producers: dict[str, NodeUse] = {}
        self._kept, self._scopes = kept, itertools.count()
        self._constants: set[str] = {""}
        self._add_graph(graph, str, call)
        self.named = {site.node.name: site for site in self.all if site.node.name and site.owner is site.node}

    def variable(self, names: Iterable[str]) -> list[str]:
        """Those that depend on the model's inputs."""
        return [name for name in names if name not in self._constants]

    def _add_graph(self, graph: GraphShapes, rename: Callable[[str], str], call: Node | None) -> None:
        self._constants.update(rename(tensor.name) for tensor in graph.graph.initializers)
        for shapes in graph.nodes:
            node, nested = shapes.node, shapes.nested
            inputs, outputs = tuple(map(rename, node.inputs)), tuple(map(rename, node.outputs))
            if nested and "function" in nested.graphs:
                body = nested.graphs["function"]
                bound = dict(zip((value.name for value in body.graph.declared_inputs), inputs, strict=False))
                self._inline(body, bound, outputs, None, call or node)
            elif nested and nested.taken and not call and self._was_decided(node):
                self._inline(nested.graphs[nested.taken], {}, outputs, rename, None)
            else:
                self._add_site(shapes, inputs, outputs, call or node)

    def _was_decided(self, node: Node) -> bool:
        return not any(name in self._kept for name in (node.name, *node.outputs) if name)

    def _inline(
        self,
        body: GraphShapes,
        bound: dict[str, str],
        outputs: tuple[str, ...],
        outer: Callable[[str], str] | None,
        call: Node | None,
    ) -> None:
        """The body's own values get names that no tensor of the runtime has. `outer` names what a branch captures."""
        scope = next(self._scopes)
        names = {"": "", **dict(zip((value.name for value in body.graph.outputs), outputs, strict=False)), **bound}

        def rename(name: str) -> str:
            if name in names:
                return names[name]
            return outer(name) if outer and name not in body.facts else f"\0{scope}/{name}"

        self._add_graph(body, rename, call)

    def _add_site(self, shapes: NodeShapes, inputs: tuple[str, ...], outputs: tuple[str, ...], owner: Node) -> None:
        node, operator = shapes.node, find_operator(shapes.node)
        is_random = has_trait(node, Trait.RANDOM) or node.operator == "Dropout"
        constant = self._constants.issuperset(inputs) and not shapes.nested and not is_random
        if constant:
            self._constants.update(outputs)
        multiplies, adapter = bool(operator and operator.macs), bool(operator and operator.adapter)
        site = NodeUse(shapes, owner, inputs, outputs, len(self.all), constant, multiplies, adapter)
        self.all.append(site)
        self.producers.update((name, site) for name in outputs if name)
