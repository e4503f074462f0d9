"""Cutting large tensor payloads out of a protobuf file without reading them.

The result is a valid ModelProto, the skeleton. A tensor whose payload was cut gets one `external_data` entry for each
piece, with the key `CUT` and the value "field offset length". The wire format:
https://protobuf.dev/programming-guides/encoding/
"""

from collections.abc import Iterator
from typing import IO

from onnxtools.formats import limits

CUT = "onnxtools:cut"
CUT_FROM = 1024
"""Smaller messages are left to protobuf's C parser, which is much faster than this walk."""

VARINT, FIXED64, LENGTH, GROUP_START, GROUP_END, FIXED32 = range(6)

# The fields that can lead to a tensor.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# Given twice, these are merged into one tensor, whose pieces would lose their order if only some were cut.
_SINGULAR = {"attribute": (5, 22), "sparse": (1, 2)}
# Lists with one field for each element. They hold no tensor and are slow to walk.
_ATTRIBUTE_LISTS = (7, 8, 9)
_PAYLOADS = (4, 5, 7, 9, 10, 11)
_STRING_DATA, _EXTERNAL_DATA = 6, 13
_WINDOW, _LONGEST_HEADER = 16 << 10, 20

_Part = bytes | tuple[int, int]
"""New bytes, or the start and end of bytes that the file has."""
_Field = tuple[int, int, int, int, int]
"""A field's number and wire type, and where its tag starts, its body starts and its body ends."""


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def header(field: int, length: int) -> bytes:
    return varint(field << 3 | LENGTH) + varint(length)


def cut_payloads(file: IO[bytes], size: int) -> bytes:
    parts = _Scanner(file, size).message("model", 0, size, 0) or [(0, size)]
    if _length(parts) > limits.MAX_STRUCTURE_BYTES:
        raise limits.past_limit("the size of the graph without its weights", limits.MAX_STRUCTURE_BYTES)
    pieces = []
    for part in parts:
        if isinstance(part, bytes):
            pieces.append(part)
        else:
            file.seek(part[0])
            pieces.append(file.read(part[1] - part[0]))
    return b"".join(pieces)


def _length(parts: list[_Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part[1] - part[0] for part in parts)


def _marker(field: int, offset: int, length: int) -> bytes:
    key, value = CUT.encode(), f"{field} {offset} {length}".encode()
    entry = header(1, len(key)) + key + header(2, len(value)) + value
    return header(_EXTERNAL_DATA, len(entry)) + entry


def _read_varint(window: bytes, index: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = window[index]
        index += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, index
    raise limits.damaged("a number is longer than 10 bytes")


def read_header(window: bytes, index: int, position: int) -> tuple[int, int, int]:
    """The tag of the field at `index`, the length of its body, and the index of that body. `position` is for errors."""
    tag, index = _read_varint(window, index)
    wire_type = tag & 7
    if tag < 8 or wire_type > FIXED32:
        raise limits.damaged(f"byte {position:,} does not start a protobuf field")
    if wire_type == LENGTH:
        return tag, *_read_varint(window, index)
    if wire_type == VARINT:
        return tag, _read_varint(window, index)[1] - index, index
    return tag, {FIXED64: 8, FIXED32: 4}.get(wire_type, 0), index


class _Scanner:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._size = size
        self._window = b""
        self._base = 0
        self._last_header = -1
        """The last index of the window at which a whole header is sure to fit."""
        self._fields_left = limits.MAX_FIELDS

    def message(self, kind: str, start: int, end: int, depth: int) -> list[_Part] | None:
        """The message without its large payloads, or None to keep it as it is."""
        if depth > limits.MAX_MESSAGE_DEPTH:
            raise limits.past_limit("the nesting of subgraphs", limits.MAX_GRAPH_DEPTH)
        if kind == "tensor":
            return self._tensor(start, end, depth)
        children, singular, seen = _CHILDREN[kind], _SINGULAR.get(kind), set()
        parts: list[_Part] = []
        kept = start
        shortest = 0 if singular else CUT_FROM
        for field, wire_type, head, body, stop in self._fields(start, end, depth, shortest):
            if singular:
                if field in seen or (kind == "attribute" and field in _ATTRIBUTE_LISTS):
                    return None
                if field in singular:
                    seen.add(field)
            large = stop - body >= CUT_FROM and wire_type == LENGTH
            if large and field in children and (inner := self.message(children[field], body, stop, depth + 1)):
                parts += (kept, head), header(field, _length(inner)), *inner
                kept = stop
        return [*parts, (kept, end)] if parts else None

    def _tensor(self, start: int, end: int, depth: int) -> list[_Part] | None:
        parts: list[_Part] = []
        kept, cut = start, 0
        for field, wire_type, head, body, stop in self._fields(start, end, depth):
            if field == _STRING_DATA or (field in _PAYLOADS and wire_type != LENGTH):
                return None  # One field for each element, so there is no span to record.
            if field in _PAYLOADS:
                parts += (kept, head), _marker(field, body, stop - body)
                kept = stop
                cut += stop - body
        return [*parts, (kept, end)] if cut >= CUT_FROM else None

    def _fields(self, position: int, end: int, depth: int, shortest: int = 0) -> Iterator[_Field]:
        """Each field whose body has at least `shortest` bytes."""
        groups = 0
        while position < end:
            if shortest == CUT_FROM:
                position = self._skip_short(position, end)
            if position < end:
                self._fields_left -= 1
            if self._fields_left < 0:
                raise limits.past_limit("the number of nodes, values and other fields", limits.MAX_FIELDS)
            if position == end:
                return
            index = position - self._base
            if not 0 <= index <= self._last_header:
                self._fill_window(position)
                index = 0
            window = self._window
            tag, length = window[index], window[index + 1]
            if tag < 0x80 and length < 0x80 and tag & 7 == LENGTH:
                body = position + 2
            else:
                tag, length, index = read_header(window, index, position)
                body = self._base + index
            stop = body + length
            if stop > end:
                if depth == 0:
                    raise limits.truncated(f"it has {self._size:,} bytes, and its contents need at least {stop:,}")
                raise limits.damaged(f"the field at byte {position:,} is longer than the message that holds it")
            wire_type = tag & 7
            if wire_type == GROUP_START:
                groups += 1
            elif wire_type == GROUP_END:
                groups -= 1
            elif length >= shortest and not groups:
                yield tag >> 3, wire_type, position, body, stop
            position = stop

    def _skip_short(self, position: int, end: int) -> int:
        """Pass the short messages that follow in the window, such as nodes. A large graph spends its time here."""
        window, base, skipped = self._window, self._base, 0
        index, stop, last = position - base, end - base, min(end - base - 1, self._last_header)
        while 0 <= index < last and window[index] & 0x87 == LENGTH and window[index] > LENGTH:
            length, body = window[index + 1], index + 2
            if length > 0x7F:
                length, body = length - 0x80 + (window[body] << 7), body + 1
            if length >= CUT_FROM or body + length > stop:
                break
            index = body + length
            skipped += 1
        self._fields_left -= skipped
        return base + index

    def _fill_window(self, position: int) -> None:
        self._file.seek(position)
        # The padding ends any number that the end of the file cuts short.
        self._window = self._file.read(_WINDOW).ljust(_LONGEST_HEADER, b"\0")
        self._base = position
        self._last_header = len(self._window) - _LONGEST_HEADER
