"""Which tensors count as parameters, and how many each holds. `describe`, `analyze` and `diff` all count from here."""

import struct
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

from onnxtools import dtypes
from onnxtools.formats.payloads import InMemory
from onnxtools.model import Graph, Model, Node, Tensor

_PLAIN_CONSTANTS = {
    "float": ("float32", "f"),
    "int": ("int64", "q"),
    "string": ("string", ""),
}
_PACKED_INPUT = {"MatMulNBits": 1, "MatMulBnb4": 1, "GatherBlockQuantized": 0}
# Through these, a packed operator still reads the stored tensor: a tied embedding is a Reshape of the output head.
_VIEWS = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})


@dataclass(slots=True)
class Weight:
    """An initializer, or a floating Constant of more than one element."""

    name: str
    tensor: Tensor
    parameters: int
    first_user: Node | None = None
    constant: Node | None = None
    """The Constant node that holds it, if one does."""

    @property
    def nbytes(self) -> int | None:
        return self.tensor.nbytes


def constant_tensor(node: Node) -> Tensor | None:
    """The value of a Constant node, whichever attribute holds it. None for any other node."""
    if node.op_type != "Constant" or node.domain:
        return None
    for attribute in node.attributes.values():
        if attribute.value is None:
            continue
        if attribute.kind in ("tensor", "sparse_tensor"):
            return attribute.tensors[0]
        if plain := _PLAIN_CONSTANTS.get(attribute.kind.removesuffix("s")):
            many = attribute.kind.endswith("s")
            items, (dtype, code) = attribute.value if many else (attribute.value,), plain
            pieces = (struct.pack(f"<{len(items)}{code}", *items),) if code else items
            return Tensor("", dtypes.BY_NAME[dtype], (len(items),) if many else (), InMemory(pieces))
    return None


def iter_weights(model: Model) -> Iterator[Weight]:
    """Each weight once. A Constant in a function's body counts once, however often the function is called."""
    found: list[Weight] = []
    for graph in (model.graph, *(function.body for function in model.functions)):
        _collect(graph, ChainMap(), found)
    return iter(found)


def _collect(graph: Graph, outer: ChainMap[str, Weight | None], found: list[Weight]) -> None:
    own = [Weight(tensor.name, tensor, tensor.size) for tensor in graph.initializers]
    for node in graph.nodes:
        tensor = constant_tensor(node)
        if tensor and tensor.dtype.kind == "float" and tensor.size > 1:
            own.append(Weight(node.outputs[0] if node.outputs else "", tensor, tensor.size, constant=node))
    found += own
    local: dict[str, Weight | None] = dict.fromkeys(value.name for value in graph.declared_inputs)
    local.update((weight.name, weight) for weight in own if weight.name)
    scope = outer.new_child(local)
    find = scope.get if outer else local.get
    for node in graph.nodes:
        for name in node.inputs:
            if (weight := find(name)) and weight.first_user is None:
                weight.first_user = node
        if node.op_type in _VIEWS and node.inputs and node.outputs and (weight := find(node.inputs[0])):
            local.setdefault(node.outputs[0], weight)
        if node.attributes:
            for subgraph in node.iter_subgraphs():
                _collect(subgraph, scope, found)
    for node in graph.nodes:
        position = _PACKED_INPUT.get(node.op_type) if node.domain == "com.microsoft" else None
        if position is not None and position < len(node.inputs) and (weight := find(node.inputs[position])):
            _unpack(weight, node)


def _unpack(weight: Weight, node: Node) -> None:
    """Count the weights that a packed operand encodes. A product's K and N leave out the padding of the last block."""
    if node.op_type != "GatherBlockQuantized":
        k, n = node.get("K"), node.get("N")
        if isinstance(k, int) and isinstance(n, int) and min(k, n) >= 0:
            weight.parameters = k * n
    elif weight.tensor.dtype.name == "uint8" and weight.parameters == weight.tensor.size:
        bits = node.get("bits", 4)
        if isinstance(bits, int) and 0 < bits < 8:
            weight.parameters = weight.tensor.size * 8 // bits
