"""Matrix products: plain, fused and quantized. Those with packed weights are in `packed.py`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from onnxtools.dtypes import DType
from onnxtools.model import Node
from onnxtools.operators.axes import matrix_product, plus, same_extent, split_evenly
from onnxtools.operators.call import Call, Operand, OutputShapes, Unknown
from onnxtools.operators.facts import Shape
from onnxtools.operators.registry import FLOAT, INT32, MICROSOFT, Codes, attribute_type, define, keeps_shape
from onnxtools.symbolic.formulas import Size


def _either(first: Callable[[], Size], second: Callable[[], Size]) -> Size:
    """A size that can be worked out in two ways: the first number, or else the first formula."""
    try:
        size = first()
    except Unknown as failure:
        with suppress(Unknown):
            return second()
        raise failure
    with suppress(Unknown):
        if not isinstance(size, int) and isinstance(number := second(), int):
            return number
    return size


def _matmul_macs(call: Call) -> Size:
    a, b = call[0], call[call.slot(1)]
    if b.fact.resolved and b.rank == 2:
        return _either(lambda: a.rows * b.size, lambda: call.output.size * b[0])
    return call.output.size * _either(lambda: a[-1], lambda: b[-2 if b.rank > 1 else 0])


def _by_column(slot: int, scale: int | Literal["later"], zero_point: int) -> Callable[[Node], list[Codes]]:
    return lambda node: [Codes(slot, scale, zero_point, axis=-1)]


def _int16_type(call: Call) -> DType | None:
    return INT32 if "int16" in (str(call.dtype(0)), str(call.dtype(1))) else None


_define_matmul = partial(define, macs=_matmul_macs, plain="MatMul")


@_define_matmul("MatMul")
@_define_matmul("MatMulInteger", types=INT32, operands=(0, 1), quantized=_by_column(1, "later", 3))
@_define_matmul("QLinearMatMul", types=7, operands=(0, 3), quantized=lambda _: [Codes(0, 1, 2, -2), Codes(3, 4, 5, -1)])
@_define_matmul("DynamicQuantizeMatMul", MICROSOFT, operands=(0, 1, 4), quantized=_by_column(1, 2, 3))
@_define_matmul("MatMulIntegerToFloat", MICROSOFT, types=2, operands=(0, 1, 6), quantized=_by_column(1, 3, 5))
@define("MatMulInteger16", MICROSOFT, types=_int16_type, macs=_matmul_macs)
@define("GemmFastGelu", MICROSOFT, macs=_matmul_macs)
def matmul(call: Call) -> OutputShapes:
    return matrix_product(call.shape(0), call.shape(call.slot(1)))


def _fused_macs(call: Call) -> Size:
    def inner(operand: Operand, letter: str, is_last: bool) -> Size:
        if is_last or operand.rank == 1:
            return operand[-1]
        # transBatch moves the first axis to the last place but one.
        return operand[0 if call.node.get(f"transBatch{letter}") else -2]

    return call.output.size * _either(
        lambda: inner(call[0], "A", not call.node.get("transA")),
        lambda: inner(call[1], "B", bool(call.node.get("transB"))),
    )


@define("FusedMatMul", MICROSOFT, macs=_fused_macs, plain="MatMul")
@define("FusedMatMulActivation TransposeMatMul", MICROSOFT, macs=_fused_macs)
@define("SparseToDenseMatMul", MICROSOFT, types=1, macs=_fused_macs)
def fused_matmul(call: Call) -> OutputShapes:
    def operand(index: int, letter: str) -> Shape:
        shape = call.shape(index)
        if len(shape) > 2 and call.flag(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], shape[-1], shape[-2]) if len(shape) > 1 and call.flag(f"trans{letter}") else shape

    return matrix_product(operand(0, "A"), operand(1, "B"))


def _gemm_macs(call: Call) -> Size:
    a, b = call[0], call[call.slot(1)]
    rows, inner = (1, 0) if call.node.get("transA") else (0, 1)
    columns = 0 if call.node.get("transB") else 1
    return a[rows] * _either(lambda: b[1 - columns], lambda: a[inner]) * b[columns]


def _qgemm_type(call: Call) -> DType | None:
    return call.dtype(8) if call.has(8) else FLOAT


def _qgemm_codes(node: Node) -> list[Codes]:
    alpha = node.get("alpha")
    bias = Codes(6, 4, axis=-1, input_scale=1, factor=alpha if isinstance(alpha, float) else 1.0)
    return [Codes(3, 4, 5, axis=0 if node.get("transB") else -1), bias]


@_define_matmul("Gemm", macs=_gemm_macs)
@_define_matmul("FusedGemm", MICROSOFT, macs=_gemm_macs)
@_define_matmul("QGemm", MICROSOFT, types=_qgemm_type, macs=_gemm_macs, operands=(0, 3, 6), quantized=_qgemm_codes)
@define("GemmFloat8", MICROSOFT, types=attribute_type("dtype", FLOAT), macs=_gemm_macs)
def gemm(call: Call) -> OutputShapes:
    # ONNX Runtime takes a vector as one row.
    a = (1, *call.shape(0)) if len(call.fact(0).shape or ()) == 1 else call.shape(0, rank=2)
    b = call.shape(call.slot(1), rank=2)
    shape = matrix_product(a[::-1] if call.flag("transA") else a, b[::-1] if call.flag("transB") else b)
    bias = call.fact(call.slot(2)).shape if call.has(call.slot(2)) else None
    for length, extent in zip(reversed(shape), reversed(bias or ()), strict=False):
        if extent != 1:
            same_extent(length, extent, "the lengths of the product and its bias")
    return shape


def _macs_with_rows(call: Call) -> Size:
    return call[0].size * call[1][0]


@define("CDist", MICROSOFT, macs=_macs_with_rows)
def distances(call: Call) -> OutputShapes:
    return matrix_product(call.shape(0, rank=2), call.shape(1, rank=2)[::-1])


def _experts_macs(call: Call) -> Size:
    weights = filter(None, (call[2], call[4], call.optional(6)))
    return call[0].rows * call.count("k", 1) * sum(weight[1:] for weight in weights)


define("MoE", MICROSOFT, macs=_experts_macs)(keeps_shape)


@define("GroupedMatMul", macs=lambda call: call[2].size * call[1][1:])
def grouped_matmul(call: Call) -> OutputShapes:
    return (*call.shape(2, rank=2), call.shape(1, rank=3)[1 if call.integer("transB", 0) else 2])


@define("GatedRelativePositionBias", MICROSOFT, macs=lambda call: call[0].size * call[3][1])
def gated_position_bias(call: Call) -> OutputShapes:
    # Input 6 gives the batch and the length where the padding was removed.
    batch, length = call.shape(6, rank=2) if call.has(6) else call.shape(0, rank=3)[:2]
    return batch, call.integer("num_heads"), length, length


@define("MatMulBlockQuantizedFp8Weight", MICROSOFT, macs=_macs_with_rows)
def fp8_matmul(call: Call) -> OutputShapes:
    return matrix_product(call.shape(0), call.shape(1, rank=2)[::-1])


@define("QOrderedMatMul", MICROSOFT, macs=lambda call: call[0].rows * call[2][-2:])
def ordered_matmul(call: Call) -> OutputShapes:
    """The orders only say how the elements are laid out."""
    return matrix_product(call.shape(0), call.shape(2))


@define("RouterGateUpProj", MICROSOFT, macs=lambda call: call[0].rows * call[1].size)
def router_gate_up(call: Call) -> OutputShapes:
    *rows, columns = matrix_product(call.shape(0), call.shape(1, rank=2))
    router = call.integer("router_size")
    return [(*rows, router), (*rows, split_evenly(plus(columns, -router), 2, "the rest of a weight"))]
