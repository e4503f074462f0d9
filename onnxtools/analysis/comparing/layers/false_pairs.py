"""Finding the pairs of values that only seemed to be the same.

An exporter may scale before a product and another after it, and a runtime may keep a tensor in a layout of its own.
The run shows it: B's layer does worse on A's exact values than it does on its own, since it undoes the difference. A
real error never looks like that, not even one that dies away.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.layers.sweep import LayerErrors

_MARGIN_DB = 10
_CLOSE_DB = 60


def find_false_pairs(layers: Sequence[Layer], readings: Mapping[Layer, LayerErrors]) -> set[Layer]:
    false: set[Layer] = set()
    needed: dict[Layer, float] = {}
    """The total that a value must reach to be believed, given what comes after it."""
    for layer in reversed(layers):
        reading = readings[layer]
        if reading.total is None:
            is_false = reading.alone is None and bool(layer.readers) and reading.shapes is not None
            is_false &= all(readings[source].shapes is None for source in layer.sources) or layer in needed
        else:
            is_false = reading.total < needed.get(layer, -math.inf) or _is_idle_count(layer, readings, false)
        bar = needed.get(layer, -math.inf) if is_false else _bar(reading)
        if is_false and not any(tap.wire.is_output for tap in layer.a.form.taps):
            false.add(layer)
        if bar > -math.inf:
            for source in layer.sources:
                needed[source] = max(bar, needed.get(source, bar))
    return false


def _is_idle_count(layer: Layer, readings: Mapping[Layer, LayerErrors], false: Collection[Layer]) -> bool:
    """Exporters work out sizes and indices in ways of their own. Two that differ to no effect are not a pair."""
    if layer.a.form.is_real or not layer.readers or readings[layer].total == math.inf:
        return False
    totals = [readings[reader].total for reader in layer.readers if reader not in false]
    return all(total is not None and total > _CLOSE_DB for total in totals)


def _bar(reading: LayerErrors) -> float:
    """What its sources must reach. Minus infinity unless exact inputs made it worse."""
    if reading.total is None:
        return -math.inf
    bar = min(reading.total - _MARGIN_DB, _CLOSE_DB)
    return bar if reading.alone is None or reading.alone < bar else -math.inf
