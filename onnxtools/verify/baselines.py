"""Running the original on each sample, and making cases of those runs for the result.

After a change of batch, each row of the result has to be what the original gives for that row. The user's samples are
then dealt into batches, so that the rows of one differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from onnxtools.errors import OnnxToolsError
from onnxtools.runtime.feeds import FeedError, Feeds, check_sizes
from onnxtools.verify.branches import iter_switched
from onnxtools.verify.cases import Case, RowCase, Run, alike_inputs, take_rows
from onnxtools.verify.error import iter_tensors
from onnxtools.verify.evidence import Evidence
from onnxtools.verify.input_search import search_whole, widen
from onnxtools.verify.model_pair import ModelPair
from onnxtools.verify.reference import Runner
from onnxtools.verify.row_search import rows_to_run, search_rows
from onnxtools.verify.rows import RowMatch
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

_MOST_ROWS_ALONE = 4
_MOST_BYTES_HELD = 1 << 28


@dataclass(frozen=True, slots=True)
class Baseline:
    """What the original gave for one sample, or for generated inputs."""

    runs: Sequence[Run]
    cases: Sequence[Case]
    evidence: Evidence
    alike: frozenset[str] = frozenset()
    """The inputs that could differ from row to row, but don't."""
    alone: Sequence[Mapping[str, RowMatch]] = ()
    """For an original that takes any batch: its rows together, compared with each alone."""
    source: str | None = None
    """The user's sample."""

    @property
    def nbytes(self) -> int:
        values = [value for run in self.runs for value in (*run.feeds.values(), *run.outputs.values())]
        return sum(tensor.nbytes for tensor in iter_tensors(values))


@dataclass(frozen=True, slots=True)
class _Request:
    """One sample or size at which the original is to be run."""

    settings: Settings
    source: str | None = None
    is_extra: bool = False
    """Whether it is our own variation, which the original need not take."""


@dataclass(slots=True)
class Baselines:
    """Iterating gives them in groups of a bounded size. The original is closed while the caller has a group.

    It raises the first `FeedError` or `WorkerError` if the original runs on nothing.
    """

    pair: ModelPair
    failures: list[tuple[str | None, Exception]] = field(default_factory=list)
    """The samples that the original doesn't take."""

    def __iter__(self) -> Iterator[list[Baseline]]:
        requests, has_run = _iter_requests(self.pair), False
        for first in requests:
            with self.pair.open_original() as session:
                group = self._run_some(session, chain([first], requests), has_run=has_run)
            if group:
                has_run = True
                yield group
        if not has_run:
            raise self.failures[0][1]

    def _run_some(self, session: Runner, requests: Iterator[_Request], *, has_run: bool) -> list[Baseline]:
        group: list[Baseline] = []
        held = 0
        for request in requests:
            if request.is_extra and not (has_run or group):
                continue
            try:
                group.append(replace(_run(self.pair, session, request), source=request.source))
                held += group[-1].nbytes
            except (FeedError, WorkerError) as error:
                if not request.is_extra:
                    self.failures.append((request.source, error))
            if held > _MOST_BYTES_HELD or not session.alive:
                break
        return group


def _iter_requests(pair: ModelPair) -> Iterator[_Request]:
    settings, rows = pair.settings, pair.rows
    samples = _iter_samples(pair)
    if rows.new:
        count = rows_to_run(rows.old, rows.new) if rows.old else max(rows.new)
        samples = _iter_batches(samples, rows.axes, count)
    first = None
    for source, feeds in samples:
        request = _Request(replace(settings, given=feeds), source)
        first = first or request.settings
        yield request
    if first is None:
        first = settings
        yield _Request(settings)

    if rows.new and (varied := _with_rows_that_differ(first, rows.axes, max(rows.new))):
        yield _Request(varied, is_extra=True)
    shapes = {value.name: value.type.shape for value in pair.original.graph.inputs if value.type and value.type.shape}
    batch_dims = [shapes[name][axis] for name, axis in rows.axes.items() if name in shapes]
    for switched in iter_switched(pair.original, first, batch_dims):
        yield _Request(switched, is_extra=True)


def _iter_samples(pair: ModelPair) -> Iterator[tuple[str, Feeds]]:
    for sample in pair.settings.samples.tracked("verifying", pair.settings.progress):
        feeds = pair.interface.by_original_names(sample.feeds, pair.original)
        check_sizes(pair.original, feeds, pair.rows.axes if pair.rows.new else {}, sample.source)
        yield sample.source, feeds


def _iter_batches(
    samples: Iterator[tuple[str, Feeds]], axes: Mapping[str, int], count: int
) -> Iterator[tuple[str, Feeds]]:
    """The rows of the samples, `count` at a time. Samples go together if they differ in nothing but their rows."""
    waiting: list[tuple[str, Feeds]] = []
    for source, feeds in samples:
        lengths = [feeds[name].shape[axis] for name, axis in axes.items() if name in feeds]
        if 0 in lengths:
            raise OnnxToolsError(f"{source}: it has no rows, so it can't show a change of batch. Give some.")
        for number in range(max(lengths, default=1)):
            row = take_rows(feeds, axes, [number])
            if waiting and (len(waiting) == count or not _go_together(waiting[0][1], row, axes)):
                yield _joined(waiting, axes)
                waiting = []
            waiting.append((source, row))
    if waiting:
        yield _joined(waiting, axes)


def _go_together(first: Feeds, second: Feeds, axes: Mapping[str, int]) -> bool:
    if first.keys() != second.keys():
        return False
    same_shapes = all(first[name].shape == second[name].shape for name in first)
    return same_shapes and all(np.array_equal(first[name], second[name]) for name in first.keys() - axes.keys())


def _joined(rows: Sequence[tuple[str, Feeds]], axes: Mapping[str, int]) -> tuple[str, Feeds]:
    feeds = dict(rows[0][1])
    for name in feeds.keys() & axes.keys():
        feeds[name] = np.concatenate([row[name] for _, row in rows], axes[name])
    first, last = rows[0][0], rows[-1][0]
    return first if first == last else f"the batch from {first} to {last}", feeds


def _with_rows_that_differ(settings: Settings, axes: Mapping[str, int], rows: int) -> Settings | None:
    """The settings without the user's arrays that are the same in every row, if there are any. Their shapes stay."""
    alike = alike_inputs(settings.given, axes, rows)
    if not alike:
        return None
    shapes = {**settings.input_shapes, **{name: settings.given[name].shape for name in alike}}
    kept = {name: array for name, array in settings.given.items() if name not in alike}
    return replace(settings, given=kept, input_shapes=shapes)


def _run(pair: ModelPair, session: Runner, request: _Request) -> Baseline:
    rows, settings = pair.rows, request.settings
    if rows.new and rows.old:
        return _by_rows(pair, session, settings, rows.old)
    if rows.new:
        try:
            return _at_any_batch(pair, session, settings)
        except WorkerError:
            if max(rows.new) == 1 or not session.alive:
                raise
            # Its batch is declared free, but it may still run on one row only.
            return _by_rows(pair, session, settings, 1)
    maker = pair.maker(settings)
    found = search_whole(session, maker)
    # An edit that rounds was fitted to the ranges of the first inputs, and changes no size.
    if settings.tolerance.least_sqnr_db is None and not request.is_extra:
        found = widen(session, maker, found)
    return Baseline(found.outcome, found.outcome, found.evidence)


def _by_rows(pair: ModelPair, session: Runner, settings: Settings, old: int) -> Baseline:
    found = search_rows(session, pair.maker(settings), pair.rows.axes, old, pair.rows.new, settings)
    return Baseline(found.outcome.runs, found.outcome.cases, found.evidence, found.outcome.alike)


def _at_any_batch(pair: ModelPair, session: Runner, settings: Settings) -> Baseline:
    """For an original whose batch is dynamic. The result has to equal it, even if both mix the rows."""
    axes, largest = pair.rows.axes, max(pair.rows.new)
    found = search_whole(session, pair.maker(settings), largest)
    feeds = found.outcome[0].feeds
    smaller = [take_rows(feeds, axes, range(size)) for size in pair.rows.new if size != largest]
    runs = [Run(fewer, session.run(fewer)) for fewer in smaller] + found.outcome

    alone = []
    size = min(largest, _MOST_ROWS_ALONE)
    # It need not take a single row, or more than one.
    with suppress(WorkerError, FeedError):
        if size == 1 and pair.rows.doubtful:
            size = 2
            feeds = pair.maker(replace(settings, given={})).make(found.recipe, size)
        if size > 1:
            parts = [session.run(take_rows(feeds, axes, [row])) for row in range(size)]
            case = RowCase(take_rows(feeds, axes, range(size)), axes, 1, size, parts)
            alone.append(case.judge_rows(session.run, settings.tolerance, suspect=pair.rows.suspect))
    return Baseline(runs, runs, found.evidence, alone=alone)
