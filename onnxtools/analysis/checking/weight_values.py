"""`--weights`: NaN, Inf and values too large for float16, found while the weights stream by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.masks import is_deliberate
from onnxtools.analysis.checking.storage import DAMAGED_FIX, iter_named
from onnxtools.errors import WeightsError
from onnxtools.graph.constants import constant_tensor
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Wire
from onnxtools.model import Graph, Model, Tensor
from onnxtools.progress import Progress

# Small enough to stay in the processor's cache between the passes over it.
_CHUNK = 1 << 17
# The largest float16 is 65504, and numbers below this one still round to it.
_FLOAT16_LIMIT = 65520.0
# For 16-bit types, the bits of the smallest magnitude that needs a closer look. numpy is slow on the numbers.
_SUSPECT_BITS = {"float16": 0x7C00, "bfloat16": 0x4780}
_RETRAIN = "Check the checkpoint that the model came from, and any conversion to a narrower type."


@dataclass(slots=True)
class _Counts:
    """A tensor's elements that are NaN, infinite or too large for float16."""

    nans: int = 0
    positive_infs: int = 0
    negative_infs: int = 0
    overflows: int = 0
    largest: float = 0.0


def iter_faults(model: Model, progress: Progress | None, damaged: set[str]) -> Iterator[Fault]:
    """`damaged` holds the locations of the tensors that are already known to be unreadable."""
    absent = {file.location for file in model.external_files if file.status != "ok"}
    scopes = graph_index(model).scopes
    weights = [(scope, *named) for graph, scope in scopes.items() for named in _iter_floats(graph)]
    done, total = 0, sum(tensor.nbytes or 0 for *_, tensor in weights)

    def chunks(tensor: Tensor) -> Iterator[NDArray[Any]]:
        nonlocal done
        for chunk in _iter_stored(tensor):
            yield chunk
            done += chunk.nbytes
            if progress:
                progress("reading weights", min(done, total), total)

    for scope, name, tensor in weights:
        location = f"tensor {name!r}"
        try:
            counts = _count(chunks(tensor), tensor.dtype.name)
            yield from _judge(tensor, counts, location, scope.by_name.get(name))
        except WeightsError as error:
            if tensor.location in absent:
                message, fix = "values not checked: their weight file can't be read", "Mend the weight file."
                yield fault("not-checked", message, location, fix, "weights")
            elif location not in damaged:
                yield fault("damaged-tensor", error.cause, location, error.remedy or DAMAGED_FIX)


def _iter_floats(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in iter_named(graph):
        # Types of fewer than eight bits have only small, finite values.
        if tensor.dtype.kind in ("float", "complex") and tensor.dtype.bits not in (4, 6):
            yield name, tensor
    for node in graph.nodes:
        constant = constant_tensor(node)
        if constant and constant.dtype.kind == "float" and not any(each.tensors for each in node.attributes.values()):
            yield "".join(node.outputs[:1]), constant


def _iter_stored(tensor: Tensor) -> Iterator[NDArray[Any]]:
    for chunk in (tensor.sparse[0] if tensor.sparse else tensor).iter_chunks(_CHUNK):
        yield chunk.view(chunk.real.dtype) if tensor.dtype.kind == "complex" else chunk


def _count(chunks: Iterable[NDArray[Any]], dtype: str) -> _Counts:
    counts = _Counts()
    # Comparing or widening a signalling NaN sets numpy's "invalid" flag.
    with np.errstate(invalid="ignore"):
        for chunk in chunks:
            if dtype in _SUSPECT_BITS and (chunk.view(np.uint16) & 0x7FFF).max() < _SUSPECT_BITS[dtype]:
                continue
            numbers = chunk if chunk.itemsize >= 4 else chunk.astype(np.float32)
            # A NaN fails both comparisons.
            if numbers.min() > -_FLOAT16_LIMIT and numbers.max() < _FLOAT16_LIMIT:
                continue
            counts.nans += int(np.count_nonzero(np.isnan(numbers)))
            counts.positive_infs += int(np.count_nonzero(numbers == np.inf))
            counts.negative_infs += int(np.count_nonzero(numbers == -np.inf))
            large = numbers[np.isfinite(numbers) & (np.abs(numbers) >= _FLOAT16_LIMIT)]
            if large.size:
                counts.overflows += large.size
                counts.largest = max(counts.largest, float(large[np.abs(large).argmax()]), key=abs)
    return counts


def _judge(tensor: Tensor, counts: _Counts, location: str, wire: Wire | None) -> Iterator[Fault]:
    def share(count: int) -> str:
        if tensor.size == 1:
            return "the value is"
        return f"{count:,} of {tensor.size:,} values {'is' if count == 1 else 'are'}"

    if counts.nans:
        yield fault("nan-weight", f"{share(counts.nans)} NaN", location, _RETRAIN)
    if infs := counts.positive_infs + counts.negative_infs:
        plain = not counts.nans and _only_zeros_and_infs(tensor)
        sign = "Inf" if counts.positive_infs else "-Inf"
        if is_deliberate(wire, plain=plain, negative=not counts.positive_infs, rank=len(tensor.shape)):
            yield fault("inf-mask", f"{share(infs)} {sign}, used as a mask or a bound", location, "Nothing to do.")
        else:
            yield fault("inf-weight", f"{share(infs)} {sign}", location, _RETRAIN)
    # A tensor of scales in float8e8m0 is never converted.
    if counts.overflows and tensor.dtype.name != "float8e8m0":
        message = f"{share(counts.overflows)} too large for float16, reaching {counts.largest:.4g}"
        fix = "Before converting to float16, clamp it to 65504 or keep its nodes in float32."
        yield fault("float16-overflow", message, location, fix)


def _only_zeros_and_infs(tensor: Tensor) -> bool:
    widened = (chunk if chunk.itemsize >= 4 else chunk.astype(np.float32) for chunk in _iter_stored(tensor))
    return all((np.isinf(numbers) | (numbers == 0)).all() for numbers in widened)
