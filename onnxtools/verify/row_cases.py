"""Batches of rows that differ, with what the original gives for each row.

An input whose effect is below the tolerance could be taken from the wrong row unseen. So a row is also run among other
neighbours, and its outputs must not move by more than rounding explains. The neighbours are copies of it, and where a
node is suspected of mixing the rows, extreme ones that cross any threshold.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.inputs.values import ValueStyle
from onnxtools.runtime.feeds import FeedError, Feeds
from onnxtools.verify.differences import Tolerance, is_ordinary
from onnxtools.verify.evidence import Outputs, is_coarse, live_outputs, weigh
from onnxtools.verify.input_search import MANY_SAMPLES, Found, search
from onnxtools.verify.model_pair import Answer, unpaired
from onnxtools.verify.reference import Runner
from onnxtools.verify.rows import Array, Layout, RowMatch, match_rows
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

# A row may move by this many times its distance from the original's, and by so many steps of its element type.
_NOISE_FACTOR = 8
_ROUNDING_STEPS = 16
# The floats of extreme rows are magnitudes times these. float16 holds them.
_EXTREME_GAINS = (1e3, -1e3, 0)
_FEWEST_PARTS = 3


@dataclass(frozen=True, slots=True)
class RowCase:
    """One run of the second model, and what the original gave for its rows, `old` at a time."""

    feeds: Feeds
    axes: Mapping[str, int]
    old: int
    new: int
    parts: Sequence[Outputs]

    def judge(self, answer: Answer, tolerance: Tolerance, *, suspect: bool) -> dict[str, RowMatch]:
        """How each output that `answer` gives for the batch compares with the parts."""
        got = answer(self.feeds)
        matches = {name: RowMatch(difference) for name, difference in unpaired(self.parts[0], got).items()}
        for name in self.parts[0].keys() & got.keys():
            parts = [part[name] for part in self.parts]
            matches[name] = match_rows(name, parts, got[name], self.old, self.new, tolerance)
        layouts = {name: match.layout for name, match in matches.items() if match.layout}
        # The user's own tolerance says how much a row may move.
        if not layouts or self.new == 1 or tolerance.is_given:
            return matches
        for row, moved in self._iter_other_neighbours(answer, suspect=suspect):
            for name, layout in layouts.items():
                if distance := self._movement(name, layout, row, got[name], moved[name]):
                    problem = f"row {row} changes with the other rows, by {distance:.3g}"
                    matches[name] = RowMatch(replace(matches[name].difference, matches=False, problem=problem))
        return matches

    def _iter_other_neighbours(self, answer: Answer, *, suspect: bool) -> Iterator[tuple[int, Outputs]]:
        """A row, and the outputs of a batch in which only that row is as it was."""
        # Whichever row stands in for the others, one of these two moves.
        for row in (0, self.new - 1):
            yield row, answer(take_rows(self.feeds, self.axes, [row] * self.new))
        if suspect:
            for gain in _EXTREME_GAINS:
                # The model owes us no answer to these.
                with suppress(WorkerError):
                    yield 0, answer(self._with_extreme_neighbours(gain))

    def _with_extreme_neighbours(self, gain: float) -> Feeds:
        feeds = dict(self.feeds)
        for name, axis in self.axes.items():
            if feeds[name].dtype.kind == "f":
                first, others = np.split(feeds[name], [1], axis)
                with np.errstate(over="ignore", invalid="ignore"):
                    feeds[name] = np.concatenate([first, np.abs(others) * gain], axis)
        return feeds

    def _movement(self, name: str, layout: Layout, row: int, got: Array, moved: Array) -> float:
        """How far apart the row is in two outputs. 0 if rounding explains that."""
        if got.dtype.kind not in "fiub" or moved.shape != got.shape:
            return 0
        expected = layout.row(self.parts[row // self.old][name], self.old, row % self.old)
        counted = is_ordinary(expected)
        expected = expected[counted]
        before = layout.row(got, self.new, row)[counted]
        after = layout.row(moved, self.new, row)[counted]
        distance = _distance(before, after)
        # If the rows are mixed, only the nearer of the two tells how the model rounds.
        noise = min(_distance(before, expected), _distance(after, expected))
        step = float(np.finfo(got.dtype).eps) if got.dtype.kind == "f" else 0
        rounding = step * np.abs(expected).max(initial=0)
        if distance > max(_NOISE_FACTOR * noise, _ROUNDING_STEPS * rounding):
            return distance
        return 0


def _distance(first: Array, second: Array) -> float:
    return float(np.nan_to_num(np.abs(first - second), nan=math.inf, posinf=math.inf).max(initial=0))


@dataclass(frozen=True, slots=True)
class RowRuns:
    cases: list[RowCase]
    tried: list[Feeds]
    """What the original ran on."""
    alike: frozenset[str]
    """The inputs that could differ from row to row, but don't."""


def take_rows(feeds: Feeds, axes: Mapping[str, int], rows: Sequence[int]) -> Feeds:
    return feeds | {name: feeds[name].take(rows, axis) for name, axis in axes.items()}


def search_rows(
    session: Runner, maker: FeedMaker, axes: Mapping[str, int], old: int, sizes: Sequence[int], settings: Settings
) -> Found[RowRuns]:
    """Run the original on rows that differ, `old` at a time, and make cases of them for batches of these `sizes`."""
    live = live_outputs(session.model, list(axes))

    def attempt(count: int, recipe: Recipe, pool: Feeds) -> Found[RowRuns]:
        tried, parts = [], []
        for start in range(0, count, old):
            settings.progress("running the original on each row", start, count)
            tried.append(take_rows(pool, axes, range(start, start + old)))
            parts.append(session.run(tried[-1]))
        alike = frozenset(alike_inputs(pool, axes, count))
        if recipe.style is not ValueStyle.PLAIN:
            # A generated input then has equal rows only if it takes one value, as ids into a table of one.
            alike = alike.intersection(settings.given)
        cases = list(_iter_cases(pool, axes, old, sizes, parts))
        return Found(RowRuns(cases, tried, alike), weigh(parts, live), recipe)

    def search_parts(fewest: int) -> Found[RowRuns]:
        count = max(math.ceil(max(sizes) / old), fewest) * old
        return search(session, maker, count, partial(attempt, count))

    found = search_parts(_FEWEST_PARTS if old == 1 else 2)
    if maker.generates and is_coarse(found.outcome.cases[0].parts[0], live):
        with suppress(FeedError, WorkerError):
            return search_parts(MANY_SAMPLES)
    return found


def _iter_cases(
    pool: Feeds, axes: Mapping[str, int], old: int, sizes: Sequence[int], parts: Sequence[Outputs]
) -> Iterator[RowCase]:
    """The largest batch goes through all the rows that were run."""
    for size in sizes:
        needed = math.ceil(size / old)
        last = len(parts) - needed if size == max(sizes) else 0
        for first in (*range(0, last, needed), last):
            feeds = take_rows(pool, axes, range(first * old, first * old + size))
            yield RowCase(feeds, axes, old, size, parts[first : first + needed])


def alike_inputs(feeds: Feeds, axes: Mapping[str, int], rows: int) -> list[str]:
    """The inputs in which the first so many rows, repeated as needed, are all the same."""
    alike = []
    for name, axis in axes.items():
        if name in feeds and feeds[name].size and rows > 1:
            array = feeds[name].take(range(rows), axis, mode="wrap")
            if (array == array.take([0], axis)).all():
                alike.append(name)
    return alike
