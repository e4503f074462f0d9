"""Changing the operands of a graph's nodes, and adding the nodes and constants that this takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Wire
from onnxtools.model import Graph, Node
from onnxtools.rewrite.draft import Draft, pair_graphs
from onnxtools.rewrite.fresh_names import FreshNames


class GraphEditor:
    """Nodes are named by their records in `graph`, which must describe the draft as it is. `finish` ends the edit."""

    def __init__(self, draft: Draft, graph: Graph) -> None:
        self._model = draft.proto
        self._graphs = list(pair_graphs(draft.proto.graph, graph))
        self._index = GraphIndex(graph)
        self._protos: dict[Node, onnx.NodeProto] = {}
        self._initializers: dict[Wire, onnx.TensorProto] = {}
        taken = {*self._index.main.captures, *(wire.name for wire in self._index.wires)}
        self._redefined: set[Wire] = set()
        """The values whose graph defines their name twice. They are left as they are."""
        for proto, record in self._graphs:
            scope = self._index.scopes[record]
            self._protos.update(zip(record.nodes, proto.node, strict=True))
            self._initializers.update((scope.by_name[tensor.name], tensor) for tensor in proto.initializer)
            taken.update((node.name for node in record.nodes), (value.name for value in record.value_info))
            self._redefined.update(scope.by_name[wire.name] for wire in scope.wires if scope.find(wire.name) != wire)
        self._uses = Counter({wire: len(wire.uses) + len(wire.returned_by) for wire in self._index.wires})
        self._names = FreshNames(taken)
        self._added: dict[Node | None, list[onnx.NodeProto]] = {}
        self._released: list[Wire] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._protos

    def input(self, node: Node, slot: int) -> str:
        """What the node reads there now."""
        return self._protos[node].input[slot]

    def constant(self, hint: str, values: NDArray[Any]) -> str:
        """A new initializer of the main graph, which subgraphs can read too."""
        key = values.dtype.name, values.shape, values.tobytes()
        if key in self._constants:
            return self._constants[key]
        tensor = numpy_helper.from_array(values, self._names.fresh(hint))
        self._constants[key] = tensor.name
        self._model.graph.initializer.append(tensor)
        if self._model.ir_version < 4:
            self._model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        return tensor.name

    def add_node(self, before: Node | None, op_type: str, inputs: Sequence[str], hint: str, **attributes: Any) -> str:
        """Add a node ahead of another, or with None ahead of the whole model. Returns its output."""
        name = self._names.fresh(hint)
        self._uses.update(self._wires(before, inputs))
        self._added.setdefault(before, []).append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def set_input(self, node: Node, slot: int, name: str) -> None:
        self._uses.update(self._wires(node, [name]))
        self._release(node, [self._protos[node].input[slot]])
        self._protos[node].input[slot] = name

    def set_constant(
        self, node: Node, slot: int, values: Sequence[int], dtype: type[np.integer[Any]] = np.int64
    ) -> None:
        """Give an operand these values: in place if it is a constant that nothing else reads, else as a copy."""
        name = node.inputs[slot]
        tensor = next((self._stored(wire) for wire in self._wires(node, [name]) if self._uses[wire] == 1), None)
        if tensor is None:
            self.set_input(node, slot, self.constant(f"{name}_rebatched", np.array(values, dtype)))
            return
        for field in ("int32_data", "int64_data", "external_data", "data_location"):
            tensor.ClearField(field)
        tensor.raw_data = numpy_helper.from_array(np.array(values, dtype)).raw_data

    def _wires(self, node: Node | None, names: Iterable[str]) -> list[Wire]:
        """What the names stand for at a node, without the values that this editor added or must leave alone."""
        scope = self._index.vertex(node).scope if node else self._index.main
        return [wire for wire in map(scope.find, names) if wire and wire not in self._redefined]

    def _release(self, node: Node, names: Iterable[str]) -> None:
        wires = self._wires(node, names)
        self._uses.subtract(wires)
        self._released += wires

    def _stored(self, wire: Wire) -> onnx.TensorProto | None:
        if wire.producer and wire.constant:
            return next((each.t for each in self._protos[wire.producer.node].attribute if each.HasField("t")), None)
        return self._initializers.get(wire)

    def finish(self) -> None:
        """Put the new nodes in their places, and remove what only the replaced operands needed."""
        nodes, wires = self._orphans()
        for proto, record in self._graphs:
            self._arrange(proto, record, nodes)
            if names := {wire.name for wire in self._index.scopes[record].wires if wire in wires}:
                for entries in (proto.initializer, proto.input, proto.value_info):
                    _remove_named(entries, names)

    def _arrange(self, proto: onnx.GraphProto, record: Graph, dead: set[Node]) -> None:
        # Sorting moves the messages without copying them, so those of nested graphs stay the ones that we hold.
        places = {id(self._protos[node]): (node in dead, index, 1) for index, node in enumerate(record.nodes)}
        anchors = [(-1, None)] if record is self._graphs[0][1] else []
        held = []
        for index, anchor in (*anchors, *enumerate(record.nodes)):
            for new in self._added.get(anchor, ()):
                held.append(proto.node.add())
                held[-1].CopyFrom(new)
                places[id(held[-1])] = (False, index, 0)
        count = sum(node in dead for node in record.nodes)
        if held or count:
            proto.node.sort(key=lambda node: places[id(node)])
            del proto.node[len(proto.node) - count :]

    def _orphans(self) -> tuple[set[Node], set[Wire]]:
        nodes: set[Node] = set()
        wires: set[Wire] = set()
        while self._released:
            wire = self._released.pop()
            if self._uses[wire] or wire in wires:
                continue
            producer = wire.producer
            if wire in self._initializers:
                wires.add(wire)
            elif producer and not producer.subgraphs and not any(map(self._uses.get, filter(None, producer.outputs))):
                nodes.add(producer.node)
                wires.update(filter(None, producer.outputs))
                self._release(producer.node, self._protos[producer.node].input)
        return nodes, wires


def _remove_named(entries: Any, names: set[str]) -> None:
    kept = sum(each.name not in names for each in entries)
    entries.sort(key=lambda each: each.name in names)
    del entries[kept:]
