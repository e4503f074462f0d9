"""The inputs of a run: the user's arrays, and seeded ones for the rest."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.inputs.model_inputs import inputs_by_name
from onnxtools.inputs.roles import Role, find_role
from onnxtools.inputs.sizing import PreferredSizes, Shapes, Sizer, size_at
from onnxtools.inputs.values import ArrayRequest, ValueStyle, make_values
from onnxtools.model import Model, Value
from onnxtools.runtime.feeds import FeedError, Feeds, feed_dtype, feed_shapes, tensor_dtype

_MOST_ELEMENTS = 1 << 28
_MOST_ELEMENTS_GUESSED = 1 << 24
_SMALL_SIZE = 8


@dataclass(frozen=True, slots=True)
class Recipe:
    """One way to fill in what the model leaves open."""

    preferred: PreferredSizes
    style: ValueStyle = ValueStyle.USUAL
    seed: int = 0


class FeedMaker:
    """Makes inputs that suit every one of `models`. `axes` names the batch axis of the inputs that have one."""

    def __init__(
        self,
        models: Sequence[Model],
        axes: Mapping[str, int],
        given: Feeds,
        dims: Mapping[str, int],
        input_shapes: Mapping[str, Sequence[int]],
    ) -> None:
        self._model, self._axes, self._given = models[0], axes, given
        self._values = inputs_by_name(models)
        stated = {**input_shapes, **feed_shapes(given)}
        self._sizer = Sizer(models, axes, dims, stated)
        self._solved: dict[PreferredSizes, tuple[Shapes, Mapping[str, int]]] = {}
        self._roles: dict[str, Role] = {}

    @property
    def generates(self) -> bool:
        """Whether the user left any input to us."""
        return not self._given.keys() >= self._values.keys()

    def make(self, recipe: Recipe, rows: int | None) -> Feeds:
        """With `rows`, every batch axis has that size, and given arrays repeat their rows to fill it."""
        if recipe.preferred not in self._solved:
            self._solved[recipe.preferred] = self._sizer.solve(recipe.preferred)
        solved, dims = self._solved[recipe.preferred]
        shapes = {name: self._shape(name, solved, rows) for name in self._values}
        limit = _MOST_ELEMENTS if recipe.preferred.size <= _SMALL_SIZE else _MOST_ELEMENTS_GUESSED
        if sum(math.prod(max(size, 1) for size in shape) for shape in shapes.values()) > limit:
            raise FeedError("its inputs would be too large")
        lengths = (shape[axis] for name, shape in shapes.items() for axis in self._sequence_axes(name, len(shape)))
        sequence = min(lengths, default=1)
        return {name: self._array(name, shape, recipe, dims, sequence) for name, shape in shapes.items()}

    def _shape(self, name: str, solved: Shapes, rows: int | None) -> tuple[int, ...]:
        if name not in solved:
            tensor_dtype(self._values[name][0])
            raise FeedError(f"input {name!r} has no stated rank; give it with --input-shape or --inputs")
        if rows is None:
            return solved[name]
        axis = self._axes.get(name)
        return tuple(rows if index == axis else size for index, size in enumerate(solved[name]))

    def _sequence_axes(self, name: str, rank: int) -> list[int]:
        """The axes that an input of lengths may count along: the free ones, or else the first besides the batch."""
        others = [axis for axis in range(rank) if axis != self._axes.get(name)]
        free = [axis for axis in others if self._sizer.is_free(name, axis)]
        if free or rank < 2:
            return free
        return others[:1]

    def _array(
        self, name: str, shape: tuple[int, ...], recipe: Recipe, dims: Mapping[str, int], sequence: int
    ) -> NDArray[Any]:
        axis = self._axes.get(name)
        axis = axis if axis is not None and axis < len(shape) else None
        if name in self._given:
            array = self._given[name]
            return array if axis is None or not array.shape[axis] else array.take(range(shape[axis]), axis, mode="wrap")
        value = self._values[name][0]
        dtype, role = tensor_dtype(value), self._role(value)
        random = np.random.default_rng([zlib.crc32(name.encode("utf-8", "replace")), recipe.seed])
        request = ArrayRequest(dtype, shape, axis, role, _span(role, dims), sequence)
        return np.array(make_values(request, recipe.style, random), feed_dtype(value), order="C")

    def _role(self, value: Value) -> Role:
        if value.name not in self._roles:
            self._roles[value.name] = find_role(self._model, value, self._sizer.shape_of)
        return self._roles[value.name]


def _span(role: Role, dims: Mapping[str, int]) -> tuple[int, int] | None:
    """The least and the largest integer that is a valid index into every table."""
    ranges = [(offset, size) for offset, length in role.ranges if (size := size_at(length, dims))]
    if not ranges:
        return None
    low = max(0, *(-offset for offset, _ in ranges))
    return low, max(low, min(size - 1 - offset for offset, size in ranges))
