"""Quantizing, dequantizing and the quantized forms of simple operators."""

from onnxtools.dtypes import DType
from onnxtools.shapes.axes import axis_index, broadcast, times, with_extent
from onnxtools.shapes.call import Call, Unknown
from onnxtools.shapes.rules.indexing import gathered
from onnxtools.shapes.rules.layout import concatenated
from onnxtools.shapes.rules.registry import FLOAT, MICROSOFT, UINT8, Outputs, attribute_type, rule


def _quantized_type(call: Call) -> DType | None:
    return call.dtype(2) if call.has(2) else call.element_type("output_dtype") or UINT8


@rule("QuantizeLinear", types=_quantized_type)
@rule("QuantizeLinear", MICROSOFT, types=_quantized_type)
@rule("DequantizeLinear", types=attribute_type("output_dtype", 1))
@rule("DequantizeLinear", MICROSOFT, types=1)
@rule("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", MICROSOFT)
def requantized(call: Call) -> Outputs:
    return call.shape(0)


@rule("DynamicQuantizeLinear", types=(UINT8, FLOAT, UINT8))
def dynamic_quantize(call: Call) -> Outputs:
    return [call.fact(0).shape, (), ()]


@rule("QLinearAdd QLinearMul", MICROSOFT)
def qlinear_binary(call: Call) -> Outputs:
    return broadcast(call.shape(0), call.shape(3))


@rule("QLinearWhere", MICROSOFT, types=1)
def qlinear_where(call: Call) -> Outputs:
    return broadcast(broadcast(call.shape(0), call.shape(1)), call.shape(4))


@rule("QLinearConcat", MICROSOFT, types=1)
def qlinear_concat(call: Call) -> Outputs:
    return concatenated([call.fact(index).shape for index in range(2, len(call.inputs), 3)], call.integer("axis"))


@rule("GatherBlockQuantized", MICROSOFT, types=2)
def gather_block_quantized(call: Call) -> Outputs:
    shape = gathered(call, axis_index(call.integer("gather_axis", 0), len(call.shape(0))))
    dtype, bits = call.dtype(0), call.integer("bits", 4)
    if dtype is None or bits not in (2, 4, 8):
        raise Unknown("its packing is not known")
    # Only uint8 data packs several weights into an element, along the last axis.
    return with_extent(shape, -1, times(shape[-1], 8 // bits)) if dtype == UINT8 else shape
