"""Values that no training gives, and that the model needs as they are: round numbers, counts and attention masks."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

float_limits: Callable[[Any], Any] = ml_dtypes.finfo
integer_limits: Callable[[Any], Any] = ml_dtypes.iinfo
"""Unlike numpy's, these know the narrow types."""

_WELL_KNOWN = (
    *(0.044715, math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi), 1.702),  # The forms of Gelu.
    *(1.6732632423543772, 1.0507009873554805),  # Selu's.
    *(math.e, math.log(2), 1 / math.log(2), math.log(10), 1 / math.log(10), math.log(10_000), math.log(2 * math.pi)),
)
_POWERS = (1, -1, 2, -2, -4)
"""Attention divides by the root of the head's size, or each of its two operands by the fourth root."""


def is_round(number: Any) -> bool:
    """`number` is a numpy scalar. About one learned float32 in a thousand passes."""
    if number.dtype.kind in "biu" or "int" in number.dtype.name:
        size = abs(int(number))
        # Most bytes have two digits, and a zero point is measured on the user's data.
        return _is_binary(size) or (number.dtype.itemsize > 1 and len(str(size).rstrip("0")) <= 2)
    if number.dtype.kind == "c":
        return is_round(number.real) and is_round(number.imag)
    return _is_round_float(number)


def is_neutral(number: Any) -> bool:
    """0, 1, -1, NaN or infinity. Any other number of a fitted model may be a median or a threshold, however round."""
    return bool(abs(number) in (0, 1) or not np.isfinite(number))


def _is_round_float(number: Any) -> bool:
    size, limits = abs(float(number)), float_limits(number.dtype)
    if math.isnan(size) or size >= float(limits.max):
        return True
    if size <= float(limits.smallest_normal):
        return size in (0, float(limits.smallest_normal))
    # Exporters compute in float32 or wider. A narrow type has so few values that many would pass with three digits.
    digits, error = (3, 2.0**-23) if limits.bits >= 32 else (1, float(limits.eps) / 2)

    def is_near(other: float) -> bool:
        return math.isclose(size, other, rel_tol=error)

    if any(map(is_near, _WELL_KNOWN)) or is_near(_rounded(size, digits)):
        return True
    if is_near(_rounded(size / math.pi, digits) * math.pi):
        return True
    if not 1e-40 < size < 1e40:
        return False
    for power in _POWERS:
        raised = size**power
        binary = 2.0 ** round(math.log2(raised))
        if any(base > 0 and is_near(base ** (1 / power)) for base in (_rounded(raised, digits), binary, binary - 1)):
            return True
    return False


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _is_binary(size: int) -> bool:
    """A power of two, or one less."""
    return size & (size - 1) == 0 or size & (size + 1) == 0


def is_count(flat: NDArray[Any]) -> bool:
    """0, 1, 2 and so on, as the positions of a text model are. It may start at 1."""
    if flat.dtype.name not in ("int32", "int64") or flat[0] not in (0, 1):
        return False
    return bool((np.diff(flat) == 1).all())


def is_band_mask(array: NDArray[Any]) -> bool:
    """Two round numbers, of which one fills a band of diagonals: a causal mask, or a sliding window."""
    if array.ndim < 2 or min(array.shape[-2:]) < 2:
        return False
    matrices = array.reshape(-1, *array.shape[-2:])
    first = matrices[0]
    if not (matrices == first).all() or not (first[1:, 1:] == first[:-1, :-1]).all():
        return False
    diagonals = np.concatenate([first[:0:-1, 0], first[0]])
    values = np.unique(diagonals)
    edges = int(np.count_nonzero(diagonals[1:] != diagonals[:-1]))
    return len(values) == 2 and all(map(is_round, values)) and edges <= 2
