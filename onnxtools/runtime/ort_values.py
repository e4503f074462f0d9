"""Running a session on values of every type. It runs in the child: see `child.py` for what it may import.

`InferenceSession.run` knows only numpy's types. The others, such as bfloat16, go in and out as `OrtValue`s.
"""

from __future__ import annotations

import ctypes
import math
import re
from typing import TYPE_CHECKING, Any

from onnxtools.runtime import transport
from onnxtools.runtime.providers import CPU
from onnxtools.runtime.transport import RawTensor

if TYPE_CHECKING:
    from collections.abc import Mapping

_NOT_IN_NUMPY = re.compile(r"tensor\((?:bfloat|float(?=[468]e)|u?int(?=[24]\)))(\d+)", re.IGNORECASE)
"""Its group is the bits of an element."""
_STRING = 8


class Runner:
    """A session with its feeds, ready to run any number of times."""

    def __init__(self, session: Any, packed_feeds: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        self._session = session
        self._owners: list[Any] = []
        """The sessions whose memory the `OrtValue`s are in."""
        self._feeds = {**arrays, **transport.map_tensors(self._unpack, dict(packed_feeds))}
        types = {output.name: output.type for output in session.get_outputs()}
        self._names = list(types)
        self._as_ort_values = []
        if any(map(_NOT_IN_NUMPY.match, types.values())):
            self._as_ort_values = [name for name in types if types[name].startswith("tensor")]
            self._ort_feeds = {name: self._ort_value(name, value) for name, value in self._feeds.items()}
        self._as_python = [name for name in types if name not in self._as_ort_values]

    def run(self) -> list[Any]:
        outputs = []
        if self._as_ort_values:
            outputs += self._session.run_with_ort_values(self._as_ort_values, self._ort_feeds)
        # A sequence or a map can't be taken out of an OrtValue, so beside a bfloat16 it costs a second run.
        if self._as_python or not self._as_ort_values:
            outputs += self._session.run(self._as_python, self._feeds)
        return outputs

    def packed(self, outputs: list[Any]) -> dict[str, Any]:
        """What `run` gave, by name and in the model's order."""
        by_name = dict(zip(self._as_ort_values + self._as_python, outputs))  # noqa: B905
        return {name: transport.map_tensors(_pack, by_name[name]) for name in self._names}

    def _unpack(self, tensor: Any) -> Any:
        if isinstance(tensor, RawTensor):
            return self._constant(tensor.element_type, tensor.shape, _field(9, tensor.raw_data))
        return transport.unpack(tensor)

    def _ort_value(self, name: str, value: Any) -> Any:
        import onnxruntime

        if isinstance(value, onnxruntime.OrtValue):
            return value
        if not hasattr(value, "dtype"):
            raise TypeError(f"its Python API can't take {name!r}, which is no tensor, and give a type that numpy lacks")
        if value.dtype == object:
            return self._constant(_STRING, value.shape, b"".join(_field(6, text.encode()) for text in value.flat))
        return onnxruntime.OrtValue.ortvalue_from_numpy(value)

    def _constant(self, element_type: int, shape: tuple[int, ...], data_fields: bytes) -> Any:
        """An `OrtValue` of any type, in any release: the output of a model that holds nothing but that tensor."""
        import onnxruntime

        # The field numbers are those of TensorProto, GraphProto and ModelProto in onnx.proto.
        dims = b"".join(_field(1, size) for size in shape)
        tensor = dims + _field(2, element_type) + _field(8, b"x") + data_fields
        output = _field(1, b"x") + _field(2, _field(1, _field(1, element_type)))
        graph = _field(2, b"constant") + _field(5, tensor) + _field(12, output)
        model = _field(1, 7) + _field(7, graph) + _field(8, _field(2, 12))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._owners.append(onnxruntime.InferenceSession(model, settings, providers=[CPU]))
        return self._owners[-1].run_with_ort_values(["x"], {})[0]


def _pack(tensor: Any) -> Any:
    if hasattr(tensor, "dtype"):
        return transport.pack(tensor)
    if not hasattr(tensor, "data_ptr"):
        raise TypeError("it gives a sparse tensor, which onnxtools can't read")
    found = _NOT_IN_NUMPY.match(tensor.data_type())
    if not found:
        return transport.pack(tensor.numpy())
    shape = tuple(tensor.shape())
    size = (math.prod(shape) * int(found[1]) + 7) // 8
    raw_data = bytes((ctypes.c_char * size).from_address(tensor.data_ptr())) if size else b""
    return RawTensor(tensor.element_type(), shape, raw_data)


def _field(number: int, value: int | bytes) -> bytes:
    """A field in protobuf's encoding. The child may not have that package."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
