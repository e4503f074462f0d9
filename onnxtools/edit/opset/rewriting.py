"""Replacing nodes of a draft, wherever they are, with the shape pass's facts at hand."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Function, Graph, Model, Node
from onnxtools.operators.facts import UNKNOWN, Fact, join
from onnxtools.rewrite.draft import Draft, pair_graphs
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import ModelShapes, NodeShapes


@dataclass(frozen=True, slots=True)
class GraphPair:
    """A graph or a function's body, as a message and as a record."""

    proto: Any
    graph: Graph
    function: Function | None
    """The function that it is, or is nested in."""


def iter_places(proto: onnx.ModelProto, model: Model) -> Iterator[GraphPair]:
    """A graph comes ahead of those nested in it."""
    for pair in pair_graphs(proto.graph, model.graph):
        yield GraphPair(*pair, None)
    for message, function in zip(proto.functions, model.functions, strict=True):
        for body, graph in pair_graphs(message, function.body):
            yield GraphPair(body, graph, function)


class Rewriter:
    """Describes the draft as it is, until `commit` changes it."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.model = draft.model()
        self.places = list(iter_places(draft.proto, self.model))
        self._replaced: dict[Node, list[onnx.NodeProto]] = {}
        self._released: set[str] = set()

    @cached_property
    def shapes(self) -> ModelShapes:
        return infer(self.model)

    @cached_property
    def _visits(self) -> dict[tuple[Graph, tuple[str, ...]], list[NodeShapes]]:
        """A node in a function is visited once for each call. Its record is then a copy, so its outputs name it."""
        visits: dict[tuple[Graph, tuple[str, ...]], list[NodeShapes]] = {}
        for shapes in self.shapes.graph.iter_graphs():
            for visit in shapes.nodes:
                visits.setdefault((shapes.graph, visit.node.outputs), []).append(visit)
        return visits

    @cached_property
    def _saw_every_call(self) -> bool:
        return all(visit.nested.graphs for visits in self._visits.values() for visit in visits if visit.nested)

    def facts(self, place: GraphPair, node: Node) -> dict[str, Fact]:
        """What holds for each of the node's inputs and outputs, in every call."""
        facts: dict[str, Fact] = {}
        names = node.inputs + node.outputs
        for visit in self._trusted_visits(place, node):
            for name, fact in zip(names, visit.inputs + visit.outputs, strict=True):
                facts[name] = join(facts.get(name, fact or UNKNOWN), fact or UNKNOWN)
        return {name: facts.get(name, UNKNOWN) for name in names if name}

    def may_lack_an_input(self, place: GraphPair, node: Node) -> bool:
        """A call can omit an input of a function, which the nodes inside still name."""
        for visit in self._trusted_visits(place, node):
            if any(name and fact is None for name, fact in zip(node.inputs, visit.inputs, strict=True)):
                return True
        return False

    def _trusted_visits(self, place: GraphPair, node: Node) -> list[NodeShapes]:
        if place.function and not self._saw_every_call:
            return []
        return self._visits.get((place.graph, node.outputs), [])

    def replace(self, node: Node, nodes: list[onnx.NodeProto], spare: Iterable[str]) -> None:
        """`spare` are those of the node's outputs that need not stay if nothing reads them."""
        self._replaced[node] = nodes
        added = {name for new in nodes for name in new.output}.difference(node.outputs)
        self._released.update(node.inputs, added, spare)

    @property
    def changed(self) -> bool:
        return bool(self._replaced)

    def commit(self) -> list[str]:
        """Make the replacements, and remove what only the old nodes needed. Returns the inputs that went with that."""
        # Rebuilding a list of nodes copies their subgraphs, which must be finished by then.
        for place in reversed(self.places):
            if any(node in self._replaced for node in place.graph.nodes):
                pairs = zip(place.graph.nodes, place.proto.node, strict=True)
                _refill(place.proto.node, [new for node, old in pairs for new in self._replaced.get(node, [old])])
        self._replaced.clear()  # Each loose message has an arena of its own, which takes more than its record does.
        return prune(self._draft, self._released)


def prune(draft: Draft, released: set[str]) -> list[str]:
    """Remove those of these values that nothing reads, and what only they need. Returns the inputs among them."""
    model = draft.model()
    index = graph_index(model)
    dead_nodes, dead_wires = _orphans([wire for wire in index.wires if wire.name in released])
    lost_inputs = []
    for place in reversed(list(iter_places(draft.proto, model))):
        scope, proto = index.scopes[place.graph], place.proto
        names = {wire.name for wire in scope.wires if wire in dead_wires}
        if not names:
            continue
        pairs = zip(scope.vertices, proto.node, strict=True)
        _refill(proto.node, [node for vertex, node in pairs if vertex not in dead_nodes])
        _refill(proto.value_info, [value for value in proto.value_info if value.name not in names])
        if isinstance(proto, onnx.GraphProto):
            lost_inputs += [value.name for value in proto.input if value.name in names]
            for entries in (proto.initializer, proto.input):
                _refill(entries, [entry for entry in entries if entry.name not in names])
    return lost_inputs


def _orphans(waiting: list[Wire]) -> tuple[set[Vertex], set[Wire]]:
    nodes: set[Vertex] = set()
    wires: set[Wire] = set()
    dead_uses: Counter[Wire] = Counter()

    def is_unread(wire: Wire) -> bool:
        return not wire.returned_by and dead_uses[wire] == len(wire.uses)

    while waiting:
        wire = waiting.pop()
        if wire in wires or not is_unread(wire):
            continue
        producer = wire.producer
        if producer is None:
            if wire.constant and not wire.constant.sparse:
                wires.add(wire)
        elif not producer.subgraphs and all(map(is_unread, filter(None, producer.outputs))):
            nodes.add(producer)
            wires.update(filter(None, producer.outputs))
            dead_uses.update(filter(None, producer.inputs))
            waiting.extend(filter(None, producer.inputs))
    return nodes, wires


def _refill(field: Any, messages: list[Any]) -> None:
    del field[:]
    field.extend(messages)
