"""The step of an `--input-shape` that has names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxtools.edit.batch.step import ChangeBatch
from onnxtools.edit.free_axes.padding import restore_same_padding
from onnxtools.edit.free_axes.plan import FreedModel, free_axes, sizes_text
from onnxtools.edit.free_axes.visit import ObstacleError
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Job, Step
from onnxtools.edit.stored_shapes import forget_derived_shapes, refresh_shapes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.samples import NO_SAMPLES
from onnxtools.model import Model, node_label
from onnxtools.rewrite.dims import iter_dims, rename_dims, set_dim
from onnxtools.rewrite.draft import Draft
from onnxtools.shapes.inputs import Inputs
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import Rows
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import Verification
from onnxtools.verify.verification import verify_result
from onnxtools.wording import counted, listing

InputShapes = Mapping[str, Sequence[int | str]]

_BATCH_NAME = re.compile(r"[NB]|.*batch.*", re.IGNORECASE)


def sizing_steps(
    model: Model, shapes: InputShapes, new_batch: int | str | None
) -> tuple[list[Step], dict[str, list[int]]]:
    """The steps for the shapes that have names, and the other shapes. A name for a fixed batch is `--batch NAME`."""
    numeric = {name: [size for size in shape if not isinstance(size, str)] for name, shape in shapes.items()}
    named = {name: shape for name, shape in shapes.items() if len(numeric[name]) < len(shape)}
    others = {name: shape for name, shape in numeric.items() if name not in named}
    if not named:
        return [], others
    Inputs(model, {}, named)
    steps: list[Step] = []
    batch = find_batch(model) if new_batch is None else None
    if batch and isinstance(batch.dim, int):
        axes = {name: axis for name, axis in batch.likeliest.items() if name in named}
        dim = next((dim for name, axis in axes.items() if isinstance(dim := named[name][axis], str)), None)
        if dim and (not batch.guessed or batch.dim == 1 or _BATCH_NAME.fullmatch(dim)):
            steps.append(ChangeBatch(dim, axes))
    return [*steps, FreeAxes(named, new_batch)], others


class FreeAxes(Step):
    name = "free"

    def __init__(self, shapes: InputShapes, new_batch: int | str | None) -> None:
        for dim in (dim for shape in shapes.values() for dim in shape if isinstance(dim, str)):
            if not dim.isidentifier():
                raise OnnxToolsError(f"an axis can't be named {dim!r}. Give a size, or a name such as H to free it.")
        self._shapes, self._new_batch = shapes, new_batch
        self._old: dict[str, int] = {}
        self._freed: FreedModel | None = None

    def apply(self, job: Job) -> str:
        job.settings.progress("freeing axes", 0, None)
        model = job.model()
        self._old = _old_sizes(model, self._shapes, self._new_batch)
        self.changes_nodes = self.needs_proof = bool(self._old)
        if self._old and model.functions:
            job.draft.inline_functions(model.path)
            job.warnings.append("the model's functions were inlined, since the axes had to be followed through them")
        _set_inputs(job.draft, model, self._shapes)
        if not self._old:
            refresh_shapes(job.draft)
            return f"Sizes: no fixed axis of {listing(self._shapes)} was left to free"
        forget_derived_shapes(job.draft)
        padded = restore_same_padding(job.draft, self._old)
        try:
            freed = free_axes(job.draft, self._old)
        except ObstacleError as obstacle:
            cause = f"{node_label(obstacle.node)}: {str(obstacle).rstrip('.')}"
            raise OnnxToolsError(f"{self._cannot(model)} at {cause}. {self._remedy(model)}") from obstacle
        refresh_shapes(freed.draft)
        self._freed = replace(freed, repairs=(*padded, *freed.repairs))
        job.draft = freed.draft.copy()
        repaired = len({repair.node for repair in self._freed.repairs})
        outcome = f"repaired {counted(repaired, 'node')}" if repaired else "no node needed repair"
        return f"Freed {', '.join(self._old)}: {outcome}"

    def _cannot(self, model: Model) -> str:
        return f"{model.path}: can't free {', '.join(self._old)}"

    def _remedy(self, model: Model) -> str:
        alike = [
            value.name
            for value in model.graph.inputs
            if value.name not in self._shapes and value.type and set(value.type.shape or ()) & set(self._old.values())
        ]
        if alike:
            return f"If {listing(alike)} must follow, name the axis there too. If not, export with a dynamic axis."
        return "Export the model again with a dynamic axis."

    def verify_further(self, job: Job, saved: Model, interface: Interface) -> Iterator[Verification]:
        """The original takes no other size. The model as this step left it has to, and the result has to equal it."""
        if self._freed is None:
            return
        path, draft = job.scratch / "freed.onnx", self._freed.draft
        write_model(draft.proto, draft.skeleton, path, external=bool(job.original.external_files))
        reference = Reference(load(path))
        # The user's arrays have the original's batch and sizes. Only single numbers still fit.
        given = {name: array for name, array in job.settings.given.items() if not array.ndim}
        runs_with: set[str] = set()
        failure = None
        for sizes in self._freed.trials:
            settings = replace(job.settings, given=given, samples=NO_SAMPLES, dims={**job.settings.dims, **sizes})
            verdict = verify_result(reference, saved, Rows({}), settings, interface)
            if not verdict.runs:
                failure = failure or f"at {sizes_text(sizes)}, {verdict.reason}"
                continue
            runs_with.update(name for name, size in sizes.items() if size != self._old[name])
            yield replace(verdict, culprit=None)
        if runs_with != self._old.keys():
            cause = (failure or "").replace("the original", "the model")
            raise OnnxToolsError(f"{self._cannot(job.original)}: {cause}. Export the model again with a dynamic axis.")

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        return replace(result, repairs=(*result.repairs, *(self._freed.repairs if self._freed else ())))


def _old_sizes(model: Model, shapes: InputShapes, new_batch: int | str | None) -> dict[str, int]:
    """For each name that frees an axis, the size that the model fixes there."""
    old: dict[str, int] = {}
    for value in model.graph.inputs:
        declared = value.type.shape if value.type else None
        for axis, (dim, new) in enumerate(zip(declared or (), shapes.get(value.name, ()), strict=False)):
            where = f"{model.path}: axis {axis} of {value.name!r}"
            if isinstance(dim, str) and dim == new_batch and dim != new:
                raise OnnxToolsError(f"{where} is {dim} by --batch, but {new} by --input-shape. Write {dim} in both.")
            if not isinstance(dim, int) or dim == new:
                continue
            if not isinstance(new, str):
                raise OnnxToolsError(f"{where} is {dim}, not {new}. Keep it or name it; --batch changes a batch.")
            if dim < 2:
                cause = "an export at that size leaves out what only longer ones need, such as a causal mask"
                raise OnnxToolsError(f"{where} is {dim}, and {cause}. Export the model again with a dynamic axis.")
            if old.setdefault(new, dim) != dim:
                raise OnnxToolsError(f"{where} is {dim}, but {new} is {old[new]} elsewhere. Give them two names.")
    return old


def _set_inputs(draft: Draft, model: Model, shapes: InputShapes) -> None:
    renamed: dict[str, int | str] = {}
    for value in model.graph.inputs:
        pairs = zip((value.type and value.type.shape) or (), shapes.get(value.name, ()), strict=False)
        renamed.update((dim, new) for dim, new in pairs if isinstance(dim, str))
    rename_dims(draft.proto, renamed)
    for proto in draft.proto.graph.input:
        if proto.name in shapes:
            dims = proto.type.tensor_type.shape.dim
            for _ in range(len(shapes[proto.name]) - len(dims)):
                dims.add()
            for stored, new in zip(iter_dims(proto.type), shapes[proto.name], strict=False):
                set_dim(stored, new)
