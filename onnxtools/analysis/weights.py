"""Which tensors count as parameters, and how many each holds. `describe`, `analyze` and `diff` all count from here."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxtools.graph.constants import Holder, constant_tensor, iter_stored_reads
from onnxtools.model import Model, Node, Tensor

__all__ = ["Weight", "constant_tensor", "find_weights", "iter_reads"]

_PACKED_INPUT = {"MatMulNBits": 1, "MatMulBnb4": 1, "GatherBlockQuantized": 0}


@dataclass(slots=True, eq=False)
class Weight:
    """An initializer, or a floating Constant of more than one element."""

    name: str
    tensor: Tensor
    parameters: int


def find_weights(model: Model) -> dict[Holder, Weight]:
    """Each weight once. A Constant in a function's body counts once, however often the function is called."""
    weights: dict[Holder, Weight] = {}
    for graph in model.iter_graphs():
        for initializer in graph.initializers:
            weights[initializer] = Weight(initializer.name, initializer, initializer.size)
        for node in graph.nodes:
            tensor = constant_tensor(node)
            if tensor and tensor.dtype.kind == "float" and tensor.size > 1:
                weights[node] = Weight("".join(node.outputs[:1]), tensor, tensor.size)
    for node, slot, weight in iter_reads(model, weights):
        if node.domain == "com.microsoft" and _PACKED_INPUT.get(node.op_type) == slot:
            _unpack(weight, node)
    return weights


def iter_reads(model: Model, weights: dict[Holder, Weight]) -> Iterator[tuple[Node, int, Weight]]:
    """Each input of a node that is a weight or a view of one, with its slot."""
    for root in (model.graph, *(function.body for function in model.functions)):
        for node, slot, holder in iter_stored_reads(root):
            if holder in weights:
                yield node, slot, weights[holder]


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
