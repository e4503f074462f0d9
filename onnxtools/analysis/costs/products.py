"""MACs of matrix products: plain, quantized, fused, by expert, in Einsum and in linear models."""

import re

from onnxtools.analysis.costs.operands import Call, Operand, either, macs_of, microsoft
from onnxtools.symbolic.formulas import Size, maximum


def _matmul(call: Call, a: Operand, b: Operand) -> Size:
    if b.fact.resolved and b.rank == 2:
        return either(lambda: a.rows * b.size, lambda: call.output.size * b[0])
    return call.output.size * either(lambda: a[-1], lambda: b[-2 if b.rank > 1 else 0])


@macs_of("MatMul", "MatMulInteger")
@macs_of(*microsoft("MatMulInteger16", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "GemmFastGelu"))
def matmul(call: Call) -> Size:
    return _matmul(call, call[0], call[1])


@macs_of("QLinearMatMul")
def qlinear_matmul(call: Call) -> Size:
    return _matmul(call, call[0], call[3])


@macs_of(*microsoft("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul", "SparseToDenseMatMul"))
def fused_matmul(call: Call) -> Size:
    def inner(operand: Operand, letter: str, is_last: bool) -> Size:
        if is_last or operand.rank == 1:
            return operand[-1]
        # transBatch moves the first axis to the last place but one.
        return operand[0 if call.node.get(f"transBatch{letter}") else -2]

    return call.output.size * either(
        lambda: inner(call[0], "A", not call.node.get("transA")),
        lambda: inner(call[1], "B", bool(call.node.get("transB"))),
    )


def _gemm(call: Call, a: Operand, b: Operand) -> Size:
    rows, inner = (1, 0) if call.node.get("transA") else (0, 1)
    columns = 0 if call.node.get("transB") else 1
    return a[rows] * either(lambda: b[1 - columns], lambda: a[inner]) * b[columns]


@macs_of("Gemm", *microsoft("FusedGemm", "GemmFloat8"))
def gemm(call: Call) -> Size:
    return _gemm(call, call[0], call[1])


@macs_of("com.microsoft.QGemm")
def qgemm(call: Call) -> Size:
    return _gemm(call, call[0], call[3])


@macs_of(*microsoft("MatMulNBits", "MatMulBnb4", "MatMulPacked"))
def packed_matmul(call: Call) -> Size:
    return call[0].rows * call.number("K") * call.number("N")


@macs_of("com.microsoft.MatMulNBitsMlp")
def packed_mlp(call: Call) -> Size:
    return 2 * packed_matmul(call)


@macs_of("com.microsoft.MatMulNBitsQkv")
def packed_qkv(call: Call) -> Size:
    return call[0].rows * call.number("K") * (call.number("Nq") + 2 * call.number("Nkv"))


@macs_of("com.microsoft.MatMulNBitsQLoRA")
def packed_lora(call: Call) -> Size:
    return packed_matmul(call) + call[0].rows * call[3][0] * (call.number("K") + call.number("N"))


@macs_of(*microsoft("MatMulBlockQuantizedFp4Weight", "MatMulBlockQuantizedFp8Weight", "CDist"))
def product_with_rows(call: Call) -> Size:
    return call[0].size * call[1][0]


@macs_of("com.microsoft.MatMulFpQ4")
def blob_matmul(call: Call) -> Size:
    shape = call[2].fact.value
    columns = shape[-1] if shape else None
    return call[0].size * (columns if isinstance(columns, int) else call.output[-1])


@macs_of("com.microsoft.QOrderedMatMul")
def ordered_matmul(call: Call) -> Size:
    return call[0].rows * call[2][-2:]


@macs_of("com.microsoft.RouterGateUpProj")
def router_projection(call: Call) -> Size:
    return call[0].rows * call[1].size


@macs_of("com.microsoft.GatedRelativePositionBias")
def gated_position_bias(call: Call) -> Size:
    return call[0].size * call[3][1]


@macs_of("GroupedMatMul")
def grouped_matmul(call: Call) -> Size:
    return call[2].size * call[1][1:]


@macs_of("com.microsoft.MoE")
def experts(call: Call) -> Size:
    weights = filter(None, (call[2], call[4], call.optional(6)))
    return call[0].rows * call.number("k", 1) * sum(weight[1:] for weight in weights)


@macs_of("com.microsoft.QMoE")
def quantized_experts(call: Call) -> Size:
    each: Size = 0
    for layer, weight in enumerate((call[2], call[5], call.optional(8)), 1):
        if weight:
            bits = call.number(f"fc{layer}_expert_weight_bits", 0) or call.number("expert_weight_bits", 4, least=1)
            each = each + weight[1:] * 8 // bits
    return call[0].rows * call.number("k", 1) * each


@macs_of("com.microsoft.MoEPacked")
def packed_experts(call: Call) -> Size:
    return call[0].size * call.number("k", 1) * call[2][1] * (3 if call.optional(3) else 2)


@macs_of("Einsum")
def einsum(call: Call) -> Size:
    """Operands are multiplied in pairs from the left, as ONNX Runtime does. A pair costs the product of its indices."""
    left, arrow, right = call.text("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(call.node.inputs):
        raise call.uncountable("its equation doesn't match its inputs")
    if len(terms) == 1:
        return 0
    indices = [_einsum_indices(call, term, call[position]) for position, term in enumerate(terms)]
    lengths: dict[str | int, Size] = {}
    last_use: dict[str | int, int] = {}
    for position, labels in enumerate(indices):
        for axis, label in enumerate(labels):
            lengths[label] = _broadcast(lengths.get(label, 1), call[position][axis])
            last_use[label] = position
    kept = {x for x in lengths if isinstance(x, int) or (x in right if arrow else left.count(x) == 1)}
    macs: Size = 0
    held = set(indices[0])
    for position in range(1, len(indices)):
        held.update(indices[position])
        pair: Size = 1
        for label in held:
            pair = pair * lengths[label]
        macs = macs + pair
        held = {label for label in held if label in kept or last_use[label] > position}
    return macs


def _einsum_indices(call: Call, term: str, operand: Operand) -> list[str | int]:
    """A label for each axis: its letter, or in an ellipsis its distance from the ellipsis's end."""
    before, ellipsis, after = term.partition("...")
    hidden = operand.rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis) or not re.fullmatch("[a-zA-Z]*", before + after):
        raise call.uncountable("its equation doesn't match its inputs")
    return [*before, *range(hidden, 0, -1), *after]


def _broadcast(one: Size, other: Size) -> Size:
    if one == 1 or other == 1:
        return one * other
    return one if isinstance(one, int) else other if isinstance(other, int) else maximum(one, other)


@macs_of("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor")
@macs_of("ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor")
def linear_model(call: Call) -> Size:
    return call[0].rows * (call.length("coefficients") + call.length("support_vectors"))
