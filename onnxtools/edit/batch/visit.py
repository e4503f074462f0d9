"""One node during the pass at the probe batch: its operands, and the ways in which a rule may change them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from onnxtools.edit.batch.fixes import Fix, Move, NodeInput, Repeat, Rescale, move_between
from onnxtools.edit.batch.layout import PROBE, Place, batch_axes, leading_products, old_shape
from onnxtools.edit.batch.provenance import Mark, Numbering, Provenance, merged
from onnxtools.edit.batch.static_values import StaticValues, are_equal, count_up
from onnxtools.graph.links import Scope, Wire
from onnxtools.model import Node
from onnxtools.operators.axes import with_extent
from onnxtools.operators.catalog import has_trait, moves_data, reads_elements
from onnxtools.operators.facts import Element, Extent, Fact, Shape
from onnxtools.operators.registry import Trait
from onnxtools.symbolic.formulas import Formula, Size

T = TypeVar("T")

INDEX_SLOT = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"), 1),
    "RoiAlign": 2,
}
_TARGET_SLOT = {"Expand": 1, "ConstantOfShape": 0}
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Min", "Max"})
_LONGEST_TRACE = 64


@dataclass(frozen=True, slots=True)
class Pass:
    """What the visits of one pass share."""

    batch: int
    """The old one."""
    fixed: bool
    """Whether the model declares that batch. One that declares a dynamic batch may mix its rows on purpose."""
    repairing: bool
    statics: StaticValues
    choose: Callable[[Hashable, Sequence[Any]], Any]
    provenance: Provenance


class Visit:
    """A rule that notes a fix also changes `inputs`, which the pass then takes in place of the real operands."""

    def __init__(self, shared: Pass, scope: Scope, node: Node, facts: Sequence[Fact | None]) -> None:
        self.shared, self.node, self.batch = shared, node, shared.batch
        self.inputs = list(facts)
        self.wires = [scope.find(name) if name else None for name in node.inputs]
        self.marks = [shared.provenance.mark(wire) for wire in self.wires]
        self.places: dict[int, Place] = {}
        """Of the batch, in the operands that have it."""
        self.fixes: list[tuple[NodeInput, Fix]] = []
        self.doubt: str | None = None
        """How the node seems to mix the rows."""
        self.uneven: dict[int, Place] = {}
        """The operands that would have to follow the batch, but whose old rows differ."""
        self._outer: dict[Extent, Size] = {}
        self._guesses: list[Hashable] = []
        for slot, fact in enumerate(facts):
            if len(axes := batch_axes(fact)) == 1:
                self.places[slot] = self.place_in(self.shape(slot)[axes[0]], axes[0], self.marks[slot])

    def place_in(self, extent: Extent, axis: int, mark: Mark) -> Place:
        assert extent is not None
        outer = mark.outer.get(extent, 1)
        return Place(axis, outer, extent // PROBE // self.batch // outer)

    def fact(self, slot: int) -> Fact | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def shape(self, slot: int) -> Shape:
        """Empty if the rank is unknown."""
        fact = self.fact(slot)
        return fact.shape or () if fact else ()

    def extent(self, slot: int, axis: int) -> Extent:
        """None also if the operand has no such axis."""
        shape = self.shape(slot)
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def values(self, slot: int) -> tuple[Element, ...]:
        """The elements of a vector, as far as they are known."""
        fact = self.fact(slot)
        return fact.value if fact and fact.value and len(fact.shape or ()) == 1 else ()

    def axis(self, default: int, rank: int) -> int | None:
        """The node's attribute `axis`, counted from the start."""
        axis = self.node.get("axis", default)
        return axis % rank if isinstance(axis, int) and -rank <= axis < rank else None

    def choose(self, key: Hashable, options: Sequence[T]) -> T:
        if len(options) > 1:
            self._guesses.append(key)
        chosen: T = self.shared.choose(key, options)
        return chosen

    def lands(self, place: Place) -> None:
        """Say how the batch lies within an axis that the node makes."""
        self._outer[place.length(self.batch) * PROBE] = place.outer

    @property
    def guesses(self) -> tuple[Hashable, ...]:
        """The keys of the last guesses that led here, the latest first."""
        return (*self._guesses[::-1], *merged(self.marks).guesses)

    def mark(self, numbering: Numbering) -> Mark:
        """For the node's outputs."""
        mark = merged(self.marks)
        reached = mark.reached or bool(self.places)
        if self._outer or (reached, numbering) != (mark.reached, mark.numbering):
            outer = self._outer or mark.outer
            mark = replace(mark, reached=reached, numbering=numbering, outer=outer)
        for key in self._guesses:
            mark = mark.after_guess(key)
        return mark

    def note(self, slot: int, fix: Fix, fact: Fact) -> None:
        self.fixes.append(((self.node, slot), fix))
        self.inputs[slot] = fact

    def rescale(self, slot: int, fix: Rescale) -> None:
        entry, fact = fix.target[fix.index], self.inputs[slot]
        assert fact and isinstance(entry, int | Formula)
        target = (*fix.target[: fix.index], entry * PROBE, *fix.target[fix.index + 1 :])
        self.note(slot, fix, replace(fact, value=target))

    def swap(self, slot: int, axis: int) -> bool:
        """Move an old batch of 1 to another axis of 1, with only such axes between them.

        An exporter leaves out a Transpose or Reshape that changes nothing at batch 1, such as [1, 1, 8] to [1, 1, 8].
        """
        place, shape, fact = self.places[slot], self.shape(slot), self.inputs[slot]
        if not (self.shared.repairing and self.shared.fixed and self.batch == 1 and place.alone and fact):
            return False
        low, high = sorted((place.axis, axis))
        if low < 0 or high >= len(shape) or shape[low : high + 1].count(1) != high - low:
            return False
        order = list(range(len(shape)))
        order[low], order[high] = high, low
        self.note(slot, Move(tuple(order)), Fact(fact.dtype, tuple(shape[source] for source in order)))
        self.places[slot] = Place(axis)
        return True

    def regroup(self, slot: int, axis: int, outer: Size) -> bool:
        """Put an old batch of 1 after a factor of `outer` within `axis`, as from batch*steps to steps*batch."""
        place, fact, shape = self.places[slot], self.inputs[slot], old_shape(self.shape(slot))
        if not (self.shared.repairing and self.shared.fixed and self.batch == 1 and fact and shape):
            return False
        if not 0 <= axis < len(shape) or shape[axis] % outer != 0:
            return False
        spans = leading_products(shape)
        move = move_between(shape, spans[place.axis] * place.outer, spans[axis] * outer)
        if move is None:
            return False
        back = tuple(-1 if index == axis else size for index, size in enumerate(shape) if isinstance(size, int))
        probed = with_extent(tuple(shape), axis, shape[axis] * PROBE)
        self.note(slot, replace(move, back=back), Fact(fact.dtype, probed))
        self.places[slot] = Place(axis, outer, shape[axis] // outer)
        self.lands(self.places[slot])
        return True

    def widen(self, slot: int, place: Place) -> bool:
        """Make an operand without the batch follow it at `place`, if it has the old length there and allows it."""
        fact, shape, old = self.fact(slot), self.shape(slot), place.length(self.batch)
        if not self.shared.repairing or not fact or batch_axes(fact) or not 0 <= place.axis < len(shape):
            return False
        wire = self.wires[slot]
        if wire is None or shape[place.axis] != old:
            return False
        if not self._rescale_source(wire, place.axis - len(shape)) and not self._repeat(slot, wire, fact, place):
            self.uneven[slot] = place
            return False
        self.widened(slot, place)
        return True

    def widened(self, slot: int, place: Place) -> None:
        fact = self.inputs[slot]
        assert fact
        self.inputs[slot] = Fact(
            fact.dtype, with_extent(self.shape(slot), place.axis, place.length(self.batch) * PROBE)
        )
        self.places[slot] = place
        self.lands(place)

    def _rescale_source(self, wire: Wire, axis: int) -> bool:
        """Change the target shape that alone sets this axis, counted from the end, if nothing else reads its result."""
        producer = self.shared.statics.shapes(wire.producer)
        slot = _TARGET_SLOT.get(producer.node.operator) if producer else None
        if producer is None or slot is None or slot >= len(producer.inputs):
            return False
        if len(wire.uses) != 1 or wire.returned_by:
            return False
        target = producer.inputs[slot]
        if not target or not target.value or len(target.value) < -axis or not isinstance(target.value[axis], int):
            return False
        if producer.node.operator == "Expand" and not _broadcasts(producer.inputs[0], axis):
            return False
        self.fixes.append(((producer.node, slot), Rescale(target.value, len(target.value) + axis)))
        return True

    def _repeat(self, slot: int, wire: Wire, fact: Fact, place: Place) -> bool:
        if isinstance(place.outer, Formula) and isinstance(place.inner, Formula):
            return False
        counts = False
        if self.batch > 1 and not self._is_broadcast(wire, place.axis - len(self.shape(slot))):
            rows = self.shared.statics.rows(wire, place)
            if rows is None:
                return False
            counts = not are_equal(rows)
            if counts and not (count_up(rows) and _may_number_rows(wire)):
                return False
        if counts:
            self.marks[slot] = replace(self.marks[slot], numbering=Numbering.COUNTED)
        self.fixes.append(((self.node, slot), Repeat(fact, place, counts)))
        return True

    def _is_broadcast(self, start: Wire, axis: int) -> bool:
        """Whether only broadcasting spreads a value over this axis. Its rows are then sure to be equal."""
        pending: list[Wire | None] = [start]
        for _ in range(_LONGEST_TRACE):
            if not pending:
                return True
            wire = pending.pop()
            shapes = self.shared.statics.shapes(wire.producer) if wire else None
            if not wire or not wire.producer or not shapes or not _spreads(shapes.node):
                return False
            operands = list(zip(wire.producer.inputs, shapes.inputs, strict=True))
            data = operands[: _TARGET_SLOT.get(shapes.node.operator)]
            pending += (operand for operand, fact in data if not _broadcasts(fact, axis))
        return False


def _spreads(node: Node) -> bool:
    return has_trait(node, Trait.ELEMENTWISE) or node.operator in _TARGET_SLOT


def _broadcasts(fact: Fact | None, axis: int) -> bool:
    return fact is not None and fact.shape is not None and (len(fact.shape) < -axis or fact.shape[axis] == 1)


def _may_number_rows(start: Wire) -> bool:
    """Whether a value goes into indices, other than those of a stored table, or only its shape is ever read."""
    wires, is_read = [start], False
    for wire in wires:
        is_read = is_read or bool(wire.returned_by)
        for vertex, slot in wire.uses:
            data = vertex.input(0)
            if slot == INDEX_SLOT.get(vertex.operator) and not (vertex.operator == "Gather" and data and data.constant):
                return True
            if moves_data(vertex.node, slot) or vertex.operator in _ARITHMETIC:
                wires += (output for output in vertex.outputs if output and output not in wires)
            elif reads_elements(vertex.node, slot):
                is_read = True
        if len(wires) > _LONGEST_TRACE:
            return False
    return not is_read
