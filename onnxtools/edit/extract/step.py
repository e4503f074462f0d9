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
from onnxtools.edit.extract.leftovers import refuse_leftovers
from onnxtools.edit.extract.test_data import DataSets
from onnxtools.edit.extract.verify import compare_with_whole, iter_finite, try_on_targets
from onnxtools.edit.extract.whole_runs import EndValues, FailedRunError, NoRunError, WholeModel
from onnxtools.edit.results import EditResult, StepSummary
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.inputs.samples import NO_SAMPLES
from onnxtools.model import Model, Value
from onnxtools.operators.facts import shape_text
from onnxtools.rewrite.cutting import Cutter, drop_unused_functions
from onnxtools.rewrite.draft import Draft
from onnxtools.shapes.inference import infer
from onnxtools.verify.random_draws import fixed_copy, random_nodes
from onnxtools.verify.results import Verification
from onnxtools.wording import counted, listing


class Extract(Step):
    name, needs_weights = "extract", False
    _whole: WholeModel
    _real: Draft
    """The whole model with its own weights."""

    def __init__(self, request: CutRequest | None, data_sets: DataSets | None, anonymize_to: str | None) -> None:
        """Without a request, nothing is cut. `anonymize_to` is the result's name, if it is to be anonymized."""
        self._request, self._data_sets, self._anonymize_to = request, data_sets, anonymize_to
        self._summaries: list[StepSummary] = []

    @property
    def tag(self) -> str:
        return "piece"

    def apply(self, job: Job) -> str:
        self._real, self._summaries = job.draft, []
        if self._anonymize_to:
            job.settings.progress("replacing the weights", 0, None)
            job.draft, job.untouched = job.draft.copy(), False
            entries = replace_contents(job.draft)
        if self._request:
            self._cut(job, self._request)
        else:
            self._whole = WholeModel.uncut(job.draft)
            job.draft = job.draft.copy()
            drop_unused_functions(job.draft.proto)
        if self._anonymize_to:
            self._rename(job, entries)
        return self._summaries[0].summary

    def _cut(self, job: Job, request: CutRequest) -> None:
        job.settings.progress("cutting", 0, None)
        shapes = infer(job.model())
        cutter = Cutter(job.draft, shapes.model)
        piece = find_piece(cutter, shapes, request)
        ends = EndTypes(cutter, shapes, piece)
        inputs, outputs = ([ends.types[wire] for wire in side] for side in (ends.inputs, piece.outputs))
        self._whole = WholeModel(job.draft, shapes.model, piece.scope, inputs, outputs)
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
        self._whole.renamed = namer.values
        self._summaries.append(account(model, entries, namer, job.warnings))

    def verify(self, job: Job, saved: Model) -> Verification:
        is_random = bool(random_nodes(saved))
        # The draws of two models are paired by the names of their nodes, which anonymizing changes.
        fix_draws = is_random and not self._anonymize_to
        try:
            runs = self._whole.run(job, job.settings.samples, fix_draws=fix_draws)
        except NoRunError as error:
            if self._anonymize_to and isinstance(error, FailedRunError) and self._run_real(job):
                return Verification("mismatch", f"the original runs, but with random weights {error}")
            if self._data_sets:
                raise OnnxToolsError(f"{job.original.path}: there is no test data to save: {error}.") from error
            return Verification("not_verified", str(error))
        job.warnings += runs.warnings
        piece = fixed_copy(saved, job.scratch / "fixed.onnx", like=[self._whole.model]) if fix_draws else saved
        verdict = compare_with_whole(piece, runs, job.settings, values=fix_draws or not is_random)
        if self._anonymize_to and verdict.status != "mismatch":
            verdict = self._for_random_weights(verdict, runs, job)
        if verdict.status == "mismatch":
            return verdict
        if self._data_sets:
            self._save(self._data_sets, self._runs_to_save(runs, job, fixed_draws=fix_draws), job)
            if is_random:
                job.warnings.append("the piece is random, so a run won't repeat the outputs in the test data")
        return try_on_targets(saved, runs, job.settings, verdict)

    def _run_real(self, job: Job) -> EndValues | None:
        """A model that is to show a bug may fail with any weights."""
        try:
            return self._whole.with_weights_of(self._real).run(job, job.settings.samples)
        except NoRunError:
            return None

    def _for_random_weights(self, verdict: Verification, runs: EndValues, job: Job) -> Verification:
        """No figure here compares with the original, so none is shown."""
        verdict = replace(verdict, outputs=(), samples=0, worst_sample=None)
        if _is_finite(runs):
            return replace(verdict, reason=verdict.reason or "it runs, and its outputs are finite")
        real = self._run_real(job)
        if real and _is_finite(real):
            return replace(verdict, status="mismatch", reason="with random weights, the outputs have NaN or infinity")
        cause = "as the original's do" if real else "and the original can't be tried"
        return replace(verdict, status="not_verified", reason=f"it runs, but its outputs have NaN or infinity, {cause}")

    def _runs_to_save(self, verified: EndValues, job: Job, *, fixed_draws: bool) -> EndValues:
        """Nothing that comes from the user's samples goes with an anonymized model."""
        samples = NO_SAMPLES if self._anonymize_to else job.settings.samples
        if len(samples) == len(job.settings.samples) and not fixed_draws:
            return verified
        try:
            return self._whole.run(job, samples)
        except NoRunError as error:
            cause = "" if samples else "anonymized test data can't come from --inputs, and on generated inputs "
            raise OnnxToolsError(f"{job.original.path}: {cause}{error}. Leave out --test-data.") from error

    def _save(self, data_sets: DataSets, runs: EndValues, job: Job) -> None:
        whole = self._whole
        if others := [value.name for value in whole.outputs if not value.type.HasField("tensor_type")]:
            raise OnnxToolsError(f"{job.original.path}: test data holds only tensors, and {others[0]!r} is not one.")
        for number, run in zip(runs.files, runs, strict=True):
            data_sets.stage(job.outputs, number, run.feeds, run.expected)
        data_sets.remove_earlier(job.outputs)
        first, *later = runs.files
        place = f"each of {len(runs.files):,} folders in {data_sets.folder}" if later else data_sets.data_set(first)
        summary = f"Test data: {counted(len(whole.inputs), 'input')} and {counted(len(whole.outputs), 'output')}"
        origin = ", from generated inputs and not from yours" if self._anonymize_to and job.settings.samples else ""
        self._summaries.append(StepSummary("test-data", f"{summary} in {place}{origin}"))

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        if self._anonymize_to and result.verification.status != "mismatch":
            refuse_leftovers(self._anonymize_to, job.outputs)
        place = [summary.step for summary in result.steps].index(self.name)
        return replace(result, steps=(*result.steps[:place], *self._summaries, *result.steps[place + 1 :]))


def _is_finite(runs: EndValues) -> bool:
    return all(finite.all() for finite in iter_finite(runs))


def _count_nodes(model: Model) -> int:
    return sum(1 for _ in model.graph.iter_nodes())


def _typed(value: Value) -> str:
    assert value.type
    if value.type.kind != "tensor":
        return f"{value.name}: {value.type.kind}"
    return f"{value.name}: {value.type.dtype} {shape_text(value.type.shape)}"
