"""Operators that work element by element."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxtools.dtypes import DType
from onnxtools.operators import elements as el
from onnxtools.operators.axes import broadcast, split_evenly, with_extent
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.conditions import combined_margin
from onnxtools.operators.facts import Element, Extent, Fact, Shape, Span
from onnxtools.operators.folding import expanded, foldable_count
from onnxtools.operators.registry import BOOL, MICROSOFT, Trait, attribute_type, define
from onnxtools.operators.spans import INDEX_TYPES, combined_span
from onnxtools.symbolic.formulas import Size

Binary = Callable[[el.Order, Element, Element], Element]

_BINARY = Trait.ELEMENTWISE | Trait.BROADCASTS
_COMMUTING = _BINARY | Trait.COMMUTATIVE

_UNARY: dict[str, Callable[[el.Order, Element], Element]] = {
    "Abs": lambda order, a: a if el.less(order, a, 0) is False else el.larger(order, a, el.multiply(order, a, -1)),
    "Ceil": el.ceiling,
    "Floor": el.floor,
    "Neg": lambda order, a: el.multiply(order, a, -1),
    "Not": el.negation,
    "Reciprocal": lambda order, a: el.divide_floats(order, 1, a),
    "Relu": lambda order, a: el.larger(order, a, 0),
    "Round": el.nearest,
    "Sign": lambda order, a: el.subtract(order, el.less(order, 0, a), el.less(order, a, 0)),
    "Sqrt": el.square_root,
}
_ARITHMETIC: dict[str, Binary] = {
    "Add": el.add,
    "Max": el.larger,
    "Min": el.smaller,
    "Mul": el.multiply,
    "Pow": el.power,
    "Sub": el.subtract,
    "Sum": el.add,
}
_LOGIC: dict[str, Binary] = {
    "And": el.both,
    "Equal": el.equal,
    "Greater": lambda order, a, b: el.less(order, b, a),
    "GreaterOrEqual": lambda order, a, b: el.negation(order, el.less(order, a, b)),
    "Less": el.less,
    "LessOrEqual": lambda order, a, b: el.negation(order, el.less(order, b, a)),
    "Or": el.either,
    "Xor": lambda order, a, b: el.negation(order, el.equal(order, a, b)),
}


@define(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cosh Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish LeakyRelu "
    "Log Log1p Mish Selu Shrink Sigmoid Sinh Softplus Softsign Swish Tanh ThresholdedRelu "
    "Affine ParametricSoftplus Scale ScaledTanh",
    traits=Trait.ELEMENTWISE,
)
@define("Cos Sin Tan", traits=Trait.ELEMENTWISE, float32_operands=(0,))
@define("CumProd CumSum Hardmax ImageScaler LogCumSumExp LogSoftmax Softmax")
@define("ReverseSequence Trilu", moves=(0,))
@define("IsInf IsNaN RegexFullMatch", types=BOOL, traits=Trait.ELEMENTWISE)
@define("Dropout", types=(0, lambda call: BOOL if call.version >= 10 else call.dtype(0)), traits=Trait.ELEMENTWISE)
@define("Bernoulli RandomNormalLike RandomUniformLike", types=attribute_type("dtype", 0), traits=Trait.RANDOM)
@define("EyeLike", types=attribute_type("dtype", 0))
@define("BitCast", types=lambda call: call.element_type("to"))
@define("BiasGelu FastGelu Gelu QuickGelu", MICROSOFT, traits=Trait.ELEMENTWISE)
@define("BiasAdd BiasSoftmax Inverse", MICROSOFT)
@define("Trilu", MICROSOFT, moves=(0,))
@define("BiasDropout", MICROSOFT, types=(0, BOOL))
def same_shape(call: Call) -> OutputShapes:
    shape = call.fact(0).shape
    return [shape, shape]


@define("Identity", adapter=True, traits=Trait.VIEW | Trait.ELEMENTWISE, moves=(0,))
@define("MemcpyFromHost MemcpyToHost", moves=(0,))
def identity(call: Call) -> OutputShapes:
    return call.fact(0)


@define("Abs Neg Not Reciprocal Relu Sign Sqrt", traits=Trait.ELEMENTWISE)
@define("Ceil Floor Round", traits=Trait.ELEMENTWISE, float32_operands=(0,))
def unary(call: Call) -> OutputShapes:
    fact, function = call.fact(0), _UNARY[call.node.op_type]
    if fact.margin is not None:
        return replace(fact, margin=1 - fact.margin if call.node.op_type == "Not" else None)
    if fact.value is None and fact.ramp is None and fact.span is None and fact.kind == "tensor":
        return fact
    return _folded(fact.dtype, call.shape(0), [fact], lambda a: function(call.order, a))


@define("Cast", types=lambda call: call.element_type("to"), adapter=True, traits=Trait.ELEMENTWISE, moves=(0,))
@define("CastLike", types=1, adapter=True, traits=Trait.ELEMENTWISE, moves=(0,))
def cast(call: Call) -> OutputShapes:
    fact = call.fact(0)
    dtype = call.element_type("to") if call.node.op_type == "Cast" else call.dtype(1)
    if fact.margin is not None and dtype == BOOL:
        return fact
    if fact.ramp and fact.value is None and dtype and el.is_foldable(dtype):
        start, step = fact.ramp
        first = el.as_size(el.fit(start, dtype))
        if first is not None and (step == 0 or _holds_ramp(dtype, fact.size, start, step)):
            return Fact(dtype, fact.shape, ramp=(first, step))
    if fact.span and dtype and dtype.name in INDEX_TYPES and _holds_span(dtype, fact.span):
        return Fact(dtype, call.shape(0), span=fact.span)
    return _folded(dtype, call.shape(0), [fact], lambda a: a)


def _holds_span(dtype: DType, span: Span) -> bool:
    """A cast to a narrower type wraps a large number around."""
    return all(el.fit(end, dtype) == end for end in span if isinstance(end, int))


def _holds_ramp(dtype: DType, count: Extent, start: Size, step: Size) -> bool:
    if dtype.name not in ("float32", "float64"):
        return dtype.name in ("int32", "int64")
    return count is not None and all(not isinstance(x, int) or abs(x) <= 2**24 for x in (start, start + step * count))


@define("Add Max Min Mul Sum", traits=_COMMUTING)
@define("Pow Sub", traits=_BINARY)
def arithmetic(call: Call) -> OutputShapes:
    result = _combine(call, _ARITHMETIC[call.node.op_type], call.dtype(0))
    if result.value is not None or call.node.op_type not in ("Add", "Sub", "Mul") or "axis" in call.node.attributes:
        return result
    if call.node.op_type != "Mul":
        result = _shifted_ramp(call, result)
    span = None if result.ramp else combined_span(call.node.op_type, call.fact(0), call.fact(1))
    return result if span is None else replace(result, span=span)


@define("And Or Xor", types=BOOL, traits=_COMMUTING)
@define("Equal", types=BOOL, traits=_COMMUTING | Trait.COMPARES)
@define("Greater GreaterOrEqual Less LessOrEqual", types=BOOL, traits=_BINARY | Trait.COMPARES)
def logic(call: Call) -> OutputShapes:
    result = _combine(call, _LOGIC[call.node.op_type], BOOL)
    margin = combined_margin(call.node.op_type, call.fact(0), call.fact(1)) if result.value is None else None
    return result if margin is None else replace(result, margin=margin)


@define("Div", traits=_BINARY)
def divide(call: Call) -> OutputShapes:
    dtype = call.dtype(0)
    return _combine(call, el.divide_floats if dtype and dtype.kind == "float" else el.divide_integers, dtype)


@define("Mod", traits=_BINARY, float32_operands=(0,))
def modulo(call: Call) -> OutputShapes:
    return _combine(call, el.remainder if call.flag("fmod") else el.modulo, call.dtype(0))


@define("BitwiseAnd BitwiseOr BitwiseXor Mean", traits=_COMMUTING)
@define("BitShift StringConcat", traits=_BINARY)
@define("ComplexMul ComplexMulConj", MICROSOFT)
def broadcast_inputs(call: Call) -> Shape:
    shape = call.shape(0)
    # Before opset 7, the second operand was broadcast to the first from a given axis.
    for index in range(1, 1 if "broadcast" in call.node.attributes else len(call.inputs)):
        shape = broadcast(shape, call.shape(index))
    return shape


@define("PRelu", traits=_BINARY)
def parametric_relu(call: Call) -> OutputShapes:
    # Before opset 7, a vector of slopes applied to the channels.
    return call.shape(0) if call.version < 7 else broadcast_inputs(call)


@define("Where", types=lambda call: call.dtype(1) or call.dtype(2), traits=_BINARY, moves=(1, 2))
def where(call: Call) -> OutputShapes:
    def choose(condition: Element, a: Element, b: Element) -> Element:
        if condition is None:
            return a if a == b else None
        return a if condition else b

    return _folded(call.dtype(1) or call.dtype(2), broadcast_inputs(call), [call.fact(i) for i in range(3)], choose)


@define("Clip", traits=Trait.ELEMENTWISE)
def clip(call: Call) -> OutputShapes:
    fact = call.fact(0)
    if fact.value is None or call.node.attributes:
        return fact.shape

    def clamp(element: Element) -> Element:
        for index, limit in ((1, el.larger), (2, el.smaller)):
            if call.has(index):
                element = limit(call.order, element, (call.fact(index).value or (None,))[0])
        return element

    return _folded(fact.dtype, call.shape(0), [fact], clamp)


@define("BiasSplitGelu", MICROSOFT)
def split_gelu(call: Call) -> OutputShapes:
    shape = call.shape(0, rank=3)
    return with_extent(shape, -1, split_evenly(shape[-1], 2, "the last axis"))


def _combine(call: Call, function: Binary, dtype: DType | None) -> Fact:
    shape, facts = broadcast_inputs(call), call.facts()
    if len(facts) < 2 and call.node.op_type not in ("Max", "Min", "Sum"):
        raise Unknown("it lacks input 1")
    # One known operand settles only And and Or.
    unsettled = call.node.op_type not in ("And", "Or") and any(fact.value is None for fact in facts)
    if unsettled or "axis" in call.node.attributes or len(facts) > 8:
        return Fact(dtype, shape)
    return _folded(dtype, shape, facts, lambda *items: functools.reduce(functools.partial(function, call.order), items))


def _folded(dtype: DType | None, shape: Shape, facts: Sequence[Fact], function: Callable[..., Element]) -> Fact:
    if all(fact.value is None for fact in facts) or dtype is None or not el.is_foldable(dtype):
        return Fact(dtype, shape)
    count = foldable_count(shape)
    if count is None:
        return Fact(dtype, shape)
    columns = [_spread(fact, shape, count) for fact in facts]
    value = tuple(el.fit(function(*items), dtype) for items in zip(*columns, strict=True))
    return Fact(dtype, shape, value if not value or any(each is not None for each in value) else None)


def _spread(fact: Fact, shape: Shape, count: int) -> tuple[Element, ...]:
    value = fact.value or (None,)
    if len(value) in (1, count):
        return value if len(value) == count else value * count
    return expanded(fact, shape).value or (None,) * count


def _shifted_ramp(call: Call, result: Fact) -> Fact:
    """Positions are often a range plus the length of the cache."""
    ramp, offset = call.fact(0), call.fact(1)
    if offset.ramp and not ramp.ramp and call.node.op_type == "Add":
        ramp, offset = offset, ramp
    shift = el.as_size(offset.scalar)
    if ramp.ramp is None or shift is None or result.dtype is None or result.dtype.kind != "int":
        return result
    start = el.as_size(el.fit(ramp.ramp[0] + (shift if call.node.op_type == "Add" else -shift), result.dtype))
    return result if start is None else Fact(result.dtype, result.shape, ramp=(start, ramp.ramp[1]))
