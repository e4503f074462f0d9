import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtools
from onnxtools.edit.extracting import extract

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.normal(size=(32, 32)).astype(np.float32) / 6 for _ in range(3)]
X = RANDOM.normal(size=(2, 32)).astype(np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'


def stack():
    """Three residual layers, h{n+1} = relu(h{n} @ w{n}) * half + h{n}. The first holds the Constant of all."""
    lines = ["half = Constant<value_float = 0.5>()"]
    for n in range(3):
        lines += (f"m{n} = MatMul(h{n}, w{n})", f"r{n} = Relu(m{n})", f"s{n} = Mul(r{n}, half)")
        lines.append(f"h{n + 1} = Add(s{n}, h{n})")
    model = onnx.parser.parse_model(f"{HEADER} g (float[N, 32] h0) => (float[N, 32] h3) {{ {' '.join(lines)} }}")
    for position, node in enumerate(model.graph.node):
        node.name = f"/encoder/layer.{max(position - 1, 0) // 4}/{node.op_type}"
    model.graph.initializer.extend(numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(WEIGHTS))
    return model


def layer(n, h):
    return np.maximum(h @ WEIGHTS[n], 0) / 2 + h


def names(values):
    return [value.name for value in values]


@pytest.fixture
def cut(save, tmp_path):
    def cut(model, **options):
        result = extract(save(model), tmp_path / "piece.onnx", **options)
        assert result.verification.status == "passed", result.verification
        onnx.checker.check_model(result.path, full_check=True)
        return result

    return cut


@pytest.mark.parametrize("module", ["encoder/layer.1", "/encoder/layer.1/", "encoder.layer.1", "layer.1"])
def test_a_module_finds_its_boundary(cut, outputs_of, module):
    result = cut(stack(), modules=[module])
    graph = onnx.load(result.path).graph
    assert (names(graph.input), names(graph.output), names(graph.initializer)) == (["h1"], ["h2"], ["w1"])
    assert onnx.helper.printable_type(graph.input[0].type) == "FLOAT, Nx32"
    np.testing.assert_allclose(outputs_of(result.path, h1=X)[0], layer(1, X), atol=1e-5)


@pytest.mark.parametrize("modules", [["layer.0-1"], ["layer.0", "layer.1"]])
def test_several_modules_make_one_piece(cut, outputs_of, modules):
    (got,) = outputs_of(cut(stack(), modules=modules).path, h0=X)
    np.testing.assert_allclose(got, layer(1, layer(0, X)), atol=1e-5)


@pytest.mark.parametrize("module", ["layer", "encoder.layer", "encoder/layer"])
def test_a_list_of_layers_is_a_module(cut, outputs_of, module):
    (got,) = outputs_of(cut(stack(), modules=[module]).path, h0=X)
    np.testing.assert_allclose(got, layer(2, layer(1, layer(0, X))), atol=1e-5)


def test_from_and_to_default_to_the_ends_of_the_model(cut, outputs_of):
    np.testing.assert_allclose(outputs_of(cut(stack(), from_values=["h2"]).path, h2=X)[0], layer(2, X), atol=1e-5)
    first, second = outputs_of(cut(stack(), to_values=["h1", "m0"]).path, h0=X)
    np.testing.assert_allclose(first, layer(0, X), atol=1e-5)
    np.testing.assert_allclose(second, X @ WEIGHTS[0], atol=1e-5)


def test_a_skip_connection_around_the_cut_is_named(cut):
    result = cut(stack(), from_values=["r2"])
    assert names(onnx.load(result.path).graph.input) == ["r2", "h0"]
    assert "also computes 'h2'" in result.warnings[0]


def test_a_dim_can_be_fixed(cut):
    graph = onnx.load(cut(stack(), modules=["layer.1"], dims={"N": 3}).path).graph
    assert onnx.helper.printable_type(graph.input[0].type) == "FLOAT, 3x32"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--module", "encoder/layer.11"], "The nearest: 'encoder/layer.1'"),
        (["--to", "halff"], "The nearest: 'half'"),
        (["--to", "/encoder/layer.1/Relu"], "gives 'r1'"),
        (["--from", "h2", "--to", "h1"], "--from must come ahead of --to"),
        (["--from", "h1", "--to", "h1"], "no node lies between"),
        (["--to", "h1", "--test-data", "data", "--no-verify"], "--no-verify"),
        ([], "nothing was asked for"),
    ],
)
def test_a_wrong_request_is_explained_and_writes_nothing(run, save, tmp_path, options, words):
    outcome = run("extract", save(stack()), *options, "-o", tmp_path / "piece.onnx")
    assert (outcome.status, names(tmp_path.iterdir())) == (2, ["model.onnx"])
    assert words in outcome.err


def test_only_the_weights_in_use_are_needed(tmp_path, outputs_of):
    path = tmp_path / "model.onnx"
    onnx.save(stack(), path, save_as_external_data=True, all_tensors_to_one_file=False)
    (tmp_path / "w0").unlink()
    result = extract(path, tmp_path / "piece.onnx", modules=["layer.1"])
    assert result.verification.status == "not_verified"
    np.testing.assert_allclose(outputs_of(result.path, h1=X)[0], layer(1, X), atol=1e-5)
    with pytest.raises(onnxtools.OnnxToolsError, match="'w0' is missing"):
        extract(path, tmp_path / "piece.onnx", modules=["layer.0"])


BRANCHING = f"""{HEADER}
    g (float[2] x, bool c) => (float[2] y) {{
        a = Neg(x)
        b = local.Unused(a)
        k = Constant<value_float = 3.0>()
        y = If(c) <
            then_branch = t () => (float[2] p) {{ inner = local.Outer(b) p = Mul(inner, k) }},
            else_branch = e () => (float[2] q) {{ q = Abs(b) }}
        >
    }}
    <domain: "local", opset_import: ["" : 21]> Unused (i) => (o) {{ o = Sin(i) }}
    <domain: "local", opset_import: ["" : 21]> Twice (i) => (o) {{ o = Add(i, i) }}
    <domain: "local", opset_import: ["local" : 1]> Outer (i) => (o) {{ o = local.Twice(i) }}
"""
PAIR = np.array([1, -2], np.float32)


def test_captured_values_and_called_functions_come_along(cut, outputs_of):
    result = cut(BRANCHING, from_values=["b"])
    assert set(names(onnx.load(result.path).functions)) == {"Outer", "Twice"}
    np.testing.assert_array_equal(outputs_of(result.path, b=PAIR, c=np.array(True))[0], 6 * PAIR)


def test_a_piece_may_lie_in_a_branch(cut, save, tmp_path, outputs_of):
    result = cut(BRANCHING, to_values=["inner"], inputs={"c": np.array(True)})
    np.testing.assert_allclose(outputs_of(result.path, x=PAIR)[0], 2 * np.sin(-PAIR), rtol=1e-5)
    missed = extract(save(BRANCHING), tmp_path / "piece.onnx", to_values=["inner"], inputs={"c": np.array(False)})
    assert missed.verification.status == "not_verified"
    with pytest.raises(onnxtools.OnnxToolsError, match="can't span both"):
        extract(save(BRANCHING), tmp_path / "piece.onnx", to_values=["inner", "q"])


def test_one_output_of_a_node_may_be_cut_while_another_is_computed(cut, outputs_of):
    model = "g (float[4] x) => (float[2] y) { a, b = Split<num_outputs = 2>(x) y = Sub(a, b) }"
    (got,) = outputs_of(cut(model, from_values=["a"]).path, a=PAIR, x=np.arange(4, dtype=np.float32))
    np.testing.assert_array_equal(got, PAIR - [2, 3])


def test_a_piece_that_is_cut_wrongly_is_not_saved(save, tmp_path, monkeypatch):
    from onnxtools.rewrite.cutting import Cutter

    def faulty(self, *nodes, right=Cutter.cut, **ends):
        draft = right(self, *nodes, **ends)
        draft.proto.graph.node[-1].op_type = "Sub"
        return draft

    monkeypatch.setattr(Cutter, "cut", faulty)
    result = extract(save(stack()), tmp_path / "piece.onnx", modules=["layer.1"], test_data=tmp_path / "data")
    assert (result.verification.status, names(tmp_path.iterdir())) == ("mismatch", ["model.onnx"])


def read_data(folder):
    return {path.stem: numpy_helper.to_array(onnx.load_tensor(path)) for path in folder.glob("test_data_set_0/*")}


def test_test_data_are_the_values_inside_the_whole_model(cut, tmp_path):
    cut(stack(), to_values=["h1", "h2", "h3"], test_data=tmp_path / "data")
    cut(stack(), modules=["layer.1"], inputs={"h0": X}, test_data=tmp_path / "data")
    data = read_data(tmp_path / "data")
    assert data.keys() == {"input_0", "output_0"}
    np.testing.assert_allclose(data["input_0"], layer(0, X), atol=1e-5)
    np.testing.assert_allclose(data["output_0"], layer(1, layer(0, X)), atol=1e-5)


def test_the_models_own_test_data_are_not_replaced(cut, tmp_path):
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(X), tmp_path / "test_data_set_0" / "input_0.pb")
    with pytest.raises(onnxtools.OnnxToolsError, match="Choose another folder"):
        cut(stack(), modules=["layer.1"], test_data=tmp_path)
    np.testing.assert_array_equal(read_data(tmp_path)["input_0"], X)


def test_json_and_the_default_name(run, save, tmp_path):
    edit = json.loads(run("extract", save(stack()), "--module", "layer.1", "--output-dir", tmp_path, "-j").out)["edit"]
    assert edit["path"] == str(tmp_path / "model.piece.onnx")
    assert edit["steps"][0]["summary"] == "Extracted 5 of 13 nodes, with 1 initializer"
    assert edit["verification"]["status"] == "passed"


def test_each_sample_is_verified_and_saved(cut, tmp_path):
    samples = [X, X[:0], -X[:1]]
    result = cut(stack(), modules=["layer.1"], inputs=[{"h0": x} for x in samples], test_data=tmp_path / "data")
    assert [(each.optimized, each.status) for each in result.verification.targets] == [
        (False, "passed"),
        (True, "passed"),
    ]
    for number, x in enumerate(samples):
        saved = onnx.load_tensor(tmp_path / "data" / f"test_data_set_{number}" / "output_0.pb")
        np.testing.assert_allclose(numpy_helper.to_array(saved), layer(1, layer(0, x)), atol=1e-5)


def test_float8_ends_keep_their_type(cut, tmp_path):
    model = onnx.parser.parse_model(f"""{HEADER} g (float[4] x) => (float[4] y) <float s = {{0.5}}> {{
        k = QuantizeLinear(x, s, z) y = DequantizeLinear(k, s, z) }}""")
    model.graph.initializer.append(onnx.helper.make_tensor("z", onnx.TensorProto.FLOAT8E4M3FN, [], [0]))
    cut(model, from_values=["k"])
    cut(model, to_values=["k"], test_data=tmp_path)
    assert onnx.load_tensor(tmp_path / "test_data_set_0/output_0.pb").data_type == onnx.TensorProto.FLOAT8E4M3FN


def test_a_random_piece_is_compared_on_the_same_draws(cut):
    body = "a = RandomNormalLike(x) h = Add(x, a) b = RandomUniformLike(h) y = Mul(h, b)"
    result = cut(f"g (float[8] x) => (float[8] y) {{ {body} }}", from_values=["h"])
    assert (result.verification.status, result.verification.outputs[0].max_abs_error) == ("passed", 0)


def test_a_small_piece_is_one_file(tmp_path):
    onnx.save(stack(), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    extract(tmp_path / "model.onnx", tmp_path / "out" / "piece.onnx", modules=["layer.1"], verify=False)
    assert names((tmp_path / "out").iterdir()) == ["piece.onnx"]
