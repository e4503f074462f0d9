"""Whether the infinities of a constant are there on purpose, told by what it holds and by what reads it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from onnxtools.graph.links import Wire
from onnxtools.model import Node


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVING = _names(
    "Cast CastLike Concat Expand Flatten Gather Identity Reshape Slice Squeeze Tile Transpose Trilu Unsqueeze"
)
_SELECTING = _names(
    "Clip Equal Greater GreaterOrEqual IsInf Less LessOrEqual Max Min NonMaxSuppression Pad ScatterElements "
    "ScatterND Where"
)
_ADDING = _names("Add Sum")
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
    operators = {node.op_type for node, _ in _iter_ends(wire, _MOVING)}
    if not negative:
        return plain and bool(operators) and operators <= _SELECTING
    if plain:
        return not operators & _MULTIPLYING
    # A bias by position may be folded into an attention mask. A layer's own bias has one axis.
    ends = list(_iter_ends(wire, _MOVING | _ADDING | {"Where", "Max"}))
    return rank >= 2 and bool(ends) and all(_takes_mask(*end) for end in ends)


def _iter_ends(start: Wire | None, through: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """The nodes that use the values, past those that pass them on, with the position of the input."""
    wires = [start]
    uses = (use for wire in wires if wire for use in wire.uses)
    for vertex, position in islice(uses, _MOST_STEPS):
        op_type = vertex.node.op_type
        if op_type in through and (op_type, position) != ("CastLike", 1):
            wires += (output for output in vertex.outputs if output not in wires)
        elif op_type not in ("Shape", "Size", "CastLike"):
            yield vertex.node, position


def _takes_mask(node: Node, position: int) -> bool:
    return node.op_type in _SOFTMAX or _MASK_INPUT.get(node.operator) == position
