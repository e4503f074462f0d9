"""The user's values in an input's element type. Rounding is allowed, but no value may become another one."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.runtime.feeds import FeedError


def exact_cast(name: str, given: Any, dtype: DType) -> NDArray[Any]:
    """Raises `FeedError`, with the input's name and the first value that the type can't hold."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"{name!r} is not an array ({error})") from error
    target = numpy_dtype(dtype)
    if not array.size:
        return np.empty(array.shape, target)
    if dtype.kind == "string":
        return _as_text(name, array)
    if array.dtype == target:
        return np.asarray(array, order="C")
    if array.dtype.type is np.void:
        return _from_raw_bytes(name, array, dtype)
    if array.dtype.type.__module__ == "ml_dtypes":
        array = array.astype(np.float64)
    if array.dtype == object:
        allowed = numbers.Complex if dtype.kind == "complex" else numbers.Real
        for item in array.flat:
            if not isinstance(item, allowed | np.bool_):
                raise _refusal(name, item, dtype)
    elif array.dtype.kind not in ("biufc" if dtype.kind == "complex" else "biuf"):
        found = "text" if array.dtype.kind in "US" else array.dtype
        raise FeedError(f"{name!r} is {found}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        if dtype.kind in ("float", "complex"):
            return _as_floats(name, array, dtype)
        return _as_integers(name, array, dtype)


def _as_text(name: str, array: NDArray[Any]) -> NDArray[Any]:
    texts = np.empty(array.size, object)
    for index, item in enumerate(array.ravel().tolist()):
        if not isinstance(item, str | bytes):
            raise FeedError(f"{name!r} holds {item!r}, but the model takes strings")
        try:
            texts[index] = (item if isinstance(item, bytes) else item.encode()).decode()
        except UnicodeError as error:
            raise FeedError(f"{name!r} holds {item[:40]!r}, which is not UTF-8 text") from error
    return texts.reshape(array.shape)


def _from_raw_bytes(name: str, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """numpy saves bfloat16 and the other narrow types as bytes without a type."""
    target = numpy_dtype(dtype)
    if target.type.__module__ == "ml_dtypes" and target.itemsize == array.itemsize and not array.dtype.names:
        return np.asarray(array, order="C").view(target)
    raise FeedError(
        f"{name!r} is raw bytes ({array.dtype}), which is how numpy saves bfloat16 and float8, "
        f"but the model takes {dtype}. Convert the array before you save it"
    )


def _as_floats(name: str, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if array.dtype == object:
        try:
            array = array.astype(complex if dtype.kind == "complex" else float)
        except OverflowError:
            raise _refusal(name, max(array.flat, key=abs), dtype) from None
    cast = array.astype(numpy_dtype(dtype), order="C")
    overflows = np.isfinite(array) & ~np.isfinite(cast)
    if overflows.any():
        raise _refusal(name, array[overflows][0], dtype)
    return cast


def _as_integers(name: str, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    bits = 1 if dtype.kind == "bool" else dtype.bits or 0
    least = -(1 << bits - 1) if dtype.kind == "int" else 0
    # Python's numbers compare exactly, where numpy would round the largest int64 to a float.
    for item in (array.min(), array.max()):
        number = item.item() if isinstance(item, np.generic) else item
        if not least <= number < least + (1 << bits):
            raise _refusal(name, number, dtype)
    if array.dtype.kind in "fO":
        fractions = np.asarray(array % 1 != 0)
        if fractions.any():
            raise _refusal(name, array[fractions][0], dtype)
    wide = np.uint64 if dtype.kind == "uint" else np.int64
    return array.astype(wide).astype(numpy_dtype(dtype), order="C")


def _refusal(name: str, item: Any, dtype: DType) -> FeedError:
    shown = repr(item.item() if isinstance(item, np.generic) else item)
    kind = "text" if isinstance(item, str) else "value"
    return FeedError(f"{name!r} has the {kind} {shown[:40]}, which its type, {dtype}, can't hold")
