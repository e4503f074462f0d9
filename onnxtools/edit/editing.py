"""`edit_model`: change the batch, simplify, store shapes, verify, and only then save."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxtools.edit import simplifying
from onnxtools.edit.batch.step import BatchChange, change_batch, check_batch
from onnxtools.edit.draft import Draft
from onnxtools.edit.results import EditResult, ShapeChange, StoredShapes
from onnxtools.edit.stored_shapes import bind_inputs, store_shapes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model, load
from onnxtools.formats.saving import require_weights, write_model
from onnxtools.formats.staging import staging
from onnxtools.model import Model
from onnxtools.progress import Progress, no_progress
from onnxtools.runtime.feeds import InputSource, read_inputs
from onnxtools.runtime.results import Verification
from onnxtools.runtime.verification import Rows, Settings, find_rows, tolerance, verify_rows
from onnxtools.shapes.inference import infer

# Runtimes and onnx pick a parser by these, and would fail on the binary ONNX that we write.
_OTHER_FORMATS = (".ort", ".json", ".onnxjson", ".onnxtxt", ".onnxtext", ".textproto", ".txtpb", ".prototxt", ".pbtxt")
_TRIAL_BATCH = 3


def edit_model(
    model: ModelSource,
    *,
    batch: int | str | None = None,
    simplify: bool = False,
    shape: bool = False,
    output: str | os.PathLike[str] | None = None,
    output_dir: str | os.PathLike[str] = ".",
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    verify: bool | None = None,
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
) -> EditResult:
    """Save an edited copy of an ONNX model as `output`, by default `<stem>.<edits>.onnx` in `output_dir`.

    `batch` is a size, or a name to make it dynamic. `dims` and `input_shapes` describe the result: they set the sizes
    for verification, and with `shape` they become part of the model. `verify=None` verifies unless `shape` is the only
    edit. After a mismatch nothing is written, and the result's `path` is None.
    """
    original, edits = as_model(model), _Edits(batch, simplify, shape)
    draft = Draft.of(original)
    require_weights(original)
    given = read_inputs(inputs, [original])
    settings = Settings(given, tolerance(atol, rtol), dims or {}, input_shapes or {}, progress or no_progress)
    target = _checked(Path(output)) if output is not None else Path(output_dir, edits.file_name(original))
    if verify is None:
        verify = batch is not None or simplify or any(option is not None for option in (inputs, atol, rtol))
    with staging(target, inputs=[original]) as stage:
        done = _apply(edits, draft, original, settings, stage.folder)
        write_model(
            done.draft.proto,
            done.draft.skeleton,
            stage.path,
            external=bool(original.external_files),
            on_bytes=lambda *count: settings.progress("saving", *count),
        )
        result = load(stage.path)
        if verify:
            verification = verify_rows(original, result, _rows(original, result, done.batch, settings), settings)
        else:
            reason = "verification is turned off" if batch is not None or simplify else "no node was changed"
            verification = Verification("not_verified", reason)
        saved = verification.status != "mismatch"
        data_path = stage.publish() if saved else None
    return EditResult(
        path=target if saved else None,
        data_path=data_path,
        batch=batch,
        changes=tuple(_iter_changes(original, result)),
        repairs=done.batch.repairs if done.batch else (),
        simplification=simplifying.measure(original, result) if simplify else None,
        shapes=done.shapes,
        verification=verification,
        warnings=tuple(dict.fromkeys((*done.warnings, *simplifying.lost_defaults(original, result)))),
    )


@dataclass(frozen=True, slots=True)
class _Edits:
    batch: int | str | None
    simplify: bool
    shape: bool

    def __post_init__(self) -> None:
        if self.batch is None and not self.simplify and not self.shape:
            raise OnnxToolsError("no edit was asked for. Give batch, simplify or shape.")
        if self.batch is not None:
            check_batch(self.batch)
        if self.simplify:
            simplifying.require_onnxsim()

    def file_name(self, model: Model) -> str:
        wanted = {f"batch-{self.batch}": self.batch is not None, "simplify": self.simplify, "shape": self.shape}
        stem = "stdin" if model.path == "-" else Path(model.path).stem
        return ".".join([stem, *(name for name, asked in wanted.items() if asked), "onnx"])


@dataclass(frozen=True, slots=True)
class _Done:
    draft: Draft
    batch: BatchChange | None
    shapes: StoredShapes | None
    warnings: list[str]


def _apply(edits: _Edits, draft: Draft, original: Model, settings: Settings, scratch: Path) -> _Done:
    change, shapes, warnings = None, None, list[str]()
    if edits.batch is not None:
        settings.progress("changing the batch", 0, None)
        change = change_batch(draft, original, edits.batch)
        warnings += change.warnings
    # Bound ahead of simplifying, which would otherwise fold the old sizes in, and could not fold the new ones.
    if (settings.dims or settings.input_shapes) and edits.shape:
        warnings += bind_inputs(draft, settings.dims, settings.input_shapes)
    elif settings.dims or settings.input_shapes:
        infer(draft.model(), dims=settings.dims, input_shapes=settings.input_shapes).raise_conflict()
        warnings.append("--dim and --input-shape become part of the saved model only with --shape")
    if edits.simplify:
        draft = simplifying.simplify_draft(draft, original.path, scratch, settings.progress)
    if edits.shape:
        settings.progress("inferring shapes", 0, None)
        shapes, doubts = store_shapes(draft)
        warnings += doubts
    return _Done(draft, change, shapes, warnings)


def _checked(target: Path) -> Path:
    if target.suffix.lower() in _OTHER_FORMATS or str(target) == "-":
        raise OnnxToolsError(
            f"can't save as {target}: edits are saved as binary ONNX files. Give a name that ends in .onnx."
        )
    return target


def _rows(original: Model, result: Model, change: BatchChange | None, settings: Settings) -> Rows:
    if change is None:
        return find_rows(original, result)
    shapes = {value.name: value.type.shape for value in result.graph.inputs if value.type and value.type.shape}
    dims = [shapes[name][axis] for name, axis in change.axes.items()]
    if fixed := next((dim for dim in dims if isinstance(dim, int)), None):
        return Rows(change.axes, change.old, (fixed,))
    stated = {**settings.input_shapes, **{name: array.shape for name, array in settings.given.items()}}
    asked = [stated[name][axis] for name, axis in change.axes.items() if name in stated]
    asked += (settings.dims[dim] for dim in dims if isinstance(dim, str) and dim in settings.dims)
    # A dynamic batch is shown by two sizes, of which one is not the old.
    old = change.old or 1
    new = next(size for size in (*asked, _TRIAL_BATCH, _TRIAL_BATCH - 1) if 0 < size != old)
    return Rows(change.axes, change.old, (old, new))


def _iter_changes(before: Model, after: Model) -> Iterator[ShapeChange]:
    sides = ("input", before.graph.inputs, after.graph.inputs), ("output", before.graph.outputs, after.graph.outputs)
    for role, old, new in sides:
        shapes = {value.name: value.type.shape if value.type else None for value in new}
        for value in old:
            shape = value.type.shape if value.type else None
            if shapes.get(value.name, shape) != shape:
                yield ShapeChange(value.name, role, shape, shapes[value.name])  # type: ignore[arg-type]
