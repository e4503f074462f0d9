"""The step of `extract`.

To anonymize a piece, the whole model gets random weights first, and the cut comes next. So the piece can still be
verified against the whole, with no weight file, and no real activation gets into its test data.
"""

from dataclasses import replace

from onnxtools.edit.anonymize.learned_values import TreatedTensor, replace_contents
from onnxtools.edit.anonymize.naming import Namer
from onnxtools.edit.anonymize.standard_names import require_known_names
from onnxtools.edit.anonymize.summary import account
from onnxtools.edit.extract.boundary import CutRequest, find_piece
from onnxtools.edit.extract.end_types import EndTypes
from onnxtools.edit.extract.test_data import SavedRun
from onnxtools.edit.extract.verify import EndValues, FailedRunError, NoRunError, PieceVerifier, judge
from onnxtools.edit.results import EditResult, StepSummary
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.graph.index import graph_index
from onnxtools.model import Model, Value
from onnxtools.operators.facts import shape_text
from onnxtools.rewrite.cutting import Cutter, drop_unused_functions
from onnxtools.rewrite.draft import Draft
from onnxtools.shapes.inference import infer
from onnxtools.verify.results import Verification
from onnxtools.wording import counted, listing


class Extract(Step):
    name, needs_weights = "extract", False
    _trial: PieceVerifier
    _real: Draft
    """The whole model with its own weights."""

    def __init__(self, request: CutRequest | None, saved_run: SavedRun | None, *, anonymize: bool) -> None:
        """Without a request, nothing is cut."""
        self._request, self._saved_run, self._anonymize = request, saved_run, anonymize
        self._summaries: list[StepSummary] = []

    @property
    def tag(self) -> str:
        return "piece"

    def apply(self, job: Job) -> str:
        self._real = job.draft
        if self._anonymize:
            job.settings.progress("replacing the weights", 0, None)
            job.draft, job.untouched = job.draft.copy(), False
            entries = replace_contents(job.draft)
        if self._request:
            self._cut(job, self._request)
        else:
            self._trial = PieceVerifier.of_all(job.draft)
            job.draft = job.draft.copy()
            drop_unused_functions(job.draft.proto)
        if self._anonymize:
            self._rename(job, entries)
        return self._summaries[0].summary

    def _cut(self, job: Job, request: CutRequest) -> None:
        job.settings.progress("cutting", 0, None)
        shapes = infer(job.model())
        cutter = Cutter(job.draft, shapes.model)
        piece = find_piece(cutter, shapes, request)
        ends = EndTypes(cutter, shapes, piece)
        inputs, outputs = ([ends.types[wire] for wire in side] for side in (ends.inputs, piece.outputs))
        self._trial = PieceVerifier(job.draft, shapes.model, piece.scope, inputs, outputs)
        job.draft = cutter.cut(
            piece.vertices, piece.outputs, inputs=ends.inputs, constants=ends.folded, types=ends.types
        )
        job.warnings += (*piece.warnings, *ends.warnings())

        model = job.draft.model()
        require_weights(model)
        details = [f"input {_typed(value)}" for value in model.graph.inputs]
        details += (f"output {_typed(value)}" for value in model.graph.outputs)
        if ends.folded:
            details.append(f"stored, since they never change: {listing(wire.name for wire in ends.folded)}")
        nodes = f"{_count_nodes(model):,} of {counted(_count_nodes(shapes.model), 'node')}"
        place = f" from {piece.scope.path}" if piece.scope.path else ""
        summary = f"Extracted {nodes}{place}, with {counted(len(piece.weights), 'initializer')}"
        self._summaries.append(StepSummary("extract", summary, tuple(details)))

    def _rename(self, job: Job, entries: list[TreatedTensor]) -> None:
        model, namer = job.draft.model(), Namer()
        require_known_names(model)
        namer.rename(job.draft)
        self._trial.renamed = namer.values
        self._summaries.append(account(model, entries, namer, job.warnings))
        if self._saved_run and job.settings.given:
            job.warnings.append("the test data come from your --inputs, which are not anonymized")

    def verify(self, job: Job, saved: Model) -> Verification:
        try:
            run = self._trial.run_whole(job)
        except NoRunError as error:
            if self._anonymize and isinstance(error, FailedRunError) and self._run_real(job):
                return Verification("mismatch", f"the original runs, but with random weights {error}")
            if self._saved_run:
                raise OnnxToolsError(f"{job.original.path}: there is no test data to save: {error}.") from error
            return Verification("not_verified", str(error))
        verdict = judge(saved, run, job)
        if self._anonymize and verdict.status != "mismatch":
            verdict = self._for_random_weights(verdict, run, job)
        if verdict.status != "mismatch":
            self._save(run, job)
        return verdict

    def _run_real(self, job: Job) -> EndValues | None:
        """A model that is to show a bug may fail with any weights."""
        model = self._real.model()
        scopes = zip(graph_index(self._trial.model).scopes.values(), graph_index(model).scopes.values(), strict=False)
        scope = next(real for random, real in scopes if random is self._trial.scope)
        try:
            return replace(self._trial, whole=self._real, model=model, scope=scope).run_whole(job)
        except NoRunError:
            return None

    def _for_random_weights(self, verdict: Verification, run: EndValues, job: Job) -> Verification:
        """No figure here compares with the original, so none is shown."""
        if run.is_finite:
            reason = "it runs, and its outputs are finite" if verdict.status == "passed" else verdict.reason
            return replace(verdict, reason=reason, outputs=())
        real = self._run_real(job)
        if real and real.is_finite:
            return Verification("mismatch", "with random weights, the outputs have NaN or infinity", (), verdict.runs)
        cause = "as the original's do" if real else "and the original can't be tried"
        return Verification("not_verified", f"it runs, but its outputs have NaN or infinity, {cause}", (), verdict.runs)

    def _save(self, run: EndValues, job: Job) -> None:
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
