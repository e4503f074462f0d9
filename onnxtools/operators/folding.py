"""Moving the elements of small tensors about, as the operators that rearrange them do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from onnxtools.dtypes import DType
from onnxtools.operators import limits
from onnxtools.operators.facts import Fact, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
    array: NDArray[Any] = _numpy().fromiter(value, object, len(value))
    return array.reshape(shape)


def moved(shape: Shape, sources: Iterable[Fact], move: Callable[..., Any], dtype: DType | None = None) -> Fact:
    """A tensor whose elements are those of the sources, rearranged by a numpy function if all are small."""
    facts = list(sources)
    dtype = dtype or facts[0].dtype
    if all(fact.value is None for fact in facts) or foldable_count(shape) is None:
        return Fact(dtype, shape)
    arrays = [as_array(fact) for fact in facts]
    if any(array is None for array in arrays):
        return Fact(dtype, shape)
    return Fact(dtype, shape, tuple(_numpy().asarray(move(*arrays), object).ravel().tolist()))


def expanded(fact: Fact, shape: Shape) -> Fact:
    numbers = [extent for extent in shape if isinstance(extent, int)]
    return moved(shape, [fact], lambda array: _numpy().broadcast_to(array, numbers))


def tiled(fact: Fact, shape: Shape, repeats: Sequence[int]) -> Fact:
    return moved(shape, [fact], lambda array: _numpy().tile(array, repeats))


def taken(fact: Fact, shape: Shape, positions: Sequence[int], axis: int) -> Fact:
    return moved(shape, [fact], lambda array: array.take(_numpy().array(positions, int), axis))


def joined(facts: Iterable[Fact], shape: Shape, axis: int, dtype: DType | None = None) -> Fact:
    return moved(shape, facts, lambda *arrays: _numpy().concatenate(arrays, axis), dtype)


def stacked(facts: Iterable[Fact], shape: Shape, axis: int) -> Fact:
    return moved(shape, facts, lambda *arrays: _numpy().stack(arrays, axis))


def _numpy() -> Any:
    """Many models have no elements to move, and numpy takes longer to import than they take to analyze."""
    import numpy

    return numpy
