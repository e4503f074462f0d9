import numpy as np
import onnx
import pytest

import onnxtools

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def operators(graph):
    return [node.op_type for node in graph.node]


def test_all_that_is_stuck_is_named_at_once_and_the_named_opset_works(parse, converted):
    model = parse(
        """g (float[1, 1, 4, 4] x, float[1, 2, 2, 2] grid, int32[2] i) => (float[1, 1, 2, 2] y, int32[2] j) {
            a = Gelu(x)
            y = GridSample(a, grid)
            k = BitwiseNot(i)
            j = BitwiseNot(k)
        }""",
        20,
    )
    with pytest.raises(onnxtools.OnnxToolsError) as refusal:
        converted(model, opset=13)
    assert str(refusal.value).endswith(
        "BitwiseNot came with opset 18 (node 'k' and 1 more); GridSample came with opset 16 (node 'y'). "
        "The lowest opset that works is 18."
    )
    assert converted(model, opset=18).ir_version == 8


def test_subgraphs_convert_with_what_they_capture(parse, converted, compute, assert_same):
    model = parse(
        """g (float[2, 3] x, bool c) => (float[2, 3] y) <int64[1] axes = {1}, int64 trips = {2}> {
            y = Loop(trips, "", x) <body = body (int64 i, bool go, float[2, 3] s) => (bool on, float[2, 3] t) {
                on = Identity(go)
                mean = ReduceMean(s, axes)
                t = If(c) <
                    then_branch = a () => (float[2, 3] u) { g = Gelu(s) u = Add(g, mean) },
                    else_branch = b () => (float[2, 3] v) { v = Softmax<axis = 0>(s) }
                >
            }>
        }""",
        21,
    )
    result = converted(model, opset=11)
    assert [tensor.name for tensor in result.graph.initializer] == ["trips"]
    for taken in (False, True):
        given = {"c": np.array(taken)}
        assert_same(compute(result, given=given), compute(model, given=given))


def with_function(parse, calls, body, opset=18):
    return parse(
        f"""g (float[2, 3] x, float[2, 3, 4] z) => (float[?, ?] a, float[?, ?, ?] b) {{ {calls} }}
        <domain: "local", opset_import: ["" : {opset}]> F <axis> (v) => (w) {{ {body} }}""",
        18,
        imports=', "local" : 1',
    )


def test_a_function_stays_one_if_its_calls_convert_alike(parse, converted, compute, assert_same):
    body = "k = Constant<value_ints = [-1]>() m = ReduceMax(v, k) w = Concat<axis: int = @axis>(m, m)"
    model = with_function(parse, "a = local.F<axis = 0>(x) b = local.F<axis = 1>(z)", body)
    result = converted(model, opset=13)
    assert operators(result.functions[0]) == ["ReduceMax", "Concat"]
    assert (result.functions[0].opset_import[0].version, result.ir_version) == (13, 8)
    assert_same(compute(result), compute(model))


@pytest.mark.parametrize(
    "body",
    [
        "w = Softmax<axis: int = @axis>(v)",
        "n = Shape<start = -1>(v) one = Constant<value_ints = [3]>() k = Sub(n, one) w = ReduceMax(v, k)",
    ],
)
def test_calls_that_differ_are_inlined(parse, tmp_path, compute, assert_same, body):
    model = with_function(parse, "a = local.F<axis = 0>(x) b = local.F<axis = 1>(z)", body)
    result = onnxtools.convert(model, tmp_path / "out.onnx", opset=11, verify=False)
    assert "inlined" in result.warnings[0]
    assert_same(compute(onnx.load(result.path)), compute(model))


def test_a_function_is_read_in_its_own_opset(parse, converted):
    model = with_function(parse, "a = local.F(x) b = local.F(z)", "w = ReduceMax<axes = [0]>(v)", opset=13)
    assert operators(converted(model, opset=20).functions[0]) == ["Constant", "ReduceMax"]


def test_only_what_the_conversion_orphans_is_removed(parse, converted):
    text = """g (float[2] x) => (float[1, 2] y) <int64[1] spare = {5}> {
        idle = Neg(x)
        zero = Constant<value_ints = [0]>()
        axes = Add(zero, zero)
        y = Unsqueeze(x, axes)
    }"""
    result = converted(parse(text, 13), opset=12)
    assert operators(result.graph) == ["Neg", "Unsqueeze"]
    assert len(result.graph.initializer) == 1


def test_a_default_that_becomes_an_attribute_is_no_longer_an_input(parse, tmp_path):
    model = parse("g (float[2] x, int64[1] axes = {0}) => (float[1, 2] y) { y = Unsqueeze(x, axes) }", 13)
    result = onnxtools.convert(model, tmp_path / "out.onnx", opset=11, verify=False)
    assert "'axes'" in result.warnings[0]
    assert [value.name for value in onnx.load(result.path).graph.input] == ["x"]


def test_new_nodes_keep_their_module_and_take_no_name(parse, converted):
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) y = Gelu(a) }", 20)
    first, gelu = model.graph.node
    first.name = first.output[0] = gelu.input[0] = "/mlp/act/Gelu_Div"
    gelu.name = "/mlp/act/Gelu"
    gelu.metadata_props.add(key="namespace", value="mlp")
    added = [node for node in converted(model, opset=17).graph.node[1:] if node.op_type != "Constant"]
    assert added[0].name == "/mlp/act/Gelu_Div_1"
    assert all(node.name.startswith("/mlp/act/Gelu_") and node.metadata_props == gelu.metadata_props for node in added)


def test_operators_that_onnx_does_not_define_pass_through(parse, tmp_path):
    text = """g (float[2, 4] x, float[4] s) => (float[2, 4] y) {
        a = LayerNormalization(x, s) b = Plugin_TRT(a) y = com.microsoft.Gelu(b)
    }"""
    for opset in (11, 18):
        model = parse(text, 14, imports=', "com.microsoft" : 1')
        result = onnxtools.convert(model, tmp_path / "out.onnx", opset=opset, verify=False)
        assert operators(onnx.load(result.path).graph) == operators(model.graph)


@pytest.mark.parametrize("opset", [1, 6, 7])
def test_the_earliest_opsets_come_up(tmp_path, opset, outputs_of):
    created = onnxtools.create(tmp_path / "old.onnx", opset, test_data=tmp_path)
    result = onnxtools.convert(created.path, output_dir=tmp_path, opset=21, verify=False)
    image, scores = (
        onnx.numpy_helper.to_array(onnx.load_tensor(created.test_data / f"{role}_0.pb")) for role in ("input", "output")
    )
    np.testing.assert_allclose(outputs_of(result.path, X=image)[0], scores, atol=1e-5)
    assert [value.name for value in onnx.load(result.path).graph.input] == ["X"]


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (13, {"opset": 10}, "only to 11"),
        (13, {"opset": 0}, "opsets 1 to"),
        (13, {"opset": 10**30}, "opsets 1 to"),
        (999, {"opset": 13}, "pip install --upgrade onnx"),
        (13, {"ir_version": 2}, "choose from 3"),
        (13, {"ir_version": 99}, "choose from 3"),
    ],
)
def test_versions_out_of_reach(parse, converted, source, options, cause):
    with pytest.raises(onnxtools.OnnxToolsError, match=cause):
        converted(parse(RELU, source), **options)


def test_the_ir_version_fits_the_types_too(parse, converted):
    model = parse("g (float[2] x, int4[2] z) => (float[2] y) { y = Relu(x) }", 21, ir_version=12)
    assert converted(model, opset=13).ir_version == 10
    with pytest.raises(onnxtools.OnnxToolsError, match="int4, which came with IR version 10"):
        converted(model, ir_version=9)


def test_the_ir_version_alone(parse, converted):
    result = converted(parse(RELU, 17), ir_version=8)
    assert (result.ir_version, result.opset_import[0].version) == (8, 17)


def test_a_result_that_is_newer_than_the_runtime_is_saved_unverified(parse, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.16.3")
    result = onnxtools.convert(parse(RELU, 17), tmp_path / "out.onnx", opset=20)
    assert result.path.exists()
    assert result.verification.status == "not_verified" and "opsets up to 19" in result.verification.reason
