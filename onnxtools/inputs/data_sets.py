"""Reading one folder of ONNX's test data: `input_0.pb`, `output_0.pb` and so on."""

from collections.abc import Sequence
from typing import Any

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.array_files import read_tensor, reading
from onnxtools.model import Value
from onnxtools.sources.source import Source


def read_values(files: dict[int, Source], declared: Sequence[Value], role: str) -> dict[str, Any]:
    """By the name that a file holds if the model has it, or else by the file's number."""
    names = {value.name for value in declared}
    values: dict[str, Any] = {}
    for number, source in files.items():
        value = declared[number] if number < len(declared) else None
        if value and value.type and value.type.kind in ("sequence", "optional"):
            name, content = _read_container(source, value.type.kind)
        else:
            name, content = read_tensor(source)
        if name not in names and value:
            name = value.name
        if name in values:
            raise OnnxToolsError(f"{source.label} is a second file for the {role} {name!r}.")
        values[name or f"{role}_{number}"] = content
    return values


def _read_container(source: Source, kind: str) -> tuple[str, Any]:
    import onnx
    from onnx import numpy_helper

    with reading(source, f"an ONNX {kind}"):
        data = source.read_start(source.size)
        if kind == "sequence":
            sequence = onnx.SequenceProto.FromString(data)
            return sequence.name, numpy_helper.to_list(sequence)
        optional = onnx.OptionalProto.FromString(data)
        return optional.name, numpy_helper.to_optional(optional)
