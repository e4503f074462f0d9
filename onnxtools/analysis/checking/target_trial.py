"""Trying a model on the target that the user named, or saying why that can't be done here."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from onnxtools.analysis.checking.findings import Fault, ProviderPlacement, SessionTrial, fault
from onnxtools.analysis.checking.smoke_run import try_session
from onnxtools.model import Model
from onnxtools.runtime.providers import CPU, short_name
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.runtime.target import MissingProviderError, TargetUnavailableError
from onnxtools.shapes.inputs import Inputs
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

_ESTIMATED = {"coreml": "CoreMLExecutionProvider", "nnapi": "NnapiExecutionProvider"}
"""The providers for which ONNX Runtime has a checker of its own."""
_UNTRACEABLE = fault(
    "not-verified", "not verified: which nodes of a file in ORT format fall back", "model", "Check the ONNX file."
)


@dataclass(slots=True)
class TargetTrial:
    """What trying the target has shown. A part that could not be tried is None, and a fault says why."""

    session: SessionTrial | None = None
    placement: ProviderPlacement | None = None
    faults: list[Fault] = field(default_factory=list)


def try_target(model: Model, settings: Settings, *, run: bool, meanwhile: Callable[[], object]) -> TargetTrial:
    """An emulator takes seconds for each run, so it runs the model only if `run` asks for that."""
    target = settings.target
    require_runtime(target, "check --provider" if target.provider else "check --run")
    # Raises for a dim or a shape that the model doesn't have.
    Inputs(model, settings.dims, settings.input_shapes)
    trial = TargetTrial()
    with ExitStack() as stack:
        try:
            runtime = stack.enter_context(Runtime(target))
        except TargetUnavailableError as error:
            return TargetTrial(faults=[_not_verified(str(error), "Name an environment that has it with --python.")])
        except MissingProviderError:
            if short_name(target.provider or "") not in _ESTIMATED:
                raise
            return _estimate(model, settings, run=run)
        settings.progress("creating a session", 0, None)
        runs = run or not runtime.emulated
        trial.session, trial.faults = try_session(runtime, model, settings, runs=runs, meanwhile=meanwhile)
        if target.provider and trial.session.loads:
            settings.progress("placing the nodes", 0, None)
            _place(runtime, model, settings, trial)
    return trial


def _place(runtime: Runtime, model: Model, settings: Settings, trial: TargetTrial) -> None:
    from onnxtools.analysis.checking.provider_share import judge_placement
    from onnxtools.runtime.placement import Placement, place

    if model.format != "onnx":
        trial.faults.append(_UNTRACEABLE)
        return
    try:
        placement = place(runtime, model)
    except WorkerError as error:
        reason = f"which nodes fall back, since a traced copy doesn't load: {error}"
        trial.faults.append(_not_verified(reason, "`onnxtools profile` shows where they run."))
        return
    if runtime.provider == CPU:
        placement = Placement(1, placement.fallback, (), {}, ())
    trial.placement, faults = judge_placement(model, settings, placement, runtime.provider, tried=True)
    trial.faults += faults


def _estimate(model: Model, settings: Settings, *, run: bool) -> TargetTrial:
    from onnxtools.analysis.checking.provider_share import judge_placement
    from onnxtools.runtime.mobile_checker import estimate

    if model.format != "onnx":
        return TargetTrial(faults=[_UNTRACEABLE])
    name = short_name(settings.target.provider or "")
    provider = _ESTIMATED[name]
    fix = "Try it on the device."
    try:
        placement = estimate(model, name, settings.target.provider_options)
    except WorkerError as error:
        return TargetTrial(faults=[_not_verified(f"{provider} can't run here, and the estimate failed: {error}", fix)])
    result, faults = judge_placement(model, settings, placement, provider, tried=False)
    if run:
        faults.append(_not_verified(f"{provider} can't run here", fix))
    return TargetTrial(None, result, faults)


def _not_verified(reason: str, fix: str) -> Fault:
    return fault("not-verified", f"not verified: {reason.rstrip('.')}", "model", fix)
