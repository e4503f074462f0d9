import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxtools
from onnxtools.formats.digest import digest_of


def model_of(nodes, weights=(), inputs=("x",)):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in side] for side in (inputs, ["y"])]
    return helper.make_model(helper.make_graph(nodes, "g", *ends, list(weights)))


def layers(count):
    nodes = [helper.make_node("Add", [f"v{at}" if at else "x", f"w{at}"], [f"v{at + 1}"]) for at in range(count)]
    weights = [numpy_helper.from_array(np.full(2, at, "f"), f"w{at}") for at in range(count)]
    return model_of([*nodes, helper.make_node("Neg", [f"v{count}"], ["y"])], weights)


def test_describe_makes_one_record_of_each_kind(monkeypatch):
    made = Counter()
    for kind in (onnxtools.Node, onnxtools.Tensor):
        init = kind.__init__
        monkeypatch.setattr(
            kind, "__init__", lambda self, *args, init=init: made.update([type(self)]) or init(self, *args)
        )
    summary = onnxtools.describe(layers(50))
    assert (summary.operators, summary.parameters, summary.weight_bytes) == ({"Add": 50, "Neg": 1}, 100, 400)
    assert [value.name for value in summary.model.graph.inputs] == ["x"]
    assert made == {onnxtools.Node: 2, onnxtools.Tensor: 1}


def test_the_records_are_made_once_and_whole():
    graph = onnxtools.load(layers(5)).graph
    assert graph.nodes is graph.nodes
    for same in (graph, pickle.loads(pickle.dumps(graph)), replace(graph, name="other")):
        assert [node.inputs[-1] for node in same.nodes] == ["w0", "w1", "w2", "w3", "w4", "v5"]
        assert [tensor.numpy()[0] for tensor in same.initializers] == [0, 1, 2, 3, 4]


def test_a_changed_graph_keeps_no_digest():
    model = onnxtools.load(layers(5))
    shorter = replace(model, graph=replace(model.graph, nodes=model.graph.nodes[:2]))
    assert onnxtools.describe(shorter).nodes == 2


def test_a_default_of_an_input_is_no_input_whatever_its_kind():
    model = layers(3)
    model.graph.input.append(helper.make_tensor_value_info("w2", TensorProto.FLOAT, [2]))
    assert [value.name for value in onnxtools.load(model).graph.inputs] == ["x"]


def test_equal_branches_and_constants_all_count():
    branch = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["n"])], "b", [], [helper.make_empty_tensor_value_info("n")]
    )
    constant = numpy_helper.from_array(np.ones(3, "f"))
    nodes = [helper.make_node("If", ["x"], [name], then_branch=branch, else_branch=branch) for name in "ay"]
    nodes += (helper.make_node("Constant", [], [name], value=constant) for name in "cd")
    summary = onnxtools.describe(model_of(nodes))
    assert (summary.operators, summary.parameters) == ({"If": 2, "Neg": 4, "Constant": 2}, 6)


def test_a_later_tensor_with_too_few_bytes_is_a_kind_of_its_own():
    model = layers(3)
    model.graph.initializer[2].raw_data = b"1234"
    assert "'w2' holds too few bytes" in onnxtools.load(model).warnings[0]


NAMES = st.sampled_from("xabcy")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(NAMES, NAMES), max_size=4))
def test_the_wiring_is_judged_as_onnx_does(links):
    model = model_of([helper.make_node("Neg", [source], [target]) for source, target in links])
    loaded = onnxtools.load(model)
    if digest_of(loaded)[1].is_sorted_ssa:
        onnx.checker.check_model(model)
        assert not loaded.warnings
    else:
        with pytest.raises(onnx.checker.ValidationError):
            onnx.checker.check_model(model)
        assert loaded.warnings
