"""Operators that not every CPU can run, against the shapes that their specifications give."""

import numpy as np
import pytest

from tests.operators.test_mac_rules import BLOB, GROUPED, HEADS, I8, I32, MS, ONE, PACKED, U8, int32, single, typed

NHWC = "com.ms.internal.nhwc."
PAGES = [6, 16, 2, 8]
OFFSETS = [typed(I32, 2, 3), typed(I32, 3)]
CASES = [
    (NHWC + "Conv", [[2, 7, 9, 4], [6, 4, 3, 3]], {}, [(2, 5, 7, 6)]),
    (NHWC + "ConvTranspose", [[1, 5, 6, 4], [4, 3, 2, 2]], {"strides": [2, 2]}, [(1, 10, 12, 3)]),
    (MS + "MatMulFpQ4", [[3, 32], typed(U8, 100), np.array([32, 5])], {}, [(3, 5)]),
    (MS + "MatMulPacked", [[2, 3, 32], typed(U8, 5, 18)], {"K": 32, "N": 5}, [(2, 3, 5)]),
    (MS + "MatMulBlockQuantizedFp4Weight", [[3, 32], typed(U8, 5, 16)], {}, [(3, 5)]),
    (MS + "MatMulBlockQuantizedFp8Weight", [[3, 32], typed(U8, 5, 32)], {}, [(3, 5)]),
    (MS + "MatMulNBitsMlp", [[3, 32], [3, 32], [32], BLOB], PACKED, [(3, 5), (3, 32)]),
    (MS + "MatMulNBitsQkv", [[3, 32], None, [32], BLOB], {"K": 32, "Nq": 8, "Nkv": 2}, [(3, 8), (3, 2), (3, 2)]),
    (MS + "MatMulNBitsQLoRA", [[3, 32], BLOB], PACKED, [(3, 5)]),
    (MS + "MoEPacked", [[3, 32], [3, 8]], {}, [(3, 32)]),
    (MS + "QOrderedMatMul", [typed(I8, 2, 3, 4), ONE, typed(I8, 4, 5)], {}, [(2, 3, 5)]),
    (MS + "RouterGateUpProj", [[3, 4], [4, 18]], {"router_size": 8}, [(3, 8), (3, 5)]),
    (MS + "GatedRelativePositionBias", [[2, 3, 8]], HEADS, [(2, 4, 3, 3)]),
    (MS + "GatedRelativePositionBias", [[5, 8], *[ONE] * 5, OFFSETS[0]], HEADS, [(2, 4, 3, 3)]),
    (MS + "LongformerAttention", [[2, 3, 8]], HEADS, [(2, 3, 8)]),
    (MS + "PackedAttention", [[5, 10], [10, 24], [24], *OFFSETS], HEADS, [(5, 8)]),
    (MS + "PackedMultiHeadAttention", [[5, 8], [5, 8], [5, 12], None, *OFFSETS], HEADS, [(5, 12)]),
    (MS + "PackedMultiHeadAttention", [[5, 4, 3, 2], None, None, None, *OFFSETS], HEADS, [(5, 8)]),
    (MS + "PagedAttention", [[5, 32], [5, 16], [5, 16], PAGES, PAGES], GROUPED, [(5, 32), (6, 16, 2, 8)]),
    (MS + "DynamicSparseAttention", [[2, 3, 32], [2, 3, 16], [2, 3, 16]], GROUPED, [(2, 3, 32)]),
    (
        MS + "DecoderMaskedSelfAttention",
        [[2, 1, 10], [10, 24], [24], None, [2, 2, 4, 9, 2], None, int32(7)],
        {**HEADS, "past_present_share_buffer": 1},
        [(2, 1, 8), (2, 2, 4, 9, 2)],
    ),
    (
        MS + "DecoderAttention",
        [[1, 2, 8], [1, 2, 8], [8, 8], [8, 16], [24], None, *[[2, 4, 6, 2]] * 2, *map(np.array, (False, True, True))],
        HEADS,
        [(1, 2, 8), (2, 4, 7, 2), (2, 4, 7, 2)],
    ),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "expected"), CASES)
def test_shapes(shapes, operator, inputs, attributes, expected):
    model = single(operator, inputs, **attributes)
    model.graph.node[0].output.extend(f"y{index}" for index in range(1, len(expected)))
    assert [fact.shape for fact in shapes(model).graph.nodes[0].outputs] == expected
