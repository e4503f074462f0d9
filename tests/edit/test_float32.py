import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxtools

W = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32) / 6
X = np.random.default_rng(1).normal(size=(4, 32)).astype(np.float32)
ENDS = "(float[N, 32] x) => (float[N, 32] y)"


def network(body, ends=ENDS, functions="", **constants):
    header = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} g {ends} {{ {body} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


@pytest.fixture
def widen(save, tmp_path):
    def widen(model, **options):
        result = onnxtools.convert(save(model), tmp_path / "single.onnx", float32=True, **options)
        assert result.path, result.verification
        onnx.checker.check_model(result.path, full_check=True)
        return onnx.load(result.path)

    return widen


def operators(graph):
    return [node.op_type for node in graph.node]


def answer(model, **feeds):
    return ReferenceEvaluator(model).run(None, feeds)[0]


@pytest.mark.parametrize(("dtype", "number"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
@pytest.mark.parametrize("external_data", [False, True])
def test_weights_are_widened_exactly_and_the_casts_go(dtype, number, external_data, widen):
    body = f"h = Cast<to = {number}>(x) m = MatMul(h, w) y = Cast<to = 1>(m)"
    result = widen(network(body, w=W.astype(dtype)), external_data=external_data)
    assert [(node.op_type, *node.input, *node.output) for node in result.graph.node] == [("MatMul", "x", "w", "y")]
    weights = numpy_helper.to_array(result.graph.initializer[0])
    np.testing.assert_array_equal(weights, W.astype(dtype).astype(np.float32), strict=True)


def test_it_undoes_the_conversion_to_float16(widen, save, tmp_path):
    model = network("h = MatMul(x, w) r = Relu(h) m = MatMul(r, w) y = Softmax(m)", w=W)
    half = onnxtools.convert(save(model), tmp_path / "half.onnx", float16=True, verify=False)
    result = widen(onnx.load(half.path))
    assert operators(result.graph) == operators(model.graph)
    np.testing.assert_allclose(answer(result, x=X), answer(model, x=X), rtol=0.01)


def test_ends_and_attributes_are_widened(widen):
    body = "s = Shape(x) c = ConstantOfShape<value = float16[1] {15360}>(s) e = EyeLike<dtype = 10>(x) y = Sum(x, c, e)"
    result = widen(network(body, ENDS.replace("float", "float16")))
    np.testing.assert_allclose(answer(result, x=X), X + 1 + np.eye(4, 32, dtype="f"), strict=True)


def test_an_output_that_is_only_a_cast_keeps_its_name(widen):
    body = "y = Cast<to = 10>(x) r = Relu(y) a = Cast<to = 1>(r) b = CastLike(r, x) i = Cast<to = 7>(r)"
    result = widen(network(body, "(float[2] x) => (float16[2] y, float[2] a, float[2] b, int64[2] i)"))
    assert operators(result.graph) == ["Identity", "Relu", "Identity", "Cast"]
    assert [value.name for value in result.graph.output] == ["y", "a", "b", "i"]


def test_subgraphs_and_sequences(widen):
    body = """
        h = Cast<to = 10>(x) empty = SequenceEmpty<dtype = 10>()
        items = If(c) <
            then_branch = a () => (seq(float16[N, 32]) p) { m = MatMul(h, w) p = SequenceInsert(empty, m) },
            else_branch = b () => (seq(float16[N, 32]) q) { k = Cast<to = 10>(x) q = SequenceInsert(empty, k) }
        >
        joined = ConcatFromSequence<axis = 0>(items) y = Cast<to = 1>(joined)
    """
    result = widen(network(body, "(float[N, 32] x, bool c) => (float[N, 32] y)", w=W.astype(np.float16)))
    assert "Cast" not in str(result) and "elem_type: 10" not in str(result)
    np.testing.assert_array_equal(answer(result, x=X, c=np.array(False)), X)


@pytest.mark.parametrize(("call", "to", "functions_left"), [("", "= 10", 1), ("<kind = 10>", ": int = @kind", 0)])
def test_functions(call, to, functions_left, widen):
    body = f"h = Cast<to {to}>(a) r = Relu(h) b = Cast<to = 1>(r)"
    function = f'<domain: "local", opset_import: ["" : 18]> F {call and "<kind>"} (a) => (b) {{ {body} }}'
    result = widen(network(f"y = local.F{call}(x)", functions=function))
    assert (len(result.functions), "Cast" in str(result)) == (functions_left, False)
    np.testing.assert_array_equal(answer(result, x=X), np.maximum(X, 0))


def test_the_bits_of_a_half_have_no_float32_form(widen):
    model = network("y = BitCast<to = 4>(x)", "(float16[2] x) => (uint16[2] y)")
    model.opset_import[0].version = 26
    with pytest.raises(onnxtools.OnnxToolsError, match="BitCast has no float32 form"):
        widen(model)


def test_bfloat16_becomes_float16_by_way_of_float32(widen):
    model = network("h = Cast<to = 16>(x) m = MatMul(h, w) y = Cast<to = 1>(m)", w=W.astype(ml_dtypes.bfloat16))
    weights = numpy_helper.to_array(widen(model, float16=True).graph.initializer[0])
    np.testing.assert_array_equal(weights, W.astype(ml_dtypes.bfloat16).astype("f").astype(np.float16), strict=True)
