"""`convert`: every edit that keeps what a model computes, in one pass through the pipeline."""

import os
from collections.abc import Mapping, Sequence

from onnxtools.arguments import checked
from onnxtools.edit.batch.step import ChangeBatch
from onnxtools.edit.float16.step import Float16
from onnxtools.edit.opset.for_runtime import FitRuntime
from onnxtools.edit.opset.steps import ChangeIrVersion, ChangeOpset
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.edit.simplifying import Simplify
from onnxtools.edit.step import Step
from onnxtools.edit.stored_shapes import FixSizes, StoreShapes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.verify.results import InputSource
from onnxtools.verify.settings import read_settings


@checked
def convert(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    runtime: str | None = None,
    opset: int | None = None,
    ir_version: int | None = None,
    float16: bool = False,
    batch: int | str | None = None,
    batch_axes: Mapping[str, int] | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    simplify: bool = False,
    shape: bool = False,
    external_data: bool | None = None,
    output_dir: str | os.PathLike[str] = ".",
    verify: bool | None = None,
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
) -> EditResult:
    """Save a converted copy of a model as `output`, by default `<stem>.<steps>.onnx` in `output_dir`.

    Its extension picks the format. `runtime` is a release of ONNX Runtime that is to load it, such as "1.16". `dims`
    and `input_shapes` fix input sizes. `external_data` puts the weights beside the model, or if false inside it.
    `float16` converts all that fits, and keeps the types of the inputs and outputs.
    `verify=None` verifies if a step can change the outputs. After a mismatch nothing is written, and `path` is None.
    """
    if batch is None and batch_axes:
        raise OnnxToolsError("batch_axes goes with batch. Give the new size or name.")
    original = as_model(model)
    steps: list[Step] = []
    if batch is not None:
        steps.append(ChangeBatch(batch, batch_axes))
    if dims or input_shapes:
        steps.append(FixSizes())
    if simplify:
        steps.append(Simplify())
    if opset is not None:
        steps.append(ChangeOpset(opset))
    if ir_version is not None:
        steps.append(ChangeIrVersion(ir_version))
    if runtime is not None:
        steps.append(FitRuntime(runtime, opset, ir_version))
    if float16:
        steps.append(Float16(runtime, measures=verify is not False))
    if shape:
        steps.append(StoreShapes())

    settings = read_settings([original], inputs, atol, rtol, dims, input_shapes, progress)
    target = target_name(original, steps, output, output_dir)
    return run_steps(original, steps, target, settings, verify=verify, external_data=external_data)
