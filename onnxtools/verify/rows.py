"""Finding each row in an output of a whole batch, to compare it with what the original gave for that row.

The original gives `parts`, each for `old` rows. They are joined in every way that an output can hold rows, and one of
those has to equal the output: along an axis, also within a product such as steps*batch; as one list of detections; or
padded to the longest row.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.verify.differences import Tolerance, compare, worst
from onnxtools.verify.results import OutputDifference

Array = NDArray[Any]

_MOST_COLUMNS = 16


@dataclass(frozen=True, slots=True)
class Layout:
    """The batch is on `axis`, after a factor of `outer` within it."""

    axis: int
    outer: int = 1

    def split(self, array: Array, rows: int) -> Array:
        """As [blocks, rows, elements]."""
        return array.reshape(math.prod(array.shape[: self.axis]) * self.outer, rows, -1)

    def row(self, array: Array, rows: int, row: int) -> Array:
        """The elements of one row, as float64."""
        return self.split(array, rows)[:, row].astype(np.float64)


@dataclass(frozen=True, slots=True)
class RowMatch:
    """How an output compares row by row, and the layout in which its rows were found."""

    difference: OutputDifference
    layout: Layout | None = None
    """Of a tensor that matches, and in which every row has the same size."""
    merges: bool = False
    """Whether the output depends on the rows without having a place for each."""

    @property
    def is_mixed(self) -> bool:
        return self.merges or self.difference.matches is False


def match_rows(name: str, parts: Sequence[Any], got: Any, old: int, new: int, tolerance: Tolerance) -> RowMatch:
    """Compare one run on `new` rows with the `parts` that the original gave for the same rows, `old` at a time."""
    first = parts[0]
    if new == old:
        return RowMatch(compare(name, first, got, tolerance))
    if isinstance(first, list) and isinstance(got, list):
        if len(got) != len(first) and all(len(part) == old for part in parts):
            return RowMatch(compare(name, [item for part in parts for item in part][:new], got, tolerance))
        if all(len(part) == len(got) for part in parts):
            items = zip(zip(*parts, strict=True), got, strict=True)
            return RowMatch(worst(name, [match_rows(name, *pair, old, new, tolerance).difference for pair in items]))
    are_tensors = all(isinstance(value, np.ndarray) for value in (got, *parts))
    if are_tensors and any(part.shape != got.shape for part in parts):
        return _match_tensor(name, parts, got, old, new, tolerance)
    return _match_without_batch(name, parts, got, old, new, tolerance)


def _match_without_batch(
    name: str, parts: Sequence[Any], got: Any, old: int, new: int, tolerance: Tolerance
) -> RowMatch:
    """For an output whose shape doesn't change with the batch."""
    result = worst(name, [compare(name, part, got, tolerance) for part in parts])
    if result.matches is not False:
        return RowMatch(result)
    first = parts[0]
    is_constant = all(compare(name, first, part, tolerance).matches for part in parts)
    if is_constant and _counts_rows(first, got, old, new):
        return RowMatch(OutputDifference(name, True, 0.0))
    if is_constant and new > old:
        return RowMatch(result)
    if isinstance(got, np.ndarray):
        if got.ndim > 1 and len(got) == old:
            return RowMatch(replace(result, problem=f"it keeps a batch of {old}, and so merges the rows"), merges=True)
        if got.size > 1 and new > old and _equals_a_part(parts, got, tolerance):
            return RowMatch(replace(result, problem="it has the values of only some of the rows"), merges=True)
    return RowMatch(OutputDifference(name, None, None, "it depends on the rows, but has no batch axis"), merges=True)


def _counts_rows(part: Any, got: Any, old: int, new: int) -> bool:
    """Whether it is a shape or a size, in which one entry follows the batch."""
    if not all(isinstance(value, np.ndarray) and value.dtype == np.int64 and value.ndim < 2 for value in (part, got)):
        return False
    changed = part != got
    return bool(changed.sum() == 1 and part[changed] * new == got[changed] * old)


def _equals_a_part(parts: Sequence[Any], got: Array, tolerance: Tolerance) -> bool:
    return got.dtype.kind == "f" and any(compare("", part, got, tolerance).matches for part in parts)


def _match_tensor(name: str, parts: Sequence[Array], got: Array, old: int, new: int, tolerance: Tolerance) -> RowMatch:
    failures = []
    is_even = all(part.shape == parts[0].shape for part in parts)
    layouts = _iter_layouts(parts[0].shape, got.shape, old, new) if is_even else ()
    for layout in layouts:
        if not got.size:
            return RowMatch(OutputDifference(name, True, 0.0))
        joined = np.concatenate([layout.split(part, old) for part in parts], axis=1)
        difference = compare(name, joined[:, :new].reshape(got.shape), got, tolerance)
        if difference.matches:
            return RowMatch(difference, layout)
        failures.append(difference)
    for expected, listed in _iter_lists(parts, got, old, new):
        difference = compare(name, expected, listed, tolerance)
        if difference.matches:
            return RowMatch(difference)
        failures.append(difference)
    if not is_even:
        for pairs in _iter_padded(parts, got, old, new):
            difference = worst(name, [compare(name, *pair, tolerance) for pair in pairs])
            if difference.matches:
                return RowMatch(difference)
    if failures:
        return RowMatch(failures[0])
    if is_even and not _may_be_cut_list(parts[0].shape, got.shape, old, new):
        problem = f"shape {list(got.shape)} at batch {new} doesn't follow from {list(parts[0].shape)} at batch {old}"
        return RowMatch(OutputDifference(name, False, None, problem))
    return RowMatch(OutputDifference(name, None, None, "its size depends on the values, so rows can't be told apart"))


def _changed_axes(shapes: Sequence[tuple[int, ...]]) -> list[int] | None:
    if len(set(map(len, shapes))) > 1:
        return None
    return [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]


def _may_be_cut_list(part: tuple[int, ...], got: tuple[int, ...], old: int, new: int) -> bool:
    """A list for fewer rows than the original takes, in which we can't see whose each entry is."""
    changed = _changed_axes([part, got]) or []
    return new < old and len(changed) == 1 and got[changed[0]] < part[changed[0]]


def _iter_layouts(before: tuple[int, ...], shape: tuple[int, ...], old: int, new: int) -> Iterator[Layout]:
    """An axis such as steps*batch or batch*heads can hold the rows in several orders."""
    changed = _changed_axes([before, shape]) or []
    if len(changed) != 1:
        return
    (axis,) = changed
    per_row, remainder = divmod(before[axis], old)
    if not remainder and per_row * new == shape[axis]:
        small = [size for size in range(1, math.isqrt(per_row) + 1) if per_row % size == 0]
        yield from (Layout(axis, outer) for outer in sorted({*small, *(per_row // size for size in small)}))


def _iter_lists(parts: Sequence[Array], got: Array, old: int, new: int) -> Iterator[tuple[Array, Array]]:
    """The parts as one list, and the output likewise. A column of a detector's list may hold the row's number."""
    changed = _changed_axes([got.shape, *(part.shape for part in parts)]) or []
    if len(changed) != 1 or got.dtype.kind not in "iuf":
        return
    width = math.prod(size for axis, size in enumerate(got.shape) if axis != changed[0])
    tables = [np.moveaxis(array, changed[0], 0).reshape(array.shape[changed[0]], width) for array in (*parts, got)]
    entries, listed = np.concatenate(tables[:-1]), tables[-1]
    first_rows = np.repeat(np.arange(len(parts)) * old, [len(table) for table in tables[:-1]])
    for column in range(width if width <= _MOST_COLUMNS else 0):
        if np.isin(entries[:, column], range(old)).all():
            numbered = entries.copy()
            numbered[:, column] += first_rows.astype(entries.dtype)
            numbered = numbered[numbered[:, column] < new]
            if old == 1 or len(numbered) == len(listed):
                yield _by_column(numbered, column), _by_column(listed, column)
    if len(parts) * old == new:
        yield entries, listed


def _by_column(table: Array, column: int) -> Array:
    return np.asarray(table[np.argsort(table[:, column], kind="stable")])


def _iter_padded(parts: Sequence[Array], got: Array, old: int, new: int) -> Iterator[list[tuple[Array, Array]]]:
    """Each part with the corner of the output that holds it, where the output is as long as its longest row."""
    for axis, size in enumerate(got.shape):
        if size == new and all(part.ndim == got.ndim and part.shape[axis] == old for part in parts):
            pairs = []
            for index, part in enumerate(parts):
                rows = got.take(range(index * old, min((index + 1) * old, new)), axis)
                own = part.take(range(rows.shape[axis]), axis)
                pairs.append((own, rows[tuple(map(slice, own.shape))]))
            yield pairs
