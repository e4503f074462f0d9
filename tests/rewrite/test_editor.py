import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxtools import load
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import After, Before, Editor

SIBLINGS = """g (bool c, float[6] x) => (float[?,?] y) { y = If(c) <
    then_branch = a () => (float[?,?] t) <int64[2] k = {2, 3}> { s = Identity(k) [first] t = Reshape(x, s) },
    else_branch = b () => (float[?,?] t) <int64[2] k = {3, 2}> { [second] t = Reshape(x, k) }> }"""

FUNCTION = """<ir_version: 8, opset_import: ["": 17, "local": 1]>
    g (float[2] x) => (float[2] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 17]> F (a) => (b) { [inner] b = Neg(a) }"""


@pytest.fixture
def open_editor(save):
    return lambda text: Editor(Draft.of(load(save(text))))


def named(editor, name):
    return next(vertex for vertex in editor.index.vertices if vertex.node.name == name)


def committed(editor, **options):
    editor.commit(**options)
    onnx.checker.check_model(editor.draft.proto, full_check=True)
    return editor.draft.proto


def contents(proto):
    """The operators and the initializers of each graph."""
    graphs = [proto.graph, *(attribute.g for attribute in proto.graph.node[0].attribute)]
    return [
        ([node.op_type for node in graph.node], [numpy_helper.to_array(k).tolist() for k in graph.initializer])
        for graph in graphs
    ]


def test_a_constant_is_changed_in_place_without_its_namesake(open_editor):
    editor = open_editor(SIBLINGS)
    editor.set_constant(named(editor, "second"), 1, np.array([1, 6]))
    assert contents(committed(editor)) == [(["If"], []), (["Identity", "Reshape"], [[2, 3]]), (["Reshape"], [[1, 6]])]


def test_what_is_left_unused_is_removed_without_its_namesake(open_editor):
    editor = open_editor(SIBLINGS)
    editor.set_constant(named(editor, "first"), 1, np.array([1, 6]))
    assert contents(committed(editor)) == [(["If"], [[1, 6]]), (["Reshape"], []), (["Reshape"], [[3, 2]])]


def test_names_swap_also_where_branches_read_them(open_editor):
    editor = open_editor(SIBLINGS)
    editor.rename({editor.index.main.find("x"): "c", editor.index.main.find("c"): "x"})
    feeds = {"x": np.array(False), "c": np.zeros(6, "f")}
    assert ReferenceEvaluator(committed(editor)).run(None, feeds)[0].shape == (3, 2)


def test_a_function_gets_its_constants_as_nodes(open_editor):
    editor = open_editor(FUNCTION)
    vertex = named(editor, "inner")
    three = editor.constant("three", np.array(3, "f"), vertex.scope)
    editor.set_input(vertex, 0, editor.insert(Before(vertex), "Mul", ["a", three]))
    assert ReferenceEvaluator(committed(editor)).run(None, {"x": np.ones(2, "f")})[0].tolist() == [-3, -3]


def test_nodes_take_their_places_in_order_and_a_removed_one_takes_its_operands_along(open_editor):
    editor = open_editor("g (float[2] x) => (float[2] y) { [last] y = Relu(b) [abs] b = Abs(a) a = Neg(x) }")
    main, vertex = editor.index.main, named(editor, "abs")
    first = editor.insert(Before(main), "Exp", ["x"])
    editor.replace(vertex, [onnx.helper.make_node("Sin", [first], ["b"])])
    editor.redirect(vertex.outputs[0], editor.insert(After(vertex), "Cos", ["b"]))
    assert [node.op_type for node in committed(editor, sort=True).graph.node] == ["Exp", "Sin", "Cos", "Relu"]
