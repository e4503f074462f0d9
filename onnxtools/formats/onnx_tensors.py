"""TensorProto to `Tensor`: finding where the elements are."""

import math
import struct
from typing import Any

from onnxtools import dtypes
from onnxtools.formats import limits, wire
from onnxtools.formats.encoding import text
from onnxtools.formats.external import WeightFiles
from onnxtools.formats.payloads import InFile, Integers, Unavailable, Varints
from onnxtools.model import InMemory, Payload, Tensor
from onnxtools.sources.source import Source

_EXTERNAL, _RAW_DATA = 1, 9
_EXTERNAL_KEYS = frozenset({"location", "offset", "length", "checksum"})
_TYPED_FIELDS = {
    "float32": (4, "float_data"),
    "complex64": (4, "float_data"),
    "int64": (7, "int64_data"),
    "float64": (10, "double_data"),
    "complex128": (10, "double_data"),
    "uint32": (11, "uint64_data"),
    "uint64": (11, "uint64_data"),
}
_OTHER_TYPES_FIELD = (5, "int32_data")
_STRUCT_CODES = {"float_data": "f", "double_data": "d"}


class TensorReader:
    """Reads the tensors of one skeleton, whether they are messages of our schema or of onnx's."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.weight_files = WeightFiles(source)

    def dense(self, proto: Any) -> Tensor:
        name, dtype = text(proto.name), dtypes.from_number(proto.data_type)
        shape = limits.checked_dims(name, tuple(proto.dims[:]))
        if proto.data_location != _EXTERNAL:
            return Tensor(name, dtype, shape, self._inline(name, proto, dtype))
        entries = {entry.key: text(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        offset, length = (_count(name, entries.get(key) or "0") for key in ("offset", "length"))
        if dtype.kind == "string":
            return Tensor(name, dtype, shape, Unavailable("strings can't be stored in a weight file."), location)
        other_keys = tuple(text(key) for key in entries if key not in _EXTERNAL_KEYS)
        payload = self.weight_files.payload(location, offset, length or dtype.nbytes(math.prod(shape)), other_keys)
        return Tensor(name, dtype, shape, payload, location)

    def sparse(self, proto: Any) -> Tensor:
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        shape = limits.checked_dims(values.name, tuple(proto.dims))
        return Tensor(values.name, values.dtype, shape, None, values.location, (values, indices))

    def _inline(self, name: str, proto: Any, dtype: dtypes.DType) -> Payload:
        if dtype.kind == "string":
            return InMemory(proto.string_data[:])
        if proto.HasField("raw_data"):
            return InMemory((proto.raw_data,))
        cuts = _cuts(name, proto.external_data[:])
        if _RAW_DATA in cuts:
            return InFile(self.source, cuts[_RAW_DATA][-1:])
        if dtype.kind == "unknown":
            return Unavailable(f"its element type, {dtype.number}, is unknown.")
        number, field_name = _TYPED_FIELDS.get(dtype.name, _OTHER_TYPES_FIELD)
        code = _STRUCT_CODES.get(field_name)
        if number in cuts:
            spans = InFile(self.source, cuts[number])
            return spans if code else Varints(spans, number, field_name)
        entries = getattr(proto, field_name)[:]
        return InMemory((struct.pack(f"<{len(entries)}{code}", *entries),)) if code else Integers(entries)


def _cuts(tensor: str, entries: list[Any]) -> dict[int, list[tuple[int, int]]]:
    """By field, the offsets and lengths of what `wire` cut out."""
    cuts: dict[int, list[tuple[int, int]]] = {}
    for entry in entries:
        if entry.key == wire.CUT:
            words = [*text(entry.value).split(), "", "", ""]
            field, offset, length = (_count(tensor, word) for word in words[:3])
            cuts.setdefault(field, []).append((offset, length))
    return cuts


def _count(tensor: str, digits: str) -> int:
    if not (digits.isascii() and digits.strip().isdigit() and len(digits) <= 19):
        raise limits.damaged(f"tensor {tensor!r} gives {digits[:30]!r} as an offset or length of its data")
    return int(digits)
