"""How each operator may hold an old size, and what to do about it.

The result can't be compared with the original at another size. So a constant is repaired only where its meaning is
plain. One that could mean two things, as the end of `x[:, :7]` at length 8 does, is an obstacle.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxtools.edit.batch.layout import position_of, resolve_target
from onnxtools.edit.free_axes.fixes import Broadcast, Count
from onnxtools.edit.free_axes.sizes import Factors, factors_of, length_of
from onnxtools.edit.free_axes.visit import ObstacleError, Visit
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.axes import with_extent
from onnxtools.operators.catalog import has_trait, moves_data
from onnxtools.operators.facts import Element, Fact
from onnxtools.operators.registry import Trait
from onnxtools.symbolic.formulas import Formula, Size, names

# Smaller numbers turn up in arithmetic by chance.
_LEAST_TELLING_SIZE = 16
_MOST_SCALES = 4
_FIRST_OPSET_WITH_RANGE = 11
_MOST_ELEMENTS = 1 << 24
# The operand that sets sizes of the output.
_SIZE_SLOT = {
    "ConstantOfShape": 0,
    **dict.fromkeys(("Range", "Tile", "TopK", "OneHot", "Col2Im", "CenterCropPad"), 1),
    "MaxUnpool": 2,
}


def apply_rules(visit: Visit, opset: int) -> None:
    if opset >= _FIRST_OPSET_WITH_RANGE:
        _counting_constants(visit)
    if has_trait(visit.node, Trait.COMPARES) or visit.node.operator in ("Sub", "Min", "Clip", "Mod"):
        _limit(visit)
    if has_trait(visit.node, Trait.BROADCASTS):
        _broadcast(visit)
    if rule := _RULES.get(visit.node.operator):
        rule(visit)
    elif visit.freed and not moves_data(visit.node) and not has_trait(visit.node, Trait.ELEMENTWISE | Trait.REDUCES):
        _any_other(visit)


def _any_other(visit: Visit) -> None:
    """An operator may be told a length, as an LSTM is by its `sequence_lens`."""
    if visit.node.get("output_shape"):
        raise visit.refuse("its attribute output_shape fixes the size")
    for slot, fact in enumerate(visit.inputs):
        if fact and fact.dtype and fact.dtype.kind == "int" and slot not in visit.fixes:
            for number in filter(visit.sizes.once_were, visit.values(slot)):
                raise visit.refuse(f"it is given {number}, which may stand for the old size")


def _known(elements: Sequence[Element]) -> list[Size] | None:
    sizes = [element for element in elements if isinstance(element, int | Formula)]
    return sizes if sizes and len(sizes) == len(elements) else None


def _note_merged(visit: Visit, axes: Sequence[Factors]) -> None:
    for factors in axes:
        if sum(factor != 1 for factor in factors) > 1 and visit.sizes.follows(length_of(factors)):
            visit.merged[length_of(factors)] = factors


def _flatten(visit: Visit) -> None:
    shape, split = _known(visit.shape(0)), visit.node.get("axis", 1)
    if shape and isinstance(split, int):
        _note_merged(visit, [factors_of(part, visit.merged) for part in (shape[:split], shape[split:])])


def _reshape(visit: Visit) -> None:
    sizes, target = visit.sizes, visit.values(1)
    before, entries = _known(visit.shape(0)), _known(target)
    if before and not visit.freed:
        return
    axes = None
    if before and entries:
        old = [list(map(sizes.old, each)) for each in (before, entries)]
        after = resolve_target(*old, allow_zero=bool(visit.node.get("allowzero")))
        axes = None if after is None else sizes.regroup(factors_of(before, visit.merged), after)
    if axes is None:
        is_computed = not entries or any(map(sizes.follows, entries))
        if not is_computed and (before or any(map(sizes.once_were, target))):
            raise visit.refuse(f"its target {list(target)} doesn't show where the freed axis goes")
        return
    _note_merged(visit, axes)
    for index, factors in enumerate(axes):
        entry = target[index]
        if isinstance(entry, int) and entry > 0 and sizes.follows(length_of(factors)):
            visit.set_entry(1, index, factors)


def _expand(visit: Visit) -> None:
    shape, target = visit.shape(0), visit.values(1)
    spread = []
    for index, entry in enumerate(target):
        axis = index - len(target) + len(shape)
        if axis in visit.freed and entry == visit.sizes.old(visit.freed[axis]):
            visit.set_entry(1, index, (visit.freed[axis],))
        elif axis < 0 or shape[axis] == 1:
            spread.append(index)
    visit.guess_entries(1, spread)


def _sized(visit: Visit) -> None:
    slot = _SIZE_SLOT[visit.node.operator]
    fact = visit.fact(slot)
    if fact and fact.dtype and fact.dtype.kind == "int":
        visit.guess_entries(slot)


def _affine_grid(visit: Visit) -> None:
    """A grid of the old sizes is one for an image that had them."""
    for index, number in enumerate(visit.values(1)[2:], 2):
        if candidates := visit.sizes.once_were(number):
            on_same_axis = (size for size in candidates if visit.sizes.sources[size][1] == index)
            visit.set_entry(1, index, (next(on_same_axis, candidates[0]),))


def _counting_constants(visit: Visit) -> None:
    """A tracer folds `arange(length)`, as for positions or a causal mask."""
    for slot, (wire, fact) in enumerate(zip(visit.vertex.inputs, visit.inputs, strict=False)):
        tensor = wire.constant if wire else None
        if not tensor or not fact or tensor.dtype.kind != "int" or tensor.size not in tensor.shape or tensor.size < 3:
            continue
        is_operand = has_trait(visit.node, Trait.BROADCASTS) or visit.node.op_type.startswith("Gather") or slot == 0
        if not is_operand or not visit.sizes.once_were(tensor.size):
            continue
        numbers, axis = tensor.numpy().ravel(), tensor.shape.index(tensor.size)
        if (np.diff(numbers) == 1).all() and (found := visit.guess(slot, {axis: tensor.size})):
            visit.fixes[slot] = Count(fact, axis, int(numbers[0]), found[axis])
            visit.inputs[slot] = Fact(fact.dtype, with_extent(tensor.shape, axis, found[axis]))


def _resize(visit: Visit) -> None:
    """A size that an earlier value had is that value's, as when a decoder meets a skip connection."""
    target = visit.values(3)
    if not visit.freed:
        visit.guess_entries(3, range(0 if visit.node.get("axes") else 2, len(target)))
    for axis, size in visit.freed.items():
        index = position_of(axis, visit.node.get("axes"), len(visit.shape(0)))
        if index is None or index >= len(target) or not isinstance(target[index], int):
            continue
        earlier = (each for each in visit.sizes.once_were(target[index]) if names(each) == names(size))
        followed = next(earlier, None)
        if followed is None:
            raise visit.refuse(f"it resizes to {target[index]}, which may be a fixed size or a multiple of the old one")
        visit.set_entry(3, index, (followed,))


def _slice(visit: Visit) -> None:
    starts, ends, axes = (
        visit.values(slot) or visit.node.get(name) for slot, name in enumerate(("starts", "ends", "axes"), 1)
    )
    if not isinstance(starts, tuple) or not isinstance(ends, tuple) or len(starts) != len(ends):
        return
    data, is_input = visit.vertex.input(0), bool(visit.values(2))
    table_ends = []
    for axis in range(len(visit.shape(0))):
        index = position_of(axis, axes, len(visit.shape(0)))
        if index is None or index >= len(ends):
            continue
        start, end = starts[index], ends[index]
        if axis not in visit.freed:
            if is_input and start == 0 and _is_table(data):
                table_ends.append(index)
            continue
        old = visit.sizes.old(visit.freed[axis])
        if not isinstance(old, int):
            continue
        # The first few are counted from the start. Any other position may have been counted from the end.
        is_plain_start = not isinstance(start, int) or start < min(old // 2, 3)
        is_plain_end = not isinstance(end, int) or end <= 1 or end > old or (end == old and is_input)
        if not is_plain_start or not is_plain_end:
            raise visit.refuse(f"it takes {start}:{end} of {old}, which may be counted from either end")
        if end == old:
            visit.set_entry(2, index, (visit.freed[axis],))
    visit.guess_entries(2, table_ends)


def _is_table(wire: Wire | None) -> bool:
    """Whether it is stored, or cut from what is, as a table of positions is."""
    while wire and wire.producer and wire.producer.operator == "Slice":
        wire = wire.producer.input(0)
    return wire is not None and wire.constant is not None


def _gather(visit: Visit) -> None:
    size = visit.freed.get(visit.axis())
    if size is None:
        return
    indices = visit.vertex.input(1)
    if size in visit.merged and not _reads_a_shape(indices):
        raise visit.refuse("its indices count through several axes, by their old sizes")
    if 1 in visit.fixes:
        return
    stored = indices.constant.numpy().ravel().tolist() if indices and indices.constant else visit.values(1)
    if any(isinstance(index, int) and index > 0 for index in stored):
        raise visit.refuse("it picks fixed positions of the freed axis")


def _reads_a_shape(wire: Wire | None) -> bool:
    """Whether a value is integer arithmetic on a shape."""
    for source in reach(filter(None, [wire]), _iter_arithmetic_operands):
        if source.producer and has_trait(source.producer.node, Trait.READS_SHAPE):
            return True
    return False


def _iter_arithmetic_operands(wire: Wire) -> Iterator[Wire]:
    if wire.producer and (wire.producer.operator in ("Add", "Mul") or moves_data(wire.producer.node)):
        yield from filter(None, wire.producer.inputs)


def _by_stored_indices(visit: Visit) -> None:
    indices = visit.vertex.input(1)
    stored = indices.constant if indices and 1 not in visit.fixes else None
    if visit.freed and stored and stored.numpy().max(initial=0) > 1:
        raise visit.refuse("it picks fixed positions of a value with a freed axis")


def _limit(visit: Visit) -> None:
    """A counter or a position may be held against the old length, as in the condition of a loop."""
    for slot, fact in enumerate(visit.inputs):
        if fact is None or fact.dtype is None or fact.size != 1 or slot in visit.fixes:
            continue
        if fact.dtype.kind == "int":
            visit.guess_entries(slot)
        elif has_trait(visit.node, Trait.COMPARES) and (count := _stored_count(visit.vertex, visit.sizes.old_numbers)):
            raise visit.refuse(f"it compares with {count}, which may stand for the old size")


def _loop(visit: Visit) -> None:
    for trips in visit.values(0):
        if visit.sizes.once_were(trips):
            raise visit.refuse(f"its {trips} trips may be a fixed number or the old size")


def _pool(visit: Visit) -> None:
    kernel = visit.node.get("kernel_shape")
    if isinstance(kernel, tuple):
        for axis, length in enumerate(kernel, 2):
            if axis in visit.freed and length == visit.sizes.old(visit.freed[axis]) != 1:
                raise visit.refuse(f"its window of {length} is the whole axis, as that of a global pool is")


def _reduce_sum(visit: Visit) -> None:
    """A mean may be written as a sum and a division."""
    old = [visit.sizes.old(size) for size in visit.freed.values()]
    output = visit.vertex.output()
    for reader in output.readers if output and old else ():
        if reader.operator in ("Div", "Mul") and (count := _stored_count(reader, [*old, length_of(tuple(old))])):
            raise ObstacleError(reader.node, f"it divides by {count}, the old length of what is summed")


def _scale(visit: Visit) -> None:
    """Coordinates are scaled or clipped by the size of an image."""
    telling = [size for size in visit.sizes.old_numbers if size >= _LEAST_TELLING_SIZE]
    operands = [fact for fact in visit.inputs if fact]
    is_float = any(fact.dtype and fact.dtype.kind == "float" for fact in operands)
    if is_float and (count := _stored_count(visit.vertex, telling)):
        raise visit.refuse(f"it computes with {count}, which may stand for the old size")


def _stored_count(vertex: Vertex, counts: Sequence[Size]) -> int | None:
    """One of `counts` that a small constant operand holds, or for a Mul its reciprocal."""
    for wire in vertex.inputs:
        if wire and wire.constant and wire.constant.size <= _MOST_SCALES:
            numbers = wire.constant.numpy().astype(np.float64)
            for count in counts:
                if not isinstance(count, int) or count < 2:
                    continue
                spellings = (count, 1 / count) if vertex.operator == "Mul" else (count,)
                if np.isclose(numbers[..., None], spellings).any():
                    return count
    return None


def _broadcast(visit: Visit) -> None:
    for leader, fact in enumerate(list(visit.inputs)):
        for axis, size in visit.sizes.iter_axes(fact):
            for slot in range(len(visit.inputs)):
                own = axis - len(visit.shape(leader)) + len(visit.shape(slot))
                if own >= 0 and visit.shape(slot)[own] == visit.sizes.old(size) != 1:
                    _keep_one_slice(visit, slot, own)


def _keep_one_slice(visit: Visit, slot: int, axis: int) -> None:
    wire, fact = visit.vertex.inputs[slot], visit.inputs[slot]
    assert wire and fact and fact.shape
    array = wire.constant.numpy() if wire.constant and wire.constant.size <= _MOST_ELEMENTS else None
    if array is None or isinstance(visit.fixes.get(slot), Count) or not (array == array.take([0], axis)).all():
        raise visit.refuse(f"{wire.name!r} has {fact.shape[axis]} on that axis")
    fix = visit.fixes.setdefault(slot, Broadcast())
    assert isinstance(fix, Broadcast)
    fix.axes.append(axis)
    visit.inputs[slot] = Fact(fact.dtype, with_extent(fact.shape, axis, 1))


_RULES: dict[str, Callable[[Visit], None]] = {
    **dict.fromkeys(("AveragePool", "MaxPool", "LpPool"), _pool),
    **dict.fromkeys(("GatherND", "ScatterND", "GatherElements", "ScatterElements"), _by_stored_indices),
    **dict.fromkeys(("Div", "Mul", "Clip", "Min"), _scale),
    **dict.fromkeys(_SIZE_SLOT, _sized),
    "AffineGrid": _affine_grid,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Loop": _loop,
    "ReverseSequence": _any_other,
    "ReduceSum": _reduce_sum,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
