"""onnxruntime's CPU provider computes most float16 nodes in float32, which hides overflows. So results are run with
onnx's reference evaluator, whose numpy does round and overflow."""

import json
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxtools

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(32, 32)).astype(np.float32) / 6
X = RANDOM.normal(size=(4, 32)).astype(np.float32)


def network(body, ends="(float[N, 32] x) => (float[N, 32] y)", opset=18, functions="", **constants):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} g {ends} {{ {body} }} {functions}")
    for name, value in {"w": W, **constants}.items():
        array = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


@pytest.fixture
def halve(save, tmp_path):
    def halve(model, **options):
        result = onnxtools.convert(save(model), tmp_path / "half.onnx", float16=True, **options)
        assert result.path, result.verification
        onnx.checker.check_model(result.path, full_check=True)
        return result

    return halve


def kept(result):
    """The reason for each node that stayed in float32."""
    details = next(step.details for step in result.steps if step.step == "float16")
    return {line.split()[1]: line.split("): ", 1)[1] for line in details if line.startswith("float32: ")}


def stored(result):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(result.path).graph.initializer}


def assert_close(result, model, **feeds):
    answers = ReferenceEvaluator(onnx.load(result.path)).run(None, feeds)
    for got, expected in zip(answers, ReferenceEvaluator(model).run(None, feeds), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, atol=0.01 * np.abs(expected).max())


def test_weights_are_halved_and_the_ends_keep_their_types(halve):
    model = network("h = MatMul(x, w) y = Relu(h)")
    result = halve(model)
    saved = onnx.load(result.path).graph
    assert (saved.input, saved.output) == (model.graph.input, model.graph.output)
    assert [node.op_type for node in saved.node] == ["Cast", "MatMul", "Relu", "Cast"]
    np.testing.assert_array_equal(stored(result)["w"], W.astype(np.float16), strict=True)
    assert result.verification.status == "passed"
    assert_close(result, model, x=X)


def test_a_constant_that_is_too_large_keeps_its_node_and_its_value(halve):
    ones = np.ones(32, np.float32)
    body = "h = MatMul(x, w) n = BatchNormalization(h, scale, bias, bias, variance) y = MatMul(n, w)"
    model = network(body, scale=1e4 * ones, bias=0 * ones, variance=9.8e7 * ones)
    result = halve(model)
    assert kept(result) == {"make_n": "the 9.8e+07 in 'variance' is too large"}
    np.testing.assert_array_equal(stored(result)["variance"], 9.8e7 * ones, strict=True)
    assert_close(result, model, x=X)


def test_an_activation_that_is_too_large_keeps_its_producer_and_readers(halve):
    model = network("h = MatMul(x, w) big = Mul(h, k) small = Div(big, k) y = MatMul(small, w)", k=60_000.0)
    result = halve(model, inputs={"x": X})
    assert kept(result).keys() == {"make_big", "make_small"}
    assert "'big' was measured at" in kept(result)["make_big"]
    assert_close(result, model, x=X)


def test_a_normalization_bears_zeros_and_outliers(halve):
    body = "h = MatMul(x, w) s = Mul(h, h) m = ReduceMean(s) e = Add(m, eps) r = Sqrt(e) y = Div(h, r)"
    model = network(body, eps=1e-12)
    result = halve(model)
    assert kept(result).keys() == {"make_s", "make_m", "make_e", "make_r", "make_y"}
    assert_close(result, model, x=0 * X)
    assert_close(result, model, x=1000 * X)


def test_a_mask_is_clamped(halve):
    body = "h = MatMul(x, w) off = Cast<to = 1>(hide) m = Mul(off, low) s = Add(h, m) y = Softmax(s)"
    model = network(body, "(float[N, 32] x, bool[32] hide) => (float[N, 32] y)", low=-3.4e38)
    feeds = {"x": X, "hide": np.arange(32) > 20}
    result = halve(model, inputs=feeds)
    assert not kept(result)
    assert -65504 < stored(result)["low"] < -10_000
    assert_close(result, model, **feeds)


def test_a_huge_negative_number_that_reaches_an_output_is_no_mask(halve):
    model = network("h = MatMul(x, w) neg = Less(h, zero) y = Where(neg, low, h)", zero=0.0, low=-1e30)
    result = halve(model, inputs={"x": X})
    assert kept(result).keys() == {"make_y"}
    assert stored(result)["low"] == np.float32(-1e30)


def test_sizes_that_pass_through_floats_stay_exact(halve):
    body = """
        h = MatMul(x, w) n = Shape<end = 1>(x) f = Cast<to = 1>(n) g = Mul(f, one) end = Cast<to = 7>(g)
        y = Slice(h, start, end)
    """
    model = network(body, "(float[N, 32] x) => (float[M, 32] y)", one=1.0, start=np.array([0]))
    assert_close(halve(model, inputs={"x": X}), model, x=np.ones((2049, 32), np.float32))


def test_a_large_angle_stays_float32(halve):
    body = "h = MatMul(x, w) phase = Add(h, turns) s = Sin(phase) y = MatMul(s, w)"
    model = network(body, turns=3000.0)
    result = halve(model, inputs={"x": X})
    assert kept(result).keys() == {"make_phase", "make_s"}
    assert_close(result, model, x=X)


def test_the_sums_of_an_integer_layer_stay_float32_however_small_they_were(halve):
    body = "sums = MatMulInteger(x, q) f = Cast<to = 1>(sums) h = Mul(f, scale) y = MatMul(h, w)"
    model = network(body, "(uint8[N, 32] x) => (float[N, 32] y)", q=np.full((32, 32), 100, np.uint8), scale=1e-3)
    result = halve(model, inputs={"x": np.eye(4, 32, dtype=np.uint8)})
    assert_close(result, model, x=np.full((1, 32), 255, np.uint8))


def test_a_sampling_grid_stays_float32(halve):
    body = "t = MatMul(x, w) theta = Reshape(t, shape) y = AffineGrid(theta, size)"
    constants = {"w": W[:, :6], "shape": np.array([1, 2, 3]), "size": np.array([1, 3, 16, 12])}
    result = halve(network(body, "(float[1, 32] x) => (float[1, 16, 12, 2] y)", 20, **constants))
    assert (kept(result).keys(), result.verification.status) == ({"make_y"}, "passed")


def test_trees_keep_the_type_of_their_thresholds(halve):
    body = """
        h = MatMul(x, w)
        y = ai.onnx.ml.TreeEnsemble<
            n_targets = 1, tree_roots = [0], nodes_featureids = [0], nodes_modes = uint8[1] {0},
            nodes_splits = float[1] {0.5}, nodes_truenodeids = [0], nodes_trueleafs = [1], nodes_falsenodeids = [1],
            nodes_falseleafs = [1], leaf_targetids = [0, 0], leaf_weights = float[2] {1, 2}
        >(h)
    """
    model = network(body, "(float[N, 32] x) => (float[N, 1] y)")
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    assert kept(halve(model, inputs={"x": X})).keys() == {"make_y"}


def test_casts_constant_nodes_and_fills_follow(halve):
    body = """
        f = Cast<to = 1>(x) h = MatMul(f, w) c = Constant<value_float = 0.5>() shape = Shape(h)
        zeros = ConstantOfShape(shape) a = Add(h, c) y = Max(a, zeros)
    """
    model = network(body, "(int32[N, 32] x) => (float[N, 32] y)")
    result = halve(model)
    assert not kept(result)
    assert_close(result, model, x=(X * 3).astype(np.int32))


def test_branches_are_converted_and_one_that_did_not_run_is_named(halve):
    body = """
        y = If(c) <
            then_branch = a () => (float[N, 32] p) { h = MatMul(x, w) p = Relu(h) },
            else_branch = b () => (float[N, 32] q) { q = MatMul(x, w) }
        >
    """
    model = network(body, "(float[N, 32] x, bool c) => (float[N, 32] y)")
    result = halve(model, inputs={"x": X, "c": np.array(True)})
    assert stored(result)["w"].dtype == np.float16
    assert any("1 node in subgraphs did not run" in warning for warning in result.warnings)
    assert_close(result, model, x=X, c=np.array(False))


def test_an_overflow_in_an_early_trip_of_a_loop_is_seen(halve):
    body = """
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[N, 32] v) => (bool more, float[N, 32] next) {
            more = Identity(c) big = Mul(v, k) back = Div(big, k) next = Mul(back, tenth)
        }>
    """
    model = network(body, trips=np.array(4), go=np.array(True), k=60_000.0, tenth=0.1)
    assert_close(halve(model, inputs={"x": X}), model, x=X)


def test_functions_are_inlined(halve):
    function = '<domain: "local", opset_import: ["" : 18]> Layer (a, b) => (c) { c = MatMul(a, b) }'
    model = network("h = local.Layer(x, w) y = local.Layer(h, w)", functions=function)
    result = halve(model)
    assert stored(result)["w"].dtype == np.float16
    assert_close(result, model, x=X)


def test_a_weight_that_the_caller_may_override_keeps_its_type(halve):
    result = halve(network("y = MatMul(x, w)", "(float[N, 32] x, float[32, 32] w) => (float[N, 32] y)"))
    assert stored(result)["w"].dtype == np.float32
    assert any("--simplify" in warning for warning in result.warnings)


def test_an_output_of_about_zero_proves_nothing(halve):
    result = halve(network("h = MatMul(x, w) s = Sub(h, far) y = Sigmoid(s)", far=20.0), inputs={"x": X})
    assert result.verification.status == "not_verified"
    assert "--inputs" in result.verification.reason


def test_rounding_that_the_cpu_provider_hides_is_found(halve):
    model = network("m = MatMul(x, w) a = Add(m, far) s = Sub(a, far) y = MatMul(s, w)", far=8000.0)
    result = halve(model)
    assert kept(result) == dict.fromkeys(["make_a", "make_s"], "rounding it was measured to change 'y'")
    assert_close(result, model, x=X)
    assert not kept(halve(model, atol=100))


def test_boxes_do_not_hide_the_ruin_of_the_scores_beside_them(halve):
    scores = "a = Add(m, far) s = Sub(a, far) scores = Sigmoid(s)"
    body = f"m = MatMul(x, w) boxes = Mul(m, side) {scores} y = Concat<axis = 1>(boxes, scores)"
    model = network(body, "(float[N, 32] x) => (float[N, 64] y)", far=8000.0, side=640.0)
    got, expected = (ReferenceEvaluator(each).run(None, {"x": X})[0] for each in (onnx.load(halve(model).path), model))
    np.testing.assert_allclose(got[:, 32:], expected[:, 32:], atol=0.01)


def test_all_that_leads_to_a_summed_phase_stays_float32(halve):
    body = "m = MatMul(x, w) pitch = Mul(m, hertz) phase = CumSum(pitch, one) wave = Sin(phase) y = MatMul(wave, v)"
    model = network(body, hertz=300.0, one=np.array(1), v=W.T.copy())
    result = halve(model)
    assert "the phase in make_wave" in kept(result)["make_m"]
    assert stored(result)["v"].dtype == np.float16
    assert_close(result, model, x=X)


def test_ids_and_times_that_come_as_floats_stay_exact(halve):
    body = "f = Flatten(x) i = Cast<to = 7>(f) a = Mul(x, rate) y = Sin(a)"
    model = network(body, "(float[1, 1] x) => (int64[1, 1] i, float[1, 1] y)", rate=0.7)
    assert_close(result := halve(model), model, x=np.float32([[4097]]))
    assert ReferenceEvaluator(onnx.load(result.path)).run(["i"], {"x": np.float32([[4097]])})[0] == 4097


def test_a_sum_over_the_trips_of_a_loop_stays_float32(halve):
    step = "body = b (int64 i, bool c, float a) => (bool d, float s) { d = Identity(c) s = Add(a, one) }"
    model = network(f"y = Loop<{step}>(n, go, x)", "(float x, int64 n) => (float y)", one=1.0, go=np.array(True))
    feeds = {"x": np.array(2048, np.float32), "n": np.array(3)}
    assert ReferenceEvaluator(onnx.load(halve(model).path)).run(None, feeds)[0] == 2051


def test_a_model_that_rounding_ruins_is_not_saved(run, save, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxtools.edit.float16.step.sensitive_nodes", lambda *_: {})
    body = "m = MatMul(x, w) a = Add(m, far) r = Reshape(a, shape) s = Sub(r, far) y = MatMul(s, w)"
    model = network(body, far=np.full(32, 8000.3, np.float32), shape=np.array([-1, 32]))
    model.graph.initializer.append(numpy_helper.from_array(np.full(32, 8001.3, np.float32), "farther"))
    model.graph.node[3].input[1] = "farther"
    outcome = run("convert", save(model), "--float16", "-o", tmp_path / "half.onnx")
    assert (outcome.status, (tmp_path / "half.onnx").exists()) == (1, False)
    assert "diff --layers" in outcome.err


def test_an_overflow_that_was_not_measured_is_not_saved(save, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxtools.edit.float16.step.Float16._measure", lambda *_: None)
    model = network("m = MatMul(x, w) e = Mul(m, gain) p = Exp(e) y = Identity(p)", gain=9.0)
    result = onnxtools.convert(save(model), tmp_path / "half.onnx", float16=True)
    assert (result.path, result.verification.status) == (None, "mismatch")
    assert any("NaN or infinity on generated inputs" in warning for warning in result.warnings)


def test_a_new_value_takes_no_name_from_a_stale_stored_type(halve):
    model = network("m = MatMul(x, w) y = Tanh(m)")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("x_float16", onnx.TensorProto.FLOAT, [2, 32]))
    assert halve(model).verification.status == "passed"


def test_without_onnxruntime_it_says_that_nothing_was_measured(halve, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = halve(network("y = MatMul(x, w)"))
    assert result.steps[0].summary.endswith("activations were not measured")
    assert result.verification.status == "not_verified"


def test_it_combines_with_the_other_steps_and_external_weights(halve):
    model = network("h = MatMul(x, w) y = Gelu(h)", opset=20)
    result = halve(model, runtime="1.16.3+cu121", dims={"N": 4}, shape=True, external_data=True)
    assert (result.verification.status, result.data_path.stat().st_size) == ("passed", W.nbytes / 2)
    assert onnxtools.check(result.path, runtime="1.16").loads
    assert_close(result, model, x=X)


def test_a_long_list_starts_with_what_is_too_large_and_is_whole_in_json(run, save, tmp_path):
    chain = " ".join(f"v{number + 1} = Add(v{number}, eps)" for number in range(40))
    model = save(network(f"v0 = MatMul(x, w) {chain} h = MatMul(v40, w) y = Div(h, big)", eps=1e-9, big=1e5))
    options = ("convert", model, "--float16", "--no-verify", "-o", tmp_path / "half.onnx")
    lines = run(*options).out.splitlines()
    assert "make_y" in lines[1]
    assert "more, which --json lists" in lines[-3]
    assert len(json.loads(run(*options, "-j").out)["edit"]["steps"][0]["details"]) == 42
