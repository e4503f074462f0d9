"""The parts of `diff` that run the models. A runs in the installed onnxruntime on the CPU, and B on the target."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from onnxtools import extras
from onnxtools.analysis.comparing.accuracy import SampleRuns, Side
from onnxtools.analysis.comparing.headers import renamed_ports
from onnxtools.analysis.comparing.layers.diagnosis import compare_layers
from onnxtools.analysis.comparing.layers.first_difference import compare_with_itself
from onnxtools.analysis.comparing.results import Accuracy, ModelDiff
from onnxtools.analysis.comparing.structure import Structure, compare_structure
from onnxtools.errors import OnnxToolsError, WeightsError
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model
from onnxtools.runtime.child import DEFAULT_OPTIONS, Options
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.runtime.target import INSTALLED, TargetUnavailableError
from onnxtools.verify.random_draws import fixed_copy, random_nodes
from onnxtools.verify.results import Verification
from onnxtools.verify.settings import Settings
from onnxtools.verify.verification import verify_models


def add_runs(
    models: tuple[Model, Model],
    structure: Structure,
    settings: Settings,
    *,
    itself: bool,
    verifies: bool,
    measures: bool,
    layers: bool,
) -> ModelDiff:
    """The result of `structure`, with what was asked for of `verification`, `accuracy` and `layers`."""
    result = structure.result
    if verifies and not itself:
        result = replace(result, verification=_verify(models, settings))
    if itself or measures or layers:
        try:
            result = _compare_runs(models, replace(structure, result=result), settings, itself, measures, layers)
        except (TargetUnavailableError, WeightsError, extras.MissingExtraError) as error:
            if layers:
                raise
            reason = str(error).rstrip(".")
            result = replace(result, accuracy=Accuracy(len(settings.samples), problem=reason) if measures else None)
            if itself:
                result = replace(result, verification=Verification("not_verified", reason))
        except OSError as error:
            message = f"can't write a temporary copy of the models: {error.strerror}. Set TMPDIR to another folder."
            raise OnnxToolsError(message) from error
    mismatch = result.verification and result.verification.status == "mismatch"
    if mismatch or (result.layers and any(output.matches is False for output in result.layers.outputs)):
        result = replace(result, identical=False, equivalent=False)
    return replace(result, warnings=tuple(dict.fromkeys([*result.warnings, *settings.samples.warnings])))


def _verify(models: tuple[Model, Model], settings: Settings) -> Verification:
    try:
        return verify_models(*models, settings, renamed_ports(*models))
    except WeightsError as error:
        return Verification("not_verified", str(error).rstrip("."))


def _compare_runs(
    models: tuple[Model, Model], structure: Structure, settings: Settings, itself: bool, measures: bool, layers: bool
) -> ModelDiff:
    result = structure.result
    require_runtime(INSTALLED, "running the models")
    for model in models:
        require_weights(model)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxtools-")))
        reference = target = stack.enter_context(Runtime())
        if settings.target != INSTALLED:
            target = stack.enter_context(Runtime(settings.target))
            settings = replace(settings, tolerance=settings.tolerance.on(target.provider))
        if any(map(random_nodes, models)):
            models = _with_same_draws(models, folder)
            if layers:
                weights = result.weights is not None
                structure = compare_structure(models, {}, {}, settings.progress, weights=weights)
        a = Side(models[0], reference, Options() if itself else DEFAULT_OPTIONS)
        b = Side(models[1], target, DEFAULT_OPTIONS)
        if itself:
            result = replace(result, ran_in=(a.label, b.label))
        elif target is not reference:
            result = replace(result, ran_in=(reference.label, target.label))

        sample = settings.samples[0] if settings.samples else None
        if itself or measures or len(settings.samples) > 1:
            runs = SampleRuns(a, b, settings)
            sample = runs.worst or sample
            result = replace(
                result,
                verification=runs.verification if itself else result.verification,
                accuracy=runs.accuracy if measures or len(settings.samples) > 1 else None,
            )
        if not layers:
            return result

        settings = replace(settings, given=sample.feeds if sample else {})
        if itself and result.verification:
            found = compare_with_itself(a, b, structure, settings, folder, result.verification)
        else:
            found = compare_layers(a, b, structure, settings, folder)
        return replace(result, layers=replace(found, sample=(sample and sample.source) or None))


def _with_same_draws(models: tuple[Model, Model], folder: Path) -> tuple[Model, Model]:
    first = fixed_copy(models[0], folder / "fixed_a.onnx")
    second = fixed_copy(models[1], folder / "fixed_b.onnx", [models[0]])
    return replace(first, path=models[0].path), replace(second, path=models[1].path)
