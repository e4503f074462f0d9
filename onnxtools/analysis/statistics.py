"""Statistics of a tensor's elements, gathered chunk by chunk so that memory doesn't grow with the tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnxtools.model import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Small enough that a chunk widened to float64 stays in the processor's cache.
_CHUNK = 1 << 16


@dataclass(frozen=True, slots=True)
class Statistics:
    """`min`, `max`, `mean` and `std` describe the finite elements, and are None where there are none.

    `std` is that of the population. Complex numbers are measured by magnitude, and strings by length.
    """

    count: int
    zeros: int
    nans: int
    infs: int
    min: int | float | None
    max: int | float | None
    mean: float | None
    std: float | None


def tensor_statistics(tensor: Tensor) -> Statistics:
    """Read the tensor once. Raises `WeightsError` if its elements can't be read."""
    running = _Running()
    for chunk in (tensor.sparse[0] if tensor.sparse else tensor).iter_chunks(_CHUNK):
        running.add(_as_numbers(chunk, tensor.dtype.kind))
    if tensor.sparse:
        running.add_zeros(tensor.size - running.count, 0.0 if tensor.dtype.kind in ("float", "complex") else 0)
    return running.result()


def _as_numbers(chunk: NDArray[Any], kind: str) -> NDArray[Any]:
    import numpy as np

    if kind == "string":
        texts: Iterable[str] = chunk
        return np.fromiter(map(len, texts), np.int64, chunk.size)
    if kind == "complex":
        chunk = np.abs(chunk.astype(np.complex128))
    if kind in ("float", "complex"):
        # Widening a signalling NaN sets numpy's "invalid" flag.
        with np.errstate(invalid="ignore"):
            return chunk.astype(np.float64)
    return chunk if chunk.dtype.kind in "iu" else chunk.astype(np.int8)


class _Running:
    """Merges chunks by the pairwise update of Chan, Golub and LeVeque, which unlike a sum of squares won't cancel."""

    def __init__(self) -> None:
        self.count = self.zeros = self.nans = self.infs = self.finite = 0
        self.low: int | float = math.inf
        self.high: int | float = -math.inf
        self.mean = self.std = 0.0

    def add(self, chunk: NDArray[Any]) -> None:
        import numpy as np

        self.count += chunk.size
        self.zeros += int(np.count_nonzero(chunk == 0))
        if chunk.dtype.kind == "f" and not (finite := np.isfinite(chunk)).all():
            nans = int(np.count_nonzero(np.isnan(chunk)))
            self.nans += nans
            self.infs += chunk.size - int(np.count_nonzero(finite)) - nans
            chunk = chunk[finite]
        if not chunk.size:
            return
        low, high = chunk.min().item(), chunk.max().item()
        # Squares of float64 numbers may overflow or vanish. Scaling by a power of two is exact.
        largest = max(abs(low), abs(high))
        scale = 1.0 if 1e-100 < largest < 1e100 else math.ldexp(0.5, math.frexp(largest)[1])
        scaled = chunk if scale == 1.0 else chunk / scale
        self._merge(chunk.size, low, high, float(scaled.mean()) * scale, float(scaled.std()) * scale)

    def add_zeros(self, count: int, zero: int | float) -> None:
        if count > 0:
            self.count += count
            self.zeros += count
            self._merge(count, zero, zero, 0.0, 0.0)

    def _merge(self, count: int, low: int | float, high: int | float, mean: float, std: float) -> None:
        old, new = self.finite / (self.finite + count), count / (self.finite + count)
        weight = math.sqrt(old * new)
        self.std = math.hypot(self.std * math.sqrt(old), std * math.sqrt(new), mean * weight - self.mean * weight)
        self.mean = self.mean * old + mean * new
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.finite += count

    def result(self) -> Statistics:
        counts = self.count, self.zeros, self.nans, self.infs
        if not self.finite:
            return Statistics(*counts, None, None, None, None)
        if self.low == self.high:
            return Statistics(*counts, self.low, self.high, float(self.low), 0.0)
        return Statistics(*counts, self.low, self.high, self.mean, self.std)
