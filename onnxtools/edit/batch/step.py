"""Changing a model's batch."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx

from onnxtools.edit.batch.applying import apply_fixes
from onnxtools.edit.batch.fixes import Renumber
from onnxtools.edit.batch.layout import PROBE, holds_batch
from onnxtools.edit.batch.obstacles import Obstacle
from onnxtools.edit.batch.plan import UNNAMED, BatchPlan, plan_batch
from onnxtools.edit.results import EditResult, Repair
from onnxtools.edit.step import Job, Step
from onnxtools.edit.stored_shapes import forget_inner_shapes, write_inner_shapes
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.batch_axes import BatchAxes, find_batch, is_nameless
from onnxtools.model import Dim, Model, Node, node_label
from onnxtools.operators.facts import Extent, Fact, shape_text
from onnxtools.rewrite.dims import iter_dims, set_dim
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.runtime.feeds import feed_shapes
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import ModelShapes
from onnxtools.symbolic.formulas import Formula, names, symbol
from onnxtools.verify.model_pair import Rows
from onnxtools.verify.results import Verification
from onnxtools.verify.verdict import MIXED, interleaving_warning
from onnxtools.verify.verification import dynamic_sizes
from onnxtools.wording import counted

_LARGEST_BATCH = (1 << 31) - 1
_MOST_LISTED = 4
_OTHER_AXIS = "If the batch is not on the first axis, name its axis with --batch-axis"


@dataclass(frozen=True, slots=True)
class BatchChange:
    axes: dict[str, int]
    """The batch axis of each input that has one."""
    old: int | None
    """The one batch at which the original runs. None if it runs at any."""
    repairs: tuple[Repair, ...]
    warnings: tuple[str, ...]
    mixing: tuple[Obstacle, ...]
    """The nodes that seem to mix the rows."""
    guessed: bool
    """Whether nothing said which axis is the batch."""
    fallback: Mapping[str, int] | None
    """Where the batch may be instead, if the rows turn out to be mixed."""


class ChangeBatch(Step):
    name = "batch"
    _change: BatchChange

    def __init__(self, batch: int | str, batch_axes: Mapping[str, int] | None = None) -> None:
        if not (batch.isidentifier() if isinstance(batch, str) else 0 < batch <= _LARGEST_BATCH):
            raise OnnxToolsError(
                f"the batch can't be {batch!r}. Give a size from 1 up, or a name such as N to make it dynamic."
            )
        self._batch, self._named_axes = batch, batch_axes or {}

    @property
    def tag(self) -> str:
        return f"batch-{self._batch}"

    def apply(self, job: Job) -> str:
        job.settings.progress("changing the batch", 0, None)
        self._change = change_batch(job.draft, job.model(), self._batch, self._named_axes)
        job.warnings += self._change.warnings
        # Fixing a batch that was dynamic, or keeping the old one, changes no node.
        self.needs_proof = self._change.old not in (None, self._batch)
        repaired = len({repair.node for repair in self._change.repairs})
        if not repaired:
            return f"Batch {self._batch}: no node needed repair"
        return f"Batch {self._batch}: repaired {counted(repaired, 'node')}"

    def rows(self, job: Job, saved: Model) -> Rows:
        change, settings = self._change, job.settings
        shapes = {value.name: value.type.shape for value in saved.graph.inputs if value.type and value.type.shape}
        stated = {**settings.input_shapes, **feed_shapes(settings.given)}
        rows = Rows(change.axes, change.old, suspect=bool(change.mixing), doubtful=bool(change.fallback))
        asked = []
        for name, axis in change.axes.items():
            dim = shapes[name][axis]
            if isinstance(dim, int) and dim > 0:
                return replace(rows, new=(dim,))
            if name in stated:
                asked.append(stated[name][axis])
            elif isinstance(dim, str) and dim in settings.dims:
                asked.append(settings.dims[dim])
        return replace(rows, new=dynamic_sizes(change.old or 1, asked[:1]))

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        result = replace(result, batch=self._batch, repairs=self._change.repairs)
        verdict = result.verification
        suspects = self._change.mixing
        is_confirmed = any(warning.startswith(MIXED) for warning in verdict.warnings)
        if is_confirmed and (fallback := self._change.fallback):
            self.needs_proof = True
            reason = f"the model mixes its inputs along the first axis, as it would a sequence. {_name_it(fallback)}"
            return replace(result, verification=_in_doubt(verdict, reason))
        agrees = verdict.status != "mismatch" and bool(verdict.runs) and not verdict.inconclusive
        if verdict.status == "passed" and not is_confirmed and not verdict.reason:
            # Runs that show every output clear the others, such as a sort that is undone later.
            suspects = tuple(suspect for suspect in suspects if suspect.merges)
        if not suspects:
            return result

        remedy = f". {_OTHER_AXIS}" if self._change.guessed else ""
        job.warnings.append(f"the rows may be mixed at {suspects[0].reason}{remedy}")
        # A dynamic original mixes them just as the result does, and the user's tolerance accepts some mixing.
        if agrees and self.needs_proof and not job.settings.tolerance.is_given:
            reason = f"the runs agree, but on other inputs {node_label(suspects[0].node)} may mix the rows"
            return replace(result, verification=_in_doubt(verdict, reason))
        return result


def _in_doubt(verdict: Verification, reason: str) -> Verification:
    return replace(verdict, status="not_verified", reason=reason, inconclusive=True)


def _name_it(fallback: Mapping[str, int]) -> str:
    return f"Name the batch's axis: {_axis_flags(fallback)}, or {_axis_flags(dict.fromkeys(fallback, 0))}"


def change_batch(draft: Draft, model: Model, batch: int | str, named_axes: Mapping[str, int]) -> BatchChange:
    """`model` is the draft as it is now."""
    found = find_batch(model, named_axes)
    if found is None:
        raise OnnxToolsError(
            f"{model.path}: no input has a stated axis, so there is no batch to change. "
            "If a rank is missing, store it first with --shape --input-shape."
        )
    if found.rival:
        raise _ambiguous(model, found, found.rival)
    if found.is_sequence and found.fallback:
        cause = f"the first axis is named {found.dim!r}, so it isn't clear which axis is the batch"
        raise OnnxToolsError(f"{model.path}: {cause}. {_name_it(found.fallback)}.")
    plan = plan_batch(draft, model, found, batch)
    warnings = []
    if model.functions and _needs_inlining(plan, model):
        draft.inline_functions(model.path)
        warnings.append("the model's functions were inlined, since the batch had to be followed through them")
        model = draft.model()
        plan = plan_batch(draft, model, found, batch)
    if plan.failure:
        raise _unrepairable(model, found, plan.failure.reason)
    if node := _fixed_in_function(plan, model):
        raise _unrepairable(model, found, f"{node_label(node)}: it is in a function that can't be inlined")
    if isinstance(batch, str) and batch != found.dim:
        _require_unused(batch, model, plan.axes)
    _set_inputs(draft, found, plan, batch)
    repairs = apply_fixes(Editor(draft, model), plan, batch)
    shapes = _refresh_shapes(draft, model, found, plan, batch)
    warnings += _doubts(plan, shapes)
    old = None
    if isinstance(found.dim, int) and found.dim > 0:
        old = found.dim
    elif repairs:
        old = plan.baked
    # Dynamic quantization mixes the rows of a real batch.
    is_quantized = any(obstacle.node.op_type.startswith("DynamicQuantize") for obstacle in plan.mixing)
    fallback = None if is_quantized else found.fallback
    return BatchChange(dict(plan.axes), old, repairs, tuple(warnings), plan.mixing, found.guessed, fallback)


def _needs_inlining(plan: BatchPlan, model: Model) -> bool:
    """A function's body serves calls of different shapes, and hides where its results come from."""
    renumbers = any(isinstance(fix, Renumber) for fixes in plan.fixes.values() for fix in fixes)
    return bool(plan.failure) or renumbers or _fixed_in_function(plan, model) is not None


def _fixed_in_function(plan: BatchPlan, model: Model) -> Node | None:
    outside = set(model.graph.iter_nodes())
    return next((node for node, _ in plan.fixes if node not in outside), None)


def _ambiguous(model: Model, found: BatchAxes, rival: Mapping[str, int]) -> OnnxToolsError:
    shapes = {value.name: value.type.shape for value in model.graph.inputs if value.type}
    listed = ", ".join(f"{name!r} {shape_text(shapes[name])}" for name in list(rival)[:_MOST_LISTED])
    first = dict.fromkeys(list(found.likeliest)[:1], 0)
    return OnnxToolsError(
        f"{model.path}: the inputs' first axes disagree, so it isn't clear which axis is the batch: {listed}. "
        f"Name it: {_axis_flags(rival)}, or {_axis_flags(first)}."
    )


def _axis_flags(axes: Mapping[str, int]) -> str:
    pairs = [shlex.quote(f"{name}={axis}") for name, axis in axes.items()]
    return " ".join(f"--batch-axis {pair}" for pair in pairs[:_MOST_LISTED])


def _unrepairable(model: Model, found: BatchAxes, reason: str) -> OnnxToolsError:
    remedy = "Export the model again with a dynamic batch."
    if found.guessed:
        remedy += f" {_OTHER_AXIS}."
    return OnnxToolsError(f"{model.path}: can't change the batch at {reason.rstrip('.')}. {remedy}")


def _require_unused(name: str, model: Model, batch_axes: Mapping[str, int]) -> None:
    for value in model.graph.inputs:
        shape = value.type.shape if value.type else None
        for axis, dim in enumerate(shape or ()):
            if dim == name and axis != batch_axes.get(value.name):
                raise OnnxToolsError(
                    f"{model.path}: {name!r} names axis {axis} of {value.name!r}. Choose another name."
                )


def _set_inputs(draft: Draft, found: BatchAxes, plan: BatchPlan, batch: int | str) -> None:
    for proto in draft.proto.graph.input:
        for axis, stored in enumerate(iter_dims(proto.type)):
            named = isinstance(found.dim, str) and stored.dim_param == found.dim
            if named or (axis == plan.axes.get(proto.name) and not _stays_open(stored, axis, plan)):
                set_dim(stored, batch)


def _stays_open(dim: onnx.TensorShapeProto.Dimension, axis: int, plan: BatchPlan) -> bool:
    """Recurrent state that takes any size on a later axis is left as it is declared."""
    open_ended = dim.dim_value <= 0 and dim.dim_param in ("", "?")
    return axis > 0 and open_ended and 0 in plan.axes.values()


def _refresh_shapes(draft: Draft, before: Model, found: BatchAxes, plan: BatchPlan, batch: int | str) -> ModelShapes:
    """Infer the edited model, which also tests the fixes, and store the shapes in place of the old ones."""
    forget_inner_shapes(draft.proto)
    outputs = list(zip(draft.proto.graph.output, before.graph.outputs, plan.probe.graph.outputs, strict=True))
    for proto, value, probed in outputs:
        declared = value.type and (value.type.element or value.type).shape
        for axis, (stored, dim) in enumerate(zip(iter_dims(proto.type), declared or (), strict=False)):
            extent = _extent(probed, axis, len(declared or ()))
            if holds_batch(extent) and _stays_open(stored, axis, plan):
                set_dim(stored, stored.dim_param or None)
            elif holds_batch(extent):
                set_dim(stored, _rescaled(extent, plan, batch))
            elif _is_batch(dim, axis, extent, found, plan, batch):
                set_dim(stored, batch)
    shapes = infer(draft.model())
    if shapes.conflicts:
        raise _unrepairable(before, found, str(shapes.conflicts[0]))
    write_inner_shapes(draft, shapes, add=False)
    return shapes


def _extent(fact: Fact, axis: int, rank: int) -> Extent:
    shape = (fact.element or fact).shape
    return shape[axis] if shape is not None and len(shape) == rank else None


def _rescaled(extent: Extent, plan: BatchPlan, batch: int | str) -> Dim:
    assert extent is not None
    new_batch = batch if isinstance(batch, int) else symbol(batch)
    size = extent // PROBE * new_batch // plan.baked
    if isinstance(size, Formula):
        return None if any(name.startswith(UNNAMED) for name in names(size)) else size.label
    return size


def _is_batch(dim: Dim, axis: int, extent: Extent, found: BatchAxes, plan: BatchPlan, batch: int | str) -> bool:
    """For an output's axis where the probe didn't arrive: whether the declaration says that it is the batch."""
    if isinstance(dim, str) and dim == found.dim:
        return extent is None or extent == batch
    if axis > 0:
        return False
    if extent is None:
        return dim == plan.baked or (is_nameless(dim) and batch == plan.baked and bool(plan.probe.conflicts))
    return extent == batch


def _doubts(plan: BatchPlan, shapes: ModelShapes) -> list[str]:
    unknown: set[str] = set()
    for graph in shapes.graph.iter_graphs():
        unknown.update(inferred.node.operator for inferred in graph.nodes if not inferred.known)
    doubts = []
    if unknown:
        listed = ", ".join(sorted(unknown))
        doubts.append(f"the batch can't be followed through {listed}; it is taken to stay on the first axis")
    if plan.oddity:
        doubts.append(plan.oddity)
    doubts += map(interleaving_warning, plan.interleaved)
    return doubts
