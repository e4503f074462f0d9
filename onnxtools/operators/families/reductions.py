"""Operators that reduce axes."""

from onnxtools.operators import elements as el
from onnxtools.operators.axes import axis_indices
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.facts import Element, Fact, Shape, product
from onnxtools.operators.registry import INT32, INT64, MICROSOFT, Trait, define
from onnxtools.symbolic.formulas import Size

_FOLDS = {"ReduceMax": el.larger, "ReduceMin": el.smaller, "ReduceProd": el.multiply, "ReduceSum": el.add}


@define(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare",
    traits=Trait.REDUCES,
)
@define("QLinearReduceMean", MICROSOFT)
@define("ReduceSumInteger", MICROSOFT, types=lambda call: INT32 if str(call.dtype(0)) == "int8" else None)
def reduce(call: Call) -> OutputShapes:
    fact, keep = call.fact(0), call.flag("keepdims", default=True)
    try:
        axes = call.numbers(1, "axes")
    except Unknown:
        if not keep:
            raise
        return tuple(1 if extent == 1 else None for extent in call.shape(0))
    if not axes and call.flag("noop_with_empty_axes"):
        return call.shape(0)
    shape = _reduced(call.shape(0), axes, keep) if axes or keep else ()
    whole = _fold_all(call, fact) if call.node.op_type in _FOLDS and all(extent == 1 for extent in shape) else None
    if call.node.domain:
        return shape
    if whole is None and call.node.op_type == "ReduceSum":
        return Fact(fact.dtype, shape, ramp=_sum_of_equals(fact, shape))
    return Fact(fact.dtype, shape, None if whole is None else (whole,))


def _sum_of_equals(fact: Fact, shape: Shape) -> tuple[Size, Size] | None:
    """Where all elements are one integer, so are all the sums."""
    size, sums = fact.size, product(shape)
    if not fact.ramp or fact.ramp[1] != 0 or not fact.dtype or fact.dtype.kind != "int":
        return None
    if not isinstance(size, int) or not isinstance(sums, int) or not sums:
        return None
    each = el.as_size(el.fit(fact.ramp[0] * (size // sums), fact.dtype))
    return None if each is None else (each, 0)


@define("ArgMax ArgMin", types=INT64)
def arg_extreme(call: Call) -> OutputShapes:
    return _reduced(call.shape(0), (call.integer("axis", 0),), call.flag("keepdims", default=True))


@define("Det")
def determinant(call: Call) -> OutputShapes:
    return call.shape(0)[:-2]


@define("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(call: Call) -> OutputShapes:
    return [call.fact(1).shape if call.text("reduction", "mean") == "none" else (), call.fact(0).shape]


def _reduced(shape: Shape, axes: tuple[int, ...] | None, keep: bool) -> Shape:
    gone = set(axis_indices(axes or range(len(shape)), len(shape)))
    return tuple(1 if axis in gone else extent for axis, extent in enumerate(shape) if keep or axis not in gone)


def _fold_all(call: Call, fact: Fact) -> Element:
    value, size = fact.value, fact.size
    if value is None and fact.ramp and size is not None and call.node.op_type in ("ReduceMax", "ReduceMin"):
        start, step = fact.ramp
        value = (start, start + step * (size - 1)) if call.order.at_least(size, 1) else None
    elif value is None and fact.ramp and size is not None and call.node.op_type == "ReduceSum" and fact.ramp[1] == 0:
        value = (fact.ramp[0] * size,) if fact.dtype and fact.dtype.kind == "int" else None
    if not value or fact.dtype is None:
        return None
    result = el.fit(value[0], fact.dtype)
    for element in value[1:]:
        result = el.fit(_FOLDS[call.node.op_type](call.order, result, element), fact.dtype)
    return result
