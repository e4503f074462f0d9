"""What the shape pass knows about one value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from onnxtools.dtypes import DType
from onnxtools.model import Node, ValueType
from onnxtools.shapes.formulas import Formula, Size

Extent = Size | None
"""The length of an axis: a number, a formula in the free dims, or None where it is unknown."""

Shape = tuple[Extent, ...]

Element = bool | int | float | Formula | None
"""One element of a small tensor, None where it is unknown."""

Kind = Literal["tensor", "sparse_tensor", "sequence", "map", "optional", "opaque", "unknown"]


@dataclass(frozen=True, slots=True)
class Cause:
    """Where knowledge was first lost. `node` is None if that was at an input or a weight, which `reason` names."""

    node: Node | None
    reason: str

    def __str__(self) -> str:
        return self.reason if self.node is None else f"{node_label(self.node)}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Fact:
    """A value's type, shape and, if it is small, its elements. `shape` is None for an unknown rank."""

    dtype: DType | None = None
    shape: Shape | None = None
    value: tuple[Element, ...] | None = None
    """The elements in row-major order. Only a small tensor whose shape is all numbers has them."""
    kind: Kind = "tensor"
    element: Fact | None = None
    """What holds for every item of a sequence, for the content of an optional, or for the values of a map."""
    items: tuple[Fact, ...] | None = None
    """Each item of a sequence of known length; none or one for an optional that is known to be empty or full."""
    cause: Cause | None = None
    """Why the shape is not wholly known. It is set on every tensor for which `resolved` is false."""
    value_cause: Cause | None = None
    """Why elements are unknown that were computed from unknown shapes or unreadable weights."""

    @property
    def resolved(self) -> bool:
        """Whether this is a tensor with a number or a formula for each axis."""
        return self.shape is not None and None not in self.shape

    @property
    def size(self) -> Extent:
        """The number of elements."""
        return None if self.shape is None else product(self.shape)

    @property
    def nbytes(self) -> Extent:
        """The packed size of a tensor, or of the tensors in a sequence. None for strings and maps."""
        if self.items is not None:
            return total(item.nbytes for item in self.items)
        size = self.size
        if size is None or self.dtype is None or self.dtype.bits is None:
            return None
        return (size * self.dtype.bits + 7) // 8

    @property
    def type(self) -> ValueType | None:
        """The type as a model would store it, with each formula as a dim's name. None if nothing is known."""
        if self.kind == "unknown":
            return None
        shape = self.shape and tuple(each.label if isinstance(each, Formula) else each for each in self.shape)
        return ValueType(self.kind, self.dtype, shape, self.element and self.element.type)


def product(extents: Iterable[Extent]) -> Extent:
    """The product, or None if a factor is unknown and none is 0."""
    result: Size = 1
    unknown = False
    for extent in extents:
        if extent is None:
            unknown = True
        else:
            result = result * extent
    return None if unknown and result != 0 else result


def total(extents: Iterable[Extent]) -> Extent:
    """The sum, or None if a term is unknown."""
    result: Size = 0
    for extent in extents:
        if extent is None:
            return None
        result = result + extent
    return result


def node_label(node: Node) -> str:
    """A node as messages name it: by its name, or by its first output if it has none."""
    if node.name or not node.outputs:
        return f"{node.operator} node {node.name!r}"
    return f"{node.operator} node with output {node.outputs[0]!r}"


def shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if each is None else str(each) for each in shape) + "]"
