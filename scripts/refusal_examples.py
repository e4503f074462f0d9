"""For each name in `checking/refusal_rows.py` and `checking/late_rules.py`, a model that it is about and one beside it.

An example is one node in ONNX's text syntax, with the types of its operands in place of their names. An operand with
elements is a constant. `$` stands for the part in which the two models differ.
"""

import re
from typing import NamedTuple

import onnx
from onnx import helper


class Example(NamedTuple):
    call: str
    refused: str
    taken: str
    opset: int = 18
    nodes: str = "y = @"
    """The whole graph, for a row that looks at the neighbours. `@` stands for the call."""
    total: int | None = None
    """For a row about wrong values: the sum of the right output for inputs that are all 1. Another fails the run."""


def packed(bits: int, block: int) -> str:
    size = block * bits // 8
    weight = f"uint8[1,1,{size}]{{{','.join('1' * size)}}}"
    return f"bits={bits}, block_size={block}>(float[1,32], {weight}, float[1]{{1}}"


IMAGE = "float[1,2,6,6]"
CONV = f"({IMAGE}, float[2,2,3,3])"
DOUBLING = f'({IMAGE}, "", float[4]{{1,1,2,2}})'
GRID = f"({IMAGE}, float[1,2,2,2])"
ROIS = f"({IMAGE}, float[1,4], int64[1]{{0}})"
GRU = "(float[1,1,1], float[1,3,1], float[1,3,1])"
ATTENTION = "com.microsoft.Attention"
HEADS = "com.microsoft.MultiHeadAttention<num_heads=2>"
EMBEDDING = "com.microsoft.EmbedLayerNormalization"
SKIP_NORM = "com.microsoft.SkipLayerNormalization"
NBITS = "com.microsoft.MatMulNBits<K=32, N=1, "
AVERAGE = "AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=$>(float[1,1,6])"
ONE = "float[]{1}, uint8[]{0}"
SCAN = "Scan<num_scan_inputs=1, body=b (float[2] row) => (float[2] out) { out = Neg(row) }, "

EXAMPLES = {
    "auto-pad": Example(f'Conv<auto_pad="$">{CONV}', "SAME", "SAME_UPPER"),
    "pads-twice": Example(f'Conv<auto_pad="$", pads=[0,0,0,0]>{CONV}', "VALID", "NOTSET"),
    "same-dilated": Example(f'Conv<auto_pad="SAME_UPPER", dilations=[1,$]>{CONV}', "2", "1"),
    "pool-pads": Example(f"MaxPool<kernel_shape=[2,2], pads=[0,0,0,$]>({IMAGE})", "2", "1"),
    "average-past-end-7": Example(AVERAGE, "1", "0", total=3),
    "average-past-end-19": Example(AVERAGE, "1", "0", 19, total=3),
    "window-in-padding": Example(
        "MaxPool<kernel_shape=[2], strides=[2], pads=[0,1], ceil_mode=$>(float[1,1,6])", "1", "0", total=3
    ),
    "empty-list": Example("ReduceMean<axes: ints = [$]>(float[2])", "", "0", 17),
    "storage-order": Example(f"MaxPool<kernel_shape=[2,2], storage_order=$>({IMAGE})", "2", "1"),
    "resize-mode": Example(f'Resize<mode="$">{DOUBLING}', "bilinear", "linear"),
    "resize-coordinates": Example(f'Resize<coordinate_transformation_mode="$">{DOUBLING}', "corners", "align_corners"),
    "resize-rounding": Example(f'Resize<nearest_mode="$">{DOUBLING}', "round", "floor"),
    "resize-policy": Example(f'Resize<keep_aspect_ratio_policy="$">{DOUBLING}', "fit", "stretch"),
    "resize-linear-axes": Example(f'Resize<mode="linear">({IMAGE}, "", float[4]{{1,$,2,2}})', "2", "1"),
    "resize-cubic-axes": Example('Resize<mode="$">(float[1,1,4,4,4], "", float[5]{1,1,2,2,2})', "cubic", "linear"),
    "resize-cubic-channels-last": Example(f'Resize<mode="$">({IMAGE}, "", float[4]{{1,2,2,1}})', "cubic", "linear"),
    "resize-antialias": Example(f'Resize<antialias=1, mode="$">{DOUBLING}', "nearest", "linear"),
    "resize-exclude": Example(f'Resize<exclude_outside=1, mode="$">{DOUBLING}', "linear", "cubic"),
    "resize-scales": Example(f'Resize({IMAGE}, "", float[4]{{1,1,1,$}})', "0", "0.5"),
    "upsample-scales": Example(f"Upsample({IMAGE}, float[4]{{1,1,1,$}})", "0.5", "2", 9),
    "grid-mode-16": Example(f'GridSample<mode="$">{GRID}', "linear", "bilinear"),
    "grid-mode-20": Example(f'GridSample<mode="$">{GRID}', "bilinear", "linear", 20),
    "grid-padding": Example(f'GridSample<padding_mode="$">{GRID}', "reflect", "reflection"),
    "grid-cubic-volume": Example('GridSample<mode="$">(float[1,1,4,4,4], float[1,2,2,2,3])', "cubic", "linear", 20),
    "roi-mode": Example(f'RoiAlign<mode="$">{ROIS}', "mean", "avg"),
    "roi-sampling": Example(f"RoiAlign<sampling_ratio=$>{ROIS}", "-1", "0"),
    "box-format": Example("NonMaxSuppression<center_point_box=$>(float[1,2,4], float[1,1,2])", "2", "1"),
    "recurrent-layout": Example(f"GRU<hidden_size=1, layout=$>{GRU}", "1", "0"),
    "recurrent-clip": Example(f"GRU<hidden_size=1, clip=$>{GRU}", "0.0", "1.0"),
    "recurrent-size": Example(f"GRU<$>{GRU}", "layout=0", "hidden_size=1"),
    "recurrent-direction": Example(f'GRU<hidden_size=1, direction="$">{GRU}', "backward", "reverse"),
    "activation-count": Example(f"GRU<hidden_size=1, activations=[$]>{GRU}", '"Tanh"', '"Tanh", "Tanh"'),
    "activation-name": Example(f'GRU<hidden_size=1, activations=["Tanh", "$"]>{GRU}', "Gelu", "Relu"),
    "scan-directions": Example(SCAN + "scan_input_directions=[$]>(float[3,2])", "1,1", "1"),
    "scale-axis": Example("DequantizeLinear<axis=$>(int8[3,2], float[3]{1,1,1})", "1", "0"),
    "integer-conv-zero-point": Example('ConvInteger(uint8[1,1,3,3], uint8[2,1,1,1], "", uint8[$])', "2", "1"),
    "integer-matmul-zero-point": Example("MatMulInteger(uint8[2,3], uint8[3,2], uint8[$])", "2", "1"),
    "integer-matmul-columns": Example('MatMulInteger(uint8[2,3], uint8[3,2], "", uint8[$])', "3", "2"),
    "linear-matmul-columns": Example(
        f"QLinearMatMul(uint8[2,3], {ONE}, uint8[3,2], $, {ONE})", "float[3], uint8[3]", "float[2], uint8[2]"
    ),
    "linear-conv-filters": Example(
        f"QLinearConv(uint8[1,3,2,2], {ONE}, uint8[2,3,1,1], $, {ONE})", "float[3], uint8[3]", "float[2], uint8[2]"
    ),
    "linear-activations": Example(
        f"QLinearMatMul(uint8[2,3], $, uint8[3,2], {ONE}, {ONE})", "float[2], uint8[2]", "float[1], uint8[1]"
    ),
    "batch-norm-statistics": Example(
        "BatchNormalization<spatial=$>(float[1,3,2,2], float[3], float[3], float[3], float[3])", "0", "1", 7
    ),
    "two-bits": Example(NBITS + "$)", packed(2, 32), packed(4, 32)),
    "eight-bits": Example(NBITS + "$)", packed(8, 32), packed(4, 32)),
    "eight-bits-in-int8": Example(NBITS + "accuracy_level=4, $)", packed(8, 32), packed(4, 32)),
    "odd-bits": Example(NBITS + "$)", packed(3, 32), packed(4, 32)),
    "block-size": Example(NBITS + "$)", packed(4, 48), packed(4, 32)),
    "cast-saturate": Example("Cast<to=6, saturate=$>(float[2])", "0", "1", 19),
    "lrn-size": Example(f"LRN<size=$>({IMAGE})", "4", "3"),
    "lrn-alpha": Example(f"LRN<size=3, alpha=$>({IMAGE})", "0.0", "0.5"),
    "lrn-beta": Example(f"LRN<size=3, beta=$>({IMAGE})", "0.0", "0.5"),
    "lrn-rank": Example("LRN<size=3>(float[$])", "1,4,6", "1,4,6,1"),
    "norm-order": Example("LpNormalization<p=$>(float[2])", "3", "2"),
    "no-heads": Example(f"{ATTENTION}<num_heads=$>(float[1,2,4], float[4,12], float[12])", "0", "2"),
    "attention-weight": Example(
        f"{ATTENTION}<num_heads=$>(float[1,1,2], float[2,6]{{{'1,' * 11}1}}, float[6])", "3", "2"
    ),
    "attention-ranks": Example(f"{ATTENTION}<num_heads=2>(float[$], float[4,12], float[12])", "2,4", "1,2,4"),
    "query-rank": Example(f"{HEADS}(float[$], float[1,2,4], float[1,2,4])", "2,4", "1,2,4"),
    "negative-block": Example("DequantizeLinear<block_size=$>(int8[2], float[]{1})", "-1", "0", 21),
    "cast-rounding": Example('Cast<to=6, round_mode="$">(float[2])', "floor", "up", 24),
    "scatter-mode": Example('TensorScatter<mode="$">(float[1,4,2], float[1,1,2])', "ring", "circular", 24),
    "rotary-heads": Example(
        "RotaryEmbedding<rotary_embedding_dim=2, num_heads=$>(float[1,2,3,4], float[1,3,1], float[1,3,1])", "0", "2", 23
    ),
    "gelu-form": Example('Gelu<approximate="$">(float[2])', "fast", "tanh", 20),
    "float-mod": Example("Mod<fmod=$>(float[2], float[2])", "0", "1"),
    "mod-switch": Example("Mod<fmod=$>(int32[2], int32[2])", "2", "1"),
    "integer-zero-divisor": Example("Div(int32[2], int32[2]{1,$})", "0", "2"),
    "shift-direction": Example('BitShift<direction="$">(uint8[2], uint8[2])', "left", "LEFT"),
    "pad-mode": Example('Pad<mode="$">(float[3], int64[2]{1,1})', "symmetric", "reflect"),
    "depth-mode": Example('DepthToSpace<blocksize=2, mode="$">(float[1,4,2,2])', "crd", "CRD"),
    "sum-exclusive": Example("CumSum<exclusive=$>(float[2], int64[]{0})", "2", "1"),
    "sum-reverse": Example("CumSum<reverse=$>(float[2], int64[]{0})", "2", "1"),
    "reversal-axes": Example("ReverseSequence<batch_axis=0, time_axis=$>(float[2,2,2], int64[2])", "2", "1"),
    "one-sided-inverse": Example("DFT<inverse=1, onesided=$>(float[1,3,2])", "1", "0"),
    "scan-direction": Example(SCAN + "scan_output_directions=[$]>(float[3,2])", "2", "1"),
    "value-rank": Example(f"{HEADS}(float[1,2,4], float[1,2,4], float[$])", "2,4", "1,2,4"),
    "embedding-ranks": Example(
        f'{EMBEDDING}(int32[1,2], "", float[2,4], float[2,4], "", float[$], float[4])', "1,4", "4", nodes="y, mask = @"
    ),
    "skip-norm-epsilon": Example(f"{SKIP_NORM}<epsilon=$>(float[1,2,4], float[1,2,4], float[4])", "-1.0", "0.0"),
    "loss-shapes": Example("SoftmaxCrossEntropyLoss(float[2,3], int64[$])", "3", "2", 17),
    "packed-inner-size": Example(NBITS + packed(4, 32).replace("[1,32]", "[1,$]") + ")", "16", "32"),
    "cast-like-float16": Example(
        "CastLike(a, $[2])", "float16", "float", nodes="a = Add(x0, x0)  c = @  y = Mul(c, x0)"
    ),
    "cast-like-float16-product": Example(
        "CastLike(a, $[2,2])", "float16", "float", nodes="a = MatMul(x0, x0)  c = @  y = Mul(c, x0)"
    ),
    "cast-target": Example("Cast<to=$>(float[2])", "0", "6"),
    "transpose-order": Example("Transpose<perm=[$]>(float[2,2])", "1", "1,0"),
    # The late rules.
    "stft-rule": Example('STFT(float[$], int64[]{2}, "", int64[]{4})', "1,16", "1,16,1"),
    "group-norm-rule": Example("GroupNormalization<num_groups=2>(float[1,4,2,2], float[$], float[4])", "1,4", "4", 21),
    "one-sided-complex": Example("DFT<onesided=$>(float[1,4,2])", "1", "0"),
    "dft-axis": Example("DFT<axis=$>(float[1,4,1])", "2", "1"),
    "gemm-inner-size": Example("Gemm(float[2,3], float[$,2])", "4", "3"),
    "layer-norm-blank-bias": Example("LayerNormalization(float[1,2,2], float[2], $)", '""', "float[2]"),
    "layer-norm-shared": Example(
        "LayerNormalization(float[1,2,2], float[2]$)", "", ", float[2]", nodes="n = @  y = Mul(n, n)"
    ),
    "layer-norm-axis": Example("LayerNormalization<axis=$>(float[2,2], float[2])", "2", "1"),
    "einsum-output": Example('Einsum<equation="ij->$">(float[2,2])', "ik", "ji"),
    "comparison-broadcast": Example("GreaterOrEqual(float[2], float[$])", "3", "2"),
    "range-step": Example("Range(int64[]{0}, int64[]{4}, int64[]{$})", "0", "1"),
    "gather-batch": Example("GatherND<batch_dims=$>(float[2,2], int64[2,1])", "-1", "1"),
    "tile-repeats": Example("Tile(float[2], int64[1]{$})", "-1", "1"),
    "zero-dilation": Example(f"Conv<dilations=[1,$]>{CONV}", "0", "1"),
    "negative-pads": Example(f"Conv<pads=[0,0,0,$]>{CONV}", "-1", "1"),
    "conv-rank": Example("Conv($)", "float[1,2], float[2,2]", "float[1,2,3], float[2,2,1]"),
    "transposed-negative-pads": Example(f"ConvTranspose<pads=[0,0,0,$]>{CONV}", "-1", "1"),
    "transposed-output-shape": Example(f"ConvTranspose<output_shape=[$]>{CONV}", "1,2,8,8", "8,8"),
    "transposed-groups": Example(f"ConvTranspose<group=$>{CONV}", "3", "2"),
    "one-hot-depth": Example("OneHot(int64[2], int64[]{$}, float[2])", "-1", "3"),
    "grid-shape": Example(f"GridSample({IMAGE}, float[1,2,2,$])", "3", "2"),
    "column-blocks": Example("Col2Im(float[1,4,4], int64[2]{3,3}, int64[2]{2,$})", "0", "2"),
}

# A wrong sum becomes an index that is out of bounds.
FAIL_UNLESS_TOTAL = """
    result = @  right = Constant<value = float[1] {$}>()  step = Constant<value = float {0.01}>()
    sum = ReduceSum<keepdims = 0>(result)  gap = Sub(sum, right)  size = Abs(gap)  steps = Div(size, step)
    index = Cast<to = 7>(steps)  y = Gather(right, index)"""
_OPERAND = re.compile(r"([a-z]+\d*)\[([\w,]*)\](\{.*?\})?")


def build(example: Example, part: str) -> onnx.ModelProto:
    """The model with `part` in place of `$`. Its output has no stored type."""
    operator, _, operands = example.call.replace("$", part).rpartition("(")
    inputs: list[str] = []
    constants: list[str] = []

    def declare(operand: re.Match[str]) -> str:
        dtype, dims, elements = operand.groups()
        name = f"x{len(inputs) + len(constants)}"
        declaration = f"{dtype}[{dims}] {name}" if dims else f"{dtype} {name}"
        if elements:
            constants.append(f"{declaration} = {elements}")
        else:
            inputs.append(declaration)
        return name

    names = _OPERAND.sub(declare, operands)
    imports = [helper.make_opsetid("", example.opset)]
    ir_version = max(4, helper.find_min_ir_version_for(imports))
    header = f'<ir_version: {ir_version}, opset_import: ["": {example.opset}, "com.microsoft": 1]>'
    stored = f"<{', '.join(constants)}>" if constants else ""
    nodes = example.nodes if example.total is None else FAIL_UNLESS_TOTAL.replace("$", str(example.total))
    nodes = nodes.replace("@", f"{operator}({names}")
    model = onnx.parser.parse_model(f"{header} g ({', '.join(inputs)}) => (float y) {stored} {{ {nodes} }}")
    model.graph.output[0].ClearField("type")
    return model
