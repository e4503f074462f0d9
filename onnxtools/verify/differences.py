"""Comparing what two runs gave for one output.

Rounding errors are in proportion to the numbers that went into an element, which may be far larger than the element.
So the default `atol` is a share of the magnitudes around it. Elements of another order don't count for that, or they
would excuse any error: neither a mask's -1e9 among logits, nor the boxes beside a detector's scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.runtime.providers import CPU
from onnxtools.verify.error import least_fill, measure
from onnxtools.verify.results import OutputDifference

# By bytes per element: rtol, and atol as a share of the magnitudes around the element.
_DEFAULT_TOLERANCES = {2: (1e-2, 1e-2), 4: (1e-3, 1e-4), 8: (1e-3, 1e-4)}
# An output that is nothing but rounding noise has no magnitude to be measured against.
SMALLEST_MAGNITUDE = 1e-3
# A slice has a scale of its own if it has so many elements, but at least this share of the whole tensor's.
_SHORTEST_SLICE = 16
_LEAST_SLICE_SHARE = 0.01
_LEAST_PROVIDER_SQNR_DB = 30.0


@dataclass(frozen=True, slots=True)
class Tolerance:
    """Elements match if `|got - expected| <= atol + rtol * |expected|`. None is the element type's default."""

    atol: float | None = None
    rtol: float | None = None
    least_sqnr_db: float | None = None
    """For an edit that rounds: an output also matches if its signal-to-noise ratio is at least this."""

    @property
    def is_given(self) -> bool:
        """Whether the user set it."""
        return self.atol is not None or self.rtol is not None

    def on(self, provider: str) -> "Tolerance":
        """For a run on that provider. Many compute in float16."""
        return Tolerance(least_sqnr_db=_LEAST_PROVIDER_SQNR_DB) if provider != CPU and self == Tolerance() else self

    def allowed(self, expected: NDArray[Any], types: Sequence[np.dtype[Any]]) -> NDArray[Any]:
        """The error that each element may have."""
        narrowest = min((dtype.itemsize for dtype in types if dtype.kind == "f"), default=0)
        rtol, share = _DEFAULT_TOLERANCES.get(narrowest, (0.0, 0.0))
        if self.rtol is not None:
            rtol = self.rtol
        magnitudes = _magnitudes(expected)
        atol = share * _scales(magnitudes) if self.atol is None else self.atol
        return np.asarray(atol + rtol * magnitudes)


def _magnitudes(array: NDArray[Any]) -> NDArray[Any]:
    """With 0 for NaN and infinity."""
    return np.asarray(np.nan_to_num(np.abs(array.astype(np.float64)), nan=0, posinf=0))


def is_ordinary(array: NDArray[Any]) -> NDArray[Any]:
    """For each element, whether it is finite and no fill value, which is orders of magnitude above the others."""
    magnitudes = _magnitudes(array)
    return np.asarray(np.isfinite(array) & (magnitudes < least_fill(magnitudes)))


def _scales(magnitudes: NDArray[Any]) -> NDArray[Any]:
    """For each element, the largest ordinary magnitude of its row, column or channel, whichever is least."""
    ordinary = np.where(magnitudes < least_fill(magnitudes), magnitudes, 0)
    largest = ordinary.max(initial=SMALLEST_MAGNITUDE)
    scales = np.asarray(largest)
    for axis, length in enumerate(ordinary.shape):
        if ordinary.size >= length * _SHORTEST_SLICE:
            others = tuple(other for other in range(ordinary.ndim) if other != axis)
            scales = np.minimum(scales, ordinary.max(others, keepdims=True))
    least = max(min(largest, 1), largest * _LEAST_SLICE_SHARE)
    return np.asarray(np.maximum(scales, least))


def compare(name: str, expected: Any, got: Any, tolerance: Tolerance) -> OutputDifference:
    """Compare tensors, or the sequences, maps and optionals that onnxruntime gives as lists, dicts and None."""
    if isinstance(expected, dict) and isinstance(got, dict):
        if expected.keys() != got.keys():
            return OutputDifference(name, False, None, "the maps have different keys")
        return compare(name, np.array([*expected.values()]), np.array([got[key] for key in expected]), tolerance)
    if isinstance(expected, list) and isinstance(got, list):
        if len(expected) != len(got):
            return OutputDifference(name, False, None, f"{len(got)} items instead of {len(expected)}")
        return worst(name, [compare(name, *pair, tolerance) for pair in zip(expected, got, strict=True)])
    if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
        return _compare_tensors(name, expected, got, tolerance)
    same = expected is None and got is None
    return OutputDifference(name, same, None, None if same else "not the same kind of value")


def _compare_tensors(name: str, expected: NDArray[Any], got: NDArray[Any], tolerance: Tolerance) -> OutputDifference:
    if expected.shape != got.shape:
        return OutputDifference(name, False, None, f"shape {list(got.shape)} instead of {list(expected.shape)}")
    if expected.dtype.kind in "OUS" or got.dtype.kind in "OUS":
        same = expected.tolist() == got.tolist()
        return OutputDifference(name, same, None, None if same else "the strings differ")
    types = (expected.dtype, got.dtype)
    expected, got = np.atleast_1d(expected, got)
    differs = (expected != got) & ~((expected != expected) & (got != got))
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(got[differs].astype(np.float64) - expected[differs].astype(np.float64))
    if not np.isfinite(errors).all():
        return OutputDifference(name, False, math.inf, "NaN or infinity in only one of the two")
    deviation = measure(expected, got)
    cosine = deviation.cosine
    sqnr_db = deviation.sqnr_db if expected.size else None
    if not errors.size:
        return OutputDifference(name, True, 0.0, None, cosine, sqnr_db)
    if "f" not in (types[0].kind, types[1].kind):
        # Neighbouring integers above 2**53 are the same float.
        errors = np.maximum(errors, 1)
    beyond = int(np.count_nonzero(errors > tolerance.allowed(expected, types)[differs]))
    if tolerance.least_sqnr_db is not None and sqnr_db is not None and sqnr_db >= tolerance.least_sqnr_db:
        beyond = 0
    problem = f"{beyond:,} of {expected.size:,} elements are beyond the tolerance" if beyond else None
    return OutputDifference(name, not beyond, float(errors.max()), problem, cosine, sqnr_db)


def worst(name: str, differences: Sequence[OutputDifference]) -> OutputDifference:
    """One verdict for several parts or runs: the gravest problem, the largest error and the least closeness."""
    if not differences:
        return OutputDifference(name, True, None)
    gravest = max(differences, key=_gravity)
    if gravest.max_abs_error is None:
        return gravest
    return replace(
        gravest,
        max_abs_error=max(each.max_abs_error or 0.0 for each in differences),
        cosine=min((each.cosine for each in differences if each.cosine is not None), default=None),
        sqnr_db=min((each.sqnr_db for each in differences if each.sqnr_db is not None), default=None),
    )


def _gravity(difference: OutputDifference) -> tuple[int, bool]:
    """A mismatch is graver than what can't be compared, and NaN or infinity is the gravest mismatch."""
    return (True, None, False).index(difference.matches), difference.max_abs_error == math.inf
