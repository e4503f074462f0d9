"""Traits against onnx's schemas and its reference implementation."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnxtools import load
from onnxtools.operators.catalog import moves_data, operators_with
from onnxtools.operators.registry import Trait

SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
A, B = np.array([[1, 0, 6], [3, 5, 0]]), np.array([[2, 1, 6], [1, 7, 4]])


def run(operator, *arrays):
    allowed = SCHEMAS[operator].inputs[0].types
    dtype = next(each for each in ("int32", "uint32", "float", "bool") if f"tensor({each})" in allowed)
    feeds = {f"x{slot}": array.astype(dtype) for slot, array in enumerate(arrays)}
    node = onnx.helper.make_node(operator, list(feeds), ["y"])
    return ReferenceEvaluator(node).run(None, feeds)[0]


@pytest.mark.parametrize("operator", sorted(operators_with(Trait.BROADCASTS) - {"BitShift", "StringConcat", "Where"}))
def test_an_operator_is_commutative_if_its_operands_can_be_swapped(operator):
    first, second = (A + 1, B) if operator in ("Div", "Mod") else (A, B)
    first = -first if operator == "PRelu" else first
    swaps = np.array_equal(run(operator, first, second), run(operator, second, first))
    assert swaps == (operator in operators_with(Trait.COMMUTATIVE))


def test_the_random_operators_are_those_with_a_seed():
    seeded = {name for name, schema in SCHEMAS.items() if "seed" in schema.attributes}
    assert operators_with(Trait.RANDOM) == seeded - {"Dropout"}


def test_the_reductions_are_those_with_axes_and_keepdims():
    reducing = {name for name, schema in SCHEMAS.items() if "noop_with_empty_axes" in schema.attributes}
    assert operators_with(Trait.REDUCES) == reducing


def test_no_elementwise_operator_has_an_axis():
    names = operators_with(Trait.ELEMENTWISE) & SCHEMAS.keys()
    assert len(names) > 70
    assert not [name for name in names if {"axis", "axes"} & SCHEMAS[name].attributes.keys()]


def test_only_data_is_moved(save):
    path = save("""g (float[4] x, int64[1,1] i, float[1] u) => (float[4] a, float[4] b) {
        a = ScatterND(x, i, u) b = ScatterND<reduction = "mul">(x, i, u) }""")
    copying, multiplying = load(path).graph.nodes
    assert [moves_data(copying, slot) for slot in range(3)] == [True, False, True]
    assert not moves_data(multiplying)
