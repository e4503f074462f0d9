"""Finding the constants that hold the old sizes, during one shape pass in which the freed axes are names.

As for a batch, each node is visited with its operands' facts, and hands the pass those that it will have once repaired.
Unlike a batch, the result can't be compared with the original at another size. So a constant is repaired only where its
meaning is plain. One that could mean two things, as the end of `x[:, :7]` at length 8 does, is an obstacle.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.batch.layout import position_of, resolve_target
from onnxtools.edit.free_axes.fixes import Broadcast, Entries
from onnxtools.edit.free_axes.sizes import Factors, FreedSizes, factors_of, length_of
from onnxtools.edit.free_axes.visit import ObstacleError, Visit
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Graph, Model, Node
from onnxtools.operators.axes import with_extent
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.facts import Element, Fact
from onnxtools.operators.registry import Trait
from onnxtools.symbolic.formulas import Formula, Size, names

# Smaller numbers turn up in arithmetic by chance.
_LEAST_TELLING_SIZE = 16
_MOST_SCALES = 4
_MOST_ELEMENTS = 1 << 24


class RepairFinder:
    """The shape pass's `rewrite`. `guesses` also repairs sizes that may equal an old one by chance."""

    def __init__(self, model: Model, old: Mapping[str, int], *, guesses: bool) -> None:
        self._index = graph_index(model)
        self.sizes, self._guesses = FreedSizes(old), guesses
        self.obstacle: ObstacleError | None = None
        self._fixes: dict[Node, dict[int, Entries | Broadcast]] = {}

    @property
    def fixes(self) -> dict[NodeInput, Entries | Broadcast]:
        return {(node, slot): fix for node, fixes in self._fixes.items() for slot, fix in fixes.items()}

    def __call__(self, graph: Graph, node: Node, facts: tuple[Fact | None, ...]) -> tuple[Fact | None, ...]:
        if self.obstacle or self._index.scopes[graph].function:
            return facts
        visit = Visit(self._index.vertex(node), facts, self.sizes, guesses=self._guesses)
        for wire, fact in zip(visit.vertex.inputs, facts, strict=False):
            if wire and wire.scope is self._index.main:
                self.sizes.note(wire, fact)
        try:
            if has_trait(node, Trait.BROADCASTS):
                _broadcast(visit)
            if rule := _RULES.get(node.operator):
                rule(visit)
        except ObstacleError as obstacle:
            self.obstacle = obstacle
        self._fixes[node] = visit.fixes
        self.sizes.merged.update((wire, visit.merged) for wire in visit.vertex.outputs if wire)
        return tuple(visit.inputs)


def _known(elements: Sequence[Element]) -> list[Size] | None:
    sizes = [element for element in elements if isinstance(element, int | Formula)]
    return sizes if sizes and len(sizes) == len(elements) else None


def _note_merged(visit: Visit, axes: Sequence[Factors]) -> None:
    for factors in axes:
        if len(factors) > 1 and visit.sizes.follows(length_of(factors)):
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
    for index, entry in enumerate(target):
        axis = index - len(target) + len(shape)
        if axis in visit.freed and entry == visit.sizes.old(visit.freed[axis]):
            visit.set_entry(1, index, (visit.freed[axis],))
        elif axis < 0 or shape[axis] == 1:
            visit.guess_entry(1, index)


def _constant_of_shape(visit: Visit) -> None:
    for index in range(len(visit.values(0))):
        visit.guess_entry(0, index)


def _range(visit: Visit) -> None:
    if visit.values(0) == (0,) and visit.values(2) == (1,) and visit.values(1):
        visit.guess_entry(1, 0)


def _resize(visit: Visit) -> None:
    """A size that an earlier value had is that value's, as when a decoder meets a skip connection."""
    target = visit.values(3)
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
    for axis in range(len(visit.shape(0))):
        index = position_of(axis, axes, len(visit.shape(0)))
        if index is None or index >= len(ends):
            continue
        start, end = starts[index], ends[index]
        if axis not in visit.freed:
            if is_input and start == 0 and data and (data.constant or data.producer) and not visit.values(0):
                _guess_table_end(visit, data, index)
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


def _guess_table_end(visit: Visit, data: Wire, index: int) -> None:
    """The first rows of a stored table, such as that of the positions."""
    while data.producer and data.producer.operator == "Slice" and (source := data.producer.input(0)):
        data = source
    if data.constant:
        visit.guess_entry(2, index)


def _gather(visit: Visit) -> None:
    size = visit.freed.get(visit.axis())
    if size is None:
        return
    if size in visit.merged and visit.merged[size][0] != size:
        raise visit.refuse("its indices count through several axes, by their old sizes")
    indices = visit.vertex.input(1)
    stored = indices.constant.numpy().ravel().tolist() if indices and indices.constant else visit.values(1)
    if any(isinstance(index, int) and index > 0 for index in stored):
        raise visit.refuse("it picks fixed positions of the freed axis")


def _by_stored_indices(visit: Visit) -> None:
    indices = visit.vertex.input(1)
    if visit.freed and indices and indices.constant and indices.constant.numpy().max(initial=0) > 1:
        raise visit.refuse("it picks fixed positions of a value with a freed axis")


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
    old = {visit.sizes.old(size) for size in visit.sizes.sources}
    telling = [size for size in old if isinstance(size, int) and size >= _LEAST_TELLING_SIZE]
    operands = [fact for fact in visit.inputs if fact]
    is_float = any(fact.dtype and fact.dtype.kind == "float" for fact in operands)
    if is_float and (count := _stored_count(visit.vertex, telling)):
        raise visit.refuse(f"it computes with {count}, which may stand for the old size")


def _stored_count(vertex: Vertex, counts: Sequence[Size]) -> int | None:
    """One of `counts` that a small constant operand holds, as it is or as its reciprocal."""
    for wire in vertex.inputs:
        if wire and wire.constant and wire.constant.size <= _MOST_SCALES:
            numbers = wire.constant.numpy().astype(np.float64)
            for count in counts:
                if isinstance(count, int) and count > 1 and np.isclose(numbers[..., None], (count, 1 / count)).any():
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
    if array is None or not (array == array.take([0], axis)).all():
        raise visit.refuse(f"{wire.name!r} has {fact.shape[axis]} on that axis")
    fix = visit.fixes.setdefault(slot, Broadcast())
    assert isinstance(fix, Broadcast)
    fix.axes.append(axis)
    visit.inputs[slot] = Fact(fact.dtype, with_extent(fact.shape, axis, 1))


_RULES: dict[str, Callable[[Visit], None]] = {
    **dict.fromkeys(("AveragePool", "MaxPool", "LpPool"), _pool),
    **dict.fromkeys(("GatherND", "ScatterND", "GatherElements", "ScatterElements"), _by_stored_indices),
    **dict.fromkeys(("Div", "Mul", "Clip", "Min"), _scale),
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Range": _range,
    "ReduceSum": _reduce_sum,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
