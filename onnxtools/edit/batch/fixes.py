"""The changes that an operand can need. `repairs.py` finds them, and `applying.py` makes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.edit.batch.layout import Place
from onnxtools.model import Node
from onnxtools.operators.facts import Element, Fact, product
from onnxtools.symbolic.formulas import Size

TO_THE_END = (1 << 63) - 1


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
class Multiply:
    """These entries of a constant count whole batches: the sizes of a Split, or the bounds of a Slice."""

    values: tuple[int, ...]
    entries: tuple[int, ...]
    operand: Fact


@dataclass(frozen=True, slots=True)
class Overwrite:
    """A constant needs other values, the same for every batch."""

    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    """An operand without the batch has to be there once for each row."""

    operand: Fact
    place: Place
    counts: bool = False
    """Whether it grows by a fixed step from row to row, as a folded `arange(batch)` does. If not, rows are equal."""


@dataclass(frozen=True, slots=True)
class Renumber:
    """Indices into an axis that holds the batch have to point to their own row."""

    operand: Fact
    place: Place
    """Of the batch in the indices."""
    data: Place
    """Of the batch in the node's first input."""
    column: int | None = None
    """For GatherND and ScatterND, which entry of the indices' last axis goes to that axis."""


@dataclass(frozen=True, slots=True)
class Move:
    """The batch has to change places with other axes, which took no Transpose while it was 1."""

    order: tuple[int, ...]
    view: tuple[int, ...] | None = None
    """A shape to take first, in which the batch has an axis of its own."""
    back: tuple[int, ...] | None = None
    """A shape to take afterwards."""


def move_between(shape: Sequence[Size], blocks: Size, wanted: Size) -> Move | None:
    """What takes a batch of 1 that repeats in so many `blocks` to where it repeats in `wanted` ones."""
    whole = product(shape)
    if not (whole and isinstance(whole, int) and isinstance(blocks, int) and isinstance(wanted, int)):
        return None
    if wanted % blocks == 0:
        return Move((0, 2, 1, 3), (blocks, -1, wanted // blocks, whole // wanted))
    if blocks % wanted == 0:
        return Move((0, 2, 1, 3), (wanted, blocks // wanted, -1, whole // blocks))
    return None


Fix = Rescale | Multiply | Overwrite | Repeat | Renumber | Move
NodeInput = tuple[Node, int]
