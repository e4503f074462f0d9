"""Operators that make a tensor from attributes, sizes or another tensor's shape."""

import math

from onnxtools.dtypes import DType
from onnxtools.graph.constants import constant_tensor
from onnxtools.model import Tensor
from onnxtools.operators.axes import axis_index
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.constants import tensor_fact
from onnxtools.operators.elements import as_size, fit
from onnxtools.operators.facts import Element, Extent, Fact
from onnxtools.operators.folding import foldable_count
from onnxtools.operators.registry import (
    FLOAT,
    INT32,
    INT64,
    MICROSOFT,
    ONNX,
    Trait,
    attribute_type,
    define,
)


@define("Constant")
def constant(call: Call) -> OutputShapes:
    tensor = constant_tensor(call.node)
    if tensor is None:
        raise Unknown("it has no value")
    return tensor_fact(tensor)


def _fill_type(call: Call) -> DType:
    fill = call.node.get("value")
    return fill.dtype if isinstance(fill, Tensor) else FLOAT


@define("ConstantOfShape", types=_fill_type)
def constant_of_shape(call: Call) -> OutputShapes:
    shape, stored = call.lengths(0), call.node.get("value")
    fill = (tensor_fact(stored).value or (None,))[0] if isinstance(stored, Tensor) else 0.0
    count, whole = foldable_count(shape), as_size(fill)
    value = None if count is None or fill is None else (fill,) * count
    return Fact(_fill_type(call), shape, value, ramp=None if whole is None else (whole, 0))


@define("Shape", types=INT64, traits=Trait.READS_SHAPE)
def shape_of(call: Call) -> OutputShapes:
    fact = call.fact(0)
    if fact.shape is None:
        return Fact(INT64, (None,), value_cause=fact.cause)
    value = fact.shape[call.integer("start", 0) : call.integer("end", len(fact.shape))]
    for extent in value:
        call.order.note_length(extent)
    return Fact(INT64, (len(value),), value, value_cause=fact.cause if None in value else None)


@define("Size", types=INT64, traits=Trait.READS_SHAPE)
def size_of(call: Call) -> OutputShapes:
    fact = call.fact(0)
    size = fit(fact.size, INT64)
    call.order.note_length(size)
    return Fact(INT64, (), (size,), value_cause=fact.cause)


@define("Range", ONNX, MICROSOFT, float32_operands=(0, 1, 2))
def arange(call: Call) -> OutputShapes:
    dtype = call.dtype(0)
    start, limit, delta = (call.elements(index)[0] if call.has(index) else 1 for index in range(3))
    first, last, step = as_size(start), as_size(limit), as_size(delta)
    if step == 0:
        raise Unknown("its step is 0")
    if first is None or last is None or step is None:
        return (_fractional_count(start, limit, delta),)
    if call.order.at_least(step, 1):
        count = call.order.maximum((last - first + step - 1) // step, 0)
    elif call.order.at_least(-1, step):
        count = call.order.maximum((first - last - step - 1) // -step, 0)
    else:
        return (None,)
    folded = foldable_count((count,))
    value = None if folded is None or dtype is None else tuple(fit(first + step * i, dtype) for i in range(folded))
    return Fact(dtype, (count,), value, ramp=(first, step) if dtype and dtype.kind == "int" else None)


def _fractional_count(start: Element, limit: Element, delta: Element) -> Extent:
    if not (isinstance(start, float) and isinstance(limit, float) and isinstance(delta, float)):
        return None
    # Runtimes subtract in the tensor's precision or in double, so near a whole number they may differ by one.
    spans = (limit - start, fit(limit - start, FLOAT))
    counts = {max(math.ceil(span / delta), 0) if isinstance(span, float) else None for span in spans}
    return counts.pop() if len(counts) == 1 else None


@define("RandomNormal RandomUniform", types=attribute_type("dtype", FLOAT), traits=Trait.RANDOM)
def random(call: Call) -> OutputShapes:
    return call.integers("shape")


@define("Multinomial", types=attribute_type("dtype", INT32), traits=Trait.RANDOM)
def multinomial(call: Call) -> OutputShapes:
    return call.shape(0, rank=2)[0], call.integer("sample_size", 1)


@define("BlackmanWindow HammingWindow HannWindow", types=attribute_type("output_datatype", FLOAT))
def window(call: Call) -> OutputShapes:
    return (call.size(0),)


@define("MelWeightMatrix", types=attribute_type("output_datatype", FLOAT))
def mel_weights(call: Call) -> OutputShapes:
    length = call.size(1)
    return None if length is None else length // 2 + 1, call.size(0)


@define("OneHot", types=2, float32_operands=(0, 1))
def one_hot(call: Call) -> OutputShapes:
    shape = call.shape(0)
    axis = axis_index(call.integer("axis", -1), len(shape) + 1)
    return (*shape[:axis], as_size(fit(call.elements(1)[0], INT64)), *shape[axis:])
