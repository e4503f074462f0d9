"""The least and the greatest element of an integer tensor, which show an index past its table at any length.

A span is exact, not a bound: both ends occur in the tensor unless it is empty. So an end outside a table must fail.
"""

from onnxtools.operators import limits
from onnxtools.operators.call import Mismatch
from onnxtools.operators.facts import Extent, Fact, Span
from onnxtools.symbolic.formulas import Formula, Size, at_least

INDEX_TYPES = frozenset({"int32", "int64"})


def span_of(fact: Fact) -> Span | None:
    if fact.span or fact.dtype is None or fact.dtype.name not in INDEX_TYPES:
        return fact.span
    if fact.value:
        numbers = sorted(element for element in fact.value if isinstance(element, int))
        if len(numbers) == len(fact.value):
            return numbers[0], numbers[-1]
        return (fact.scalar, fact.scalar) if isinstance(fact.scalar, Formula) else None
    first, step = fact.ramp or (None, None)
    if first is None or not isinstance(step, int) or fact.size is None:
        return None
    last = first + step * (fact.size - 1)
    return (first, last) if step >= 0 else (last, first)


def combined_span(operator: str, a: Fact, b: Fact) -> Span | None:
    """That of Add, Sub or Mul, where every element of one operand meets every element of the other."""
    x = span_of(a)
    y = span_of(b) if x else None
    if x is None or y is None or a.shape is None or b.shape is None:
        return None
    if not all(1 in pair for pair in zip(reversed(a.shape), reversed(b.shape), strict=False)):
        return None
    ends: tuple[Size, Size]
    if operator == "Add":
        ends = x[0] + y[0], x[1] + y[1]
    elif operator == "Sub":
        ends = x[0] - y[1], x[1] - y[0]
    elif operator == "Mul" and at_least(x[0], 0) and at_least(y[0], 0):
        ends = x[0] * y[0], x[1] * y[1]
    else:
        return None
    return ends if all(map(_is_small, ends)) else None


def check_indices(indices: Fact, length: Extent) -> None:
    """Raises `Mismatch` if an index is sure to lie outside an axis of that length."""
    if not isinstance(length, int):
        return
    known = indices.value
    if known is None and isinstance(indices.size, int) and indices.size > 0:
        known = span_of(indices)
    for index in known or ():
        if isinstance(index, int) and not -length <= index < length:
            raise Mismatch(f"index {index} is out of range for an axis of {length}")


def _is_small(size: Size) -> bool:
    """Beyond int32, the arithmetic may wrap around."""
    return abs(size) < 2**31 if isinstance(size, int) else limits.is_small(size)
