"""A freed model is held against the same model written for another size."""

import numpy as np
import pytest

import onnxtools
from onnxtools import OnnxToolsError


def ramp(count):
    return "{" + ", ".join(f"{np.sin(number):.3f}" for number in range(count)) + "}"


def listed(numbers):
    return "{" + ", ".join(map(str, numbers)) + "}"


# Each gives the constants and the nodes of a model, for an input of [1, 2, h, w].
REPAIRED = {
    "flattened and back": lambda h, w: (
        f"int64[3] a = {{1, 2, {h * w}}}, int64[4] b = {{1, 2, {h}, {w}}}",
        "f = Reshape(x, a)  s = Softmax(f)  y = Reshape(s, b)",
    ),
    "flattened by columns": lambda h, w: (
        f"int64[2] a = {{2, -1}}, int64[4] b = {{1, 2, {w}, {h}}}",
        "t = Transpose <perm = [0,1,3,2]> (x)  f = Reshape(t, a)  s = Softmax(f)  y = Reshape(s, b)",
    ),
    "resized to a skip connection": lambda h, w: (
        f"int64[4] sizes = {{1, 2, {h}, {w}}}",
        "p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (x)  u = Resize(p, , , sizes)  y = Add(u, x)",
    ),
    "a constant that repeats itself": lambda h, w: (
        f"float[{h},{w}] ones = {listed([1] * h * w)}",
        "y = Add(x, ones)",
    ),
    "positions from a table": lambda h, w: (
        f"float[20] table = {ramp(20)}, int64[{w}] positions = {listed(range(w))}",
        "p = Gather(table, positions)  y = Add(x, p)",
    ),
    "a slice to the end": lambda h, w: (
        f"int64[1] start = {{1}}, int64[1] end = {{{w}}}, int64[1] axis = {{3}}",
        "y = Slice(x, start, end, axis)",
    ),
    "TensorFlow's SAME": lambda h, w: (
        f"float[1,2,3,3] k = {ramp(18)}",
        f"y = Conv <strides = [2,2], pads = [{h % 2}, {w % 2}, 1, 1]> (x, k)",
    ),
}
REFUSED = {
    "Add": (f"float[8] p = {ramp(8)}", "y = Add(x, p)"),
    "Reshape": ("int64[5] a = {1, 2, -1, 4, 8}", "y = Reshape(x, a)"),
    "Slice": ("int64[1] start = {0}, int64[1] end = {7}, int64[1] axis = {3}", "y = Slice(x, start, end, axis)"),
    "Gather": ("int64 last = {7}", "y = Gather <axis = 3> (x, last)"),
    "Resize": ("int64[4] sizes = {1, 2, 16, 16}", "y = Resize(x, , , sizes)"),
    "AveragePool": ("int64 unused = {0}", "y = AveragePool <kernel_shape = [8,8]> (x)"),
    "Div": ("int64[2] axes = {2, 3}, float n = {64}", "s = ReduceSum(x, axes)  y = Div(s, n)"),
    "Expand": ("int64[4] a = {1, 2, 8, 8}", "m = GlobalMaxPool(x)  y = Expand(m, a)"),
    "ReverseSequence": (
        "int64[2] axes = {0, 1}, int64[8] lengths = {8, 8, 8, 8, 8, 8, 8, 8}",
        "s = ReduceMax <keepdims = 0> (x, axes)  y = ReverseSequence(s, lengths)",
    ),
    "DFT": ("int64 length = {8}, int64[1] last = {4}", "u = Unsqueeze(x, last)  y = DFT(u, length)"),
    "MatMul": (f"float[8,2] k = {ramp(16)}", "y = MatMul(x, k)"),
}


def model_text(parts, h, w):
    constants, nodes = parts
    return f"g (float[1,2,{h},{w}] x) => (float[] y) <{constants}> {{ {nodes} }}"


def free(path, shape=(1, 2, "H", "W"), **options):
    return onnxtools.convert(path, path.with_name("out.onnx"), input_shapes={"x": shape}, **options)


@pytest.mark.parametrize("case", REPAIRED)
def test_a_freed_model_equals_one_written_for_the_other_size(case, save, outputs_of):
    old = (8, 10) if "table" in case else (8, 8)
    result = free(save(model_text(REPAIRED[case](*old), *old)))
    assert result.verification.status == "passed"
    assert len(result.verification.runs) > 2
    x = np.random.default_rng(0).standard_normal((1, 2, 11, 6), np.float32)
    expected = outputs_of(save(model_text(REPAIRED[case](11, 6), 11, 6), "other.onnx"), x=x)[0]
    np.testing.assert_allclose(outputs_of(result.path, x=x)[0], expected, atol=1e-6)


@pytest.mark.parametrize("operator", REFUSED)
def test_the_node_that_fixes_a_size_is_named(operator, save, tmp_path):
    with pytest.raises(OnnxToolsError, match=f"can't free H, W at .*{operator}"):
        free(save(model_text(REFUSED[operator], 8, 8)))
    assert not (tmp_path / "out.onnx").exists()


def test_it_goes_with_a_batch_and_other_steps(save):
    path = save(model_text(REPAIRED["flattened and back"](8, 6), 8, 6))
    result = free(path, ("N", 2, "H", "W"), opset=17, channels_last=["x"], rename={"y": "map"})
    assert result.verification.status == "passed"
    graph = onnxtools.load(result.path).graph
    assert (graph.inputs[0].type.shape, graph.outputs[0].type.shape) == (("N", "H", "W", 2), ("N", 2, "H", "W"))


@pytest.mark.parametrize("first", [1, "M"])
def test_a_shape_that_undoes_the_new_batch_is_refused(save, first):
    with pytest.raises(OnnxToolsError, match=f"is N by --batch, but {first} by --input-shape"):
        free(save("g (float[1,2,8,6] x) => (float[1,2,8,6] y) { y = Neg(x) }"), (first, 2, "H", "W"), batch="N")


def test_the_repairs_of_a_batch_are_not_listed_as_those_of_an_axis(run, save):
    parts = "int64[2] to = {1, 2}", "p = GlobalMaxPool(x)  y = Reshape(p, to)"
    path = save(model_text(parts, 8, 6))
    outcome = run("convert", path, "--batch", "N", "--input-shape", "N,2,H,W", "-o", path.with_name("out.onnx"))
    assert "Freed H, W: no node needed repair\nRepairs of both steps\n  Reshape" in outcome.out


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 2, "S", "S"), "two names"),
        ((4, 2, "H", "W"), "--batch"),
        ((1, 2, "H"), "rank"),
        ((1, 2, "a b", 6), "named"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(shape, message, save):
    with pytest.raises(OnnxToolsError, match=message):
        free(save("g (float[1,2,8,6] x) => (float[1,2,8,6] y) { y = Neg(x) }"), shape)
