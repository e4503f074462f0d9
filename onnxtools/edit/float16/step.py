"""The step of `--float16`."""

import math
from dataclasses import replace

from onnxtools import extras
from onnxtools.analysis.checking.compatibility import find_release, is_measured
from onnxtools.edit.file_formats import installed_release
from onnxtools.edit.float16.constants import MASK, Constants, judge_constants
from onnxtools.edit.float16.float_graph import FloatGraph
from onnxtools.edit.float16.plan import Plan, make_plan
from onnxtools.edit.float16.ranges import MeasuredRun, measure
from onnxtools.edit.float16.retyping import Retyper
from onnxtools.edit.float16.rounding import sensitive_nodes
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Job, Step
from onnxtools.edit.stored_shapes import type_bare_outputs
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError
from onnxtools.shapes.inference import infer
from onnxtools.verify.differences import Tolerance
from onnxtools.verify.results import Verification
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import OLDEST_SUPPORTED_OPSET
from onnxtools.wording import counted, listing
from onnxtools.worker import WorkerError

_LEAST_SQNR_DB = 30.0
_ABOUT_ZERO = 1e-3


class Float16(Step):
    name = "float16"

    def __init__(self, runtime: str | None = None, *, measures: bool = True) -> None:
        """`runtime` is the release that is to load the result. `measures` lets this step run the model."""
        chosen = find_release(runtime) if runtime else installed_release()
        self._release = chosen if chosen and is_measured(chosen) else find_release(kernels.measured_releases()[-1])
        self._measures = measures
        self._details: list[str] = []
        self._faint: dict[str, float] = {}
        """The outputs that were about 0, with their largest magnitude."""

    def apply(self, job: Job) -> str:
        graph = FloatGraph(infer(self._prepared(job)))
        if not graph.floats:
            self.changes_nodes = False
            return "Float16: the model has no float32 tensors"
        constants = judge_constants(graph, job.settings.progress)
        measured = self._measure(graph, job)
        plan = self._plan(graph, constants, measured, job)
        type_bare_outputs(job.draft, graph.shapes)
        retyper = Retyper(job.draft, graph, plan)
        retyper.apply()

        if measured:
            self._faint = _faint_outputs(graph, measured)
        self._describe(graph, plan, measured, job)
        nodes = f"{len(plan.converted):,} of {counted(len(plan.converted) + len(plan.kept), 'node')}"
        summary = f"Float16: converted {nodes} and {counted(len(retyper.stored), 'constant')}"
        return summary if measured else f"{summary}; activations were not measured"

    def _prepared(self, job: Job) -> Model:
        label, model = job.original.path, job.model()
        if job.draft.proto.training_info:
            raise OnnxToolsError(f"{label}: it has training graphs, which can't be converted. Export it without them.")
        if model.opsets.get("", OLDEST_SUPPORTED_OPSET) < OLDEST_SUPPORTED_OPSET:
            raise OnnxToolsError(f"{label}: --float16 needs opset {OLDEST_SUPPORTED_OPSET} or later. Add --opset 11.")
        if "" in model.opsets and not model.functions:
            return model
        if "" not in model.opsets:
            job.draft.proto.opset_import.add(domain="", version=OLDEST_SUPPORTED_OPSET)
        if model.functions:
            job.draft.inline_functions(label)
            job.warnings.append("the model's functions were inlined, since each call has values of its own to fit")
        return job.draft.model()

    def _measure(self, graph: FloatGraph, job: Job) -> MeasuredRun | None:
        cause = "verification is turned off"
        if self._measures:
            try:
                extras.require("onnxruntime", "running the model")
                return measure(graph, job)
            except (extras.MissingExtraError, FeedError, WorkerError) as error:
                cause = str(error).rstrip(".")
        job.warnings.append(f"activations were not measured ({cause}), so some may overflow float16")
        return None

    def _plan(self, graph: FloatGraph, constants: Constants, measured: MeasuredRun | None, job: Job) -> Plan:
        plan = make_plan(graph, constants, measured.ranges if measured else {}, self._release, {})
        if measured is None or not plan.converted:
            return plan
        tolerance = self.tolerance(job.settings.tolerance)
        try:
            sensitive = sensitive_nodes(graph, plan.converted, constants.masked, measured, job, tolerance)
        except WorkerError as error:
            job.warnings.append(f"the rounding could not be tried ({error}), so a GPU may show more error than the CPU")
            return plan
        if not sensitive:
            return plan
        nodes = counted(len(sensitive), "node")
        self._details.append(f"kept {nodes} in float32 whose rounding the outputs can't bear. --atol allows more")
        return make_plan(graph, constants, measured.ranges, self._release, sensitive)

    def _describe(self, graph: FloatGraph, plan: Plan, measured: MeasuredRun | None, job: Job) -> None:
        if measured:
            inputs = "your inputs" if job.settings.given else "generated inputs"
            self._details.insert(0, f"measured the activations on {inputs}")
            if missed := sum(vertex.scope in measured.unreached for vertex in plan.converted):
                job.warnings.append(f"{counted(missed, 'node')} in subgraphs did not run, and could not be measured")
        if plan.clamped:
            masks = listing(wire.name for wire in graph.floats if wire in plan.clamped)
            self._details.append(f"clamped the mask in {masks} to {MASK:g}")
        for vertex, reason in plan.kept.items():
            self._details.append(f"float32: {vertex.label} ({vertex.operator}): {reason}")
        if defaults := [wire.name for wire in graph.floats if wire in graph.defaults]:
            job.warnings.append(
                f"weights that are also inputs stay float32: {listing(defaults, 2)}. --simplify makes them constants"
            )

    def tolerance(self, given: Tolerance) -> Tolerance:
        if given.is_given:
            return given
        return replace(given, least_sqnr_db=_LEAST_SQNR_DB)

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        details = tuple(self._details)
        steps = [replace(step, details=details) if step.step == self.name else step for step in result.steps]
        verdict = self._discounted(result.verification)
        overflows = any(output.max_abs_error == math.inf for output in verdict.outputs)
        if verdict.status == "mismatch" and overflows and not job.settings.given:
            job.warnings.append(
                "the result gives NaN or infinity on generated inputs, which may be far from typical. "
                "Give real ones with --inputs"
            )
        elif verdict.status == "mismatch" and verdict.outputs:
            job.warnings.append(
                "float16's rounding may be more than this model can bear. To judge the result by other means, "
                "save it with a wider --atol; `onnxtools diff --layers` then shows where the error arises"
            )
        return replace(result, steps=tuple(steps), verification=verdict)

    def _discounted(self, verdict: Verification) -> Verification:
        """A detector finds nothing in noise, whether it is ruined or not. Such an output neither passes nor fails."""
        faint = [
            output
            for output in verdict.outputs
            if output.name in self._faint and output.max_abs_error is not None and output.max_abs_error < _ABOUT_ZERO
        ]
        others = [output for output in verdict.outputs if output not in faint]
        if not faint or not all(output.matches for output in others):
            return verdict
        largest = max(self._faint[output.name] for output in faint)
        reason = (
            f"{listing(output.name for output in faint)} is about 0 on these inputs, at most {largest:.2g}, "
            "which proves nothing; give real ones with --inputs"
        )
        if others and verdict.status == "not_verified":
            return verdict
        return replace(verdict, status="passed" if others else "not_verified", reason=reason)


def _faint_outputs(graph: FloatGraph, measured: MeasuredRun) -> dict[str, float]:
    faint = {}
    for wire in graph.index.main.outputs:
        if wire in measured.ranges:
            magnitude = max(map(abs, measured.ranges[wire]))
            if magnitude < _ABOUT_ZERO:
                faint[wire.name] = magnitude
    return faint
