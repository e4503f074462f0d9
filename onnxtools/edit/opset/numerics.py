"""Versions that brought new element types, or changed how numbers are converted."""

from onnxtools import dtypes
from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.node_rewrite import INT64, NodeRewrite, NoFormError
from onnxtools.operators.facts import Fact

_SMALL_INTEGERS = dict.fromkeys(("int8", "int16", "uint8", "uint16"), "int32")
_HALVES = dict.fromkeys(("float16", "bfloat16"), "float32")
_WITHOUT_INFINITY = (dtypes.BY_NAME["float8e4m3fnuz"].number, dtypes.BY_NAME["float8e5m2fnuz"].number)


def _widen(rewrite: NodeRewrite, wider: dict[str, str], *, narrow_again: bool = True) -> None:
    """Compute in a type that holds every value of the one that the older version lacks."""
    dtype = rewrite.fact().dtype
    if dtype is None or dtype.name not in wider:
        return
    for slot in range(len(rewrite.node.input)):
        if rewrite.fact(slot).dtype == dtype:
            rewrite.set_input(slot, rewrite.cast(rewrite.input(slot), dtypes.BY_NAME[wider[dtype.name]]))
    if narrow_again:
        rewrite.give(rewrite.cast(rewrite.keep()[0], dtype))


@lowers(14, "Add Div Mul Sub")
def _small_integers(rewrite: NodeRewrite) -> None:
    """Casting back drops the high bits, just as overflow does."""
    _widen(rewrite, _SMALL_INTEGERS)


@lowers(14, "CumSum")
@lowers(27, "Range")
def _half_floats(rewrite: NodeRewrite) -> None:
    rewrite.drop("stash_type")
    _widen(rewrite, _HALVES)


@lowers(20, "IsInf")
def _is_infinite(rewrite: NodeRewrite) -> None:
    _widen(rewrite, _HALVES, narrow_again=False)


@lowers(12, "ReduceMax ReduceMin")
@lowers(20, "ReduceMax ReduceMin")
def _extremes(rewrite: NodeRewrite) -> None:
    """With these types, the extreme of no elements also comes back right."""
    _widen(rewrite, {"bool": "uint8"} if rewrite.source.since == 20 else {"uint8": "int32"})


def _is_integer(fact: Fact) -> bool:
    return fact.dtype is not None and fact.dtype.kind in ("int", "uint")


def _pick(rewrite: NodeRewrite, comparison: str, first: str, second: str) -> str:
    return rewrite.add("Where", rewrite.add(comparison, first, second), first, second)


@lowers(12, "Max Min")
def _integer_extremes(rewrite: NodeRewrite) -> None:
    if _is_integer(rewrite.fact()):
        value, *others = rewrite.node.input
        for other in others:
            value = _pick(rewrite, "Greater" if rewrite.node.op_type == "Max" else "Less", value, other)
        rewrite.give(value)


@lowers(12, "Clip")
def _integer_clip(rewrite: NodeRewrite) -> None:
    if _is_integer(rewrite.fact()):
        value = rewrite.input(0)
        for slot, comparison in ((1, "Greater"), (2, "Less")):
            if rewrite.input(slot):
                value = _pick(rewrite, comparison, value, rewrite.input(slot))
        rewrite.give(value)


@lowers(12, "Pow")
def _one_type_of_power(rewrite: NodeRewrite) -> None:
    base, exponent = rewrite.fact(0).dtype, rewrite.fact(1).dtype
    if base and exponent and base.kind == "float" and (_is_integer(rewrite.fact(1)) or base.name == "float64"):
        rewrite.set_input(1, rewrite.cast(rewrite.input(1), base))


@lowers(29, "GatherND ScatterND")
def _long_indices(rewrite: NodeRewrite) -> None:
    rewrite.set_input(1, rewrite.cast(rewrite.input(1), INT64))


@lowers(28, "Mod")
def _remainder(rewrite: NodeRewrite) -> None:
    if not rewrite.get("fmod") and rewrite.dtype().kind == "float":
        raise NoFormError("has fmod=0 with floats")


@lowers(28, "BitShift")
def _shift(rewrite: NodeRewrite) -> None:
    """Opset 28 defines a shift by all the bits or more."""
    amounts = rewrite.numbers(1)
    if amounts is None or max(amounts, default=0) >= (rewrite.dtype().bits or 0):
        raise NoFormError("may shift by the type's whole width, which older opsets leave undefined")


@lowers(19, "Cast CastLike QuantizeLinear")
def _without_saturate(rewrite: NodeRewrite) -> None:
    """It matters only for float8, which the check of types refuses."""
    rewrite.drop("saturate")


@raises(24, "Cast CastLike")
@lowers(24, "Cast CastLike")
def _saturating_infinity(rewrite: NodeRewrite) -> None:
    """From opset 24, the float8 types without infinity saturate it, where they gave NaN."""
    rewrite.drop("round_mode")
    like = rewrite.fact(1).dtype
    target = like.number if like else rewrite.get("to")
    if target in _WITHOUT_INFINITY and rewrite.get("saturate"):
        raise NoFormError(f"saturates to {dtypes.from_number(target)}, which treats infinity differently from opset 24")


@replaces("CastLike")
def _cast_like(rewrite: NodeRewrite) -> None:
    settings = {name: rewrite.get(name) for name in rewrite.source.attributes}
    rewrite.give(rewrite.add("Cast", rewrite.input(0), to=rewrite.dtype(1).number, **settings))


@lowers(13, "DequantizeLinear QuantizeLinear")
def _one_scale(rewrite: NodeRewrite) -> None:
    rewrite.drop("axis")
    if (count := rewrite.fact(1).size) != 1:
        raise NoFormError(f"{'has' if isinstance(count, int) else 'may have'} a scale for each channel")
    for slot in (1, 2):
        if rewrite.input(slot) and rewrite.fact(slot).shape != ():
            rewrite.set_input(slot, rewrite.add("Squeeze", rewrite.input(slot)))


@lowers(21, "QuantizeLinear")
def _type_by_zero_point(rewrite: NodeRewrite) -> None:
    number = rewrite.pop("output_dtype")
    if number and not rewrite.input(2):
        zero = rewrite.constant(0, dtypes.from_number(number))
        rewrite.set_input(2, rewrite.add("Expand", zero, rewrite.add("Shape", rewrite.input(1))))


@lowers(23, "DequantizeLinear QuantizeLinear")
def _type_of_the_scale(rewrite: NodeRewrite) -> None:
    name = "precision" if rewrite.node.op_type == "QuantizeLinear" else "output_dtype"
    if rewrite.get(name) and rewrite.get(name) == rewrite.dtype(1).number:
        rewrite.drop(name)
