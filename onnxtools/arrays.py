"""Tensor bytes to numpy arrays, and back. Import this on use: it brings numpy in."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.dtypes import BY_NAME, DType
from onnxtools.errors import WeightsError

_ML_DTYPES = {
    "bfloat16": "bfloat16",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
    "uint4": "uint4",
    "int4": "int4",
    "uint2": "uint2",
    "int2": "int2",
}
_OUR_NAMES = {theirs: ours for ours, theirs in _ML_DTYPES.items()}
MAX_DENSE_ELEMENTS = 1 << 32
"""A sparse tensor of a few bytes can claim any dense size."""


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.kind == "unknown":
        raise WeightsError(f"element type {dtype.number} is not one that this release of onnxtools can decode.")
    if dtype.name in _ML_DTYPES:
        import ml_dtypes

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES[dtype.name]))
        return found
    return np.dtype(object) if dtype.kind == "string" else np.dtype(dtype.name).newbyteorder("<")


def standard_dtype(dtype: DType) -> np.dtype[Any]:
    """The type itself if plain numpy has it, or else the narrowest usual type that holds all its values."""
    exact = numpy_dtype(dtype)
    if exact.type.__module__ == "numpy":
        return exact
    return np.dtype({"int": "<i1", "uint": "<u1"}.get(dtype.kind, "<f4"))


def standard_array(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(standard_dtype(element_type(array.dtype)), copy=False)


def element_type(dtype: np.dtype[Any]) -> DType:
    """The reverse of `numpy_dtype`."""
    if dtype.kind in "OUS":
        return BY_NAME["string"]
    return BY_NAME[_OUR_NAMES.get(dtype.name, dtype.name)]


def encode(array: NDArray[Any]) -> bytes:
    """An array of numbers as `raw_data`."""
    dtype = element_type(array.dtype)
    assert dtype.bits is not None
    if dtype.bits < 8:
        return _pack(array.ravel().view(np.uint8), dtype.bits)
    return array.astype(numpy_dtype(dtype), copy=False).tobytes()


def decode(name: str, pieces: Iterable[bytes], dtype: DType, size: int, elements: int) -> Iterator[NDArray[Any]]:
    """Turn `raw_data` pieces of any size into flat arrays of `elements` each."""
    if dtype.kind == "unknown":
        raise WeightsError(f"tensor {name!r} has element type {dtype.number}, which this release can't decode.")
    target = numpy_dtype(dtype)
    flat: Iterator[NDArray[Any]]
    if dtype.bits is None:
        flat = (np.array([piece.decode("utf-8", "backslashreplace")], target) for piece in pieces)
    elif dtype.bits < 8:
        flat = _unpack(pieces, dtype.bits, size, target)
    else:
        flat = (block.view(target) for block in whole_groups(pieces, target.itemsize))
    return regroup(flat, elements)


def join(name: str, chunks: Iterable[NDArray[Any]], dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    # The shape is not trusted with an allocation until that many elements have been read.
    parts = list(chunks) or [np.empty(0, numpy_dtype(dtype))]
    try:
        return np.concatenate(parts).reshape(shape)
    except ValueError as error:
        raise WeightsError(f"tensor {name!r} does not fit a numpy array: {error}.") from error


def densify(
    name: str, values: NDArray[Any], indices: NDArray[Any], shape: tuple[int, ...], elements: int
) -> Iterator[NDArray[Any]]:
    """The chunks of a sparse tensor, whose indices are linear, or one row of coordinates for each value."""
    size = math.prod(shape)
    if size > MAX_DENSE_ELEMENTS:
        raise WeightsError(f"sparse tensor {name!r} has {size:,} elements; the limit is {MAX_DENSE_ELEMENTS:,}.")
    try:
        linear = indices.astype(np.int64, casting="same_kind")
        if linear.ndim == 2:
            linear = np.asarray(np.ravel_multi_index(tuple(linear.T), shape))
        if linear.shape != values.shape or values.ndim != 1 or ((linear < 0) | (linear >= size)).any():
            raise ValueError("out of range")
    except (TypeError, ValueError) as error:
        raise WeightsError(f"the indices of sparse tensor {name!r} don't fit its values and shape.") from error
    order = np.argsort(linear, kind="stable")
    linear, values = linear[order], values[order]
    for start in range(0, size, elements):
        chunk = np.full(min(elements, size - start), "" if values.dtype == object else 0, values.dtype)
        first, last = np.searchsorted(linear, [start, start + chunk.size])
        chunk[linear[first:last] - start] = values[first:last]
        yield chunk


def pack_integers(batches: Iterable[Any], dtype: DType) -> Iterator[bytes]:
    """Turn the entries of `int32_data`, `int64_data` or `uint64_data` into `raw_data`.

    An entry holds one element's bits, or one packed byte of a 2- or 4-bit type.
    """
    assert dtype.bits is not None
    wide = np.uint64 if dtype.name in ("uint32", "uint64") else np.int64
    entries = (np.array(batch, wide).astype(f"<u{max(dtype.bits // 8, 1)}") for batch in batches)
    if dtype.bits != 6:
        yield from (entry.tobytes() for entry in entries)
        return
    for codes in regroup(entries, 1 << 18):
        yield _pack(codes, dtype.bits)


def _pack(codes: NDArray[np.uint8], bits: int) -> bytes:
    """The low bits of each code, as the stream that `_unpack` reads."""
    stream = np.empty((codes.size, bits), np.uint8)
    for bit in range(bits):
        stream[:, bit] = (codes >> bit) & 1
    return np.packbits(stream, bitorder="little").tobytes()


def whole_groups(pieces: Iterable[bytes], group: int, *, pad: bool = False) -> Iterator[NDArray[np.uint8]]:
    """The same bytes, cut only at multiples of `group`. `pad` fills a last partial group with zeros."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        whole = len(data) - len(data) % group
        rest = data[whole:]
        yield np.frombuffer(data, np.uint8, whole)
    if rest and pad:
        yield np.frombuffer(rest.ljust(group, b"\0"), np.uint8)


def _unpack(pieces: Iterable[bytes], bits: int, size: int, target: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Packed types are a bit stream with the first element in the lowest bits."""
    group = 3 if bits == 6 else 1
    for block in whole_groups(pieces, group, pad=True):
        words: NDArray[Any] = block
        if group == 3:
            low, middle, high = block.reshape(-1, 3).astype(np.uint32).T
            words = low | middle << 8 | high << 16
        codes = np.empty((words.size, group * 8 // bits), np.uint8)
        for index in range(codes.shape[1]):
            codes[:, index] = (words >> index * bits) & ((1 << bits) - 1)
        wanted = codes.ravel()[:size]
        size -= wanted.size
        yield wanted.view(target)


def regroup(arrays: Iterable[NDArray[Any]], elements: int) -> Iterator[NDArray[Any]]:
    held: list[NDArray[Any]] = []
    room = elements
    for array in arrays:
        while array.size >= room:
            yield np.concatenate([*held, array[:room]]) if held else array[:room]
            array, held, room = array[room:], [], elements
        if array.size:
            held.append(array)
            room -= array.size
    if held:
        yield np.concatenate(held) if len(held) > 1 else held[0]
