"""The arrays that a session is fed, by input name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model, Value

Feeds = dict[str, NDArray[Any]]


class FeedError(Exception):
    """The model has an input that can't be fed."""


def for_model(model: Model, feeds: Feeds) -> Feeds:
    """The inputs that this model takes, in its own element types."""
    return {value.name: feeds[value.name].astype(feed_dtype(value), copy=False) for value in model.graph.inputs}


def feed_shapes(feeds: Mapping[str, NDArray[Any]]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feeds.items()}


def check_sizes(model: Model, given: Feeds, batch_axes: Mapping[str, int], source: str | None = None) -> None:
    """The given arrays must have the model's fixed sizes, except on `batch_axes`. `source` names their sample."""
    for value in model.graph.inputs:
        shape = value.type.shape if value.type else None
        if shape is None or value.name not in given:
            continue
        found = given[value.name].shape
        for axis, (dim, size) in enumerate(zip(shape, found, strict=False)):
            if isinstance(dim, int) and dim != size and axis != batch_axes.get(value.name):
                takes = ", ".join("?" if dim is None else str(dim) for dim in shape)
                array = f"the array for {value.name!r}" + (f" in {source}" if source else "")
                raise OnnxToolsError(f"{model.path}: {array} is {list(found)}, but it takes [{takes}].")


def tensor_dtype(value: Value) -> DType:
    if value.type is None or value.type.kind != "tensor" or value.type.dtype is None:
        raise FeedError(f"input {value.name!r} is not a tensor")
    if value.type.dtype.kind == "unknown":
        raise FeedError(f"input {value.name!r} has an unknown element type")
    return value.type.dtype


def feed_dtype(value: Value) -> np.dtype[Any]:
    dtype = tensor_dtype(value)
    return np.dtype(object) if dtype.kind == "string" else np.dtype(numpy_dtype(dtype))
