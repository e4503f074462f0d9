"""`check`: every part of the check, and the verdict."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from onnxtools.analysis.checking import contradictions, operators, storage, structure
from onnxtools.analysis.checking.findings import CODES, CheckResult, Fault, grouped
from onnxtools.analysis.checking.fit import Fit, find_release, is_measured
from onnxtools.analysis.checking.uses import Use, list_bodies, list_uses
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.load_warnings import iter_load_warnings
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import ModelShapes


@checked
def check(
    model: ModelSource,
    *,
    runtime: str | None = None,
    weights: bool = False,
    ignore: Iterable[str] = (),
    progress: Progress | None = None,
) -> CheckResult:
    """Tell whether a model is valid, and whether ONNX Runtime loads it on the CPU. No onnxruntime is needed.

    `runtime` is a release such as "1.16"; without it, the findings are those that no release gets past. `weights`
    also reads every weight, calling `progress(step, done, total)` with bytes. `ignore` lists codes to leave out.
    """
    ignored = known_codes(ignore)
    release = None if runtime is None else find_release(runtime)
    model = as_model(model)
    shapes = infer(model)
    stored = list(storage.iter_faults(model))
    invalid, uses = _validity(shapes, damaged=any(each.code == "damaged-tensor" for each in stored))
    fit = Fit(model, uses)
    faults = [*fit.faults(release or fit.nearest()), *invalid, *stored]
    # A missing weight file says nothing about which release the graph needs.
    oldest = fit.loading[0] if fit.loading and not any(map(_stops_loading, invalid)) else None
    judged = release or oldest
    if judged and not is_measured(judged):
        faults += operators.iter_unmeasured(uses, judged.release)
    if oldest and not release:
        faults += fit.regressions()
    if weights:
        from onnxtools.analysis.checking import values

        faults += values.iter_faults(model, progress, {each.locations[0] for each in stored})
    doubts = set(iter_load_warnings(model)) if model.warnings else set()
    return CheckResult(
        path=model.path,
        runtime=release.release if release else None,
        loads=judged is not None and fit.loads(judged) and not stored and not any(map(_stops_loading, invalid)),
        min_onnxruntime=oldest.release if oldest else None,
        bound=fit.bound() if oldest else (),
        kernels_checked=judged is None or is_measured(judged),
        findings=grouped(each for each in faults if each.code not in ignored),
        # The findings tell more about each of the loader's doubts.
        warnings=tuple(each for each in model.warnings if each not in doubts),
    )


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    listed = frozenset([codes] if isinstance(codes, str) else codes)
    for code in sorted(listed - CODES.keys()):
        similar = get_close_matches(code.lower(), CODES, 1)
        hint = f"Did you mean {similar[0]}?" if similar else f"The codes are {', '.join(sorted(CODES))}."
        raise OnnxToolsError(f"{code!r} is not the code of a finding. {hint}")
    return listed


def _validity(shapes: ModelShapes, *, damaged: bool) -> tuple[list[Fault], list[Use]]:
    model = shapes.model
    faults = list(structure.iter_faults(model))
    if model.format == "onnx":
        from onnxtools.analysis.checking import conformance

        wired = all(each.code == "unused-initializer" for each in faults)
        faults += conformance.iter_faults(model, whole=wired, damaged=damaged)
    bodies = list_bodies(shapes)
    uses = list_uses(model, bodies)
    faults += operators.iter_faults(model, bodies, uses)
    # A malformed node also upsets the shape pass, which has nothing to add about it.
    malformed = {location for each in faults if CODES[each.code] == "error" for location in each.locations}
    faults += (each for each in contradictions.iter_faults(shapes, bodies) if each.locations[0] not in malformed)
    return faults, uses


def _stops_loading(each: Fault) -> bool:
    # The runtime doesn't compare a Reshape's target with its input until it runs the node.
    return CODES[each.code] == "error" and (each.code, each.kind) != ("shape-conflict", "Reshape")
