"""An output's range and values, and its top classes if it looks like class scores."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.analysis.running.results import ClassScore, OutputSummary, TopClasses
from onnxtools.arrays import element_type, standard_array
from onnxtools.model import ValueType

_FEW_VALUES = 16
_TOP = 5
_ROWS = 4
_SCORES = re.compile(r"logit|score|prob|softmax|class", re.IGNORECASE)
_NO_SCORES = re.compile(r"embed|hidden|pool|feature|state|box|audio|wave|present|mask", re.IGNORECASE)


def summarize(name: str, value: Any, declared: ValueType | None, labels: Sequence[str]) -> OutputSummary:
    """`declared` is None for an inner value."""
    if value is None:
        return OutputSummary(name, "optional", None)
    if isinstance(value, np.ndarray):
        return _of_tensor(name, value, declared, labels)
    if table := as_table(value):
        return _of_maps(name, value, *table, declared, labels)
    items = tuple(summarize(f"{name}[{index}]", item, None, ()) for index, item in enumerate(value[:_ROWS]))
    tensors = [standard_array(item).ravel() for item in value if isinstance(item, np.ndarray)]
    summary = OutputSummary(name, f"sequence<{items[0].dtype}>" if items else "sequence", (len(value),), items=items)
    return _with_range(summary, np.concatenate(tensors)) if tensors else summary


def as_table(value: Any) -> tuple[list[Any], NDArray[Any]] | None:
    """The keys and values of a map, or of a sequence of maps with the same keys, as ZipMap gives."""
    if isinstance(value, dict):
        return list(value), np.array(list(value.values()))
    if not value or not all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        return None
    keys = list(value[0])
    return keys, np.array([[row[key] for key in keys] for row in value])


def count_classes(value: Any) -> int | None:
    """How many labels an output would need. None if it has no axis for classes."""
    if isinstance(value, np.ndarray):
        return _with_classes_last(value).shape[-1] if value.ndim else None
    table = as_table(value)
    return len(table[0]) if table else None


def _with_classes_last(array: NDArray[Any]) -> NDArray[Any]:
    """A classifier that ends in a convolution gives [N, classes, 1, 1]."""
    return array[..., 0, 0] if array.shape[2:] == (1, 1) else array


def _of_tensor(name: str, tensor: NDArray[Any], declared: ValueType | None, labels: Sequence[str]) -> OutputSummary:
    array = standard_array(tensor)
    summary = _with_range(OutputSummary(name, element_type(tensor.dtype).name, array.shape), array)
    if 0 < array.size <= _FEW_VALUES:
        summary = replace(summary, values=(array.astype(str) if array.dtype.kind == "c" else array).tolist())
    scores = _with_classes_last(array)
    has_classes = scores.ndim > 0 and scores.shape[-1] > 1 and summary.mean is not None
    if has_classes and _are_scores(name, scores, declared, labels):
        return replace(summary, top=_top_classes(scores, labels if len(labels) == scores.shape[-1] else ()))
    return summary


def _of_maps(
    name: str, value: Any, keys: list[Any], table: NDArray[Any], declared: ValueType | None, labels: Sequence[str]
) -> OutputSummary:
    stated = declared.element if declared and declared.kind == "sequence" else declared
    elements = stated.element.dtype if stated and stated.element else None
    dtype = f"map<{'string' if keys and isinstance(keys[0], str) else 'int64'}, {elements or 'float32'}>"
    summary = OutputSummary(name, dtype if isinstance(value, dict) else f"sequence<{dtype}>", (len(value),))
    summary = _with_range(summary, table)
    if table.size <= _FEW_VALUES:
        summary = replace(summary, values=value)
    if table.dtype.kind != "f" or not table.size:
        return summary
    are_indices = keys == list(range(len(labels)))
    return replace(summary, top=_top_classes(table, labels if are_indices else [str(key) for key in keys]))


def _with_range(summary: OutputSummary, array: NDArray[Any]) -> OutputSummary:
    if array.dtype.kind == "b":
        array = array.view(np.uint8)
    if array.dtype.kind not in "iuf":
        return summary
    is_finite = np.isfinite(array)
    if not is_finite.all():
        nan = int(np.isnan(array).sum())
        summary = replace(summary, nan=nan, inf=array.size - int(is_finite.sum()) - nan)
        array = array[is_finite]
    if not array.size:
        return summary
    with np.errstate(over="ignore", invalid="ignore"):
        return replace(summary, min=array.min().item(), max=array.max().item(), mean=float(array.mean(dtype=float)))


def _are_scores(name: str, array: NDArray[Any], declared: ValueType | None, labels: Sequence[str]) -> bool:
    is_named_so = bool(_SCORES.search(name))
    # A quantized classifier gives its scores as 8-bit integers.
    if array.dtype.kind != "f" and not (array.dtype.kind in "iu" and array.itemsize == 1 and (labels or is_named_so)):
        return False
    if len(labels) == array.shape[-1]:
        return True
    if declared is None or (_NO_SCORES.search(name) and not is_named_so):
        return False
    is_vector_per_row = array.ndim <= 2 or array.size == array.shape[0] * array.shape[-1]
    has_fixed_length = not declared.shape or not isinstance(declared.shape[-1], str)
    if (is_vector_per_row and has_fixed_length) or (is_named_so and array.ndim <= 3):
        return True
    with np.errstate(all="ignore"):
        return bool(array.min() >= 0 and np.allclose(array.sum(-1, float), 1, atol=1e-2))


def _top_classes(array: NDArray[Any], labels: Sequence[str]) -> tuple[TopClasses, ...]:
    """With the last row, which for a language model is the next token's."""
    rows = array.reshape(-1, array.shape[-1])
    found = []
    for number in sorted({*range(min(len(rows), _ROWS - 1)), len(rows) - 1}):
        scores = rows[number].astype(float)
        if np.isnan(scores).any():
            continue  # Such a row has no order.
        best = np.argsort(-scores, kind="stable")[:_TOP].tolist()
        classes = (ClassScore(index, labels[index] if labels else None, float(scores[index])) for index in best)
        row = np.unravel_index(number, array.shape[:-1])
        found.append(TopClasses(tuple(map(int, row)), tuple(classes)))
    return tuple(found)
