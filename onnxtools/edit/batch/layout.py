"""Where the batch lies in a shape, and where a Reshape puts it.

The shape pass runs with the old batch times `PROBE`, a prime that no real dim is a multiple of. An axis then holds the
batch if `PROBE` divides it, also where the batch is one factor of it, as in batch*heads. A number, unlike a symbol,
can't be assumed equal to a baked size, so each node that holds the old batch shows as a conflict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

from onnxtools.operators.facts import Element, Fact, product
from onnxtools.symbolic.formulas import Formula, Size

PROBE = 100_003


@dataclass(frozen=True, slots=True)
class Place:
    """The batch lies on `axis`, whose length is outer * batch * inner: steps*batch has an outer factor."""

    axis: int
    outer: Size = 1
    inner: Size = 1

    @property
    def alone(self) -> bool:
        """Whether the axis is nothing but the batch."""
        return self.outer == self.inner == 1

    def length(self, batch: int) -> Size:
        return self.outer * batch * self.inner

    def on(self, axis: int) -> "Place":
        return Place(axis, self.outer, self.inner)


def holds_batch(extent: Element) -> bool:
    return isinstance(extent, int | Formula) and extent != 0 and extent % PROBE == 0


def batch_axes(fact: Fact | None) -> list[int]:
    return [axis for axis, extent in enumerate(fact.shape or ()) if holds_batch(extent)] if fact else []


def old_shape(shape: Sequence[Element]) -> list[Size] | None:
    """The shape or target at the old batch. None unless all of it is known."""
    sizes: list[Size] = []
    for size in shape:
        if not isinstance(size, int | Formula):
            return None
        sizes.append(size // PROBE if holds_batch(size) else size)
    return sizes


def resolve_target(before: Sequence[Size], target: Sequence[Size], *, allow_zero: bool) -> list[Size] | None:
    """What Reshape makes of `before`, with 0 and -1 filled in. None if it is empty or the target doesn't fit."""
    copies = not allow_zero
    after = [before[i] if size == 0 and copies and i < len(before) else size for i, size in enumerate(target)]
    rest, whole = product(size for size in after if size != -1), product(before)
    if not rest or not whole or after.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in after):
        return None
    after = [whole // rest if size == -1 else size for size in after]
    return after if product(after) == whole else None


def leading_products(shape: Sequence[Size]) -> list[Size]:
    """For each axis, the number of elements that the axes before it span; then the total."""
    start: Size = 1
    return list(accumulate(shape, mul, initial=start))


def landing_axes(after: Sequence[Size], blocks: Size, batch: int) -> list[int]:
    """The axes of `after` that can hold the batch, which in row-major order repeats in so many `blocks`.

    A batch above 1 fits one axis at most. A batch of 1 at the border of two axes fits either.
    """
    spans = leading_products(after)
    return [axis for axis in range(len(after)) if blocks % spans[axis] == 0 and spans[axis + 1] % (blocks * batch) == 0]


def rank_landings(
    axes: Sequence[int], before: Sequence[Size], source: int, target: Sequence[Size], after: Sequence[Size]
) -> tuple[int, ...]:
    """The likeliest first: an axis of 1, then a -1, then a later axis (batch*heads) but not the last (steps*batch)."""
    ones_before = next((count for count in range(source) if before[source - 1 - count] != 1), source)
    ones = [axis for axis in axes if after[axis] == 1]
    same_place = ones[min(ones_before, len(ones) - 1)] if ones else None

    def doubt(axis: int) -> tuple[bool, bool, bool, bool, int]:
        return axis != same_place, axis not in ones, target[axis] != -1, axis == len(after) - 1, -axis

    return tuple(sorted(axes, key=doubt))


def position_of(axis: int, axes: object, rank: int) -> int | None:
    """The position of `axis` in a list of axes. No list means every axis."""
    if not isinstance(axes, tuple):
        return axis
    return next((position for position, listed in enumerate(axes) if listed in (axis, axis - rank)), None)
