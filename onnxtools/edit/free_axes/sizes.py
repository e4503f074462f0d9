"""The sizes that follow the freed axes: what each was in the original, and where the graph has it at run time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeGuard

from onnxtools.graph.links import Wire
from onnxtools.operators.facts import Element, Extent, Fact, product
from onnxtools.symbolic.formulas import Formula, Size, names, substitute

Factors = tuple[Size, ...]
"""An axis as the axes that were merged into it, the outermost first."""


class FreedSizes:
    def __init__(self, old: Mapping[str, int]) -> None:
        """`old` has the original's size for each freed dim."""
        self._old = old
        self.sources: dict[Size, tuple[Wire, int]] = {}
        """For each size that is no number, the first value of the main graph that has it, and on which axis."""
        self.merged: dict[Wire | None, Mapping[Extent, Factors]] = {}
        """For each value, the axes that a Reshape or Flatten on the way to it has merged."""

    def follows(self, size: Element) -> TypeGuard[Formula]:
        return isinstance(size, Formula) and not names(size).isdisjoint(self._old)

    def old(self, size: Size) -> Size:
        return substitute(size, self._old)

    @property
    def old_numbers(self) -> list[int]:
        """What the sizes seen so far were in the original."""
        return [old for size in self.sources if self.follows(size) and isinstance(old := self.old(size), int)]

    def iter_axes(self, fact: Fact | None) -> Iterator[tuple[int, Formula]]:
        """The axes of a value that follow the freed ones."""
        for axis, size in enumerate((fact and fact.shape) or ()):
            if self.follows(size):
                yield axis, size

    def note(self, wire: Wire, fact: Fact | None) -> None:
        for axis, size in enumerate((fact and fact.shape) or ()):
            if isinstance(size, Formula):
                self.sources.setdefault(size, (wire, axis))

    def once_were(self, number: Element) -> list[Size]:
        """The sizes seen so far that were this number in the original."""
        return [size for size in self.sources if self.follows(size) and self.old(size) == number != 1]

    def regroup(self, factors: Sequence[Size], after: Sequence[Size]) -> list[Factors] | None:
        """Deal the factors of a Reshape's input out over its output, whose old shape is `after`.

        None if a freed axis would have to be split, or was 1: the old shapes then don't tell where it goes.
        """
        waiting = [factor for factor in reversed(factors) if factor != 1]
        axes = []
        for length in after:
            axis: list[Size] = []
            while length != 1:
                if not waiting or self.old(waiting[-1]) == 1:
                    return None
                factor = waiting.pop()
                if length % self.old(factor) != 0:
                    if self.follows(factor) or factor % length != 0:
                        return None
                    waiting.append(factor // length)
                    factor = length
                axis.append(factor)
                length //= self.old(factor)
            axes.append(tuple(axis))
        return None if waiting else axes


def factors_of(shape: Sequence[Size], merged: Mapping[Extent, Factors]) -> Factors:
    """The axes in row-major order, with those that are known to be merged taken apart."""
    return tuple(factor for size in shape for factor in merged.get(size, (size,)))


def length_of(factors: Factors) -> Size:
    length = product(factors)
    assert length is not None
    return length
