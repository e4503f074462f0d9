import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnxtools.analysis.statistics import tensor_statistics
from onnxtools.formats.loader import load


@pytest.fixture
def measure(save):
    def measure(array=None, **graph):
        initializers = [] if array is None else [numpy_helper.from_array(array, "w")]
        output = helper.make_empty_tensor_value_info("w")
        model = helper.make_model(helper.make_graph([], "g", [], [output], initializers, **graph))
        return tensor_statistics(load(save(model)).graph.initializers[0])

    return measure


@pytest.mark.parametrize(
    "dtype", ["f8", "f4", "f2", "i8", "u1", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]
)
def test_many_chunks_agree_with_numpy(measure, dtype):
    array = np.linspace(0, 7, 200_001).round(1).astype(dtype)
    found, wide = measure(array), array.astype(np.float64)
    assert (found.count, found.zeros, found.min, found.max) == (wide.size, (wide == 0).sum(), wide.min(), wide.max())
    assert (found.mean, found.std) == pytest.approx((wide.mean(), wide.std()), rel=1e-12)


def test_nan_and_inf_are_counted_and_left_out(measure):
    found = measure(np.array([1, np.nan, 3, np.inf, -np.inf], np.float32))
    assert (found.nans, found.infs, found.min, found.max, found.mean, found.std) == (1, 2, 1, 3, 2, 1)
    assert measure(np.array([np.nan], np.float32)).mean is None
    assert measure(np.zeros((0, 3), np.float32)).min is None


def test_extremes_neither_overflow_nor_cancel(measure):
    assert measure(np.array([-1.5e308, 1.5e308])).std == pytest.approx(1.5e308)
    assert measure(np.array([1e9, 1e9 + 2] * 100_000)).std == pytest.approx(1)
    assert measure(np.array([2**63 - 1, 0])).max == 2**63 - 1


def test_strings_by_length_and_complex_by_magnitude(measure):
    assert measure(np.array(["", "abc"], object)).max == 3
    assert measure(np.array([3 + 4j], np.complex64)).mean == 5


def test_a_sparse_tensor_is_not_made_dense(measure):
    values, indices = numpy_helper.from_array(np.array([2.0]), "w"), numpy_helper.from_array(np.array([5]))
    found = measure(sparse_initializer=[helper.make_sparse_tensor(values, indices, [10**12])])
    assert (found.zeros, found.min, found.max) == (10**12 - 1, 0, 2)
    assert (found.mean, found.std) == pytest.approx((2e-12, math.sqrt(4e-12)))
