"""A packed operand counts the weights that it encodes, in `describe` and in `analyze`."""

import numpy as np
import pytest

from onnxtools import analyze, describe
from tests.operators.test_mac_rules import MS, PACKED, single


def blob(*shape):
    return np.zeros(shape, np.uint8)


X, MATRIX = [3, 32], blob(5, 2, 8)
CASES = [
    (MS + "MatMulNBits", [X, MATRIX], PACKED, 160),
    (MS + "MatMulNBits", [[3, 20], MATRIX], {**PACKED, "K": 20}, 100),
    (MS + "MatMulNBits", [X, blob(5, 0, 8)], PACKED, 0),
    (MS + "MatMulNBitsMlp", [X, None, None, MATRIX, None, None, MATRIX], PACKED, 2 * 160),
    (
        MS + "MatMulNBitsQkv",
        [X, None, None, MATRIX, None, None, blob(2, 2, 8), None, None, blob(2, 2, 8)],
        {"K": 32, "Nq": 5, "Nkv": 2},
        32 * (5 + 2 + 2),
    ),
    (MS + "MatMulNBitsQLoRA", [X, MATRIX, None, blob(3, 2, 8), None, blob(5, 1, 8)], PACKED, 160 + 3 * 32 + 3 * 5),
    (MS + "MatMulPacked", [X, blob(5, 18)], {"K": 32, "N": 5}, 160),
    (MS + "MatMulFpQ4", [X, blob(100), np.array([32, 5])], {}, 160 + 2),
    (MS + "MatMulBlockQuantizedFp4Weight", [X, blob(5, 16)], {}, 160),
    (MS + "GatherPacked", [blob(9, 18), [3]], {"K": 32}, 9 * 32),
    (MS + "QMoE", [X, [3, 4], blob(4, 6, 16), None, None, blob(4, 32, 3)], {}, 2 * 4 * 6 * 32),
    (MS + "QMoE", [X, [3, 4], blob(4, 6, 32), None, None, blob(4, 32, 6)], {"expert_weight_bits": 8}, 2 * 4 * 6 * 32),
    (MS + "MoEPacked", [X, [3, 4], blob(4, 64, 18), blob(4, 64, 34), blob(4, 32, 36)], {}, 3 * 4 * 64 * 32),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "parameters"), CASES)
def test_parameters(save, operator, inputs, attributes, parameters):
    path = save(single(operator, inputs, **attributes))
    assert describe(path).parameters == analyze(path).totals.parameters == parameters


@pytest.mark.parametrize("operator", sorted({case[0] for case in CASES}))
def test_without_its_sizes_a_packed_operator_is_still_described(save, operator):
    path = save(single(operator, [np.zeros((), np.int8)] * 10, K="wide"))
    assert describe(path).parameters == 10


def test_an_empty_weight_has_no_macs(save):
    assert analyze(save(single(MS + "MatMulNBits", [X, blob(5, 0, 8)], **PACKED))).totals.macs == 0
