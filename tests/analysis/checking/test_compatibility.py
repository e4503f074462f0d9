"""The expected verdicts are those of real sessions in the named releases."""

from pathlib import Path

import onnx
import onnxruntime
import pytest

from onnxtools.analysis.checking.checker import check
from onnxtools.errors import OnnxToolsError
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import find_release

ORT_SAMPLES = Path(__file__).parents[2] / "samples" / "ort"
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def stamped(graph, opset=17, ir=8, others=""):
    return f'<ir_version: {ir}, opset_import: ["": {opset}{others}]> {graph}'


def single(dtype, call, shape="2"):
    return f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = {call} }}"


def codes(result):
    return [each.code for each in result.findings]


def test_an_ir_that_is_only_a_stamp_can_be_lowered(save):
    result = check(save(stamped(RELU, ir=10)), runtime="1.16.3")
    (finding,) = result.findings
    assert (finding.code, result.runtime, result.loads, result.min_onnxruntime) == ("ir-version", "1.16", False, "1.18")
    assert "1.18" in finding.fix and "ir_version to 9" in finding.fix


def test_an_ir_whose_types_are_used_cannot(save):
    graph = "g (int4[2] x, float s) => (float[2] y) { y = DequantizeLinear(x, s) }"
    result = check(save(stamped(graph, 21, 10)), runtime="1.17")
    assert codes(result) == ["ir-version", "opset-version"]
    assert "int4" in result.findings[0].fix and "stamped lower" not in result.findings[0].fix


@pytest.mark.parametrize(("call", "advice"), [("Relu(x)", "set that import to 19"), ("Gelu(x)", "export at opset 19")])
def test_a_new_opset_names_the_release_and_the_way_down(save, call, advice):
    (finding,) = check(save(stamped(single("float", call), 20)), runtime="1.16").findings
    assert finding.code == "opset-version"
    assert "1.17" in finding.fix and advice in finding.fix


def test_the_runtime_refuses_an_unused_import_too(save):
    (finding,) = check(save(stamped(RELU, others=', "ai.onnx.ml": 5')), runtime="1.16").findings
    assert finding.code == "opset-version" and "no node uses" in finding.fix


def test_a_kernel_sets_the_oldest_release(save):
    path = save(stamped(single("int8", "Add(x, x)")))
    result = check(path)
    assert (result.min_onnxruntime, result.kernels_checked, result.findings) == ("1.21", True, ())
    assert result.bound == ("1.20 has no CPU kernel for Add-14 with int8",)
    (finding,) = check(path, runtime="1.20").findings
    assert finding.code == "no-kernel" and "1.21" in finding.fix and "int32" in finding.fix


def test_early_releases_are_judged_by_their_limits_alone(save):
    result = check(save(stamped(RELU)))
    assert (result.min_onnxruntime, result.kernels_checked) == ("1.12", False)
    assert result.bound == ("1.11 supports ai.onnx up to opset 16, and the model imports 17",)
    assert check(save(stamped(single("int8", "Add(x, x)"))), runtime="1.14").findings == ()
    assert codes(check(save(stamped(single("float", "Nonsense(x)"))), runtime="1.14")) == ["unknown-operator"]


def test_an_opset_without_a_kernel_names_one_that_has_it(save):
    result = check(save(stamped(single("float", "Add(x, x)"), 6)))
    assert (result.min_onnxruntime, codes(result)) == (None, ["no-kernel"])
    assert result.findings[0].fix == "Export at opset 7."


def test_a_function_defined_operator_is_judged_by_its_body(save):
    graph = "g (int8[2] x) => (bool[2] y) { y = LessOrEqual(x, x) }"
    result = check(save(stamped(graph)), runtime="1.16")
    assert codes(result) == ["no-kernel"] and "which LessOrEqual expands to" in result.findings[0].message
    assert check(save(stamped(single("float", "Mish(x)"), 18)), runtime="1.16").findings == ()


@pytest.mark.parametrize(("release", "opset", "loads"), [("1.16", 18, False), ("1.20", 18, True), ("1.20", 19, False)])
def test_a_body_counts_only_where_the_runtime_finds_it(save, release, opset, loads):
    assert check(save(stamped(single("double", "Softplus(x)"), opset)), runtime=release).loads == loads


def test_contrib_operators_are_not_checked_in_early_releases(save):
    path = save(stamped(single("float", "com.microsoft.Gelu(x)"), others=', "com.microsoft": 1'))
    assert codes(check(path)) == codes(check(path, runtime="1.14")) == ["not-checked"]
    assert codes(check(path, runtime="1.16")) == []


def test_a_new_attribute_of_a_contrib_operator(save):
    graph = """g (float[1,32] x, uint8[1,1,16] w, float[1] s) => (float[1,1] y) {
        y = com.microsoft.MatMulNBits<K=32, N=1, block_size=32, bits=4, accuracy_level=4>(x, w, s) }"""
    path = save(stamped(graph, others=', "com.microsoft": 1'))
    assert codes(check(path, runtime="1.16")) == ["unsupported-attribute"]
    assert check(path).min_onnxruntime == "1.17"


def test_a_custom_operator_warns_and_what_follows_is_not_checked(save):
    graph = "g (float[2] x) => (int64[1] y) { t = acme.Magic(x) u = Relu(t) y = Shape(u) }"
    result = check(save(stamped(graph, others=', "acme": 1')), runtime="1.20")
    assert result.loads
    assert [(each.code, each.severity) for each in result.findings] == [
        ("custom-domain", "warning"),
        ("not-checked", "info"),
    ]


def test_a_branch_behind_a_constant_is_dropped_from_1_17_on(save):
    graph = """g (int16[2] x) => (int16[2] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (int16[2] t) { t = Identity(x) },
        else_branch = b () => (int16[2] u) { u = Max(x, x) }> }"""
    assert check(save(stamped(graph))).min_onnxruntime == "1.17"


def test_a_locale_is_a_warning(save):
    graph = 'g (string[2] x) => (string[n] y) { y = StringNormalizer<case_change_action="LOWER">(x) }'
    assert codes(check(save(stamped(graph)))) == ["needs-locale"]


def test_repeats_are_grouped(save):
    graph = "g (int8[2] x) => (int8[2] y) { [a] t = Add(x, x) [b] y = Add(t, t) }"
    (finding,) = check(save(stamped(graph)), runtime="1.16").findings
    assert (finding.count, finding.locations) == (2, ("Add node 'a'", "Add node 'b'"))


@pytest.mark.parametrize("name", ["9.9", "1", "newest", "1.16.x", ""])
def test_an_unknown_release(save, name):
    with pytest.raises(OnnxToolsError, match="no ONNX Runtime release"):
        check(save(RELU), runtime=name)


@pytest.mark.parametrize(
    ("writer", "loading", "refusing"),
    [
        ("1.6.0", ["1.6", "1.7", "1.14", "1.32"], ["1.4", "1.5", "1.8", "1.13"]),
        ("1.12.1", ["1.8", "1.12", "1.14", "1.16"], ["1.7", "1.13"]),
        ("1.32.0", ["1.16", "1.20"], ["1.13", "1.14"]),
    ],
)
def test_ort_formats(writer, loading, refusing):
    path = ORT_SAMPLES / f"conv.ort{writer}.ort"
    assert all(check(path, runtime=release).loads for release in loading)
    assert all("ort-format" in codes(check(path, runtime=release)) for release in refusing)
    result = check(path)
    assert result.min_onnxruntime == loading[0]
    assert ("newer-runtime" in codes(result)) == (writer != "1.32.0")


def test_int4_weights_in_ort_format_load_only_from_1_19_to_1_27():
    path = ORT_SAMPLES / "int4.ort1.32.0.ort"
    assert [check(path, runtime=each).loads for each in ("1.18", "1.19", "1.27", "1.28")] == [False, True, True, False]


LOCAL = '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Max(a, a) }'
CALLS = ["Abs(x)", "Max(x, x)", "Erf(x)", "Softplus(x)", "HardSwish(x)", "Mish(x)", "Gelu(x)", "Atan(x)", "local.F(x)"]
GRAPHS = [
    *(single(dtype, call) for call in CALLS for dtype in ("float", "float16", "double", "bfloat16", "int16")),
    "g () => (float16[2] y) { y = RandomNormal<dtype=10, shape=[2]>() }",
    "g () => (bfloat16[1] y) { y = Constant<value=bfloat16[1] {1}>() }",
    "g (float[1,1,1] x, float[1,4,1] w) => (float[1,1,1,1] y) { y = LSTM<hidden_size=1, layout=1>(x, w, w) }",
    single("float", "Nonsense(x)"),
    single("float", "com.microsoft.Nonsense(x)"),
    single("float", "com.microsoft.Gelu(x)"),
    single("float", "com.microsoft.Gelu<extra=1>(x)"),
    single("float", "com.microsoft.Gelu(x, x)"),
    single("float", "SimplifiedLayerNormalization(x, x)"),
    single("float", "Upsample(x, x)"),
]


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_verdict_is_that_of_the_installed_runtime(save, graph):
    release = onnxruntime.__version__.rpartition(".")[0]
    if release not in kernels.measured_releases():
        pytest.skip("the installed onnxruntime is newer than the table")
    path = save(onnx.parser.parse_model(stamped(graph + LOCAL, 20, 9, ', "local": 1, "com.microsoft": 1')))
    try:
        onnxruntime.InferenceSession(path)
        loads = True
    except Exception:
        loads = False
    result = check(path, runtime=release)
    assert result.loads == loads
    assert any(each.severity == "error" for each in result.findings) != loads


@pytest.mark.parametrize(
    "name", ["v1.20", " V1.20.1 ", "1.20.0+cu121", "1.20.0.dev2024", "1.20.0rc1", "1.20rc1", "1.20.0-dev.2024-5f3a"]
)
def test_spellings_of_a_release(name):
    assert find_release(name).release == "1.20"
