import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from onnxtools.analysis.checking.checker import check

HEAD = "g (float[2] x) => (float[2] y) "
BRANCHES = "g (float[2] x, bool c) => (float[2] y) {{ t = Neg(x) y = If(c) <then_branch = {}, else_branch = {}> }}"
OTHER = "b () => (float[2] u) { u = Relu(t) }"
CALL = '<ir_version: 10, opset_import: ["": 21, "l": 1]>' + HEAD + "{ y = l.F(x) }"
FUNCTION = '<domain: "l", opset_import: ["": 21, "l": 1]> '


def codes(path):
    return [each.code for each in check(path).findings]


def really_loads(path):
    try:
        onnxruntime.InferenceSession(path)
    except Exception:
        return False
    return True


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD + "{ [a] t = Relu(x) [a] y = Neg(t) }", ["duplicate-node-name"]),
        (HEAD + "{ y = Relu(x) y = Neg(x) }", ["duplicate-value"]),
        ("g (float[2] x, float[2] x) => (float[2] y) { y = Relu(x) }", ["duplicate-value"]),
        (HEAD + "{ y = Add(x, nothing) }", ["dangling-input"]),
        (HEAD + "{ t = Relu(x) }", ["dangling-output"]),
        (HEAD + "{ t = Add(x, y) y = Relu(t) }", ["cycle"]),
        (HEAD + "{ y = Add(x, y) }", ["cycle"]),
        (HEAD + "{ y = Relu(t) t = Neg(x) }", ["onnx-checker"]),
        (HEAD + "{ t = Relu<a=1>(x) y = Neg<b=1>(t) }", ["invalid-node", "invalid-node"]),
        (HEAD + "{ y = Add(x) }", ["invalid-node"]),
        (HEAD + "{ y = com.microsoft.Gelu(x) }", ["onnx-checker"]),
        (HEAD + "{ y = acme.Magic(x) }", ["invalid-node", "custom-domain"]),
        (HEAD + "<float[2] w = {1, 2}> { y = Relu(x) }", ["unused-initializer"]),
        (HEAD + "<float[3] t> { t = Neg(x) y = Relu(t) }", ["stale-shape"]),
        (HEAD + "<double[2] t> { t = Neg(x) y = Relu(t) }", ["type-conflict"]),
        ("g (float[n] x) => (float[1] y) { y = Relu(x) }", ["stale-shape"]),
        ("g (float[2] x) => (float[n] y) { y = Relu(x) }", []),
        ("g (float[] x) => (float[] y) { y = Relu(x) }", ["onnx-checker"]),
        ("g (float[2] x, double[2] z) => (float[2] y) { y = Add(x, z) }", ["type-conflict"]),
        ("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", ["shape-conflict"]),
        ("g (float[3] w) => (float[n] y) <float[2] w = {1, 2}> { y = Relu(w) }", ["invalid-value"]),
        (BRANCHES.format("a () => (float[2] u) { u = Relu(x) }", OTHER), []),
        (BRANCHES.format("a () => (float[2] y) { y = Relu(x) }", OTHER), []),
        (BRANCHES.format("a () => (float[2] t) { t = Relu(x) }", OTHER), ["duplicate-value"]),
        (BRANCHES.format("a () => (float[2] x) { }", OTHER), ["dangling-output"]),
        (BRANCHES.format("a () => (float[2] u) { u = Relu(y) }", OTHER), ["cycle"]),
        (BRANCHES.format("a () => (float[2] u) { u = Relu<a=1>(x) }", OTHER), ["invalid-node"]),
        (CALL + FUNCTION + "F (a) => (b) { b = Relu(a) }", []),
        (CALL + FUNCTION + "F (a) => (b) { b = Relu(t) t = Neg(a) }", ["invalid-node"]),
    ],
)
def test_findings_and_that_only_errors_stop_the_runtime(save, text, expected):
    path = save(text)
    result = check(path)
    assert [each.code for each in result.findings if each.severity != "info"] == expected
    assert result.loads == really_loads(path) == (result.min_onnxruntime is not None)
    assert result.warnings == ()


def test_recursive_functions(save):
    path = save(CALL + FUNCTION + "F (a) => (b) { b = l.G(a) }" + FUNCTION + "G (a) => (b) { b = l.F(a) }")
    assert codes(path) == ["cycle", "not-checked"]


def test_a_long_cycle_needs_no_recursion(save):
    count = 3000
    nodes = [helper.make_node("Relu", [f"v{index}"], [f"v{(index + 1) % count}"]) for index in range(count)]
    graph = helper.make_graph(nodes, "g", [], [helper.make_tensor_value_info("v0", 1, [1])])
    finding = check(
        save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]))
    ).findings[0]
    assert finding.code == "cycle" and len(finding.message) < 200


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("n,6", "1,2,3", ["pinned-dim"]),
        ("?,6", "1,2,3", ["pinned-dim"]),
        ("n,s,6", "1,0,6", ["pinned-dim"]),
        ("n,6", "-1,2,3", []),
        ("n,6", "0,2,3", []),
        ("1,6", "1,2,3", []),
        ("1,6", "1,2,4", ["shape-conflict"]),
    ],
)
def test_reshape(save, source, target, expected):
    path = save(f"g (float[{source}] x) => (float[a,b,c] y) <int64[3] t = {{{target}}}> {{ y = Reshape(x, t) }}")
    assert codes(path) == expected
    assert check(path).loads == really_loads(path)


def with_weight(tensor):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[600] x) => (float[600] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(tensor)
    return model


def test_weight_files(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "w.data"
    model = with_weight(numpy_helper.from_array(np.ones(600, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location=data.name)
    assert codes(path) == []
    data.write_bytes(bytes(100))
    assert "short" in check(path).findings[0].message
    data.unlink()
    result = check(path, weights=True)
    assert [each.code for each in result.findings] == ["weight-file", "not-checked"]
    assert (result.loads, result.min_onnxruntime, result.warnings) == (False, "1.18", ())


@pytest.mark.parametrize("field", [{"raw_data": bytes(8)}, {"raw_data": bytes(2000)}, {"float_data": [1.0] * 599}])
def test_a_short_tensor_is_reported_once(save, field):
    path = save(with_weight(onnx.TensorProto(name="w", data_type=1, dims=[600], **field)))
    assert [(each.code, each.count) for each in check(path, weights=True).findings] == [("damaged-tensor", 1)]


def test_a_large_sparse_initializer_passes_the_checker(save):
    model = with_weight(onnx.TensorProto())
    del model.graph.initializer[:]
    values = numpy_helper.from_array(np.ones(200, np.float32), "w")
    indices = numpy_helper.from_array(np.arange(200), "i")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [600]))
    assert codes(save(model)) == []


def test_what_only_the_checker_minds_is_a_warning(save):
    model = with_weight(numpy_helper.from_array(np.ones(600, np.float32), "w"))
    model.graph.name = ""
    path = save(model)
    assert codes(path) == ["onnx-checker"] and really_loads(path)


def test_an_input_without_a_type(save):
    model = with_weight(numpy_helper.from_array(np.ones(600, np.float32), "w"))
    model.graph.input[0].ClearField("type")
    assert codes(save(model))[0] == "invalid-value"
