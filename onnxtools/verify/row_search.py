"""Running the original on rows that differ, as many at a time as it takes, to make batches of them for the result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.inputs.values import ValueStyle
from onnxtools.runtime.feeds import FeedError, Feeds
from onnxtools.verify.cases import RowCase, Run, alike_inputs, take_rows
from onnxtools.verify.evidence import Outputs, is_coarse, live_outputs, weigh
from onnxtools.verify.input_search import MANY_SAMPLES, Found, search
from onnxtools.verify.reference import Runner
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

_FEWEST_PARTS = 3


@dataclass(frozen=True, slots=True)
class RowRuns:
    """The original's runs on single rows, and the batches that are made of them."""

    cases: list[RowCase]
    runs: list[Run]
    """Of the original."""
    alike: frozenset[str]
    """The inputs that could differ from row to row, but don't."""


def rows_to_run(old: int, sizes: Sequence[int]) -> int:
    """Enough for the largest batch, and for a few runs of the original."""
    return max(math.ceil(max(sizes) / old), _FEWEST_PARTS if old == 1 else 2) * old


def search_rows(
    session: Runner, maker: FeedMaker, axes: Mapping[str, int], old: int, sizes: Sequence[int], settings: Settings
) -> Found[RowRuns]:
    """Run the original on rows that differ, `old` at a time, and make cases of them for batches of these `sizes`."""
    live = live_outputs(session.model, list(axes))

    def attempt(count: int, recipe: Recipe, pool: Feeds) -> Found[RowRuns]:
        runs = []
        for start in range(0, count, old):
            if not settings.samples:
                settings.progress("running the original on each row", start, count)
            feeds = take_rows(pool, axes, range(start, start + old))
            runs.append(Run(feeds, session.run(feeds)))
        parts = [run.outputs for run in runs]
        alike = frozenset(alike_inputs(pool, axes, count))
        if recipe.style is not ValueStyle.PLAIN:
            # A generated input then has equal rows only if it takes one value, as ids into a table of one.
            alike = alike.intersection(settings.given)
        cases = list(_iter_cases(pool, axes, old, sizes, parts))
        return Found(RowRuns(cases, runs, alike), weigh(parts, live), recipe)

    def search_parts(count: int) -> Found[RowRuns]:
        return search(session, maker, count, partial(attempt, count))

    found = search_parts(rows_to_run(old, sizes))
    if maker.generates and is_coarse(found.outcome.cases[0].parts[0], live):
        with suppress(FeedError, WorkerError):
            return search_parts(max(rows_to_run(old, sizes), MANY_SAMPLES * old))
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
