"""What the shapes don't tell about a value, carried along during the pass at the probe batch."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.facts import Extent
from onnxtools.symbolic.formulas import Size

_REMEMBERED_GUESSES = 6


class Numbering(IntEnum):
    """Whether a value's elements are numbers of rows, or are computed from such."""

    NONE = 0
    FOUND = 1
    """By a search along the batch, as TopK and NonZero make."""
    COUNTED = 2
    """By a range that is as long as the batch."""


@dataclass(frozen=True, slots=True)
class Mark:
    """How one value depends on the batch."""

    reached: bool = False
    """Whether it is computed from the rows' elements."""
    varies: bool = False
    """Whether it is computed from any input's elements."""
    numbering: Numbering = Numbering.NONE
    outer: Mapping[Extent, Size] = field(default_factory=dict)
    """For an axis such as steps*batch, by its extent: the factor that comes before the batch."""
    guesses: tuple[Hashable, ...] = ()
    """The keys of the last guesses that led to it, the latest first."""

    def after_guess(self, key: Hashable) -> "Mark":
        return replace(self, guesses=(key, *self.guesses)[:_REMEMBERED_GUESSES])


NO_MARK = Mark()


def merged(marks: Iterable[Mark]) -> Mark:
    result = NO_MARK
    for mark in marks:
        if result is NO_MARK:
            result = mark
        elif mark is not NO_MARK and mark is not result:
            result = Mark(
                result.reached or mark.reached,
                result.varies or mark.varies,
                max(result.numbering, mark.numbering),
                {**mark.outer, **result.outer},
                _in_turns(result.guesses, mark.guesses),
            )
    return result


def _in_turns(first: tuple[Hashable, ...], second: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    if first == second or not second:
        return first
    ages = {key: age for age, key in enumerate(second)} | {key: age for age, key in enumerate(first)}
    return tuple(sorted(ages, key=ages.__getitem__)[:_REMEMBERED_GUESSES])


class Provenance:
    """The mark of each value so far."""

    def __init__(self, batched: Collection[str]) -> None:
        """`batched` names the model's inputs that have the batch."""
        self._batched = batched
        self._marks: dict[Wire, Mark] = {}
        self._entries: dict[Vertex, Mark] = {}

    def mark(self, wire: Wire | None) -> Mark:
        if wire is None or wire.scope is None or wire.constant:
            return NO_MARK
        if wire.producer is None:
            owner = wire.scope.owner
            if owner:
                return replace(self._entries.get(owner, NO_MARK), varies=True)
            return Mark(reached=wire.scope.function is not None or wire.name in self._batched, varies=True)
        own = self._marks.get(wire, NO_MARK)
        if not wire.producer.subgraphs:
            return own
        returned = (output for scope in wire.producer.subgraphs for output in scope.outputs if output.scope is scope)
        return merged([own, *map(self.mark, returned)])

    def leave(self, outputs: Iterable[Wire | None], mark: Mark) -> None:
        for wire in filter(None, outputs):
            self._marks[wire] = mark
            if wire.producer and wire.producer.subgraphs:
                self._entries[wire.producer] = mark
