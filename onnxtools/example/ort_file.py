"""The example model in ORT format, with the same bytes each time."""

import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import flatbuffers
import onnx
from flatbuffers import number_types
from flatbuffers.table import Table

from onnxtools.edit.file_formats import write_ort
from onnxtools.formats.loader import load

# The slots of InferenceSession in ONNX Runtime's ort.fbs.
_VERSION, _MODEL, _RESOLVER = 0, 1, 3
# Under KernelTypeStrResolver are two levels of (name, entries), by operator and by type, then ArgTypeAndIndex.
_NAMED_LEVELS = 2


def to_ort(model: onnx.ModelProto, target: Path) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.ort")
        write_ort(load(model), saved, str(target))
        return _repeatable(saved.read_bytes())


def _repeatable(data: bytes) -> bytes:
    """Write the kernel type table again in sorted order: onnxruntime lays it out in that of a randomized hash map.

    A flatbuffer is built from its end and its offsets are relative, so the model, which comes first, is copied as is.
    """
    session = Table(data, struct.unpack_from("<I", data)[0])
    if not session.Offset(4 + 2 * _RESOLVER):
        return data
    model, resolver = (Table(data, session.Indirect(_field(session, slot))) for slot in (_MODEL, _RESOLVER))
    vtable = model.Pos - struct.unpack_from("<i", data, model.Pos)[0]
    builder = flatbuffers.Builder(len(data))
    builder.Prep(64, 0)  # The copy holds aligned weights, so the file's length must stay a multiple of any alignment.
    for byte in reversed(data[min(model.Pos, vtable) :]):
        builder.PrependByte(byte)
    kernel_types = _table(builder, {0: _copy_entries(builder, resolver, 0, _NAMED_LEVELS)})
    version = builder.CreateString(session.String(_field(session, _VERSION)))
    root = _table(builder, {_VERSION: version, _MODEL: len(data) - model.Pos, _RESOLVER: kernel_types})
    builder.Finish(root, file_identifier=data[4:8])
    return bytes(builder.Output())


def _copy_entries(builder: flatbuffers.Builder, parent: Table, slot: int, named_levels: int) -> int:
    copies = []
    if named_levels:
        named = {entry.String(_field(entry, 0)): entry for entry in _iter_entries(parent, slot)}
        for name in sorted(named):
            entries = _copy_entries(builder, named[name], 1, named_levels - 1)
            copies.append(_table(builder, {0: builder.CreateString(name), 1: entries}))
    else:
        for argument in _iter_entries(parent, slot):
            builder.StartObject(2)
            builder.PrependInt8Slot(0, argument.GetSlot(4, 0, number_types.Int8Flags), 0)
            builder.PrependUint32Slot(1, argument.GetSlot(6, 0, number_types.Uint32Flags), 0)
            copies.append(builder.EndObject())
    builder.StartVector(4, len(copies), 4)
    for copy in reversed(copies):
        builder.PrependUOffsetTRelative(copy)
    return int(builder.EndVector())


def _table(builder: flatbuffers.Builder, offsets: dict[int, int]) -> int:
    builder.StartObject(max(offsets) + 1)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    return int(builder.EndObject())


def _field(table: Table, slot: int) -> int:
    return int(table.Pos + table.Offset(4 + 2 * slot))


def _iter_entries(table: Table, slot: int) -> Iterator[Table]:
    offset = table.Offset(4 + 2 * slot)
    for index in range(table.VectorLen(offset) if offset else 0):
        yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))
