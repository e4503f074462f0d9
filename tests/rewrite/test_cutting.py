import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnxtools import load
from onnxtools.rewrite.cutting import Cutter
from onnxtools.rewrite.draft import Draft

SPLIT = """g (float[4] x) => (float[2] y) <float[2] w = {10, 20}, float[2] other = {1, 1}> {
    a, b = Split<num_outputs = 2>(x) c = Mul(a, w) d = Add(c, b) y = Add(d, other) }"""


@pytest.fixture
def cutter(save):
    return Cutter(Draft.of(load(save(SPLIT))))


def run(draft, **feeds):
    feeds = {name: np.float32(values) for name, values in feeds.items()}
    return [output.tolist() for output in ReferenceEvaluator(draft.proto).run(None, feeds)]


def test_what_a_node_reads_becomes_an_input_or_comes_along(cutter):
    c = cutter.index.main.find("c")
    piece = cutter.cut([c.producer], [c])
    assert [tensor.name for tensor in piece.proto.graph.initializer] == ["w"]
    assert run(piece, a=[1, 2]) == [[10, 40]]


def test_a_constant_takes_the_place_of_one_output_of_a_node(cutter):
    a, d = map(cutter.index.main.find, "ad")
    piece = cutter.cut(cutter.needed([d], {a}), [d], constants={a: np.float32([1, -1])})
    piece.proto.graph.output.add(name=cutter.own_name(a))
    assert run(piece, x=[5, 6, 7, 8]) == [[17, -12], [5, 6]]
