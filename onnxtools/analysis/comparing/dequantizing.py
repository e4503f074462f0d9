"""A weight's real values, as a stream of flat arrays of bounded size."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.analysis.comparing.contents import aligned
from onnxtools.analysis.comparing.quantization import Quantization
from onnxtools.arrays import regroup
from onnxtools.errors import WeightsError
from onnxtools.model import Tensor
from onnxtools.operators.registry import Codes

Array = NDArray[Any]
CHUNK = 1 << 17
BAND = 1 << 21
"""The elements that a transposition holds at a time."""

# The values of the 16 codes of bitsandbytes' two 4-bit types, for a block whose largest magnitude is 1.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004]
_NF4_ABOVE = [0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1]
_CODEBOOKS = {"fp4": np.array([*_FP4, *-_FP4], "f"), "nf4": np.array([*_NF4_BELOW, 0, *_NF4_ABOVE], "f")}


class LayoutError(Exception):
    """The scales or zero points don't fit the codes."""


@np.errstate(all="ignore")
def iter_values(tensor: Tensor, quantization: Quantization | None) -> Iterator[Array]:
    if quantization is None:
        return tensor.iter_chunks(CHUNK)
    if any(each.dtype.kind not in ("float", "int", "uint") for each in (tensor, *quantization.parts)):
        raise LayoutError
    if any(part.sparse for part in quantization.parts):
        raise LayoutError
    layout, scale = quantization.codes, _floats(quantization.scale)
    if quantization.decoded:
        shape = (1,) * (len(tensor.shape) - len(quantization.scale.shape)) + quantization.scale.shape
        return _broadcast(tensor, layout._replace(block_size=1), scale.reshape(shape))
    if quantization.input_scale:
        _require(quantization.input_scale.size == 1)
        scale = scale * _floats(quantization.input_scale)
    if layout.factor != 1:
        scale = scale * np.float32(layout.factor)
    if layout.broadcasts and not layout.block_size:
        shape = layout.shape or tensor.shape
        _require(-len(shape) <= layout.axis < len(shape))
        layout = layout._replace(block_size=max(shape[layout.axis], 1))
    if layout.broadcasts and tensor.dtype.kind == "float" and not quantization.zero_point:
        return _broadcast(tensor, layout, scale.reshape(quantization.scale.shape))
    if not layout.packing:
        zero_point = _floats(quantization.zero_point) if quantization.zero_point else np.zeros(1, "f")
        return _linear(tensor.iter_chunks(CHUNK), tensor.shape, layout, scale, zero_point)
    _require(tensor.dtype.name == "uint8" and layout.bits in (2, 4, 8) and layout.block_size > 0)
    if layout.packing == "nbits":
        return _nbits(tensor, layout, scale, quantization.zero_point)
    return _codebook(tensor, layout, scale)


def _require(condition: bool) -> None:
    if not condition:
        raise LayoutError


def _floats(tensor: Tensor) -> Array:
    return tensor.numpy().astype(np.float32, copy=False).ravel()


def _linear(
    chunks: Iterable[Array], shape: tuple[int, ...], layout: Codes, scale: Array, zero_point: Array
) -> Iterator[Array]:
    if scale.size == zero_point.size == 1:
        yield from ((codes.astype(np.float32) - zero_point) * scale for codes in chunks)
        return
    _require(-len(shape) <= layout.axis < len(shape) and layout.block_size >= 0)
    axis, block_size = layout.axis % len(shape), layout.block_size
    length, inner = shape[axis], math.prod(shape[axis + 1 :])
    blocks = -(-length // block_size) if block_size else 0
    count = math.prod(shape[:axis]) * blocks * inner if block_size else length
    _require(scale.size in (1, count) and zero_point.size in (1, count) and math.prod(shape) < 1 << 62)
    start = 0
    for codes in chunks:
        rest, within = np.divmod(np.arange(start, start + codes.size), inner)
        outer, along = np.divmod(rest, length)
        index = (outer * blocks + along // block_size) * inner + within if block_size else along
        start += codes.size
        # Clipping makes a single scale or zero point serve every index.
        yield (codes.astype(np.float32) - zero_point.take(index, mode="clip")) * scale.take(index, mode="clip")


def _broadcast(tensor: Tensor, layout: Codes, scale: Array) -> Iterator[Array]:
    """Codes in blocks, whose scales have their rank, and on any axis either one element or all."""
    shape = tensor.shape
    _require(scale.ndim == len(shape) and -len(shape) <= layout.axis < len(shape))
    _require(layout.block_size > 0 and tensor.size < 1 << 62)
    spans = [1] * len(shape)
    spans[layout.axis] = layout.block_size
    for length, span, count in zip(shape, spans, scale.shape, strict=True):
        _require(count in (1, -(-length // span)))
    start = 0
    for codes in tensor.iter_chunks(CHUNK):
        places = np.unravel_index(np.arange(start, start + codes.size), shape)
        blocks = [place // span % count for place, span, count in zip(places, spans, scale.shape, strict=True)]
        start += codes.size
        yield codes.astype(np.float32) * scale[tuple(blocks)]


def _unpack(packed: Array, bits: int) -> Array:
    """The first code is in the lowest bits."""
    return ((packed.reshape(-1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)).ravel()


def _nbits(tensor: Tensor, layout: Codes, scale: Array, stored_zero: Tensor | None) -> Iterator[Array]:
    """Blocks run along the last axis. Each row of codes, and of packed zero points, is padded at its end."""
    shape, bits = layout.shape or (0,), layout.bits
    rows, width = math.prod(shape[:-1]), shape[-1]
    _require(rows > 0 and width > 0 and tensor.size % rows == 0 and layout.axis in (-1, len(shape) - 1))
    padded, blocks = tensor.size // rows * 8 // bits, -(-width // layout.block_size)
    _require(padded >= width)
    if stored_zero is None:
        zero_point = np.array([1 << bits - 1], "f")
    elif stored_zero.dtype.kind == "float":
        zero_point = _floats(stored_zero)
    else:
        _require(stored_zero.dtype.name == "uint8" and stored_zero.size % rows == 0)
        zero_point = _unpack(stored_zero.numpy(), bits).reshape(rows, -1)[:, :blocks].ravel()
    codes = (_unpack(chunk, bits) for chunk in tensor.iter_chunks(max(CHUNK * bits // 8, 1)))
    return _linear(codes if padded == width else _trim(codes, padded, width), shape, layout, scale, zero_point)


def _trim(chunks: Iterable[Array], padded: int, width: int) -> Iterator[Array]:
    start = 0
    for chunk in chunks:
        yield chunk[np.arange(start, start + chunk.size) % padded < width]
        start += chunk.size


def _codebook(tensor: Tensor, layout: Codes, scale: Array) -> Iterator[Array]:
    """Blocks run on across rows, and the first code is in the highest bits."""
    size, block_size = math.prod(layout.shape or ()), layout.block_size
    _require(tensor.size == (size + 1) // 2 and scale.size == -(-size // block_size))
    start = 0
    for packed in tensor.iter_chunks(CHUNK // 2):
        codes = np.stack([packed >> 4, packed & 15], axis=1).ravel()[: size - start]
        yield _CODEBOOKS[layout.packing][codes] * scale[np.arange(start, start + codes.size) // block_size]
        start += codes.size


def transposed(chunks: Iterable[Array], rows: int, columns: int) -> Iterator[Array]:
    """The stream of a matrix's transpose. A large one goes through a temporary file, in bands of rows."""
    height, width = max(BAND // columns, 1), max(BAND // rows, 1)
    try:
        with tempfile.SpooledTemporaryFile(8 * BAND) as file:
            for band in regroup(chunks, height * columns):
                dtype = band.dtype
                file.write(band.reshape(-1, columns).T.tobytes())
            for left in range(0, columns, width):
                strip = np.empty((min(width, columns - left), rows), dtype)
                for top in range(0, rows, height):
                    count = min(height, rows - top)
                    file.seek((top * columns + left * count) * dtype.itemsize)
                    tile = np.frombuffer(file.read(len(strip) * count * dtype.itemsize), dtype)
                    strip[:, top : top + count] = tile.reshape(-1, count)
                yield strip.ravel()
    except OSError as error:
        raise WeightsError(f"can't write a temporary file: {error.strerror}. Set TMPDIR to another folder.") from error


def measure(one: Iterable[Array], other: Iterable[Array]) -> tuple[float, float]:
    """The largest and the relative error. A NaN or infinity that only one side has is an infinite error."""
    largest = error_norm = norm = 0.0
    with np.errstate(all="ignore"):
        for left, right in aligned(one, other):
            wide = np.complex128 if "c" in (left.dtype.kind, right.dtype.kind) else np.float64
            a, b = left.astype(wide), right.astype(wide)
            errors = np.abs(a - b)
            if left.dtype == right.dtype and left.dtype.kind in "iu":  # float64 drops the low bits of 64-bit integers.
                errors = (np.maximum(left, right).astype(np.uint64) - np.minimum(left, right).astype(np.uint64)) * 1.0
            if not np.isfinite(errors.max()):
                alike = (a == b) | (np.isnan(a) & np.isnan(b))
                errors = np.where(alike, 0, np.where(np.isnan(errors), np.inf, errors))
                a = a[np.isfinite(a)]
            largest = max(largest, float(errors.max()))
            error_norm, norm = math.hypot(error_norm, _norm(errors)), math.hypot(norm, _norm(np.abs(a)))
    if not error_norm:
        return 0.0, 0.0
    return largest, error_norm / norm if norm and math.isfinite(error_norm) else math.inf


def _norm(magnitudes: Array) -> float:
    """Scaled, since squares can overflow or vanish."""
    largest = float(magnitudes.max(initial=0))
    return largest * math.sqrt(np.square(magnitudes / largest).sum()) if 0 < largest < math.inf else largest
