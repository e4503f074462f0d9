"""Running two models on the same inputs, and comparing their outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtools import extras
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.runtime.batch_axes import find_batch
from onnxtools.runtime.differences import Tolerance, compare, compare_rows, iter_tensors, worst
from onnxtools.runtime.feeds import (
    FeedError,
    FeedMaker,
    Feeds,
    check_sizes,
    iter_recipes,
)
from onnxtools.runtime.renaming import rename, reverse, settings_by_first_names, with_first_names
from onnxtools.runtime.results import InputSource, OutputDifference, Verification
from onnxtools.runtime.session import RUN_SECONDS, Session
from onnxtools.runtime.settings import Settings, read_settings
from onnxtools.runtime.worker import Worker, WorkerError

Outputs = dict[str, Any]

_RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
)
_QUANTIZES_BY_BATCH = re.compile("DynamicQuantize")


@dataclass(frozen=True, slots=True)
class Rows:
    """How the batches of the two models relate."""

    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    old: int | None = None
    """The rows that the original takes at a time. None if it takes any number."""
    new: tuple[int, ...] = ()
    """The batches at which to run the second model. With none, both run once on whatever suits them."""


def verify(
    original: ModelSource,
    result: ModelSource,
    *,
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Verification:
    """Run both models in onnxruntime on the same seeded inputs. Those with different fixed batches go row by row.

    `inputs` is an .npz file or a mapping of arrays; the rest is generated, sized by `dims` and `input_shapes`.
    `renamed` maps names of the original's inputs and outputs to the result's. The report uses the original's.
    """
    models = as_model(original), as_model(result)
    settings = read_settings(models, inputs, atol, rtol, dims, input_shapes, progress)
    settings = settings_by_first_names(settings, models[0], renamed)
    return verify_rows(*models, find_rows(models[0], with_first_names(models[1], renamed)), settings, renamed)


def find_rows(original: Model, result: Model) -> Rows:
    before, after = find_batch(original), find_batch(result)
    if before is None or after is None:
        return Rows({})
    if isinstance(before.dim, int) and isinstance(after.dim, int) and 0 < before.dim != after.dim > 0:
        shapes = {value.name: value.type.shape or () for value in result.graph.inputs if value.type}
        axes = {
            value.name: axis
            for value in original.graph.inputs
            if value.type and value.type.shape
            for axis, pair in enumerate(zip(value.type.shape, shapes.get(value.name, ()), strict=False))
            if pair == (before.dim, after.dim)
        }
        return Rows(axes, before.dim, (after.dim,))
    return Rows(before.likeliest)


def verify_rows(
    original: Model, result: Model, rows: Rows, settings: Settings, renamed: Mapping[str, str] | None = None
) -> Verification:
    require_weights(original)
    require_weights(result)
    check_sizes(original, settings.given, rows.axes if rows.new else {})
    try:
        extras.require("onnxruntime", "running the models")
    except extras.MissingExtraError as error:
        return Verification("not_verified", str(error).rstrip("."))
    with Worker(RUN_SECONDS) as worker:
        return _Trial(original, result, rows, settings, worker, renamed).run()


@dataclass(frozen=True, slots=True)
class _Case:
    """One run of the second model, and what the original gave for those inputs, in one part or several."""

    feeds: Feeds
    batch: int | None
    parts: list[Outputs]
    first_feeds: Feeds
    """What the original was given for its first part."""


@dataclass(frozen=True, slots=True)
class _Trial:
    original: Model
    result: Model
    rows: Rows
    settings: Settings
    worker: Worker
    renamed: Mapping[str, str] | None

    def run(self) -> Verification:
        try:
            with self._open(self.original, "running the original") as session:
                cases = self._first_cases_that_run(session)
        except FeedError as error:
            return Verification("not_verified", f"the original can't be run: {error}")
        except WorkerError as error:
            if self.rows.old is None and self.rows.new not in ((), (1,)):
                # Its batch is declared free, but it may still run on one row only.
                return replace(self, rows=replace(self.rows, old=1)).run()
            return Verification("not_verified", f"the original can't run in onnxruntime: {error}")
        runs = tuple({name: array.shape for name, array in case.feeds.items()} for case in cases)
        try:
            with self._open(self.result, "running the result") as session:
                answers = [session.run(rename(case.feeds, self.renamed)) for case in cases]
        except WorkerError as error:
            return Verification("mismatch", f"the original runs, but the second model fails: {error}", (), runs)
        answers = [rename(answer, reverse(self.renamed)) for answer in answers]
        return replace(self._verdict(cases, answers), runs=runs)

    def _open(self, model: Model, step: str) -> Session:
        self.settings.progress(step, 0, None)
        return Session(self.worker, model)

    def _first_cases_that_run(self, session: Session) -> list[_Case]:
        """Try inputs until the original gives finite outputs. Failing that, any outputs will do."""
        settings, models = self.settings, (self.original, with_first_names(self.result, self.renamed))
        maker = FeedMaker(models, self.rows.axes, settings.given, settings.dims, settings.input_shapes)
        step = self.rows.old or 1
        count = -(-max(self.rows.new) // step) * step if self.rows.new else None
        failure: Exception | None = None
        best: list[_Case] = []
        tried = []
        for recipe in iter_recipes():
            try:
                pool = maker.make(recipe, count)
                kind = (recipe.tame, [array.shape for array in pool.values()])
                if kind in tried or (best and not recipe.tame):
                    continue
                tried.append(kind)
                cases = self._cases(session, pool, count)
            except (WorkerError, FeedError) as error:
                failure = failure or error
                if not self.worker.alive:
                    break
                continue
            if all(finite.all() for finite in _finite_masks(cases)):
                return cases
            if best:
                return max(best, cases, key=lambda each: sum(mask.mean() for mask in _finite_masks(each) if mask.size))
            best = cases
        if not best and failure:
            raise failure
        return best

    def _cases(self, session: Session, pool: Feeds, count: int | None) -> list[_Case]:
        old = self.rows.old
        batches = {size: self._take(pool, 0, size) for size in self.rows.new}
        if old is None or count is None:
            return [_Case(feeds, None, [session.run(feeds)], feeds) for feeds in batches.values() or [pool]]
        parts = []
        for start in range(0, count, old):
            self.settings.progress("running the original on each row", start, count)
            parts.append(session.run(self._take(pool, start, start + old)))
        first = self._take(pool, 0, old)
        return [
            _Case(feeds, None if size == old else size, parts[: -(-size // old)], first)
            for size, feeds in batches.items()
        ]

    def _take(self, pool: Feeds, start: int, stop: int) -> Feeds:
        return pool | {name: pool[name].take(range(start, stop), axis) for name, axis in self.rows.axes.items()}

    def _verdict(self, cases: Sequence[_Case], answers: Sequence[Outputs]) -> Verification:
        names = dict.fromkeys([*cases[0].parts[0], *answers[0]])
        pairs = list(zip(cases, answers, strict=True))
        outputs = tuple(worst(name, [self._compare(name, *pair) for pair in pairs]) for name in names)
        differing = [each.name for each in outputs if each.matches is False]
        if chance := self._randomness(cases[0], rerun=bool(differing)):
            return Verification("not_verified", f"the original is random: {chance}")
        if differing:
            return Verification("mismatch", f"{_outputs(differing)} changed{self._hint()}", outputs)
        if skipped := [each.name for each in outputs if each.matches is None]:
            return Verification("not_verified", f"{_outputs(skipped)} can't be compared row by row", outputs)
        if not any(mask.any() for mask in _finite_masks(cases)):
            reason = "the original gives only empty outputs, NaN or infinity; give other inputs with --inputs"
            return Verification("not_verified", reason, outputs)
        return Verification("passed", _weakness(max(cases, key=lambda case: len(case.parts))), outputs)

    def _compare(self, name: str, case: _Case, answer: Outputs) -> OutputDifference:
        if name not in answer or name not in case.parts[0]:
            return OutputDifference(name, False, None, "only one of the models has this output")
        parts = [part[name] for part in case.parts]
        if case.batch is None or self.rows.old is None:
            return compare(name, parts[0], answer[name], self.settings.tolerance)
        return compare_rows(name, parts, answer[name], self.rows.old, case.batch, self.settings.tolerance)

    def _randomness(self, case: _Case, *, rerun: bool) -> str | None:
        if operator := next((name for name in _operators(self.original) if name in _RANDOM), None):
            return f"it has a {operator} node"
        return self._differs_from_itself(case.first_feeds) if rerun else None

    def _differs_from_itself(self, feeds: Feeds) -> str | None:
        """Dropout in training mode and custom operators are random too, which only a second run shows."""
        try:
            with self._open(self.original, "running the original again") as session:
                first, second = (session.run(feeds) for _ in range(2))
        except WorkerError:
            return None
        same = all(compare(name, first[name], second[name], Tolerance()).matches for name in first)
        return None if same else "two runs on the same inputs differ"

    def _hint(self) -> str:
        if self.rows.old and any(map(_QUANTIZES_BY_BATCH.match, _operators(self.original))):
            return ". Dynamic quantization takes one scale for the whole batch: if that is acceptable, raise --atol"
        return ""


def _operators(model: Model) -> list[str]:
    return [node.op_type for graph in model.iter_graphs() for node in graph.nodes]


def _finite_masks(cases: Sequence[_Case]) -> list[np.ndarray[Any, Any]]:
    values = [value for case in cases for part in case.parts for value in part.values()]
    return [np.isfinite(t) if t.dtype.kind == "f" else np.ones(t.shape, bool) for t in iter_tensors(values)]


def _weakness(case: _Case) -> str | None:
    first, *others = case.parts
    if others and all(
        compare(name, first[name], part[name], Tolerance(0, 0)).matches for part in others for name in first
    ):
        return "the original gives the same outputs for every row, so this shows little more than that the shapes fit"
    return None


def _outputs(names: Sequence[str]) -> str:
    return f"output {names[0]!r}" if len(names) == 1 else f"{len(names)} outputs"
