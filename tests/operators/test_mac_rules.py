"""Each rule against its formula, written out with the sizes of the case."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnxtools.analysis.analyzer import analyze
from onnxtools.operators.catalog import all_operators

KNOWN = {f"{domain}.{name}".lstrip("."): operator for (domain, name), operator in all_operators().items()}
COUNTED = sorted(name for name, operator in KNOWN.items() if operator.macs)
MS = "com.microsoft."
U8, I8, I32, I64 = TensorProto.UINT8, TensorProto.INT8, TensorProto.INT32, TensorProto.INT64
ONE = []


def typed(element, *shape):
    return {"element": element, "shape": list(shape)}


def single(operator, inputs, **attributes):
    """A model of one node. An input is a float shape, `typed(...)`, a constant array, or None if it is omitted."""
    domain, _, op_type = operator.rpartition(".")
    names = ["" if each is None else f"i{position}" for position, each in enumerate(inputs)]
    fed, stored = [], []
    for name, each in zip(names, inputs, strict=True):
        if isinstance(each, np.ndarray):
            stored.append(onnx.numpy_helper.from_array(each, name))
        elif isinstance(each, dict):
            fed.append(helper.make_tensor_value_info(name, each["element"], each["shape"]))
        elif each is not None:
            fed.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, each))
    node = helper.make_node(op_type, names, ["y"], domain=domain, **attributes)
    graph = helper.make_graph([node], "g", fed, [helper.make_empty_tensor_value_info("y")], stored)
    opsets = {"": onnx.defs.onnx_opset_version()} | ({domain: 1} if domain else {})
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])


def quantized(a, b):
    return [typed(U8, *a), ONE, typed(U8), typed(U8, *b), ONE, typed(U8), ONE, typed(U8)]


def int32(value):
    return np.array(value, np.int32)


HEADS = {"num_heads": 4}
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
PACKED = {"K": 32, "N": 5, "bits": 4, "block_size": 16}
BLOB = typed(U8, 5, 2, 8)
CONV = 2 * 6 * 5 * 5 * (2 * 3 * 3)
CASES = [
    ("Conv", [[2, 4, 7, 7], [6, 2, 3, 3], [6]], {"group": 2}, CONV),
    ("Conv", [[1, 2, 9], [3, 2, 3]], {"strides": [2]}, 3 * 4 * (2 * 3)),
    ("Conv", [[1, 2, 4, 4, 4], [3, 2, 2, 2, 2]], {}, 3 * 27 * (2 * 8)),
    ("ConvInteger", [typed(U8, 2, 4, 7, 7), typed(U8, 6, 2, 3, 3)], {"group": 2}, CONV),
    ("QLinearConv", quantized([2, 4, 7, 7], [6, 2, 3, 3]), {"group": 2}, CONV),
    ("DeformConv", [[2, 4, 7, 7], [6, 2, 3, 3], [2, 18, 5, 5]], {"group": 2}, CONV),
    (MS + "FusedConv", [[2, 4, 7, 7], [6, 2, 3, 3]], {"group": 2, "activation": "Relu"}, CONV),
    (MS + "NhwcConv", [[2, 7, 7, 4], [6, 3, 3, 2]], {"group": 2}, CONV),
    (MS + "NhwcFusedConv", [[2, 7, 7, 4], [6, 2, 3, 3]], {"group": 2}, CONV),
    (MS + "QLinearConv", quantized([2, 7, 7, 4], [6, 2, 3, 3]), {"group": 2, "channels_last": 1}, CONV),
    (MS + "nchwc.Conv", [[1, 8, 7, 7], [16, 8, 3, 3]], {}, 16 * 25 * (8 * 9)),
    ("ConvTranspose", [[1, 4, 5, 5], [4, 3, 2, 2]], {"group": 2, "strides": [2, 2]}, 100 * 3 * 4),
    ("CausalConvWithState", [[2, 6, 9], [6, 1, 4]], {}, 2 * 6 * 9 * 4),
    (MS + "WordConvEmbedding", [typed(I32, 3, 7), [5, 1, 2, 4], [5], [9, 4]], {}, 3 * 6 * 5 * (2 * 4)),
    ("MatMul", [[4], [4]], {}, 4),
    ("MatMul", [[4], [3, 4, 5]], {}, 3 * 4 * 5),
    ("MatMul", [[3, 2, 4], [4]], {}, 3 * 2 * 4),
    ("MatMul", [[2, 1, 3, 4], [7, 4, 5]], {}, 2 * 7 * 3 * 4 * 5),
    ("MatMul", [[2, None], [4, 5]], {}, 2 * 4 * 5),
    ("MatMul", [[0, 4], [4, 5]], {}, 0),
    ("MatMulInteger", [typed(U8, 2, 4), typed(I8, 4, 5)], {}, 40),
    ("QLinearMatMul", quantized([3, 2, 4], [3, 4, 5]), {}, 120),
    (MS + "MatMulIntegerToFloat", [typed(U8, 2, 4), typed(I8, 4, 5), ONE, ONE], {}, 40),
    (MS + "DynamicQuantizeMatMul", [[2, 4], typed(I8, 4, 5), ONE], {}, 40),
    (MS + "GemmFastGelu", [[3, 2, 4], [4, 5]], {}, 120),
    (MS + "FusedMatMul", [[3, 4, 2], [3, 5, 4]], {"transA": 1, "transB": 1}, 120),
    (MS + "FusedMatMul", [[4, 3, 2], [4, 3, 5]], {"transA": 1, "transBatchA": 1, "transBatchB": 1}, 120),
    (MS + "FusedMatMul", [[2, 3, 4], [3, 4, 5]], {"transBatchA": 1}, 120),
    ("Gemm", [[4, 2], [5, 4], [5]], {"transA": 1, "transB": 1}, 40),
    (MS + "FusedGemm", [[2, 4], [4, 5]], {"activation": "Relu"}, 40),
    (MS + "QGemm", quantized([2, 4], [5, 4])[:6], {"transB": 1}, 40),
    (MS + "MatMulNBits", [[2, 3, 32], BLOB, [10]], PACKED, 6 * 32 * 5),
    (MS + "MatMulBnb4", [[3, 32], typed(U8, 80), [10]], {"K": 32, "N": 5, "block_size": 16, "quant_type": 0}, 480),
    (MS + "MatMulNBitsMlp", [[3, 32], None, None, BLOB, [10], None, BLOB, [10]], PACKED, 2 * 480),
    (MS + "MatMulNBitsQkv", [[3, 32], None, [32], BLOB], {"K": 32, "Nq": 8, "Nkv": 2}, 3 * 32 * (8 + 2 + 2)),
    (MS + "MatMulNBitsQLoRA", [[3, 32], BLOB, [10], typed(U8, 2, 2, 8)], PACKED, 480 + 3 * 32 * 2 + 3 * 2 * 5),
    (MS + "MatMulFpQ4", [[3, 32], typed(U8, 100), np.array([32, 5])], {}, 480),
    (MS + "CDist", [[3, 4], [5, 4]], {}, 60),
    ("GroupedMatMul", [[3, 4], [7, 4, 5], typed(I64, 3, 2)], {}, 3 * 2 * 4 * 5),
    (MS + "MoE", [[3, 4], [3, 8], [8, 6, 4], None, [8, 4, 6], None, [8, 6, 4]], {"k": 2}, 3 * 2 * 3 * 24),
    (MS + "QMoE", [[3, 4], [3, 8], typed(U8, 8, 6, 2), [8, 6], None, typed(U8, 8, 4, 3), [8, 4]], {"k": 2}, 6 * 48),
    ("Einsum", [[2, 3, 4], [2, 5, 4]], {"equation": "bik, bjk -> bij"}, 120),
    ("Einsum", [[7, 1, 3, 4], [2, 4, 5]], {"equation": "...ik,...kj"}, 7 * 2 * 60),
    ("Einsum", [[2, 3], [3, 4], [4, 5]], {"equation": "ij,jk,kl->il"}, 2 * 3 * 4 + 2 * 4 * 5),
    ("Einsum", [[2, 3]], {"equation": "ij->ji"}, 0),
    ("ai.onnx.ml.LinearRegressor", [[7, 3]], {"coefficients": [1.0] * 6, "targets": 2}, 7 * 3 * 2),
    ("ai.onnx.ml.LinearClassifier", [[3]], {"coefficients": [1.0] * 6, "classlabels_ints": [0, 1]}, 3 * 2),
    ("ai.onnx.ml.SVMRegressor", [[7, 3]], {"coefficients": [1.0] * 4, "support_vectors": [1.0] * 12}, 7 * (12 + 4)),
    ("RNN", [[5, 2, 3], [1, 4, 3], [1, 4, 4]], {"hidden_size": 4}, 5 * 2 * 4 * (3 + 4)),
    ("GRU", [[2, 5, 3], [1, 12, 3], [1, 12, 4]], {"hidden_size": 4, "layout": 1}, 5 * 2 * 3 * 4 * (3 + 4)),
    ("LSTM", [[5, 2, 3], [2, 16, 3], [2, 16, 4]], {"hidden_size": 4, "direction": "bidirectional"}, 2 * 10 * 16 * 7),
    (MS + "DynamicQuantizeLSTM", [[5, 2, 3], typed(I8, 1, 3, 16), typed(I8, 1, 4, 16)], {"hidden_size": 4}, 1120),
    (
        "LinearAttention",
        [[2, 5, 4 * 3], [2, 5, 2 * 3], [2, 5, 2 * 7]],
        {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear"},
        2 * 5 * (2 + 4) * 3 * 7,
    ),
    ("Attention", [[2, 4, 3, 8], [2, 2, 5, 8], [2, 2, 5, 6]], {}, 2 * 4 * 3 * 5 * (8 + 6)),
    (
        "Attention",
        [[2, 3, 32], [2, 5, 16], [2, 5, 12], None, [2, 2, 7, 8], [2, 2, 7, 6]],
        {"q_num_heads": 4, "kv_num_heads": 2},
        2 * 4 * 3 * 12 * (8 + 6),
    ),
    (MS + "Attention", [[2, 3, 10], [10, 24], [24]], HEADS, 6 * 240 + 2 * (2 * 3 * 3 * 8)),
    (MS + "Attention", [[2, 3, 10], [10, 28], [28]], {**HEADS, "qkv_hidden_sizes": [8, 8, 12]}, 6 * 280 + 18 * 20),
    (MS + "Attention", [[2, 3, 10], [10, 24], [24], None, [2, 2, 4, 7, 2]], HEADS, 6 * 240 + 2 * (6 * 10 * 8)),
    (
        MS + "Attention",
        [[2, 3, 10], [10, 24], [24], None, [2, 2, 4, 99, 2], None, int32(7)],
        {**HEADS, "past_present_share_buffer": 1},
        6 * 240 + 2 * (6 * 10 * 8),
    ),
    (MS + "QAttention", [typed(U8, 2, 3, 10), typed(I8, 10, 24), [24], ONE, ONE], HEADS, 6 * 240 + 2 * 18 * 8),
    (MS + "MultiHeadAttention", [[2, 3, 8], [2, 5, 8], [2, 5, 12]], HEADS, 2 * 3 * 5 * (8 + 12)),
    (MS + "MultiHeadAttention", [[2, 3, 8], [2, 4, 5, 2], [2, 4, 5, 3]], HEADS, 2 * 3 * 5 * (8 + 12)),
    (MS + "MultiHeadAttention", [[2, 3, 8], [2, 5, 4, 2, 2]], HEADS, 2 * 3 * 5 * (8 + 8)),
    (MS + "MultiHeadAttention", [[2, 3, 4, 3, 2]], HEADS, 2 * 3 * 3 * (8 + 8)),
    (MS + "MultiHeadAttention", [*[[2, 1, 8]] * 3, None, None, None, *[[2, 4, 6, 2]] * 2], HEADS, 2 * 7 * 16),
    (MS + "PackedMultiHeadAttention", [*[[5, 8]] * 3, None, typed(I32, 2, 3), typed(I32, 3)], HEADS, 2 * 9 * 16),
    (MS + "GroupQueryAttention", [[2, 3, 32], [2, 3, 16], [2, 3, 16]], GROUPED, 2 * (2 * 3 * 3 * 32)),
    (MS + "GroupQueryAttention", [[2, 1, 64], None, None, *[[2, 2, 6, 8]] * 2], GROUPED, 2 * (2 * 7 * 32)),
    (
        MS + "GroupQueryAttention",
        [[2, 1, 64], None, None, *[[2, 2, 99, 8]] * 2, typed(I32, 2), int32(7)],
        GROUPED,
        2 * (2 * 7 * 32),
    ),
    (
        MS + "DecoderAttention",
        [[3, 2, 8], [5, 2, 8], [8, 8], [8, 16], [24], None, None, None, *map(np.array, (True, False, False, False))],
        HEADS,
        6 * 64 + 10 * 128 + 2 * (6 * 5 * 8),
    ),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "macs"), CASES)
def test_rule(save, operator, inputs, attributes, macs):
    analysis = analyze(save(single(operator, inputs, **attributes)))
    assert (analysis.totals.macs, analysis.uncounted) == (macs, ())


@pytest.mark.parametrize("operator", COUNTED)
@pytest.mark.parametrize("inputs", [[], [ONE] * 14, [[None] * 3] * 14])
def test_a_malformed_node_is_no_crash_and_no_negative_count(save, operator, inputs):
    analysis = analyze(save(single(operator, inputs, num_heads="many", equation=3, qkv_hidden_sizes=[1.5])))
    assert bool(analysis.uncounted) == (analysis.totals.macs is None)
    assert analysis.totals.macs_counted >= 0


def test_every_onnx_operator_is_counted_or_known_to_be_free():
    operators = {f"{each.domain}.{each.name}".lstrip(".") for each in onnx.defs.get_all_schemas()}
    assert operators - KNOWN.keys() == {"ai.onnx.preview.training.Gradient"}


def test_the_docs_name_every_operator_that_has_a_rule():
    words = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs/costs.md").read_text(encoding="utf-8")))
    assert {operator.rpartition(".")[2] for operator in COUNTED} <= words


def test_an_unknown_operator_with_one_input_is_free_with_a_warning(save):
    analysis = analyze(save(single("vendor.Squash", [[2]])))
    assert analysis.totals.macs == 0
    assert any("vendor.Squash" in warning and "0 MACs" in warning for warning in analysis.warnings)


@pytest.mark.parametrize(
    "model",
    [
        single("vendor.Mix", [[2], [2]]),
        single("vendor.Mix", [[2]], table=helper.make_tensor("t", TensorProto.FLOAT, [2], [1, 2])),
        single(MS + "EPContext", [[2]]),
        single(MS + "MultiHeadAttention", [*[[2, 1, 8]] * 3, *[None] * 3, *[[2, 4, 9, 2]] * 2, typed(I32)], **HEADS),
    ],
)
def test_what_may_multiply_makes_the_total_unknown(save, model):
    analysis = analyze(save(model))
    assert (analysis.totals.macs, analysis.totals.macs_formula, len(analysis.uncounted)) == (None, None, 1)
