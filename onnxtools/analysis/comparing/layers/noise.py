"""The errors of inner values, where the original may be all zeros or already broken."""

import math
from dataclasses import replace

import numpy as np

from onnxtools.verify.error import SURE_MASK, Array, measure


def sqnr_db(exact: Array, got: Array) -> float | None:
    """None if the shapes differ. B is not blamed for elements that are NaN or plus infinity in A."""
    if exact.shape != got.shape:
        return None
    if np.array_equal(exact, got):
        return math.inf
    if is_broken(exact):
        got = np.where(exact < np.inf, got, exact)
    deviation = measure(exact, got)
    # Any noise on all zeros is an infinite error, which would outrank every real fault. It is held against ones.
    return replace(deviation, original=deviation.original or math.sqrt(exact.size)).sqnr_db


def breaks(exact: Array, got: Array) -> bool:
    """Whether `got` has NaN or infinity where `exact` has a number. A mask may become minus infinity."""
    if got.dtype.kind != "f" or np.isfinite(got).all():
        return False
    if exact.shape != got.shape:
        return is_broken(got) and not is_broken(exact)
    masks = (got == -np.inf) & (exact.astype(np.float64) <= SURE_MASK)
    return bool((~np.isfinite(got) & np.isfinite(exact) & ~masks).any())


def is_broken(values: Array) -> bool:
    """Whether it has NaN or plus infinity. Minus infinity is usual in a mask."""
    return values.dtype.kind == "f" and not (values < np.inf).all()
