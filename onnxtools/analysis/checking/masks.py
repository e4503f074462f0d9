"""Whether the infinities of a constant are there on purpose, told by what it holds and by what reads it."""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import islice

from onnxtools.graph.links import Wire
from onnxtools.model import Node
from onnxtools.operators.catalog import has_trait, moves_data, reads_elements
from onnxtools.operators.registry import Trait


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLING = _names("Pad ScatterElements ScatterND Where")
"""They move data, but an infinity that reaches one is its fill value, and so is there on purpose."""
_SELECTING = _FILLING | _names("Clip IsInf Max Min NonMaxSuppression")
_KEEP_MASKS = _names("Add Max Sum")
_MULTIPLYING = _names(
    "BatchNormalization Conv ConvTranspose Div Einsum FusedConv FusedGemm FusedMatMul GRU Gemm InstanceNormalization "
    "LSTM LayerNormalization MatMul Mul PRelu RNN"
)
_SOFTMAX = _names("BiasSoftmax LogSoftmax Softmax")
_MASK_INPUT = {
    "Attention": 3,
    "com.microsoft.Attention": 5,
    "com.microsoft.GroupQueryAttention": 10,
    "com.microsoft.MultiHeadAttention": 5,
}
# A mask is a few steps from its use. The limit keeps the work for each constant independent of the graph's size.
_MOST_STEPS = 512


def is_deliberate(wire: Wire | None, *, plain: bool, negative: bool, rank: int) -> bool:
    """`plain` says that every other element is 0, and `negative` that every infinity is -Inf."""
    if plain:
        readers = [node for node, _ in _iter_ends(wire, stop=_FILLING)]
        if negative:
            return not any(node.op_type in _MULTIPLYING for node in readers)
        return bool(readers) and all(node.op_type in _SELECTING or has_trait(node, Trait.COMPARES) for node in readers)
    # A bias by position may be folded into an attention mask. A layer's own bias has one axis.
    ends = list(_iter_ends(wire, through=_KEEP_MASKS))
    return negative and rank >= 2 and bool(ends) and all(_takes_mask(*end) for end in ends)


def _iter_ends(
    start: Wire | None, *, through: Container[str] = (), stop: Container[str] = ()
) -> Iterator[tuple[Node, int]]:
    """The nodes that use the values, past those that move them or are in `through`, with the slot of the input."""
    wires = [start]
    uses = (use for wire in wires if wire for use in wire.uses)
    for vertex, position in islice(uses, _MOST_STEPS):
        node = vertex.node
        if node.op_type in through or (moves_data(node, position) and node.op_type not in stop):
            wires += (output for output in vertex.outputs if output not in wires)
        elif reads_elements(node, position):
            yield node, position


def _takes_mask(node: Node, position: int) -> bool:
    return node.op_type in _SOFTMAX or _MASK_INPUT.get(node.operator) == position
