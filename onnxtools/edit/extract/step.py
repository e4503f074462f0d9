"""The step of `extract`.

To anonymize a piece, the whole model gets random weights first, and the cut comes next. So the piece can still be
verified against the whole, with no weight file, and no real activation gets into its test data.
"""

from dataclasses import replace

from onnxtools.edit.extract.boundary import Request, find_piece
from onnxtools.edit.extract.cutting import Cutter
from onnxtools.edit.extract.saved_run import SavedRun
from onnxtools.edit.extract.trial import NoRunError, Run, Trial, judge
from onnxtools.edit.results import EditResult, StepSummary
from onnxtools.edit.step import Job, Step
from onnxtools.edit.wording import counted, listing
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model, Value
from onnxtools.operators.facts import shape_text
from onnxtools.runtime.results import Verification
from onnxtools.shapes.inference import infer


class Extract(Step):
    name, needs_weights = "extract", False
    _trial: Trial

    def __init__(self, request: Request, saved_run: SavedRun | None) -> None:
        self._request, self._saved_run = request, saved_run
        self._summaries: list[StepSummary] = []

    @property
    def tag(self) -> str:
        return "piece"

    def apply(self, job: Job) -> str:
        self._cut(job)
        return self._summaries[0].summary

    def _cut(self, job: Job) -> None:
        job.settings.progress("cutting", 0, None)
        shapes = infer(job.model())
        piece = find_piece(shapes, self._request)
        cutter = Cutter(job.draft, shapes, piece)
        inputs, outputs = ([cutter.types[wire] for wire in side] for side in (cutter.inputs, piece.outputs))
        self._trial = Trial(job.draft, shapes.model, piece.scope, inputs, outputs)
        job.draft = cutter.draft()
        job.warnings += (*piece.warnings, *cutter.warnings())

        model = job.draft.model()
        require_weights(model)
        details = [f"input {_typed(value)}" for value in model.graph.inputs]
        details += (f"output {_typed(value)}" for value in model.graph.outputs)
        if cutter.folded:
            details.append(f"stored, since they never change: {listing(wire.name for wire in cutter.folded)}")
        nodes = f"{_count_nodes(model):,} of {counted(_count_nodes(shapes.model), 'node')}"
        place = f" from {piece.scope.path}" if piece.scope.path else ""
        summary = f"Extracted {nodes}{place}, with {counted(len(piece.weights), 'initializer')}"
        self._summaries.append(StepSummary("extract", summary, tuple(details)))

    def verify(self, job: Job, saved: Model) -> Verification:
        try:
            run = self._trial.run_whole(job)
        except NoRunError as error:
            if self._saved_run:
                raise OnnxToolsError(f"{job.original.path}: there is no test data to save: {error}.") from error
            return Verification("not_verified", str(error))
        self._save(run, job)
        return judge(saved, run, job)

    def _save(self, run: Run, job: Job) -> None:
        if self._saved_run is None:
            return
        if others := [value.name for value in self._trial.outputs if not value.type.HasField("tensor_type")]:
            raise OnnxToolsError(f"{job.original.path}: test data holds only tensors, and {others[0]!r} is none.")
        self._saved_run.stage(job.outputs, run.inputs, run.outputs)
        files = f"{counted(len(run.inputs), 'input')} and {counted(len(run.outputs), 'output')}"
        self._summaries.append(StepSummary("test-data", f"Test data: {files} in {self._saved_run.folder}"))

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        place = [summary.step for summary in result.steps].index(self.name)
        return replace(result, steps=(*result.steps[:place], *self._summaries, *result.steps[place + 1 :]))


def _count_nodes(model: Model) -> int:
    return sum(1 for _ in model.graph.iter_nodes())


def _typed(value: Value) -> str:
    assert value.type
    if value.type.kind != "tensor":
        return f"{value.name}: {value.type.kind}"
    return f"{value.name}: {value.type.dtype} {shape_text(value.type.shape)}"
