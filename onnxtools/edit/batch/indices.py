"""Operators that pick or place elements by index.

`x[arange(batch), i]` is exported with its `arange` folded into a constant, and at batch 1, where that is 0, it may be
gone altogether. Such indices get the batch, and are renumbered so that each row reads its own. Indices that are
computed from the numbers of rows as the model runs are right at any batch, and are left alone.
"""

from collections.abc import Iterator

from onnxtools.edit.batch.fixes import Renumber, Repeat
from onnxtools.edit.batch.layout import Place, holds_batch
from onnxtools.edit.batch.provenance import Numbering
from onnxtools.edit.batch.static_values import are_equal
from onnxtools.edit.batch.visit import Visit
from onnxtools.symbolic.formulas import Formula

_PICKS = "its indices pick among the rows"


def gather(visit: Visit) -> None:
    axis = visit.axis(0, len(visit.shape(0)))
    if axis is None:
        return
    if visit.marks[1].numbering is Numbering.COUNTED:
        _widen_indexed(visit, axis)
    if 0 in visit.places and visit.places[0].axis == axis:
        _own_rows(visit, 1)


def roi_align(visit: Visit) -> None:
    if 1 in visit.places:
        _widen_indices(visit, 2, visit.places[1].on(0))
    if 0 in visit.places and _own_rows(visit, 2):
        visit.widen(1, visit.places[2])


def by_elements(visit: Visit) -> None:
    """GatherElements and ScatterElements, whose operands line up on every axis but one."""
    axis = visit.axis(0, len(visit.shape(0)))
    place = next(iter(visit.places.values()), None)
    if place is None or axis is None:
        return
    if place.axis != axis:
        for slot in range(len(visit.inputs)):
            visit.widen(slot, place)
        return
    if visit.marks[1].numbering:
        _widen_indexed(visit, axis)
    if 2 in visit.places:
        _widen_indices(visit, 1, visit.places[2])
    if 0 in visit.places:
        _own_rows(visit, 1, axes=[axis])
    if 1 in visit.places:
        visit.widen(2, visit.places[1])


def gather_nd(visit: Visit) -> None:
    shared, depth = visit.node.get("batch_dims", 0), visit.extent(1, -1)
    place = next(iter(visit.places.values()), None)
    if not isinstance(shared, int) or not isinstance(depth, int):
        return
    if place and place.axis < shared:
        visit.widen(0, place)
        visit.widen(1, place)
        return
    if not shared and 0 not in visit.places and _is_indexed_by_row(visit):
        visit.widen(0, Place(0))
    if 0 in visit.places and visit.places[0].axis - shared < depth:
        _own_rows(visit, 1, column=visit.places[0].axis - shared)


def scatter_nd(visit: Visit) -> None:
    """The updates have the indices' axes but the last, then the data's axes that no index picks on."""
    depth, lead = visit.extent(1, -1), len(visit.shape(1)) - 1
    if not isinstance(depth, int):
        return
    data, updates = visit.places.get(0), visit.places.get(2)
    if data and data.axis >= depth:
        visit.widen(2, data.on(data.axis - depth + lead))
        return
    if updates and updates.axis >= lead:
        visit.widen(0, updates.on(updates.axis - lead + depth))
        return
    if not data and (visit.places or visit.marks[1].numbering):
        place = next(iter(visit.places.values()), Place(0))
        sizes = list(enumerate(visit.shape(0)[:depth]))
        options = [place.on(axis) for axis, size in sizes if size == place.length(visit.batch)]
        options += (Place(axis) for axis, size in sizes if size == visit.batch and not place.alone)
        if options:
            visit.widen(0, visit.choose(("scatter", *visit.shape(0)), options))
    if 0 in visit.places:
        if updates:
            _widen_indices(visit, 1, updates, visit.places[0].axis)
        _own_rows(visit, 1, column=visit.places[0].axis)
    if 1 in visit.places:
        visit.widen(2, visit.places[1])


def _is_indexed_by_row(visit: Visit) -> bool:
    """At batch 1, a first axis of 1 may be the batch of a constant. Every index reads it well as it is."""
    return visit.marks[1].numbering is not Numbering.NONE and visit.extent(0, 0) == visit.batch


def _widen_indexed(visit: Visit, axis: int) -> None:
    """Data without the batch that is read by the numbers of rows was traced at the old batch."""
    length = visit.shape(0)[axis]
    if 0 not in visit.places and length is not None and length % visit.batch == 0 and not holds_batch(length):
        visit.widen(0, Place(axis, 1, length // visit.batch))


def _widen_indices(visit: Visit, slot: int, place: Place, column: int | None = None) -> None:
    """Give constant indices the batch where another operand has it."""
    if slot in visit.places or visit.extent(slot, place.axis) != place.length(visit.batch):
        return
    if 0 in visit.places and _is_left_to_us(visit, slot):
        _repeat_own_rows(visit, slot, [place], column)


def _is_left_to_us(visit: Visit, slot: int) -> bool:
    """Whether indices that point into the batch were made for the old one, and so are to be renumbered."""
    mark, fact, wire = visit.marks[slot], visit.inputs[slot], visit.wires[slot]
    if not visit.shared.repairing or mark.numbering or not fact or not wire or any(map(holds_batch, fact.value or ())):
        return False
    if not mark.varies:
        return True
    # The caller numbers the rows in an input that reorders them, and above batch 1 we can't tell whose they are.
    is_input = wire.producer is None
    return slot in visit.places and visit.batch == 1 and not (is_input and visit.places[0].alone)


def _own_rows(visit: Visit, slot: int, *, column: int | None = None, axes: list[int] | None = None) -> bool:
    """The indices in `slot` point into the batch axis of input 0. Returns whether they have the batch."""
    data, fact = visit.places[0], visit.fact(slot)
    if fact is None or visit.marks[slot].numbering:
        return slot in visit.places
    if not _is_left_to_us(visit, slot) or (isinstance(data.outer, Formula) and isinstance(data.inner, Formula)):
        visit.doubt = _PICKS
        return False
    if slot not in visit.places:
        rank = len(visit.shape(slot))
        if column is not None:
            # The last axis lists the columns.
            rank -= 1
        places = list(_iter_places(visit, slot, range(rank) if axes is None else axes))
        if not _repeat_own_rows(visit, slot, places, column):
            visit.doubt = _PICKS
            return False
    indices = visit.inputs[slot]
    assert indices
    visit.note(slot, Renumber(indices, visit.places[slot], data, column), indices)
    visit.lands(visit.places[slot])
    return True


def _iter_places(visit: Visit, slot: int, axes: range | list[int]) -> Iterator[Place]:
    """Where constant indices may have the old batch: an axis of just that length first, then a part of one."""
    batch = visit.batch
    yield from (Place(axis) for axis in axes if visit.extent(slot, axis) == batch)
    for axis in axes:
        length = visit.extent(slot, axis)
        if length is not None and length != batch and length % batch == 0 and length != 0:
            yield Place(axis, 1, length // batch)
            yield Place(axis, length // batch, 1)


def _repeat_own_rows(visit: Visit, slot: int, places: list[Place], column: int | None) -> bool:
    fact = visit.inputs[slot]
    if visit.batch > 1:
        places = [place for place in places if _reads_own_rows(visit, slot, place, column)]
    if not places or fact is None:
        return False
    place = visit.choose((visit.node.operator, *visit.shape(slot), column), places)
    visit.note(slot, Repeat(fact, place), fact)
    visit.widened(slot, place)
    return True


def _reads_own_rows(visit: Visit, slot: int, place: Place, column: int | None) -> bool:
    """Whether each old row of the indices points to the same positions within its own row of the data."""
    statics, data = visit.shared.statics, visit.places[0]
    rows = statics.rows(visit.wires[slot], place)
    inner, length = statics.number(data.inner), statics.number(data.length(visit.batch))
    if rows is None or not inner or not length:
        return False
    depth = statics.number(visit.shape(slot)[-1]) if column is not None else 1
    indices = rows.astype("int64").reshape(visit.batch, -1, depth)
    for row, picked in enumerate(indices[..., column or 0]):
        picked %= length
        if (picked // inner % visit.batch != row).any():
            return False
        picked -= row * inner
    return are_equal(indices)
