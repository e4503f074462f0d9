"""MACs of convolutions. In every layout, a weight's axes after the first are one filter."""

from onnxtools.analysis.costs.operands import Call, macs_of, microsoft
from onnxtools.symbolic.formulas import Size


@macs_of("Conv", "ConvInteger", "DeformConv", "com.microsoft.nchwc.Conv", "com.ms.internal.nhwc.Conv")
@macs_of(*microsoft("FusedConv", "NhwcConv", "NhwcFusedConv"))
def conv(call: Call) -> Size:
    return call.output.size * call[1][1:]


@macs_of("QLinearConv", "com.microsoft.QLinearConv", "com.ms.internal.nhwc.QLinearConv")
def qlinear_conv(call: Call) -> Size:
    return call.output.size * call[3][1:]


@macs_of("ConvTranspose", "com.microsoft.ConvTransposeWithDynamicPads", "com.ms.internal.nhwc.ConvTranspose")
def conv_transpose(call: Call) -> Size:
    return call[0].size * call[1][1:]


@macs_of("com.ms.internal.nhwc.QLinearConvTranspose")
def qlinear_conv_transpose(call: Call) -> Size:
    return call[0].size * call[3][1:]


@macs_of("CausalConvWithState", *microsoft("CausalConvWithState", "VarlenCausalConvWithState"))
def causal_conv(call: Call) -> Size:
    # With `input_channels`, only a slice of the input's channels is convolved.
    return (call.output if call.node.get("input_channels") else call[0]).size * call[1][1:]


@macs_of("com.microsoft.WordConvEmbedding")
def word_conv_embedding(call: Call) -> Size:
    characters, weight = call[0], call[1]
    return characters.rows * (characters[-1] - weight[2] + 1) * weight.size
