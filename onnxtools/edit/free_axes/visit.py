"""One node during the pass with freed axes: its operands, and the ways in which a rule may change them."""

from collections.abc import Sequence
from dataclasses import replace

from onnxtools.edit.free_axes.fixes import Broadcast, Entries
from onnxtools.edit.free_axes.sizes import Factors, FreedSizes, length_of
from onnxtools.graph.links import Vertex
from onnxtools.model import Node
from onnxtools.operators.facts import Element, Extent, Fact
from onnxtools.symbolic.formulas import Formula


class ObstacleError(Exception):
    """A node fixes a freed size. The message says how."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class Visit:
    """One node, with its operands as they will be after the repairs."""

    def __init__(self, vertex: Vertex, facts: Sequence[Fact | None], sizes: FreedSizes, *, guesses: bool) -> None:
        self.vertex, self.node, self.sizes, self._guesses = vertex, vertex.node, sizes, guesses
        self.inputs = list(facts)
        self.fixes: dict[int, Entries | Broadcast] = {}
        self.merged: dict[Extent, Factors] = {}
        for wire in reversed(vertex.inputs):
            self.merged.update(sizes.merged.get(wire, {}))
        self.freed = dict(self.sizes.iter_axes(self.fact(0)))
        """The axes of the first operand that follow the freed ones."""

    def fact(self, slot: int) -> Fact | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def shape(self, slot: int) -> tuple[Extent, ...]:
        fact = self.fact(slot)
        return (fact and fact.shape) or ()

    def values(self, slot: int) -> tuple[Element, ...]:
        fact = self.fact(slot)
        return (fact and fact.value) or ()

    def axis(self) -> int:
        axis = self.node.get("axis", 0)
        return axis % (len(self.shape(0)) or 1) if isinstance(axis, int) else 0

    def refuse(self, reason: str) -> ObstacleError:
        return ObstacleError(self.node, reason)

    def set_entry(self, slot: int, index: int, factors: Factors) -> None:
        fact = self.inputs[slot]
        assert fact and fact.value
        if any(isinstance(factor, Formula) and factor not in self.sizes.sources for factor in factors):
            raise self.refuse("it holds a size that no value of the main graph has")
        fix = self.fixes.setdefault(slot, Entries(fact))
        assert isinstance(fix, Entries)
        fix.factors[index] = factors
        self.inputs[slot] = replace(fact, value=(*fact.value[:index], length_of(factors), *fact.value[index + 1 :]))

    def guess_entry(self, slot: int, index: int) -> None:
        """If the pass may guess: an entry that is the old value of just one size is taken to be that size."""
        candidates = self.sizes.once_were(self.values(slot)[index])
        if self._guesses and len(candidates) == 1:
            self.set_entry(slot, index, (candidates[0],))
