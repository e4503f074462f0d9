"""What every edit goes through: apply the steps, write the result out of sight, verify it, and only then publish."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Literal

from onnxtools.edit.annotations import Annotations
from onnxtools.edit.file_formats import ExternalData, FromOrt, Saver
from onnxtools.edit.results import EditResult, ShapeChange, StepSummary
from onnxtools.edit.step import Job, Step, TargetFailure
from onnxtools.formats.outputs import OutputFiles, data_path, in_folder, is_stream
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model, Value
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.target import INSTALLED
from onnxtools.sources.opening import copy_of
from onnxtools.sources.source import FileSource
from onnxtools.verify.interface import End, Interface
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import Verification
from onnxtools.verify.settings import Settings
from onnxtools.verify.verification import find_rows, verify_result

_MOST_TRIES = 6


def target_name(
    model: Model,
    steps: Sequence[Step],
    output: str | os.PathLike[str] | None,
    output_dir: str | os.PathLike[str] = ".",
) -> str:
    """`output`, where that names a file. The default is `<stem>.<steps>.onnx`."""
    tags = [step.tag for step in steps if step.tag]
    # Without a tag, the default for model.ort would replace the model.onnx that it was made from.
    default = ".".join([model._source.stem, *(tags or ["converted"]), "onnx"])
    return in_folder(output, default, output_dir)


def run_steps(
    original: Model,
    steps: Sequence[Step],
    target: str,
    settings: Settings,
    *,
    verify: bool | None,
    external_data: ExternalData = None,
) -> EditResult:
    """`verify=None` verifies if a step changes nodes. After a mismatch, or doubt, nothing is written.

    The target's extension picks its format. `external_data=None` gives it a weight file if the original has one.
    """
    others = [model for step in steps for model in step.reads]
    saver = Saver([original, *others], target, external_data)
    if all(step.needs_weights for step in steps):
        require_weights(original)
    if original.format == "ort":
        steps = [FromOrt(), *steps]

    for tries_left in reversed(range(_MOST_TRIES)):
        with OutputFiles([original, *others, *settings.files]) as outputs:
            path = outputs.stage(target, "model")
            if saver.external:
                outputs.stage_weights(target)
            scratch = path.parent.with_name("scratch")
            scratch.mkdir()
            job = Job(original, Draft.of(original), settings, outputs, scratch, untouched=original.format == "onnx")
            saved, result = _attempt(job, steps, saver, path, verify)
            if _may_be_saved(result.verification, steps):
                outputs.publish()
                return replace(
                    result,
                    path=Path(target),
                    data_path=data_path(Path(target)) if saved.external_files else None,
                    _saved=copy_of(path, target) if is_stream(target) else FileSource(target),
                )
            if not (tries_left and _mend(job, steps, saved, result.verification)):
                break
    return result


def _attempt(
    job: Job, steps: Sequence[Step], saver: Saver, path: Path, verify: bool | None
) -> tuple[Model, EditResult]:
    """Apply the steps, write the result to `path` and verify it."""
    notes = Annotations.of(job.original)
    summaries = []
    for step in steps:
        summaries.append(StepSummary(step.name, step.apply(job)))
        job.untouched = False

    saved = saver.save(job, path)
    if summary := saver.summary(saved):
        summaries.append(StepSummary("format", summary))
    for step in steps:
        step.confirm(job, saved)
    changed = saver.rewrites_nodes or any(step.changes_nodes for step in steps)
    result = EditResult(
        path=None,
        data_path=None,
        batch=None,
        changes=tuple(_iter_changes(job.original, saved, _interface(steps))),
        repairs=(),
        simplification=None,
        shapes=None,
        verification=_verify(job, steps, saved, verify, changed=changed),
        warnings=(),
        steps=tuple(summaries),
    )
    job.warnings += (*job.settings.samples.warnings, *result.verification.warnings)
    job.warnings += notes.iter_warnings(saved)
    for step in steps:
        result = step.report(result, job, saved)
    return saved, replace(result, warnings=tuple(dict.fromkeys(job.warnings)))


def _may_be_saved(verdict: Verification, steps: Sequence[Step]) -> bool:
    is_unproven = verdict.inconclusive and any(step.needs_proof for step in steps)
    return verdict.status != "mismatch" and not is_unproven


def _mend(job: Job, steps: Sequence[Step], saved: Model, verdict: Verification) -> bool:
    """Whether a step knows how to avoid the failure on a target. The last one is asked first."""
    failed = next((target for target in verdict.targets if target.status == "mismatch"), None)
    if failed is None:
        return False
    failure = TargetFailure(failed, saved, verdict._failing_node)
    return any(step.mend(job, failure) for step in reversed(steps))


def _verify(job: Job, steps: Sequence[Step], saved: Model, verify: bool | None, *, changed: bool) -> Verification:
    if verify is None:
        asked = bool(job.settings.samples) or job.settings.tolerance.is_given or job.settings.target != INSTALLED
        verify = changed or asked
    if not verify:
        return Verification("not_verified", "verification is turned off" if changed else "no node was changed")

    interface = _interface(steps)
    as_original = interface.with_original_inputs(saved)
    reference, rows = Reference(job.original), None
    for step in steps:
        job.settings = replace(job.settings, tolerance=step.tolerance(job.settings.tolerance))
        reference = step.reference(job, saved) or reference
        rows = step.rows(job, as_original) or rows
    for step in steps:
        if verdict := step.verify(job, saved):
            return verdict
    verdict = verify_result(reference, saved, rows or find_rows(reference.model, as_original), job.settings, interface)
    if verdict.runs and _may_be_saved(verdict, steps):
        for further in (each for step in steps for each in step.verify_further(job, saved, interface)):
            runs = (*verdict.runs, *(run for run in further.runs if run not in verdict.runs))
            if further.status == "mismatch":
                return replace(further, runs=runs)
            verdict = replace(verdict, runs=runs)
    return verdict


def _interface(steps: Sequence[Step]) -> Interface:
    return reduce(Interface.then, (step.interface() for step in steps), Interface())


def _iter_changes(before: Model, after: Model, interface: Interface) -> Iterator[ShapeChange]:
    yield from _changed_shapes("input", before.graph.inputs, after.graph.inputs, interface.inputs)
    yield from _changed_shapes("output", before.graph.outputs, after.graph.outputs, interface.outputs)


def _changed_shapes(
    role: Literal["input", "output"], old: Sequence[Value], new: Sequence[Value], ends: Mapping[str, End]
) -> Iterator[ShapeChange]:
    shapes = {value.name: value.type.shape if value.type else None for value in new}
    for value in old:
        shape = value.type.shape if value.type else None
        name = ends.get(value.name, End(value.name)).name
        if shapes.get(name, shape) != shape:
            yield ShapeChange(name, role, shape, shapes[name])
