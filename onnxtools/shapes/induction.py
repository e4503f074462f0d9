"""Loops whose carried values change by the same amount on every trip, as a list, a cache or a counter does.

The first trip suggests each step. One more walk, with the trip's number as a free dim, proves it for all trips.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnxtools.operators.elements import as_size
from onnxtools.operators.facts import Fact, Shape, is_complete
from onnxtools.shapes.results import AnyTrip, GraphShapes
from onnxtools.symbolic.formulas import Size, maximum, substitute, symbol

Trip = Callable[[Sequence[Fact], bool, Size | None], GraphShapes]
"""Walks the body, given the carried values, whether it was walked before, and the counter's value."""


@dataclass(frozen=True, slots=True)
class Progression:
    """How one carried value changes."""

    settled: Fact
    """What holds on every trip."""
    lines: dict[int, tuple[Size, Size]]
    """The start and the step of each measure that `settled` lacks, by position."""

    def after(self, trips: Size) -> Fact:
        if not self.lines:
            return self.settled
        measures = list(_measures(self.settled))
        for position, (start, step) in self.lines.items():
            measures[position] = start + step * trips
        if self.settled.kind == "sequence":
            fact = replace(self.settled, length=measures[0])
        else:
            value = None if measures[0] is None else (measures[0],)
            fact = replace(self.settled, shape=tuple(measures[1:]), value=value)
        return replace(fact, cause=None) if is_complete(fact) else fact

    def reaches(self, fact: Fact, trips: Size) -> bool:
        found = dict(enumerate(_measures(fact)))
        return all(found.get(position) == start + step * trips for position, (start, step) in self.lines.items())


def prove(
    trip: Trip, initial: Sequence[Fact], settled: Sequence[Fact], name: str
) -> tuple[AnyTrip, list[Progression]] | None:
    """The body on the trip whose number is the dim `name`, and how each carried value gets there."""
    first = trip(initial, True, 0).outputs[1:]
    progressions = [_guess(*each) for each in zip(initial, first, settled, strict=False)]
    number = symbol(name)
    body = trip([each.after(number - 1) for each in progressions], True, number - 1)
    holds = all(each.reaches(fact, number) for each, fact in zip(progressions, body.outputs[1:], strict=False))
    return (AnyTrip(body, name), progressions) if holds and not body.conflicts else None


def last_trip(any_trip: AnyTrip) -> Size | None:
    """The number of the first trip whose condition is false, if the condition comes nearer to that by a fixed step."""
    margin = any_trip.body.outputs[0].margin
    if margin is None:
        return None
    start = substitute(margin, {any_trip.dim: 0})
    step = start - substitute(margin, {any_trip.dim: 1})
    if not isinstance(step, int) or step < 1 or margin != start - step * symbol(any_trip.dim):
        return None
    return maximum((start + step - 1) // step, 1)


def _guess(initial: Fact, first: Fact, settled: Fact) -> Progression:
    columns = [_measures(fact) for fact in (initial, first, settled)]
    if len(set(map(len, columns))) > 1 or not initial.kind == first.kind == settled.kind:
        return Progression(settled, {})
    rows = enumerate(zip(*columns, strict=True))
    lines = {i: (a, b - a) for i, (a, b, known) in rows if known is None and a is not None and b is not None}
    return Progression(settled, lines)


def _measures(fact: Fact) -> Shape:
    """A sequence's length, or a tensor's value if it is one integer and then its axes."""
    if fact.kind == "sequence":
        return (fact.count,)
    if fact.shape is None:
        return ()
    is_integer = fact.dtype is not None and fact.dtype.kind == "int"
    return (as_size(fact.scalar) if is_integer else None, *fact.shape)
