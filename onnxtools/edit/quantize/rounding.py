"""The forms in which a weight can be stored, and rounding it to int8.

With the Hessian of a product's inputs, the elements of a channel are rounded in turn, and each makes up for the errors
of those before it as far as their inputs are correlated. That is GPTQ (Frantar et al., arXiv:2210.17323), in the form
that needs only one Cholesky factorization (LDLQ; Chee et al., arXiv:2307.13304).
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.edit.quantize.weights import Weight

Array = NDArray[Any]

_LARGEST_CODE = 127
_LARGEST_HALF = float(np.finfo(np.float16).max)
_BLOCK_SIZES = range(32, 7, -1)
_NODE_BYTES = 30
_COLUMNS_AT_ONCE = 64


class Form(StrEnum):
    """From the coarsest to the finest."""

    DYNAMIC = "uint8-dynamic"
    """The weight of a MatMulInteger, whose other input is quantized at each run."""
    CHANNELS = "int8"
    BLOCKS = "int8-blocks"
    HALF = "float16"
    ORIGINAL = "original"


@dataclass(frozen=True, slots=True)
class Rounded:
    """The values are `(codes - zero_points) * scales`, with broadcasting."""

    codes: Array
    scales: Array
    zero_points: Array | None = None

    def values(self) -> Array:
        values = self.codes.astype(np.float32)
        if self.zero_points is not None:
            values -= self.zero_points
        values *= self.scales
        return values


def rounded_shapes(weight: Weight, form: Form) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of the codes and of the scales, for one of the two int8 forms."""
    shape = weight.tensor.shape
    if form is Form.CHANNELS:
        return shape, tuple(1 if axis in weight.shared_axes else size for axis, size in enumerate(shape))
    outer, length, inner = weight.layout
    block = _block_size(length)
    return (outer, length // block, block, inner), (outer, length // block, 1, inner)


def _block_size(length: int) -> int:
    return next((size for size in _BLOCK_SIZES if length % size == 0), length)


def stored_bytes(weight: Weight, form: Form) -> int:
    """About what a weight takes in a form, with the nodes that decode it."""
    size, (_, length, _) = weight.tensor.size, weight.layout
    node = _NODE_BYTES + 3 * len(weight.name)
    if form is Form.ORIGINAL:
        return weight.tensor.nbytes or 0
    if form is Form.HALF:
        return 2 * size + node
    if form is Form.BLOCKS:
        return size + 4 * size // _block_size(length) + 4 * node
    return size + 4 * size // length + 2 * node


def possible_forms(weight: Weight) -> list[Form]:
    """From the coarsest to the original. Each is smaller than the next."""
    forms = [Form.ORIGINAL]
    for form in _harmless_forms(weight):
        if stored_bytes(weight, form) < stored_bytes(weight, forms[0]):
            forms.insert(0, form)
    return forms


def _harmless_forms(weight: Weight) -> list[Form]:
    """Whole numbers are a mask or a table of ids, not learned. Samples may not show that one of them changed."""
    is_whole = is_exact_as_half = is_finite = True
    largest = 0.0
    for chunk in weight.tensor.iter_chunks():
        finite = np.isfinite(chunk)
        is_finite = is_finite and bool(finite.all())
        largest = max(largest, float(np.abs(chunk).max(where=finite, initial=0)))
        is_whole = is_whole and np.array_equal(chunk, np.rint(chunk))
        if is_whole and largest <= _LARGEST_HALF:
            is_exact_as_half = is_exact_as_half and np.array_equal(chunk, chunk.astype(np.float16))
    halves = [Form.HALF] if largest <= _LARGEST_HALF and (is_exact_as_half or not is_whole) else []
    if is_whole or not is_finite or weight.is_vector:
        return halves
    _, length, _ = weight.layout
    blocks = [Form.BLOCKS] if _block_size(length) < length else []
    return [*halves, *blocks, Form.CHANNELS]


def round_weight(weight: Weight, form: Form, hessian: Array | None) -> Rounded:
    """`hessian` is `[groups, length, length]`, for a weight with one axis of channels."""
    outer, length, inner = weight.layout
    block = length if form is Form.CHANNELS else _block_size(length)
    values = weight.tensor.numpy().astype(np.float32, copy=False).reshape(outer, -1, block, inner)
    # Neither this nor the division below makes a second copy of a weight that may take gigabytes.
    scales = np.maximum(values.max(2, keepdims=True), -values.min(2, keepdims=True)) / np.float32(_LARGEST_CODE)
    scales[scales < np.finfo(np.float32).tiny] = 1
    if hessian is None:
        values = np.require(values, requirements="W")
        codes = np.rint(np.divide(values, scales, out=values), out=values)
    else:
        steps = np.broadcast_to(scales, values.shape)
        by_channel = (each.reshape(outer, length, inner).swapaxes(1, 2) for each in (values, steps))
        matrices, steps = (each.reshape(len(hessian), -1, length) for each in by_channel)
        codes = _round_in_turn(matrices, steps, hessian).reshape(outer, inner, length).swapaxes(1, 2)
    codes_shape, scales_shape = rounded_shapes(weight, form)
    return Rounded(codes.astype(np.int8).reshape(codes_shape), scales.reshape(scales_shape))


def _round_in_turn(values: Array, steps: Array, hessian: Array) -> Array:
    """`values` and `steps` are `[groups, channels, length]`. The elements with the largest inputs go first."""
    order = np.argsort(-np.einsum("gii->i", hessian))
    backwards = order[::-1]
    lower = np.linalg.cholesky(hessian[:, backwards][:, :, backwards].astype(np.float64))
    lower /= np.einsum("gii->gi", lower)[:, None, :].copy()
    # feedback[g, k, j] is the share of element j's error that element k takes on.
    feedback = np.ascontiguousarray(lower[:, ::-1, ::-1].swapaxes(1, 2), np.float32)
    values, steps = (np.ascontiguousarray(each.swapaxes(1, 2)[:, order]) for each in (values, steps))
    codes, errors = np.empty_like(values), np.empty_like(values)
    for start in range(0, len(order), _COLUMNS_AT_ONCE):
        stop = min(start + _COLUMNS_AT_ONCE, len(order))
        wanted = values[:, start:stop] + feedback[:, start:stop, :start] @ errors[:, :start]
        for k in range(start, stop):
            recent = np.einsum("gj,gjc->gc", feedback[:, k, start:k], errors[:, start:k])
            codes[:, k] = np.rint((wanted[:, k - start] + recent) / steps[:, k]).clip(-_LARGEST_CODE, _LARGEST_CODE)
            errors[:, k] = values[:, k] - codes[:, k] * steps[:, k]
    return codes[:, np.argsort(order)].swapaxes(1, 2)
