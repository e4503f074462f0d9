"""Finding out from a graph how each of its weights is quantized. No tensor is read here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from onnxtools.analysis.comparing.families import known_type
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Tensor

QUANTIZED_SUFFIX = "_quantized"
# The input slots of codes, scale and zero point, and the axis of a scale that has several elements.
_LINEAR: dict[str, tuple[tuple[int, int, int, int], ...]] = {
    "QLinearMatMul": ((0, 1, 2, -2), (3, 4, 5, -1)),
    "QLinearConv": ((3, 4, 5, 0),),
    "QLinearAdd": ((0, 1, 2, 0), (3, 4, 5, 0)),
    "QLinearMul": ((0, 1, 2, 0), (3, 4, 5, 0)),
    "QGemm": ((3, 4, 5, -1),),
    "DynamicQuantizeMatMul": ((1, 2, 3, -1),),
    "MatMulIntegerToFloat": ((1, 3, 5, -1),),
    "QAttention": ((1, 4, 7, -1),),
}
_BIAS_SLOTS = {"QLinearConv": 8, "QGemm": 6}


@dataclass(frozen=True, slots=True)
class Quantization:
    """A weight is (code - zero_point) * scale. The scale is one number, one for each index of `axis`, or blocked."""

    scale: Tensor
    zero_point: Tensor | None = None
    axis: int = 0
    block_size: int = 0
    input_scale: Tensor | None = None
    """A second factor, for a bias."""
    packing: Literal["", "nbits", "fp4", "nf4"] = ""
    """How several codes share a byte, where the tensor's own type doesn't say."""
    bits: int = 8
    shape: tuple[int, ...] | None = None
    """What a packed tensor encodes, in the order in which it is stored."""

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return tuple(filter(None, (self.scale, self.zero_point, self.input_scale)))


def find_quantizations(index: GraphIndex) -> dict[Wire, Quantization]:
    """A tensor that is decoded in several ways gets the first."""
    found: dict[Wire, Quantization] = {}
    for vertex in index.vertices:
        for wire, quantization in _decoded_by(vertex):
            if wire and wire.constant and quantization:
                found.setdefault(wire, quantization)
    # Where the graph doesn't tell, ONNX Runtime's way of naming may.
    tensors = {wire.name: wire.constant for wire in index.wires if wire.constant}
    for wire in index.wires:
        if wire.constant and wire not in found and wire.name.endswith(QUANTIZED_SUFFIX):
            stem = wire.name.removesuffix(QUANTIZED_SUFFIX)
            if (scale := tensors.get(f"{stem}_scale")) and scale.size == 1:
                found[wire] = Quantization(scale, tensors.get(f"{stem}_zero_point"))
    return found


def _decoded_by(vertex: Vertex) -> Iterator[tuple[Wire | None, Quantization | None]]:
    op_type = known_type(vertex)
    if op_type == "DequantizeLinear":
        yield _dequantize_linear(vertex)
    elif op_type in ("MatMulInteger", "ConvInteger"):
        scale = _scale_after(vertex)
        yield vertex.input(1), _linear(scale, vertex.input(3), -1 if op_type == "MatMulInteger" else 0)
    elif op_type in ("MatMulNBits", "MatMulBnb4"):
        yield vertex.input(1), _packed_matrix(vertex)
    elif op_type == "GatherBlockQuantized":
        yield vertex.input(0), _blocked_table(vertex)
    for codes, scale_slot, zero_point, axis in _LINEAR.get(op_type, ()):
        found = _linear(vertex.input(scale_slot), vertex.input(zero_point), 0 if vertex.node.get("transB") else axis)
        yield vertex.input(codes), found
        if found and op_type in _BIAS_SLOTS and (input_scale := _tensor(vertex.input(1))):
            yield vertex.input(_BIAS_SLOTS[op_type]), Quantization(found.scale, axis=-1, input_scale=input_scale)


def _tensor(wire: Wire | None) -> Tensor | None:
    return wire.constant if wire else None


def _integer(vertex: Vertex, attribute: str, default: int) -> int:
    value: Any = vertex.node.get(attribute, default)
    return value if isinstance(value, int) else default


def _linear(scale: Wire | None, zero_point: Wire | None, axis: int, block_size: int = 0) -> Quantization | None:
    if not scale or not scale.constant or (zero_point and not zero_point.constant):
        return None
    return Quantization(scale.constant, _tensor(zero_point), axis, block_size)


def _dequantize_linear(vertex: Vertex) -> tuple[Wire | None, Quantization | None]:
    codes = vertex.input(0)
    found = _linear(vertex.input(1), vertex.input(2), _integer(vertex, "axis", 1), _integer(vertex, "block_size", 0))
    # An embedding table is dequantized after the look-up, which needs one scale for all of it.
    if found and found.scale.size == 1 and codes and codes.producer and codes.producer.operator == "Gather":
        codes = codes.producer.input(0)
    return codes, found


def _scale_after(vertex: Vertex) -> Wire | None:
    """An integer product is cast, then multiplied by (the input's scale * the weight's). A bias may come between."""
    for _ in range(3):
        result = vertex.output()
        if not result or not result.uses:
            return None
        vertex, _ = result.uses[0]
        if vertex.operator == "Mul":
            factor = vertex.input(1 if vertex.input(0) is result else 0)
            product = factor.producer if factor else None
            stored = (
                [each for each in product.inputs[:2] if _tensor(each)] if product and product.operator == "Mul" else []
            )
            return stored[0] if len(stored) == 1 else None
        if vertex.operator not in ("Cast", "Add"):
            return None
    return None


def _packed_matrix(vertex: Vertex) -> Quantization | None:
    """Both operators store the transpose of the matrix that they multiply by."""
    found = _linear(vertex.input(2), vertex.input(3), 1, _integer(vertex, "block_size", 0))
    shape = _integer(vertex, "N", 0), _integer(vertex, "K", 0)
    if not found or min(shape) < 1 or vertex.input(4):  # With g_idx, the blocks are not runs of neighbours.
        return None
    found = replace(found, shape=shape)
    if vertex.node.op_type == "MatMulNBits":
        return replace(found, packing="nbits", bits=_integer(vertex, "bits", 4))
    return replace(found, packing="nf4" if _integer(vertex, "quant_type", 1) else "fp4", bits=4)


def _blocked_table(vertex: Vertex) -> Quantization | None:
    axis, block_size = _integer(vertex, "quantize_axis", 1), _integer(vertex, "block_size", 128)
    found, table = _linear(vertex.input(2), vertex.input(3), axis, block_size), _tensor(vertex.input(0))
    if not found or not table or table.dtype.name != "uint8" or not table.shape:
        return found
    bits = _integer(vertex, "bits", 4)
    shape = (*table.shape[:-1], table.shape[-1] * 8 // max(bits, 1))
    return replace(found, packing="nbits", bits=bits, shape=shape)
