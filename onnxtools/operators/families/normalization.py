"""Normalizations, also those that ONNX Runtime fuses with their neighbours."""

from onnxtools.operators.axes import axis_index, same_extent
from onnxtools.operators.call import Call, OutputShapes
from onnxtools.operators.registry import FLOAT, INT32, MICROSOFT, NHWC, Codes, attribute_type, define

_STASH = attribute_type("stash_type", FLOAT)
_EMBEDDING_CODES = tuple(Codes(slot, scale=slot + 6, zero_point=slot + 11) for slot in range(2, 7))
"""Three tables, gamma and beta."""


@define("GroupNormalization InstanceNormalization LpNormalization LRN MeanVarianceNormalization")
@define("RMSNormalization", types=1)
@define("GroupNorm SkipGroupNorm", MICROSOFT, float32_operands=(1, 2))
@define("BatchNormalization InstanceNormalization LRN", NHWC)
def normalization(call: Call) -> OutputShapes:
    return [call.shape(0)] * 2


@define("BatchNormalization", types=(0, 3))
def batch_normalization(call: Call) -> OutputShapes:
    data, mean = call.fact(0).shape, call.fact(3).shape
    if data and len(data) > 1 and mean and len(mean) == 1 and call.flag("spatial", default=True):
        same_extent(data[1], mean[0], "the input's channels and the statistics'")
    return [data, mean, mean, mean, mean]


@define("LayerNormalization", types=(0, _STASH))
@define("SimplifiedLayerNormalization", types=(1, _STASH))
def layer_normalization(call: Call) -> OutputShapes:
    shape = call.shape(0)
    axis = axis_index(call.integer("axis", -1), len(shape))
    for length, scale in zip(reversed(shape[axis:]), reversed(call.fact(1).shape or ()), strict=False):
        if scale != 1 and axis == len(shape) - 1:
            same_extent(length, scale, "the lengths of the input and its scale")
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    return [shape, statistics, statistics]


@define("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT, types=(0, FLOAT, FLOAT, 0))
def skip_layer_normalization(call: Call) -> OutputShapes:
    shape = call.shape(0)
    statistics = (*shape[:-1], 1)
    return [shape, statistics, statistics, shape]


@define("EmbedLayerNormalization", MICROSOFT, types=(2, INT32, 2))
@define(
    "QEmbedLayerNormalization",
    MICROSOFT,
    types=(8, INT32),
    plain="EmbedLayerNormalization",
    operands=tuple(range(8)),
    quantized=lambda _: _EMBEDDING_CODES,
)
def embed_layer_normalization(call: Call) -> OutputShapes:
    batch, length = call.shape(0, rank=2)
    shape = (batch, length, call.shape(2, rank=2)[1])
    return [shape, (batch,), shape]
