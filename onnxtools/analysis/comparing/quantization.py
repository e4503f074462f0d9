"""Finding out from a graph how each of its weights is quantized. No weight is read here."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from onnxtools.analysis.comparing.contents import is_setting
from onnxtools.analysis.comparing.operator_forms import is_adapter
from onnxtools.errors import WeightsError
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Tensor
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.registry import Codes

QUANTIZED_SUFFIX = "_quantized"
_WIDEST_CODES = 16


@dataclass(frozen=True, slots=True)
class Quantization:
    """What an operator says of its input, with the tensors that fill those slots."""

    codes: Codes
    scale: Tensor
    zero_point: Tensor | None = None
    input_scale: Tensor | None = None
    decoded: Wire | None = None
    """Where a Cast and a Mul decode it: the value that they give. The scale then broadcasts as in any Mul."""

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return tuple(filter(None, (self.scale, self.zero_point, self.input_scale)))


def find_quantizations(index: GraphIndex) -> dict[Wire, Quantization]:
    """A tensor that is decoded in several ways gets the first."""
    found: dict[Wire, Quantization] = {}
    for vertex in index.vertices:
        for codes in _codes(vertex):
            if resolved := _resolve(vertex, codes):
                found.setdefault(*resolved)
    for wire in index.wires:
        if wire.constant and wire.constant.dtype.kind in ("int", "uint") and (scaled := _cast_and_scaled(wire)):
            found.setdefault(wire, scaled)
    # Where the graph doesn't tell, ONNX Runtime's way of naming may.
    for wire in index.wires:
        if wire.constant and wire.scope and wire.name.endswith(QUANTIZED_SUFFIX):
            stem = wire.name.removesuffix(QUANTIZED_SUFFIX)
            scale, zero_point = (_tensor(wire.scope.find(stem + part)) for part in ("_scale", "_zero_point"))
            if scale and scale.size == 1:
                found.setdefault(wire, Quantization(Codes(0, None), scale, zero_point))
    return found


def holds_packed_codes(wire: Wire) -> bool:
    """Whether a node reads it as several codes to a byte, be they decodable or not."""
    for vertex, slot in wire.uses:
        if any(codes.slot == slot and codes.packing and codes.shape for codes in _codes(vertex)):
            return True
    return False


def find_grid_parts(index: GraphIndex) -> set[Tensor]:
    """The scales and zero points of weights and of activations."""
    parts = {part for quantization in find_quantizations(index).values() for part in quantization.parts}
    for vertex in index.vertices:
        if takes_codes(vertex) or vertex.node.op_type == "QuantizeLinear":
            parts.update(wire.constant for wire in vertex.inputs[1:] if wire and wire.constant)
    return parts


def takes_codes(vertex: Vertex) -> bool:
    """Whether each quantized operand is followed by its scale and its zero point."""
    name = vertex.node.op_type
    return name in ("DequantizeLinear", "QGemm") or name.startswith("QLinear")


def _codes(vertex: Vertex) -> Iterable[Codes]:
    operator = find_operator(vertex.node)
    return operator.quantized(vertex.node) if operator and operator.quantized else ()


def _resolve(vertex: Vertex, codes: Codes) -> tuple[Wire, Quantization] | None:
    """None unless the codes and all their parts are stored."""

    def part(slot: int | None) -> Wire | None:
        return None if slot is None else vertex.input(slot)

    scale = _tensor(_scale_after(vertex) if codes.scale == "later" else part(codes.scale))
    zero_point, input_scale = _tensor(part(codes.zero_point)), _tensor(part(codes.input_scale))
    if not scale or (part(codes.zero_point) and not zero_point) or (codes.input_scale is not None and not input_scale):
        return None
    wire = part(codes.slot)
    # An embedding table is dequantized after the look-up, which needs one scale for all of it.
    if wire and wire.producer and wire.producer.operator == "Gather" and is_adapter(vertex) and scale.size == 1:
        wire = wire.producer.input(0)
    if not wire or not wire.constant:
        return None
    return wire, Quantization(codes.stored_in(wire.constant), scale, zero_point, input_scale)


def _cast_and_scaled(codes: Wire) -> Quantization | None:
    """As `quantize` stores a weight: Cast, Mul, and for blocks a Reshape. A table and its scale are gathered first."""
    stored, lookup = codes.constant, _next_node(codes, "Gather")
    cast = _next_node(lookup.output() if lookup else codes, "Cast")
    product = _next_node(cast.output() if cast else None, "Mul")
    if not stored or not product or is_setting(stored) or (stored.dtype.bits or 64) > _WIDEST_CODES:
        return None
    scale = _gathered_scale(stored, lookup, product.input(1)) if lookup else _tensor(product.input(1))
    if not scale:
        return None
    reshape = None if lookup else _next_node(product.output(), "Reshape")
    if reshape and (blocks := _block_layout(stored, scale, reshape)):
        return Quantization(blocks, scale, decoded=reshape.output())
    return Quantization(Codes(0, None), scale, decoded=product.output())


def _gathered_scale(table: Tensor, lookup: Vertex, factor: Wire | None) -> Tensor | None:
    """The scales of a table, if `factor` takes the same rows of them as `lookup` does of the table."""
    gather = factor.producer if factor else None
    if not gather or gather.operator != "Gather" or gather.input(1) is not lookup.input(1):
        return None
    if lookup.node.get("axis", 0) or gather.node.get("axis", 0):
        return None
    scale = _tensor(gather.input(0))
    return scale if scale and len(scale.shape) == len(table.shape) else None


def _block_layout(stored: Tensor, scale: Tensor, reshape: Vertex) -> Codes | None:
    """That of codes in blocks, if `reshape` states the weight's whole shape."""
    target = _tensor(reshape.input(1))
    if not target or not is_setting(target) or not scale.size:
        return None
    with suppress(WeightsError):
        shape = tuple(target.numpy().ravel().tolist())
        if math.prod(shape) == stored.size and min(shape) > 0:
            return Codes(0, None, block_size=stored.size // scale.size, shape=shape)
    return None


def _next_node(wire: Wire | None, operator: str) -> Vertex | None:
    """The first reader of a value, if that is such a node and takes it as its first input."""
    vertex, slot = wire.uses[0] if wire and wire.uses else (None, None)
    return vertex if vertex and vertex.operator == operator and slot == 0 else None


def _tensor(wire: Wire | None) -> Tensor | None:
    return wire.constant if wire else None


def _scale_after(vertex: Vertex) -> Wire | None:
    """An integer product is cast, then multiplied by (the input's scale * the weight's). A bias may come between."""
    for _ in range(3):
        result = vertex.output()
        if not result or not result.uses:
            return None
        vertex, slot = result.uses[0]
        if vertex.operator not in ("Cast", "Add"):
            break
    factor = vertex.input(0 if slot else 1) if vertex.operator == "Mul" else None
    if not factor or not factor.producer or factor.producer.operator != "Mul":
        return None
    stored = list(filter(_tensor, factor.producer.inputs[:2]))
    return stored[0] if len(stored) == 1 else None
