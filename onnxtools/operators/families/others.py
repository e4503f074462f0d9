"""Operators that have no shape rule and fit no family.

They are listed by name, so that an operator from a later release is reported as unknown and not taken to have no MACs.
"""

from onnxtools.operators.call import Call, Unknown
from onnxtools.operators.registry import MICROSOFT, NHWC, define
from onnxtools.symbolic.formulas import Size

# The shape pass follows their subgraphs itself, in shapes/control.py.
define("If Loop Scan SequenceMap")

define(
    "ConstantFill Crop GeGLU GivenTensorFill ImageDecoder Pack StringSplit SwiGLU "
    "EfficientNMS_TRT MultilevelCropAndResize_TRT PyramidROIAlign_TRT"
)
define("Adagrad Adam Momentum", "ai.onnx.preview.training")
define("DepthToSpace GridSample MaxUnpool SpaceToDepth", NHWC)
define(
    "BeamSearch BifurcationDetector BitmaskBiasDropout BitmaskDropout BranchwiseRMSNorm ConvStateReplay DequantizeBFP "
    "DequantizeWithOrder DynamicTimeWarping GatedAdd GatedRMSNorm GemmaRotaryEmbedding GreedySearch Irfft "
    "IsAllFinite LinearAttentionGate MRotaryEmbedding MoEGroupRouter MulInteger MurmurHash3 NGramHashMapping "
    "NGramRepeatBlock QOrderedGelu QOrderedLayerNormalization QuantizeBFP QuantizeWithOrder RMSNormRotary "
    "RemovePadding RestorePadding Rfft Sampling ScaledSiLU SwiGLU Tokenizer TorchEmbedding UnfoldTensor Unique "
    "VarlenNGramHashMapping WhisperBeamSearch",
    MICROSOFT,
)


def _compiled_macs(call: Call) -> Size:
    raise Unknown("it runs a network that was compiled for a device")


# Nothing but the file tells the shapes of their outputs, so the pass takes the stored ones.
define("EPContext Snpe", MICROSOFT, macs=_compiled_macs)
