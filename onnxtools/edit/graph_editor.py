"""Changing the operands of a graph's nodes, and adding the nodes and constants that this takes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtools.edit.draft import Draft, pair_graphs
from onnxtools.model import Graph, Node


class GraphEditor:
    """Nodes are named by their records in `graph`, which must describe the draft as it is. `finish` ends the edit."""

    def __init__(self, draft: Draft, graph: Graph) -> None:
        self._model = draft.proto
        self._graphs = list(pair_graphs(draft.proto.graph, graph))
        self._protos = {
            node: proto for each, record in self._graphs for node, proto in zip(record.nodes, each.node, strict=True)
        }
        self._uses = Counter(name for node in self._protos for name in node.inputs)
        self._uses.update(value.name for _, record in self._graphs for value in record.outputs)
        self._producers = {name: node for node in self._protos for name in node.outputs}
        self._initializers = {tensor.name: tensor for each, _ in self._graphs for tensor in each.initializer}
        self._definitions = Counter(name for node in self._protos for name in node.outputs)
        self._taken = {*self._uses, *self._producers, *(node.name for node in self._protos)}
        for _, record in self._graphs:
            sources = {each.name for each in record.initializers} | {each.name for each in record.declared_inputs}
            self._definitions.update(sources)
            self._taken.update(sources, (each.name for each in record.value_info))
        self._suffixes: Counter[str] = Counter()
        self._added: dict[Node | None, list[onnx.NodeProto]] = {}
        self._released: list[str] = []
        self._constants: dict[tuple[str, tuple[int, ...]], str] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._protos

    def constant(self, hint: str, values: Sequence[int], dtype: type[np.integer[Any]] = np.int64) -> str:
        """A new initializer of the main graph, which subgraphs can read too."""
        key = hint, tuple(values)
        if key in self._constants:
            return self._constants[key]
        tensor = numpy_helper.from_array(np.array(values, dtype), self._fresh(hint))
        self._constants[key] = tensor.name
        self._model.graph.initializer.append(tensor)
        if self._model.ir_version < 4:
            self._model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        return tensor.name

    def add_node(self, before: Node | None, op_type: str, inputs: Sequence[str], hint: str, **attributes: Any) -> str:
        """Add a node ahead of another, or with None ahead of the whole model. Returns its output."""
        name = self._fresh(hint)
        self._uses.update(inputs)
        self._added.setdefault(before, []).append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def set_input(self, node: Node, slot: int, name: str) -> None:
        self._uses[node.inputs[slot]] -= 1
        self._released.append(node.inputs[slot])
        self._protos[node].input[slot] = name

    def set_constant(
        self, node: Node, slot: int, values: Sequence[int], dtype: type[np.integer[Any]] = np.int64
    ) -> None:
        """Give an operand these values: in place if it is a constant that nothing else reads, else as a copy."""
        name = node.inputs[slot]
        tensor = self._stored(name) if self._uses[name] == 1 and self._definitions[name] == 1 else None
        if tensor is None:
            self.set_input(node, slot, self.constant(f"{name}_rebatched", values, dtype))
            return
        for field in ("int32_data", "int64_data", "external_data", "data_location"):
            tensor.ClearField(field)
        tensor.raw_data = numpy_helper.from_array(np.array(values, dtype)).raw_data

    def _stored(self, name: str) -> onnx.TensorProto | None:
        producer = self._producers.get(name)
        if producer and producer.operator == "Constant":
            return next((each.t for each in self._protos[producer].attribute if each.HasField("t")), None)
        return self._initializers.get(name)

    def _fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._suffixes[hint] += 1
            name = f"{hint}_{self._suffixes[hint]}"
        self._taken.add(name)
        return name

    def finish(self) -> None:
        """Put the new nodes in their places, and remove what only the replaced operands needed."""
        nodes, names = self._orphans()
        for proto, record in self._graphs:
            self._arrange(proto, record, nodes)
            if names:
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

    def _orphans(self) -> tuple[set[Node], set[str]]:
        nodes: set[Node] = set()
        names: set[str] = set()
        while self._released:
            name = self._released.pop()
            if self._uses[name] or self._definitions[name] != 1:
                continue
            node = self._producers.get(name)
            if node is None:
                names.update([name] if name in self._initializers else [])
            elif (
                node not in nodes
                and not any(self._uses[each] for each in node.outputs)
                and not any(node.iter_subgraphs())
            ):
                nodes.add(node)
                names.update(node.outputs)
                inputs = list(self._protos[node].input)
                self._uses.subtract(inputs)
                self._released += inputs
        return nodes, names


def _remove_named(entries: Any, names: set[str]) -> None:
    kept = sum(each.name not in names for each in entries)
    entries.sort(key=lambda each: each.name in names)
    del entries[kept:]
