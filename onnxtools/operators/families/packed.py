"""Operators whose weights are packed several to a byte.

`describe` imports this family alone, to count such weights, and must start quickly. So an operator that has `Codes`
with a `packing` belongs here, and a rule imports what it needs from the shape pass when it runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxtools.model import Node
from onnxtools.operators.registry import MICROSOFT, UINT8, Codes, define, integer_or, keeps_shape

if TYPE_CHECKING:
    from onnxtools.operators.call import Call, Outputs
    from onnxtools.symbolic.formulas import Size


def _matmul_macs(call: Call) -> Size:
    return call[0].rows * call.count("K") * call.count("N")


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
def packed_matmul(call: Call) -> Outputs:
    from onnxtools.operators.axes import matrix_product

    weight = call.integer("K"), call.integer("N")
    return matrix_product(call.shape(0), weight if call.flag("transB", default=True) else weight[::-1])


def _qkv_macs(call: Call) -> Size:
    return call[0].rows * call.count("K") * (call.count("Nq") + 2 * call.count("Nkv"))


def _lora_macs(call: Call) -> Size:
    return _matmul_macs(call) + call[0].rows * call[3][0] * (call.count("K") + call.count("N"))


def _blob_macs(call: Call) -> Size:
    shape = call[2].fact.value
    columns = shape[-1] if shape else None
    return call[0].size * (columns if isinstance(columns, int) else call.output[-1])


define("MatMulPacked", MICROSOFT, macs=_matmul_macs)
define("MatMulNBitsMlp", MICROSOFT, macs=lambda call: 2 * _matmul_macs(call))
define("MatMulNBitsQkv", MICROSOFT, macs=_qkv_macs)
define("MatMulNBitsQLoRA", MICROSOFT, macs=_lora_macs)
define("MatMulFpQ4", MICROSOFT, macs=_blob_macs)


def _table(node: Node) -> Iterator[Codes]:
    axis, block_size = integer_or(node, "quantize_axis", 1), integer_or(node, "block_size", 128)
    bits = integer_or(node, "bits", 4)
    if 0 < bits <= 8:
        yield Codes(0, 2, 3, axis, block_size, packing="nbits", bits=bits, broadcasts=True)


@define("GatherBlockQuantized", MICROSOFT, types=2, plain="Gather", operands=(0, 1), quantized=_table)
def gather_block_quantized(call: Call) -> Outputs:
    from onnxtools.operators.axes import gathered, times, with_extent
    from onnxtools.operators.call import Unknown

    shape = gathered(call.shape(0), call.integer("gather_axis", 0), call.shape(1))
    dtype, bits = call.dtype(0), call.integer("bits", 4)
    if dtype is None or bits not in (2, 4, 8):
        raise Unknown("its packing is not known")
    # Only uint8 data packs several weights into an element, along the last axis.
    return with_extent(shape, -1, times(shape[-1], 8 // bits)) if dtype == UINT8 else shape


def _experts_macs(call: Call) -> Size:
    one_expert: Size = 0
    for layer, weight in enumerate((call[2], call[5], call.optional(8)), 1):
        if weight:
            bits = call.count(f"fc{layer}_expert_weight_bits", 0) or call.count("expert_weight_bits", 4, least=1)
            one_expert = one_expert + weight[1:] * 8 // bits
    return call[0].rows * call.count("k", 1) * one_expert


define("QMoE", MICROSOFT, macs=_experts_macs)(keeps_shape)


def _packed_experts_macs(call: Call) -> Size:
    return call[0].size * call.count("k", 1) * call[2][1] * (3 if call.has(3) else 2)


define("MoEPacked", MICROSOFT, macs=_packed_experts_macs)
