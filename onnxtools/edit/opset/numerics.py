"""Versions that brought new element types, or changed how numbers are converted."""

from onnxtools import dtypes
from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.site import INT64, NoFormError, Site
from onnxtools.operators.facts import Fact

_SMALL_INTEGERS = dict.fromkeys(("int8", "int16", "uint8", "uint16"), "int32")
_HALVES = dict.fromkeys(("float16", "bfloat16"), "float32")
_WITHOUT_INFINITY = (dtypes.BY_NAME["float8e4m3fnuz"].number, dtypes.BY_NAME["float8e5m2fnuz"].number)


def _widen(site: Site, wider: dict[str, str], *, narrow_again: bool = True) -> None:
    """Compute in a type that holds every value of the one that the older version lacks."""
    dtype = site.fact().dtype
    if dtype is None or dtype.name not in wider:
        return
    for slot in range(len(site.node.input)):
        if site.fact(slot).dtype == dtype:
            site.set_input(slot, site.cast(site.input(slot), dtypes.BY_NAME[wider[dtype.name]]))
    if narrow_again:
        site.give(site.cast(site.keep()[0], dtype))


@lowers(14, "Add Div Mul Sub")
def _small_integers(site: Site) -> None:
    """Casting back drops the high bits, just as overflow does."""
    _widen(site, _SMALL_INTEGERS)


@lowers(14, "CumSum")
@lowers(27, "Range")
def _half_floats(site: Site) -> None:
    site.drop("stash_type")
    _widen(site, _HALVES)


@lowers(20, "IsInf")
def _is_infinite(site: Site) -> None:
    _widen(site, _HALVES, narrow_again=False)


@lowers(12, "ReduceMax ReduceMin")
@lowers(20, "ReduceMax ReduceMin")
def _extremes(site: Site) -> None:
    """With these types, the extreme of no elements also comes back right."""
    _widen(site, {"bool": "uint8"} if site.source.since == 20 else {"uint8": "int32"})


def _is_integer(fact: Fact) -> bool:
    return fact.dtype is not None and fact.dtype.kind in ("int", "uint")


def _pick(site: Site, comparison: str, first: str, second: str) -> str:
    return site.add("Where", site.add(comparison, first, second), first, second)


@lowers(12, "Max Min")
def _integer_extremes(site: Site) -> None:
    if _is_integer(site.fact()):
        value, *others = site.node.input
        for other in others:
            value = _pick(site, "Greater" if site.node.op_type == "Max" else "Less", value, other)
        site.give(value)


@lowers(12, "Clip")
def _integer_clip(site: Site) -> None:
    if _is_integer(site.fact()):
        value = site.input(0)
        for slot, comparison in ((1, "Greater"), (2, "Less")):
            if site.input(slot):
                value = _pick(site, comparison, value, site.input(slot))
        site.give(value)


@lowers(12, "Pow")
def _one_type_of_power(site: Site) -> None:
    base, exponent = site.fact(0).dtype, site.fact(1).dtype
    if base and exponent and base.kind == "float" and (_is_integer(site.fact(1)) or base.name == "float64"):
        site.set_input(1, site.cast(site.input(1), base))


@lowers(29, "GatherND ScatterND")
def _long_indices(site: Site) -> None:
    site.set_input(1, site.cast(site.input(1), INT64))


@lowers(28, "Mod")
def _remainder(site: Site) -> None:
    if not site.get("fmod") and site.dtype().kind == "float":
        raise NoFormError("has fmod=0 with floats")


@lowers(28, "BitShift")
def _shift(site: Site) -> None:
    """Opset 28 defines a shift by all the bits or more."""
    amounts = site.numbers(1)
    if amounts is None or max(amounts, default=0) >= (site.dtype().bits or 0):
        raise NoFormError("may shift by the type's whole width, which older opsets leave undefined")


@lowers(19, "Cast CastLike QuantizeLinear")
def _without_saturate(site: Site) -> None:
    """It matters only for float8, which the check of types refuses."""
    site.drop("saturate")


@raises(24, "Cast CastLike")
@lowers(24, "Cast CastLike")
def _saturating_infinity(site: Site) -> None:
    """From opset 24, the float8 types without infinity saturate it, where they gave NaN."""
    site.drop("round_mode")
    like = site.fact(1).dtype
    target = like.number if like else site.get("to")
    if target in _WITHOUT_INFINITY and site.get("saturate"):
        raise NoFormError(f"saturates to {dtypes.from_number(target)}, which treats infinity differently from opset 24")


@replaces("CastLike")
def _cast_like(site: Site) -> None:
    settings = {name: site.get(name) for name in site.source.attributes}
    site.give(site.add("Cast", site.input(0), to=site.dtype(1).number, **settings))


@lowers(13, "DequantizeLinear QuantizeLinear")
def _one_scale(site: Site) -> None:
    site.drop("axis")
    if (count := site.fact(1).size) != 1:
        raise NoFormError(f"{'has' if isinstance(count, int) else 'may have'} a scale for each channel")
    for slot in (1, 2):
        if site.input(slot) and site.fact(slot).shape != ():
            site.set_input(slot, site.add("Squeeze", site.input(slot)))


@lowers(21, "QuantizeLinear")
def _type_by_zero_point(site: Site) -> None:
    number = site.pop("output_dtype")
    if number and not site.input(2):
        zero = site.constant(0, dtypes.from_number(number))
        site.set_input(2, site.add("Expand", zero, site.add("Shape", site.input(1))))


@lowers(23, "DequantizeLinear QuantizeLinear")
def _type_of_the_scale(site: Site) -> None:
    name = "precision" if site.node.op_type == "QuantizeLinear" else "output_dtype"
    if site.get(name) and site.get(name) == site.dtype(1).number:
        site.drop(name)
