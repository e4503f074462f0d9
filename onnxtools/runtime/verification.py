"""Running two models on the same inputs, and comparing their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxtools import extras
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.runtime.batch_axes import find_batch
from onnxtools.runtime.feeds import FeedError, check_sizes
from onnxtools.runtime.renaming import settings_by_first_names, with_first_names
from onnxtools.runtime.results import InputSource, Verification
from onnxtools.runtime.row_trial import at_any_batch, by_rows
from onnxtools.runtime.session import RUN_SECONDS
from onnxtools.runtime.settings import Settings, read_settings
from onnxtools.runtime.trial import Trial
from onnxtools.runtime.trying import search_whole
from onnxtools.runtime.worker import Worker, WorkerError


@dataclass(frozen=True, slots=True)
class Rows:
    """How the batches of the two models relate."""

    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    old: int | None = None
    """The rows that the original takes at a time. None if it takes any number."""
    new: tuple[int, ...] = ()
    """The batches at which to run the second model. With none, both run on whatever suits them."""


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
    try:
        with Worker(RUN_SECONDS) as worker:
            return _hold(Trial(original, result, rows.axes, settings, worker, renamed), rows)
    except FeedError as error:
        return Verification("not_verified", f"the original can't be run: {error}")
    except WorkerError as error:
        return Verification("not_verified", f"the original can't run in onnxruntime: {error}")


def _hold(trial: Trial, rows: Rows) -> Verification:
    if rows.new:
        return by_rows(trial, rows.old, rows.new) if rows.old else at_any_batch(trial, rows.new)
    with trial.first() as session:
        found = search_whole(session, trial.maker())
    return trial.judge_runs(found.outcome, found.evidence)
