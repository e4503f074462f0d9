"""Signal-to-noise ratios of inner values, which attention masks and zeros must not fool."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CHUNK = 1 << 16
# Exporters mask with anything from -10,000 to minus infinity, and converters replace one with another.
_MASK = -9000.0
_MASK_GAP = 50
_SURE_MASK = -1e9


def mask_of(values: Array) -> Array | None:
    """The elements that are hugely negative, far from all the others. None if there are none."""
    if values.dtype.kind != "f" or not values.size or not np.fmin.reduce(values, axis=None) <= _MASK:
        return None
    masked = np.asarray(values <= _MASK)
    others = float(np.fmax.reduce(np.abs(values), axis=None, where=~masked, initial=0))
    nearest = float(values.max(where=masked, initial=-np.inf))
    return masked if others * _MASK_GAP < -nearest else None


@np.errstate(all="ignore")
def sqnr_db(exact: Array, got: Array) -> float | None:
    """The power of `exact` over that of the difference. None if the shapes differ.

    An element that is masked in both is left out, as is one that is not finite in `exact`. One that is not finite in
    `got` alone gives minus infinity. Against nothing but zeros, the noise is measured as if they were ones.
    """
    if exact.shape != got.shape:
        return None
    if np.array_equal(exact, got):
        return math.inf
    exact, got = exact.ravel(), got.ravel()
    masked = mask_of(exact)
    signal = noise = 0.0
    for start in range(0, exact.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b = exact[part].astype(np.float64), got[part].astype(np.float64)
        counted = np.isfinite(a)
        if masked is not None:
            still_masked = b <= _MASK
            a = np.where(masked[part] & ~counted, _SURE_MASK, a)
            counted = np.where(masked[part], ~still_masked, counted)
        if not counted.all():
            a, b = a[counted], b[counted]
        b -= a
        signal, noise = signal + float(np.square(a).sum()), noise + float(np.square(b).sum())
    if not math.isfinite(noise):
        return -math.inf
    return 10 * (math.log10(signal or exact.size) - math.log10(noise)) if noise else math.inf


def breaks(exact: Array, got: Array) -> bool:
    """Whether `got` has NaN or infinity where `exact` has a number. A mask may become minus infinity."""
    if got.dtype.kind != "f" or np.isfinite(got).all():
        return False
    if exact.shape != got.shape:
        return is_broken(got) and not is_broken(exact)
    masks = (got == -np.inf) & (exact.astype(np.float64) <= _SURE_MASK)
    return bool((~np.isfinite(got) & np.isfinite(exact) & ~masks).any())


def is_broken(values: Array) -> bool:
    """Whether it has NaN or plus infinity. Minus infinity is usual in a mask."""
    return values.dtype.kind == "f" and not (values < np.inf).all()
