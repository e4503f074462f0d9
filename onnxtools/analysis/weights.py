"""Which tensors count as parameters, and how many each holds. `describe`, `analyze` and `diff` all count from here."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxtools.formats.digest import digest_of
from onnxtools.graph.constants import Holder, constant_tensor, iter_stored_reads
from onnxtools.model import Graph, Model, Node, Tensor

if TYPE_CHECKING:
    from onnxtools.operators.registry import Operator

_PACKING_TYPES = frozenset({"uint8", "int8", "uint32", "int32"})


class Weight:
    """An initializer, or a floating Constant of more than one element."""

    __slots__ = ("name", "parameters", "tensor")

    def __init__(self, name: str, tensor: Tensor) -> None:
        self.name, self.tensor, self.parameters = name, tensor, tensor.size


def find_weights(model: Model) -> dict[Holder, Weight]:
    """Each weight once. A Constant in a function's body counts once, however often the function is called."""
    weights = _stored_weights(model)
    if packable := _packable(weights):
        _count_packed(model, packable)
    return weights


def iter_weight_kinds(model: Model) -> Iterator[tuple[Weight, int]]:
    """Weights, each with the number of those that it stands for. Only a packed one needs a look at every node."""
    brief, digest = digest_of(model)
    weights = _stored_weights(brief)
    if _packable(weights):
        return ((weight, 1) for weight in find_weights(model).values())
    return ((weight, digest.copies.get(holder, 1)) for holder, weight in weights.items())


def _stored_weights(model: Model) -> dict[Holder, Weight]:
    weights: dict[Holder, Weight] = {}
    for graph in model.iter_graphs():
        for initializer in graph.initializers:
            weights[initializer] = Weight(initializer.name, initializer)
        for node in graph.nodes:
            if node.op_type != "Constant":
                continue
            tensor = constant_tensor(node)
            if tensor and tensor.dtype.kind == "float" and tensor.size > 1:
                weights[node] = Weight("".join(node.outputs[:1]), tensor)
    return weights


def _packable(weights: dict[Holder, Weight]) -> dict[Holder, Weight]:
    return {holder: weight for holder, weight in weights.items() if weight.tensor.dtype.name in _PACKING_TYPES}


def iter_reads(model: Model, weights: dict[Holder, Weight]) -> Iterator[tuple[Node, int, Weight]]:
    """Each input of a node that is a weight or a view of one, with its slot."""
    for root in _roots(model):
        for node, slot, holder in iter_stored_reads(root):
            if holder in weights:
                yield node, slot, weights[holder]


def _count_packed(model: Model, weights: dict[Holder, Weight]) -> None:
    """A packed tensor counts the weights that it encodes. Of two readers, one may also count its padding."""
    import onnxtools.operators.families.packed  # noqa: F401  (`describe` can't afford the whole catalog)
    from onnxtools.operators.registry import OPERATORS

    reads: dict[Node, dict[int, Holder]] = {}
    for root in _roots(model):
        for node, slot, holder in iter_stored_reads(root):
            if (node.domain, node.op_type) in OPERATORS:
                reads.setdefault(node, {})[slot] = holder
    counts: dict[Weight, list[int]] = {}
    for node, holders in reads.items():
        for slot, count in _iter_encoded(node, OPERATORS[node.domain, node.op_type], holders):
            if slot in holders and holders[slot] in weights and count > 0:
                counts.setdefault(weights[holders[slot]], []).append(count)
    for weight, found in counts.items():
        weight.parameters = min(found) if weight.tensor.size else 0


def _iter_encoded(node: Node, operator: Operator, holders: dict[int, Holder]) -> Iterator[tuple[int, int]]:
    if not operator.quantized and not operator.encodes:
        return
    stored = {}
    for slot, holder in holders.items():
        tensor = constant_tensor(holder) if isinstance(holder, Node) else holder
        if tensor:
            stored[slot] = tensor
    if operator.encodes:
        yield from operator.encodes(node, stored)
    for codes in operator.quantized(node) if operator.quantized else ():
        if codes.slot in stored and (shape := codes.stored_in(stored[codes.slot]).shape):
            yield codes.slot, math.prod(shape)


def _roots(model: Model) -> tuple[Graph, ...]:
    return (model.graph, *(function.body for function in model.functions))
