"""The step of `--float16`."""

import math
from dataclasses import replace

from onnxtools import extras
from onnxtools.analysis.checking.compatibility import is_measured
from onnxtools.edit.file_formats import installed_release
from onnxtools.edit.float16.constants import read_constants
from onnxtools.edit.float16.float_graph import FloatGraph
from onnxtools.edit.float16.masks import CLAMP
from onnxtools.edit.float16.mending import FaultyPatterns
from onnxtools.edit.float16.plan import Plan, make_plan
from onnxtools.edit.float16.ranges import measure, out_of_range
from onnxtools.edit.float16.retyping import Retyper
from onnxtools.edit.float16.rounding import sensitive_nodes
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Job, Step, TargetFailure
from onnxtools.edit.stored_shapes import type_bare_outputs
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.runtime.feeds import FeedError
from onnxtools.runtime.session import Runtime, require_runtime
from onnxtools.runtime.target import INSTALLED
from onnxtools.shapes.inference import infer
from onnxtools.verify.differences import Tolerance
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import OLDEST_SUPPORTED_OPSET, find_release
from onnxtools.wording import counted, listing
from onnxtools.worker import WorkerError

LEAST_SQNR_DB = 30.0


class Float16(Step):
    name = "float16"

    def __init__(self, runtime: str | None = None, *, measures: bool = True) -> None:
        """`runtime` is the release that is to load the result. `measures` lets this step run the model."""
        chosen = find_release(runtime) if runtime else installed_release()
        self._release = chosen if chosen and is_measured(chosen) else find_release(kernels.measured_releases()[-1])
        self._measures = measures
        self._details: list[str] = []
        self._faulty = FaultyPatterns()
        self._plan: Plan | None = None

    def apply(self, job: Job) -> str:
        self._details = []
        graph = FloatGraph(infer(self._prepared(job)))
        if not graph.floats:
            self.changes_nodes = False
            return "Float16: the model has no float32 tensors"
        plan = make_plan(graph, read_constants(graph, job.settings.progress), self._release)
        plan = plan.keeping(self._faulty.nodes(plan))
        measured = self._measured(plan, job) if plan.converted else plan
        plan = self._plan = measured or plan
        self.needs_proof = bool(plan.converted)
        type_bare_outputs(job.draft, graph.shapes)
        retyper = Retyper(job.draft, plan)
        retyper.apply()

        self._describe(plan, retyper, job)
        nodes = f"{len(plan.converted):,} of {counted(len(plan.converted) + len(plan.kept), 'node')}"
        summary = f"Float16: converted {nodes} and {counted(len(retyper.stored), 'constant')}"
        return summary if measured else f"{summary}; activations were not measured"

    def mend(self, job: Job, failure: TargetFailure) -> bool:
        return self._plan is not None and self._faulty.learn(self._plan, failure)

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

    def _measured(self, plan: Plan, job: Job) -> Plan | None:
        """The plan without the nodes that runs speak against. None if the model can't be run."""
        cause = "verification is turned off"
        if self._measures:
            try:
                require_runtime(INSTALLED, "running the model")
                with Runtime() as runtime:
                    return self._fit(runtime, plan, job)
            except (extras.MissingExtraError, FeedError, WorkerError) as error:
                cause = str(error).rstrip(".")
        job.warnings.append(f"activations were not measured ({cause}), so some may overflow float16")
        return None

    def _fit(self, runtime: Runtime, plan: Plan, job: Job) -> Plan:
        measured = measure(runtime, plan, job)
        samples = len(job.settings.samples)
        inputs = f"your {counted(samples, 'sample')}" if samples else "generated inputs"
        self._details.append(f"measured the activations on {inputs}")
        plan = plan.keeping(out_of_range(plan, measured.ranges))
        if missed := sum(vertex.scope in measured.unreached for vertex in plan.converted):
            job.warnings.append(f"{counted(missed, 'node')} in subgraphs did not run, and could not be measured")
        try:
            sensitive = sensitive_nodes(runtime, plan, measured.inputs, job, self.tolerance(job.settings.tolerance))
        except WorkerError as error:
            job.warnings.append(f"the rounding could not be tried ({error}), so a GPU may show more error than the CPU")
            return plan
        if sensitive:
            nodes = counted(len(sensitive), "node")
            self._details.append(f"kept {nodes} in float32, whose rounding changes an output. --atol allows more")
        return plan.keeping(sensitive)

    def _describe(self, plan: Plan, retyper: Retyper, job: Job) -> None:
        graph = plan.graph
        if retyper.clamped:
            self._details.append(f"clamped the mask {listing(wire.name for wire in retyper.clamped)} to {-CLAMP:g}")
        if not plan.layers.nodes:
            job.warnings.append("the model has no layer with stored weights, so nothing is known to be safe in float16")
        for vertex, reason in plan.kept.items():
            own_reason = reason.replace(f"the result of {vertex.label} ", "its result ")
            self._details.append(f"float32: {vertex.label} ({vertex.operator}): {own_reason}")
        if defaults := [wire.name for wire in graph.floats if wire in graph.defaults]:
            job.warnings.append(
                f"weights that are also inputs stay float32: {listing(defaults, 2)}. --simplify makes them constants"
            )

    def tolerance(self, given: Tolerance) -> Tolerance:
        if given.is_given:
            return given
        return replace(given, least_sqnr_db=LEAST_SQNR_DB)

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        details = tuple(self._details)
        steps = [replace(step, details=details) if step.step == self.name else step for step in result.steps]
        verdict = result.verification
        overflows = any(output.max_abs_error == math.inf for output in verdict.outputs)
        if verdict.status == "mismatch" and overflows and not job.settings.given:
            job.warnings.append(
                "the result gives NaN or infinity on generated inputs, which may be far from typical. "
                "Give real ones with --inputs"
            )
        elif verdict.status == "mismatch" and verdict.outputs:
            job.warnings.append(
                "float16 may be too coarse for this model. To judge the result by other means, "
                "save it with a wider --atol; `onnxtools diff --layers` then shows where the error arises"
            )
        return replace(result, steps=tuple(steps))
