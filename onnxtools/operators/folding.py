"""Moving the elements of small tensors about, as the operators that rearrange them do."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy
from numpy.typing import NDArray

from onnxtools.dtypes import DType
from onnxtools.operators import limits
from onnxtools.operators.facts import Fact, Shape


def foldable_count(shape: Shape | None) -> int | None:
    """The number of elements, if they are few enough to compute."""
    if shape is None:
        return None
    count = 1
    for extent in shape:
        if not isinstance(extent, int) or not 0 <= extent <= limits.FOLDED:
            return None
        count *= extent or 1
    if count > limits.FOLDED:
        return None
    return 0 if 0 in shape else count


def as_array(fact: Fact) -> NDArray[Any] | None:
    """A small tensor as an array of objects, so that numpy can move formulas and unknown elements about."""
    value = fact.value
    if value is None:
        count = foldable_count(fact.shape)
        if count is None:
            return None
        value = (None,) * count
    shape = [extent for extent in fact.shape or () if isinstance(extent, int)]
    if math.prod(shape) != len(value) or len(shape) > 32:
        return None
    return numpy.fromiter(value, object, len(value)).reshape(shape)


def moved(shape: Shape, sources: Iterable[Fact], move: Callable[..., Any], dtype: DType | None = None) -> Fact:
    """A tensor whose elements are those of the sources, rearranged by a numpy function if all are small."""
    facts = list(sources)
    dtype = dtype or facts[0].dtype
    if all(fact.value is None for fact in facts) or foldable_count(shape) is None:
        return Fact(dtype, shape)
    arrays = [as_array(fact) for fact in facts]
    if any(array is None for array in arrays):
        return Fact(dtype, shape)
    return Fact(dtype, shape, tuple(numpy.asarray(move(*arrays), object).ravel().tolist()))


def expanded(fact: Fact, shape: Shape) -> Fact:
    numbers = [extent for extent in shape if isinstance(extent, int)]
    return moved(shape, [fact], lambda array: numpy.broadcast_to(array, numbers))
