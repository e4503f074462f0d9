"""Random nodes, branches and axes: what generated inputs alone would not show."""

import numpy as np
import pytest

import onnxtools
from onnxtools.verify.verification import verify

RANDOM = {
    "normal": "r = RandomNormalLike <scale = 2.0> (x)",
    "uniform": "r = RandomUniformLike(x)",
    "dropout": "p = Constant <value = float {0.5}> ()  on = Constant <value = bool {1}> ()  r = Dropout(x, p, on)",
    "bernoulli": "p = Sigmoid(x)  r = Bernoulli(p)",
    "multinomial": "m = Multinomial <sample_size = 6> (x)  r = Cast <to = 1> (m)",
}
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'


@pytest.mark.parametrize("draw", RANDOM.values(), ids=RANDOM)
def test_random_models_are_compared_on_the_same_draws(save, draw, tmp_path):
    text = HEADER + "g (float[1,6] x) => (float[1,6] y) {{ {}  y = {}(x, r) }}"
    original = save(text.format(draw, "Add"))
    assert onnxtools.convert(original, tmp_path / "out.onnx", batch=3).verification.status == "passed"
    assert verify(original, save(text.format(draw, "Sub"), "other.onnx")).status == "mismatch"


def test_a_random_node_without_a_kernel_is_no_fault_of_the_edit(save, tmp_path):
    path = save("g (double[1,4] x) => (int32[1,1] y) { y = Multinomial(x) }")
    result = onnxtools.convert(path, tmp_path / "out.onnx", rename={"x": "logits"})
    assert (result.verification.status, result.path) == ("not_verified", tmp_path / "out.onnx")
    assert "the original can't run" in result.verification.reason


def test_two_draws_that_became_one_are_a_mismatch(save):
    text = "g (float[1,6] x) => (float[1,6] y) {{ a = RandomNormalLike(x)  b = {}  d = Sub(a, b)  y = Add(x, d) }}"
    apart, merged = save(text.format("RandomNormalLike(x)")), save(text.format("Identity(a)"), "merged.onnx")
    assert verify(apart, merged).status == "mismatch"


@pytest.mark.parametrize(
    ("setting", "condition"),
    [
        ("int64 sr", "k = Constant <value = int64 {8000}> ()  c = Equal(sr, k)"),
        ("float t", "k = Constant <value = float {50}> ()  c = Greater(t, k)"),
        ("float[n] z", "k = Constant <value = int64 {77}> ()  s = Size(z)  c = Equal(s, k)"),
    ],
)
def test_both_sides_of_an_if_are_tried(save, setting, condition):
    def model(operator, name):
        then = f"t () => (float[4] a) {{ a = {operator}(x) }}"
        branches = f"then_branch = {then}, else_branch = e () => (float[4] b) {{ b = Tanh(x) }}"
        return save(f"g (float[4] x, {setting}) => (float[4] y) {{ {condition}  y = If <{branches}> (c) }}", name)

    original = model("Neg", "a.onnx")
    assert verify(original, model("Abs", "b.onnx")).status == "mismatch"
    same = verify(original, model("Neg", "c.onnx"))
    assert (same.status, same.reason) == ("passed", None)


ATTENTION = """g (float[{0},1,4] x) => (float[{0},1,4] y) {{
    q = Transpose <perm = [1,0,2]> (x)  k = Transpose <perm = [1,2,0]> (x)  s = MatMul(q, k)  p = Softmax(s)
    o = MatMul(p, q)  y = Transpose <perm = [1,0,2]> (o) }}"""


@pytest.mark.parametrize(("dim", "batch", "status"), [("seq", 4, 2), ("a", 4, 1), ("a", 1, 1)])
def test_an_axis_in_doubt_is_asked_for(save, run, tmp_path, dim, batch, status):
    line = "convert", save(ATTENTION.format(dim)), "--batch", batch, "-o", tmp_path / "out.onnx"
    outcome = run(*line)
    assert outcome.status == status
    assert "--batch-axis x=1" in outcome.out + outcome.err
    assert not (tmp_path / "out.onnx").exists()
    assert run(*line, "--batch-axis", "x=1").status == 0
    assert onnxtools.load(tmp_path / "out.onnx").graph.inputs[0].type.shape == (dim, batch, 4)


def test_samples_of_one_row_each_settle_a_doubt(save, tmp_path):
    path = save("g (float[1,3] x) => (float[1,3] y) <float t = {1e6}> { d = Sub(x, t)  y = Relu(d) }")
    doubted = onnxtools.convert(path, tmp_path / "out.onnx", batch=2)
    assert (doubted.path, doubted.verification.inconclusive) == (None, True)
    samples = [{"x": np.float32([[2, 3, row]]) * 1e6} for row in range(2, 7)]
    settled = onnxtools.convert(path, tmp_path / "out.onnx", batch=2, inputs=samples)
    assert (settled.verification.status, settled.verification.samples) == ("passed", 5)
