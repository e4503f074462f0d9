"""Running B as if some of its layers had been left in float, without quantizing it again.

The mixed graph has A's nodes for those layers and B's for the rest, with conversions where they meet. It follows the
rule of ONNX Runtime's quantizer: in a QDQ model a value is quantized, for all its readers, as long as its producer or
any reader is.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from onnxtools.analysis.comparing.contents import is_setting
from onnxtools.analysis.comparing.layers.pairing import Layer, Region
from onnxtools.analysis.comparing.layers.partial_model import PartialModel, StagedModel, own_name
from onnxtools.analysis.comparing.layers.value_forms import QuantParams, Tap, Values
from onnxtools.verify.error import Array

_FLOAT = np.dtype(np.float32)


def find_narrowed(layers: Sequence[Layer], a: Values, b: Values) -> set[Layer]:
    """The layers that a quantizer or a converter gave fewer bits, and could be told to leave alone."""
    narrowed = set()
    for layer in layers:
        real_sources = [source for source in layer.sources if source.a.form.is_real]
        is_enclosed = _is_quantized(layer) and all(map(_is_quantized, real_sources))
        if is_enclosed or _least_bits(layer.b, b) < _least_bits(layer.a, a):
            narrowed.add(layer)
    # Some quantizers mark only the inputs of a node.
    for layer in filter(_is_quantized, layers):
        if layer not in narrowed and narrowed.isdisjoint(layer.readers):
            narrowed.update(layer.readers)
    return narrowed


def _is_quantized(layer: Layer) -> bool:
    return layer.b.form.coarsest.grid is not None and layer.a.form.coarsest.grid is None


def _least_bits(region: Region, values: Values) -> int:
    """Of its result and its weights."""
    widths = [values.bits(region.form.root) if region.form.is_real else 64]
    for wire in region.iter_constants():
        if wire.constant and not is_setting(wire.constant) and wire.constant.dtype.kind != "bool":
            widths.append(wire.constant.dtype.bits or 64)
    return min(widths)


class MixedPrecision:
    """B, with a choice of its layers replaced by A's."""

    def __init__(self, layers: Sequence[Layer], narrowed: Collection[Layer], a: StagedModel, b: StagedModel) -> None:
        self._layers, self._narrowed, self._a, self._b = layers, narrowed, a, b
        self._outputs = [tap for layer in layers for tap in layer.b.form.taps if tap.wire.is_output]

    def run(self, kept: Collection[Layer]) -> dict[str, Array]:
        """The outputs, by B's names. Raises `WorkerError`."""
        from_a = {layer for layer in self._layers if layer in kept or self._is_freed(layer, kept)}
        cut = {tap.wire for layer in from_a for tap in (*layer.a.form.taps, *layer.b.form.taps)}
        bridged = {source for layer in from_a for source in layer.a.sources.values()} - from_a
        cut.update(tap.wire for layer in bridged for tap in layer.a.form.taps)
        piece = PartialModel(self._b)
        piece.add_regions(self._a, [layer.a for layer in self._layers if layer in from_a], cut)
        piece.add_regions(self._b, [layer.b for layer in self._layers if layer not in from_a], cut)
        for layer in self._layers:
            if layer in from_a:
                self._hand_to_b(piece, layer, kept)
            elif layer in bridged:
                tap = layer.b.form.coarsest
                _write(piece, _read(piece, self._b.name(tap.wire), tap), self._a, layer.a.form.taps)
        results: Mapping[str, Array] = piece.run([self._b.name(tap.wire) for tap in self._outputs])
        return {tap.wire.name: results[self._b.name(tap.wire)] for tap in self._outputs}

    def _is_freed(self, layer: Layer, kept: Collection[Layer]) -> bool:
        """Whether it is in float already, and its result was quantized only for readers that are now kept."""
        return layer not in self._narrowed and _is_quantized(layer) and not self._is_wanted(layer, kept)

    def _is_wanted(self, layer: Layer, kept: Collection[Layer]) -> bool:
        return any(reader in self._narrowed and reader not in kept for reader in layer.readers)

    def _hand_to_b(self, piece: PartialModel, layer: Layer, kept: Collection[Layer]) -> None:
        source, coarsest = layer.a.form.coarsest, layer.b.form.coarsest
        value = _read(piece, own_name(self._a.name(source.wire)), source)
        is_qdq = not any(tap.holds_codes for tap in layer.b.form.taps)
        if coarsest.grid and is_qdq and self._is_wanted(layer, kept):
            value = _decoded(piece, _encoded(piece, value, coarsest.grid), coarsest.grid)
        _write(piece, value, self._a, layer.a.form.taps)
        _write(piece, value, self._b, layer.b.form.taps)


def _read(piece: PartialModel, name: str, tap: Tap) -> str:
    return _decoded(piece, name, tap.grid) if tap.grid and tap.holds_codes else name


def _write(piece: PartialModel, value: str, staged: StagedModel, taps: Sequence[Tap]) -> None:
    for tap in taps:
        stored = _encoded(piece, value, tap.grid) if tap.grid and tap.holds_codes else value
        piece.store(piece.compute("Cast", stored, to=tap.dtype), staged.name(tap.wire))


def _encoded(piece: PartialModel, value: str, grid: QuantParams) -> str:
    """In plain arithmetic, which serves codes of any width in any opset that has Round."""
    steps = piece.compute("Round", piece.compute("Div", piece.compute("Cast", value, to=_FLOAT), grid.scale))
    return piece.compute("Clip", piece.compute("Add", steps, grid.zero_point), grid.low, grid.high)


def _decoded(piece: PartialModel, codes: str, grid: QuantParams) -> str:
    steps = piece.compute("Sub", piece.compute("Cast", codes, to=_FLOAT), grid.zero_point)
    return piece.compute("Mul", steps, grid.scale)
