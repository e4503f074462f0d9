"""What the shape pass knows about one value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from onnxtools.dtypes import DType
from onnxtools.model import Dim, Node, ValueType, node_label
from onnxtools.operators.limits import SHAPE_TERMS
from onnxtools.symbolic.formulas import Formula, Size, names, substitute, weighted_sum

Extent = Size | None
"""The length of an axis: a number, a formula in the free dims, or None where it is unknown."""

Shape = tuple[Extent, ...]

Span = tuple[Size, Size]


@dataclass(frozen=True, slots=True)
class Ratio:
    """A float that was computed from free dims, as in `height * 0.5`."""

    numerator: Size
    denominator: Size


Element = bool | int | float | Formula | Ratio | None
"""One element of a small tensor, None where it is unknown."""

Kind = Literal["tensor", "sparse_tensor", "sequence", "map", "optional", "opaque", "unknown"]

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Cause:
    """Where knowledge was first lost. `node` is None if that was at an input or a weight, which `reason` names."""

    node: Node | None
    reason: str
    by_values: bool = False
    """Whether it is decided by values that only a run of the model gives."""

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
    ramp: tuple[Size, Size] | None = None
    """The first element and the step, for an evenly spaced tensor of any size: a range, or one repeated number."""
    margin: Size | None = None
    """For one boolean that free dims decide: a size that is 1 or more exactly where it is true."""
    length: Extent = None
    """The number of items of a sequence that has no `items`, because that number is a formula or is large."""
    span: Span | None = None
    """The least and the greatest element of an integer tensor that has neither `value` nor `ramp`."""

    @property
    def count(self) -> Extent:
        """The number of items of a sequence."""
        return self.length if self.items is None else len(self.items)

    @property
    def scalar(self) -> Element:
        """The element of a tensor that has just one."""
        return self.value[0] if self.value and len(self.value) == 1 else None

    @property
    def truth(self) -> bool | None:
        return self.scalar if isinstance(self.scalar, bool) else None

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
        if self.length is not None and self.element:
            return product((self.length, self.element.nbytes))
        size = self.size
        if size is None or self.dtype is None or self.dtype.bits is None:
            return None
        return (size * self.dtype.bits + 7) // 8

    @property
    def type(self) -> ValueType | None:
        """The type as a model would store it, with each formula as a dim's name. None if nothing is known."""
        if self.kind == "unknown":
            return None
        dims = tuple(each.label if isinstance(each, Formula) else each for each in self.shape or ())
        element = None if self.element is None else self.element.type
        return ValueType(self.kind, self.dtype, None if self.shape is None else dims, element)


UNKNOWN = Fact(kind="unknown")


def stored_fact(stored: ValueType | None, extent: Callable[[Dim], Extent]) -> Fact:
    """A stored type as a fact, without a cause. `extent` says what each dim stands for."""
    if stored is None:
        return Fact(kind="unknown")
    shape = None if stored.shape is None else tuple(map(extent, stored.shape))
    element = None if stored.element is None else stored_fact(stored.element, extent)
    dtype = stored.dtype if stored.dtype and stored.dtype.number else None
    return Fact(dtype, shape, kind=stored.kind, element=element)


def join(a: Fact, b: Fact) -> Fact:
    """What holds for a value that may be either. The caller gives it a cause if neither has one."""
    if a is b or a == b:
        return a
    cause = a.cause or b.cause
    if a.kind != b.kind:
        if "optional" in (a.kind, b.kind) and "unknown" not in (a.kind, b.kind):
            return join(*(x if x.kind == "optional" else Fact(kind="optional", element=x, items=(x,)) for x in (a, b)))
        return Fact(kind="unknown", cause=cause)
    shape = common_items(a.shape, b.shape)
    value = common_items(a.value, b.value) if a.shape == b.shape else None
    items = None
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(map(join, a.items, b.items))
    if a.items == () or b.items == ():
        element = b.element if a.items == () else a.element
    else:
        element = join(a.element, b.element) if a.element and b.element else None
    dtype = a.dtype if a.dtype == b.dtype else None
    length = a.count if items is None and a.count == b.count else None
    return Fact(dtype, shape, value, a.kind, element, items, cause, a.value_cause or b.value_cause, length=length)


def common_items(a: tuple[Item, ...] | None, b: tuple[Item, ...] | None) -> tuple[Item | None, ...] | None:
    """With None where the two differ, and None as a whole if their lengths do."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def product(extents: Iterable[Extent]) -> Extent:
    """The product, or None if a factor is unknown and none is 0, or if the formula would be huge."""
    result: Size = 1
    unknown = False
    for extent in extents:
        if extent is None:
            unknown = True
        else:
            result = result * extent
            if isinstance(result, Formula) and len(result.terms) > SHAPE_TERMS:
                return None
    return None if unknown and result != 0 else result


def total(extents: Iterable[Extent]) -> Extent:
    """The sum, or None if a term is unknown."""
    counts: dict[Size, int] = {}
    for extent in extents:
        if extent is None:
            return None
        counts[extent] = counts.get(extent, 0) + 1
    return weighted_sum(counts)


def shape_text(shape: Iterable[Extent | Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if each is None else str(each) for each in shape) + "]"


def is_complete(fact: Fact) -> bool:
    """Whether the shape of every tensor in the value is known."""
    if fact.items is not None:
        return all(map(is_complete, fact.items))
    if fact.length is not None and fact.element:
        return is_complete(fact.element)
    return fact.resolved


def explained(fact: Fact, cause: Cause) -> Fact:
    """The fact with that cause, if it needs one and has none."""
    return fact if fact.cause or is_complete(fact) else replace(fact, cause=cause)


def innermost(fact: Fact) -> Fact:
    while fact.element:
        fact = fact.element
    return fact


def length_of(fact: Fact, axis: int) -> Extent:
    """None also if the fact has no shape, or the axis lies past its last."""
    return fact.shape[axis] if fact.shape and axis < len(fact.shape) else None


def dims_of(fact: Fact) -> set[str]:
    """The free dims in a tensor's shape and elements."""
    parts = [*(fact.shape or ()), *(fact.value or ()), *(fact.ramp or ()), *(fact.span or ())]
    return {name for part in parts if isinstance(part, Formula) for name in names(part)}


def with_sizes(fact: Fact, sizes: Mapping[str, int]) -> Fact:
    """The fact with numbers for free dims. Raises `ZeroDivisionError` if a formula then divides by 0."""

    def extent(size: Extent) -> Extent:
        return substitute(size, sizes) if isinstance(size, Formula) else size

    def element(item: Element) -> Element:
        if isinstance(item, Formula):
            return substitute(item, sizes)
        return None if isinstance(item, Ratio) else item

    def pair(ends: Span | None) -> Span | None:
        return ends and (substitute(ends[0], sizes), substitute(ends[1], sizes))

    return replace(
        fact,
        shape=fact.shape and tuple(map(extent, fact.shape)),
        value=fact.value and tuple(map(element, fact.value)),
        element=fact.element and with_sizes(fact.element, sizes),
        items=fact.items and tuple(with_sizes(item, sizes) for item in fact.items),
        ramp=pair(fact.ramp),
        span=pair(fact.span),
        length=extent(fact.length),
    )


def is_constant(fact: Fact) -> bool:
    """Whether every element is a known number."""
    return fact.value is not None and all(isinstance(element, int | float) for element in fact.value)
