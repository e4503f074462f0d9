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
    model = network("h = MatMul(x, w) r = Relu(h) m = MatMul(r, w) y = Softmax(m)")
    result = halve(model)
    saved = onnx.load(result.path).graph
    assert (saved.input, saved.output) == (model.graph.input, model.graph.output)
    assert [node.op_type for node in saved.node] == ["Cast", "MatMul", "Relu", "MatMul", "Cast", "Softmax"]
    np.testing.assert_array_equal(stored(result)["w"], W.astype(np.float16), strict=True)
    assert result.verification.status == "passed"
    assert_close(result, model, x=X)


def test_a_constant_that_is_too_large_keeps_its_node_and_its_value(halve):
    ones = np.ones(32, np.float32)
    body = "h = MatMul(x, w) n = BatchNormalization(h, scale, bias, bias, variance) y = MatMul(n, w)"
    model = network(body, scale=1e4 * ones, bias=0 * ones, variance=9.8e7 * ones)
    result = halve(model)
    assert kept(result) == {
        "make_h": "make_n needs its result in float32",
        "make_n": "the 9.8e+07 in 'variance' is too large",
    }
    np.testing.assert_array_equal(stored(result)["variance"], 9.8e7 * ones, strict=True)
    assert_close(result, model, x=X)


def test_an_activation_that_is_too_large_keeps_its_producer_and_readers(halve):
    model = network("h = MatMul(x, w) big = Mul(h, k) small = Div(big, k) y = MatMul(small, w)", k=9000.0)
    result = halve(model, inputs={"x": 10 * X})
    assert kept(result).keys() == {"make_big", "make_small"}
    assert "'big' was measured at" in kept(result)["make_big"]
    assert_close(result, model, x=10 * X)


def test_a_normalization_bears_zeros_and_outliers(halve):
    body = "h = MatMul(x, w) s = Mul(h, h) m = ReduceMean(s) e = Add(m, eps) r = Sqrt(e) n = Div(h, r)"
    model = network(f"{body} y = MatMul(n, w)", eps=1e-12)
    result = halve(model)
    assert kept(result).keys() == {"make_s", "make_m", "make_e", "make_r", "make_n"}
    assert_close(result, model, x=0 * X)
    assert_close(result, model, x=1000 * X)


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    "masking",
    ["off = Cast<to = 1>(hide) m = Mul(off, low) s = Add(h, m)", "s = Where(hide, low, h)"],
)
def test_a_mask_is_clamped_on_its_way_into_a_softmax(halve, masking, opset):
    body = f"h = MatMul(x, w) {masking} p = Softmax(s) y = MatMul(p, w)"
    model = network(body, "(float[N, 32] x, bool[32] hide) => (float[N, 32] y)", opset, low=-3.4e38)
    feeds = {"x": X, "hide": np.arange(32) > 20}
    result = halve(model, inputs=feeds)
    assert not kept(result).keys() & {"make_s", "make_p"}
    assert_close(result, model, **feeds)
    all_hidden = ReferenceEvaluator(onnx.load(result.path)).run(None, feeds | {"hide": np.ones(32, bool)})
    assert np.isfinite(all_hidden[0]).all()


def test_a_fused_attention_keeps_the_mask_that_the_caller_gives(halve):
    body = "h = MatMul(x, w) a = Attention<q_num_heads = 2, kv_num_heads = 2>(h, h, h, mask) y = MatMul(a, w)"
    model = network(body, "(float[1, N, 32] x, float[N, N] mask) => (float[1, N, 32] y)", 23)
    assert kept(halve(model, verify=False)) == {"make_a": "the input 'mask' may hold any value"}


def test_a_huge_negative_number_with_no_softmax_behind_it_is_no_mask(halve):
    body = "h = MatMul(x, w) neg = Less(h, zero) f = Where(neg, low, h) t = Div(f, low)"
    model = network(f"{body} y = MatMul(t, w)", zero=0.0, low=-99999.0)
    result = halve(model, inputs={"x": X})
    assert kept(result)["make_f"] == "the -1e+05 in 'low' is too large"
    assert stored(result)["low"] == -99999
    assert_close(result, model, x=X)


# Each has nodes that pass on inputs of about 1 at small sizes, and inputs on which float16 would ruin them.
UNSAFE = {
    "a marker": ("m = Equal(x, marker) a = Where(m, zero, x) y = MatMul(a, w)", np.where(X > 1, -9999, X)),
    "raw features": ("a = Sub(x, mean) b = Div(a, mean) y = MatMul(b, w)", X * 90_000),
    "raw features with small weights": ("h = MatMul(x, small) y = MatMul(h, w)", X * np.geomspace(1, 9e4, 32)),
    "features that are scaled late": ("h = MatMul(x, v) b = Div(h, mean) y = MatMul(b, w)", X * 90_000),
    "squared features": ("s = Mul(x, x) h = MatMul(s, w) t = Tanh(h) y = MatMul(t, w)", X * 300),
    "picked features": ("h = MatMul(x, eye) s = Sub(h, mean) t = Tanh(s) y = MatMul(t, w)", X + 12_000),
    "a long sum": ("h = MatMul(x, w) p = Sigmoid(h) s = ReduceSum(p, first) y = MatMul(s, v)", np.tile(X, (50_000, 1))),
    "a Gram matrix": ("h = MatMul(x, w) t = Transpose(h) g = MatMul(t, h) y = MatMul(g, v)", np.tile(X, (50_000, 1))),
    "a count": (
        "h = MatMul(x, w) n = Size(x) f = Cast<to = 1>(n) a = Add(h, f) b = Sub(a, f) y = MatMul(b, v)",
        np.tile(X, (500, 1)),
    ),
    "a time": ("h = MatMul(x, v) s = Sin(h) y = MatMul(s, w)", X * 1000),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_what_generated_inputs_cannot_show_stays_float32(name, halve):
    body, x = UNSAFE[name]
    small = (W / np.geomspace(1, 9e4, 32)[:, None]).astype(np.float32)
    constants = {"marker": -9999.0, "zero": 0.0, "mean": 12_000.0, "first": np.array([0]), "v": W.T.copy()}
    model = network(body, "(float[N, 32] x) => (float[M, 32] y)", small=small, eye=np.eye(32, dtype="f"), **constants)
    result = halve(model, verify=False)
    assert stored(result)["w"].dtype == np.float16 or name == "squared features"
    assert_close(result, model, x=x.astype(np.float32))


def test_class_ids_beside_their_scores_stay_exact(halve):
    body = "s = MatMul(x, w) score, index = TopK(s, k) label = Cast<to = 1>(index) y = Concat<axis = 1>(score, label)"
    weights = np.zeros((32, 5000), np.float32)
    weights[:, 4097] = 0.3
    result = halve(network(body, "(float[N, 32] x) => (float[N, 2] y)", w=weights, k=np.array([1])))
    assert stored(result)["w"].dtype == np.float16
    assert ReferenceEvaluator(onnx.load(result.path)).run(None, {"x": np.abs(X)})[0][0, 1] == 4097


def test_a_sum_that_is_divided_by_its_count_is_ordinary_again(halve):
    body = "h = MatMul(x, w) s = ReduceSum(h, first) n = Size(x) f = Cast<to = 1>(n) m = Div(s, f) y = MatMul(m, v)"
    model = network(body, "(float[N, 32] x) => (float[1, 32] y)", first=np.array([0]), v=W.T.copy())
    assert stored(halve(model))["v"].dtype == np.float16


def test_operands_that_kernels_read_as_float32_stay_so_between_layers(halve):
    body = """
        h = MatMul(x, w) n = com.microsoft.GroupNorm<groups = 2, activation = 0>(h, gamma, beta)
        r = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(n, roi, , sizes)
        y = MatMul(r, w)
    """
    constants = {"gamma": W[0], "beta": W[1], "roi": np.float32([0, 0.3, 0, 0, 1, 0.7, 1, 1])}
    model = network(
        body, "(float[1, 4, 4, 32] x) => (float[1, 2, 4, 32] y)", sizes=np.array([1, 2, 4, 32]), **constants
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    result = halve(model, verify=False)
    assert not kept(result)
    assert {stored(result)[name].dtype for name in constants} == {np.dtype("float32")}


def test_every_sample_is_measured(halve):
    model = network("h = MatMul(x, w) big = Mul(h, k) small = Div(big, k) y = MatMul(small, w)", k=1000.0)
    assert not kept(halve(model, inputs={"x": X}))
    result = halve(model, inputs=[{"x": X}, {"x": 100 * X}, {"x": X}])
    assert kept(result).keys() == {"make_big", "make_small"}
    assert_close(result, model, x=100 * X)


def test_sizes_that_pass_through_floats_stay_exact(halve):
    body = """
        h = MatMul(x, w) n = Shape<end = 1>(x) f = Cast<to = 1>(n) g = Mul(f, one) end = Cast<to = 7>(g)
        y = Slice(h, start, end)
    """
    model = network(body, "(float[N, 32] x) => (float[M, 32] y)", one=1.0, start=np.array([0]))
    assert_close(halve(model, inputs={"x": X}), model, x=np.ones((2049, 32), np.float32))


def test_a_large_angle_stays_float32(halve):
    body = "a = MatMul(x, w) h = MatMul(a, w) phase = Add(h, turns) s = Sin(phase) y = MatMul(s, w)"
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
    assert kept(result).keys() == {"make_t", "make_theta", "make_y"}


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
    assert kept(halve(model)).keys() == {"make_y"}


def test_casts_constant_nodes_and_fills_follow(halve):
    body = """
        f = Cast<to = 1>(x) h = MatMul(f, w) c = Constant<value_float = 0.5>() shape = Shape(h)
        zeros = ConstantOfShape(shape) a = Add(h, c) top = Max(a, zeros) y = MatMul(top, w)
    """
    model = network(body, "(int32[N, 32] x) => (float[N, 32] y)")
    result = halve(model)
    assert kept(result) == {"make_f": "the input 'x' may hold any value"}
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


def test_an_output_of_about_zero_proves_nothing(save, tmp_path):
    model = save(network("h = MatMul(x, w) s = Sub(h, far) y = Sigmoid(s)", far=20.0))
    result = onnxtools.convert(model, tmp_path / "half.onnx", float16=True, inputs={"x": X})
    assert (result.path, result.verification.status) == (None, "not_verified")
    assert "--inputs" in result.verification.reason


def test_rounding_that_the_cpu_provider_hides_is_found(halve):
    model = network("m = MatMul(x, w) a = Add(m, far) s = Sub(a, far) y = MatMul(s, w)", far=8000.0)
    result = halve(model)
    assert kept(result) == dict.fromkeys(["make_a", "make_s"], "rounding it was measured to change 'y'")
    assert_close(result, model, x=X)
    assert not kept(halve(model, atol=100))


def test_boxes_do_not_hide_the_ruin_of_the_scores_beside_them(halve):
    scores = "a = Add(m, far) s = Sub(a, far) logits = MatMul(s, w) scores = Sigmoid(logits)"
    body = f"m = MatMul(x, w) boxes = Mul(m, side) {scores} y = Concat<axis = 1>(boxes, scores)"
    model = network(body, "(float[N, 32] x) => (float[N, 64] y)", far=8000.0, side=640.0)
    got, expected = (ReferenceEvaluator(each).run(None, {"x": X})[0] for each in (onnx.load(halve(model).path), model))
    np.testing.assert_allclose(got[:, 32:], expected[:, 32:], atol=0.01)


def test_all_that_leads_to_a_summed_phase_stays_float32(halve):
    body = """
        a = MatMul(x, w) m = MatMul(a, w) pitch = Mul(m, hertz) phase = CumSum(pitch, one) wave = Sin(phase)
        y = MatMul(wave, v)
    """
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
    monkeypatch.setattr("onnxtools.edit.float16.step.Float16._measured", lambda *_: None)
    model = network("m = MatMul(x, w) e = Mul(m, k) f = Flatten(e) g = Flatten(f) y = MatMul(g, w)", k=60_000.0)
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
    result = halve(model, runtime="1.16", dims={"N": 4}, shape=True, external_data=True)
    assert result.data_path.stat().st_size == W.nbytes / 2
    assert onnxtools.check(result.path, runtime="1.16").loads
    assert_close(result, model, x=X)


def test_a_long_list_starts_with_the_layers_and_is_whole_in_json(run, save, tmp_path):
    chain = " ".join(f"v{number + 1} = Relu(v{number})" for number in range(40))
    model = save(network(f"v0 = Relu(x) {chain} h = MatMul(v40, w) y = MatMul(h, big)", big=1e6 * W))
    options = ("convert", model, "--float16", "--no-verify", "-o", tmp_path / "half.onnx")
    lines = run(*options).out.splitlines()
    assert "make_y" in lines[1]
    assert "more, which --json lists" in lines[-3]
    assert len(json.loads(run(*options, "-j").out)["edit"]["steps"][0]["details"]) == 42
