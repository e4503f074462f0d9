"""A tensor as a NumPy .npy file."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from onnxtools.arrays import standard_dtype
from onnxtools.model import Tensor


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
