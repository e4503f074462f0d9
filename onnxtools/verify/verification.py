"""Running two models on the same inputs, and comparing their outputs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from onnxtools import extras
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.saving import require_weights
from onnxtools.inputs.batch_axes import find_batch
from onnxtools.model import Dim, Model
from onnxtools.progress import Progress
from onnxtools.runtime.feeds import FeedError, check_sizes
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.runtime.target import INSTALLED, Target, TargetUnavailableError
from onnxtools.verify.baselines import Baselines
from onnxtools.verify.culprits import find_culprit, find_failing_node
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import ModelPair, Rows
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import Verification
from onnxtools.verify.settings import RunOptions, Settings, read_settings
from onnxtools.verify.target_check import TargetCheck
from onnxtools.verify.verdict import Findings
from onnxtools.worker import WorkerError

_TRIAL_BATCH = 3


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
    runtime: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
    renamed: Mapping[str, str] | None = None,
    **options: Unpack[RunOptions],
) -> Verification:
    """Run both models in onnxruntime on the same seeded inputs. Those with different fixed batches go row by row.

    What the samples of `options` lack is generated, sized by `dims` and `input_shapes`.
    `renamed` maps names of the original's inputs and outputs to the result's. The report uses the original's.
    """
    models = as_model(original), as_model(result)
    settings = read_settings(
        models,
        options=options,
        runtime=runtime,
        atol=atol,
        rtol=rtol,
        dims=dims,
        input_shapes=input_shapes,
        progress=progress,
    )
    return verify_models(*models, settings, renamed)


def verify_models(
    original: Model, result: Model, settings: Settings, renamed: Mapping[str, str] | None = None
) -> Verification:
    interface = Interface.of_names(renamed)
    given = interface.by_original_names(settings.given, original)
    settings = replace(settings, given=given, input_shapes=interface.by_original_names(settings.input_shapes, original))
    rows = find_rows(original, interface.with_original_inputs(result))
    return verify_result(Reference(original), result, rows, settings, interface)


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
    require_weights(reference.model)
    require_weights(result)
    check_sizes(reference.model, settings.given, rows.axes if rows.new else {})
    try:
        require_runtime(INSTALLED, "running the models")
    except extras.MissingExtraError as error:
        return Verification("not_verified", str(error).rstrip("."))
    try:
        with ExitStack() as stack:
            as_given = ModelPair(reference, result, interface, rows, settings, stack.enter_context(Runtime()))
            pair = stack.enter_context(as_given.with_same_draws())
            checks = _checks(pair, result, stack)
            verdict = _run_checks(pair, checks)
            if pair is not as_given and checks[-1].error:
                # So far only a copy without its random nodes has run, and onnxruntime may refuse just those.
                with as_given.open_original():
                    pass
            if verdict.status == "mismatch" and (failing := find_failing_node(pair, checks[-1])):
                originals = [stage.model for stage in reference.stages] or [reference.model]
                return replace(verdict, culprit=find_culprit(failing, originals), _failing_node=failing.node)
            return verdict
    except FeedError as error:
        return Verification("not_verified", f"the original can't be run: {error}")
    except WorkerError as error:
        return Verification("not_verified", f"the original can't run in onnxruntime: {error}")


def _checks(pair: ModelPair, saved: Model, stack: ExitStack) -> list[TargetCheck]:
    """The result runs as it is written, then with default session options, then on the target that the user named."""
    checks = [TargetCheck(pair, saved, pair.runtime, optimized=optimized) for optimized in (False, True)]
    if _is_another(pair.settings.target, pair.runtime):
        checks.append(TargetCheck(pair, saved, Runtime(pair.settings.target), optimized=True))
        try:
            stack.enter_context(checks[-1].runtime)
        except TargetUnavailableError as error:
            checks[-1].obstacle = str(error).rstrip(".")
    return checks


def _run_checks(pair: ModelPair, checks: list[TargetCheck]) -> Verification:
    """The checks after one that fails are dropped from the list."""
    baselines, findings = Baselines(pair), Findings(pair)
    for group in baselines:
        findings.add(group)
        for number, check in enumerate(checks):
            check.run(group)
            if check.status == "mismatch":
                del checks[number + 1 :]
    verdict = findings.verdict(checks)
    if not baselines.failures:
        return verdict
    source, error = baselines.failures[0]
    others = len(baselines.failures) - 1
    left_out = f"{source} and {others:,} more" if others else source
    return replace(verdict, warnings=(*verdict.warnings, f"left out {left_out}, on which the original fails: {error}"))


def _is_another(target: Target, installed: Runtime) -> bool:
    if target.python or target.provider:
        return True
    return target.release is not None and not f"{installed.version}.".startswith(f"{target.release}.")
