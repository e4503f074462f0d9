"""Operators that cut, join or repeat along the axis that holds the batch.

Models run two inputs through one network by joining them there, and cut the results apart again. The joined axis is
parts*batch, so a cut has to fall between whole batches.
"""

from dataclasses import replace

from onnxtools.edit.batch.fixes import TO_THE_END, Multiply, Overwrite
from onnxtools.edit.batch.layout import PROBE, Place, holds_batch, position_of
from onnxtools.edit.batch.visit import Visit
from onnxtools.operators.facts import total
from onnxtools.symbolic.formulas import Size

_CUTS = "it cuts the batch apart"


def _batch_last(visit: Visit, slot: int) -> Place:
    """With the batch as the last factor of its axis, every cut falls between whole batches."""
    if visit.places[slot].inner != 1:
        visit.regroup(slot, visit.places[slot].axis, visit.places[slot].length(1))
    return visit.places[slot]


def concat_rows(visit: Visit, place: Place) -> None:
    """A Concat along the batch's own axis."""
    lengths = [visit.extent(slot, place.axis) for slot in range(len(visit.inputs))]
    inners_differ = any(part.inner != place.inner for part in visit.places.values())
    if inners_differ or any(length and length % place.inner for length in lengths):
        for slot in [*visit.places]:
            _batch_last(visit, slot)
        place = min(visit.places.values(), key=lambda part: part.axis != place.axis)
    unit = visit.batch * place.inner
    for slot, length in enumerate(lengths):
        if slot not in visit.places and length and length % unit == 0 and visit.shared.fixed:
            visit.widen(slot, Place(place.axis, length // unit, place.inner))
    parts = visit.places.values()
    if any(part.inner != place.inner for part in parts):
        visit.doubt = "it joins parts of different lengths along the batch"
    elif outer := total(part.outer for part in parts):
        visit.lands(Place(place.axis, outer, place.inner))


def tile(visit: Visit) -> None:
    place, repeats = visit.places.get(0), visit.values(1)
    count = repeats[place.axis] if place and place.axis < len(repeats) else None
    if place and isinstance(count, int) and count > 1:
        visit.lands(Place(place.axis, count * place.outer, place.inner))


def split(visit: Visit) -> None:
    place, sizes = visit.places.get(0), visit.values(1)
    if place is None or visit.axis(0, len(visit.shape(0))) != place.axis:
        return
    numbers = tuple(size for size in sizes if isinstance(size, int))
    if not sizes:
        _split_evenly(visit, place)
    elif len(numbers) == len(sizes):
        _split_by_sizes(visit, place, numbers)


def _split_evenly(visit: Visit, place: Place) -> None:
    count = len(visit.node.outputs)
    if place.outer % count:
        place = _batch_last(visit, 0)
    if place.outer % count:
        visit.doubt = _CUTS
    else:
        visit.lands(Place(place.axis, place.outer // count, place.inner))


def _split_by_sizes(visit: Visit, place: Place, sizes: tuple[int, ...]) -> None:
    follows = any(map(holds_batch, sizes))
    old_sizes = [size // PROBE if follows else size for size in sizes]
    unit = visit.batch * place.inner
    if any(size % unit for size in old_sizes):
        place = _batch_last(visit, 0)
        unit = visit.batch * place.inner
    if any(size % unit for size in old_sizes):
        visit.doubt = _CUTS
        return
    for size in old_sizes:
        visit.lands(Place(place.axis, size // unit, place.inner))
    if not follows:
        _multiply(visit, 1, sizes, tuple(range(len(sizes))))


def slice_(visit: Visit) -> None:
    place = visit.places.get(0)
    starts, ends, axes, steps = (visit.values(slot) for slot in range(1, 5))
    if place is None or any(visit.inputs[slot] and not visit.values(slot) for slot in range(1, len(visit.inputs))):
        return
    entry = position_of(place.axis, axes or None, len(visit.shape(0)))
    if entry is None or not entry < len(starts) == len(ends):
        return
    start, end, old = starts[entry], ends[entry], place.length(visit.batch)
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(old, int) and isinstance(place.inner, int)):
        return
    if steps[entry : entry + 1] not in ((), (1,)):
        visit.doubt = "it steps through the rows"
        return
    bounds = [bound // PROBE if holds_batch(bound) and abs(bound) <= old * PROBE else bound for bound in (start, end)]
    first, last, _ = slice(*bounds).indices(old)
    unit: Size = visit.batch * place.inner
    if (first % unit or last % unit) and bounds == [start, end]:
        place = _batch_last(visit, 0)
        unit = visit.batch * place.inner
    if first % unit or last % unit or first >= last:
        visit.doubt = _CUTS
        return
    visit.lands(Place(place.axis, (last - first) // unit, place.inner))
    if 0 < abs(start) < old:
        _multiply_entry(visit, 1, entry)
    if 0 < abs(end) < old:
        _multiply_entry(visit, 2, entry)
    elif old <= end < old * PROBE and not holds_batch(end):
        _run_to_the_end(visit, entry)


def _multiply_entry(visit: Visit, slot: int, entry: int) -> None:
    numbers = tuple(value for value in visit.values(slot) if isinstance(value, int) and not holds_batch(value or 1))
    if len(numbers) == len(visit.values(slot)):
        _multiply(visit, slot, numbers, (entry,))


def _multiply(visit: Visit, slot: int, numbers: tuple[int, ...], entries: tuple[int, ...]) -> None:
    fact = visit.inputs[slot]
    if visit.shared.repairing and fact:
        probed = tuple(number * PROBE if entry in entries else number for entry, number in enumerate(numbers))
        visit.note(slot, Multiply(numbers, entries, fact), replace(fact, value=probed))


def _run_to_the_end(visit: Visit, entry: int) -> None:
    """A slice of all the old rows is meant to take all rows. TensorFlow's exports spell `x[:, 1:]` so."""
    ends, fact = visit.values(2), visit.inputs[2]
    numbers = tuple(end for end in ends if isinstance(end, int) and not holds_batch(end))
    if visit.shared.repairing and fact and len(numbers) == len(ends):
        end = (1 << 31) - 1 if fact.dtype and fact.dtype.bits == 32 else TO_THE_END
        fix = Overwrite(numbers, (*numbers[:entry], end, *numbers[entry + 1 :]))
        visit.note(2, fix, replace(fact, value=fix.after))
