"""Random elements in place of a tensor's, with which the model still runs.

Of floats, only the magnitude and the mean get through, each rounded to half an octave, and the sign if all share one:
so a variance stays positive. Integers stay within the range that they had, so an index stays valid.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.analysis.statistics import Statistics, tensor_statistics
from onnxtools.arrays import numpy_dtype
from onnxtools.edit.anonymize.patterns import float_limits, integer_limits
from onnxtools.errors import WeightsError
from onnxtools.model import Tensor

Draw = Callable[[np.random.Generator, int], NDArray[Any]]

_CHUNK = 840 << 8
"""It holds whole bytes of a packed type, and whole rows of coordinates."""
_MOST_COORDINATES = 8
_MASK_MAGNITUDE = 1e30
_GUESSED_SCALE = 0.002


class RandomValues:
    """The same object always gives the same elements. The tensor is measured when they are first asked for."""

    def __init__(self, tensor: Tensor, seed: int, *, is_scale: bool = False) -> None:
        """`is_scale` says that it holds the scales of quantized weights, which matters if it can't be read."""
        self._tensor, self._seed, self._is_scale = tensor, seed, is_scale

    def iter_chunks(self) -> Iterator[NDArray[Any]]:
        tensor, random = self._tensor, np.random.default_rng(self._seed)
        dtype = numpy_dtype(tensor.dtype)
        for start in range(0, tensor.size, _CHUNK):
            drawn = self._draw(random, min(_CHUNK, tensor.size - start))
            if tensor.dtype.kind == "float":
                largest = float(float_limits(dtype).max)
                drawn = drawn.clip(-largest, largest)
            yield drawn.astype(dtype)

    @cached_property
    def _draw(self) -> Draw:
        tensor, measured = self._tensor, None
        with suppress(WeightsError):
            measured = tensor_statistics(tensor)
        if tensor.dtype.kind == "bool":
            share = min(max(round(measured.mean or 0.0, 1), 0.1), 0.9) if measured else 0.5
            return lambda random, count: random.random(count) < share
        if tensor.dtype.kind in ("int", "uint"):
            return _integers(tensor, measured) if measured else _guessed_integers(tensor)
        return (_floats(measured) if measured else None) or self._guessed_floats()

    def _guessed_floats(self) -> Draw:
        """A vector may be a variance. A matrix gets the scale at which a layer keeps that of its input."""
        shape = self._tensor.shape
        if self._is_scale:
            return _uniform(_GUESSED_SCALE, _GUESSED_SCALE / 2)
        if sum(size > 1 for size in shape) < 2:
            return _uniform(1.0, 0.5)
        fan_in = max(shape) if len(shape) == 2 else math.prod(shape[1:])
        return _uniform(0.0, math.sqrt(3 / fan_in))


def similar_table(tensor: Tensor, seed: int) -> NDArray[Any]:
    """Other integers with the same extremes, or of a mask the same number of set elements."""
    old = tensor.numpy()
    if old.min() >= 0 and old.max() <= 1:
        return np.random.default_rng(seed).permutation(np.sort(old, axis=None))
    new = np.concatenate(list(RandomValues(tensor, seed).iter_chunks())).reshape(old.shape)
    # Each of a few columns may be a coordinate, with extremes of its own.
    longest = int(np.argmax(old.shape))
    columns = old.size // old.shape[longest] if old.size // old.shape[longest] <= _MOST_COORDINATES else 1
    before, after = (np.moveaxis(each, longest, 0).reshape(-1, columns) for each in (old, new))
    after[0], after[-1] = before.min(axis=0), before.max(axis=0)
    return np.moveaxis(after.reshape(np.moveaxis(old, longest, 0).shape), 0, longest).ravel()


def similar_number(number: Any, random: np.random.Generator) -> Any:
    """Another numpy scalar of that type, sign and octave. An integer doesn't grow, so that an index stays valid.

    Anyone can replay `random`, so the result must depend on nothing finer than the octave.
    """
    if number.dtype.kind == "c":
        return number.dtype.type(complex(similar_number(number.real, random), similar_number(number.imag, random)))
    if "int" in number.dtype.name:
        octave = (1 << int(number).bit_length()) >> 1
        return number.dtype.type(octave if number > 0 else -octave)
    _, exponent = math.frexp(float(number))
    return number.dtype.type(math.copysign(math.ldexp(random.uniform(0.5, 0.99), exponent), float(number)))


def _floats(measured: Statistics) -> Draw | None:
    """None for a mask, whose huge elements say nothing of a scale."""
    if measured.min is None or measured.max is None or measured.mean is None or measured.std is None:
        return None
    magnitude = _coarse(math.hypot(measured.mean, measured.std))
    if magnitude > _MASK_MAGNITUDE:
        return None
    if measured.min >= 0 or measured.max <= 0:
        return _uniform(math.copysign(magnitude, measured.mean), magnitude / 2)
    if abs(measured.mean) > measured.std:
        return _uniform(_coarse(measured.mean), math.sqrt(3) * _coarse(measured.std))
    # A small mean adds up over a layer's inputs, and the trained bias that made up for it is gone.
    return _uniform(0.0, math.sqrt(3) * magnitude)


def _coarse(value: float) -> float:
    """An exact mean or deviation would identify the weights."""
    if not value or abs(value) > _MASK_MAGNITUDE:
        return value
    return math.copysign(2 ** (round(2 * math.log2(abs(value))) / 2), value)


def _uniform(centre: float, reach: float) -> Draw:
    return lambda random, count: random.uniform(centre - reach, centre + reach, count)


def _integers(tensor: Tensor, measured: Statistics) -> Draw:
    low, high = int(measured.min or 0), int(measured.max or 0)
    if (tensor.dtype.bits or 0) <= 16:
        # Quantized weights crowd around their zero point.
        mean, deviation = round(measured.mean or 0.0), _coarse(measured.std or 0.0)
        return lambda random, count: random.normal(mean, deviation, count).round().clip(low, high)
    dtype = numpy_dtype(tensor.dtype)
    width = tensor.shape[-1] if len(tensor.shape) > 1 else 1
    if not 1 < width <= _MOST_COORDINATES:
        return lambda random, count: random.integers(low, high, count, dtype, endpoint=True)
    # The rows may be coordinates, as in GatherND, of which each has its own range.
    rows = (chunk.reshape(-1, width) for chunk in tensor.iter_chunks(_CHUNK))
    extremes = np.concatenate([(chunk.min(axis=0), chunk.max(axis=0)) for chunk in rows])
    lows, highs = extremes.min(axis=0), extremes.max(axis=0)
    return lambda random, count: random.integers(lows, highs, (count // width, width), dtype, endpoint=True).ravel()


def _guessed_integers(tensor: Tensor) -> Draw:
    """Narrow ones are codes. Wide ones may be indices, for which only 0 is sure to be valid."""
    if (tensor.dtype.bits or 0) > 8:
        return lambda random, count: np.zeros(count, np.int64)
    limits = integer_limits(numpy_dtype(tensor.dtype))
    return lambda random, count: random.integers(int(limits.min), int(limits.max), count, endpoint=True)
