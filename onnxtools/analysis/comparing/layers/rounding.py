"""What quantizing, or float16, does to one exact value."""

from dataclasses import dataclass

import numpy as np

from onnxtools.analysis.comparing.layers.noise import sqnr_db
from onnxtools.analysis.comparing.layers.value_forms import QuantParams, Tap
from onnxtools.verify.error import Array, mask_of

_SAMPLE = 1 << 14


@dataclass(frozen=True, slots=True)
class Rounding:
    """The noise that rounding adds to a value, and the range that explains it."""

    sqnr_db: float
    grid: QuantParams | None
    """None for float16."""
    peak: float
    """The largest finite magnitude, apart from a mask."""
    typical: float
    """The median magnitude of a sample, without zeros."""
    mask: float | None
    """The value that masks elements, if there is one."""
    clipped: float
    """The share of the elements that lie outside the grid, if those make most of the noise. Otherwise 0."""


def rounding_at(tap: Tap, exact: Array) -> Rounding | None:
    """None if nothing is lost."""
    return _describe(exact, tap.round(exact), tap.grid)


def rounding_at_run_time(exact: Array) -> Rounding | None:
    """As DynamicQuantizeLinear does it: 8 bits from the least to the greatest value, or to zero."""
    if exact.dtype.kind != "f" or not np.isfinite(exact).all() or not exact.any():
        return None
    low, high = min(float(exact.min()), 0), max(float(exact.max()), 0)
    scale = (high - low) / 255
    grid = QuantParams(scale, round(-low / scale), 0, 255)
    return _describe(exact, grid.decode(grid.encode(exact)), grid)


@np.errstate(all="ignore")
def _describe(exact: Array, rounded: Array, grid: QuantParams | None) -> Rounding | None:
    ratio = np.inf if rounded is exact else sqnr_db(exact, rounded)
    if ratio is None or ratio == np.inf:
        return None
    masked = mask_of(exact)
    counted = np.isfinite(exact) if masked is None else np.isfinite(exact) & ~masked
    magnitudes = np.abs(exact[counted])
    # An odd step, which seldom keeps to one channel.
    sample = magnitudes[:: magnitudes.size // _SAMPLE | 1]
    typical = float(np.median(sample[sample > 0])) if sample.any() else 0.0
    clipped = 0.0
    if grid:
        errors = np.abs(rounded[counted] - exact[counted])
        outside = errors > 0.51 * grid.scale
        if np.square(errors[outside], dtype=np.float64).sum() > np.square(errors[~outside], dtype=np.float64).sum():
            clipped = float(outside.mean())
    mask = None if masked is None else float(exact[masked].min())
    return Rounding(ratio, grid, float(magnitudes.max(initial=0)), typical, mask, clipped)
