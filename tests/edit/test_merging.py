import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtools
from onnxtools import OnnxToolsError

NEGATE = "g (float[N,4] x) => (float[N,4] y) { [first] h = Neg(x) [second] y = Identity(h) }"
WITH_FUNCTION = """<ir_version: 8, opset_import: ["": 17, "local": 1]>
    g (float[2] x) => (float[2] y) {{ y = local.F(x) }}
    <domain: "local", opset_import: ["": 17]> F (a) => (b) {{ b = {}(a) }}"""


@pytest.fixture
def merge(save, tmp_path):
    def merge(a, b, **options):
        result = onnxtools.merge(save(a, "a.onnx"), save(b, "b.onnx"), tmp_path / "out.onnx", **options)
        assert result.verification.status == "passed", result.verification
        onnx.checker.check_model(result.path, full_check=True)
        return result

    return merge


def ends(result):
    graph = onnxtools.load(result.path).graph
    return [(value.name, value.type.shape) for value in (*graph.inputs, *graph.outputs)]


def test_a_model_is_merged_with_itself(merge, outputs_of):
    x = np.arange(8, dtype="f").reshape(2, 4)
    assert np.array_equal(outputs_of(merge(NEGATE, NEGATE).path, x=x)[0], x)


def test_functions_of_one_name_are_kept_apart(merge, outputs_of):
    result = merge(WITH_FUNCTION.format("Neg"), WITH_FUNCTION.format("Relu"))
    assert outputs_of(result.path, x=np.array([1, -2], "f"))[0].tolist() == [0, 2]


def test_the_older_model_keeps_its_meaning_in_the_newer_opset(merge, outputs_of):
    old = '<ir_version: 3, opset_import: ["": 11]> g (float[1,2,2] x) => (float[1,2,2] y) { y = Softmax(x) }'
    result = merge(old, "g (float[1,2,2] y) => (float[1,2,2] z) { z = Neg(y) }")
    assert outputs_of(result.path, x=np.zeros((1, 2, 2), "f"))[0].tolist() == [[[-0.25] * 2] * 2]


def test_the_large_weights_of_both_come_along(merge, outputs_of):
    def product(factor):
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }'
        )
        model.graph.initializer.append(numpy_helper.from_array(factor * np.eye(64, dtype="f"), "w"))
        return model

    assert (outputs_of(merge(product(2), product(3)).path, x=np.ones((1, 64), "f"))[0] == 6).all()


def test_an_input_of_both_is_shared_and_other_dims_are_kept_apart(merge):
    a = "g (float[N] x, float[N] mask) => (float[N] tokens, float[N] spare) { tokens = Mul(x, mask) spare = Neg(x) }"
    b = """g (float[rows] tokens, float[rows] mask, float[N] other) => (float[rows] y, float[N] z) {
        y = Add(tokens, mask) z = Neg(other) }"""
    expected = {"x": "N", "mask": "N", "other": "N_1", "spare": "N", "y": "N", "z": "N_1"}
    assert ends(merge(a, b)) == [(name, (dim,)) for name, dim in expected.items()]


def test_one_output_feeds_two_inputs_of_which_one_is_returned(merge, outputs_of):
    b = "g (float[N,4] p, float[N,4] q) => (float[N,4] p, float[N,4] z) { z = Add(p, q) }"
    result = merge(NEGATE, b, connect={"y": ["p", "q"]})
    assert [each[0, 0] for each in outputs_of(result.path, x=np.ones((1, 4), "f"))] == [-1, -2]


def test_a_free_dim_takes_the_only_size_that_the_second_model_has(merge):
    result = merge(NEGATE, "g (float[1,4] v) => (float[1,4] z) { z = Relu(v) }")
    assert ends(result) == [("x", (1, 4)), ("z", (1, 4))]
    assert "'N' is now fixed at 1" in result.warnings[0]


@pytest.mark.parametrize(
    ("b", "connect", "message"),
    [
        ("g (float[N,5] v) => (float[N,5] z) { z = Neg(v) }", None, r"'y' of .* \[N, 4\], but 'v' of .* \[N, 5\]"),
        ("g (double[N,4] v) => (double[N,4] z) { z = Neg(v) }", None, "--input-type v=float32"),
        ("g (float[4] v) => (float[4] z) { z = Neg(v) }", None, r"but 'v' of .* \[4\]"),
        ("g (float[N,4] p, float[N,4] q) => (float[N,4] z) { z = Add(p, q) }", None, "takes 'p', 'q'"),
        ("g (float[N,4] v) => (float[N,4] x) { x = Neg(v) }", None, "an end named 'x'"),
        (NEGATE, {"yy": "x"}, "nearest name is 'y'"),
    ],
)
def test_what_does_not_fit_is_refused(merge, b, connect, message):
    with pytest.raises(OnnxToolsError, match=message):
        merge(NEGATE, b, connect=connect)


def test_the_second_model_is_never_replaced(run, save):
    a, b = save(NEGATE, "a.onnx"), save(NEGATE, "b.onnx")
    before = b.read_bytes()
    assert (run("merge", a, b, "-o", b).status, b.read_bytes()) == (2, before)
