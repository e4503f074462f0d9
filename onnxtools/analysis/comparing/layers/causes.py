"""The likely cause of a layer's own error: of the things that differ in it, the one that is noisiest by itself."""

import math
from collections.abc import Iterator, Mapping

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.layers.rounding import Rounding
from onnxtools.analysis.comparing.layers.sweep import LayerErrors
from onnxtools.analysis.comparing.results import NodeComparison, WeightChange, WeightComparison

_LARGEST_HALF, _SMALLEST_NORMAL_HALF = 65504, 6.1e-5
_OUTLIER = 20
# A suspect that is so much quieter than the error does not explain it.
_EXPLAINS_DB = 20
# The same, beside a weight whose error is not known.
_EXPLAINS_ALONE_DB = 3
# Where a table is quantized, its rows are on the same grid. It is the weight that one can change.
_WEIGHT_FIRST_DB = 3


class Causes:
    def __init__(
        self, readings: Mapping[Layer, LayerErrors], nodes: NodeComparison, weights: WeightComparison | None
    ) -> None:
        self._readings = readings
        self._nodes = {change.a.name: change for change in nodes.changed if not change.a.graph}
        self._has_weights = weights is not None
        self._weights = {change.a.name: change for change in weights.changed} if weights else {}

    def explain(self, layer: Layer) -> str | None:
        reading = self._readings[layer]
        if reading.magnifies:
            roundings = filter(None, (self._readings[source].rounding for source in layer.sources))
            worst = min(roundings, key=lambda rounding: rounding.sqnr_db)
            return f"it magnifies the rounding of its input to {_precision(worst)}"
        ratio, cause = min(self._iter_suspects(layer), default=(math.inf, None))
        changes = filter(None, (self._weights.get(wire.name) for wire in layer.a.iter_constants()))
        is_measured = self._has_weights and all(change.relative_error is not None for change in changes)
        margin = _EXPLAINS_DB if is_measured else _EXPLAINS_ALONE_DB
        if reading.own is not None and ratio <= max(reading.own, 0) + margin:
            return cause
        return self._change(layer) or (cause if is_measured else None)

    def _iter_suspects(self, layer: Layer) -> Iterator[tuple[float, str]]:
        reading = self._readings[layer]
        if reading.rounding:
            yield reading.rounding.sqnr_db, _rounding_text(reading.rounding, "output")
        if reading.input_rounding:
            yield reading.input_rounding.sqnr_db, _rounding_text(reading.input_rounding, "input")
        for wire in layer.a.iter_constants():
            change = self._weights.get(wire.name)
            if change and change.relative_error:
                yield -20 * math.log10(change.relative_error) - _WEIGHT_FIRST_DB, _weight_text(change)

    def _change(self, layer: Layer) -> str | None:
        for vertex in reversed(layer.a.vertices):
            if node := self._nodes.get(vertex.label):
                if node.a.operator != node.b.operator:
                    return f"{node.a.operator} became {node.b.operator}"
                what = "constant" if node.a.operator == "Constant" else node.changes[0].what
                return f"its {what} changed"
        return None


def _precision(rounding: Rounding) -> str:
    grid = rounding.grid
    return f"{(grid.high - grid.low).bit_length()} bits" if grid else "float16"


def _rounding_text(rounding: Rounding, role: str) -> str:
    grid = rounding.grid
    if grid is None:
        if rounding.peak > _LARGEST_HALF:
            return f"its {role} reaches {rounding.peak:.2g}, and float16 ends at {_LARGEST_HALF}"
        if rounding.typical < _SMALLEST_NORMAL_HALF:
            return f"its {role} is typically {rounding.typical:.2g}, too small for float16"
        return f"its {role} is rounded to float16"
    if not 0 < grid.scale < math.inf:
        return f"its {role} has a scale of {grid.scale:g}"
    start = f"its {role} has a scale of {grid.scale:.2g}"
    if rounding.mask is not None and grid.scale > rounding.typical:
        return f"{start}, set by a mask of {rounding.mask:.2g}"
    low, high = ((code - grid.zero_point) * grid.scale for code in (grid.low, grid.high))
    if rounding.clipped:
        return f"{_percent(rounding.clipped)} of its {role} is clipped to the quantized range, {low:.3g} to {high:.3g}"
    if max(-low, high) > _OUTLIER * rounding.peak:
        return f"{start}, but it reaches only {rounding.peak:.2g}"
    if rounding.peak > _OUTLIER * rounding.typical:
        return f"{start}, set by outliers: {rounding.peak:.3g}, where {rounding.typical:.2g} is typical"
    return f"its {role} is rounded to {_precision(rounding)}"


def _weight_text(change: WeightChange) -> str:
    if change.max_abs_error == math.inf:
        return f"a weight has NaN or infinity: {change.a.name}"
    if change.relative_error == math.inf:
        return f"a weight is no longer zero: {change.a.name}"
    if change.b.type == "float16" and (change.max_abs_error or 0) > 2 * _LARGEST_HALF:
        return f"a weight is too large for float16: {change.a.name}"
    form = f" as {change.b.type}" if change.a.type != change.b.type else ""
    return f"a weight is off by {_percent(change.relative_error or 0)}{form}: {change.a.name}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share < 1000 else f"{100 * share:.2g}%"
