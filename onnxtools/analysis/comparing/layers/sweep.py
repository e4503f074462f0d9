"""Measuring every layer, a slice of them at a time.

Each slice is run up to four ways:

- A as it is gives the *exact* values, and B as it is gives the *total* error.
- B's layers run each alone, on the exact values rounded as B would hold them. No earlier error reaches them.
- A's layers run on those same rounded values. What is left between the two is the layer's own doing.

A value is kept until the last layer that reads it has run, so memory does not grow with the number of layers.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxtools.analysis.comparing.layers.noise import breaks, is_broken, sqnr_db
from onnxtools.analysis.comparing.layers.pairing import Layer, Region
from onnxtools.analysis.comparing.layers.partial_model import PartialModel, StagedModel, own_name
from onnxtools.analysis.comparing.layers.rounding import Rounding, rounding_at, rounding_at_run_time
from onnxtools.analysis.comparing.layers.value_forms import Tap, Values
from onnxtools.progress import Progress
from onnxtools.verify.error import Array
from onnxtools.worker import WorkerError

SLICE_BYTES = 8 << 20
"""Of a slice's exact values. A larger value is a slice of its own."""
_MOST_LAYERS = 256
_MOST_UNSIZED = 16
# A layer answers for the rounding of its inputs only if it makes that so much worse.
_MAGNIFIES_DB = 10
_SUMMARIZED = 8

_Arrays = dict[Tap, Array]


@dataclass(slots=True)
class LayerErrors:
    """The ratios are in decibels, and None where there is nothing to compare."""

    total: float | None = None
    alone: float | None = None
    """On exact inputs, with the rounding of those."""
    own: float | None = None
    magnifies: bool = False
    """Whether `own` is mostly the rounding of its inputs, made worse."""
    rounding: Rounding | None = None
    """Of its output."""
    input_rounding: Rounding | None = None
    """The worst of those that it quantizes at run time."""
    breaks: bool = False
    """Whether B has NaN or infinity here, and A has not."""
    a_is_broken: bool = False
    b_is_broken: bool = False
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """If they differ when both run as they are."""


class Sweep:
    """Runs the layers in order, and fills `readings`."""

    def __init__(self, layers: Sequence[Layer], values: Values, a: StagedModel, b: StagedModel) -> None:
        self._layers, self._values, self._a, self._b = layers, values, a, b
        self._held: _Arrays = {}
        self._largest = 0
        self.readings = {layer: LayerErrors() for layer in layers}
        self.failure: str | None = None
        """The runtime's message for the first layer that it could not run."""

    def run(self, progress: Progress) -> None:
        waiting = {layer: len(layer.readers) for layer in self._layers}
        done = 0
        for layers in self._iter_slices():
            progress("comparing layers", done, len(self._layers))
            self._measure(layers)
            done += len(layers)
            sources = [source for layer in layers for source in layer.sources]
            for source in sources:
                waiting[source] -= 1
            for finished in (layer for layer in (*layers, *sources) if not waiting[layer]):
                for tap in (*finished.a.form.taps, *finished.b.form.taps):
                    self._held.pop(tap, None)

    def _iter_slices(self) -> Iterator[list[Layer]]:
        """A value whose size only a run can tell is taken to be as large as the largest so far."""
        layers: list[Layer] = []
        nbytes = unsized = 0
        for layer in self._layers:
            known = self._values.fact(layer.a.form.root).nbytes
            size = known if isinstance(known, int) else self._largest
            if layers and (nbytes + size > SLICE_BYTES or len(layers) == _MOST_LAYERS or unsized == _MOST_UNSIZED):
                yield layers
                layers, nbytes, unsized = [], 0, 0
            layers.append(layer)
            nbytes += size
            unsized += not isinstance(known, int)
        if layers:
            yield layers

    def _measure(self, layers: Sequence[Layer]) -> None:
        self._held |= self._run(self._a, [layer.a for layer in layers], self._as_held, alone=False)
        self._held |= self._run(self._b, [layer.b for layer in layers], self._as_held, alone=False)
        results = self._run(self._b, [layer.b for layer in layers], self._as_rounded, alone=True)
        exact = {layer: values for layer in layers if (values := self._exact(layer)) is not None}
        for layer, values in exact.items():
            self._largest = max(self._largest, values.nbytes)
            self.readings[layer].rounding = rounding_at(layer.b.form.coarsest, values)
        on_rounded = [layer.a for layer in layers if self._input_db(layer) < math.inf]
        results |= self._run(self._a, on_rounded, self._as_rounded, alone=True)
        for layer, values in exact.items():
            self._read_total(layer, values)
            self._read_own(layer, values, results)

    def _read_total(self, layer: Layer, exact: Array) -> None:
        reading, got = self.readings[layer], _value(layer.b, self._held)
        reading.a_is_broken = is_broken(exact)
        if got is not None:
            reading.b_is_broken = is_broken(got)
            reading.total, reading.breaks = sqnr_db(exact, got), breaks(exact, got)
            reading.shapes = None if exact.shape == got.shape else (exact.shape, got.shape)

    def _read_own(self, layer: Layer, exact: Array, results: _Arrays) -> None:
        reading, got, reference = self.readings[layer], _value(layer.b, results), _value(layer.a, results)
        if got is None:
            return
        reading.own = reading.alone = sqnr_db(exact, got)
        if reference is not None:
            added, carried = sqnr_db(reference, got), sqnr_db(exact, reference)
            if added is not None and carried is not None:
                is_worse = carried < min(added, self._input_db(layer) - _MAGNIFIES_DB)
                reading.magnifies = is_worse and not self._is_summary(layer, exact)
                reading.own = reading.alone if reading.magnifies else added
            elif added is not None:
                reading.own = added
        if any(vertex.node.op_type.startswith("DynamicQuantize") for vertex in layer.b.vertices):
            inputs = [self._exact(source) for source in layer.sources]
            inputs += [self._b.inputs.get(wire) for vertex in layer.b.vertices for wire in vertex.needs]
            found = filter(None, (rounding_at_run_time(values) for values in inputs if values is not None))
            reading.input_rounding = min(found, key=lambda rounding: rounding.sqnr_db, default=None)

    def _is_summary(self, layer: Layer, exact: Array) -> bool:
        """A mean near zero has a poor ratio, though its error is less than that of any element."""
        inputs = (self._exact(source) for source in layer.sources if self.readings[source].rounding)
        return all(values is None or values.size >= _SUMMARIZED * exact.size for values in inputs)

    def _input_db(self, layer: Layer) -> float:
        roundings = (self.readings[source].rounding for source in layer.sources)
        return min((rounding.sqnr_db for rounding in roundings if rounding), default=math.inf)

    def _exact(self, layer: Layer) -> Array | None:
        return _value(layer.a, self._held)

    def _as_held(self, tap: Tap, source: Layer) -> Array | None:
        return self._held.get(tap)

    def _as_rounded(self, tap: Tap, source: Layer) -> Array | None:
        exact = self._exact(source)
        return None if exact is None else tap.write(source.b.form.coarsest.round(exact))

    def _run(
        self,
        staged: StagedModel,
        regions: Sequence[Region],
        given: Callable[[Tap, Layer], Array | None],
        *,
        alone: bool,
    ) -> _Arrays:
        """The taps of those regions that run. Unless they run `alone`, they read each other's results."""
        if not regions:
            return {}
        try:
            return self._run_together(staged, regions, given, alone=alone)
        except WorkerError as error:
            if len(regions) == 1:
                self.failure = self.failure or str(error)
                return {}
        half = len(regions) // 2
        first = self._run(staged, regions[:half], given, alone=alone)
        if not alone:
            self._held |= first
        return first | self._run(staged, regions[half:], given, alone=alone)

    def _run_together(
        self,
        staged: StagedModel,
        regions: Sequence[Region],
        given: Callable[[Tap, Layer], Array | None],
        *,
        alone: bool,
    ) -> _Arrays:
        fed: _Arrays = {}
        made: dict[Tap, None] = {}
        runnable = []
        for region in regions:
            outside = {tap: source for tap, source in region.sources.items() if alone or tap not in made}
            arrays = {tap: fed[tap] if tap in fed else given(tap, source) for tap, source in outside.items()}
            present = {tap: array for tap, array in arrays.items() if array is not None}
            if len(present) == len(arrays):
                fed |= present
                made |= dict.fromkeys(region.form.taps)
                runnable.append(region)
        if not runnable:
            return {}
        piece, cut = PartialModel(staged), {tap.wire for tap in fed}
        for tap, array in fed.items():
            piece.feed(staged.name(tap.wire), array)
        piece.add_regions(staged, runnable, cut)
        names = {tap: own_name(staged.name(tap.wire)) if tap in fed else staged.name(tap.wire) for tap in made}
        results = piece.run(list(names.values()))
        return {tap: results[name] for tap, name in names.items()}


def _value(region: Region, arrays: Mapping[Tap, Array]) -> Array | None:
    tap = region.form.coarsest
    return tap.read(arrays[tap]) if tap in arrays else None
