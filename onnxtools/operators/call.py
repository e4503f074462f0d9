"""A node as a rule sees it: checked access to its inputs and attributes, and two ways to give up.

A shape rule can pass on what it doesn't know, so `call.shape(0)` has None for an unknown axis. A count is of no use
unless it is whole, so `call[0]` is an `Operand`, which raises `Unknown` when it is asked for such an axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxtools import dtypes
from onnxtools.dtypes import DType
from onnxtools.model import Node
from onnxtools.operators import limits
from onnxtools.operators.elements import Order, as_size
from onnxtools.operators.facts import UNKNOWN, Cause, Element, Extent, Fact, Shape, product
from onnxtools.symbolic.formulas import Formula, Size

Output = Fact | Shape | None
"""A whole fact, or a shape to which the operator's element type is added."""

OutputShapes = Output | list[Output]
"""One output, or a list that may go on past the outputs that the node has."""


class Unknown(Exception):
    """The answer can't be told. Give a reason or an earlier `Cause`, unless an input or the call has noted one."""

    def cause_at(self, node: Node) -> Cause:
        why = self.args[0] if self.args else "the shape of an input is unknown"
        return why if isinstance(why, Cause) else Cause(node, why)


class Mismatch(Exception):
    """The node is sure to fail on these shapes."""


@dataclass(slots=True)
class Operand:
    """An input or an output. Asking for what is unknown raises `Unknown`."""

    fact: Fact
    name: str

    @property
    def shape(self) -> Shape:
        if self.fact.shape is None:
            raise self._unknown()
        return self.fact.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> tuple[Size, ...]:
        return tuple(self[axis] for axis in range(self.rank))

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
        return self.fact.scalar if isinstance(self.fact.scalar, int | Formula) else None

    def __getitem__(self, axes: int | slice) -> Size:
        """The length of an axis, or the product of several."""
        if isinstance(axes, int) and not -self.rank <= axes < self.rank:
            raise Unknown(Cause(None, f"{self.name!r} has rank {self.rank}, which the operator doesn't take"))
        extent = product(self.shape[axes]) if isinstance(axes, slice) else self.shape[axes]
        if extent is None:
            raise self._unknown()
        return extent

    def _unknown(self) -> Unknown:
        return Unknown(self.fact.cause or Cause(None, f"the shape of {self.name!r} is unknown"))


@dataclass(slots=True, eq=False)
class Call:
    """A node with what is known of its inputs, as a shape rule or a MAC rule sees it."""

    node: Node
    inputs: tuple[Fact | None, ...]
    version: int
    operands: tuple[int, ...]
    """As in `registry.Operator`."""
    order: Order
    stored: Callable[[str], Fact] = lambda name: UNKNOWN
    """What the file stores for a value, which may be stale. For shape rules."""
    outputs: tuple[Fact | None, ...] = ()
    """What the shape pass found. For MAC rules."""
    cause: Cause | None = None

    def __getitem__(self, index: int) -> Operand:
        return Operand(self.fact(index), self.node.inputs[index])

    def optional(self, index: int) -> Operand | None:
        return self[index] if self.has(index) else None

    @property
    def output(self) -> Operand:
        if not self.outputs or self.outputs[0] is None:
            raise Unknown("its output is missing")
        return Operand(self.outputs[0], self.node.outputs[0])

    def slot(self, operand: int) -> int:
        """Where the node keeps that input of its plain form: a weight is input 1 of MatMul, and 3 of QLinearMatMul."""
        return self.operands[operand] if self.operands else operand

    def lose(self, reason: str, *, by_values: bool = False) -> None:
        """Say why part of the result is unknown. The first reason stands."""
        self.cause = self.cause or Cause(self.node, reason, by_values)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index] if index < len(self.inputs) else None
        if fact is None:
            raise Unknown(f"it lacks input {index}")
        return fact

    def facts(self) -> list[Fact]:
        return [fact for fact in self.inputs if fact is not None]

    def dtype(self, index: int) -> DType | None:
        return self.fact(index).dtype if self.has(index) else None

    def shape(self, index: int, rank: int | None = None) -> Shape:
        """An input's shape. With `rank`, any other rank is a mismatch, and an unknown one is taken to be it."""
        shape = self.fact(index).shape
        if shape is None:
            if rank is None:
                raise Unknown
            return (None,) * rank
        if rank is not None and len(shape) != rank:
            raise Mismatch(f"input {self.node.inputs[index]!r} has rank {len(shape)}, not {rank}")
        return shape

    def elements(self, index: int) -> tuple[Element, ...]:
        """The elements of an input that the output's shape depends on, with None for those that are unknown."""
        fact = self.fact(index)
        if fact.value is not None and None not in fact.value:
            return fact.value
        self.cause = self.cause or fact.value_cause or fact.cause
        self.lose(f"its result depends on the values in {self.node.inputs[index]!r}", by_values=True)
        if fact.value is not None:
            return fact.value
        count = fact.size
        if not isinstance(count, int) or count > limits.READ_INDICES:
            raise Unknown
        return (None,) * count

    def lengths(self, index: int) -> Shape:
        """The elements of an input as whole numbers."""
        return tuple(map(as_size, self.elements(index)))

    def sizes(self, index: int, attribute: str = "") -> Shape | None:
        """Whole numbers from an input, or from the attribute that held them in older opsets. None if omitted."""
        if attribute in self.node.attributes:
            return self.integers(attribute)
        return tuple(map(self.order.plainest, self.lengths(index))) if self.has(index) else None

    def size(self, index: int) -> Extent:
        """The one element of an input."""
        elements = self.elements(index)
        if len(elements) != 1:
            raise Unknown(f"input {self.node.inputs[index]!r} is not a single number")
        return as_size(elements[0])

    def numbers(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        """As `sizes`, where only plain numbers will do."""
        sizes = self.sizes(index, attribute)
        if sizes is None:
            return None
        numbers = tuple(size for size in sizes if isinstance(size, int))
        if len(numbers) != len(sizes):
            raise Unknown(f"the values in {self.node.inputs[index]!r} depend on free dims; bind them with --dim")
        return numbers

    def integer(self, name: str, default: int | None = None) -> int:
        value: int = self._attribute(name, "int", default)
        return value

    def count(self, name: str, default: int | None = None, *, least: int = 0) -> int:
        """An integer attribute that counts something."""
        value = self.node.get(name, default)
        if not isinstance(value, int) or value < least:
            raise Unknown(f"its attribute {name} is missing or invalid")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.integer(name, default)
        if value not in (0, 1):
            raise Unknown(f"its attribute {name!r} is {value}, which runtimes read as either true or false")
        return bool(value)

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self._attribute(name, "ints", default))

    def floats(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(self._attribute(name, "floats", default))

    def text(self, name: str, default: str | None = None) -> str:
        value = self._attribute(name, "string", default)
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def element_type(self, name: str) -> DType | None:
        """The type that an attribute names. Cast spelled it as text before opset 6."""
        value = self.node.get(name)
        if isinstance(value, bytes):
            return next((each for each in dtypes.BY_NAME.values() if each.onnx_name.encode() == value.upper()), None)
        return dtypes.from_number(value) if isinstance(value, int) and value else None

    def _attribute(self, name: str, kind: str, default: Any) -> Any:
        found = self.node.attributes.get(name)
        if found is None or found.value is None:
            if default is None:
                raise Unknown(f"it lacks the attribute {name!r}")
            return default
        if found.kind != kind:
            raise Unknown(f"its attribute {name!r} is of kind {found.kind}, not {kind}")
        return found.value
