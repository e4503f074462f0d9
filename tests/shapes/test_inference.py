"""Binding inputs, causes, stored shapes, and models that are out of order, damaged or huge."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtools.operators import limits
from onnxtools.operators.catalog import all_operators
from onnxtools.operators.facts import is_complete
from onnxtools.shapes.inference import infer
from onnxtools.shapes.inputs import ShapeError
from onnxtools.symbolic.formulas import symbol

CACHED = """g (float[batch,seq,4] x, float[batch,past,4] p, float[batch,"past + seq"] mask) => (y)
    { y = Concat<axis=1>(p, x) }"""


def test_an_input_shape_binds_the_names_that_it_covers(shapes):
    result = shapes(CACHED, input_shapes={"x": [2, 5, 4]})
    assert (result.dims, result.free_dims) == ({"batch": 2, "seq": 5}, ("past",))
    assert result.graph.facts["mask"].shape == result.graph.facts["y"].shape[:2] == (2, symbol("past") + 5)


def test_a_sum_of_dims_is_solved(shapes):
    result = shapes(CACHED, input_shapes={"x": [2, 5, 4], "mask": [2, 8]})
    assert (result.graph.facts["p"].shape, result.warnings) == ((2, 3, 4), ())


def test_a_sum_of_dims_can_be_bound_as_a_whole(shapes):
    assert shapes(CACHED, dims={"batch": 1, "seq": 5, "past + seq": 8}).graph.facts["y"].shape == (1, 8, 4)


def test_a_stored_name_can_give_a_size_that_depends_on_values(shapes):
    text = "g (float[4] x) => (y) <int64[1,found] a> { a = NonZero(x) y = Transpose(a) z = NonZero(x) }"
    result = shapes(text, dims={"found": 3})
    assert (result.graph.facts["y"].shape, result.graph.facts["z"].shape) == ((3, 1), (1, None))
    assert "on no input" in result.warnings[0]


def test_a_fixed_axis_can_be_replaced_by_a_size_or_a_name(shapes):
    text = "g (float[1,3] x) => (float[1,3] y) { y = Relu(x) }"
    result = shapes(text, input_shapes={"x": [4, 3]})
    assert result.graph.outputs[0].shape == (4, 3)
    assert "fixed at 1" in result.warnings[0]
    assert shapes(text, input_shapes={"x": ["my batch", 3]}).graph.outputs[0].type.shape == ("my batch", 3)


def test_dims_with_awkward_names_stay_apart(shapes):
    text = 'g (float["a.b", a_b, "batch-size", "1"] x) => (y) { y = Flatten<axis=0>(x) }'
    assert str(shapes(text).graph.facts["y"].size) == "_1*a_b*a_b_*batch_size"
    assert shapes(text, dims={"a.b": 2, "a_b": 3, "batch_size": 5, "1": 7}).graph.facts["y"].shape == (1, 210)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dims": {"N": 1}}, "'batch', 'seq', 'past'"),
        ({"dims": {"seq": -1}}, "can't be -1"),
        ({"dims": {"seq": 1.5}}, "can't be 1.5"),
        ({"input_shapes": {"z": [1]}}, "'x', 'p', 'mask'"),
        ({"input_shapes": {"x": [1, 2]}}, "has rank 3"),
        ({"input_shapes": {"x": [1, 2**70, 4]}}, "whole number"),
        ({"dims": {"seq": 3}, "input_shapes": {"x": [1, 2, 4]}}, "Make the two agree"),
    ],
)
def test_bad_arguments_are_explained(shapes, options, words):
    with pytest.raises(ShapeError, match=words):
        shapes(CACHED, **options)


def test_a_conflict_names_the_node_and_does_not_stop_the_rest(shapes):
    result = shapes("g (float[4,3] x) => (y) <int64[2] s = {1, 3}> { [flat] y = Reshape(x, s) z = Transpose(x) }")
    assert result.graph.facts["z"].shape == (3, 4)
    with pytest.raises(ShapeError, match=r"model\.onnx.*Reshape node 'flat'.*\[4, 3\].*\[1, 3\]"):
        result.raise_conflict()


def test_the_first_cause_is_passed_on_through_shapes_and_values(shapes):
    result = shapes("""g (float[4] x) => (y)
        { a = NonZero(x) b = Transpose(a) s = Shape(b) t = Add(s, s) y = ConstantOfShape(t) z = NonZero(x) }""")
    facts, nodes = result.graph.facts, result.model.graph.nodes
    assert (facts["y"].shape, facts["y"].cause.node, facts["z"].cause.node) == ((None, 2), nodes[0], nodes[-1])


def test_types_outlast_an_unknown_rank(shapes):
    facts = shapes("g (uint8[] x, int8[2,2] w) => (y) { a = MatMulInteger(x, w) y = Less(a, a) }").graph.facts
    assert [(str(facts[name].dtype), facts[name].shape) for name in "ay"] == [("int32", None), ("bool", None)]


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("<float[N,3] a, float[N,7] b>", {"dims": {"N": 2}}, (2, 7)),
        ("<float[N,3] a, float[other,7] b>", {}, (None, 7)),
        ("<float[1,3] a, float[1,7] b>", {}, None),
        ("<float[N,7] b>", {"input_shapes": {"x": [2, 5]}}, None),
    ],
)
def test_stored_shapes_get_past_an_unknown_operator_unless_stale(shapes, declared, options, expected):
    result = shapes(f"g (float[N,3] x) => (y) {declared} {{ a = Relu(x) b = vendor.Op(a) y = Relu(b) }}", **options)
    assert [node.known for node in result.graph.nodes] == [True, False, True]
    assert (str(result.graph.facts["y"].dtype), result.graph.facts["y"].shape) == ("float32", expected)


def test_onnx_has_the_rule_for_a_rare_operator(shapes):
    result = shapes("g (float[N,6] a) => (y) { y = SwiGLU(a, a) }", opset=28)
    assert result.graph.facts["y"].shape == (symbol("N"), 6)


def test_nodes_are_sorted_also_by_what_their_subgraphs_read(shapes):
    result = shapes("""g (float[2,3] x, bool c) => (y) {
        y = If(c) <then_branch = p () => (t) { t = Relu(b) }, else_branch = q () => (b) { }>
        b = Transpose(a) u = Neg(v) v = Abs(u) a = Relu(x) }""")
    assert [each.node.outputs[0] for each in result.graph.nodes] == ["a", "b", "y", "u", "v"]
    assert result.graph.facts["y"].shape == (3, 2)
    assert "gives 'v'" in result.graph.facts["v"].cause.reason


def test_a_missing_weight_file_is_only_an_unknown_value(shapes):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]> g (float[2,6] x) => (y)
        <int64[2] s = ["location": "gone.data"], float[6,4] w = ["location": "gone.data"]>
        { y = Reshape(x, s) z = MatMul(x, w) }""")
    facts = shapes(model).graph.facts
    assert (facts["y"].shape, facts["z"].shape) == ((None, None), (2, 4))
    assert "gone.data" in facts["y"].cause.reason


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_an_optimized_ort_file_resolves(save, tmp_path, level):
    import onnxruntime

    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]> g (float[N,20,H,9] x) => (float[] y)
        { a = Conv<strides=[2,2]>(x, k) b = Relu(a) c = MaxPool<kernel_shape=[1,2]>(b) d = Transpose<perm=[0,1,3,2]>(c)
          y = MatMul(d, c) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((20, 20, 3, 3), "f"), "k"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.ort"), 4
    session = onnxruntime.InferenceSession(save(model), options)
    (real,) = session.run(None, {"x": np.ones((2, 20, 11, 9), "f")})
    graph = infer(tmp_path / "model.ort", dims={"N": 2, "H": 11}).graph
    assert all(fact.resolved for fact in graph.facts.values())
    assert graph.outputs[0].shape == real.shape


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("samples/ort/co*.ort")), ids=lambda p: p.name)
def test_every_ort_format_gives_the_outputs_of_its_source(path):
    source = path.with_name(path.name.partition(".")[0] + ".onnx")
    assert infer(path).graph.outputs == infer(source).graph.outputs


def test_a_common_model_imports_neither_onnx_nor_sympy(save):
    path = save("g (float[N,6] x) => (y) { s = Shape(x) y = Reshape(x, s) }")
    code = "from onnxtools.shapes.inference import infer; import sys; infer(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert not {"onnx", "sympy"} & set(modules.split())


def test_a_long_chain_in_reverse_meets_no_recursion_limit(shapes):
    nodes = " ".join(f"v{index + 1} = Transpose(v{index})" for index in reversed(range(5001)))
    assert shapes(f"g (float[2,3] v0) => (v5001) {{ {nodes} }}").graph.outputs[0].shape == (3, 2)


@pytest.mark.parametrize(
    "step", ["Mul(v{0}, v{0})", "Concat<axis=0>(v{0}, v{0})", "Unsqueeze(v{0}, k)", "Tile(v{0}, k)"]
)
@pytest.mark.parametrize("dims", [{}, {"A": 3, "B": 2}])
def test_values_and_formulas_stop_growing(shapes, step, dims):
    nodes = " ".join(f"v{index + 1} = {step.format(index)}" for index in range(200))
    text = f"""g (float[A] a, float[B] b) => (y) <int64[1] k = {{{1000 if "Tile" in step else 0}}}>
        {{ c = Concat<axis=0>(a, b) v0 = Shape(c) {nodes} y = ConstantOfShape(v200) }}"""
    facts = shapes(text, dims=dims).graph.facts
    assert facts["y"].cause
    assert all(
        len(fact.value or ()) <= limits.FOLDED and len(fact.shape or ()) <= limits.RANK for fact in facts.values()
    )


NUMBERS = st.sampled_from([0, 1, 2, -1, -7, 3, 2**31, 2**63 - 1, -(2**63)])
ATTRIBUTES = st.dictionaries(
    st.sampled_from(
        ["axis", "axes", "kernel_shape", "strides", "pads", "perm", "to", "group", "num_heads", "value", "K"]
    ),
    NUMBERS | st.lists(NUMBERS, min_size=1, max_size=4) | st.just("text") | st.just(0.5),
    max_size=4,
)
DAMAGED = """<ir_version: 10, opset_import: ["" : 21]> g (float[] any, float s, float[N,0] e, float[2,3,4] t,
    float[N,3,H,?] x, seq(float[2]) q) => (y)
    <int64 i = {-1}, int64[2] v = {0, 9223372036854775807}, float[1] f = {0.5}> { }"""


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["", "any", "s", "e", "t", "x", "q", "i", "v", "f", "lost"]), max_size=7), ATTRIBUTES)
def test_no_rule_fails_on_a_damaged_node(shapes, inputs, attributes):
    model = onnx.parser.parse_model(DAMAGED)
    operators = {*all_operators(), *((schema.domain, schema.name) for schema in onnx.defs.get_all_schemas())}
    for index, (domain, name) in enumerate(sorted(operators)):
        outputs = [f"out{index}_{count}" for count in range(len(inputs) % 3 + 1)]
        model.graph.node.append(onnx.helper.make_node(name, inputs, outputs, domain=domain, **attributes))
    for name, fact in shapes(model).graph.facts.items():
        assert is_complete(fact) or fact.cause, name


def test_nodes_that_differ_only_in_their_constants_keep_their_own_results(shapes):
    text = """g (float[2,1] x) => (y)
        <float[2] a = {1, 2}, float[2] b = {3, 4}, float[3] c = {1, 2, 3}>
        { y = Add(x, a) same = Add(x, b) wider = Add(x, c) twice = Add(a, a) mixed = Add(a, b) }"""
    facts = shapes(text).graph.facts
    assert [facts[name].shape for name in ("y", "same", "wider")] == [(2, 2), (2, 2), (2, 3)]
    assert [facts[name].value for name in ("same", "twice", "mixed")] == [None, (2, 4), (4, 6)]
