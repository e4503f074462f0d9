import subprocess
import sys

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from onnxtools import diff, load
from onnxtools.graph.constants import iter_stored_reads
from onnxtools.graph.index import graph_index

BRANCHES = """g (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    [first] r = Relu(x)
    [switch] y = If(c) <
        then_branch = a () => (float[2] t) <float[2] k = {3, 4}> { [add] t = Add(k, r) },
        else_branch = b () => (float[2] t) <float[2] k = {5, 6}, float[2] w = {7, 8}> {
            [inner] t = If(c) <
                then_branch = d () => (float[2] u) { [mul] u = Mul(k, w) },
                else_branch = e () => (float[2] x) { }> }>
}"""
FUNCTIONS = """<ir_version: 10, opset_import: ["": 21, "local": 1]>
g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { [call] y = local.F(x) }
<domain: "local", opset_import: ["": 21]> Unused (x) => (y) { y = Relu(x) }
<domain: "local", opset_import: ["": 21, "local": 1]> G (x) => (y) { [back] y = local.F(x) }
<domain: "local", opset_import: ["": 21, "local": 1]> F (x) => (y) { [add] t = Add(x, w) y = local.G(t) }"""


@pytest.fixture
def indexed(save):
    """The index of a model, and its vertices by their labels."""

    def indexed(text):
        index = graph_index(load(save(text)))
        return index, {vertex.label: vertex for vertex in index.vertices}

    return indexed


def uses(wire):
    return [(vertex.label, slot) for vertex, slot in wire.uses]


def test_sibling_branches_keep_their_own_values(indexed):
    _, nodes = indexed(BRANCHES)
    first, second = nodes["add"].input(0), nodes["mul"].input(0)
    assert (first.constant.numpy().tolist(), uses(first)) == ([3, 4], [("add", 0)])
    assert (second.constant.numpy().tolist(), uses(second)) == ([5, 6], [("mul", 0)])
    assert [scope.find("t").producer.label for scope in nodes["switch"].subgraphs] == ["add", "inner"]


def test_an_inner_name_hides_an_outer_one(indexed):
    index, nodes = indexed(BRANCHES)
    assert nodes["mul"].input(1).constant.numpy().tolist() == [7, 8]
    assert index.main.find("w").uses == []
    assert index.main.find("k") is None


def test_a_subgraph_captures_what_it_and_its_subgraphs_read_or_return(indexed):
    index, nodes = indexed(BRANCHES)
    expected = {"g": set(), "a": {"r"}, "b": {"c", "x"}, "d": {"k", "w"}, "e": {"x"}}
    assert {graph.name: index.captures(graph) for graph in index.scopes} == expected
    assert {graph.name: set(scope.captures) for graph, scope in index.scopes.items()} == expected
    assert {wire.name for wire in nodes["switch"].needs} == set(index.reads(nodes["switch"].node)) == {"c", "r", "x"}
    assert nodes["mul"].scope.path == "switch.else_branch > inner.then_branch"


def test_values_flow_out_through_the_node_that_holds_a_subgraph(indexed):
    index, nodes = indexed(BRANCHES)
    x = index.main.find("x")
    assert [vertex.label for vertex in x.consumers] == ["first", "inner"]
    assert not x.is_output and index.main.find("y").is_output
    assert [wire.name for wire in nodes["inner"].sources] == ["c", "u", "x"]


def test_slots_and_omitted_operands(indexed):
    _, nodes = indexed('g (float[2] x) => (y) { [split] "", b = Split(x) [clip] y = Clip(b, "", b) }')
    b = nodes["split"].output(1)
    assert (b.producer, b.slot, uses(b), b.readers) == (nodes["split"], 1, [("clip", 0), ("clip", 2)], [nodes["clip"]])
    assert nodes["split"].output(0) is nodes["clip"].input(1) is nodes["clip"].input(9) is None


def test_an_undefined_name_has_uses_but_no_scope(indexed):
    index, nodes = indexed("g () => (y, gone) { [add] y = Add(lost, lost) }")
    lost = nodes["add"].input(0)
    assert (lost.scope, lost.producer, uses(lost)) == (None, None, [("add", 0), ("add", 1)])
    assert list(index.main.captures) == ["lost", "gone"]
    assert [wire.name for wire in index.wires] == ["y"]


def test_a_repeated_name_stands_for_its_latest_definition(indexed):
    index, nodes = indexed("g (float[2] x) => (x) { [one] x = Relu(x) [two] x = Neg(x) }")
    assert nodes["one"].input(0) is index.main.inputs[0]
    assert nodes["two"].input(0).producer is nodes["one"]
    assert index.main.outputs[0].producer is nodes["two"]


def test_a_captured_value_comes_first_and_a_cycle_last(indexed):
    index, nodes = indexed("""g (bool c, float[2] x) => (y) {
        p = Neg(q) q = Neg(p)
        y = If(c) <then_branch = a () => (t) { t = Neg(r) }, else_branch = b () => (x) { }>
        r = Relu(x) }""")
    assert [node.outputs[0] for node in index.order(index.main.graph)] == ["r", "y", "p", "q"]
    assert nodes["t"].input(0).producer is nodes["r"]


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("value = int64[2] {1, 2}", [1, 2]), ("value_float = 0.5", 0.5), ('value_strings = ["a", "bc"]', ["a", "bc"])],
)
def test_every_form_of_constant(indexed, attribute, value):
    index, _ = indexed(f"g () => (k) {{ k = Constant<{attribute}>() }}")
    assert index.main.find("k").constant.numpy().tolist() == value


def test_a_function_sees_nothing_of_its_caller(indexed):
    index, nodes = indexed(FUNCTIONS)
    assert nodes["add"].input(0) is nodes["add"].scope.inputs[0]
    assert nodes["add"].input(1).scope is None
    assert index.callee(nodes["call"].node) is index.callee(nodes["back"].node) is nodes["add"].scope.function
    assert index.callee(nodes["add"].node) is None
    assert [function.name for function in index.called_functions] == ["F", "G"]


def test_callers_share_one_index_and_a_model_still_equals_itself(save):
    model = load(save(BRANCHES))
    index = graph_index(model)
    assert graph_index(model) is index
    result = diff(model, model)
    assert (result.identical, result.nodes.unchanged) == (True, 5)


def test_describe_builds_no_index(save):
    code = "import onnxtools, sys; onnxtools.describe(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, save(BRANCHES)], capture_output=True, text=True, check=True)
    assert "onnxtools.graph.index" not in done.stdout.split()


@st.composite
def graphs(draw, depth=0):
    """Few names, so that graphs hide each other's values, read undefined ones and are out of order."""
    names = st.sampled_from("abcdef")
    defined = draw(st.lists(names, unique=True, max_size=4))
    stored = [helper.make_tensor(name, onnx.TensorProto.FLOAT, [1], [0]) for name in defined[::2]]
    nodes = []
    for name in defined[1::2]:
        inner = {"body": draw(graphs(depth + 1))} if depth < 2 and draw(st.booleans()) else {}
        nodes.append(helper.make_node("Step", draw(st.lists(names, max_size=2)), [name], **inner))
    return helper.make_graph(nodes, "g", [], [helper.make_empty_tensor_value_info(draw(names))], stored)


@given(graph=graphs())
def test_the_answers_from_names_agree_with_the_links(tmp_path_factory, graph):
    path = tmp_path_factory.getbasetemp() / "random_graph.onnx"
    onnx.save(helper.make_model(graph), path)
    model = load(path)
    index = graph_index(model)
    for record, scope in index.scopes.items():
        assert index.captures(record) == set(scope.captures)
    linked = {(vertex.node, slot, wire.constant) for wire in index.wires if wire.constant for vertex, slot in wire.uses}
    assert set(iter_stored_reads(model.graph)) == linked
