"""The records of a graph's nodes and modules, which are made on first use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from onnxtools.analysis.costs.memory import Memory, Timeline
from onnxtools.analysis.costs.module_names import ModulePath, module_paths
from onnxtools.analysis.costs.modules import module_tree
from onnxtools.analysis.costs.results import ModuleCost, NodeCost
from onnxtools.analysis.costs.tally import Ledger
from onnxtools.model import Dim, Node
from onnxtools.operators.facts import Fact, Shape, total
from onnxtools.shapes.results import GraphShapes


class NodeCosts:
    """Turns the ledger of the main graph, or of a function's body, into `NodeCost` and `ModuleCost` records."""

    def __init__(self, graph: GraphShapes, ledger: Ledger, memory: Memory) -> None:
        self._graph, self._ledger, self._memory = graph, ledger, memory
        self._shown_shapes: dict[Shape | None, tuple[Dim, ...] | None] = {None: None}

    @cached_property
    def _paths(self) -> list[ModulePath]:
        by_node = module_paths(self._graph)
        return [by_node.get(count.shapes.node, ()) for count in self._ledger.counts]

    def modules(self) -> tuple[ModuleCost, ...]:
        return module_tree(self._paths, self._ledger, self._ledger.weights.unused)

    def nodes(self, timeline: Timeline | None = None) -> tuple[NodeCost, ...]:
        alive = {}
        if timeline:
            for step, shapes in enumerate(self._graph.nodes, 1):
                alive[shapes.node] = timeline.live_bytes[step], timeline.unsized[step]
        return tuple(self._iter_nodes(alive))

    def _iter_nodes(self, alive: Mapping[Node, tuple[int, int]]) -> Iterator[NodeCost]:
        ledger = self._ledger
        rows = zip(ledger.counts, ledger.weights.by_node, self._paths, strict=True)
        for index, (count, parameters, path) in enumerate(rows):
            shapes = count.shapes
            nbytes = total([self._memory.nbytes(fact) for fact in shapes.outputs if fact])
            live_bytes, unsized = alive.get(shapes.node, (None, 0))
            yield NodeCost(
                *ledger.fields(parameters, count.macs, count.reason is None),
                shapes.node,
                path,
                tuple(map(self._shown_shape, shapes.inputs)),
                tuple(map(self._shown_shape, shapes.outputs)),
                None if nbytes is None else ledger.amount(nbytes),
                live_bytes,
                unsized,
                macs_if_taken=None if count.if_taken == 0 else ledger.amount(count.if_taken),
                macs_full_formula=ledger.full_formula((index,)) if count.reason else None,
            )

    def _shown_shape(self, fact: Fact | None) -> tuple[Dim, ...] | None:
        if fact is None:
            return None
        if fact.shape not in self._shown_shapes:
            value_type = fact.type
            self._shown_shapes[fact.shape] = value_type.shape if value_type else None
        return self._shown_shapes[fact.shape]
