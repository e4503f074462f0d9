"""The changes that an operand can need once an axis is freed."""

from dataclasses import dataclass, field

from onnxtools.edit.free_axes.sizes import Factors
from onnxtools.operators.facts import Fact
from onnxtools.symbolic.formulas import Size


@dataclass(slots=True)
class Entries:
    """These entries of a list of sizes become products of sizes that are read at run time."""

    operand: Fact
    factors: dict[int, Factors] = field(default_factory=dict)


@dataclass(slots=True)
class Broadcast:
    """A constant that repeats itself along these axes keeps one slice of each."""

    axes: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Count:
    """A constant that counts up from `start` along `axis`, as a folded `arange` does, gets this length there."""

    operand: Fact
    axis: int
    start: int
    length: Size


Fix = Entries | Broadcast | Count
