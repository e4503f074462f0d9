"""The right errors come from onnxruntime: a quantized layer applied to an identity matrix gives its real weight."""

import math
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from onnxtools.analysis.comparing import dequantizing
from onnxtools.analysis.comparing.comparison import diff
from onnxtools.analysis.comparing.structure import compare_structure
from onnxtools.formats.loader import load
from onnxtools.progress import no_progress
from onnxtools.render.diff_json import diff_json

RANDOM = np.random.default_rng(0)
K, N = 40, 6
WEIGHT = RANDOM.normal(size=(K, N)).astype("f")
EYE = np.eye(K, dtype="f")


@pytest.fixture(autouse=True)
def small_pieces(request, monkeypatch):
    """So that small weights cross the borders of chunks and bands."""
    if "memory" not in request.node.name:
        monkeypatch.setattr(dequantizing, "CHUNK", 28)
        monkeypatch.setattr(dequantizing, "BAND", 170)


def model(body, kind="float", **tensors):
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    built = onnx.parser.parse_model(f"{header} g ({kind}[] x) => (float[] y) {{ {body} }}")
    built.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in tensors.items())
    return built


def codes(dtype, *shape):
    kind = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, dtype.upper()))
    return RANDOM.integers(0, 256, shape).astype(np.uint8).astype(kind)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype("f")


def output(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def assert_errors(change, original, decoded):
    error = original.astype("d") - decoded
    assert change.max_abs_error == pytest.approx(np.abs(error).max(), rel=1e-4)
    assert change.relative_error == pytest.approx(np.linalg.norm(error) / np.linalg.norm(original), rel=1e-4)


def qdq(attributes, **tensors):
    return model(f"d = DequantizeLinear {attributes} ({', '.join(tensors)}) y = MatMul(x, d)", **tensors)


def nbits(bits, **zero_point):
    call = f"com.microsoft.MatMulNBits <K = {K}, N = {N}, bits = {bits}, block_size = 16>"
    tensors = {"q": codes("uint8", N, 3, 2 * bits), "s": scales(N * 3), **zero_point}
    return model(f"y = {call} (x, {', '.join(tensors)})", **tensors)


def bnb4(quant_type):
    call = f"com.microsoft.MatMulBnb4 <K = {K}, N = {N}, block_size = 32, quant_type = {quant_type}> (x, q, s)"
    return model(f"y = {call}", q=codes("uint8", K * N // 2), s=scales(8) * 100)


MATRICES = [
    ("float16", model("c = Cast <to = 1> (h) y = MatMul(x, c)", h=WEIGHT.astype("e"))),
    ("float32", model("y = Gemm <transB = 1> (x, t)", t=WEIGHT.T + np.float32(0.5))),
    ("float32", model("u = Transpose(t) y = MatMul(x, u)", t=WEIGHT.T * np.float32(2))),
    ("uint8 per tensor", qdq("", q=codes("uint8", K, N), s=scales(), z=codes("uint8"))),
    ("int8 per channel", qdq("", q=codes("int8", K, N), s=scales(N))),
    ("int8 per channel", qdq("<axis = 0>", q=codes("int8", K, N), s=scales(K), z=codes("int8", K))),
    ("float8e5m2 per tensor", qdq("", q=codes("float8e5m2", K, N), s=scales())),
    (
        "int4 in blocks of 16",
        qdq("<axis = 0, block_size = 16>", q=codes("int4", K, N), s=scales(3, N), z=codes("int4", 3, N)),
    ),
    ("uint4 in blocks of 4", qdq("<axis = -1, block_size = 4>", q=codes("uint4", K, N), s=scales(K, 2))),
    ("uint4 in blocks of 16", nbits(4)),
    ("uint4 in blocks of 16", nbits(4, z=codes("uint8", N * 2))),
    ("uint4 in blocks of 16", nbits(4, z=scales(N * 3) * 500)),
    ("uint8 in blocks of 16", nbits(8, z=codes("uint8", N * 3))),
    ("uint2 in blocks of 16", nbits(2)),
    ("fp4 in blocks of 32", bnb4(0)),
    ("nf4 in blocks of 32", bnb4(1)),
    (
        "int8 per channel",
        model(
            "y = com.microsoft.DynamicQuantizeMatMul(x, q, s, z)",
            q=codes("int8", K, N),
            s=scales(N),
            z=codes("int8", N),
        ),
    ),
]


@pytest.mark.parametrize(("form", "other"), MATRICES, ids=[form for form, _ in MATRICES])
def test_a_matrix_against_its_other_forms(save, form, other):
    paths = save(model("y = MatMul(x, w)", w=WEIGHT), "a.onnx"), save(other, "b.onnx")
    weights, decoded = diff(*paths).weights, output(paths[1], EYE)
    (change,) = weights.changed
    assert (change.a.name, change.b.type, weights.added, weights.removed) == ("w", form, (), ())
    assert_errors(change, WEIGHT, decoded)
    assert_errors(diff(*reversed(paths)).weights.changed[0], decoded, WEIGHT)
    assert diff(paths[1], paths[1]).identical


GATHER = "y = com.microsoft.GatherBlockQuantized <block_size = 16>"
TABLES = [
    model(
        "g = Gather(q, x) y = DequantizeLinear(g, s, z)", "int64", q=codes("uint8", N, K), s=scales(), z=codes("uint8")
    ),
    model(f"{GATHER} (q, x, s)", "int64", q=codes("int4", N, K), s=scales(N, 3)),
    model(f"{GATHER} (q, x, s)", "int64", q=codes("uint4", N, K), s=scales(N, 3)),
    model(f"{GATHER} (q, x, s)", "int64", q=codes("uint8", N, K // 2), s=scales(N, 3)),
    model(f"{GATHER} (q, x, s, z)", "int64", q=codes("uint8", N, K // 2), s=scales(N, 3), z=codes("uint8", N, 2)),
]


@pytest.mark.parametrize("other", TABLES, ids=range(len(TABLES)))
def test_embedding_tables(save, other):
    paths = save(model("y = Gather(w, x)", "int64", w=WEIGHT.T), "a.onnx"), save(other, "b.onnx")
    (change,) = diff(*paths).weights.changed
    assert_errors(change, WEIGHT.T, output(paths[1], np.arange(N)))


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization_of_a_square_gemm(save, tmp_path, per_channel):
    square = RANDOM.normal(size=(K, K)).astype("f")
    original = save(model("[fc] y = Gemm <transB = 1> (x, w, b)", w=square, b=np.zeros(K, "f")))
    quantize_dynamic(original, tmp_path / "q.onnx", per_channel=per_channel, reduce_range=True)
    result = diff(original, tmp_path / "q.onnx")
    assert (result.nodes.replaced, result.weights.unchanged) == ({("Gemm", "MatMulInteger"): 1}, 1)
    assert_errors(result.weights.changed[0], square.T, output(tmp_path / "q.onnx", EYE))


def test_a_quantized_convolution_and_its_bias(save):
    kernel, bias = RANDOM.normal(size=(4, 3, 3, 3)).astype("f"), RANDOM.normal(size=4).astype("f")
    parts = {
        "xs": scales(),
        "xz": codes("uint8"),
        "q": codes("int8", 4, 3, 3, 3),
        "s": scales(4),
        "z": codes("int8", 4),
    }
    body = (
        "i = QuantizeLinear(x, xs, xz) o = QLinearConv(i, xs, xz, q, s, z, xs, xz, c) y = DequantizeLinear(o, xs, xz)"
    )
    other = model(body, **parts, c=codes("int32", 4))
    result = diff(save(model("y = Conv(x, w, b)", w=kernel, b=bias), "a.onnx"), save(other, "b.onnx"))
    found = {each.a.name: each for each in result.weights.changed}
    steps = parts["q"].astype("f") - parts["z"].reshape(4, 1, 1, 1)
    assert_errors(found["w"], kernel, steps * parts["s"].reshape(4, 1, 1, 1))
    assert_errors(found["b"], bias, numpy_helper.to_array(other.graph.initializer[-1]) * parts["s"] * parts["xs"])


def test_a_new_scale_is_reported_as_its_weights_error(save):
    q, s = codes("int8", K, N), scales(N)
    (change,) = diff(save(qdq("", q=q, s=s), "a.onnx"), save(qdq("", q=q, s=s * 1.5), "b.onnx")).weights.changed
    assert (change.a.name, change.relative_error) == ("q", pytest.approx(0.5))


@pytest.fixture
def compare(save):
    return lambda one, other: diff(*(save(model("y = Add(x, w)", w=w), name) for w, name in ((one, "a"), (other, "b"))))


@pytest.mark.parametrize(
    ("one", "other", "largest", "relative"),
    [
        ([3.0, 4.0], [3.0, 5.0], 1, 0.2),
        ([3e300, 4e300], [3e300, 5e300], 1e300, 0.2),
        ([math.nan, math.inf, 4.0], [math.nan, math.inf, 5.0], 1, 0.25),
        ([1.0, 2.0], [1.0, math.nan], math.inf, math.inf),
        ([0.0, 0.0], [0.0, 1.0], 1, math.inf),
        ([0.0, 1.0], [-0.0, 1.0], 0, 0),
        ([2**62, 0], [2**62 + 1, 0], 1, 2**-62),
        (np.int8([-128, 0]), np.int8([127, 0]), 255, 255 / 128),
        ([True, False], [True, True], 1, 1),
        ([3 + 4j], [3 + 3j], 1, 0.2),
        ([[3.0, 4.0]], [3.0, 4.0], 0, 0),
        (["a", "bc"], ["ab", "c"], None, None),
        ([1.0, 2.0], [1.0, 2.0, 3.0], None, None),
        ([1.0, 2.0], np.int8([1, 2]), None, None),
    ],
)
def test_errors_at_the_edges(compare, one, other, largest, relative):
    (change,) = compare(one, other).weights.changed
    expected = (None, None) if largest is None else pytest.approx((largest, relative), rel=1e-9, abs=0)
    assert (change.max_abs_error, change.relative_error) == expected
    assert (change.note is None) == (largest is not None)
    assert compare(one, one).identical


@pytest.mark.parametrize("attributes", ["<axis = 5>", "<axis = 0>", "<block_size = -2>", "<block_size = 4>"])
def test_scales_that_do_not_fit(save, attributes):
    other = qdq(attributes, q=codes("int8", K, N), s=scales(N))
    (change,) = diff(save(model("y = MatMul(x, w)", w=WEIGHT), "a.onnx"), save(other, "b.onnx")).weights.changed
    assert change.max_abs_error is None and "scales" in change.note


def test_worst_first_with_added_and_removed(save):
    body, ones = "a = Add(x, u) b = Add(a, v) y = Add(b, w)", np.ones(3, "f")
    one = model(body, u=ones, v=ones * 100, w=ones, old=ones)
    other = model(body, u=ones * 1.5, v=ones * 110, w=ones, new=ones[:2])
    weights = diff(save(one, "a.onnx"), save(other, "b.onnx")).weights
    assert [(each.a.name, each.max_abs_error) for each in weights.changed] == [("u", 0.5), ("v", 10)]
    assert (weights.unchanged, weights.added[0].name, weights.removed[0].name) == (1, "new", "old")


def test_sparse_against_dense(save):
    sparse = model("y = Add(x, w)")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    result = diff(save(model("y = Add(x, w)", w=np.float32([0, 4, 0])), "a.onnx"), save(sparse, "b.onnx"))
    assert result.weights.changed[0].relative_error == 0.25
    assert diff(save(model("y = Add(x, w)", w=np.float32([0, 5, 0])), "a.onnx"), save(sparse, "b.onnx")).identical


def test_a_new_type_is_a_difference_even_if_the_bytes_are_missing(save):
    other = model("y = Add(x, w)", w=WEIGHT.astype("e"))
    onnx.external_data_helper.set_external_data(other.graph.initializer[0], "missing.data")
    other.graph.initializer[0].ClearField("raw_data")
    result = diff(save(model("y = Add(x, w)", w=WEIGHT), "a.onnx"), save(other, "b.onnx"))
    assert (result.equivalent, result.weights.changed, len(result.weights.unread)) == (False, (), 1)


def test_memory_stays_far_below_the_size_of_a_weight(save, monkeypatch):
    monkeypatch.setattr(dequantizing, "BAND", 1 << 18)
    weight = np.arange(4096 * 3072, dtype="f").reshape(4096, 3072)
    turned = weight.T.copy()
    turned[-1, 7] += 2
    paths = save(model("y = MatMul(x, w)", w=weight), "a"), save(model("y = Gemm <transB = 1> (x, w)", w=turned), "b")
    tracemalloc.start()
    try:
        (change,) = diff(*paths).weights.changed
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert change.max_abs_error == 2 and peak < weight.nbytes * 2 / 3


@pytest.mark.parametrize(("alpha", "beta"), [(2.0, 1.0), (0.5, 4.0)])
def test_the_bias_of_a_scaled_gemm(save, alpha, beta):
    bias = RANDOM.normal(size=N).astype("f")
    original = model(f"y = Gemm <alpha = {alpha}, beta = {beta}> (x, w, b)", w=WEIGHT, b=bias)
    parts = {"xs": scales(), "xz": np.uint8(0), "q": codes("uint8", K, N), "s": scales(), "z": np.uint8(0)}
    body = f"i = QuantizeLinear(x, xs, xz) y = com.microsoft.QGemm <alpha = {alpha}> (i, xs, xz, q, s, z, c)"
    other = save(model(body, **parts, c=codes("int32", N) * 50), "b.onnx")
    found = {each.a.name: each for each in diff(save(original, "a.onnx"), other).weights.changed}
    assert_errors(found["b"], bias, output(other, np.zeros((1, K), "f"))[0] / beta)


@pytest.mark.parametrize(
    ("block_size", "axis", "shape"), [(0, 1, (N, 1)), (0, 0, (1, K)), (0, 1, (1, 1)), (16, 1, (1, 3)), (16, 1, (N, 3))]
)
def test_float8_tables_with_scales_that_broadcast(save, block_size, axis, shape):
    table = WEIGHT.T.astype(helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN))
    body = f"y = com.microsoft.GatherBlockQuantized <block_size = {block_size}, quantize_axis = {axis}> (q, x, s)"
    other = save(model(body, "int64", q=table, s=scales(*shape) * 70), "b.onnx")
    (change,) = diff(save(model("y = Gather(w, x)", "int64", w=WEIGHT.T), "a.onnx"), other).weights.changed
    assert_errors(change, WEIGHT.T, output(other, np.arange(N)))


def test_prepacked_codes_get_no_error():
    prepacked = [nbits(4), nbits(4)]
    for each in prepacked:
        each.graph.node[0].attribute.append(helper.make_attribute("weight_prepacked", 1))
    for one in (model("y = MatMul(x, w)", w=WEIGHT), nbits(4), prepacked[0]):
        change = next(each for each in diff(one, prepacked[1]).weights.changed if each.b.name == "q")
        assert (change.relative_error, change.note) == (None, "no scale was found to dequantize it")


def test_copies_get_the_report_of_a_full_comparison(save):
    text = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}, float unused = {3}> {
        k = Constant <value = float[2] {3, 4}> ()  s = Constant <value_float = 2.0> ()  t = Sum(x, w, k, s)
        y = If (c) <then_branch = a () => (float[2] p) <float[2] v = {5, 6}> { p = Mul(t, v) },
                    else_branch = b () => (float[2] q) { q = Neg(t) }> }"""
    paths = save(text, "a.onnx"), save(text, "b.onnx")
    full = compare_structure(tuple(map(load, paths)), {}, {}, no_progress, weights=True)
    assert diff_json(diff(*paths)) == diff_json(full.result)


@pytest.mark.parametrize(
    ("use", "decoding", "codes_shape", "scale_shape", "form"),
    [
        ("y = MatMul(x, w)", "c = Cast <to = 1> (q) v = Mul(c, s) y = MatMul(x, v)", (4, 6), (6,), "per channel"),
        (
            "y = MatMul(x, w)",
            "c = Cast <to = 1> (q) m = Mul(c, s) v = Reshape(m, k) y = MatMul(x, v)",
            (2, 2, 6),
            (2, 1, 6),
            "in blocks of 2",
        ),
        (
            "y = Gather(w, i)",
            "g = Gather(q, i) c = Cast <to = 1> (g) t = Gather(s, i) y = Mul(c, t)",
            (4, 6),
            (4, 1),
            "per channel",
        ),
    ],
)
def test_a_weight_that_a_cast_and_a_mul_decode(use, decoding, codes_shape, scale_shape, form):
    def model(body, **tensors):
        text = f"g (float[1,4] x, int64[1] i) => (float[1,6] y) {{ {body} }}"
        built = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {text}')
        built.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in tensors.items())
        return built

    random = np.random.default_rng(0)
    w, q, s = random.random((4, 6), "f"), random.integers(-9, 9, codes_shape, "i1"), random.random(scale_shape, "f")
    shape = {"k": np.int64([4, 6])} if "Reshape" in decoding else {}
    found = diff(model(use, w=w), model(decoding, q=q, s=s, **shape)).weights
    (change,) = found.changed
    assert (change.b.type, change.b.shape, found.added, found.removed) == (f"int8 {form}", (4, 6), (), ())
    assert change.relative_error == pytest.approx(np.linalg.norm(w - (q * s).reshape(4, 6)) / np.linalg.norm(w))
