"""One node during the pass with freed axes: its operands, and the ways in which a rule may change them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.free_axes.fixes import Entries, Fix
from onnxtools.edit.free_axes.sizes import Factors, FreedSizes, length_of
from onnxtools.graph.links import Vertex
from onnxtools.model import Node
from onnxtools.operators.facts import Element, Extent, Fact
from onnxtools.symbolic.formulas import Formula, Size


class ObstacleError(Exception):
    """A node fixes a freed size. The message says how."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class Visit:
    """One node, with its operands as they will be after the repairs."""

    def __init__(
        self, vertex: Vertex, facts: Sequence[Fact | None], sizes: FreedSizes, takes_guess: Callable[[NodeInput], bool]
    ) -> None:
        self.vertex, self.node, self.sizes, self._takes_guess = vertex, vertex.node, sizes, takes_guess
        self.inputs = list(facts)
        self.fixes: dict[int, Fix] = {}
        self.guessed: list[int] = []
        """The slots of the operands that could be guessed at."""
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

    def guess(self, slot: int, numbers: Mapping[int, Element]) -> dict[int, Size]:
        """Of these numbers of an operand, by position, the sizes that they once were, if the pass takes that guess.

        Equal numbers go to the sizes that had that value in turn, as to the height and width of a square image.
        """
        found: dict[int, Size] = {}
        for index, number in numbers.items():
            if candidates := self.sizes.once_were(number):
                turn = sum(numbers[earlier] == number for earlier in found)
                found[index] = candidates[turn % len(candidates)]
        if not found:
            return {}
        self.guessed.append(slot)
        return found if self._takes_guess((self.node, slot)) else {}

    def guess_entries(self, slot: int, indices: Iterable[int] | None = None) -> None:
        """By default, at all the entries of a list of sizes."""
        values = self.values(slot)
        numbers = {index: values[index] for index in (range(len(values)) if indices is None else indices)}
        for index, size in self.guess(slot, numbers).items():
            self.set_entry(slot, index, (size,))
