"""Matrix products: plain, fused and quantized."""

import re
from collections import Counter

from onnxtools.dtypes import DType
from onnxtools.operators.axes import broadcast, same_extent
from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.facts import Shape, shape_text
from onnxtools.operators.registry import FLOAT, INT32, MICROSOFT, Outputs, attribute_type, rule

_EINSUM_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@rule("MatMul")
@rule("MatMulInteger", types=INT32)
@rule("DynamicQuantizeMatMul GemmFastGelu", MICROSOFT)
@rule("MatMulIntegerToFloat", MICROSOFT, types=2)
@rule("MatMulInteger16", MICROSOFT, types=lambda call: INT32 if "int16" in map(str, map(call.dtype, (0, 1))) else None)
def matmul(call: Call) -> Outputs:
    return _product(call.shape(0), call.shape(1))


@rule("QLinearMatMul", types=7)
def qlinear_matmul(call: Call) -> Outputs:
    return _product(call.shape(0), call.shape(3))


@rule("FusedMatMul FusedMatMulActivation TransposeMatMul", MICROSOFT)
def fused_matmul(call: Call) -> Outputs:
    def operand(index: int, letter: str) -> Shape:
        shape = call.shape(index)
        if len(shape) > 2 and call.flag(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], shape[-1], shape[-2]) if len(shape) > 1 and call.flag(f"trans{letter}") else shape

    return _product(operand(0, "A"), operand(1, "B"))


@rule("MatMulBnb4 MatMulNBits", MICROSOFT)
def packed_matmul(call: Call) -> Outputs:
    weight = call.integer("K"), call.integer("N")
    return _product(call.shape(0), weight if call.flag("transB", default=True) else weight[::-1])


def _qgemm_type(call: Call) -> DType | None:
    return call.dtype(8) if call.has(8) else FLOAT


@rule("Gemm")
@rule("FusedGemm", MICROSOFT)
@rule("GemmFloat8", MICROSOFT, types=attribute_type("dtype", FLOAT))
@rule("QGemm", MICROSOFT, types=_qgemm_type)
def gemm(call: Call) -> Outputs:
    second, third = (3, 6) if call.node.op_type == "QGemm" else (1, 2)
    # ONNX Runtime takes a vector as one row.
    a = (1, *call.shape(0)) if len(call.fact(0).shape or ()) == 1 else call.shape(0, rank=2)
    b = call.shape(second, rank=2)
    shape = _product(a[::-1] if call.flag("transA") else a, b[::-1] if call.flag("transB") else b)
    bias = call.fact(third).shape if call.has(third) else None
    for length, extent in zip(reversed(shape), reversed(bias or ()), strict=False):
        if extent != 1:
            same_extent(length, extent, "the lengths of the product and its bias")
    return shape


@rule("CDist", MICROSOFT)
def distances(call: Call) -> Outputs:
    return _product(call.shape(0, rank=2), call.shape(1, rank=2)[::-1])


@rule("MoE QMoE", MICROSOFT)
def mixture_of_experts(call: Call) -> Outputs:
    return call.shape(0)


@rule("Einsum")
def einsum(call: Call) -> Outputs:
    left, arrow, right = call.text("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(call.inputs):
        raise Unknown(f"its equation has {len(terms)} operands for {len(call.inputs)} inputs")
    lengths: dict[str, Shape] = {"...": ()}
    for index, term in enumerate(terms):
        for label, part in _labelled(term, call.shape(index)):
            lengths[label] = broadcast(lengths.get(label, ()), part)
    if not arrow:
        right = "..." + "".join(
            sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())
        )
    labels = re.findall(r"\.\.\.|.", right)
    if not lengths.keys() >= set(labels):
        raise Unknown("its equation has an output label that no input has")
    return tuple(extent for label in labels for extent in lengths[label])


def _labelled(term: str, shape: Shape) -> list[tuple[str, Shape]]:
    match = _EINSUM_TERM.fullmatch(term) if len(term) < 100 else None
    if match is None:
        raise Unknown(f"{term[:20]!r} is not an Einsum term")
    before, ellipsis, after = match.groups()
    end = len(shape) - len(after)
    if end < len(before) or (end > len(before) and not ellipsis):
        raise Mismatch(f"term {term!r} doesn't suit shape {shape_text(shape)}")
    named = zip(before + after, shape[: len(before)] + shape[end:], strict=True)
    return [("...", shape[len(before) : end]), *((label, (extent,)) for label, extent in named)]


def _product(a: Shape, b: Shape) -> Shape:
    """As numpy's matmul."""
    if not a or not b:
        raise Mismatch("it can't multiply a scalar")
    inner = b[-2] if len(b) > 1 else b[0]
    if isinstance(inner, int) and isinstance(a[-1], int) and inner != a[-1]:
        raise Mismatch(f"shapes {shape_text(a)} and {shape_text(b)} can't be multiplied")
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
