import numpy as np
import pytest

from onnxtools.verify.differences import Tolerance
from onnxtools.verify.rows import match_rows


def matches(parts, got, old, new):
    arrays = [np.float32(part).reshape(-1, 2) for part in (*parts, got)]
    return match_rows("y", arrays[:-1], arrays[-1], old, new, Tolerance()).difference.matches


def test_rows_are_found_on_any_axis_and_inside_a_product():
    whole = np.arange(24.0).reshape(4, 3, 2)
    parts = [whole[:, row] for row in range(3)]
    assert match_rows("y", parts, whole.reshape(12, 2), 1, 3, Tolerance()).layout.outer == 4
    assert match_rows("y", parts, whole.reshape(4, 6), 1, 3, Tolerance()).layout.outer == 1
    assert match_rows("y", parts, whole[:, ::-1].reshape(12, 2), 1, 3, Tolerance()).is_mixed


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ([[0, 0.5], [0, 0.25], [2, 0.75]], True),
        ([[2, 0.75], [0, 0.5], [0, 0.25]], True),
        ([[0, 0.5], [0, 0.25], [1, 0.75]], False),
        ([[0, 0.5], [0, 0.25], [2, 0.5]], False),
        ([[0, 0.5], [0, 0.25]], False),
    ],
)
def test_detections_have_their_rows_number_in_a_column(got, expected):
    assert matches([[[0, 0.5], [0, 0.25]], [], [[0, 0.75]]], got, 1, 3) is expected


def test_detections_of_a_row_that_only_filled_the_originals_batch_are_left_out():
    parts = [[[0, 0.5], [1, 0.25]], [[0, 0.75], [1, 0.125], [1, 0.375]]]
    assert matches(parts, [[0, 0.5], [1, 0.25], [2, 0.75]], 2, 3)


def test_rows_that_are_padded_to_the_longest_are_compared_without_the_padding():
    parts = [np.float32([[1, 2, 3]]), np.float32([[4]])]
    assert match_rows("y", parts, np.float32([[1, 2, 3], [4, 0, 0]]), 1, 2, Tolerance()).difference.matches
    assert not match_rows("y", parts, np.float32([[1, 2, 3], [1, 0, 0]]), 1, 2, Tolerance()).difference.matches
