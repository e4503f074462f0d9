"""The elements of one generated input. Neighbouring rows always differ, so that one used for another shows."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.dtypes import DType
from onnxtools.inputs.roles import Role

Array = NDArray[Any]

_SAMPLE_RATE = 16000
_REDRAWS = 16
# Rows of different loudness show a maximum or a variance that is taken over the whole batch.
_GAINS = (1.0, 0.6, 1.5)
# The share of the longest possible padding that each row gets, in turn.
_PADDINGS = (0.0, 1.0, 0.5, 0.25, 0.75)


class ValueStyle(Enum):
    USUAL = "standard normal floats, and integers over their whole range"
    TAME = "floats between 0.1 and 0.9, and small integers: for roots and for tables that we can't see"
    FLIPPED = "tame, with each mask taken the other way round"
    PLAIN = "tame, with nothing masked and every free integer 1"
    DRAWN = "strokes on a page, or a voiced sound: for detectors that find nothing in noise"
    LOUD = "floats from 0 to 255, as pixels that are not scaled"


# The tame styles, each with its least and largest integer.
_TAME = {ValueStyle.TAME: (1, 3), ValueStyle.FLIPPED: (0, 1), ValueStyle.PLAIN: (1, 1)}


@dataclass(frozen=True, slots=True)
class ArrayRequest:
    """All that is known of an input for which values are generated."""

    dtype: DType
    shape: tuple[int, ...]
    axis: int | None
    """Of the batch."""
    role: Role
    span: tuple[int, int] | None
    """The least and the largest integer that the graph takes, if it shows them."""
    sequence: int
    """The length that an input of lengths is taken to count, failing a span."""


def make_values(request: ArrayRequest, style: ValueStyle, random: np.random.Generator) -> Array:
    shape, axis = request.shape, request.axis
    if not math.prod(shape):
        return np.zeros(shape)
    rows = 1 if axis is None else shape[axis]
    row_shape = tuple(size for index, size in enumerate(shape) if index != axis)
    maker = _RowMaker(request, row_shape, style, random)
    made: list[Array] = []
    for row in range(rows):
        for _ in range(_REDRAWS):
            values = np.asarray(maker.row(row))
            if not any(np.array_equal(values, earlier) for earlier in made[-2:]):
                break
        else:
            # With two values in all, the rows can at least take turns.
            others = (np.asarray(maker.row(row)) for _ in range(_REDRAWS))
            values = next((other for other in others if not np.array_equal(other, made[-1])), values)
        made.append(values)
    return made[0] if axis is None else np.stack(made, axis)


class _RowMaker:
    """Generates one row of the batch at a time."""

    def __init__(
        self, request: ArrayRequest, shape: tuple[int, ...], style: ValueStyle, random: np.random.Generator
    ) -> None:
        self._request, self._role, self._shape, self._style, self._random = request, request.role, shape, style, random

    def row(self, row: int) -> Array:
        kind = self._request.dtype.kind
        if kind == "string":
            return np.asarray(self._random.choice(["one", "two", "three"], self._shape), object)
        if self._role.kind == "mask":
            return self._mask(row)
        if kind == "bool":
            return np.asarray(self._random.integers(0, 2, self._shape))
        return self._integers(row) if kind in ("int", "uint") else self._floats(row)

    def _mask(self, row: int) -> Array:
        """Padded at the end. It has both values if there is room, so some tokens are kept whether 1 or 0 means keep."""
        ignores = self._role.ignores != (self._style is ValueStyle.FLIPPED)
        length = self._shape[-1] if self._shape else 1
        if self._style is ValueStyle.PLAIN or (length == 1 and self._request.axis is None):
            kept = np.ones(self._shape, bool)
        elif length == 1:
            kept = self._random.integers(0, 2, self._shape).astype(bool)
        else:
            longest = length - 1 if length > 2 else length
            count = _padded(longest, row)
            line = np.arange(length) < count
            if self._style is ValueStyle.USUAL and row % 2 and 1 < count < length:
                # No real token of a causal model sees the padding at the end, so only a gap shows whose mask it got.
                line[[1, count]] = False, True
            kept = np.broadcast_to(line, self._shape)
        return np.asarray(kept != ignores)

    def _integers(self, row: int) -> Array:
        request, role = self._request, self._role
        plain = self._style is ValueStyle.PLAIN
        largest = _largest(request.dtype)
        if role.kind == "rate":
            return np.full(self._shape, min(_SAMPLE_RATE, largest))
        if role.kind == "length":
            longest = min(request.span[1] if request.span else request.sequence, largest)
            return np.full(self._shape, longest if plain else _padded(longest, row))
        low, high = request.span or (1, largest if request.dtype.bits == 8 else 9)
        if self._style in _TAME and request.span is None:
            low, high = _TAME[self._style]
        high = min(high, largest)
        if role.kind == "position" and self._shape and not plain:
            ramp = (np.arange(self._shape[-1]) + row) % (high - low + 1 if request.span else largest)
            return np.broadcast_to(ramp + (low if request.span else 0), self._shape)
        values = np.asarray(self._random.integers(min(low, high), high, self._shape, endpoint=True))
        least = -largest if request.dtype.kind == "int" else 0
        allowed = request.span or (least, largest)
        marks = [mark for mark in role.marks if allowed[0] <= mark <= min(allowed[1], largest)]
        return self._marked(values, marks, row) if marks and not plain else values

    def _marked(self, values: Array, marks: list[int], row: int) -> Array:
        """Mix in the numbers that the graph compares with. For ids, the first of them is the padding at the end."""
        if self._role.kind == "index" and self._shape and self._shape[-1] > 2:
            values[values == marks[0]] = values.max()
            values[..., _padded(self._shape[-1] - 1, row) :] = marks[0]
            marks = marks[1:]
        if not marks:
            return values
        share = 0.2 if self._role.kind == "index" else 0.7
        return np.where(self._random.random(self._shape) < share, self._random.choice(marks, self._shape), values)

    def _floats(self, row: int) -> Array:
        random, shape = self._random, self._shape
        if self._role.kind == "positive":
            return np.asarray(random.uniform(0.7, 1.3, shape))
        if self._style in _TAME:
            return np.asarray(random.uniform(0.1, 0.9, shape))
        if self._style is ValueStyle.LOUD and math.prod(shape) > 16:
            return np.asarray(random.uniform(0, 255, shape))
        if self._style is ValueStyle.DRAWN and len(shape) > 1 and min(sorted(shape)[-2:]) >= 16:
            return _page(shape, random)
        if self._style is ValueStyle.DRAWN and shape and shape[-1] >= 64:
            return _voice(shape, random)
        return np.asarray(random.standard_normal(shape, np.float32) * np.float32(_GAINS[row % len(_GAINS)]))


def _largest(dtype: DType) -> int:
    bits = dtype.bits or 8
    if dtype.kind == "int":
        bits -= 1
    return (1 << bits) - 1


def _padded(longest: int, row: int) -> int:
    """The length of a row: row 0 is the longest, and none has less than about a third of that."""
    room = longest - max(1, longest // 3)
    if room < len(_PADDINGS) - 1:
        return longest - row % (room + 1) if room > 0 else longest
    return longest - round(room * _PADDINGS[row % len(_PADDINGS)])


def _page(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Lines of dark glyphs on a light ground, over the two longest axes."""
    down, across = sorted(sorted(range(len(shape)), key=shape.__getitem__)[-2:])
    page = np.ones((shape[down], shape[across]), np.float32)
    for top in range(int(random.integers(0, max(1, min(16, len(page) - 16)))), len(page) - 15, 40):
        for left in range(int(random.integers(2, 8)), page.shape[1] - 11, 14):
            glyph = page[top : top + 16, left : left + 10]
            glyph[:, :2] = -1
            for bar in random.choice([0, 7, 14], 2):
                glyph[bar : bar + 2] = -1
    spread = [size if axis in (down, across) else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(page.reshape(spread), shape)


def _voice(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    phase = np.arange(shape[-1]) * (2 * np.pi * random.uniform(100, 250) / _SAMPLE_RATE)
    tone = sum(np.sin(phase * harmonic) / harmonic for harmonic in range(1, 12))
    return np.asarray(0.3 * tone + 0.01 * random.standard_normal(shape))
