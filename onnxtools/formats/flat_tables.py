"""FlatBuffers tables that check what they read. The `flatbuffers` runtime trusts its buffer, which we can't."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from onnxtools.formats import limits
from onnxtools.formats.encoding import text

_SCALARS = {
    "b": number_types.Int8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "q": number_types.Int64Flags,
    "f": number_types.Float32Flags,
}
_SHARED_STRING_BYTES = 1024
"""Writers share names, so using a string again is free up to this length."""


class Buffer:
    """Offsets can point at the same bytes any number of times, so reading has a budget in proportion to the size."""

    def __init__(self, data: mmap | bytes) -> None:
        self.data = data
        self.size = len(data)
        self.strings: dict[int, str] = {}
        self._budget = 2 * self.size + 4096
        self._tables_left = limits.MAX_FIELDS

    def root(self) -> FlatTable:
        return self.table(self.follow(0))

    def table(self, position: int) -> FlatTable:
        self.require(position, 4)
        self.spend(4)
        self._tables_left -= 1
        if self._tables_left < 0:
            raise limits.past_limit("the number of nodes, values and other fields", limits.MAX_FIELDS)
        return FlatTable(self, position)

    def follow(self, position: int) -> int:
        self.require(position, 4)
        return position + int(struct.unpack_from("<I", self.data, position)[0])

    def vector(self, position: int, item_size: int) -> tuple[int, int]:
        """The start and the number of the items."""
        count = self.follow(position) - position
        self.require(position + 4, count * item_size)
        return position + 4, count

    def blob(self, position: int) -> bytes:
        start, count = self.vector(position, 1)
        self.spend(count)
        return self.data[start : start + count]

    def string(self, position: int) -> str:
        found = self.strings.get(position)
        if found is None:
            found = self.strings[position] = text(self.blob(position))
        elif len(found) > _SHARED_STRING_BYTES:
            self.spend(len(found))
        return found

    def require(self, position: int, length: int) -> None:
        if position < 0 or position + length > self.size:
            raise limits.UnreadableError(
                f"the file is truncated or damaged: it has {self.size:,} bytes, and an offset points at byte "
                f"{position + length:,}. Download or convert it again."
            )

    def spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise limits.damaged("its offsets loop, or point at the same data again and again")


class FlatTable:
    """Fields are read by their slot, which is their position in the schema."""

    __slots__ = ("_buffer", "_offsets", "_table", "position")

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._table = Table(buffer.data, position)
        self.position = position
        vtable = position - self._table.Get(number_types.SOffsetTFlags, position)
        buffer.require(vtable, 4)
        # Our schema has no table of more than 13 slots.
        count = min(max(self._table.Get(number_types.VOffsetTFlags, vtable) // 2 - 2, 0), 13)
        buffer.require(vtable + 4, 2 * count)
        self._offsets: tuple[int, ...] = struct.unpack_from(f"<{count}H", buffer.data, vtable + 4)

    def scalar(self, slot: int, code: str, default: float = 0) -> Any:
        position = self._field(slot)
        if not position:
            return default
        self._buffer.require(position, _SCALARS[code].bytewidth)
        return self._table.Get(_SCALARS[code], position)

    def has(self, slot: int) -> bool:
        return bool(self._field(slot))

    def string(self, slot: int) -> str:
        position = self._target(slot)
        return self._buffer.string(position) if position else ""

    def blob(self, slot: int) -> bytes:
        position = self._target(slot)
        return self._buffer.blob(position) if position else b""

    def table(self, slot: int) -> FlatTable | None:
        position = self._target(slot)
        return self._buffer.table(position) if position else None

    def span(self, slot: int, item_size: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        position = self._target(slot)
        start, count = self._buffer.vector(position, item_size) if position else (0, 0)
        self._buffer.spend(count * item_size)
        return start, count

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self.span(slot, struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self._buffer.data, start)

    def tables(self, slot: int) -> Iterator[FlatTable]:
        return map(self._buffer.table, self._targets(slot))

    def strings(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._buffer.string, self._targets(slot)))

    def blobs(self, slot: int) -> tuple[bytes, ...]:
        return tuple(map(self._buffer.blob, self._targets(slot)))

    def _field(self, slot: int) -> int:
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self.position + offset

    def _target(self, slot: int) -> int:
        position = self._field(slot)
        return position and self._buffer.follow(position)

    def _targets(self, slot: int) -> Iterator[int]:
        start, count = self.span(slot, 4)
        return map(self._buffer.follow, range(start, start + 4 * count, 4))
