"""Values in a form that passes between two processes. It runs on both sides: see `child.py` for what it may import.

A pickled array doesn't load in another major version of numpy, so arrays travel as their bytes.
"""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable


class Array(NamedTuple):
    """A tensor of a type that numpy has."""

    dtype: str
    shape: tuple[int, ...]
    data: Any
    """A buffer, or a list of strings."""


class RawTensor(NamedTuple):
    """A tensor of a type that numpy lacks, such as bfloat16 or int4, as ONNX stores it."""

    element_type: int
    shape: tuple[int, ...]
    raw_data: bytes


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each tensor of a value, which may be a sequence, a map or an empty optional."""
    if isinstance(value, list):
        return [map_tensors(function, each) for each in value]
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    if value is None or type(value) in (str, int, float):
        return value
    return function(value)


def pack(array: Any) -> Array:
    if array.dtype.kind in "OUS":
        return Array("O", array.shape, array.ravel().tolist())
    flat = array.ravel().astype(array.dtype.newbyteorder("="), copy=False)
    # A buffer that can be written to arrives as one too.
    flat = np.require(flat, requirements="W")
    return Array(flat.dtype.name, array.shape, pickle.PickleBuffer(flat.view(np.uint8)))


def unpack(array: Array) -> Any:
    if array.dtype == "O":
        return np.array(array.data, object).reshape(array.shape)
    return np.frombuffer(array.data, array.dtype).reshape(array.shape)
