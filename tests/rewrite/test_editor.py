import onnx
import pytest
from onnx import numpy_helper

from onnxtools import load
from onnxtools.edit.graph_editor import GraphEditor
from onnxtools.rewrite.draft import Draft

SIBLINGS = """g (bool c, float[6] x) => (float[?,?] y) { y = If(c) <
    then_branch = a () => (float[?,?] t) <int64[2] k = {2, 3}> { s = Identity(k) [first] t = Reshape(x, s) },
    else_branch = b () => (float[?,?] t) <int64[2] k = {3, 2}> { [second] t = Reshape(x, k) }> }"""


@pytest.fixture
def set_target(save):
    """Give one Reshape the target [1, 6]. Returns the operators and the initializers of each graph."""

    def set_target(name):
        model = load(save(SIBLINGS))
        draft = Draft.of(model)
        editor = GraphEditor(draft, model.graph)
        editor.set_constant(next(node for node in model.graph.iter_nodes() if node.name == name), 1, [1, 6])
        editor.finish()
        onnx.checker.check_model(draft.proto)
        graphs = [draft.proto.graph, *(attribute.g for attribute in draft.proto.graph.node[0].attribute)]
        return [
            ([node.op_type for node in graph.node], [numpy_helper.to_array(k).tolist() for k in graph.initializer])
            for graph in graphs
        ]

    return set_target


def test_a_constant_is_changed_in_place_without_its_namesake(set_target):
    assert set_target("second") == [(["If"], []), (["Identity", "Reshape"], [[2, 3]]), (["Reshape"], [[1, 6]])]


def test_what_is_left_unused_is_removed_without_its_namesake(set_target):
    assert set_target("first") == [(["If"], [[1, 6]]), (["Reshape"], []), (["Reshape"], [[3, 2]])]
