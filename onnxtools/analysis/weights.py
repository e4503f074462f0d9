"""Which tensors count as parameters, and how many each holds. `describe`, `analyze` and `diff` all count from here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnxtools.graph.constants import Holder, constant_tensor, iter_stored_reads
from onnxtools.model import Model, Node, Tensor

_PACKING_TYPES = frozenset({"uint8", "int8", "uint32", "int32"})


@dataclass(slots=True, eq=False, repr=False)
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
    packable = {holder: weight for holder, weight in weights.items() if weight.tensor.dtype.name in _PACKING_TYPES}
    if packable:
        _count_packed(model, packable)
    return weights


def iter_reads(model: Model, weights: dict[Holder, Weight]) -> Iterator[tuple[Node, int, Weight]]:
    """Each input of a node that is a weight or a view of one, with its slot."""
    for root in (model.graph, *(function.body for function in model.functions)):
        for node, slot, holder in iter_stored_reads(root):
            if holder in weights:
                yield node, slot, weights[holder]


def _count_packed(model: Model, weights: dict[Holder, Weight]) -> None:
    """A packed tensor counts the weights that it encodes. Of two readers, one may also count its padding."""
    import onnxtools.operators.families.packed  # noqa: F401  (`describe` can't afford the whole catalog)
    from onnxtools.operators.registry import OPERATORS

    counts: dict[Weight, list[int]] = {}
    for node, slot, weight in iter_reads(model, weights):
        operator = OPERATORS.get((node.domain, node.op_type))
        for codes in operator.quantized(node) if operator and operator.quantized else ():
            if codes.slot == slot and (shape := codes.stored_in(weight.tensor).shape):
                counts.setdefault(weight, []).append(math.prod(shape))
    for weight, found in counts.items():
        weight.parameters = min(found)
