"""`check`: every part of the check, and the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from onnxtools.analysis.checking import operators, storage
from onnxtools.analysis.checking.compatibility import Compatibility, find_release, is_measured, release_of
from onnxtools.analysis.checking.findings import CODES, CheckResult, Fault, SessionTrial, grouped
from onnxtools.analysis.checking.operator_uses import list_bodies, list_uses
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.load_warnings import iter_load_warnings
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.shapes.inference import infer
from onnxtools.verify.results import InputSource
from onnxtools.versions.runtime_releases import RuntimeRelease


@checked
def check(
    model: ModelSource,
    *,
    runtime: str | None = None,
    weights: bool = False,
    ignore: Iterable[str] = (),
    run: bool = False,
    inputs: InputSource | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Tell whether a model is valid, and whether ONNX Runtime loads it on the CPU. Only `run` needs onnxruntime.

    `runtime` is a release such as "1.16"; without it, the findings are those that no release gets past. `weights`
    also reads every weight, calling `progress(step, done, total)` with bytes. `ignore` lists codes to leave out.
    `run` also tries the installed onnxruntime, on `inputs` or on generated ones, sized by `dims` and `input_shapes`.
    """
    ignored = known_codes(ignore)
    release = None if runtime is None else find_release(runtime)
    if not run and (inputs is not None or dims or input_shapes):
        raise OnnxToolsError("inputs and their sizes are only for running the model. Add --run, or run=True.")
    model = as_model(model)
    session = None
    observed: list[Fault] = []
    if run:
        from onnxtools.analysis.checking.smoke_run import try_session
        from onnxtools.verify.settings import read_settings

        settings = read_settings([model], inputs, dims=dims, input_shapes=input_shapes, progress=progress)
        session, observed = try_session(model, settings)

    stored = list(storage.iter_faults(model))
    fit, faults = _judge(model, release, stored)
    oldest = fit.loading[0] if fit.loading else None
    judged = release or oldest
    # A missing weight file says nothing about which release the graph needs.
    loads = judged is not None and fit.loads(judged) and not stored
    loads_in = tuple(loading.release for loading in fit.loading if is_measured(loading))
    if session and _speaks_for(session, release):
        faults = [found for found in faults if not _is_disproved(found, session)]
        # An installed release that is known to be too old says nothing about the others.
        if release or session.loads or release_of(session.onnxruntime) in loads_in:
            loads = session.loads
    if weights:
        from onnxtools.analysis.checking import weight_values

        faults += weight_values.iter_faults(model, progress, {found.locations[0] for found in stored})
    doubts = set(iter_load_warnings(model)) if model.warnings else set()
    return CheckResult(
        path=model.path,
        runtime=release.release if release else None,
        loads=loads,
        min_onnxruntime=oldest.release if oldest else None,
        bound=fit.bound(),
        kernels_checked=judged is None or is_measured(judged),
        findings=grouped(found for found in [*observed, *faults] if found.code not in ignored),
        # The findings tell more about each of the loader's doubts.
        warnings=tuple(warning for warning in model.warnings if warning not in doubts),
        loads_in=loads_in,
        session=session,
    )


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    listed = frozenset([codes] if isinstance(codes, str) else codes)
    for code in sorted(listed - CODES.keys()):
        similar = get_close_matches(code.lower(), CODES, 1)
        hint = f"Did you mean {similar[0]}?" if similar else f"The codes are {', '.join(sorted(CODES))}."
        raise OnnxToolsError(f"{code!r} is not the code of a finding. {hint}")
    return listed


def _judge(model: Model, release: RuntimeRelease | None, stored: list[Fault]) -> tuple[Compatibility, list[Fault]]:
    from onnxtools.analysis.checking import validity

    shapes = infer(model)
    bodies = list_bodies(shapes)
    uses = list_uses(model, bodies)
    damaged = any(found.code == "damaged-tensor" for found in stored)
    fit = Compatibility(model, uses, validity.list_faults(shapes, bodies, uses, damaged=damaged))
    faults = [*fit.faults(release or fit.nearest()), *stored]
    judged = release or next(iter(fit.loading), None)
    if judged and not is_measured(judged):
        faults += operators.iter_unmeasured(uses, judged.release)
    if fit.loading and not release:
        faults += fit.regressions()
    return fit, faults


def _speaks_for(session: SessionTrial, release: RuntimeRelease | None) -> bool:
    return release is None or release.release == release_of(session.onnxruntime)


def _is_disproved(found: Fault, session: SessionTrial) -> bool:
    """The runtime's own answer beats a prediction. It may be newer than the tables, or built with other kernels."""
    if found.code == "wrong-values":
        return False  # A run that ends says nothing about its values.
    return CODES[found.code] == "error" and bool(session.runs if found.at_run else session.loads)
