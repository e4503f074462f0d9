import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxtools import convert

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def network(text, **constants):
    header = '<ir_version: 8, opset_import: ["": 17, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


@pytest.fixture
def simplify(save, tmp_path, outputs_of):
    """Unverified, so that the step itself has to be right. With feeds, it must give the original's outputs."""

    def simplify(model, **feeds):
        path = save(model)
        result = convert(path, tmp_path / "out.onnx", simplify=True, verify=False)
        if feeds:
            for got, want in zip(outputs_of(result.path, **feeds), outputs_of(path, **feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
        return result

    return simplify


@pytest.mark.parametrize("draw", ["RandomNormalLike(x)", "Dropout(x, half, on)", "local.Noise(x)"])
def test_two_draws_stay_apart(draw, simplify, outputs_of):
    text = f"""(float[64] x) => (float[64] y) {{ a = {draw} b = {draw} y = Sub(a, b) }}
        <domain: "local", opset_import: ["": 17]> Noise (p) => (q) {{ q = RandomNormalLike(p) }}"""
    result = simplify(network(text, half=np.float32(0.5), on=True))
    assert result.simplification.nodes[0] == result.simplification.nodes[1]


@pytest.mark.parametrize(
    ("ends", "stored"),
    [
        ("(float[-1,4] x) => (float[?,?] y)", ""),
        ("(float[n,4] x) => (float[?,?] y)", "<float[1,4] a>"),
        ("(float[n,4] x) => (float[?,?] y, float[1,4] a)", ""),
        ("(float[] x) => (float[] y)", "<float[1,4] a>"),
    ],
)
def test_no_size_is_folded_that_a_run_may_change(ends, stored, simplify):
    body = "a = Relu(x) s = Shape(a) twice = Mul(s, two) y = ConstantOfShape(twice)"
    result = simplify(network(f"{ends} {stored} {{ {body} }}", two=[2]))
    assert result.simplification.operators["Shape"] == (1, 1)


GROWING = {
    "tile": "g = Tile(row, repeats) h = Neg(g) y = MatMul(x, h)",
    "outer product": "c = Transpose(row) h = Mul(c, row) y = MatMul(x, h)",
    "size of the input": "s = Shape(x) h = Expand(row, s) y = Concat<axis = 0>(x, h)",
    "half weights": "h = Cast<to = 1>(half) y = MatMul(x, h)",
    "tied weights": "t = Transpose(w) h = MatMul(x, w) r = Relu(h) y = MatMul(r, t)",
}


@pytest.mark.parametrize("name", GROWING)
def test_the_file_does_not_grow_and_the_rest_is_still_folded(name, simplify):
    weights = {"row": noise(1, 128), "repeats": [128, 1], "half": noise(128, 128).astype("e"), "w": noise(128, 128) / 9}
    used = {key: value for key, value in weights.items() if f"{key})" in GROWING[name] or f"({key}," in GROWING[name]}
    text = f"(float[128,128] x) => (float[?,?] z) {{ {GROWING[name]} n = Exp(one) z = Mul(y, n) }}"
    found = simplify(network(text, one=np.float32(1), **used), x=noise(128, 128)).simplification
    assert found.file_bytes[1] <= 1.03 * found.file_bytes[0] + 256
    assert found.operators["Exp"] == (1, 0)


def test_a_shared_weight_is_not_fused_twice(simplify):
    text = """(float[1,16,8,8] x) => (float[1,16,4,4] y) {
        a = Conv(x, w) b = BatchNormalization(a, p, p, p, p) c = Conv(b, w) y = BatchNormalization(c, q, q, q, q) }"""
    model = network(text, w=noise(16, 16, 3, 3) / 9, p=noise(16) ** 2 + 1, q=noise(16) ** 2 + 1)
    before, after = simplify(model, x=noise(1, 16, 8, 8)).simplification.file_bytes
    assert after < 1.05 * before


@pytest.mark.parametrize("node", ["com.microsoft.BiasGelu(a, b)", "SimplifiedLayerNormalization(a, b)"])
def test_an_operator_that_only_the_runtime_knows(node, simplify):
    model = network(f"(float[2,8] x) => (float[2,8] y) {{ a = Identity(x) y = {node} }}", b=noise(8))
    assert simplify(model, x=noise(2, 8)).simplification.nodes == (2, 1)


def test_a_hidden_node_still_finds_what_its_subgraphs_capture(simplify):
    text = """(float[2] x, bool c) => (float[2] y) { a = Identity(x) y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (float[2] q) { q = Abs(a) }> }"""
    model = network(text)
    model.graph.node[1].attribute.append(helper.make_attribute("__note", 1))
    simplify(model, x=noise(2), c=np.array(True))


def test_weights_that_onnxsim_never_sees_are_kept(simplify):
    text = """(float[512] x, float[512] gain) => (float[512] y) {
        i = Identity(x) a = Mul(i, gain) b = Add(a, sparse) c = local.Shift(b) y = Add(c, bias) }
        <domain: "local", opset_import: ["": 17]>
        Shift (p) => (q) { k = Constant<value = float {0}>() q = Add(p, k) }"""
    model = network(text, gain=noise(512), bias=noise(512))
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(noise(512)))
    parts = numpy_helper.from_array(noise(300), "sparse"), numpy_helper.from_array(np.arange(300))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [512]))
    simplify(model, x=noise(512))
    simplify(model, x=noise(512), gain=noise(512))
