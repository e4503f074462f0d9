"""Arithmetic on the elements of small tensors, as a runtime does it, for numbers and formulas alike."""

import math
import struct
from collections.abc import Callable

from onnxtools.dtypes import DType
from onnxtools.operators import limits
from onnxtools.operators.facts import Element, Ratio
from onnxtools.symbolic.formulas import (
    Formula,
    Size,
    at_least,
    bounds,
    has_extreme,
    maximum,
    minimum,
    names,
    substitute,
    symbol,
)

_FLOAT_FORMATS = {"float16": "e", "float32": "f", "float64": "d"}
_WIDE = frozenset({"int32", "int64", "uint32", "uint64", "float32", "float64"})
"""The types in which a dim is taken to be exact."""


class Order:
    """Compares sizes. It also knows that the length of an axis, such as `height - 2`, is never negative."""

    def __init__(self) -> None:
        self.floors: dict[Size, int] = {}
        self.unclamped: tuple[Size, Size] | None = None
        """The latest length such as `min(1024, n)` that proved equal to a plain one, and that one."""
        self.learned_late = False
        """Whether a dim's least size came to light after a `max` or a `min` that it might have settled."""
        self._hedged = False

    def note_length(self, size: Element) -> None:
        if isinstance(size, Formula) and not self.at_least(size, 0):
            self.floors[size - size.constant] = -size.constant
            self._note_least_dim(size)

    def _note_least_dim(self, size: Formula) -> None:
        """From `3*(n//10) - 6 >= 0` follows `n//10 >= 2`, and then `n >= 20`."""
        factors = [factor for key, factor in size.terms.items() if key]
        atom = (size - size.constant) // factors[0] if len(factors) == 1 and factors[0] > 0 else None
        if not isinstance(atom, Formula) or atom.atom is None:
            return
        least, operands = -(size.constant // factors[0]), atom.atom.operands
        if atom.atom.kind == "name":
            self.floors[atom] = max(least, self.floors.get(atom, least))
            self.learned_late = self._hedged
        elif atom.atom.kind == "//" and isinstance(operands[0], Formula) and isinstance(operands[1], int):
            self.note_length(operands[0] - least * operands[1])

    def plainest(self, size: Size | None) -> Size | None:
        if self.unclamped is None or size is None or not has_extreme(size):
            return size
        plain = size - self.unclamped[0] + self.unclamped[1]
        return size if has_extreme(plain) else plain

    def at_least(self, a: Size, b: Size) -> bool:
        gap = a - b
        if isinstance(gap, int):
            return gap >= 0
        floor = self.floors.get(gap - gap.constant) if self.floors else None
        if (floor is not None and floor + gap.constant >= 0) or at_least(gap, 0):
            return True
        dims = [symbol(name) for name in names(gap)] if self.floors else []
        shifts = {dim.label: dim + self.floors[dim] - int(bounds(dim)[0]) for dim in dims if dim in self.floors}
        return bool(shifts) and gap.degree <= 4 and at_least(substitute(gap, shifts), 0)

    def maximum(self, a: Size, b: Size) -> Size:
        if self.at_least(a, b):
            return a
        return b if self.at_least(b, a) else self._hedge(maximum(a, b))

    def minimum(self, a: Size, b: Size) -> Size:
        if self.at_least(a, b):
            return b
        return a if self.at_least(b, a) else self._hedge(minimum(a, b))

    def _hedge(self, size: Size) -> Size:
        self._hedged = True
        return size


def is_foldable(dtype: DType | None) -> bool:
    return dtype is not None and (dtype.kind in ("int", "uint", "bool") or dtype.name in _FLOAT_FORMATS)


def fit(element: Element, dtype: DType) -> Element:
    """An element as that type holds it, which is also what Cast does. None where that is not sure."""
    if element is None:
        return None
    if isinstance(element, Ratio):
        if dtype.name not in _WIDE or not (_is_small(element.numerator) and _is_small(element.denominator)):
            return None
        return element if dtype.kind == "float" else _truncated(Order(), element.numerator, element.denominator)
    if isinstance(element, Formula):
        if dtype.kind == "bool":
            return True if at_least(element, 1) else None
        return element if dtype.name in _WIDE and limits.is_small(element) else None
    if dtype.kind == "bool":
        return bool(element)
    try:
        if dtype.kind == "float":
            code = _FLOAT_FORMATS.get(dtype.name)
            return None if code is None else float(struct.unpack(code, struct.pack(code, element))[0])
        number = int(element)
    except (OverflowError, ValueError, struct.error):
        return None
    if dtype.bits is None or dtype.kind not in ("int", "uint"):
        return None
    low = -(1 << (dtype.bits - 1)) if dtype.kind == "int" else 0
    return number if low <= number < low + (1 << dtype.bits) else None


def as_size(element: Element) -> Size | None:
    """An element that is a whole number."""
    if isinstance(element, float):
        return int(element) if element.is_integer() else None
    if isinstance(element, int):
        return int(element)
    return element if isinstance(element, Formula) else None


def exact_ratio(element: Element) -> Ratio | None:
    """An element as a fraction on which float arithmetic is exact: one over a small power of two."""
    if isinstance(element, float) and math.isfinite(element):
        element = Ratio(*element.as_integer_ratio())
    if not isinstance(element, Ratio):
        size = as_size(element)
        return None if size is None else Ratio(size, 1)
    return element if element.denominator in (1, 2, 4, 8, 16, 32, 64, 128, 256) else None


def add(order: Order, a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a + b
    x, y = exact_ratio(a), exact_ratio(b)
    if x is None or y is None:
        return None
    if x.denominator == y.denominator:
        return _keep_sign(order, _fraction(x.numerator + y.numerator, x.denominator), a, b)
    return _fraction(x.numerator * y.denominator + y.numerator * x.denominator, x.denominator * y.denominator)


def subtract(order: Order, a: Element, b: Element) -> Element:
    return add(order, a, multiply(order, b, -1))


def multiply(order: Order, a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a * b
    x, y = exact_ratio(a), exact_ratio(b)
    if x is None or y is None:
        return None
    return _keep_sign(order, _fraction(x.numerator * y.numerator, x.denominator * y.denominator), a, b)


def divide_floats(order: Order, a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a / b if b else None
    x, y = exact_ratio(a), exact_ratio(b)
    if x is None or y is None or y.numerator == 0:
        return None
    numerator, denominator = x.numerator * y.denominator, x.denominator * y.numerator
    return _fraction(numerator, denominator) if order.at_least(denominator, 0) else None


def divide_integers(order: Order, a: Element, b: Element) -> Element:
    x, y = as_size(a), as_size(b)
    return None if x is None or y is None else _keep_sign(order, _truncated(order, x, y), a, b)


def modulo(order: Order, a: Element, b: Element) -> Element:
    """With the sign of the divisor."""
    x, y = as_size(a), as_size(b)
    if x is None or y is None or y == 0:
        return None
    # A roll by a few places is written as the shift modulo the length.
    for near in (x, x + y):
        if order.at_least(near, 0) and order.at_least(y, near + 1):
            return near
    rest = x % y
    if order.at_least(y, 0):
        order.note_length(rest)
        order.note_length(y - 1 - rest)
    return rest


def remainder(order: Order, a: Element, b: Element) -> Element:
    """With the sign of the dividend."""
    x, y = as_size(a), as_size(b)
    quotient = None if x is None or y is None else _truncated(order, x, y)
    return subtract(order, x, multiply(order, quotient, y))


def power(order: Order, a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        try:
            result = math.pow(a, b)
        except (OverflowError, ValueError):
            return None
        return result if isinstance(a, float) or abs(result) < 2**53 else None
    exponent = as_size(b)
    if isinstance(a, Formula) and isinstance(exponent, int) and 0 <= exponent <= 3:
        return a**exponent
    return square_root(order, a) if b == 0.5 else None


def square_root(order: Order, a: Element) -> Element:
    return math.sqrt(a) if isinstance(a, int | float) and a >= 0 else None


def floor(order: Order, a: Element) -> Element:
    if isinstance(a, Ratio):
        return a.numerator // a.denominator
    return math.floor(a) if isinstance(a, float) and math.isfinite(a) else a


def ceiling(order: Order, a: Element) -> Element:
    if isinstance(a, Ratio):
        return (a.numerator + a.denominator - 1) // a.denominator
    return math.ceil(a) if isinstance(a, float) and math.isfinite(a) else a


def nearest(order: Order, a: Element) -> Element:
    if isinstance(a, float) and math.isfinite(a):
        return round(a)
    return None if isinstance(a, Ratio) else a


def larger(order: Order, a: Element, b: Element) -> Element:
    return _pick(max, order.maximum, a, b)


def smaller(order: Order, a: Element, b: Element) -> Element:
    return _pick(min, order.minimum, a, b)


def less(order: Order, a: Element, b: Element) -> bool | None:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return None if math.isnan(a) or math.isnan(b) else a < b
    x, y = as_size(a), as_size(b)
    if x is None or y is None:
        return None
    if order.at_least(y, x + 1):
        return True
    return False if order.at_least(x, y) else None


def equal(order: Order, a: Element, b: Element) -> bool | None:
    return both(order, negation(order, less(order, a, b)), negation(order, less(order, b, a)))


def negation(order: Order, a: Element) -> bool | None:
    return None if a is None else not a


def both(order: Order, a: Element, b: Element) -> bool | None:
    if a is False or b is False:
        return False
    return None if a is None or b is None else bool(a and b)


def either(order: Order, a: Element, b: Element) -> bool | None:
    return negation(order, both(order, negation(order, a), negation(order, b)))


def _pick(
    numbers: Callable[[float, float], float], sizes: Callable[[Size, Size], Size], a: Element, b: Element
) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return None if math.isnan(a) or math.isnan(b) else numbers(a, b)
    x, y = as_size(a), as_size(b)
    return None if x is None or y is None else sizes(x, y)


def _truncated(order: Order, a: Size, b: Size) -> Size | None:
    """The quotient rounded toward 0, as in C."""
    if b == 0:
        return None
    if not order.at_least(b, 0):
        return _truncated(order, -a, -b) if order.at_least(0, b) else None
    if a // b * b == a:
        return a // b
    return order.maximum(a, 0) // b - order.maximum(-a, 0) // b


def _fraction(numerator: Size, denominator: Size) -> Element:
    if denominator == 1:
        return numerator
    whole = numerator // denominator
    if whole * denominator == numerator:
        return whole
    if isinstance(numerator, int) and isinstance(denominator, int):
        return numerator / denominator
    return Ratio(numerator, denominator)


def _keep_sign(order: Order, result: Element, *operands: Element) -> Element:
    """A sum, product or quotient of lengths is a length."""
    if order.floors and all(isinstance(each, int | Formula) and order.at_least(each, 0) for each in operands):
        order.note_length(result)
    return result


def _is_small(size: Size) -> bool:
    return abs(size) <= limits.INT64_MAX if isinstance(size, int) else limits.is_small(size)
