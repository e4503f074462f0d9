"""Arrays from .npz, .npy, .json and .pb files, and from values that are typed in place. No pickle is ever loaded."""

import ast
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.errors import OnnxToolsError
from onnxtools.formats import schema
from onnxtools.formats.encoding import decode_text
from onnxtools.formats.onnx_tensors import TensorReader
from onnxtools.sources.source import Source

_PICKLED = "it holds pickled objects, which are never loaded. Save numbers, or text as numpy.array(TEXTS, str)"


@contextmanager
def reading(source: Source, kind: str) -> Iterator[None]:
    """Name the file in any failure. The parsers raise a dozen unrelated errors for damaged files."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__
        if "allow_pickle" in cause:
            cause = _PICKLED
        raise OnnxToolsError(f"{source.label}: can't read it as {kind}: {cause}.") from error


def read_text(source: Source) -> str:
    with reading(source, "UTF-8 text"):
        return decode_text(source.read_start(source.size))


def read_lines(source: Source) -> list[str]:
    """Without the spaces around each. `splitlines` would also end a line at a form feed or U+2028."""
    text = read_text(source).replace("\r\n", "\n").replace("\r", "\n")
    return [line.strip() for line in text.rstrip().split("\n")]


def npz_names(source: Source) -> list[str]:
    with reading(source, "an .npz archive"), source.open() as file, zipfile.ZipFile(file) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def read_npz(source: Source) -> dict[str, NDArray[Any]]:
    arrays = {}
    with reading(source, "an .npz archive"), source.open() as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays


def read_npy(source: Source) -> NDArray[Any]:
    with reading(source, "an .npy file"), source.open() as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_tensor(source: Source) -> tuple[str, NDArray[Any]]:
    """The name, which may be empty, and the elements of a serialized TensorProto."""
    with reading(source, "an ONNX tensor"):
        proto = schema.parse("Tensor", source.read_start(source.size))
        if not proto.data_type:
            raise ValueError("it has no element type")
        tensor = TensorReader(source).dense(proto)
        return tensor.name, tensor.numpy()


def read_json(source: Source) -> dict[str, NDArray[Any]] | NDArray[Any]:
    """Arrays by name, or one without a name."""
    text = read_text(source)
    with reading(source, "JSON"):
        content = json.loads(text, object_pairs_hook=_without_repeats)
    if isinstance(content, dict):
        return {name: written_array(f"{source.label}: {name!r}", values) for name, values in content.items()}
    return written_array(source.label, content)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for name, values in pairs:
        if name in content:
            raise ValueError(f"{name!r} is given twice")
        content[name] = values
    return content


def parse_values(text: str) -> Any:
    """As JSON or Python writes them. Raises ValueError for anything else."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text.strip())
        except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise ValueError(text) from error


def written_array(label: str, values: Any) -> NDArray[Any]:
    """As Python objects, so that numpy neither rounds a large integer nor turns numbers beside text into text."""
    try:
        array = np.array(values, object)
        is_ragged = any(isinstance(item, list | tuple) for item in array.flat)
    except (ValueError, RuntimeError):
        is_ragged = True
    if is_ragged:
        raise OnnxToolsError(f"{label} is not an array: its rows differ in length.")
    return array
