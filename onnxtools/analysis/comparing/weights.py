"""Pairing the weights of two models, and measuring how far apart each pair is."""

import math
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from onnxtools.analysis.comparing.contents import Contents, is_setting, same_content
from onnxtools.analysis.comparing.joining import join
from onnxtools.analysis.comparing.matching import Matching
from onnxtools.analysis.comparing.modules import Modules
from onnxtools.analysis.comparing.operator_forms import is_adapter, operands, plain_form, same_form, transposes_weight
from onnxtools.analysis.comparing.quantization import (
    QUANTIZED_SUFFIX,
    Quantization,
    find_quantizations,
    holds_packed_codes,
)
from onnxtools.analysis.comparing.results import Rename, WeightChange, WeightComparison, WeightRef
from onnxtools.errors import WeightsError
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Tensor
from onnxtools.progress import Progress

_MOST_ADAPTERS = 6
_SUFFIX = re.compile(f"({QUANTIZED_SUFFIX}|(_DQ)?_Q[248]|_Bnb4)$")
_LARGEST_SPARSE = 1 << 26


@dataclass(slots=True, eq=False)
class _Stored:
    """A weight of one model, with how it is quantized."""

    wire: Wire
    tensor: Tensor
    quantization: Quantization | None
    modules: Modules

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.quantization and self.quantization.codes.shape) or self.tensor.shape

    @property
    def type(self) -> str:
        found = self.quantization
        if found is None:
            return f"sparse {self.tensor.dtype}" if self.tensor.sparse else str(self.tensor.dtype)
        packing, block_size = found.codes.packing, found.codes.block_size
        codes = f"uint{found.codes.bits}" if packing == "nbits" else packing or self.tensor.dtype
        if block_size:
            return f"{codes} in blocks of {block_size}"
        return f"{codes} per {'tensor' if found.scale.size == 1 else 'channel'}"

    @property
    def ref(self) -> WeightRef:
        return WeightRef(self.wire.name, self.type, self.shape, self.modules.of_weight(self.wire))

    @property
    def is_listed(self) -> bool:
        """A Constant that holds a setting is reported as a node."""
        return self.wire.producer is None or not is_setting(self.tensor)


class WeightComparer:
    """Two weights are a pair if matched nodes use them in the same place; the rest pair by name, then by content."""

    def __init__(self, matching: Matching, contents: Contents, modules: tuple[Modules, Modules]) -> None:
        self._matching = matching
        self._sides = _weights(matching.a, modules[0]), _weights(matching.b, modules[1])
        self._pairs: dict[tuple[_Stored, _Stored], bool] = {}
        """With whether one is stored as the other's transpose."""
        self._origins = _origins(self._sides[0]), _origins(self._sides[1])
        users = {vertex for wire in self._origins[0] for vertex, _ in wire.uses}
        for a, b in matching.pairs:
            if (a in users or a.operator == "Constant") and same_form(a, b):
                self._pair_operands(a, b)
        for scopes in matching.scopes.items():
            for one, other in matching.output_pairs(*scopes):
                self._pair_wires(one, other, flipped=False)
        self._unpaired = [list(side.values()) for side in self._sides]
        self._drop_paired()
        self._join(lambda weight: weight.wire.name)
        self._join(lambda weight: _SUFFIX.sub("", weight.wire.name))
        self._join(lambda weight: contents.sample(weight.tensor))

    def iter_renames(self) -> Iterator[Rename]:
        for a, b in self._pairs:
            if a.wire.name != b.wire.name and a.type == b.type and not (a.wire.producer or b.wire.producer):
                yield Rename("value", a.wire.name, b.wire.name)

    def compare(self, progress: Progress) -> WeightComparison:
        pairs = [(a, b, flipped) for (a, b), flipped in self._pairs.items() if a.is_listed and b.is_listed]
        total, done = sum(a.tensor.size for a, _, _ in pairs), 0
        unchanged, changed, unread = 0, [], []
        for a, b, flipped in pairs:
            progress("comparing weights", done, total)
            done += a.tensor.size
            try:
                change = _compare(a, b, flipped)
            except WeightsError as error:
                unread.append(WeightChange(a.ref, b.ref, note=str(error)))
                continue
            if change:
                changed.append((a, b, change))
            else:
                unchanged += 1
        # A change of scale is already in its weight's error.
        parts = _parts([weight for a, b, _ in changed for weight in (a, b)])
        own = [change for a, b, change in changed if not (a.tensor in parts and b.tensor in parts)]
        own.sort(key=lambda each: (each.relative_error is None, -(each.relative_error or 0)))
        removed, added = (self._leftovers(side) for side in (0, 1))
        return WeightComparison(unchanged, tuple(own), added, removed, tuple(unread))

    def _drop_paired(self) -> None:
        paired = set(chain.from_iterable(self._pairs))
        for weights in self._unpaired:
            weights[:] = [weight for weight in weights if weight not in paired and weight.is_listed]

    def _leftovers(self, side: int) -> tuple[WeightRef, ...]:
        parts = _parts(list(self._sides[side].values()))
        own = (weight for weight in self._unpaired[side] if weight.tensor not in parts)
        # A setting comes and goes with the node that uses it.
        refs = [weight.ref for weight in own if not (weight.wire.uses and is_setting(weight.tensor))]
        return tuple(sorted(refs, key=lambda ref: -math.prod(ref.shape)))

    def _join(self, key: Callable[[_Stored], Hashable]) -> None:
        left, right = self._unpaired
        if left and right:
            for a, b in join(left, right, key):
                self._pairs[a, b] = _is_packed_matrix(a) != _is_packed_matrix(b)
            self._drop_paired()

    def _pair_operands(self, a: Vertex, b: Vertex) -> None:
        flipped = a.operator != b.operator and transposes_weight(a) != transposes_weight(b)
        for one, other in self._matching.input_pairs(a, b):
            self._pair_wires(one, other, flipped=flipped and one in operands(a)[1:2])
        if a.operator == "Constant" and (first := a.output()) and (second := b.output()):
            self._pair_wires(first, second, flipped=False)
        if a.operator != b.operator:
            self._share_beta(a, b, side=1)
            self._share_beta(b, a, side=0)

    def _share_beta(self, plain: Vertex, quantized: Vertex, side: int) -> None:
        """QGemm has no beta: the scale of its bias is divided by that of the Gemm that it stands for."""
        if plain.operator != "Gemm" or quantized.node.op_type != "QGemm":
            return
        alpha, beta, wire = quantized.node.get("alpha", 1.0), plain.node.get("beta"), quantized.input(6)
        bias = self._sides[side].get(wire) if wire else None
        if bias and bias.quantization and isinstance(alpha, float) and isinstance(beta, float) and beta:
            bias.quantization = replace(bias.quantization, codes=bias.quantization.codes._replace(factor=alpha / beta))

    def _pair_wires(self, one: Wire, other: Wire, *, flipped: bool) -> None:
        if one in self._origins[0] and other in self._origins[1]:
            a, turned = self._origins[0][one]
            b, also_turned = self._origins[1][other]
            self._pairs.setdefault((a, b), flipped ^ turned ^ also_turned)


def count_retyped(weights: WeightComparison) -> int:
    """How many of the pairs that can't be read are known to differ, by their type or shape."""
    return sum((pair.a.type, pair.a.shape) != (pair.b.type, pair.b.shape) for pair in weights.unread)


def _weights(index: GraphIndex, modules: Modules) -> dict[Wire, _Stored]:
    quantizations = find_quantizations(index)
    return {
        wire: _Stored(wire, wire.constant, quantizations.get(wire), modules) for wire in index.wires if wire.constant
    }


def _parts(weights: list[_Stored]) -> set[Tensor]:
    return {part for weight in weights if weight.quantization for part in weight.quantization.parts}


def _origins(weights: dict[Wire, _Stored]) -> dict[Wire, tuple[_Stored, bool]]:
    """For each value that is a weight or hands one on: that weight, and whether it is transposed on the way."""
    origins = {wire: (weight, False) for wire, weight in weights.items()}
    wires = {weight.tensor: wire for wire, weight in weights.items()}
    for weight in weights.values():
        if weight.quantization and (decoded := weight.quantization.decoded):
            # Of a table's two Gathers, that of the scales may be the one that is matched with the original's.
            origins[wires[weight.quantization.scale] if _is_gathered(weight.wire) else decoded] = weight, False
    reached = list(origins)
    for _ in range(_MOST_ADAPTERS):
        onward = []
        for wire in reached:
            weight, turned = origins[wire]
            for vertex, slot in wire.uses:
                output = vertex.output() if slot == 0 else None
                if output and (_transposes(vertex) or is_adapter(vertex)):
                    origins[output] = weight, turned ^ _transposes(vertex)
                    onward.append(output)
        reached = onward
    return origins


def _is_gathered(wire: Wire) -> bool:
    return wire.uses[0][0].operator == "Gather"


def _transposes(vertex: Vertex) -> bool:
    return vertex.operator == "Transpose" and vertex.node.get("perm", (1, 0)) == (1, 0)


def _is_packed_matrix(weight: _Stored) -> bool:
    return (
        bool(weight.quantization and weight.quantization.codes.packing)
        and plain_form(weight.wire.uses[0][0]) == "MatMul"
    )


def _compare(a: _Stored, b: _Stored, flipped: bool) -> WeightChange | None:
    """None if they are the same. Raises `WeightsError`."""
    if not flipped and _stored_alike(a, b):
        return None
    flipped = len(b.shape) == 2 and (flipped or a.shape != b.shape) and a.shape == b.shape[::-1] and 0 not in a.shape
    if note := _obstacle(a, b, flipped):
        return WeightChange(a.ref, b.ref, note=note)

    from onnxtools.analysis.comparing import dequantizing

    try:
        one, other = (dequantizing.iter_values(each.tensor, each.quantization) for each in (a, b))
        errors = dequantizing.measure(one, dequantizing.transposed(other, *b.shape) if flipped else other)
    except dequantizing.LayoutError:
        return WeightChange(a.ref, b.ref, note="its scales or zero points don't fit it")
    only_sparsity = (a.tensor.sparse or b.tensor.sparse) and (a.tensor.dtype, a.shape) == (b.tensor.dtype, b.shape)
    if only_sparsity and not (any(errors) or flipped or a.quantization or b.quantization):
        return None
    return WeightChange(a.ref, b.ref, *errors, "transposed" if flipped else None)


def _stored_alike(a: _Stored, b: _Stored) -> bool:
    one, other = a.quantization, b.quantization
    if one is None or other is None:
        return one is other and same_content(a.tensor, b.tensor)
    if (a.type, a.shape, one.codes.axis, len(one.parts)) != (b.type, b.shape, other.codes.axis, len(other.parts)):
        return False
    if one.codes.factor != other.codes.factor or (one.decoded is None) != (other.decoded is None):
        return False
    return all(map(same_content, (*one.parts, a.tensor), (*other.parts, b.tensor)))


def _obstacle(a: _Stored, b: _Stored, flipped: bool) -> str | None:
    """Why no error can be measured."""
    if any(each.tensor.dtype.kind in ("string", "unknown") for each in (a, b)):
        return "the elements are not numbers that can be read"
    if any(each.quantization is None and holds_packed_codes(each.wire) for each in (a, b)):
        return "no scale was found to dequantize it"
    raw = [each.quantization is None and each.tensor.dtype.kind in ("int", "uint") for each in (a, b)]
    narrow = (a if raw[0] else b).tensor.dtype.name != "int64"
    if raw[0] != raw[1] and narrow:
        return "no scale was found to dequantize it"
    if not flipped and [dim for dim in a.shape if dim != 1] != [dim for dim in b.shape if dim != 1]:
        return "the shapes differ"
    if (a.tensor.sparse or b.tensor.sparse) and a.tensor.size > _LARGEST_SPARSE:
        return "too large to compare as dense tensors"
    return None
