import copy
import dataclasses
import pickle

import pytest
from onnx import helper

from onnxtools import Attribute, describe, load
from onnxtools.formats import onnx_records

LISTS = {
    "ints": list(range(40_000)),
    "floats": [index / 2 for index in range(40_000)],
    "strings": [b"LEAF", b"BRANCH_LEQ"] * 20_000,
}


@pytest.fixture
def forest(save):
    node = helper.make_node("Forest", [], ["y"], domain="vendor", **LISTS)
    return save(helper.make_model(helper.make_graph([node], "g", [], [])))


def test_describing_converts_no_long_list(forest, monkeypatch):
    converted = []
    monkeypatch.setattr(onnx_records, "_read_list", lambda data, field: converted.append(field))
    node = describe(forest).model.graph.nodes[0]
    assert converted == []
    node.get("floats")
    node.get("floats")
    assert converted == ["floats"]


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize(
    "carry", [lambda same: same, copy.deepcopy, dataclasses.replace, lambda sent: pickle.loads(pickle.dumps(sent))]
)
def test_a_long_list_is_like_any_other_attribute(forest, kind, carry):
    plain = Attribute(kind, kind, tuple(LISTS[kind]))
    found = carry(load(forest).graph.nodes[0].attributes[kind])
    assert plain == found
    assert found == plain
    assert hash(found) == hash(plain)
    assert found != Attribute(kind, kind, ())
