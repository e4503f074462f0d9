"""`diff --layers`. The right answers come from numpy, and from quantizing again with ONNX Runtime's own tools."""

import json
import math
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtools
from onnxtools.analysis.comparing.layers import diagnosis, sweep
from onnxtools.analysis.comparing.layers.noise import breaks, sqnr_db
from onnxtools.render.layers import layer_lines

onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")

LOWEST = np.finfo(np.float32).min
X = np.random.default_rng(1).standard_normal((16, 32), "f")


def build(body, *, inputs="float[16,32] x", outputs="float[16,32] y", **tensors):
    """A node is named after its output."""
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in tensors.items())
    for node in model.graph.node:
        node.name = node.name or f"{node.output[0]}_node"
    return model


def weight(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or (32, 32), "f") / np.float32(6)


def chain(**changed):
    body = "p = MatMul(x, w0) r = Tanh(p) q = MatMul(r, w1) s = Tanh(q) y = MatMul(s, w2)"
    return build(body, **{f"w{seed}": weight(seed) for seed in range(3)} | changed)


def layers(a, b, **inputs):
    return onnxtools.diff(a, b, layers=True, inputs=inputs or {"x": X}).layers


def decibels(exact, got):
    return 20 * math.log10(np.linalg.norm(exact) / np.linalg.norm(exact - got))


def output_of(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def quantize(source, form, feeds, excluded=(), **options):
    target = source.with_name("quantized.onnx")
    options |= {"nodes_to_exclude": list(excluded), "weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
        return target
    samples = iter([feeds])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(samples, None)})
    options |= {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, target, reader(), **options)
    return target


def test_a_model_has_no_culprit_against_itself():
    result = onnxtools.diff(chain(), chain(), layers=True)
    assert result.identical
    assert (result.layers.compared, result.layers.values) == (5, 5)
    assert (result.layers.culprits, result.layers.keep_in_float, result.layers.first_non_finite) == ((), (), None)


@pytest.mark.parametrize("slice_bytes", [1, sweep.SLICE_BYTES])
def test_own_error_is_told_from_what_is_inherited(monkeypatch, slice_bytes):
    monkeypatch.setattr(sweep, "SLICE_BYTES", slice_bytes)
    w0, w2 = weight(7), weight(2) + weight(8) / 100
    found = layers(chain(), chain(w0=w0, w2=w2))
    exact, ruined = (np.tanh(np.tanh(X @ first) @ weight(1)) for first in (weight(0), w0))
    first, last = found.culprits
    assert (first.node, last.node) == ("p_node", "y_node")
    assert first.own_sqnr_db == pytest.approx(decibels(X @ weight(0), X @ w0), abs=0.01)
    assert last.own_sqnr_db == pytest.approx(decibels(exact @ weight(2), exact @ w2), abs=0.01)
    assert last.total_sqnr_db == pytest.approx(decibels(exact @ weight(2), ruined @ w2), abs=0.01)
    assert "w2" in last.cause
    assert found.keep_in_float == ()


def test_names_are_not_needed():
    body = "a = MatMul(in, u0) b = Tanh(a) c = MatMul(b, u1) d = Tanh(c) out = MatMul(d, u2)"
    other = build(body, inputs="float[16,32] in", outputs="float[16,32] out", u0=weight(0), u1=weight(9), u2=weight(2))
    assert [culprit.node for culprit in layers(chain(), other).culprits] == ["q_node"]


def test_a_value_that_is_scaled_elsewhere_is_no_culprit():
    tensors = {"w": weight(0), "k": np.float32(4)}
    one = build("s = Mul(x, k) t = MatMul(s, w) y = Tanh(t)", **tensors)
    other = build("t = MatMul(x, w) s = Mul(t, k) y = Tanh(s)", **tensors)
    assert layers(one, other).culprits == ()


def test_a_size_that_differs_to_no_effect_is_no_culprit():
    body = "s = Shape <end = 1> (x) end = Add(s, k) y = Slice(x, start, end)"
    one, other = (build(body, start=np.array([0]), k=np.array([extra])) for extra in (0, 100))
    assert layers(one, other).culprits == ()
    shorter = build(body, start=np.array([0]), k=np.array([-1]), outputs="float[15,32] y")
    assert layers(one, shorter).culprits[0].node == "end_node"


@pytest.mark.parametrize(("in_a", "in_b", "side"), [(False, True, "B"), (True, False, "A"), (True, True, "both")])
def test_the_first_nan(in_a, in_b, side):
    broken = weight(1)
    broken[0, 0] = np.nan
    found = layers(*(chain(w1=broken) if has_nan else chain() for has_nan in (in_a, in_b)))
    assert (found.first_non_finite, found.non_finite_in) == ("q_node", side)


def test_an_overflow_in_float16():
    start, end = "h = Cast <to = 10> (x)", "y = Cast <to = 1> (z)"
    body = "s = Mul({0}, k) p = Mul(s, s) r = Sqrt(p) t = Div(r, k) u = Tanh(t) {1} = Neg(u)"
    one = build(body.format("x", "y"), k=np.float32(300))
    other = build(f"{start} {body.format('h', 'z')} {end}", k=np.float16(300))
    found = layers(one, other)
    assert found.first_non_finite == found.culprits[0].node == "p_node"
    assert "float16 ends at 65504" in found.culprits[0].cause
    assert (found.keep_in_float, found.keep_argument) == (("p_node", "r_node"), "node_block_list")
    assert found.outputs_if_kept[0].sqnr_db > 55


def attention():
    body = """a = MatMul(x, w0) b = MatMul(a, w1) m = Add(b, mask) s = Softmax(m)
              c = MatMul(s, w2) d = MatMul(c, w3) y = MatMul(d, w4)"""
    mask = np.where(np.arange(32) < 24, 0, LOWEST).astype("f")
    model = build(body, inputs="float[16,32] x, float[32] mask", **{f"w{seed}": weight(seed) for seed in range(5)})
    return model, {"x": 2 * X, "mask": mask}


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_mask_that_sets_a_scale(save, form):
    model, feeds = attention()
    source = save(model)
    found = layers(source, quantize(source, form, feeds), **feeds)
    assert found.culprits[0].node == "m_node"
    assert "scale of 1.3e+36, set by a mask" in found.culprits[0].cause
    assert found.outputs[0].sqnr_db < 5
    assert found.keep_in_float == ("m_node", "s_node")
    assert "onnxtools quantize" in found.notes[0]
    mended = output_of(quantize(source, form, feeds, found.keep_in_float), feeds)
    assert decibels(output_of(source, feeds), mended) > 25


def with_an_outlier(operator):
    """The third product has one huge weight, on a channel that is always zero."""
    shape = (32, 32) if operator == "MatMul" else (32, 32, 1)
    tensors = {f"w{seed}": weight(seed, *shape) for seed in range(6)}
    tensors["w1"][(slice(None), 0) if operator == "MatMul" else 0] = 0
    tensors["w2"][0, 0] = 60
    names = ["x", *(f"v{seed}" for seed in range(5)), "y"]
    body = " ".join(f"{names[seed + 1]} = {operator}({names[seed]}, w{seed})" for seed in range(6))
    x = X if operator == "MatMul" else np.ascontiguousarray(X.T[None])
    kind = f"float{list(x.shape)}"
    return build(body, inputs=f"{kind} x", outputs=f"{kind} y", **tensors), {"x": x}


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("operator", ["MatMul", "Conv"])
def test_the_trial_run_foretells_what_the_quantizer_gives(save, operator, form):
    model, feeds = with_an_outlier(operator)
    source = save(model)
    found = layers(source, quantize(source, form, feeds), **feeds)
    assert found.compared == 6
    assert found.culprits[0].node == "v2_node"
    assert "w2" in found.culprits[0].cause
    assert found.keep_in_float == ("v2_node",)
    mended = decibels(output_of(source, feeds), output_of(quantize(source, form, feeds, ["v2_node"]), feeds))
    assert mended > found.outputs[0].sqnr_db + 15
    assert found.outputs_if_kept[0].sqnr_db == pytest.approx(mended, abs=1)


def test_a_gemm_is_excluded_by_the_name_that_the_quantizer_gives_it(save):
    model, feeds = with_an_outlier("MatMul")
    model.graph.node[2].op_type = "Gemm"
    source = save(model)
    found = layers(source, quantize(source, "dynamic", feeds), **feeds)
    assert (found.keep_in_float, found.keep_aliases) == (("v2_node", "v2_node_MatMul"), ("v2_node_MatMul",))
    mended = output_of(quantize(source, "dynamic", feeds, found.keep_in_float), feeds)
    assert decibels(output_of(source, feeds), mended) > found.outputs[0].sqnr_db + 15


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_nodes_that_were_renamed_before_quantizing(save, form):
    model, feeds = with_an_outlier("MatMul")
    source = save(model)
    model.graph.node[2].name, model.graph.node[2].op_type = "fused", "Gemm"
    prepared = save(model, "prepared.onnx")
    found = layers(source, quantize(prepared, form, feeds), **feeds)
    mended = output_of(quantize(prepared, form, feeds, found.keep_in_float), feeds)
    assert decibels(output_of(source, feeds), mended) > found.outputs[0].sqnr_db + 15


def test_a_node_in_a_branch_is_excluded_by_its_own_name(save):
    model, feeds = with_an_outlier("MatMul")
    branches = """v2 = If (c) <then_branch = t () => (float[16,32] u) { [inner] u = MatMul(v1, w2) },
                               else_branch = e () => (float[16,32] n) { n = Neg(v1) }>"""
    model.graph.node[2].CopyFrom(build(branches).graph.node[0])
    model.graph.initializer.append(numpy_helper.from_array(np.array(True), "c"))
    source = save(model)
    options = {"EnableSubgraph": True}
    found = layers(source, quantize(source, "dynamic", feeds, extra_options=options), **feeds)
    mended = output_of(quantize(source, "dynamic", feeds, found.keep_in_float, extra_options=options), feeds)
    assert decibels(output_of(source, feeds), mended) > found.outputs[0].sqnr_db + 15


def test_integer_sums_are_not_held_against_the_float_product():
    one = build("p = MatMul(x, w) y = Relu(p)", w=np.eye(32, dtype="f"))
    body = """q, s, z = DynamicQuantizeLinear(x) [p_node_quant] i = MatMulInteger(q, w, z)
              p = Cast <to = 1> (i) r = Relu(p) y = Mul(r, s)"""
    found = layers(one, build(body, w=np.eye(32, dtype="u1")))
    assert found.culprits and all(culprit.total_sqnr_db > 30 for culprit in found.culprits)


def test_the_mul_that_applies_a_scale_stands_for_no_mul_of_the_float_model(save):
    tensors = {"w": weight(0), "k": np.full(32, 50, "f")}
    one = build("p = MatMul(x, w) m = Mul(p, k) y = Tanh(m)", **tensors)
    fused = build('p = MatMul(x, w) e = Einsum <equation = "ij,j->ij"> (p, k) y = Tanh(e)', **tensors)
    found = layers(one, quantize(save(fused), "dynamic", {"x": X}))
    assert found.culprits[0].node == "p_node" and found.culprits[0].total_sqnr_db > 30


def test_values_behind_an_operator_that_only_the_runtime_knows(monkeypatch):
    monkeypatch.setattr(diagnosis, "infer", lambda *_, **__: SimpleNamespace(graph=SimpleNamespace(facts={})))
    found = layers(chain(), chain(w1=weight(9)))
    assert (found.compared, [culprit.node for culprit in found.culprits]) == (5, ["q_node"])


def test_nodes_that_were_only_fused_are_not_kept(save):
    model, feeds = with_an_outlier("MatMul")
    other = quantize(save(model), "dynamic", feeds)
    nodes = list(model.graph.node)
    nodes[2].output[0] = "m"
    nodes[3:3] = [onnx.helper.make_node("Neg", [one], [other], other) for one, other in (("m", "n"), ("n", "v2"))]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    )
    assert layers(model, other, **feeds).keep_in_float == ("v2_node",)


def test_a_long_list_is_folded_into_python_that_gives_it():
    names = [f"/group.0/{{x}}/layer.{index}/{kind}" for index in range(1, 30) for kind in ("Add", "MatMul_07")]
    names += ["plain", "/group.0/alone", "fc1", "fc3"]
    found = replace(layers(chain(), chain()), keep_in_float=tuple(names))
    text = "\n".join(layer_lines(found, verbose=False)).partition("nodes_to_exclude=")[2]
    assert sorted(eval(text)) == sorted(names)
    assert text.count("\n") < 5


def test_outputs_that_do_not_pair_are_not_called_close(save):
    model, feeds = with_an_outlier("MatMul")
    other = quantize(save(model), "dynamic", feeds)
    model.graph.output[0].name = "v4"
    model.graph.output.add().CopyFrom(onnx.helper.make_tensor_value_info("v3", onnx.TensorProto.FLOAT, [16, 32]))
    found = layers(model, other, **feeds)
    assert (found.outputs, found.outputs_if_kept, found.keep_in_float) == ((), None, ("v2_node",))


def test_rounding_is_not_blamed_for_a_weight_that_was_not_read(save):
    x = np.abs(X) + np.float32(1)
    source = save(build("y = MatMul(x, w)", w=weight(0)))
    other = onnx.load(quantize(source, "QDQ", {"x": x}))
    (codes,) = (tensor for tensor in other.graph.initializer if tensor.name == "w_quantized")
    codes.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(codes) ^ 1, codes.name))
    (culprit,) = onnxtools.diff(source, other, layers=True, weights=False, inputs={"x": x}).layers.culprits
    assert culprit.cause is None


def test_a_node_with_subgraphs_is_one_layer():
    body = """y = If (c) <then_branch = t () => (float[16,32] u) { u = MatMul(x, w) },
                          else_branch = e () => (float[16,32] v) { v = Neg(x) }>"""
    found = layers(*(build(body, c=np.array(True), w=weight(seed)) for seed in (0, 1)))
    assert [culprit.node for culprit in found.culprits] == ["y_node"]
    assert "measured as a whole" in found.notes[0]


def test_a_range_that_was_calibrated_too_narrow(save):
    source = save(build("a = MatMul(x, w) y = MatMul(a, w)", w=weight(0)))
    found = layers(source, quantize(source, "QDQ", {"x": X / 5}))
    assert "clipped" in found.culprits[0].cause


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("clamp", ["Relu(a)", "Clip(a, low, high)"])
def test_a_clamp_that_the_quantizer_dropped_is_no_error(save, form, clamp):
    limits = {"low": np.float32(0), "high": np.float32(6)}
    source = save(build(f"a = MatMul(x, w0) r = {clamp} y = MatMul(r, w1)", w0=weight(0), w1=weight(1), **limits))
    found = layers(source, quantize(source, form, {"x": X}))
    assert {culprit.node for culprit in found.culprits} == {"a_node", "y_node"}
    assert found.culprits[0].own_sqnr_db > 30


def test_random_nodes_draw_the_same():
    body = "n = RandomNormalLike(x) s = Add(x, n) y = MatMul(s, w)"
    found = layers(build(body, w=weight(0)), build(body, w=weight(1)))
    assert [culprit.node for culprit in found.culprits] == ["y_node"]


def test_memory_does_not_grow_with_the_number_of_values(monkeypatch):
    monkeypatch.setattr(sweep, "SLICE_BYTES", 1 << 19)
    x = np.ones(1 << 16, "f")

    def peak(count):
        body = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(count))
        model = build(body, inputs=f"float[{x.size}] v0", outputs=f"float[{x.size}] v{count}")
        tracemalloc.start()
        try:
            assert layers(model, model, v0=x).compared == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(8)
    assert peak(48) - few < 10 * x.nbytes


def test_a_mask_hides_no_error():
    exact, got = np.array([3, 4, LOWEST], "f"), np.array([3, 3.5, -np.inf], "f")
    assert sqnr_db(exact, got) == pytest.approx(20)
    assert not breaks(exact, got)
    assert sqnr_db(exact, np.array([3, 4, 0], "f")) == pytest.approx(0)


def test_zeros_have_a_finite_ratio():
    assert sqnr_db(np.zeros(4, "f"), np.full(4, 1e-3, "f")) == pytest.approx(60)


def test_the_text_ends_with_python(run, save, tmp_path):
    model, feeds = attention()
    model.graph.node[2].name = 'odd "name"\x1b'
    source = save(model)
    np.savez(tmp_path / "in.npz", **feeds)
    arguments = "diff", source, quantize(source, "QDQ", feeds), "--layers", "--inputs", tmp_path / "in.npz"
    outcome = run(*arguments)
    assert outcome.status == 1
    assert "\x1b" not in outcome.out
    advice = eval(f"dict({outcome.out[outcome.out.index('nodes_to_exclude=') :]})")
    assert advice["nodes_to_exclude"] == ['odd "name"\x1b', "s_node"]
    found = json.loads(run(*arguments, "-j").out)["layers"]
    assert found["keep_in_float"] == advice["nodes_to_exclude"]
    assert {"node", "module", "own_sqnr_db", "total_sqnr_db"} <= found["culprits"][0].keys()


def test_repeats_are_folded(run, save):
    def blocks(scale):
        body = " ".join(f'["/block.{index}/MatMul"] v{index + 1} = MatMul(v{index}, w)' for index in range(4))
        return build(body, inputs="float[16,32] v0", outputs="float[16,32] v4", w=weight(0) * np.float32(scale))

    assert (
        "/block.{0-3}/MatMul (4 x MatMul)" in run("diff", save(blocks(1)), save(blocks(1.1), "b.onnx"), "--layers").out
    )


def test_a_model_that_does_not_run_is_named(run, save):
    other = save(build("y = Reshape(x, s)", s=np.array([7, 7])), "other.onnx")
    outcome = run("diff", save(chain()), other, "--layers")
    assert outcome.status == 2
    assert "other.onnx: --layers needs a run" in outcome.err
