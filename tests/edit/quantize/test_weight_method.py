import sys

import numpy as np
import onnx
import pytest

from onnxtools.edit.quantize.judging import judge as real_judge
from onnxtools.edit.quantizing import quantize
from onnxtools.errors import OnnxToolsError
from tests.edit.quantize.models import build, error, matrix, normal, operators, rows, with_outliers

ENDS = "(float[N,128] x) => (float[N,128] y)"
TWO_BRANCHES = ENDS + "{ p = MatMul(x, a) q = MatMul(x, b) y = Add(p, q) }"
PLACEHOLDER = "Constant <value = float {0}> ()"


def formats(result):
    return {weight.name: weight.format for weight in result.quantization.weights}


def share(source, result):
    return result.path.stat().st_size / source.stat().st_size


def test_only_the_weight_that_needs_it_stays_precise(quantized):
    model = build(TWO_BRANCHES, a=matrix(128, 128), b=with_outliers(matrix(128, 128, seed=1)))
    source, result = quantized(model, rows(128), max_error=0.02)
    assert formats(result) == {"a": "int8", "b": "float16"}
    assert [each.name for each in result.quantization.precise] == ["b"]
    assert error(source, result.path, rows(128, seed=1)) < 0.02


def test_blocks_serve_where_they_are_enough(quantized):
    weight = matrix(512, 64)
    weight[0] = 2
    model = build("(float[N,512] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weight)
    source, result = quantized(model, rows(512), max_error=0.05)
    assert formats(result) == {"w": "int8-blocks"}
    assert error(source, result.path, rows(512, seed=1)) < 0.05


def test_the_reported_error_is_that_of_the_held_out_samples(quantized):
    samples = rows(128)
    source, result = quantized(build(ENDS + "{ y = MatMul(x, w) }", w=matrix(128, 128)), [*samples, *samples])
    found = result.quantization
    assert (found.samples, found.held_out) == (16, 5)
    assert found.error == pytest.approx(error(source, result.path, samples[2::3]), rel=1e-3)
    assert found.file_bytes == (source.stat().st_size, result.path.stat().st_size)


def test_a_table_in_one_array_is_cut_into_samples(quantized):
    table = normal(96, 128)
    source, result = quantized(build(ENDS + "{ y = MatMul(x, w) }", w=matrix(128, 128)), {"x": table})
    found = result.quantization
    held_out = [{"x": pair} for pair in np.split(table, 48)[2::3]]
    assert (found.samples, found.held_out, result.verification.status) == (48, 16, "passed")
    assert found.error == pytest.approx(error(source, result.path, held_out), rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        ENDS + "{ s = Softmax <axis = 0> (x) y = MatMul(s, w) }",
        ENDS.replace("N", "96") + "{ y = MatMul(x, w) }",
        ENDS + "<int64[2] to = {96, 128}> { r = Reshape(x, to) y = MatMul(r, w) }",
    ],
)
def test_rows_that_do_not_run_apart_stay_one_sample(quantized, text):
    _, result = quantized(build(text, w=matrix(128, 128)), {"x": normal(96, 128)})
    assert (result.quantization.samples, result.verification.status) == (1, "not_verified")


def test_a_held_out_sample_that_fails_makes_the_result_finer(quantized):
    """Only the third sample meets the rows whose small values int8 loses."""
    weight = matrix(128, 128)
    weight[64:] *= 0.01
    samples = rows(128)
    samples[2]["x"][:, :64] = 0
    source, result = quantized(build(ENDS + "{ y = MatMul(x, w) }", w=weight), samples)
    assert formats(result)["w"] != "int8"
    assert error(source, result.path, samples) < 0.05


@pytest.mark.parametrize("method", ["weights", "dynamic"])
def test_weights_in_constant_nodes_subgraphs_and_functions(quantized, method):
    text = f"""(float[N,128] x, bool flag) => (float[N,128] y) {{
        a = {PLACEHOLDER}
        h = MatMul(x, a)
        k = If(flag) <
            then_branch = yes () => (float[N,128] t) {{ b = {PLACEHOLDER} t = MatMul(h, b) }},
            else_branch = no () => (float[N,128] e) {{ e = MatMul(h, c) }}>
        once = local.Outer(k)
        y = local.Outer(once)
    }}
    <domain: "local", opset_import: ["": 17, "local": 1]> Outer (u) => (v) {{ v = local.Inner(u) }}
    <domain: "local", opset_import: ["": 17]> Inner (u) => (v) {{ d = {PLACEHOLDER} v = MatMul(u, d) }}"""
    model = build(text, **{name: matrix(128, 128, seed=seed) for seed, name in enumerate("abcd")})
    samples = [sample | {"flag": np.array(number % 2 == 0)} for number, sample in enumerate(rows(128))]
    source, result = quantized(model, samples, method=method)
    assert share(source, result) < 0.28
    assert len(onnx.load(result.path).functions) == 2
    assert operators(result.path).count("MatMulInteger") == (4 if method == "dynamic" else 0)
    assert error(source, result.path, samples) < 0.05


def test_a_branch_that_no_sample_takes_is_not_trusted_with_int8(quantized):
    text = """(float[N,128] x, bool flag) => (float[N,128] y) { y = If(flag) <
        then_branch = yes () => (float[N,128] t) { t = MatMul(x, a) },
        else_branch = no () => (float[N,128] e) { e = MatMul(x, b) }> }"""
    model = build(text, a=matrix(128, 128), b=with_outliers(matrix(128, 128)))
    source, result = quantized(model, [sample | {"flag": np.array(True)} for sample in rows(128)])
    assert formats(result) == {"a": "int8", "b": "float16"}
    assert "no sample" in result.quantization.precise[0].reason
    assert error(source, result.path, [rows(128)[0] | {"flag": np.array(False)}]) < 0.05


@pytest.mark.parametrize("head", ["t = Transpose(table) y = MatMul(e, t)", "y = MatMul(e, copy)"])
def test_a_tied_weight_is_stored_once(quantized, head):
    table = normal(500, 64)
    copies = {"copy": table.T} if "copy" in head else {}
    model = build(f"(int64[N] ids) => (float[N,500] y) {{ e = Gather(table, ids) {head} }}", table=table, **copies)
    samples = [{"ids": np.arange(start, start + 5)} for start in range(16)]
    source, result = quantized(model, samples)
    assert result.path.stat().st_size < 1.1 * table.size
    assert error(source, result.path, [{"ids": np.arange(500)}]) < 0.05


def test_an_embedding_is_decoded_after_the_lookup(quantized):
    model = build("(int64[N,S] ids) => (float[N,S,64] y) { y = Gather(table, ids) }", table=normal(500, 64))
    source, result = quantized(model, [{"ids": np.array([[start, -1]])} for start in range(16)])
    assert operators(result.path) == ["Gather", "Gather", "Cast", "Mul"]
    assert error(source, result.path, [{"ids": np.arange(500).reshape(5, 100)}]) < 0.01


def test_convolutions_take_in_their_batch_norms(quantized):
    text = """(float[1,16,12,12] x) => (float[1,32,12,12] y) {
        c = Conv <pads = [2, 2, 2, 2], dilations = [2, 2], group = 2> (x, w, b)
        y = BatchNormalization <epsilon = 0.1> (c, gain, shift, mean, variance) }"""
    vectors = {name: normal(32, seed=seed) for seed, name in enumerate(["b", "gain", "shift", "mean"])}
    model = build(text, w=normal(32, 8, 3, 3), variance=normal(32) ** 2, **vectors)
    samples = [{"x": normal(1, 16, 12, 12, seed=seed)} for seed in range(20)]
    source, result = quantized(model, samples[:16])
    assert operators(result.path) == ["Cast", "Mul", "Conv"]
    assert error(source, result.path, samples[16:]) < 0.01


def test_rounding_makes_use_of_correlated_inputs(quantized):
    weight = matrix(128, 128)
    samples = [{"x": normal(64, 4, seed=seed) @ normal(4, 128)} for seed in range(20)]
    source, result = quantized(build(ENDS + "{ y = MatMul(x, w) }", w=weight), samples[:16])
    steps = np.abs(weight).max(0) / 127
    nearest = np.linalg.norm(np.rint(weight / steps) * steps - weight) / np.linalg.norm(weight)
    assert error(source, result.path, samples[16:]) < nearest / 2


def test_a_table_of_whole_numbers_stays_exact(quantized):
    text = "(float[N,128] x) => (float[N,128] y, float[64,64] z) { y = MatMul(x, w) z = Neg(ids) }"
    ids = np.arange(3000, 3000 + 4096, dtype=np.float32).reshape(64, 64)
    _, result = quantized(build(text, w=matrix(128, 128), ids=ids), rows(128))
    assert formats(result) == {"w": "int8", "ids": "float32"}


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_float_types(quantized, name, dtype):
    model = build(f"({name}[N,128] x) => ({name}[N,128] y) {{ y = MatMul(x, w) }}", w=matrix(128, 128).astype(dtype))
    samples = [{"x": sample["x"].astype(dtype)} for sample in rows(128)]
    source, result = quantized(model, samples)
    assert formats(result) == {"w": "int8"}
    assert error(source, result.path, samples) < 0.02


def test_an_old_model_keeps_its_versions(quantized):
    model = build(
        "(float[N,128] x, float[128,128] w) => (float[N,128] y) { y = MatMul(x, w) }", opset=7, ir=3, w=matrix(128, 128)
    )
    source, result = quantized(model, rows(128))
    saved = onnx.load(result.path)
    assert (saved.ir_version, saved.opset_import[0].version) == (3, 7)
    assert error(source, result.path, rows(128, seed=1)) < 0.02


def test_external_weights_stay_external(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(build(ENDS + "{ y = MatMul(x, w) }", w=matrix(128, 128)), source, save_as_external_data=True)
    result = quantize(source, inputs=rows(128), output_dir=tmp_path)
    assert result.data_path == tmp_path / "model.quantized.onnx.data"
    assert result.data_path.stat().st_size < 1.1 * 128 * 128
    assert error(source, result.path, rows(128, seed=1)) < 0.02


def test_random_draws_are_held_fixed(quantized):
    text = ENDS + "{ h = MatMul(x, w) noise = RandomNormalLike(h) y = Add(h, noise) }"
    _, result = quantized(build(text, w=matrix(128, 128)), rows(128))
    assert formats(result) == {"w": "int8"}
    assert any("random" in warning for warning in result.warnings)


def test_top1_can_ask_for_more_than_the_error_does(quantized):
    """The classes differ by less than a step of int8."""
    weight = matrix(128, 1) + 0.004 * matrix(128, 128) * 3
    model = build(ENDS + "{ y = MatMul(x, w) }", w=weight)
    samples = [{"x": normal(32, 128, seed=seed)} for seed in range(16)]
    _, loose = quantized(model, samples)
    _, strict = quantized(model, samples, min_top1=0.85)
    assert loose.quantization.top1 < 0.85 <= strict.quantization.top1
    assert formats(strict) == {"w": "float16"}


def test_dynamic_keeps_in_float_what_is_harmful_or_slower(quantized):
    text = """(float[N,128] x) => (float[N,16] y) {
        p = Gemm <transB = 1> (x, a, bias)
        t = Transpose(c)
        r = MatMul(x, t)
        q = MatMul(x, b)
        s = Sum(p, q, r)
        y = MatMul(s, small) }"""
    weights = {"a": matrix(128, 128), "b": with_outliers(matrix(128, 128)), "c": matrix(128, 128, seed=1)}
    model = build(text, **weights, bias=normal(128), small=matrix(128, 16))
    source, result = quantized(model, rows(128), method="dynamic", max_error=0.03)
    found = formats(result)
    assert (found["a"], found["b"], found["small"]) == ("uint8-dynamic", "float16", "int8")
    assert operators(result.path).count("MatMulInteger") == 2
    assert error(source, result.path, rows(128, seed=1)) < 0.03


def test_weights_that_are_inputs_are_refused_with_a_remedy(quantized):
    model = build("(float[N,128] x, float[128,128] w) => (float[N,128] y) { y = MatMul(x, w) }", w=matrix(128, 128))
    with pytest.raises(OnnxToolsError, match="--simplify"):
        quantized(model, rows(128))


def test_a_weight_that_decides_a_length_stays_exact(quantized):
    text = """(float[N,128] x) => (float[M,128] y) {
        d = MatMul(x, durations)
        largest = ReduceMax <keepdims = 1> (d)
        count = Cast <to = 7> (largest)
        flat = Squeeze(count, first)
        repeats = Concat <axis = 0> (flat, one)
        h = MatMul(x, w)
        y = Tile(h, repeats) }"""
    model = build(text, durations=matrix(128, 128), w=matrix(128, 128, seed=1), first=np.int64([0]), one=np.int64([1]))
    _, result = quantized(model, rows(128))
    assert formats(result) == {"durations": "float32", "w": "int8"}
    assert "length" in result.quantization.precise[0].reason


def test_a_target_that_computes_otherwise_is_named_as_the_cause(quantized, monkeypatch):
    def judge(original, result, references, target, budget):
        judged = real_judge(original, result, references, target, budget)
        if target.python:
            judged.tally.add({"y": np.ones(2, "f")}, {"y": np.zeros(2, "f")}, "sample")
        return judged

    monkeypatch.setattr("onnxtools.edit.quantize.step.judge", judge)
    model = build(TWO_BRANCHES, a=matrix(128, 128), b=matrix(128, 128, seed=1))
    _, result = quantized(model, rows(128), python=sys.executable)
    assert result.path is None
    assert any("an error of 100% on the target" in warning for warning in result.warnings)
