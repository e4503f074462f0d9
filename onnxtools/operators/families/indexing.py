"""Operators that select elements by position."""

import math
from dataclasses import replace

from onnxtools.operators import limits
from onnxtools.operators.axes import axis_index, axis_indices, gathered, with_extent
from onnxtools.operators.call import Call, Mismatch, OutputShapes, Unknown
from onnxtools.operators.conditions import indicator
from onnxtools.operators.elements import Order, fit
from onnxtools.operators.facts import Extent, Fact
from onnxtools.operators.folding import as_array, moved, taken
from onnxtools.operators.registry import BOOL, INT64, MICROSOFT, ONNX, define, keeps_shape
from onnxtools.operators.spans import check_indices, span_of
from onnxtools.symbolic.formulas import Size

_ENDLESS = 10**9
"""Exporters write "to the end" as this or a larger number."""
_BY_VALUES = "its output's size depends on the values of its input"


@define("Gather", moves=(0,))
def gather(call: Call) -> OutputShapes:
    data, indices = call.fact(0), call.fact(1)
    axis = axis_index(call.integer("axis", 0), len(call.shape(0)))
    shape, length = gathered(call.shape(0), axis, call.shape(1)), call.shape(0)[axis]
    _check_table(data, indices, length)
    positions = [index for index in indices.value or () if isinstance(index, int)]
    if indices.value is None or len(positions) < len(indices.value):
        return shape
    if len(call.shape(0)) == 1 and data.value is not None:
        return Fact(data.dtype, shape, tuple(data.value[index] for index in positions))
    if len(call.shape(0)) == 1 and data.ramp and length is not None and data.dtype and len(positions) == 1:
        start, step = data.ramp
        return Fact(data.dtype, shape, (fit(start + step * (positions[0] + length * (positions[0] < 0)), data.dtype),))
    return taken(data, shape, positions, axis)


def _check_table(data: Fact, indices: Fact, length: Extent) -> None:
    # A decoder's mask that is shorter than its tokens gets a warning that says so, and its MACs are still counted.
    if data.dtype != BOOL or indices.value is not None:
        check_indices(indices, length)


@define("GatherElements", moves=(0,))
def gather_elements(call: Call) -> OutputShapes:
    data, axis = call.fact(0), call.integer("axis", 0)
    if data.shape and -len(data.shape) <= axis < len(data.shape):
        _check_table(data, call.fact(1), data.shape[axis])
    return call.shape(1)


@define("GatherND", ONNX, MICROSOFT, moves=(0,))
def gather_nd(call: Call) -> OutputShapes:
    data, indices, batch = call.shape(0), call.shape(1), call.integer("batch_dims", 0)
    depth = indices[-1]
    if not isinstance(depth, int):
        raise Unknown("its rank depends on the last axis of its indices")
    if batch < 0 or batch + depth > len(data):
        raise Mismatch(f"it indexes {batch + depth} axes of a tensor of rank {len(data)}")
    if depth == 1:
        _check_table(call.fact(0), call.fact(1), data[batch])
    return (*indices[:-1], *data[batch + depth :])


define("Scatter ScatterElements ScatterND", moves=(0, 2))(keeps_shape)
define("TensorScatter", moves=(0, 1))(keeps_shape)


@define("Slice DynamicSlice", moves=(0,))
def slice_(call: Call) -> OutputShapes:
    shape = list(call.shape(0))
    try:
        starts, ends, steps = call.sizes(1, "starts") or (), call.sizes(2, "ends") or (), call.sizes(4)
        axes = axis_indices(call.numbers(3, "axes") or range(len(starts)), len(shape))
    except Unknown:
        return (None,) * len(shape)
    cuts = [slice(None)] * len(shape)
    constant = True
    for axis, start, end, step in zip(axes, starts, ends, steps or (1,) * len(starts), strict=True):
        if step == 0:
            raise Mismatch("its step is 0")
        span = _span(call, shape[axis], start, end, step)
        shape[axis] = None if span is None else span[1]
        if span and isinstance(span[0], int) and isinstance(span[1], int) and isinstance(step, int):
            stop = span[0] + span[1] * step
            cuts[axis] = slice(span[0], None if stop < 0 else stop, step) if span[1] else slice(0)
        else:
            constant = False
    data = call.fact(0)
    cut = tuple(shape)
    result = moved(cut, [data], lambda array: array[tuple(cuts)]) if constant else Fact(data.dtype, cut)
    if data.ramp and result.value is None and len(shape) == len(axes) == 1 and span and step is not None:
        return replace(result, ramp=(data.ramp[0] + data.ramp[1] * span[0], data.ramp[1] * step))
    if constant and result.value is None and data.value and span_of(data) and (array := as_array(data)) is not None:
        # Stored positions, cut to a length that is past the limit for computed values.
        kept = array[tuple(cuts)].ravel().tolist()
        return replace(result, span=span_of(Fact(data.dtype, (len(kept),), tuple(kept))))
    return result


def _span(call: Call, length: Extent, start: Extent, end: Extent, step: Extent) -> tuple[Size, Size] | None:
    """The first position and the count."""
    if length is None or start is None or end is None or not isinstance(step, int):
        return None
    order = call.order
    order.note_length(length)
    if length == 0:
        return 0, 0
    if step > 0:
        first, last = _position(order, start, length, 0, length), _position(order, end, length, 0, length)
    elif end in (2**31 - 1, limits.INT64_MAX):
        raise Unknown("runtimes disagree on a backward slice that ends at the largest integer")
    else:
        first, last = _position(order, start, length, 0, length - 1), _position(order, end, length, -1, length - 1)
    distance = last - first if step > 0 else first - last
    return first, order.maximum((distance + abs(step) - 1) // abs(step), 0)


def _position(order: Order, index: Size, length: Size, low: int, high: Size) -> Size:
    if isinstance(index, int) and not isinstance(length, int) and abs(index) >= _ENDLESS:
        return high if index > 0 else low
    if order.at_least(index, 0):
        return order.minimum(index, high)
    if order.at_least(-1, index):
        return order.maximum(index + length, low)
    return order.minimum(order.maximum(index + length * indicator(-index), low), high)


@define("TopK", types=(0, INT64))
def top_k(call: Call) -> OutputShapes:
    shape, count = call.shape(0), call.size(1) if call.has(1) else call.integer("k")
    axis = axis_index(call.integer("axis", -1), len(shape))
    length = shape[axis]
    if isinstance(count, int) and isinstance(length, int) and count > length:
        raise Mismatch(f"it takes the top {count} of {length}")
    return [with_extent(shape, axis, count)] * 2


@define("NonZero", types=INT64)
def nonzero(call: Call) -> OutputShapes:
    fact = call.fact(0)
    rank = len(fact.shape) if fact.shape else None
    count = _true_count(call, fact)
    # Exporters wrote a range as NonZero of ones before there was a Range operator.
    return Fact(INT64, (rank, count), ramp=(0, 1) if rank == 1 and count is not None and count == fact.size else None)


@define("Compress", moves=(0,))
def compress(call: Call) -> OutputShapes:
    count = _true_count(call, call.fact(1))
    call.lose("its condition is not as long as the axis")
    if "axis" not in call.node.attributes:
        return (count if call.fact(1).size == call.fact(0).size else None,)
    shape, axis = call.shape(0), call.integer("axis")
    return with_extent(shape, axis, count if call.fact(1).size == shape[axis_index(axis, len(shape))] else None)


def _true_count(call: Call, fact: Fact) -> Extent:
    if fact.value is not None and all(isinstance(each, int | float) and not math.isnan(each) for each in fact.value):
        return sum(map(bool, fact.value))
    if fact.ramp and fact.ramp[1] == 0 and isinstance(fact.ramp[0], int):
        return fact.size if fact.ramp[0] else 0
    call.lose(_BY_VALUES, by_values=True)
    return None


@define("Unique", types=(0, INT64))
def unique(call: Call) -> OutputShapes:
    call.lose(_BY_VALUES, by_values=True)
    if "axis" not in call.node.attributes:
        return [(None,), (None,), (call.fact(0).size,), (None,)]
    shape, axis = call.shape(0), call.integer("axis")
    return [with_extent(shape, axis, None), (None,), (shape[axis],), (None,)]


@define("NonMaxSuppression", types=INT64)
def non_max_suppression(call: Call) -> OutputShapes:
    call.lose(_BY_VALUES, by_values=True)
    return None, 3
