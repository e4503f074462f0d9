"""`convert`: every edit that keeps what a model computes, in one pass through the pipeline."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from onnxtools.arguments import checked
from onnxtools.edit.batch.step import ChangeBatch
from onnxtools.edit.float16.step import Float16
from onnxtools.edit.float32 import Float32
from onnxtools.edit.free_axes.step import sizing_steps
from onnxtools.edit.interface.channels_last import ChannelsLast
from onnxtools.edit.interface.element_types import ChangeTypes
from onnxtools.edit.interface.metadata import SetMetadata
from onnxtools.edit.interface.renaming import Rename
from onnxtools.edit.opset.for_runtime import FitRuntime
from onnxtools.edit.opset.steps import ChangeIrVersion, ChangeOpset
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.edit.simplifying import Simplify
from onnxtools.edit.step import Step
from onnxtools.edit.stored_shapes import FixSizes, StoreShapes, TrySizes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.onnx_text import FORM_OF_SUFFIX
from onnxtools.progress import Progress
from onnxtools.verify.settings import RunOptions, read_settings


@checked
def convert(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    runtime: str | None = None,
    opset: int | None = None,
    ir_version: int | None = None,
    float16: bool = False,
    float32: bool = False,
    batch: int | str | None = None,
    batch_axes: Mapping[str, int] | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    fix_sizes: bool = True,
    simplify: bool = False,
    shape: bool = False,
    rename: Mapping[str, str] | None = None,
    input_types: Mapping[str, str] | None = None,
    output_types: Mapping[str, str] | None = None,
    channels_last: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    external_data: bool | None = None,
    output_dir: str | os.PathLike[str] = ".",
    verify: bool | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> EditResult:
    """Save a converted copy of a model as `output`, by default `<stem>.<steps>.onnx` in `output_dir`.

    Its extension picks the format. Each keyword is the option of `onnxtools convert` with that name. Without
    `fix_sizes`, `dims` and `input_shapes` only size the runs that verify. `verify=None` verifies if a step can change
    the outputs. If verification refuses the result, nothing is written, and `path` is None.
    """
    if batch is None and batch_axes:
        raise OnnxToolsError("batch_axes goes with batch. Give the new size or name.")
    original = as_model(model)
    steps: list[Step] = []
    if batch is not None:
        steps.append(ChangeBatch(batch, batch_axes))
    freeing, fixed_shapes = sizing_steps(original, input_shapes or {}, batch)
    steps += freeing
    # Sizes come ahead of simplifying, which would otherwise fold the old ones in, and could not fold the new ones.
    if dims or fixed_shapes:
        steps.append(FixSizes() if fix_sizes else TrySizes())
    if float32:
        steps.append(Float32())
    if simplify:
        steps.append(Simplify())
    steps += version_steps(runtime, opset, ir_version)
    if float16:
        steps.append(Float16(runtime, measures=verify is not False))
    # The ends change last, so that every other option speaks of the original's.
    old_names = {new: old for old, new in (rename or {}).items()}
    if input_types:
        steps.append(ChangeTypes("input", input_types, old_names))
    if output_types:
        steps.append(ChangeTypes("output", output_types, old_names))
    if channels_last:
        steps.append(ChannelsLast(channels_last, old_names))
    if rename:
        steps.append(Rename(rename))
    if metadata:
        steps.append(SetMetadata(metadata))
    if shape:
        steps.append(StoreShapes())

    settings = read_settings(
        [original],
        options=options,
        runtime=runtime,
        atol=atol,
        rtol=rtol,
        dims=dims,
        input_shapes=fixed_shapes,
        progress=progress,
    )
    target = target_name(original, steps, output, output_dir)
    return run_steps(original, steps, target, settings, verify=verify, external_data=external_data)


def version_steps(runtime: str | None, opset: int | None, ir_version: int | None) -> list[Step]:
    steps: list[Step] = []
    if opset is not None:
        steps.append(ChangeOpset(opset))
    if ir_version is not None:
        steps.append(ChangeIrVersion(ir_version))
    if runtime is not None:
        steps.append(FitRuntime(runtime, opset, ir_version))
    return steps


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
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> EditResult:
    """The edits of `onnxtools analyze`. They are `convert`'s, but sizes become part of the model only with `shape`."""
    if batch is None and not simplify and not shape:
        raise OnnxToolsError("no edit was asked for. Give batch, simplify or shape.")
    if output is not None and Path(output).suffix.lower() in (".ort", *FORM_OF_SUFFIX):
        raise OnnxToolsError(
            f"can't save as {output}: edits are saved as binary ONNX files. "
            "Give a name that ends in .onnx, or use `onnxtools convert`."
        )
    return convert(
        model,
        output,
        batch=batch,
        batch_axes=batch_axes,
        dims=dims,
        input_shapes=input_shapes,
        fix_sizes=shape,
        simplify=simplify,
        shape=shape,
        output_dir=output_dir,
        verify=verify,
        atol=atol,
        rtol=rtol,
        progress=progress,
        **options,
    )
