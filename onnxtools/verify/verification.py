"""Running two models on the same inputs, and comparing their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnxtools import extras
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.saving import require_weights
from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.generated import check_sizes
from onnxtools.model import Dim, Model
from onnxtools.progress import Progress
from onnxtools.runtime.feeds import FeedError
from onnxtools.runtime.session import Runtime
from onnxtools.verify.input_search import search_whole, widen
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import ModelPair
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import InputSource, Verification
from onnxtools.verify.row_check import at_any_batch, by_rows
from onnxtools.verify.settings import Settings, read_settings
from onnxtools.worker import WorkerError

_TRIAL_BATCH = 3


@dataclass(frozen=True, slots=True)
class Rows:
    """How the batches of the two models relate."""

    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    old: int | None = None
    """The rows that the original takes at a time. None if it takes any number."""
    new: tuple[int, ...] = ()
    """The batches at which to run the second model. With none, both run on whatever suits them."""
    suspect: bool = False
    """Whether a node seems to mix the rows."""


def dynamic_sizes(old: int, asked: Sequence[int] = ()) -> tuple[int, ...]:
    """The batches that show a dynamic one: 1, the old one, a larger one, and those that the user `asked` for."""
    sizes = {1, old, *filter(None, asked)}
    if max(sizes) == old:
        sizes.add(max(old + 1, _TRIAL_BATCH))
    return tuple(sorted(sizes))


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
    interface = Interface.of_names(renamed)
    given = interface.by_original_names(settings.given, models[0])
    settings = replace(
        settings, given=given, input_shapes=interface.by_original_names(settings.input_shapes, models[0])
    )
    rows = find_rows(models[0], interface.with_original_inputs(models[1]))
    return verify_result(Reference(models[0]), models[1], rows, settings, interface)


def find_rows(original: Model, result: Model) -> Rows:
    before, after = find_batch(original), find_batch(result)
    if before is None or after is None:
        return Rows({})
    old, new = before.dim, after.dim
    if isinstance(old, int) and old > 0 and new != old:
        axes = _changed_axes(original, result, old, new)
        if axes and isinstance(new, int) and new > 0:
            return Rows(axes, old, (new,))
        # A first axis that became free may as well be a sequence.
        if axes and not isinstance(new, int) and (old == 1 or not after.guessed):
            return Rows(axes, old, dynamic_sizes(old))
    return Rows(before.likeliest)


def _changed_axes(original: Model, result: Model, old: Dim, new: Dim) -> dict[str, int]:
    """For each input, the axis that went from `old` to `new`."""
    shapes = {value.name: value.type.shape or () for value in result.graph.inputs if value.type}
    axes: dict[str, int] = {}
    for value in original.graph.inputs:
        before = value.type.shape if value.type else None
        for axis, pair in enumerate(zip(before or (), shapes.get(value.name, ()), strict=False)):
            if pair == (old, new):
                axes.setdefault(value.name, axis)
    return axes


def verify_result(
    reference: Reference, result: Model, rows: Rows, settings: Settings, interface: Interface
) -> Verification:
    original = reference.model
    require_weights(original)
    require_weights(result)
    check_sizes(original, settings.given, rows.axes if rows.new else {})
    try:
        extras.require("onnxruntime", "running the models")
    except extras.MissingExtraError as error:
        return Verification("not_verified", str(error).rstrip("."))
    try:
        with Runtime() as runtime:
            return _hold(ModelPair(reference, result, rows.axes, settings, runtime, interface, rows.suspect), rows)
    except FeedError as error:
        return Verification("not_verified", f"the original can't be run: {error}")
    except WorkerError as error:
        return Verification("not_verified", f"the original can't run in onnxruntime: {error}")


def _hold(pair: ModelPair, rows: Rows) -> Verification:
    if rows.new and rows.old:
        return by_rows(pair, rows.old, rows.new)
    if rows.new:
        return at_any_batch(pair, rows.new)
    maker = pair.maker()
    with pair.first() as session:
        found = search_whole(session, maker)
        # An edit that rounds was fitted to the ranges of the first inputs, and changes no size.
        if pair.settings.tolerance.least_sqnr_db is None:
            found = widen(session, maker, found)
    return pair.judge_runs(found.outcome, found.evidence)
