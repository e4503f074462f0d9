"""Following the batch through Reshape and Flatten.

In row-major order the batch repeats in so many blocks: the product of all that comes before it. A Reshape keeps that
number, which leaves one axis for the batch to land on, or a few if the old batch is 1. At batch 1 a Transpose that
moves only the batch is a Reshape too, and exporters write it as one, so the batch may belong after other blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.edit.batch.fixes import Move, Rescale, move_between
from onnxtools.edit.batch.layout import (
    PROBE,
    Place,
    holds_batch,
    landing_axes,
    leading_products,
    old_shape,
    rank_landings,
    resolve_target,
)
from onnxtools.edit.batch.visit import Visit
from onnxtools.operators.facts import Element, Fact, product
from onnxtools.symbolic.formulas import Size

_TORN = "it deals the elements of each row out over several rows"


@dataclass(frozen=True, slots=True)
class _Landing:
    """Where the batch is in a Reshape's output."""

    axis: int
    blocks: Size
    move: Move | None = None


def flatten(visit: Visit) -> None:
    place, shape, split = visit.places.get(0), visit.shape(0), visit.node.get("axis", 1)
    if place is None or not isinstance(split, int):
        return
    axes = range(len(shape))
    joined = axes[:split] if place.axis in axes[:split] else axes[split:]
    outer = product([*shape[joined.start : place.axis], place.outer])
    inner = product([place.inner, *shape[place.axis + 1 : joined.stop]])
    if outer and inner:
        visit.lands(Place(0, outer, inner))


def reshape(visit: Visit) -> None:
    values, data = visit.values(1), visit.fact(0)
    if not values or data is None:
        return
    allow_zero = bool(visit.node.get("allowzero"))
    before = None if data.shape is None else old_shape(data.shape)
    target = old_shape(values)
    if before is None or target is None:
        _by_custom(visit, data, values)
        return
    after = resolve_target(before, target, allow_zero=allow_zero)
    if after is None:
        return
    if 0 not in visit.places:
        _widen_data(visit, before, after)
        return

    place = visit.places[0]
    blocks = leading_products(before)[place.axis] * place.outer
    natural = _natural_landings(visit, blocks, before, target, after)
    moved = _moved_landings(visit, blocks, before, after)
    is_transpose = len(before) == len(after) and _without_ones(before) == _without_ones(after)
    # From steps*batch to [1, n], the 1 is more likely the batch than n holds interleaved rows.
    is_batch_first = after[0] == 1 and blocks != 1
    if (is_transpose or is_batch_first) and not any(after[landing.axis] == 1 for landing in natural):
        landings = moved + natural
    else:
        landings = natural + moved
    if not landings:
        visit.doubt = _TORN
        return
    landing = visit.choose((*before, "to", *target, place), landings)
    visit.lands(_place_on(after, landing.axis, landing.blocks, visit.batch))
    if landing.move:
        _move(visit, landing.move, data)
    _aim(visit, landing, before, after)


def _place_on(shape: Sequence[Size], axis: int, blocks: Size, batch: int) -> Place:
    """How a batch that repeats in so many `blocks` lies within this axis."""
    outer = blocks // leading_products(shape)[axis]
    return Place(axis, outer, shape[axis] // outer // batch)


def _without_ones(shape: Sequence[Size]) -> list[Size]:
    return [size for size in shape if size != 1]


def _copied_axes(visit: Visit) -> list[int]:
    return [] if visit.node.get("allowzero") else [axis for axis, size in enumerate(visit.values(1)) if size == 0]


def _following_axes(visit: Visit) -> list[int]:
    """The entries of the target that follow the batch as they are."""
    place = visit.places.get(0)
    copied = [axis for axis in _copied_axes(visit) if place and axis == place.axis]
    return [axis for axis, size in enumerate(visit.values(1)) if holds_batch(size)] + copied


def _natural_landings(
    visit: Visit, blocks: Size, before: list[Size], target: list[Size], after: list[Size]
) -> list[_Landing]:
    place = visit.places[0]
    axes = landing_axes(after, blocks, visit.batch)
    if following := _following_axes(visit):
        axes = [axis for axis in axes if axis in following]
    elif not visit.shared.repairing:
        if -1 not in target:
            return [_Landing(axis, blocks) for axis in axes[:1]]
        axes = [axis for axis in axes if target[axis] == -1]
    return [_Landing(axis, blocks) for axis in rank_landings(axes, before, place.axis, target, after)]


def _moved_landings(visit: Visit, blocks: Size, before: list[Size], after: list[Size]) -> list[_Landing]:
    """Where the batch doesn't get without a Transpose: on each axis of 1, then at the start of each other axis."""
    place = visit.places[0]
    is_stored = all(isinstance(size, int) for size in (*visit.values(1), *after))
    if visit.batch > 1 or not visit.shared.repairing or (_copied_axes(visit) and not is_stored):
        return []
    spans = leading_products(after)
    following = [axis for axis, size in enumerate(visit.values(1)) if holds_batch(size)]
    ones = [axis for axis, size in enumerate(after) if size == 1]
    landings = []
    for axis in following or dict.fromkeys([*ones, *range(len(after))]):
        if spans[axis] != blocks and (move := _move_to(place, before, blocks, spans[axis])):
            landings.append(_Landing(axis, spans[axis], move))
    return landings


def _move_to(place: Place, shape: list[Size], blocks: Size, wanted: Size) -> Move | None:
    """What puts the batch after `wanted` blocks."""
    others = [axis for axis in range(len(shape)) if axis != place.axis]
    spans = leading_products([shape[axis] for axis in others])
    if place.alone and wanted in spans:
        others.insert(spans.index(wanted), place.axis)
        return Move(tuple(others))
    return move_between(shape, blocks, wanted)


def _move(visit: Visit, move: Move, data: Fact) -> None:
    view = visit.shape(0) if move.view is None else move.view
    shape = [PROBE if size == -1 else size for size in view]
    visit.note(0, move, Fact(data.dtype, tuple(shape[axis] for axis in move.order)))


def _aim(visit: Visit, landing: _Landing, before: list[Size], after: list[Size]) -> None:
    """Make the target's entry follow the batch, unless it does."""
    values, index, axis = visit.values(1), landing.axis, visit.places[0].axis
    copied = _copied_axes(visit)
    if copied and (landing.move or (index in copied and index != axis)):
        # A 0 would copy another size than before.
        if all(isinstance(size, int) for size in (*values, *after)):
            visit.rescale(1, Rescale(tuple(after), index, tuple(after)))
    elif index not in _following_axes(visit) and values[index] != -1 and visit.shared.repairing:
        keeps_axis = index == axis and after[index] == before[axis] and not visit.node.get("allowzero")
        visit.rescale(1, Rescale(values, index, tuple(after), keeps_axis and not landing.move))


def _widen_data(visit: Visit, before: list[Size], after: list[Size]) -> None:
    """The target follows the batch, but the data is a constant that was traced at the old one."""
    following = _following_axes(visit)
    if not following:
        return
    blocks = leading_products(after)[following[0]]
    axes = landing_axes(before, blocks, visit.batch)
    if axes:
        visit.widen(0, _place_on(before, axes[0], blocks, visit.batch))


def _by_custom(visit: Visit, data: Fact, values: tuple[Element, ...]) -> None:
    """Too little is known to count elements. By custom, the first axis is the batch, and stays it."""
    place = visit.places.get(0)
    if not visit.shared.repairing or any(map(holds_batch, values)) or data.shape == ():
        return
    if place is None and (not visit.marks[0].reached or (data.shape and data.shape[0] is not None)):
        return
    old = place.length(visit.batch) if place else visit.batch
    if values[0] == old and not (place and place.axis):
        visit.rescale(1, Rescale(values, 0, keeps_axis=place is not None and not visit.node.get("allowzero")))
