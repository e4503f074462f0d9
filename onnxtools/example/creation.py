"""`create`: writing the example model, with its weight file and test data."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.example.checksum import BLANK, is_sealed, seal
from onnxtools.example.network import checked_ir_version, example_model, example_run
from onnxtools.example.operator_case import Case, first_tensor, operator_case
from onnxtools.example.ort_file import to_ort
from onnxtools.formats.data_sets import data_set_folder, existing_files, iter_places
from onnxtools.formats.outputs import Name, OutputFiles, data_path, is_stream


@dataclass(frozen=True, slots=True)
class CreatedModel:
    path: Path
    opset: int
    ir_version: int
    onnx_version: str
    """The version of the onnx library that built it."""
    data_file: Path | None
    test_data: Path | None
    """The `test_data_set_0` folder."""


@checked
def create(
    path: str | os.PathLike[str],
    opset: int,
    *,
    seed: int = 0,
    ir_version: int | None = None,
    external_data: bool = False,
    test_data: str | os.PathLike[str] | None = None,
    force: bool = False,
    op: str | None = None,
) -> CreatedModel:
    """Write the example model, or with `op` a model of that one operator.

    Without `force`, only unchanged files from an earlier call are replaced.
    """
    target = Path(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise OnnxToolsError(f"{os.fspath(path) or '.'} is a folder. Name a file, such as {target / 'model.onnx'}.")
    is_ort = target.suffix.lower() == ".ort"
    if is_ort and external_data:
        raise OnnxToolsError(f"{target}: an ORT file holds its weights itself. Leave out --external-data.")

    if op is not None and (seed or external_data):
        flag = "--seed" if seed else "--external-data"
        raise OnnxToolsError(f"the model of one operator has no weights. Leave out {flag}.")

    case = _case(opset, op, seed, checked_ir_version(opset, ir_version))
    model = case.model
    model.doc_string = BLANK
    name = os.fspath(path)
    data_file = data_path(target) if external_data else None
    data_set = None if test_data is None else data_set_folder(Path(test_data))
    weights = _move_weights(model, data_file.name) if data_file else b""
    content = to_ort(model, target) if is_ort else model.SerializeToString()
    test_files = _test_files(data_set, case) if data_set else {}

    for each in (name, data_file, *test_files):
        if each and not force and _is_users(each):
            raise OnnxToolsError(
                f"{each} exists, and is not a file as `onnxtools create` left it. Choose another name, or add --force."
            )
    with OutputFiles() as outputs:
        outputs.stage(name, "model").write_bytes(seal(content))
        if data_file:
            outputs.stage_weights(name).write_bytes(seal(weights))
        for file, data in test_files.items():
            outputs.stage(file).write_bytes(seal(data))
        outputs.publish()
        if data_set:
            _remove_earlier_data(data_set, test_files)
    return CreatedModel(target, opset, model.ir_version, onnx.__version__, data_file, data_set)


def _case(opset: int, op: str | None, seed: int, ir_version: int) -> Case:
    if op is None:
        image, scores = example_run(seed)
        model = example_model(opset, seed, ir_version)
        return Case(model, [numpy_helper.from_array(image, "X")], [numpy_helper.from_array(scores, "Y")])
    case = operator_case(op, opset)
    case.model.ir_version = ir_version
    return case


def _move_weights(model: onnx.ModelProto, location: str) -> bytes:
    """Point the initializers at a weight file, and return its content."""
    if not location.isprintable():
        raise OnnxToolsError(f"{location!r} can't be stored in a model as a file's name. Choose a plainer name.")
    data = b""
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, location, len(data), len(tensor.raw_data))
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return data + BLANK.encode()


def _test_files(folder: Path, case: Case) -> dict[Path, bytes]:
    files = {}
    for path, datum in iter_places(folder, case.inputs, case.outputs):
        tensor = first_tensor(datum)
        assert tensor is not None
        tensor.doc_string = BLANK
        files[path] = datum.SerializeToString()
    return files


def _remove_earlier_data(folder: Path, current: Collection[Path]) -> None:
    """An operator with more inputs may have been here, and a test runner would read its files as this model's."""
    for path in existing_files(folder):
        if path not in current and not _is_users(path):
            path.unlink()


def _is_users(name: Name) -> bool:
    path = Path(name)
    if is_stream(name):
        return False
    if not path.is_file():
        return path.is_symlink() and not path.exists()
    try:
        return path.is_symlink() or not is_sealed(path)
    except OSError:
        return True
