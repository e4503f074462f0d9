"""`check`: the prediction of the tables, the trial on a target, and the verdict of both."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Unpack

from onnxtools.analysis.checking.findings import CODES, CheckResult, Fault, grouped
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.load_warnings import iter_load_warnings
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.verify.settings import RunOptions, read_settings
from onnxtools.versions.runtime_releases import find_release, release_of

if TYPE_CHECKING:
    from onnxtools.analysis.checking.prediction import Prediction


@checked
def check(
    model: ModelSource,
    *,
    runtime: str | None = None,
    weights: bool = False,
    ignore: Iterable[str] = (),
    run: bool = False,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> CheckResult:
    """Tell whether a model is valid, and whether ONNX Runtime loads it. By default it needs no onnxruntime.

    `runtime` is a release such as "1.16"; without it, the findings are those that no release gets past. `weights`
    also reads every weight, calling `progress(step, done, total)` with bytes. `ignore` lists codes to leave out.

    `run`, `python` or `provider` also tries the model in that release, or else in the installed one. It runs on every
    sample of `inputs`, or on generated inputs that `dims` and `input_shapes` size.
    """
    ignored = known_codes(ignore)
    release = None if runtime is None else find_release(runtime)
    tries = run or any(options.get(name) is not None for name in ("python", "provider"))
    if not tries and (options.get("inputs") is not None or dims or input_shapes):
        raise OnnxToolsError("inputs and their sizes are only for running the model. Add --run, or run=True.")
    loaded = as_model(model)

    @cache
    def predict() -> Prediction:
        """It is slow to import and to run, so that goes on while the runtime loads the model."""
        from onnxtools.analysis.checking import prediction

        return prediction.predict(loaded, release)

    session = placement = None
    observed: list[Fault] = []
    warnings = list(loaded.warnings)
    if warnings:
        # The findings tell more about each of the loader's doubts.
        doubts = set(iter_load_warnings(loaded))
        warnings = [warning for warning in warnings if warning not in doubts]
    # `read_settings` refuses an option that lacks the one it depends on.
    if tries or any(options.values()):
        from onnxtools.analysis.checking.target_trial import try_target

        wanted = None if runtime is None else _wheel_version(runtime)
        settings = read_settings(
            [loaded], options=options, runtime=wanted, dims=dims, input_shapes=input_shapes, progress=progress
        )
        trial = try_target(loaded, settings, run=run or bool(settings.samples), meanwhile=predict)
        session, placement, observed = trial.session, trial.placement, trial.faults
        warnings += settings.samples.warnings

    verdict = predict()
    if session:
        verdict.overrule(session)
    faults = [*observed, *verdict.faults]
    if weights:
        from onnxtools.analysis.checking import weight_values

        faults += weight_values.iter_faults(loaded, progress, verdict.unreadable)
    return CheckResult(
        path=loaded.path,
        runtime=verdict.runtime,
        loads=verdict.loads,
        min_onnxruntime=verdict.min_onnxruntime,
        bound=verdict.bound,
        kernels_checked=verdict.kernels_checked,
        findings=grouped(found for found in faults if found.code not in ignored),
        warnings=tuple(warnings),
        loads_in=verdict.loads_in,
        session=session,
        placement=placement,
    )


def _wheel_version(runtime: str) -> str | None:
    """A plain patch number stays. A build's suffix names no wheel that could be fetched, so any patch will do."""
    return runtime if re.fullmatch(r"\s*v?[0-9]+(\.[0-9]+){2}\s*", runtime) else release_of(runtime)


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    listed = frozenset([codes] if isinstance(codes, str) else codes)
    for code in sorted(listed - CODES.keys()):
        similar = get_close_matches(code.lower(), CODES, 1)
        hint = f"Did you mean {similar[0]}?" if similar else f"The codes are {', '.join(sorted(CODES))}."
        raise OnnxToolsError(f"{code!r} is not the code of a finding. {hint}")
    return listed
