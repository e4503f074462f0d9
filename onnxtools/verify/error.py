"""The one measure of how far a result is from the original: `norm(result - original) / norm(original)`.

SQNR is the same figure in decibels. A huge constant would swamp every other element, so these are left out: a fill
value, NaN or infinity that both tensors have, and a mask that both have, though its value may differ.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MASK_MAGNITUDE = 1e30
# Exporters mask with anything from -10,000 to minus infinity, and converters replace one with another.
_MASK = -9000.0
_MASK_GAP = 50
SURE_MASK = -1e9
# Magnitudes are of another order if so many powers of 2 below them are empty.
_GAP = 7
_CHUNK = 1 << 16


@dataclass(frozen=True, slots=True)
class Deviation:
    """The norms of an original, a result and their difference. `+` joins parts, such as chunks or samples."""

    original: float = 0.0
    result: float = 0.0
    difference: float = 0.0
    cosine: float | None = None
    """None if either is all zeros."""

    @property
    def error(self) -> float:
        """Infinite for another shape, for NaN or infinity in only one of the two, and for a change to all zeros."""
        if not self.difference:
            return 0.0
        return self.difference / self.original if self.original else math.inf

    @property
    def sqnr_db(self) -> float:
        return 0.0 - 20 * math.log10(self.error) if self.error else math.inf

    def __add__(self, other: "Deviation") -> "Deviation":
        original = math.hypot(self.original, other.original)
        result = math.hypot(self.result, other.result)
        difference = math.hypot(self.difference, other.difference)
        if not original or not result:
            return Deviation(original, result, difference)
        cosine = 0.0
        for part in (self, other):
            cosine += (part.cosine or 0.0) * (part.original / original) * (part.result / result)
        return Deviation(original, result, difference, max(-1.0, min(cosine, 1.0)))


_UNLIKE = Deviation(difference=math.inf)


def measure(original: Any, result: Any) -> Deviation:
    """Of two tensors of numbers, or of the sequences and maps that onnxruntime gives as lists and dicts."""
    pairs = _pair_tensors(original, result)
    if pairs is None:
        return _UNLIKE
    return sum((part for pair in pairs for part in _iter_chunks(*pair)), Deviation())


def count_top1(original: Any, result: Any) -> tuple[int, int]:
    """How many rows keep their largest element, and how many rows there are.

    A row lies along the last axis, apart from trailing axes of length 1 as in `[N, 1000, 1, 1]`.
    """
    pairs = _pair_tensors(original, result)
    if pairs is None:
        return 0, sum(len(_rows(tensor)) for tensor in iter_tensors(original))
    agreeing = total = 0
    for one, other in pairs:
        before, after = _rows(one), _rows(other)
        same = before.argmax(1) == after.argmax(1)
        # argmax takes NaN for the largest.
        same &= np.isnan(before).any(1) == np.isnan(after).any(1)
        agreeing += int(same.sum())
        total += len(before)
    return agreeing, total


class ErrorTally:
    """The errors of a model's float outputs, added up one sample at a time."""

    def __init__(self) -> None:
        self.samples = 0
        self.totals: dict[str, Deviation] = {}
        """For each output, over all samples together."""
        self.worst: dict[str, tuple[float, str]] = {}
        """For each output, its error on its worst sample, and that sample."""
        self.rows: dict[str, tuple[int, int]] = {}
        """For each output, the sums of `count_top1`."""
        self.latest_error = 0.0
        """That of the worst output on the sample that was added last."""

    def add(self, original: Mapping[str, Any], result: Mapping[str, Any], sample: str = "") -> None:
        """The outputs of one run of each model, by name. One that `result` lacks has an infinite error."""
        self.samples += 1
        self.latest_error = 0.0
        for name, expected in original.items():
            if not any(tensor.dtype.kind == "f" for tensor in iter_tensors(expected)):
                continue
            deviation = measure(expected, result.get(name))
            self.latest_error = max(self.latest_error, deviation.error)
            self.totals[name] = self.totals.get(name, Deviation()) + deviation
            if name not in self.worst or deviation.error > self.worst[name][0]:
                self.worst[name] = deviation.error, sample
            agreeing, rows = count_top1(expected, result.get(name))
            earlier = self.rows.get(name, (0, 0))
            self.rows[name] = earlier[0] + agreeing, earlier[1] + rows

    @property
    def error(self) -> float | None:
        """The model's error: that of its worst float output on its worst sample. None if it has no float output."""
        return max((error for error, _ in self.worst.values()), default=None)

    @property
    def pooled_error(self) -> float | None:
        """That of the worst float output over all samples together."""
        return max((total.error for total in self.totals.values()), default=None)

    @property
    def top1(self) -> float | None:
        """The share of rows that keep their largest element, in the worst output. None if no output has rows."""
        return min((agreeing / rows for agreeing, rows in self.rows.values() if rows), default=None)


def iter_tensors(value: Any) -> Iterator[Array]:
    """The tensors in an output of any kind."""
    if isinstance(value, list):
        for item in value:
            yield from iter_tensors(item)
    elif isinstance(value, dict):
        yield np.array([value[key] for key in sorted(value)])
    elif value is not None:
        yield value


def mask_of(values: Array) -> Array | None:
    """The elements that are hugely negative, far from all the others. None if there are none."""
    if values.dtype.kind != "f" or not values.size or not np.fmin.reduce(values, axis=None) <= _MASK:
        return None
    masked = np.asarray(values <= _MASK)
    others = float(np.fmax.reduce(np.abs(values), axis=None, where=~masked, initial=0))
    nearest = float(values.max(where=masked, initial=-np.inf))
    return masked if others * _MASK_GAP < -nearest else None


def least_fill(values: Array) -> float:
    """The magnitude from which on elements are fill values: orders of magnitude above the others."""
    if not values.size or -(2 ** (_GAP - 1)) < float(values.min()) <= float(values.max()) < 2 ** (_GAP - 1):
        return MASK_MAGNITUDE
    flat = values.ravel()
    counts = np.zeros(np.finfo(np.float64).maxexp + 1, np.int64)
    for start in range(0, flat.size, _CHUNK):
        magnitudes = np.abs(flat[start : start + _CHUNK].astype(np.float64))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        _, exponents = np.frexp(np.maximum(magnitudes, 1))
        counts += np.bincount(exponents, minlength=counts.size)
    # One small element among many large ones is chance.
    fewest = min(2, flat.size / 10)
    for lower, higher in pairwise(np.flatnonzero(counts)):
        if higher - lower >= _GAP and counts[:higher].sum() >= fewest:
            return float(2.0**lower)
    return MASK_MAGNITUDE


def _pair_tensors(original: Any, result: Any) -> list[tuple[Array, Array]] | None:
    """None unless both have the same keys and shapes, and hold numbers."""
    if _layout(original) != _layout(result):
        return None
    pairs = list(zip(iter_tensors(original), iter_tensors(result), strict=True))
    return None if any(tensor.dtype.kind in "OUS" for pair in pairs for tensor in pair) else pairs


def _layout(value: Any) -> object:
    if isinstance(value, list):
        return [_layout(item) for item in value]
    if isinstance(value, dict):
        return set(value)
    return None if value is None else value.shape


def _rows(tensor: Array) -> Array:
    shape = tensor.shape
    while len(shape) > 2 and shape[-1] == 1:
        shape = shape[:-1]
    if not shape or shape[-1] < 2:
        return np.empty((0, 2))
    return tensor.reshape(-1, shape[-1])


def _iter_chunks(original: Array, result: Array) -> Iterator[Deviation]:
    original, result = original.ravel(), result.ravel()
    masked, fill = mask_of(original), least_fill(original)
    for start in range(0, original.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b = original[part].astype(np.float64), result[part].astype(np.float64)
        left_out = ((a == b) & (np.abs(a) >= fill)) | (np.isnan(a) & np.isnan(b))
        if masked is not None:
            left_out |= masked[part] & (b <= _MASK)
            a[a == -np.inf] = SURE_MASK
        if left_out.any():
            a, b = a[~left_out], b[~left_out]
        yield _deviation(a, b)


def _deviation(a: Array, b: Array) -> Deviation:
    peaks = float(np.abs(a).max(initial=0)), float(np.abs(b).max(initial=0))
    if not all(map(math.isfinite, peaks)):
        return _UNLIKE
    # The squares of float64 values may overflow.
    scale = max(peaks) or 1.0
    a, b = a / scale, b / scale
    original, result, difference = (math.sqrt(_dot(each, each)) for each in (a, b, b - a))
    cosine = _dot(a, b) / original / result if original and result else None
    return Deviation(original * scale, result * scale, difference * scale, cosine)


def _dot(a: Array, b: Array) -> float:
    """Not `a @ b`, whose BLAS threads would spin while onnxruntime needs the cores."""
    return float(np.einsum("i,i", a, b))
