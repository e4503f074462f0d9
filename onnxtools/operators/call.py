"""A node as a rule sees it: checked access to its inputs and attributes, and two ways to give up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from onnxtools import dtypes
from onnxtools.dtypes import DType
from onnxtools.model import Node
from onnxtools.operators import limits
from onnxtools.operators.elements import Order, as_size
from onnxtools.operators.facts import Cause, Element, Extent, Fact, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Unknown(Exception):
    """The outputs' shapes can't be told. Without a message, the cause is an input's or was noted on the call."""


class Mismatch(Exception):
    """The node is sure to fail on these shapes."""


class Call:
    __slots__ = ("cause", "inputs", "node", "order", "stored", "version")

    def __init__(
        self,
        node: Node,
        inputs: tuple[Fact | None, ...],
        version: int,
        order: Order,
        stored: Callable[[str], Fact],
    ) -> None:
        self.node, self.inputs, self.version, self.order = node, inputs, version, order
        self.stored = stored
        """What the file stores for a value, which may be stale."""
        self.cause: Cause | None = None

    def lose(self, reason: str) -> None:
        """Say why part of the result is unknown. The first reason stands."""
        self.cause = self.cause or Cause(self.node, reason)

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
        fact = self.inputs[index] if index < len(self.inputs) else None
        return None if fact is None else fact.dtype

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
        self.lose(f"its result depends on the values in {self.node.inputs[index]!r}")
        if fact.value is not None:
            return fact.value
        count = fact.size
        if not isinstance(count, int) or count > limits.READ_INDICES:
            raise Unknown
        return (None,) * count

    def sizes(self, index: int, attribute: str = "") -> Shape | None:
        """Whole numbers from an input, or from the attribute that held them in older opsets. None if omitted."""
        if attribute in self.node.attributes:
            return self.integers(attribute)
        return tuple([self.order.plainest(as_size(each)) for each in self.elements(index)]) if self.has(index) else None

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


def foldable_count(shape: Shape | None) -> int | None:
    """The number of elements, if they are few enough to compute."""
    if shape is None:
        return None
    count = 1
    for extent in shape:
        if not isinstance(extent, int) or not 0 <= extent <= limits.FOLDED:
            return None
        count *= extent or 1
    return None if count > limits.FOLDED else 0 if 0 in shape else count


def as_array(fact: Fact) -> NDArray[Any] | None:
    """A small tensor as an array of objects, so that numpy can move formulas and unknown elements about."""
    import numpy

    value = fact.value
    if value is None:
        count = foldable_count(fact.shape)
        if count is None:
            return None
        value = (None,) * count
    shape = [extent for extent in fact.shape or () if isinstance(extent, int)]
    if math.prod(shape) != len(value) or len(shape) > 32:
        return None
    return numpy.fromiter(value, object, len(value)).reshape(shape)


def moved(shape: Shape, sources: Iterable[Fact], move: Callable[..., Any], dtype: DType | None = None) -> Fact:
    """A tensor whose elements are those of the sources, rearranged by a numpy function if all are small."""
    import numpy

    facts = list(sources)
    dtype = dtype or facts[0].dtype
    if all(fact.value is None for fact in facts) or foldable_count(shape) is None:
        return Fact(dtype, shape)
    arrays = [as_array(fact) for fact in facts]
    if any(array is None for array in arrays):
        return Fact(dtype, shape)
    return Fact(dtype, shape, tuple(numpy.asarray(move(*arrays), object).ravel().tolist()))


def expanded(fact: Fact, shape: Shape) -> Fact:
    import numpy

    numbers = [extent for extent in shape if isinstance(extent, int)]
    return moved(shape, [fact], lambda array: numpy.broadcast_to(array, numbers))
