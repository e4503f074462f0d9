"""Batches of rows that differ, with what the original gives for each row.

An input whose effect is below the tolerance could be taken from the wrong row unseen. So a batch is also run with one
row in every place: that row's outputs must not move by more than rounding explains.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxtools.runtime.differences import MASK_MAGNITUDE, SMALLEST_MAGNITUDE, Tolerance
from onnxtools.runtime.evidence import Outputs, live_outputs, weigh
from onnxtools.runtime.feeds import FeedMaker, Feeds, Recipe
from onnxtools.runtime.rows import Array, Layout, RowMatch, match_rows
from onnxtools.runtime.session import Session
from onnxtools.runtime.settings import Settings
from onnxtools.runtime.trial import Answer, unpaired
from onnxtools.runtime.trying import Found, search
from onnxtools.runtime.values import Style

# A row may move by this many times its distance from the original's, and by so many steps of its element type.
_NOISE_FACTOR, _ROUNDING_STEPS = 8, 16
_FEWEST_PARTS = 3


@dataclass(frozen=True, slots=True)
class RowCase:
    """One run of the second model, and what the original gave for its rows, `old` at a time."""

    feeds: Feeds
    axes: Mapping[str, int]
    old: int
    new: int
    parts: Sequence[Outputs]

    def judge(self, answer: Answer, tolerance: Tolerance) -> dict[str, RowMatch]:
        """How each output that `answer` gives for the batch compares with the parts."""
        got = answer(self.feeds)
        matches = {name: RowMatch(difference) for name, difference in unpaired(self.parts[0], got).items()}
        for name in self.parts[0].keys() & got.keys():
            parts = [part[name] for part in self.parts]
            matches[name] = match_rows(name, parts, got[name], self.old, self.new, tolerance)
        layouts = {name: match.layout for name, match in matches.items() if match.layout}
        # The user's own tolerance says how much a row may move.
        if not layouts or self.new == 1 or (tolerance.atol, tolerance.rtol) != (None, None):
            return matches
        # Whichever row stands in for the others, one of these two moves.
        for row in (0, self.new - 1):
            alone = answer(take_rows(self.feeds, self.axes, [row] * self.new))
            for name, layout in layouts.items():
                if moved := self._movement(name, layout, row, got[name], alone[name]):
                    problem = f"row {row} changes with the other rows, by {moved:.3g}"
                    matches[name] = RowMatch(replace(matches[name].difference, matches=False, problem=problem))
        return matches

    def _movement(self, name: str, layout: Layout, row: int, got: Array, alone: Array) -> float:
        """How far the row is from where it is in `alone`, which has it in every place. 0 if rounding explains that."""
        if got.dtype.kind != "f" or alone.shape != got.shape:
            return 0
        expected = layout.split(self.parts[row // self.old][name], self.old)[:, row % self.old].astype(np.float64)
        among_others, by_itself = (layout.split(array, self.new)[:, row].astype(np.float64) for array in (got, alone))
        counted = (np.abs(expected) < MASK_MAGNITUDE) & np.isfinite(among_others) & np.isfinite(by_itself)
        moved = float(np.abs(among_others[counted] - by_itself[counted]).max(initial=0))
        noise = np.abs(by_itself[counted] - expected[counted]).max(initial=0)
        rounding = np.finfo(got.dtype).eps * np.abs(expected[counted]).max(initial=SMALLEST_MAGNITUDE)
        return moved if moved > max(_NOISE_FACTOR * noise, _ROUNDING_STEPS * rounding) else 0


@dataclass(frozen=True, slots=True)
class RowRuns:
    cases: list[RowCase]
    alike: frozenset[str]
    """The inputs that could differ from row to row, but don't."""


def take_rows(feeds: Feeds, axes: Mapping[str, int], rows: Sequence[int]) -> Feeds:
    return feeds | {name: feeds[name].take(rows, axis) for name, axis in axes.items()}


def search_rows(
    session: Session, maker: FeedMaker, axes: Mapping[str, int], old: int, sizes: Sequence[int], settings: Settings
) -> Found[RowRuns]:
    """Run the original on rows that differ, `old` at a time, and make cases of them for batches of these `sizes`."""
    fewest = _FEWEST_PARTS if old == 1 else 2
    count = max(math.ceil(max(sizes) / old), fewest) * old
    live = live_outputs(session.model, list(axes))

    def attempt(recipe: Recipe, pool: Feeds) -> Found[RowRuns]:
        parts = []
        for start in range(0, count, old):
            settings.progress("running the original on each row", start, count)
            parts.append(session.run(take_rows(pool, axes, range(start, start + old))))
        # In any other style, a generated input has equal rows only if it takes one value, as ids into a table of one.
        alike = [
            name for name in alike_inputs(pool, axes, count) if name in settings.given or recipe.style is Style.PLAIN
        ]
        cases = list(_iter_cases(pool, axes, old, sizes, parts))
        return Found(RowRuns(cases, frozenset(alike)), weigh(parts, live))

    return search(session, maker, count, attempt)


def _iter_cases(
    pool: Feeds, axes: Mapping[str, int], old: int, sizes: Sequence[int], parts: Sequence[Outputs]
) -> Iterator[RowCase]:
    """A batch that takes fewer rows than were run is tried on the last of them too."""
    for size in sizes:
        needed = math.ceil(size / old)
        starts = [0]
        if size == max(sizes) and needed < len(parts):
            starts.append(len(parts) - needed)
        for first in starts:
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
