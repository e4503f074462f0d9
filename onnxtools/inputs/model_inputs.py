"""What the models' inputs take, and the user's arrays made to fit that."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.dtypes import DType
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.casting import exact_cast
from onnxtools.model import Dim, Model, Value
from onnxtools.runtime.feeds import FeedError, Feeds, tensor_dtype
from onnxtools.spelling import nearest_hint
from onnxtools.wording import listing

_LISTED = 8


def inputs_by_name(models: Sequence[Model]) -> dict[str, list[Value]]:
    values: dict[str, list[Value]] = {}
    for model in models:
        for value in model.graph.inputs:
            values.setdefault(value.name, []).append(value)
    return values


class ModelInputs:
    """The inputs of one model, or of several that run on the same samples. The first that has an input decides."""

    def __init__(
        self, models: Sequence[Model], dims: Mapping[str, int], input_shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self.models, self.dims, self.input_shapes = models, dims, input_shapes
        self.values = inputs_by_name(models)

    def dtype(self, name: str) -> DType | None:
        """None unless the input is a tensor."""
        declared = self.values[name][0].type
        return declared.dtype if declared and declared.kind == "tensor" else None

    def kind(self, name: str) -> str:
        dtype = self.dtype(name)
        return dtype.kind if dtype else "unknown"

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        """With each size that the user or one of the models fixes. None if the rank is unknown."""
        if name in self.input_shapes:
            return tuple(self.input_shapes[name])
        stated = [value.type.shape for value in self.values[name] if value.type and value.type.shape is not None]
        if not stated:
            return None
        alike = [shape for shape in stated if len(shape) == len(stated[0])]
        return tuple(self._size(dims) for dims in zip(*alike, strict=True))

    def _size(self, dims: Sequence[Dim]) -> Dim:
        for dim in dims:
            if isinstance(dim, int):
                return dim
            if dim is not None and dim in self.dims:
                return self.dims[dim]
        return dims[0]

    def feeds(self, source: str, arrays: Mapping[str, Any]) -> Feeds:
        """The arrays in the inputs' types. Fixed sizes are checked later, since an edit may change the batch."""
        self.check_names(source, arrays)
        try:
            return {name: self._feed(name, array) for name, array in arrays.items()}
        except FeedError as error:
            raise OnnxToolsError(f"{source}: {error}.") from error

    def check_names(self, source: str, names: Collection[str]) -> None:
        for name in names:
            if name not in self.values:
                raise OnnxToolsError(f"{source}: the model has no input {name!r}. {self.advice(name)}")

    def advice(self, wrong_name: str = "") -> str:
        """What the model does take."""
        hint = nearest_hint(wrong_name, self.values) if wrong_name and len(self.values) > _LISTED else ""
        return f"It takes {listing(self.values, _LISTED) or 'none'}.{hint}"

    def _feed(self, name: str, given: Any) -> NDArray[Any]:
        first, *others = self.values[name]
        array = exact_cast(name, given, tensor_dtype(first))
        for other in others:
            exact_cast(name, array, tensor_dtype(other))
        shape = first.type.shape if first.type else None
        if shape is not None and array.ndim != len(shape):
            raise FeedError(f"{name!r} has {array.ndim} axes, but the model takes {len(shape)}")
        return array

    def with_implied_axes(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """For values written as text: a single one gets the input's rank, and an empty list the axes it can't show."""
        arrays = dict(written)
        sizes: dict[Dim, int] = {}
        for name, array in written.items():
            if array.size:
                sizes.update(zip(self.shape(name) or (), array.shape, strict=False))
        for name, array in written.items():
            shape = self.shape(name) or ()
            if array.ndim == 0 and all(dim == 1 or not isinstance(dim, int) for dim in shape):
                arrays[name] = array.reshape([1] * len(shape))
            elif not array.size and array.ndim < len(shape):
                arrays[name] = np.empty(_empty_shape(array.shape[:-1], shape, sizes))
        return arrays

    def only_fit(self, source: str, array: NDArray[Any], names: Sequence[str]) -> str:
        """The one of `names` that takes an array which came without a name."""
        fitting = [name for name in names if self._fits(name, array)]
        if len(fitting) == 1 or len(names) == 1:
            return (fitting or names)[0]
        if fitting:
            raise OnnxToolsError(f"{source} fits the inputs {listing(fitting)}. Name one, as in {fitting[0]}={source}.")
        raise OnnxToolsError(
            f"{source} is {array.dtype} {list(array.shape)}, which fits no open input of the model. {self.advice()}"
        )

    def _fits(self, name: str, array: NDArray[Any]) -> bool:
        try:
            self._feed(name, array)
        except FeedError:
            return False
        pairs = zip(self.shape(name) or (), array.shape, strict=False)
        return all(dim == size for dim, size in pairs if isinstance(dim, int))


def _empty_shape(leading: tuple[int, ...], shape: tuple[Dim, ...], sizes: Mapping[Dim, int]) -> list[int]:
    """The last free axis is the empty one, as in a cache of [batch, heads, past, 64]."""
    rest = shape[len(leading) :]
    lengths = [dim if isinstance(dim, int) else sizes.get(dim, 1) if dim else 1 for dim in rest]
    free = [axis for axis, dim in enumerate(rest) if not isinstance(dim, int)]
    if 0 not in lengths:
        lengths[free[-1] if free else 0] = 0
    return [*leading, *lengths]
