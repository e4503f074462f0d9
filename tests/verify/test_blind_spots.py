"""Wrong models that one run at one size, with one tolerance for a whole output, would pass."""

import numpy as np
import pytest

from onnxtools.edit.converting import edit_model
from onnxtools.verify.differences import Tolerance, compare, worst
from onnxtools.verify.verification import verify

NOISE = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)


@pytest.fixture
def verdict(save):
    """Of two models that differ in what fills the text's `@`."""

    def verdict(text, right, wrong):
        return verify(save(text.replace("@", right)), save(text.replace("@", wrong), "other.onnx"))

    return verdict


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_fill_value_excuses_no_error_beside_it(fill):
    expected = np.where(NOISE > 1, np.float32(fill), NOISE)
    got = np.where(NOISE > 1, np.float32(fill), NOISE * np.float32(1.1))
    found = compare("logits", expected, got, Tolerance())
    assert not found.matches
    assert found.sqnr_db == pytest.approx(20, abs=0.01)


def test_boxes_excuse_no_error_in_the_scores_beside_them():
    expected = np.abs(NOISE) * np.float32([300, 300, 300, 300, 0.3])
    assert not compare("y", expected, expected + np.float32([0, 0, 0, 0, 0.02]), Tolerance()).matches
    assert compare("y", expected, expected + np.float32([0.02, 0.02, 0.02, 0.02, 0]), Tolerance()).matches


def test_nan_in_a_later_run_is_the_problem_that_is_shown():
    runs = [compare("y", NOISE, got, Tolerance()) for got in (NOISE + 1, NOISE * np.nan)]
    assert "NaN" in worst("y", runs).problem


def test_a_model_that_is_right_for_short_inputs_only(verdict):
    text = """g (float[1,n] x) => (float[1,m] y) <int64[1] start = {0}, int64[1] axis = {1}, int64[1] end = {@}>
        { y = Slice(x, start, end, axis) }"""
    assert verdict(text, "9999", "16").status == "mismatch"


def test_a_label_that_is_wrong_for_some_inputs(verdict):
    text = """g (float[1,3] x) => (int64[1] y) <float[3] bias = {0, 0, @}>
        { logits = Add(x, bias)  y = ArgMax<axis = 1, keepdims = 0>(logits) }"""
    assert verdict(text, "-1", "-9").status == "mismatch"


BRANCHING = """g (float[4] x) => (float[4] y) <float limit = {LIMIT}> {
    total = ReduceSum<keepdims = 0>(x)
    above = Greater(total, limit)
    ["gate"] y = If(above) <then_branch = a () => (float[4] p) { p = @(x) },
                            else_branch = b () => (float[4] q) { q = Neg(x) }>
}"""


def test_a_branch_that_few_inputs_take(verdict):
    assert verdict(BRANCHING.replace("LIMIT", "2"), "Abs", "Relu").status == "mismatch"


def test_a_branch_that_did_not_run_is_named(verdict):
    found = verdict(BRANCHING.replace("LIMIT", "1e9"), "Abs", "Relu")
    assert "the then branch of If node 'gate' did not run" in found.reason


def test_a_threshold_that_is_never_met_verifies_nothing(verdict):
    text = "g (float[2,9] x) => (bool[2,9] y) <float limit = {@}> { y = Greater(x, limit) }"
    assert verdict(text, "1e6", "2e6").status == "not_verified"


def test_a_tiny_output_that_doubles_is_not_passed(verdict):
    text = "g (float[2,9] x) => (float[2,9] y) <float gain = {@}> { y = Mul(x, gain) }"
    assert verdict(text, "1e-12", "2e-12").status != "passed"


def test_a_batch_that_became_dynamic_is_tried_on_more_rows(save):
    text = "g (float[{0},3] x) => (float[{0},3] y) {{ y = Softmax<axis = {1}>(x) }}"
    assert verify(save(text.format(1, 1)), save(text.format("batch", 1), "other.onnx")).status == "passed"
    centred = "g (float[{0},3] x) => (float[{0},3] y) <int64[1] a = {{0}}> {{ m = ReduceMax(x, a)  y = Add(x, m) }}"
    fixed = save(centred.format(1))
    assert verify(fixed, save(centred.format("batch"), "other.onnx")).status == "mismatch"


@pytest.mark.parametrize("limit", ["100", "1e9"])
def test_rows_that_mix_only_past_a_threshold_are_not_passed(limit, save):
    path = save(f"""g (float[1,3] x) => (float[1,3] y) <float limit = {{{limit}}}> {{
        ["peak"] peak = ReduceMax<keepdims = 0>(x)  loud = Greater(peak, limit)
        soft = Tanh(x)  y = Where(loud, soft, x) }}""")
    result = edit_model(path, batch=3, output_dir=path.parent)
    assert result.verification.status != "passed"
    assert any("'peak'" in warning for warning in result.warnings)


def test_an_output_that_counts_the_rows_is_right(save):
    path = save("g (float[1,3] x) => (float[1,3] y, int64[2] size) { y = Neg(x)  size = Shape(x) }")
    assert edit_model(path, batch=4, output_dir=path.parent).verification.status == "passed"
