"""Quantizing, dequantizing and the quantized forms of simple operators."""

import itertools
import math

from onnxtools.dtypes import DType
from onnxtools.model import Node
from onnxtools.operators.axes import broadcast
from onnxtools.operators.call import Call, Output, OutputShapes
from onnxtools.operators.elements import fit
from onnxtools.operators.facts import Fact, Shape
from onnxtools.operators.families.layout import concatenated
from onnxtools.operators.registry import (
    FLOAT,
    MICROSOFT,
    ONNX,
    UINT8,
    Codes,
    attribute_type,
    define,
    integer_or,
    keeps_shape,
)

_BOTH_OPERANDS = Codes(0, 1, 2), Codes(3, 4, 5)
_RANGES = {"uint8": (0, 255), "int8": (-128, 127), "uint16": (0, 65535), "int16": (-32768, 32767)}


def _quantized_type(call: Call) -> DType | None:
    return call.dtype(2) if call.has(2) else call.element_type("output_dtype") or UINT8


@define("QuantizeLinear", ONNX, MICROSOFT, types=_quantized_type, adapter=True)
def quantize(call: Call) -> OutputShapes:
    fact = call.fact(0)
    exact = fact.dtype == FLOAT and "precision" not in call.node.attributes
    return _quantized(call, call.shape(0), _numbers(fact) if exact else None, 1, _quantized_type(call), doubt=0)


def _dequantized_codes(node: Node) -> list[Codes]:
    return [Codes(0, 1, 2, integer_or(node, "axis", 1), integer_or(node, "block_size", 0))]


@define("DequantizeLinear", types=attribute_type("output_dtype", 1), quantized=_dequantized_codes, adapter=True)
@define("DequantizeLinear", MICROSOFT, types=1, quantized=_dequantized_codes, adapter=True)
def dequantize(call: Call) -> OutputShapes:
    values = _dequantized(call, 0) if (call.element_type("output_dtype") or FLOAT) == FLOAT else None
    return call.shape(0) if values is None else Fact(FLOAT, call.shape(0), tuple(fit(each, FLOAT) for each in values))


define("QLinearLeakyRelu", MICROSOFT, plain="LeakyRelu", operands=(0,))(keeps_shape)
define("QLinearSigmoid", MICROSOFT, plain="Sigmoid", operands=(0,))(keeps_shape)
define("QLinearSoftmax", MICROSOFT, plain="Softmax", operands=(0,))(keeps_shape)


@define("DynamicQuantizeLinear", types=(UINT8, FLOAT, UINT8))
def dynamic_quantize(call: Call) -> OutputShapes:
    return [call.fact(0).shape, (), ()]


@define("QLinearAdd", MICROSOFT, plain="Add", operands=(0, 3), quantized=lambda _: _BOTH_OPERANDS)
@define("QLinearMul", MICROSOFT, plain="Mul", operands=(0, 3), quantized=lambda _: _BOTH_OPERANDS)
def qlinear_binary(call: Call) -> OutputShapes:
    shape, a, b = broadcast(call.shape(0), call.shape(3)), _dequantized(call, 0), _dequantized(call, 3)
    if not a or not b or not (1 in (len(a), len(b)) or call.shape(0) == call.shape(3)):
        return shape
    pairs = zip(a, b, strict=True) if len(a) == len(b) else itertools.product(a, b)
    values = [x + y if call.node.op_type == "QLinearAdd" else x * y for x, y in pairs]
    return _quantized(call, shape, values, 6, call.dtype(0))


@define("QLinearWhere", MICROSOFT, types=1)
def qlinear_where(call: Call) -> OutputShapes:
    return broadcast(broadcast(call.shape(0), call.shape(1)), call.shape(4))


@define("QLinearConcat", MICROSOFT, types=1)
def qlinear_concat(call: Call) -> OutputShapes:
    indices = range(2, len(call.inputs), 3)
    shape = concatenated([call.fact(index).shape for index in indices], call.integer("axis"))
    values = [value for index in indices for value in _dequantized(call, index) or ()]
    return _quantized(call, shape, values if shape == (len(values),) else None, 0, call.dtype(1))


def _numbers(fact: Fact) -> list[float] | None:
    numbers = [each for each in fact.value or () if isinstance(each, int | float) and math.isfinite(each)]
    return numbers if fact.value and len(numbers) == len(fact.value) else None


def _scale_and_zero(call: Call, index: int) -> tuple[float, float] | None:
    scale, zero = _numbers(call.fact(index)), _numbers(call.fact(index + 1)) if call.has(index + 1) else [0.0]
    if scale and zero and len(scale) == len(zero) == 1 and scale[0] > 0 and call.dtype(index) == FLOAT:
        return scale[0], zero[0]
    return None


def _dequantized(call: Call, index: int) -> list[float] | None:
    """The static quantizer also quantizes sizes that pass through floats, as those of a scaled image do."""
    values = _numbers(call.fact(index))
    grid = _scale_and_zero(call, index + 1) if values else None
    return [(value - grid[1]) * grid[0] for value in values] if values and grid else None


def _quantized(
    call: Call, shape: Shape, values: list[float] | None, index: int, dtype: DType | None, doubt: float = 1e-3
) -> Output:
    """`index` is that of the scale. Within `doubt` of a tie, a fused kernel may round either way."""
    grid = _scale_and_zero(call, index) if values else None
    if not values or not grid or not dtype or dtype.name not in _RANGES:
        return shape
    low, high = _RANGES[dtype.name]
    steps = [fit(min(max(value / grid[0], -1e6), 1e6), FLOAT) for value in values]
    sure = [step if isinstance(step, float) and abs(step % 1 - 0.5) >= doubt else None for step in steps]
    return Fact(dtype, shape, tuple(None if x is None else min(max(round(x) + int(grid[1]), low), high) for x in sure))
