import numpy as np
import onnx
import pytest

from onnxtools.errors import OnnxToolsError
from tests.edit.quantize.models import build, error, matrix, normal, operators, rows, with_outliers


def test_the_harmful_node_stays_in_float_though_it_has_no_name(quantized):
    text = "(float[N,128] x) => (float[N,128] y) { p = MatMul(x, a) q = MatMul(x, b) y = Add(p, q) }"
    model = build(text, opset=11, a=matrix(128, 128), b=with_outliers(matrix(128, 128, seed=1)))
    source, result = quantized(model, rows(128, 32), method="static", max_error=0.08)
    assert {weight.name: weight.format for weight in result.quantization.weights} == {"a": "int8-qdq", "b": "float32"}
    assert [each.name for each in result.quantization.precise] == ["q"]
    assert onnx.load(result.path).opset_import[0].version == 13
    assert error(source, result.path, rows(128, 32)) < 0.08


def test_a_convolution_is_between_dequantize_and_quantize(quantized):
    text = """(float[1,16,8,8] x) => (float[1,32,6,6] y) { y = local.Block(x, w, b) }
        <domain: "local", opset_import: ["": 17]> Block (u, w, b) => (v) { c = Conv(u, w, b) v = Relu(c) }"""
    samples = [{"x": normal(1, 16, 8, 8, seed=seed)} for seed in range(16)]
    source, result = quantized(
        build(text, w=normal(32, 16, 3, 3), b=normal(32)), samples, method="static", max_error=0.1
    )
    nodes = onnx.load(result.path).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    (conv,) = (node for node in nodes if node.op_type == "Conv")
    assert [producers[name] for name in (*conv.input, "y")] == ["DequantizeLinear"] * 4
    assert error(source, result.path, samples) < 0.1


def test_sizes_that_are_computed_in_floats_stay_exact(quantized):
    text = """(float[N,128] x) => (float[M,K] y) {
        h = MatMul(x, w)
        shape = Shape(h)
        floats = Cast <to = 1> (shape)
        scaled = Mul(floats, factors)
        sizes = Cast <to = 7> (scaled)
        y = Reshape(h, sizes) }"""
    model = build(text, w=matrix(128, 128), factors=np.float32([2, 0.5]))
    source, result = quantized(model, rows(128), method="static", max_error=0.1)
    assert "QuantizeLinear" in operators(result.path)
    assert error(source, result.path, [{"x": np.tile(rows(128)[0]["x"], (100, 1))}]) < 0.1


def test_a_model_that_computes_only_in_subgraphs_is_refused(quantized):
    text = """(float[N,128] x, bool flag) => (float[N,128] y) { y = If(flag) <
        then_branch = yes () => (float[N,128] t) { t = MatMul(x, w) },
        else_branch = no () => (float[N,128] e) { e = Neg(x) }> }"""
    with pytest.raises(OnnxToolsError, match="--method weights"):
        quantized(build(text, w=matrix(128, 128)), [rows(128)[0] | {"flag": np.array(True)}], method="static")


def test_a_weight_that_is_tied_through_a_transpose_is_stored_once(quantized):
    text = "(int64[N] x) => (float[N,512] y) { h = Gather(table, x) t = Transpose(table) y = MatMul(h, t) }"
    samples = [{"x": np.random.default_rng(seed).integers(0, 512, 6)} for seed in range(24)]
    source, result = quantized(build(text, table=matrix(512, 128)), samples, method="static", max_error=0.1)
    assert result.path.stat().st_size < 0.3 * source.stat().st_size
    assert error(source, result.path, samples) < 0.1
