"""`extract`: a piece of a model, or a model that gives nothing away."""

import os
from collections.abc import Mapping, Sequence

from onnxtools.arguments import checked
from onnxtools.edit.extract.boundary import CutRequest
from onnxtools.edit.extract.step import Extract
from onnxtools.edit.extract.test_data import SavedRun
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Step
from onnxtools.edit.stored_shapes import FixSizes
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.outputs import in_folder
from onnxtools.progress import Progress
from onnxtools.verify.results import InputSource
from onnxtools.verify.settings import read_settings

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
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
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
    saved_run = None if test_data is None else SavedRun(test_data)
    steps: list[Step] = [FixSizes()] if dims or input_shapes else []
    steps.append(Extract(request, saved_run, anonymize=anonymize))

    settings = read_settings([original], inputs, atol, rtol, dims, input_shapes, progress)
    if anonymize:
        # A file's name says something too, and a model stores that of its weight file.
        target = in_folder(output, _ANONYMOUS, output_dir)
    else:
        target = target_name(original, steps, output, output_dir)
    result = run_steps(original, steps, target, settings, verify=verify, external_data=external_data)
    if saved_run and result.path:
        saved_run.remove_earlier()
    return result
