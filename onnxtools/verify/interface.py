"""How the inputs and outputs of a result relate to those of its original: by name, element type and order of axes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.model import Model, Value
from onnxtools.runtime.feeds import Feeds

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class End:
    """What an input or output of the original has become in the result."""

    name: str
    dtype: DType | None = None
    """The new element type, if it changed."""
    perm: tuple[int, ...] | None = None
    """The result's tensor is the original's under a Transpose with this `perm`."""

    def then(self, later: "End") -> "End":
        perm = self.perm or later.perm
        if self.perm and later.perm:
            perm = tuple(self.perm[axis] for axis in later.perm)
        return End(later.name, later.dtype or self.dtype, perm)


@dataclass(frozen=True, slots=True)
class Interface:
    """The ends that changed, by their names in the original."""

    inputs: Mapping[str, End] = field(default_factory=dict)
    outputs: Mapping[str, End] = field(default_factory=dict)

    @classmethod
    def of_names(cls, renamed: Mapping[str, str] | None) -> Self:
        ends = {old: End(new) for old, new in (renamed or {}).items()}
        return cls(ends, ends)

    def then(self, later: "Interface") -> "Interface":
        """This change, followed by another that speaks of this one's result."""
        return Interface(_compose(self.inputs, later.inputs), _compose(self.outputs, later.outputs))

    def result_feeds(self, feeds: Feeds) -> Feeds:
        """The original's feeds as the result takes them. A session casts them to its own types."""
        moved = dict(feeds)
        for name, end in self.inputs.items():
            if end.perm and name in feeds:
                moved[name] = np.ascontiguousarray(feeds[name].transpose(end.perm))
        return _renamed(moved, {name: end.name for name, end in self.inputs.items()})

    def original_outputs(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The result's outputs under the original's names, and in its order of axes."""
        moved = _renamed(outputs, _original_names(self.outputs))
        for name, end in self.outputs.items():
            if end.perm and name in moved and moved[name].ndim == len(end.perm):
                moved[name] = moved[name].transpose(np.argsort(end.perm))
        return moved

    def expected_outputs(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The original's outputs, rounded as a Cast to the new type does. A value out of its range stays, to differ."""
        expected = dict(outputs)
        for name, end in self.outputs.items():
            if end.dtype and name in expected:
                expected[name] = _rounded(expected[name], end.dtype)
        return expected

    def by_original_names(self, values: Mapping[str, T], original: Model) -> dict[str, T]:
        """For what the user gave under either model's input names. The original's come first."""
        taken = {value.name for value in original.graph.inputs}
        names = {new: old for new, old in _original_names(self.inputs).items() if new not in taken}
        return _renamed(values, names)

    def with_original_inputs(self, result: Model) -> Model:
        """A stand-in for the result that has only its inputs, named and laid out as in the original."""
        if not self.inputs:
            return result
        names = _original_names(self.inputs)
        inputs = []
        for value in result.graph.inputs:
            name = names.get(value.name)
            inputs.append(value if name is None else _as_in_original(value, name, self.inputs[name]))
        return replace(result, graph=replace(result.graph, declared_inputs=tuple(inputs), nodes=(), initializers=()))


def _compose(first: Mapping[str, End], second: Mapping[str, End]) -> dict[str, End]:
    between = {end.name for end in first.values()}
    composed = {name: end for name, end in second.items() if name not in between}
    for name, end in first.items():
        composed[name] = end.then(second.get(end.name, End(end.name)))
    return composed


def _original_names(ends: Mapping[str, End]) -> dict[str, str]:
    return {end.name: name for name, end in ends.items()}


def _renamed(values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    """A renamed value wins over one that has that name already."""
    result: dict[str, T] = {}
    for name, value in values.items():
        if name in names:
            result[names[name]] = value
        else:
            result.setdefault(name, value)
    return result


def _as_in_original(value: Value, name: str, end: End) -> Value:
    if end.perm and value.type and value.type.shape:
        shape = tuple(value.type.shape[axis] for axis in np.argsort(end.perm))
        value = replace(value, type=replace(value.type, shape=shape))
    return replace(value, name=name)


def _rounded(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtype.kind == "bool":
        return array.astype(numpy_dtype(dtype))
    if dtype.kind in ("int", "uint") and array.dtype.kind == "f":
        return np.asarray(np.trunc(array))
    return array
