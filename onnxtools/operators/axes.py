"""Arithmetic on shapes that many operators share."""

from collections.abc import Iterable

from onnxtools.operators.call import Mismatch, Unknown
from onnxtools.operators.facts import Extent, Shape, shape_text
from onnxtools.operators.limits import is_small
from onnxtools.symbolic.formulas import at_least, maximum


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Mismatch(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Iterable[int], rank: int) -> list[int]:
    return [axis_index(axis, rank) for axis in axes]


def with_extent(shape: Shape, axis: int, extent: Extent) -> Shape:
    axis = axis_index(axis, len(shape))
    return (*shape[:axis], extent, *shape[axis + 1 :])


def gathered(data: Shape, axis: int, indices: Shape) -> Shape:
    axis = axis_index(axis, len(data))
    return (*data[:axis], *indices, *data[axis + 1 :])


def same_extent(a: Extent, b: Extent, what: str) -> Extent:
    """The better known of two lengths that have to be equal."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise Mismatch(f"{what} differ: {a} and {b}")
    return b if a is None or isinstance(b, int) else a


def times(a: Extent, b: Extent) -> Extent:
    return None if a is None or b is None else a * b


def plus(a: Extent, b: Extent) -> Extent:
    return None if a is None or b is None else a + b


def split_evenly(extent: Extent, parts: Extent, what: str) -> Extent:
    if isinstance(parts, int) and parts <= 0:
        raise Unknown(f"it splits {what} into {parts} parts")
    if isinstance(extent, int) and isinstance(parts, int) and extent % parts:
        raise Mismatch(f"{what} of {extent} can't be split into {parts} equal parts")
    return None if extent is None or parts is None else extent // parts


def broadcast(a: Shape, b: Shape) -> Shape:
    """As numpy does it."""
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    result: list[Extent] = []
    for x, y in zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True):
        if y == 1 or x == y:
            result.append(x)
        elif x == 1:
            result.append(y)
        elif isinstance(x, int) and isinstance(y, int):
            raise Mismatch(f"shapes {shape_text(a)} and {shape_text(b)} don't broadcast")
        else:
            result.append(_broadcast_unsure(x, y))
    return tuple(result)


def matrix_product(a: Shape, b: Shape) -> Shape:
    """As numpy's matmul."""
    if not a or not b:
        raise Mismatch("it can't multiply a scalar")
    inner, columns = (b[-2], b[-1:]) if len(b) > 1 else (b[0], ())
    if isinstance(inner, int) and isinstance(a[-1], int) and inner != a[-1]:
        raise Mismatch(f"shapes {shape_text(a)} and {shape_text(b)} can't be multiplied")
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns)


def _broadcast_unsure(x: Extent, y: Extent) -> Extent:
    """Two lengths that are either equal or of which one is 1."""
    if isinstance(x, int) or isinstance(y, int):
        return x if isinstance(x, int) else y
    if x is None or y is None:
        known = y if x is None else x
        return known if known is not None and at_least(known, 2) else None
    longer = maximum(x, y)
    return longer if isinstance(longer, int) or is_small(longer) else None
