"""Choosing the layers to keep in float.

Nodes are ranked by their own error, which doesn't tell how much each matters to the outputs. So the worst are all put
in float, and `find_precise` quantizes again those that cost the outputs little.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.layers.repeats import Repeats
from onnxtools.analysis.comparing.layers.sweep import LayerErrors
from onnxtools.progress import Progress
from onnxtools.verify.precision_search import find_precise

_MOST_REMEDIES = 16
_MOST_LAYERS = 40
_SUSPECT_DB = 80
_POOR_DB = 20
# A value's rounding counts as the cause of an error that is at most so much worse.
_ROUNDING_DB = 6
# The shares of the outputs' noise that one remedy, and all together, must remove.
_WORTHWHILE, _LEAST_GAIN = 0.05, 0.2

Remedy = frozenset[Layer]
"""The layers that must all be in float to rid one suspect, with its repeats, of its error."""


def find_remedies(
    readings: Mapping[Layer, LayerErrors], narrowed: Collection[Layer], repeats: Repeats
) -> dict[Remedy, float]:
    """Each with its suspect's ratio, worst first."""
    harms = {layer: harm for layer, reading in readings.items() if (harm := _harm(reading)) < _SUSPECT_DB}
    remedies: dict[Remedy, float] = {}
    for group in repeats.group(harms):
        needed = {layer for suspect in group for layer in _needed_for(suspect, readings)}
        if remedy := frozenset(layer for layer in needed if layer in narrowed):
            remedies.setdefault(remedy, harms[group[0]])
    return remedies


def _harm(reading: LayerErrors) -> float:
    """A node that only moves a badly rounded value adds no error, but it would once the value is mended."""
    own = math.inf if reading.own is None else reading.own
    return min(own, reading.rounding.sqnr_db) if reading.rounding else own


def _needed_for(suspect: Layer, readings: Mapping[Layer, LayerErrors]) -> list[Layer]:
    """A value stays in float only between nodes that are."""
    reading = readings[suspect]
    needed = [suspect]
    if reading.rounding and reading.rounding.sqnr_db <= max(_harm(reading), 0) + _ROUNDING_DB:
        needed += suspect.readers
    if reading.magnifies:
        for source in suspect.sources:
            if readings[source].rounding:
                needed += [source, *source.readers]
    return needed


def choose_untried(remedies: Mapping[Remedy, float], most: int) -> Remedy:
    """Those of the worst suspects, for when the outputs can't tell."""
    kept: Remedy = frozenset()
    for remedy, ratio in remedies.items():
        if ratio >= _POOR_DB or (kept and len(kept | remedy) > most):
            break
        kept |= remedy
    return kept


def most_layers(layers: Collection[Layer], narrowed: Collection[Layer]) -> int:
    """How many may be kept, unless one remedy alone has more. Keeping most of them would undo the quantization."""
    return min(max(_MOST_LAYERS, len(layers) // 20), len(narrowed) // 2)


def choose(remedies: Collection[Remedy], most: int, noise_of: Callable[[Remedy], float], progress: Progress) -> Remedy:
    """`noise_of` tries a choice, and gives the outputs' noise as a share of their power."""
    suspects = list(remedies)[:_MOST_REMEDIES]
    tried = functools.cache(noise_of)
    before = tried(frozenset())
    needed = find_precise(
        suspects[::-1],
        lambda some: tried(_union(some)),
        max_added_error=_WORTHWHILE * before,
        ranked=True,
        progress=progress,
    )
    chosen = list(reversed(needed))
    while len(_union(chosen)) > most and len(chosen) > 1:
        chosen.remove(min(chosen, key=lambda remedy: needed[remedy].added_error / len(remedy)))
    return _union(chosen) if tried(_union(chosen)) <= (1 - _LEAST_GAIN) * before else frozenset()


def _union(remedies: Collection[Remedy]) -> Remedy:
    return frozenset().union(*remedies)
