"""FlatBuffers tables that check what they read: https://flatbuffers.dev/internals/

The `flatbuffers` runtime trusts its buffer, so every access would need these checks around it anyway. It also imports
numpy, and reading through it is slower.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

from onnxtools.formats import limits
from onnxtools.formats.encoding import text

_SCALARS = {code: struct.Struct(f"<{code}") for code in "bHiIqf"}
_SLOTS = 13
"""No table of our schema has more."""
_SHARED_STRING_BYTES = 1024
"""Writers share names, so using a string again is free up to this length."""


class Buffer:
    """Offsets can point at the same bytes any number of times, so reading has a budget in proportion to the size."""

    def __init__(self, data: mmap | bytes) -> None:
        self.data = data
        self.size = len(data)
        self._strings: dict[int, str] = {}
        self._layouts: dict[int, tuple[int, ...]] = {}
        self._budget = 2 * self.size + 4096
        self._tables_left = limits.MAX_FIELDS

    def root(self) -> FlatTable:
        return self.table(self.follow(0))

    def table(self, position: int) -> FlatTable:
        self.spend(4)
        self._tables_left -= 1
        if self._tables_left < 0:
            raise limits.past_limit("the number of nodes, values and other fields", limits.MAX_FIELDS)
        vtable = position - self.scalar(position, "i")
        return FlatTable(self, position, self._layouts.get(vtable) or self._layout(vtable))

    def _layout(self, vtable: int) -> tuple[int, ...]:
        """Each slot's offset in the table, or 0 if it is absent. Tables of one layout share a vtable."""
        self.require(vtable, 4)
        count = min(max(self.scalar(vtable, "H") // 2 - 2, 0), _SLOTS)
        self.require(vtable + 4, 2 * count)
        self._layouts[vtable] = struct.unpack_from(f"<{count}H", self.data, vtable + 4) + (0,) * (_SLOTS - count)
        return self._layouts[vtable]

    def scalar(self, position: int, code: str) -> Any:
        try:
            return _SCALARS[code].unpack_from(self.data, position)[0]
        except struct.error:
            raise self._outside(position) from None

    def follow(self, position: int) -> int:
        target: int = position + self.scalar(position, "I")
        return target

    def vector(self, position: int, item_size: int) -> tuple[int, int]:
        """The start and the number of the items."""
        count = self.scalar(position, "I")
        self.require(position + 4, count * item_size)
        return position + 4, count

    def blob(self, position: int) -> bytes:
        start, count = self.vector(position, 1)
        self.spend(count)
        return self.data[start : start + count]

    def string(self, position: int) -> str:
        found = self._strings.get(position)
        if found is None:
            found = self._strings[position] = text(self.blob(position))
        elif len(found) > _SHARED_STRING_BYTES:
            self.spend(len(found))
        return found

    def require(self, position: int, length: int) -> None:
        if position < 0 or position + length > self.size:
            raise self._outside(position + length)

    def _outside(self, position: int) -> limits.UnreadableError:
        return limits.UnreadableError(
            f"the file is truncated or damaged: it has {self.size:,} bytes, and an offset points at byte "
            f"{position:,}. Download or convert it again."
        )

    def spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise limits.damaged("its offsets loop, or point at the same data again and again")


class FlatTable:
    """Fields are read by their slot, which is their position in the schema."""

    __slots__ = ("_buffer", "_offsets", "position")

    def __init__(self, buffer: Buffer, position: int, offsets: tuple[int, ...]) -> None:
        self._buffer = buffer
        self._offsets = offsets
        self.position = position

    def scalar(self, slot: int, code: str, default: float = 0) -> Any:
        offset = self._offsets[slot]
        return self._buffer.scalar(self.position + offset, code) if offset else default

    def has(self, slot: int) -> bool:
        return bool(self._offsets[slot])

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

    def _target(self, slot: int) -> int:
        offset = self._offsets[slot]
        return offset and self._buffer.follow(self.position + offset)

    def _targets(self, slot: int) -> Iterator[int]:
        start, count = self.span(slot, 4)
        return map(self._buffer.follow, range(start, start + 4 * count, 4))
