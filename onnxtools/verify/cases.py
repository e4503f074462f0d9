"""The cases that a result has to meet: a whole run of the original, or a batch of rows that it ran apart.

An input whose effect is below the tolerance could be taken from the wrong row unseen. So a row is also run among other
neighbours, and its outputs must not move by more than rounding explains. The neighbours are copies of it, and where a
node is suspected of mixing the rows, extreme ones that cross any threshold.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtools.runtime.feeds import Feeds
from onnxtools.verify.differences import SMALLEST_MAGNITUDE, Tolerance, compare, is_ordinary
from onnxtools.verify.evidence import Outputs, is_near_zero
from onnxtools.verify.reference import Answer
from onnxtools.verify.results import OutputDifference
from onnxtools.verify.rows import Array, Layout, RowMatch, match_rows
from onnxtools.worker import WorkerError

# A row may move by this many times its distance from the original's, and by so many steps of its element type.
_NOISE_FACTOR = 8
_ROUNDING_STEPS = 16
# The floats of extreme rows are magnitudes times these. float16 holds them.
_EXTREME_GAINS = (1e3, -1e3, 0)


@dataclass(frozen=True, slots=True)
class Run:
    """One run of the original. As a case, the result has to give the same."""

    feeds: Feeds
    outputs: Outputs

    def judge(self, got: Outputs, tolerance: Tolerance) -> dict[str, RowMatch]:
        matches = _unpaired(self.outputs, got)
        for name in self.outputs.keys() & got.keys():
            matches[name] = RowMatch(_compare_whole(name, self.outputs[name], got[name], tolerance))
        return matches


def _compare_whole(name: str, expected: Any, got: Any, tolerance: Tolerance) -> OutputDifference:
    """For an edit that rounds, an output that is about 0 has no signal to measure the noise by. It has to stay so."""
    difference = compare(name, expected, got, tolerance)
    is_small = difference.max_abs_error is not None and difference.max_abs_error < SMALLEST_MAGNITUDE
    if tolerance.least_sqnr_db is not None and is_small and is_near_zero([expected]):
        return replace(difference, matches=True, problem=None)
    return difference


def _unpaired(expected: Outputs, got: Outputs) -> dict[str, RowMatch]:
    """An entry for every output of either run, in order. Comparing those that both have replaces theirs."""
    lost = {name: OutputDifference(name, False, None, "only one of the models has this output") for name in expected}
    added = {name: OutputDifference(name, True, None, "added") for name in got if name not in expected}
    return {name: RowMatch(difference) for name, difference in (lost | added).items()}


@dataclass(frozen=True, slots=True)
class RowCase:
    """One run of the result, and what the original gave for its rows, `old` at a time."""

    feeds: Feeds
    axes: Mapping[str, int]
    old: int
    new: int
    parts: Sequence[Outputs]

    def judge(self, got: Outputs, tolerance: Tolerance) -> dict[str, RowMatch]:
        """How each output for the batch compares with the parts."""
        matches = _unpaired(self.parts[0], got)
        for name in self.parts[0].keys() & got.keys():
            parts = [part[name] for part in self.parts]
            matches[name] = match_rows(name, parts, got[name], self.old, self.new, tolerance)
        return matches

    def judge_rows(self, answer: Answer, tolerance: Tolerance, *, suspect: bool) -> dict[str, RowMatch]:
        """Like `judge`, and a row must not change with its neighbours."""
        got = answer(self.feeds)
        matches = self.judge(got, tolerance)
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


Case = Run | RowCase


def _distance(first: Array, second: Array) -> float:
    return float(np.nan_to_num(np.abs(first - second), nan=math.inf, posinf=math.inf).max(initial=0))


def take_rows(feeds: Feeds, axes: Mapping[str, int], rows: Sequence[int]) -> Feeds:
    """An array that has fewer rows repeats them."""
    return feeds | {name: feeds[name].take(rows, axis, mode="wrap") for name, axis in axes.items() if name in feeds}


def alike_inputs(feeds: Feeds, axes: Mapping[str, int], rows: int) -> list[str]:
    """The inputs in which the first so many rows, repeated as needed, are all the same."""
    alike = []
    for name, axis in axes.items():
        if name in feeds and feeds[name].size and rows > 1:
            array = feeds[name].take(range(rows), axis, mode="wrap")
            if (array == array.take([0], axis)).all():
                alike.append(name)
    return alike
