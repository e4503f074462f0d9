"""Removing the nodes and constants that an edit left without readers. What was unused before it stays."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import onnx

from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.rewrite.draft import Draft, pair_all_graphs


def prune(draft: Draft, released: Collection[str]) -> list[str]:
    """Remove those of these values that nothing reads, and what only they need. Returns the inputs among them."""
    if not released:
        return []
    model = draft.model()
    index = graph_index(model)
    dead_nodes, dead_wires = _orphans([wire for wire in index.wires if wire.name in released])
    lost_inputs = []
    for proto, graph in list(pair_all_graphs(draft.proto, model)):
        scope = index.scopes[graph]
        names = {wire.name for wire in scope.wires if wire in dead_wires}
        if not names:
            continue
        remove(proto.node, [vertex in dead_nodes for vertex in scope.vertices])
        # An invalid graph may define a name twice.
        names -= {wire.name for wire in scope.wires if wire not in dead_wires}
        remove_named(proto.value_info, names)
        if isinstance(proto, onnx.GraphProto):
            lost_inputs += [value.name for value in proto.input if value.name in names]
            remove_named(proto.initializer, names)
            remove_named(proto.input, names)
    return lost_inputs


def remove(field: Any, flags: list[bool]) -> None:
    """Remove the flagged messages of a repeated field. Sorting moves the others without copying them."""
    messages = list(field)
    flagged = {id(message) for message, flag in zip(messages, flags, strict=True) if flag}
    if flagged:
        field.sort(key=lambda message: id(message) in flagged)
        del field[-len(flagged) :]


def remove_named(field: Any, names: Collection[str]) -> None:
    remove(field, [entry.name in names for entry in field])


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
