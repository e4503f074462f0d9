"""Conditions that free dims decide. Each is kept as a margin: a size that is 1 or more exactly where it is true."""

from collections.abc import Callable
from dataclasses import replace

from onnxtools.operators.elements import as_size
from onnxtools.operators.facts import Fact, is_complete, join
from onnxtools.operators.limits import is_small
from onnxtools.symbolic.formulas import Formula, Size, maximum, minimum

_COMPARISONS: dict[str, Callable[[Size], Size]] = {
    "Equal": lambda gap: minimum(1 + gap, 1 - gap),
    "Greater": lambda gap: gap,
    "GreaterOrEqual": lambda gap: 1 + gap,
    "Less": lambda gap: -gap,
    "LessOrEqual": lambda gap: 1 - gap,
}
_CONNECTIVES = {"And": minimum, "Or": maximum}


def margin_of(fact: Fact) -> Size | None:
    """That of one boolean, whether it is known or free dims decide it."""
    return fact.margin if fact.truth is None else int(fact.truth)


def combined_margin(operator: str, a: Fact, b: Fact) -> Formula | None:
    """The margin of a comparison of two sizes, or of two conditions that are joined."""
    margin: Size | None = None
    if operator in _CONNECTIVES:
        x, y = margin_of(a), margin_of(b)
        margin = None if x is None or y is None else _CONNECTIVES[operator](x, y)
    elif operator in _COMPARISONS:
        x, y = as_size(a.scalar), as_size(b.scalar)
        margin = None if x is None or y is None else _COMPARISONS[operator](x - y)
    return margin if isinstance(margin, Formula) and is_small(margin) else None


def indicator(margin: Size) -> Size:
    """1 where the condition is true, and 0 elsewhere."""
    return minimum(maximum(margin, 0), 1)


def chosen(true: Size, a: Fact, b: Fact) -> Fact:
    """What holds for a value that is `a` where the indicator `true` is 1, and `b` where it is 0."""
    fact = join(a, b)
    if fact.shape is None or a.shape is None or b.shape is None or is_complete(fact):
        return fact
    pairs = zip(a.shape, b.shape, strict=True)
    return replace(fact, shape=tuple(None if x is None or y is None else y + true * (x - y) for x, y in pairs))
