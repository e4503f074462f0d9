import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxtools.render.sampled import Sampled
from onnxtools.symbolic.formulas import maximum, minimum, symbol, weighted_sum


def grown(sizes):
    pairs = st.tuples(sizes, sizes)
    operations = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a // 3, maximum, minimum]
    return st.builds(lambda operation, pair: operation(*pair), st.sampled_from(operations), pairs)


FORMULAS = st.recursive(st.sampled_from([symbol("n"), symbol("p2o.Dyn.0"), symbol("宽"), 2, 7]), grown, max_leaves=8)


@given(FORMULAS, st.integers(1, 300), st.integers(1, 300))
def test_a_formula_has_the_value_that_python_gives_it(formula, a, b):
    text = f"{formula}"
    expected = eval(text, {"n": a, "p2o_Dyn_0": b, "宽": 5})
    assert Sampled({"n": a, "p2o.Dyn.0": b, "宽": 5}).amount(text) == (expected if expected >= 0 else text)


@pytest.mark.parametrize("text", ["-n**2 + 20", "-(n//2) + 9", "2*(n//2)**2", "min(n, 2, max(1, n))", "12//n*2"])
def test_operators_bind_as_in_python(text):
    assert Sampled({"n": 3}).amount(text) == eval(text, {"n": 3})


def test_a_sum_of_thousands_of_terms():
    sizes = {f"n{index}": index for index in range(4000)}
    formula = weighted_sum({symbol(name): 2 for name in sizes})
    assert Sampled(sizes).amount(str(formula)) == 3999 * 4000


@pytest.mark.parametrize("text", ["n*frames", "n//past", "past - n"])
def test_what_has_no_number_stays_a_formula(text):
    assert Sampled({"n": 3, "past": 0}).amount(text) == text


def test_a_dim_is_found_by_its_own_spelling():
    assert Sampled({"batch-size": 1, "2": 128}).shape(["batch-size", "2", None, 3]) == (1, 128, None, 3)
    assert Sampled({}).shape(["2"]) == ("2",)
