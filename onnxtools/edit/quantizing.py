"""`quantize`: a smaller model, within an error that the user sets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Unpack

from onnxtools.arguments import checked
from onnxtools.edit.converting import version_steps
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.quantize.judging import Budget
from onnxtools.edit.quantize.results import QuantizeResult
from onnxtools.edit.quantize.step import FIRST_OPSETS, Quantize
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.verify.settings import RunOptions, read_settings
from onnxtools.wording import listing


@checked
def quantize(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    method: str = "weights",
    max_error: float = 0.05,
    min_top1: float | None = None,
    runtime: str | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    external_data: bool | None = None,
    output_dir: str | os.PathLike[str] = ".",
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> QuantizeResult:
    """Save a quantized copy of a model as `output`, by default `<stem>.quantized.onnx` in `output_dir`.

    `inputs` is required, and gives real samples. `max_error` and `min_top1` are shares, so 0.02 is 2%. `dims` and
    `input_shapes` size the samples that are pictures or text. If nothing smaller keeps to the budget, nothing is
    written, and `path` is None.
    """
    if method not in FIRST_OPSETS:
        raise OnnxToolsError(f"{method!r} is not a method of quantizing. Give one of {listing(FIRST_OPSETS)}.")
    if not 0 < max_error < 1:
        raise OnnxToolsError(f"the error budget is {100 * max_error:g}%. Give one above 0% and below 100%.")
    if min_top1 is not None and not 0 <= min_top1 <= 1:
        raise OnnxToolsError(f"the top-1 agreement is {100 * min_top1:g}%. Give one from 0% to 100%.")
    original = as_model(model)
    settings = read_settings(
        [original], options=options, runtime=runtime, dims=dims, input_shapes=input_shapes, progress=progress
    )
    if not settings.samples:
        raise OnnxToolsError(
            "quantize needs real samples, since the error on made-up ones says little. Give 16 or more with --inputs: "
            "a folder of .npz files or pictures, or a text file with --tokenizer."
        )
    step = Quantize(method, Budget(max_error, min_top1))
    steps = [*version_steps(runtime, None, None), step]
    target = target_name(original, steps, output, output_dir)
    edit = run_steps(original, steps, target, settings, verify=True, external_data=external_data)
    return QuantizeResult(
        **{each.name: getattr(edit, each.name) for each in fields(edit)}, quantization=step.quantization
    )
