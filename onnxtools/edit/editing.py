"""`edit_model`: the edits of `analyze`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxtools.arguments import checked
from onnxtools.edit.batch.step import ChangeBatch
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.edit.simplifying import Simplify
from onnxtools.edit.step import Step
from onnxtools.edit.stored_shapes import FixSizes, StoreShapes, TrySizes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.verify.results import InputSource
from onnxtools.verify.settings import read_settings

# Runtimes and onnx pick a parser by these, and would fail on the binary ONNX that we write.
_OTHER_FORMATS = (".ort", ".json", ".onnxjson", ".onnxtxt", ".onnxtext", ".textproto", ".txtpb", ".prototxt", ".pbtxt")


@checked
def edit_model(
    model: ModelSource,
    *,
    batch: int | str | None = None,
    batch_axes: Mapping[str, int] | None = None,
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

    `batch` is a size, or a name to make it dynamic. `batch_axes` says which axis of an input it is. `dims` and
    `input_shapes` describe the result: they set the sizes for verification, and with `shape` they become part of the
    model. `verify=None` verifies unless `shape` is the only edit.
    After a mismatch nothing is written, and the result's `path` is None.
    """
    original = as_model(model)
    if batch is None and not simplify and not shape:
        raise OnnxToolsError("no edit was asked for. Give batch, simplify or shape.")
    if batch is None and batch_axes:
        raise OnnxToolsError("batch_axes goes with batch. Give the new size or name.")

    steps: list[Step] = []
    if batch is not None:
        steps.append(ChangeBatch(batch, batch_axes))
    # Sizes come ahead of simplifying, which would otherwise fold the old ones in, and could not fold the new ones.
    if dims or input_shapes:
        steps.append(FixSizes() if shape else TrySizes())
    if simplify:
        steps.append(Simplify())
    if shape:
        steps.append(StoreShapes())

    settings = read_settings([original], inputs, atol, rtol, dims, input_shapes, progress)
    target = target_name(original, steps, output, output_dir)
    if Path(target).suffix.lower() in _OTHER_FORMATS:
        raise OnnxToolsError(
            f"can't save as {target}: edits are saved as binary ONNX files. "
            "Give a name that ends in .onnx, or use `onnxtools convert`."
        )
    return run_steps(original, steps, target, settings, verify=verify)
