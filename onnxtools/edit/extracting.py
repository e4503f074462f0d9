"""`extract`: a piece of a model, or a model that gives nothing away."""

import os
from collections.abc import Mapping, Sequence
from typing import Unpack, cast

from onnxtools.arguments import checked
from onnxtools.edit.extract.boundary import CutRequest
from onnxtools.edit.extract.step import Extract
from onnxtools.edit.extract.test_data import DataSets
from onnxtools.edit.file_formats import ExternalData
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Step
from onnxtools.edit.stored_shapes import FixSizes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.outputs import in_folder
from onnxtools.inputs.options import InputOptions
from onnxtools.progress import Progress
from onnxtools.verify.settings import RunOptions, read_settings

_ANONYMOUS = "anonymized.onnx"


@checked
def extract(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    modules: Sequence[str] = (),
    from_values: Sequence[str] = (),
    to_values: Sequence[str] = (),
    anonymize: bool = False,
    test_data: str | os.PathLike[str] | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    external_data: bool | None = None,
    output_dir: str | os.PathLike[str] = ".",
    verify: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> EditResult:
    """Save a piece of a model as `output`, by default `<stem>.piece.onnx` in `output_dir`.

    `from_values` and `to_values` become its inputs and outputs. They default to those of `modules`, or else to the
    model's. `test_data` is a folder for their values. `dims`, `input_shapes` and `inputs` are those of the whole model.
    `anonymize` gives it random weights, neutral names and no metadata, and the default name `anonymized.onnx`.
    After a mismatch nothing is written, and the result's `path` is None.
    """
    request = CutRequest(modules, from_values, to_values) if modules or from_values or to_values else None
    if request is None and not anonymize:
        raise OnnxToolsError("nothing was asked for. Give --module, --from, --to or --anonymize.")
    if test_data is not None and not verify:
        raise OnnxToolsError("--test-data saves the run that verifies, so it can't go with --no-verify.")
    original = as_model(model)
    settings = read_settings(
        [original],
        options=cast(RunOptions, options),
        atol=atol,
        rtol=rtol,
        dims=dims,
        input_shapes=input_shapes,
        progress=progress,
    )
    count = 1 if anonymize else max(len(settings.samples), 1)
    data_sets = None if test_data is None else DataSets(test_data, count, anonymized=anonymize)
    # A file's name says something too, and a model stores that of its weight file.
    anonymous = in_folder(output, _ANONYMOUS, output_dir) if anonymize else None
    steps: list[Step] = [FixSizes()] if dims or input_shapes else []
    steps.append(Extract(request, data_sets, anonymous))
    target = anonymous or target_name(original, steps, output, output_dir)
    placing: ExternalData = "if-large" if external_data is None else external_data
    return run_steps(original, steps, target, settings, verify=verify, external_data=placing)
