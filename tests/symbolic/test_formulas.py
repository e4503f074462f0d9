import functools
import itertools
import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtools.symbolic.formulas import at_least, bounds, identifier, maximum, minimum, names, substitute, symbol

a, b, past = symbol("a"), symbol("b"), symbol("past")
POINTS = [{"a": x, "b": y, "past": z} for x, y, z in itertools.product((1, 2, 7, 33), (1, 3, 16), (0, 1, 10))]
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "max": (maximum, max),
    "min": (minimum, min),
}
DIVISORS = st.sampled_from([-3, 2, 3, 4, 8, "a", "b", ("+", "a", "past"), ("*", 2, "b")])
TREES = st.recursive(
    st.sampled_from(["a", "b", "past"]) | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "max", "min"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, DIVISORS)
    ),
    max_leaves=7,
)


def build(tree, point=None):
    """With our formulas, or with Python's integers at a point."""
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][point is not None](build(tree[1], point), build(tree[2], point))
    return tree if isinstance(tree, int) else point[tree] if point else symbol(tree)


@settings(max_examples=400)
@given(TREES)
def test_text_substitution_and_bounds_follow_integer_arithmetic(tree):
    formula = build(tree)
    low, high = bounds(formula)
    for point in POINTS:
        expected = build(tree, point)
        assert eval(str(formula), dict(point)) == substitute(formula, point) == expected
        assert low <= expected <= high


@settings(max_examples=300)
@given(TREES, TREES)
def test_a_proof_has_no_counterexample(left, right):
    proven = at_least(build(left), build(right))
    assert not proven or all(build(left, point) >= build(right, point) for point in POINTS)


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (a * b * b * 4608 + a * b * 10616832, "a*(10616832*b + 4608*b**2)"),
        ((((a - 1) // 2 + 1) - 1) // 2 + 1, "(a + 3)//4"),
        (a * b * 768 // (a * 12), "64*b"),
        ((a * b + a * past) // (b + past), "a"),
        (maximum(a, minimum(a, 512)), "a"),
        (maximum(a, minimum(a + past, 1024) - minimum(past, 1024)), "a"),
        (maximum(a * b, a), "a*b"),
        (minimum(a, 1), "1"),
        (minimum(past, 1), "min(1, past)"),
        (-(a // 2), "-(a//2)"),
        (3 * (a // 2), "3*(a//2)"),
        (a * 6 % 3, "0"),
    ],
)
def test_formulas_are_simplified(formula, text):
    assert str(formula) == text


@pytest.mark.parametrize("name", ["N", "S", "E", "lambda", "max", "p2o.Dyn.0", "0", "a b", "größe", "ﬁ", "x\n"])
def test_any_name_can_be_evaluated(name):
    formula = maximum(symbol(name), b) * 2
    assert eval(str(formula), {identifier(name): 5, "b": 3}) == substitute(formula, {name: 5, "b": 3}) == 10
    assert names(formula) == {name, "b"}
    assert symbol(name).label == name


def test_formulas_stay_equal_through_a_pickle():
    formula = maximum(a // 2, b) * past + 1
    assert pickle.loads(pickle.dumps(formula)) - formula == 0


def test_a_growing_maximum_keeps_only_what_may_be_the_largest():
    dims = [symbol(f"n{index}") for index in range(30)]
    longest = functools.reduce(maximum, [*dims, 1, dims[3] + 1, dims[4]])
    assert set(longest.atom.operands) == {*dims, dims[3] + 1} - {dims[3]}
