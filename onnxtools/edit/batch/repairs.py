"""Finding the operands that hold the old batch, during one shape pass at the probe batch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxtools.edit.batch.equal_rows import BROADCASTING, EqualRows
from onnxtools.edit.batch.layout import (
    PROBE,
    batch_axes,
    holds_batch,
    landing_axes,
    leading_products,
    old_shape,
    rank_landings,
    resolve_target,
)
from onnxtools.model import Graph, Node
from onnxtools.operators.axes import with_extent
from onnxtools.operators.facts import Element, Fact, product
from onnxtools.runtime.batch_axes import RECURRENT, recurrent_slots
from onnxtools.symbolic.formulas import Formula, Size

TO_THE_END = (1 << 63) - 1

# Operators that are told their whole output shape, and keep the axes of their first input.
_OUTPUT_SHAPE_SLOT = {"Resize": 3, "MaxUnpool": 2, "AffineGrid": 1}


@dataclass(frozen=True, slots=True)
class Rescale:
    """Entry `index` of a target shape has to follow the batch."""

    target: tuple[Element, ...]
    index: int
    reshaped: tuple[Size, ...] | None = None
    """A Reshape's output at the old batch."""
    keeps_axis: bool = False
    """Whether a 0 at `index` would copy the right size from a Reshape's input."""


@dataclass(frozen=True, slots=True)
class Overwrite:
    """A constant needs other values, the same for every batch."""

    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    """An operand that is the same for each row has to be there once for each."""

    rank: int
    axis: int
    per_row: int


Fix = Rescale | Overwrite | Repeat
NodeInput = tuple[Node, int]
Choose = Callable[[Hashable, Sequence[int]], int]
_Inputs = list[Fact | None]


class RepairFinder:
    """The shape pass's `rewrite`: it notes each fix, and hands the pass the operands as they will be after it."""

    def __init__(self, batch: int, equal_rows: EqualRows, choose: Choose) -> None:
        self._batch, self._equal_rows, self._choose = batch, equal_rows, choose
        self._fixes: dict[Node, dict[NodeInput, Fix]] = {}
        self._reached: set[str] = set()
        # For an axis such as steps*batch: its extent, and the factor that comes before the batch.
        self._folds: dict[str, tuple[Element, Size]] = {}

    @property
    def fixes(self) -> dict[NodeInput, Fix]:
        return {operand: fix for fixes in self._fixes.values() for operand, fix in fixes.items()}

    def __call__(self, graph: Graph, node: Node, facts: tuple[Fact | None, ...]) -> tuple[Fact | None, ...]:
        # A loop's body is passed over until its shapes settle, and the last pass counts.
        self._fixes.pop(node, None)
        carriers = {slot: axes[0] for slot, fact in enumerate(facts) if len(axes := batch_axes(fact)) == 1}
        reached = bool(carriers) or not self._reached.isdisjoint(node.inputs)
        inputs = list(facts)
        if node.operator == "Expand" and not carriers:
            self._expand_constant(graph, node, inputs)
        if not reached or node.operator in ("Shape", "Size"):
            return tuple(inputs)
        self._reached.update(node.outputs)
        if fold := next((self._folds[name] for name in node.inputs if name in self._folds), None):
            self._folds.update(dict.fromkeys(node.outputs, fold))
        if node.operator == "Reshape":
            self._reshape(node, inputs, carriers.get(0))
        elif node.operator == "Concat" or node.operator in BROADCASTING or node.operator in RECURRENT:
            self._meet(graph, node, inputs, carriers)
        elif 0 in carriers and (data := inputs[0]) and data.shape:
            self._follow(node, inputs, data.shape, carriers[0])
        return tuple(inputs)

    def _follow(self, node: Node, inputs: _Inputs, shape: Sequence[Size | None], axis: int) -> None:
        extent = shape[axis]
        assert extent is not None
        if node.operator == "Expand":
            index = len(_values(inputs, 1)) - len(shape) + axis
            if index >= 0 and _values(inputs, 1)[index] == extent // PROBE != 1:
                self._rescale(node, inputs, 1, Rescale(_values(inputs, 1), index))
        elif (slot := _OUTPUT_SHAPE_SLOT.get(node.operator)) is not None:
            place = _place(node.get("axes"), axis, len(shape))
            if place is not None and _values(inputs, slot)[place : place + 1] == (extent // PROBE,):
                self._rescale(node, inputs, slot, Rescale(_values(inputs, slot), place))
        elif node.operator == "Slice":
            self._slice(node, inputs, len(shape), axis, extent // PROBE)
        elif node.operator == "Flatten" and isinstance(split := node.get("axis", 1), int):
            merged = shape[:split] if axis in range(len(shape))[:split] else shape[split:]
            start = 0 if axis in range(len(shape))[:split] else len(shape) - len(merged)
            if (outer := product([*shape[start:axis], self._outer(node.inputs[0], extent)])) is not None:
                self._folds.update(dict.fromkeys(node.outputs, (product(merged), outer)))

    def _outer(self, name: str, extent: Element) -> Size:
        folded, outer = self._folds.get(name, (None, 1))
        return outer if folded == extent else 1

    def _note(self, node: Node, operand: NodeInput, fix: Fix) -> None:
        self._fixes.setdefault(node, {})[operand] = fix

    def _rescale(self, node: Node, inputs: _Inputs, slot: int, fix: Rescale) -> None:
        entry, fact = fix.target[fix.index], inputs[slot]
        assert fact and isinstance(entry, int | Formula)
        self._note(node, (node, slot), fix)
        inputs[slot] = replace(fact, value=(*fix.target[: fix.index], entry * PROBE, *fix.target[fix.index + 1 :]))

    def _reshape(self, node: Node, inputs: _Inputs, axis: int | None) -> None:
        values = _values(inputs, 1)
        if not values or inputs[0] is None:
            return
        shape, allow_zero = inputs[0].shape, bool(node.get("allowzero"))
        before, target = None if shape is None else old_shape(shape), old_shape(values)
        follows = any(map(holds_batch, values))
        if shape is None or before is None or target is None:
            # Too little is known to count elements. By custom, the first axis is the batch, and stays it.
            first = shape[0] if shape else None
            old = self._batch if first is None else first // PROBE
            if (first is None or axis == 0) and values[0] == old and not follows and shape != () and not axis:
                self._rescale(node, inputs, 1, Rescale(values, 0, keeps_axis=not allow_zero and axis == 0))
            return
        after = resolve_target(before, target, allow_zero=allow_zero)
        if axis is None or after is None:
            return
        blocks = leading_products(before)[axis] * self._outer(node.inputs[0], shape[axis])
        axes = landing_axes(after, blocks, self._batch)
        copied = not allow_zero and values[axis : axis + 1] == (0,)
        if follows or copied:
            axes = [each for each in axes if holds_batch(values[each]) or (copied and each == axis)]
        if not axes:
            return
        index = self._choose((*before, "to", *target, axis), rank_landings(axes, before, axis, target, after))
        fold = after[index] * PROBE, blocks // leading_products(after)[index]
        self._folds.update(dict.fromkeys(node.outputs, fold))
        if not follows and not copied and values[index] not in (-1, 0):
            keeps_axis = not allow_zero and index == axis and after[index] == before[axis]
            self._rescale(node, inputs, 1, Rescale(values, index, tuple(after), keeps_axis))

    def _slice(self, node: Node, inputs: _Inputs, rank: int, axis: int, old: Size) -> None:
        """A slice of all the old rows is meant to take all rows. TensorFlow's exports spell `x[:, 1:]` so."""
        starts, ends, axes, steps = (_values(inputs, slot) for slot in range(1, 5))
        unknown = any(inputs[slot] and not _values(inputs, slot) for slot in range(1, len(inputs)))
        place = _place(axes or None, axis, rank)
        numbers = tuple(end for end in ends if isinstance(end, int) and not holds_batch(end))
        if unknown or place is None or not place < len(starts) == len(ends) == len(numbers) or not isinstance(old, int):
            return
        if starts[place] == 0 and old <= numbers[place] < old * PROBE and steps[place : place + 1] in ((), (1,)):
            fact = inputs[2]
            assert fact
            end = (1 << 31) - 1 if fact.dtype and fact.dtype.bits == 32 else TO_THE_END
            fix = Overwrite(numbers, (*numbers[:place], end, *numbers[place + 1 :]))
            self._note(node, (node, 2), fix)
            inputs[2] = replace(fact, value=fix.after)

    def _meet(self, graph: Graph, node: Node, inputs: _Inputs, carriers: Mapping[int, int]) -> None:
        """Operands without the batch meet one that has it. Those that don't broadcast have to be repeated."""
        leader = next(iter(carriers), None)
        if leader is None or not (fact := inputs[leader]) or not fact.shape:
            return
        extent = fact.shape[carriers[leader]]
        if not isinstance(extent, int) or self._outer(node.inputs[leader], extent) != 1:
            return
        for slot, axis in _aligned_axes(node, inputs, leader, carriers[leader], extent // PROBE).items():
            self._widen(graph, node, inputs, slot, axis, extent)

    def _expand_constant(self, graph: Graph, node: Node, inputs: _Inputs) -> None:
        """A tracer records `zeros(batch, n)` as a constant of the old batch, expanded to a shape that follows it."""
        target = _values(inputs, 1)
        for index, extent in enumerate(target):
            if isinstance(extent, int) and holds_batch(extent) and extent > PROBE and (data := inputs[0]):
                self._widen(graph, node, inputs, 0, len(data.shape or ()) - len(target) + index, extent)

    def _widen(self, graph: Graph, node: Node, inputs: _Inputs, slot: int, axis: int, extent: int) -> None:
        """Make an operand's axis follow the batch, if it is of the old size and that can be done."""
        fact, old = inputs[slot], extent // PROBE
        if not fact or not fact.shape or batch_axes(fact) or axis < 0 or fact.shape[axis : axis + 1] != (old,):
            return
        rows, rank = self._equal_rows, len(fact.shape)
        wire = rows.find(graph, node.inputs[slot])
        if wire is None:
            return
        if source := rows.sole_target(wire, axis - rank):
            producer, target_slot, target = source
            self._note(node, (producer, target_slot), Rescale(target, len(target) + axis - rank))
        elif old % self._batch == 0 and (self._batch == 1 or rows.along(wire, axis - rank, self._batch)):
            self._note(node, (node, slot), Repeat(rank, axis, old // self._batch))
        else:
            return
        inputs[slot] = replace(fact, shape=with_extent(fact.shape, axis, extent), value=None)


def _aligned_axes(node: Node, inputs: _Inputs, leader: int, axis: int, old: int) -> dict[int, int]:
    """For each operand, the axis that must be as long as the batch axis of operand `leader`."""
    ranks = [len(fact.shape or ()) if fact else 0 for fact in inputs]
    if node.operator in RECURRENT:
        slots = recurrent_slots(node)
        return slots if slots.get(leader) == axis else {}
    if node.operator == "Concat":
        return {} if node.get("axis") in (axis, axis - ranks[leader]) else dict.fromkeys(range(len(inputs)), axis)
    if old == 1 or (node.operator == "MatMul" and axis >= ranks[leader] - 2):
        return {}
    return {slot: axis - ranks[leader] + rank for slot, rank in enumerate(ranks)}


def _values(inputs: _Inputs, slot: int) -> tuple[Element, ...]:
    fact = inputs[slot] if slot < len(inputs) else None
    return fact.value if fact and fact.value and len(fact.shape or ()) == 1 else ()


def _place(axes: object, axis: int, rank: int) -> int | None:
    """The position of `axis` in a list of axes. No list means every axis."""
    if not isinstance(axes, tuple):
        return axis
    return next((place for place, each in enumerate(axes) if each in (axis, axis - rank)), None)
