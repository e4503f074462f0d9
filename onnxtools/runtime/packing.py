"""Feeds to the form in which they travel, and outputs back. Only this side has ml_dtypes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxtools import arrays, dtypes
from onnxtools.runtime import transport
from onnxtools.runtime.transport import Array, RawTensor


def pack_feeds(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: transport.map_tensors(_pack, value) for name, value in feeds.items()}


def unpack_outputs(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: transport.map_tensors(_unpack, value) for name, value in outputs.items()}


def _pack(tensor: Any) -> Array | RawTensor:
    array = np.asarray(tensor)
    if array.dtype.type.__module__ != "numpy":
        return RawTensor(arrays.element_type(array.dtype).number, array.shape, arrays.encode(array))
    return transport.pack(array)


def _unpack(tensor: Array | RawTensor) -> Any:
    if isinstance(tensor, Array):
        return transport.unpack(tensor)
    dtype, size = dtypes.from_number(tensor.element_type), math.prod(tensor.shape)
    chunks = arrays.decode("an output", [tensor.raw_data], dtype, size, max(size, 1))
    return arrays.join("an output", chunks, dtype, tensor.shape)
