"""Operators whose weights are packed several to a byte.

`describe` imports this family alone, to count such weights, and must start quickly. So an operator that has `Codes`
with a `packing`, or `encodes`, belongs here, and a rule imports its helpers when it runs.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from onnxtools.dtypes import BY_NAME
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Node, Tensor
from onnxtools.operators.registry import INT64, MICROSOFT, UINT8, Codes, attribute_type, define, integer_or, keeps_shape

if TYPE_CHECKING:
    from onnxtools.operators.call import Call, OutputShapes
    from onnxtools.operators.facts import Shape
    from onnxtools.symbolic.formulas import Size


def _is_empty(call: Call, slot: int) -> bool:
    return call.has(slot) and call.fact(slot).size == 0


def _product_macs(call: Call) -> Size:
    return call[0].rows * call.count("K") * call.count("N")


def _matmul_macs(call: Call) -> Size:
    """An empty weight, as that of an adapter that is switched off, gives zeros without any work."""
    return 0 if _is_empty(call, 1) else _product_macs(call)


def _matrix(node: Node) -> Iterator[Codes]:
    """Both operators store the transpose of their matrix. K and N leave out the padding of the last block."""
    shape = integer_or(node, "N", -1), integer_or(node, "K", -1)
    if min(shape) < 0:
        return
    # With g_idx, the blocks are not runs of neighbours. Prepacked codes are in the order of one GPU kernel.
    scale = None if 0 in shape or any(node.inputs[4:5]) or node.get("weight_prepacked") else 2
    block_size = integer_or(node, "block_size", 0)
    if node.op_type == "MatMulNBits":
        yield Codes(1, scale, 3, 1, block_size, packing="nbits", bits=integer_or(node, "bits", 4), shape=shape)
    else:
        is_nf4 = integer_or(node, "quant_type", 1)
        yield Codes(1, scale, None, 1, block_size, packing="nf4" if is_nf4 else "fp4", bits=4, shape=shape)


@define(
    "MatMulNBits", MICROSOFT, macs=_matmul_macs, plain="MatMul", operands=(0, 1, 5), quantized=_matrix, transposed=True
)
@define("MatMulBnb4", MICROSOFT, macs=_matmul_macs, plain="MatMul", operands=(0, 1), quantized=_matrix, transposed=True)
def packed_matmul(call: Call) -> OutputShapes:
    from onnxtools.operators.axes import matrix_product

    weight = call.integer("K"), call.integer("N")
    return matrix_product(call.shape(0), weight if call.flag("transB", default=True) else weight[::-1])


def _undecoded(node: Node, rows_by_slot: Mapping[int, str]) -> Iterator[Codes]:
    """Matrices of K columns, each with the rows that an attribute gives."""
    for slot, rows in rows_by_slot.items():
        shape = integer_or(node, rows, -1), integer_or(node, "K", -1)
        if min(shape) >= 0:
            yield Codes(slot, None, packing="nbits", bits=integer_or(node, "bits", 4), shape=shape)


def _projected(call: Call, columns: str = "N") -> Shape:
    from onnxtools.operators.axes import matrix_product

    return matrix_product(call.shape(0), (call.integer("K"), call.integer(columns)))


define("MatMulPacked", MICROSOFT, macs=_matmul_macs, quantized=lambda node: _undecoded(node, {1: "N"}))(_projected)


@define(
    "MatMulNBitsMlp",
    MICROSOFT,
    macs=lambda call: 2 * _product_macs(call),
    quantized=lambda node: _undecoded(node, {3: "N", 6: "N"}),
)
def gated_projection(call: Call) -> OutputShapes:
    return [_projected(call), call.shape(0)]


def _qkv_macs(call: Call) -> Size:
    return call[0].rows * call.count("K") * (call.count("Nq") + 2 * call.count("Nkv"))


@define(
    "MatMulNBitsQkv", MICROSOFT, macs=_qkv_macs, quantized=lambda node: _undecoded(node, {3: "Nq", 6: "Nkv", 9: "Nkv"})
)
def qkv_projection(call: Call) -> OutputShapes:
    return [_projected(call, "Nq"), _projected(call, "Nkv"), _projected(call, "Nkv"), call.shape(0)]


def _lora_macs(call: Call) -> Size:
    """An empty adapter is skipped."""
    if _is_empty(call, 5):
        return _product_macs(call)
    rank = call[4][0] if _is_empty(call, 3) else call[3][0]
    return _product_macs(call) + call[0].rows * (call[3][0] * call.count("K") + rank * call.count("N"))


def _adapters(node: Node, stored: Mapping[int, Tensor]) -> Iterator[tuple[int, int]]:
    """Their rank is the first axis of the down projection, and of its scales."""
    ranks = [stored[slot].shape[0] for slot in (3, 4) if slot in stored and len(stored[slot].shape) > 1]
    if ranks:
        yield 3, max(ranks) * integer_or(node, "K", 0)
        yield 5, max(ranks) * integer_or(node, "N", 0)


define(
    "MatMulNBitsQLoRA", MICROSOFT, macs=_lora_macs, quantized=lambda node: _undecoded(node, {1: "N"}), encodes=_adapters
)(_projected)


def _blob_macs(call: Call) -> Size:
    shape = call[2].fact.value
    columns = shape[-1] if shape else None
    return call[0].size * (columns if isinstance(columns, int) else call.output[-1])


def _blob(node: Node, stored: Mapping[int, Tensor]) -> Iterator[tuple[int, int]]:
    if shape := _integers(stored.get(2)):
        yield 1, math.prod(shape)


@define("MatMulFpQ4", MICROSOFT, macs=_blob_macs, encodes=_blob)
def blob_matmul(call: Call) -> OutputShapes:
    from onnxtools.operators.axes import matrix_product

    return matrix_product(call.shape(0), call.lengths(2))


@define(
    "MatMulBlockQuantizedFp4Weight",
    MICROSOFT,
    macs=lambda call: call[0].size * call[1][0],
    quantized=lambda _: [Codes(1, None, packing="fp4", bits=4)],
)
def fp4_matmul(call: Call) -> OutputShapes:
    return (*call.shape(0)[:-1], call.shape(1, rank=2)[0])


def _table(node: Node) -> Iterator[Codes]:
    axis, block_size = integer_or(node, "quantize_axis", 1), integer_or(node, "block_size", 128)
    bits = integer_or(node, "bits", 4)
    if 0 < bits <= 8:
        yield Codes(0, 2, 3, axis, block_size, packing="nbits", bits=bits, broadcasts=True)


@define("GatherBlockQuantized", MICROSOFT, types=2, plain="Gather", operands=(0, 1), quantized=_table)
def gather_block_quantized(call: Call) -> OutputShapes:
    from onnxtools.operators.axes import gathered, times, with_extent
    from onnxtools.operators.call import Unknown

    shape = gathered(call.shape(0), call.integer("gather_axis", 0), call.shape(1))
    dtype, bits = call.dtype(0), call.integer("bits", 4)
    if dtype is None or bits not in (2, 4, 8):
        raise Unknown("its packing is not known")
    # Only uint8 data packs several weights into an element, along the last axis.
    return with_extent(shape, -1, times(shape[-1], 8 // bits)) if dtype == UINT8 else shape


def _rows_of_k(node: Node, stored: Mapping[int, Tensor]) -> Iterator[tuple[int, int]]:
    if 0 in stored and stored[0].shape:
        yield 0, stored[0].shape[0] * integer_or(node, "K", 0)


@define("GatherPacked", MICROSOFT, types=attribute_type("output_dtype", BY_NAME["bfloat16"]), encodes=_rows_of_k)
def gather_packed(call: Call) -> OutputShapes:
    return (*call.shape(1), call.integer("K"))


_EXPERT_SLOTS = {"fc1": 2, "fc2": 5, "fc3": 8}


def _expert_codes(node: Node) -> Iterator[Codes]:
    for layer, slot in _EXPERT_SLOTS.items():
        bits = integer_or(node, f"{layer}_expert_weight_bits", 0) or integer_or(node, "expert_weight_bits", 4)
        if 0 < bits <= 8:
            yield Codes(slot, None, packing="nbits", bits=bits)


def _experts_macs(call: Call) -> Size:
    one_expert: Size = 0
    for layer, slot in _EXPERT_SLOTS.items():
        weight = call.optional(slot) if layer == "fc3" else call[slot]
        if weight:
            bits = call.count(f"{layer}_expert_weight_bits", 0) or call.count("expert_weight_bits", 4, least=1)
            # Float8 weights are not packed, whatever the attribute says.
            is_float = weight.fact.dtype is not None and weight.fact.dtype.kind == "float"
            one_expert = one_expert + weight[1:] * 8 // (8 if is_float else bits)
    return call[0].rows * call.count("k", 1) * one_expert


define("QMoE", MICROSOFT, macs=_experts_macs, quantized=_expert_codes)(keeps_shape)


def _packed_experts_macs(call: Call) -> Size:
    return call[0].size * call.count("k", 1) * call[2][1] * (3 if call.has(3) else 2)


def _packed_experts(node: Node, stored: Mapping[int, Tensor]) -> Iterator[tuple[int, int]]:
    """Only the last axis of each weight is packed. Its length is the middle axis of the opposite projection."""
    if 2 in stored and 4 in stored and len(stored[2].shape) == len(stored[4].shape) == 3:
        count = math.prod(stored[2].shape[:2]) * stored[4].shape[1]
        yield from ((slot, count) for slot in (2, 3, 4))


define("MoEPacked", MICROSOFT, macs=_packed_experts_macs, encodes=_packed_experts)(keeps_shape)


def _stated_shape(node: Node) -> Iterator[Codes]:
    shape = node.get("shape")
    if isinstance(shape, tuple) and all(isinstance(size, int) and size >= 0 for size in shape):
        yield Codes(0, None, packing="nbits", shape=shape)


def _unpacked(node: Node, stored: Mapping[int, Tensor]) -> Iterator[tuple[int, int]]:
    count, axis = _integers(stored.get(1)), integer_or(node, "axis", -1)
    shape = stored[0].shape if 0 in stored else ()
    if len(count) == 1 and -len(shape) <= axis < len(shape) and shape[axis]:
        yield 0, math.prod(shape) // shape[axis] * count[0]


# onnx has their shape rules.
define("DequantizePacked", quantized=_stated_shape)
define("Unpack", encodes=_unpacked)


def _integers(tensor: Tensor | None) -> tuple[int, ...]:
    """The elements of a few int64 sizes. Empty if they are anything else, or can't be read."""
    if tensor is None or tensor.dtype != INT64 or tensor.sparse or not 0 < tensor.size <= 8:
        return ()
    try:
        return struct.unpack(f"<{tensor.size}q", b"".join(tensor.iter_bytes()))
    except (OnnxToolsError, struct.error):
        return ()
