"""The registry of MAC rules, and a node's operands as a rule sees them."""

from __future__ import annotations

from collections.abc import Callable

from onnxtools.operators.facts import Cause, Extent, Fact, product
from onnxtools.shapes.results import NodeShapes
from onnxtools.symbolic.formulas import Formula, Size


class UncountableError(Exception):
    """Raised in a rule, with the first cause as its text."""


class Operand:
    """An input or an output. Asking for what is unknown raises `UncountableError`."""

    __slots__ = ("fact", "label")

    def __init__(self, fact: Fact, label: str) -> None:
        self.fact, self.label = fact, label

    @property
    def shape(self) -> tuple[Extent, ...]:
        if self.fact.shape is None:
            raise self._unknown()
        return self.fact.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return self[:]

    @property
    def rows(self) -> Size:
        """The number of vectors along the last axis."""
        return self[:-1]

    @property
    def scalar(self) -> Size | None:
        """The one element, if it is a known integer."""
        value = self.fact.value
        return value[0] if value and len(value) == 1 and isinstance(value[0], int | Formula) else None

    def __getitem__(self, axes: int | slice) -> Size:
        """The length of an axis, or the product of several."""
        if isinstance(axes, int) and not -self.rank <= axes < self.rank:
            raise UncountableError(f"{self.label} has rank {self.rank}, which the operator doesn't take")
        extent = product(self.shape[axes]) if isinstance(axes, slice) else self.shape[axes]
        if extent is None:
            raise self._unknown()
        return extent

    def _unknown(self) -> UncountableError:
        return UncountableError(str(self.fact.cause or f"the shape of {self.label} is unknown"))


class Call:
    """A node with the shapes that reach it. `call[i]` is a required input."""

    __slots__ = ("node", "shapes")

    def __init__(self, shapes: NodeShapes) -> None:
        self.shapes, self.node = shapes, shapes.node

    def __getitem__(self, index: int) -> Operand:
        operand = self.optional(index)
        if operand is None:
            raise self.uncountable(f"input {index} is missing")
        return operand

    def optional(self, index: int) -> Operand | None:
        fact = self.shapes.inputs[index] if index < len(self.shapes.inputs) else None
        return Operand(fact, repr(self.node.inputs[index])) if fact else None

    @property
    def output(self) -> Operand:
        fact = self.shapes.outputs[0] if self.shapes.outputs else None
        if fact is None:
            raise self.uncountable("its output is missing")
        return Operand(fact, repr(self.node.outputs[0]))

    def number(self, attribute: str, default: int | None = None, *, least: int = 0) -> int:
        value = self.node.get(attribute, default)
        if not isinstance(value, int) or value < least:
            raise self.uncountable(f"its attribute {attribute} is missing or invalid")
        return value

    def text(self, attribute: str, default: str = "") -> str:
        value = self.node.get(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else default

    def length(self, attribute: str) -> int:
        """The number of items in a list attribute."""
        value = self.node.get(attribute)
        return len(value) if isinstance(value, tuple) else 0

    def uncountable(self, reason: str) -> UncountableError:
        return UncountableError(str(Cause(self.node, reason)))


Rule = Callable[[Call], Size]
RULES: dict[str, Rule] = {}


def macs_of(*operators: str) -> Callable[[Rule], Rule]:
    """Register a rule for operators, named as `Node.operator` names them."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def microsoft(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def either(*ways: Callable[[], Size]) -> Size:
    """A size that can be worked out in several ways: the first number, or else the first formula."""
    found: list[Size] = []
    failures: list[UncountableError] = []
    for way in ways:
        try:
            found.append(way())
        except UncountableError as failure:
            failures.append(failure)
        else:
            if isinstance(found[-1], int):
                return found[-1]
    if not found:
        raise failures[0]
    return found[0]
