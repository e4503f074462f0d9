"""The step of `quantize`: prepare the model, search for the coarsest result within the budget, and measure it."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnxtools.analysis.comparing.quantization import find_quantizations
from onnxtools.edit.opset.steps import ChangeOpset
from onnxtools.edit.quantize import preparation
from onnxtools.edit.quantize.judging import Budget, Judgement, judge
from onnxtools.edit.quantize.measuring import measure_costs
from onnxtools.edit.quantize.method import Method, percent
from onnxtools.edit.quantize.references import References
from onnxtools.edit.quantize.results import Alternative, Quantization
from onnxtools.edit.quantize.rounding import possible_forms
from onnxtools.edit.quantize.search import Attempt, Search
from onnxtools.edit.quantize.static_method import StaticMethod
from onnxtools.edit.quantize.weight_method import WeightMethod
from onnxtools.edit.quantize.weights import FEWEST_ELEMENTS, find_weights, overridable
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.runtime.target import INSTALLED, TargetUnavailableError
from onnxtools.verify.results import Status, TargetVerdict, Verification
from onnxtools.wording import counted, listing
from onnxtools.worker import WorkerError

ENOUGH_HELD_OUT = 5

FIRST_OPSETS = {"weights": 7, "dynamic": 11, "static": 13}
"""By method: those of a Mul that broadcasts, of DynamicQuantizeLinear, and of a scale for each channel."""


class Quantize(Step):
    name = "quantize"

    def __init__(self, method: str, budget: Budget) -> None:
        self._method_name, self._budget = method, budget
        self._target = INSTALLED
        self._unavailable: str | None = None
        """Why the user's target can't be had. The installed onnxruntime then judges."""

    @property
    def tag(self) -> str:
        return "quantized" if self._method_name == "weights" else f"quantized-{self._method_name}"

    def apply(self, job: Job) -> str:
        self._details: list[str] = []
        self._alternatives: list[Alternative] = []
        _require_float_weights(job)
        self._find_target(job)
        self._references = References(job)
        self._require_rows(job)
        self._float_draft = job.draft.copy()
        self._prepare(job)
        try:
            self._method = self._open_method(job)
        except WorkerError as error:
            raise OnnxToolsError(
                f"{job.original.path}: onnxruntime's quantizer fails on it: {error}. --method weights doesn't use it."
            ) from error
        try:
            self._attempt = self._search(job)
        finally:
            self._method.simulation.close()
        job.draft = self._attempt.draft
        return f"Quantize ({self._method_name}): {self._method.summary(self._attempt.precise)}"

    def _find_target(self, job: Job) -> None:
        """A wrong target is refused ahead of the search."""
        require_runtime(INSTALLED, "quantize")
        try:
            with Runtime(job.settings.target):
                self._target = job.settings.target
        except TargetUnavailableError as error:
            self._unavailable = str(error).rstrip(".")

    def _require_rows(self, job: Job) -> None:
        if self._budget.min_top1 is not None and not self._references.have_rows():
            raise OnnxToolsError(f"{job.original.path}: no float output has scores to rank. Leave out --min-top1.")

    def _prepare(self, job: Job) -> None:
        job.settings.progress("preparing the model", 0, None)
        first_opset = FIRST_OPSETS[self._method_name]
        if job.model().opsets.get("", 0) < first_opset:
            self._details.append(ChangeOpset(first_opset).apply(job))
        if self._method_name == "static" and job.draft.proto.functions:
            job.draft.inline_functions(job.original.path)
            job.warnings.append("the model's functions were inlined, since each call has values of its own to fit")
        if self._method_name == "static":
            preparation.lift_constants(job.draft)
        if self._method_name == "weights":
            preparation.merge_copies(job.draft)
        else:
            preparation.fold_transposes(job.draft)
        preparation.fold_batch_norms(job.draft)

    def _open_method(self, job: Job) -> Method[Any]:
        if self._method_name == "static":
            return StaticMethod(job, self._references)
        return WeightMethod(job, self._references, dynamic=self._method_name == "dynamic")

    def _search(self, job: Job) -> Attempt[Any]:
        """If nothing meets the budget, this is the coarsest result, and `_alternatives` says what could be had."""
        search = Search(self._method, self._budget, functools.partial(self._judge, job), job.settings.progress)
        if found := search.run():
            return found
        for description, precise in self._method.alternatives().items():
            judged = search.attempt(precise).judgement
            self._alternatives.append(Alternative(description, judged.error, judged.tally.top1, judged.file_bytes[1]))
        if self._target != INSTALLED:
            self._warn_if_target_differs(job, max(search.attempts.values(), key=lambda each: each.judgement.error))
        return search.attempt(frozenset())

    def _warn_if_target_differs(self, job: Job, worst: Attempt[Any]) -> None:
        """The search goes by the CPU's arithmetic, so it can't mend what only the target computes wrongly."""
        model = self._references.write(worst.draft, "attempt")
        error = judge(job.original, model, self._references, INSTALLED, self._budget).error
        if worst.judgement.error > error + self._budget.max_error:
            job.warnings.append(
                f"one attempt has an error of {percent(worst.judgement.error)} on the target, and of {percent(error)} "
                "on the installed CPU provider. Quantize without the target, and `onnxtools diff RESULT --layers` "
                "with it names the first node that differs there"
            )

    def _judge(self, job: Job, result: Draft | Model) -> Judgement:
        model = self._references.write(result, "attempt") if isinstance(result, Draft) else result
        return judge(job.original, model, self._references, self._target, self._budget)

    def verify(self, job: Job, saved: Model) -> Verification:
        """The file itself is judged, since another format may have changed its nodes."""
        judged = self._judgement = self._attempt.judgement if self._alternatives else self._judge(job, saved)
        status, reason = self._verdict(judged)
        targets = [TargetVerdict(judged.onnxruntime, judged.provider, True, status, judged.failure)]
        if self._unavailable and status != "mismatch":
            status, reason = "not_verified", self._unavailable
            targets.append(TargetVerdict(job.settings.target.release, judged.provider, True, status, reason))
        return Verification(
            status,
            reason,
            tuple(judged.outputs.values()),
            warnings=tuple(self._iter_warnings()),
            targets=tuple(targets),
            samples=self._references.count,
            worst_sample=judged.worst[1],
        )

    def _verdict(self, judged: Judgement) -> tuple[Status, str | None]:
        if judged.failure:
            return "mismatch", f"onnxruntime {judged.onnxruntime} can't run the result: {judged.failure}"
        if self._alternatives or not judged.meets(self._budget):
            return "mismatch", f"nothing smaller keeps to an error of {self._budget}"
        if not self._references.held_out:
            return "not_verified", "no sample was left to hold out"
        return "passed", None

    def _iter_warnings(self) -> Iterator[str]:
        references = self._references
        if len(references.held_out) < ENOUGH_HELD_OUT:
            yield (
                f"too few samples to tell the error on other inputs: {len(references.held_out)} of "
                f"{counted(references.count, 'different sample')} could be held out. Give 16 or more"
            )
        for output in self._judgement.outputs.values():
            if output.matches is None:
                yield f"output {output.name!r} is not float, so the budget doesn't hold for it: {output.problem}"
        if references.is_random:
            yield "the model draws random numbers, which were held fixed to measure its error"
        if self._judgement.fallback_warning:
            yield self._judgement.fallback_warning
        if defaults := _overridable_weights(self._method.editor):
            yield f"weights that are also inputs stay in float: {listing(defaults, 2)}. {_MAKE_CONSTANT}"

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        judged, precise = self._judgement, self._attempt.precise
        worst_output, worst_sample = judged.worst
        self.quantization = Quantization(
            method=self._method_name,
            max_error=self._budget.max_error,
            min_top1=self._budget.min_top1,
            error=judged.error,
            pooled_error=judged.error if judged.failure else judged.tally.pooled_error or 0.0,
            top1=judged.tally.top1,
            worst_sample=worst_sample,
            worst_output=worst_output,
            samples=self._references.count,
            held_out=len(self._references.held_out),
            weights=tuple(self._method.iter_formats(precise)),
            precise=tuple(self._method.iter_precise(precise)),
            file_bytes=judged.file_bytes,
            alternatives=() if judged.failure else tuple(self._alternatives),
        )
        if result.verification.status != "mismatch":
            self._measure(job, saved)
            if saved.format == "ort" and self._method_name == "weights":
                job.warnings.append("in ORT format the weights are decoded on every run. In .onnx that is done once")
        details = tuple(self._details)
        steps = [replace(step, details=details) if step.step == self.name else step for step in result.steps]
        return replace(result, steps=tuple(steps))

    def _measure(self, job: Job, saved: Model) -> None:
        if self._judgement.emulated:
            job.warnings.append(f"{self._judgement.provider} is emulated here, so latency and memory were not measured")
            return
        # An old release may load the original only as it was converted for that release.
        original = self._references.write(self._float_draft, "float") if self._target.release else job.original
        latency, memory = measure_costs(job, original, saved, self._references, self._target)
        self.quantization = replace(self.quantization, latency_ms=latency, peak_memory_bytes=memory)


_MAKE_CONSTANT = "`onnxtools convert --simplify` makes them constants"


def _overridable_weights(editor: Editor) -> list[str]:
    defaults = (wire for wire in overridable(editor) if wire.constant and wire.constant.size >= FEWEST_ELEMENTS)
    return sorted(wire.name for wire in defaults)


def _require_float_weights(job: Job) -> None:
    label, editor = job.original.path, Editor(job.draft, job.model())
    index = editor.index
    has_quantizer = any(vertex.node.op_type.endswith("QuantizeLinear") for vertex in index.vertices)
    if has_quantizer or find_quantizations(index):
        raise OnnxToolsError(
            f"{label}: it is quantized already, and rounding again would add to its error. Use the float model."
        )
    if job.draft.proto.training_info:
        raise OnnxToolsError(f"{label}: it has training graphs, which can't be quantized. Export it without them.")
    if any(len(possible_forms(weight)) > 1 for weight in find_weights(editor)):
        return
    if _overridable_weights(editor):
        raise OnnxToolsError(f"{label}: its weights are also inputs, which a caller may replace. {_MAKE_CONSTANT}.")
    raise OnnxToolsError(f"{label}: it has no weights to quantize: no float constant would take fewer bytes.")
