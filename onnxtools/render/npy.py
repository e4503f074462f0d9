"""A tensor as a NumPy .npy file."""

from __future__ import annotations

from typing import Any, BinaryIO

import numpy as np

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.model import Tensor


def standard_dtype(dtype: DType) -> np.dtype[Any]:
    """The type itself if plain numpy has it, or else the narrowest usual type that holds all its values."""
    exact = numpy_dtype(dtype)
    if exact.type.__module__ == "numpy":
        return exact
    return np.dtype({"int": "<i1", "uint": "<u1"}.get(dtype.kind, "<f4"))


def write_npy(tensor: Tensor, file: BinaryIO) -> None:
    """Write in chunks. Strings become fixed-width text, so that the file loads without pickle."""
    dtype = standard_dtype(tensor.dtype)
    elements = 1 << 20
    if tensor.dtype.kind == "string":
        width = max((len(text) for chunk in tensor.iter_chunks() for text in chunk), default=0) or 1
        dtype, elements = np.dtype(f"<U{width}"), max(elements // width, 1)
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tensor.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for chunk in tensor.iter_chunks(elements):
        file.write(chunk.astype(dtype, copy=False).tobytes())
