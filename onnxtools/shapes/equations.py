"""Sizes that may mend a node which fails: those at which two of the lengths that it meets become equal.

No operator states its conditions as equations. But nearly every condition is that two lengths agree, or that one is a
multiple of another, so each pair is solved and the node's own rule picks among the solutions.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

from onnxtools.operators.elements import as_size
from onnxtools.operators.facts import Extent, product
from onnxtools.operators.spans import span_of
from onnxtools.shapes.results import NodeShapes
from onnxtools.symbolic.formulas import Formula, Size, evaluate

_LARGEST = 1 << 20
_MOST_LENGTHS = 24


def iter_solutions(node: NodeShapes, sizes_for: Callable[[int], Mapping[str, int]], now: int) -> Iterator[int]:
    """Values for one unknown, whose present value is `now`. `sizes_for` gives all the dims for a value of it."""
    lengths = _lengths(node)

    @functools.cache
    def measure(index: int, unknown: int) -> int:
        return evaluate(lengths[index], sizes_for(unknown)) or 0

    def gap(one: int, other: int, unknown: int) -> int:
        return measure(one, unknown) - measure(other, unknown)

    for one, other in itertools.combinations(range(len(lengths)), 2):
        if gap(one, other, now) and (root := _root(functools.partial(gap, one, other), now)) is not None:
            yield root
    for length in lengths:
        if isinstance(length, int) and now % length:
            yield now + -now % length


def _lengths(node: NodeShapes) -> list[Size]:
    found: list[Extent] = []
    for fact in filter(None, node.inputs):
        found += fact.shape or ()
        found.append(fact.size)
        if fact.value and len(fact.value) <= 8 and fact.dtype and fact.dtype.kind == "int":
            values = [as_size(element) for element in fact.value]
            found += [*values, product(values)]
        if span := span_of(fact):
            found.append(span[1] + 1)
    for fact in filter(None, node.outputs):
        found += fact.shape or ()
    useful = [length for length in found if isinstance(length, Formula) or (length is not None and length > 0)]
    return list(dict.fromkeys(useful))[:_MOST_LENGTHS]


def _root(gap: Callable[[int], int], now: int) -> int | None:
    """Where a function that only rises or only falls is 0. Of several places, the roundest near `now`."""
    sign = 1 if gap(_LARGEST) > gap(1) else -1
    if sign * gap(_LARGEST) < 0 or sign * gap(0) > 0:
        return None
    unknowns = range(_LARGEST + 1)
    low = bisect.bisect_left(unknowns, 0, key=lambda unknown: sign * gap(unknown))
    high = bisect.bisect_right(unknowns, 0, key=lambda unknown: sign * gap(unknown)) - 1
    if low > high:
        return None
    # Only the places within a factor of 2 of the end that faces `now` are near.
    if low > now:
        high = min(high, 2 * low)
    else:
        low = max(low, (high + 1) // 2)
    steps = (1 << power for power in reversed(range(_LARGEST.bit_length())))
    return next(high - high % step for step in steps if high - high % step >= low)
