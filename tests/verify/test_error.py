import math

import numpy as np
import pytest

from onnxtools.verify.error import ErrorTally, count_top1, measure

norm = np.linalg.norm


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_error_is_the_ratio_of_the_norms(scale):
    a, noise = np.random.default_rng(0).normal(size=(2, 200_000))
    b = a + noise * np.linspace(0, 1, a.size)
    found = measure(a * scale, b * scale)
    assert found.error == pytest.approx(norm(b - a) / norm(a))
    assert found.sqnr_db == pytest.approx(20 * math.log10(norm(a) / norm(b - a)))
    assert found.cosine == pytest.approx(a @ b / norm(a) / norm(b))


@pytest.mark.parametrize(
    ("before", "after"), [(-1e4, -1e4), (500, 500), (-3e38, -np.inf), (-np.inf, -65504), (np.nan, np.nan)]
)
def test_masks_and_fill_values_that_both_have_are_left_out(before, after):
    assert measure(np.float32([0.6, 0.8, before]), np.float32([0.6, 0.7, after])).error == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("original", "result"),
    [
        (np.ones(2), np.ones(3)),
        (np.ones(2), np.array([1, np.nan])),
        (np.array([1, np.inf]), np.ones(2)),
        (np.zeros(2), np.ones(2)),
        ([{"a": 1.0}], [{"b": 1.0}]),
        (np.ones(2), None),
    ],
)
def test_infinite_errors(original, result):
    assert measure(original, result).error == math.inf


def test_empty_tensors_are_equal():
    assert measure(np.ones((0, 6)), np.ones((0, 6))).error == 0
    assert count_top1(np.ones((0, 6)), np.ones((0, 6))) == count_top1(np.ones((6, 0)), np.ones((6, 0))) == (0, 0)


def test_top1():
    a, b = np.float32([[1, 2], [2, 1], [2, 1]]), np.float32([[0, 9], [1, 2], [np.nan, 1]])
    assert count_top1(a, b) == count_top1(a[..., None, None], b[..., None, None]) == (1, 3)
    assert count_top1(a[:, :1], b[:, :1]) == (0, 0)
    assert count_top1([{"x": 0.9, "y": 0.1}], [{"y": 0.4, "x": 0.6}]) == (1, 1)


def test_a_tally_has_the_worst_sample_and_the_total():
    tally = ErrorTally()
    tally.add({"y": np.float32([3, 4]), "n": np.int64([1])}, {"y": np.float32([3, 2]), "n": np.int64([9])}, "first")
    tally.add({"y": np.float32([0, 12])}, {"y": np.float32([0, 12])}, "second")
    assert tally.worst == {"y": (pytest.approx(2 / 5), "first")}
    assert (tally.error, tally.pooled_error, tally.top1) == pytest.approx((2 / 5, 2 / 13, 1 / 2))
