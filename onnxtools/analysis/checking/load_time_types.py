"""What ONNX Runtime knows of a value while it loads a model, which is less than the shape pass does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnxtools.model import Dim, ValueType
from onnxtools.operators import limits
from onnxtools.operators.facts import Element, Fact, is_constant

_LARGEST_SIZE = 1 << 31
"""onnx's rules don't check for overflow."""
_LONGEST_SHAPE = 1 << 16
"""A rule may make one axis for each element of a vector of integers."""
_MOST_ELEMENTS = 64


@dataclass(frozen=True, slots=True, eq=False)
class LoadTimeType:
    """`LoadTimeTypes` makes each only once, so equal ones are the same object, and are quick to look up."""

    type: ValueType | None
    """Its dims have no names, since no rule objects to a name."""
    constant: bool = False
    elements: tuple[Element, ...] | None = None
    """Those of a constant that could be a rule's axes, sizes or scales."""

    @property
    def shape(self) -> tuple[Dim, ...] | None:
        return self.type.shape if self.type else None


class LoadTimeTypes:
    def __init__(self) -> None:
        self._all: dict[object, LoadTimeType] = {}
        self._merged: dict[tuple[LoadTimeType, ValueType], LoadTimeType] = {}
        self._unread: dict[LoadTimeType, LoadTimeType] = {}
        self.nothing = self.of_type(None)

    def of_type(self, value_type: ValueType | None) -> LoadTimeType:
        return self._shared(_plain(value_type), False, None)

    def of_constant(self, fact: Fact) -> LoadTimeType:
        elements: tuple[Element, ...] | None = None
        if fact.size == 0:
            elements = ()
        elif is_constant(fact) and len(fact.value or ()) <= _MOST_ELEMENTS:
            elements = fact.value
        return self._shared(_plain(fact.type), True, elements)

    def without_elements(self, known: LoadTimeType) -> LoadTimeType:
        if known.elements is None:
            return known
        if known not in self._unread:
            self._unread[known] = self._shared(known.type, True, None)
        return self._unread[known]

    def without_shape(self, fact: Fact | None) -> LoadTimeType:
        return self.of_type(_shapeless(fact.type) if fact else None)

    def merged(self, inferred: LoadTimeType, stored: ValueType | None) -> LoadTimeType:
        """A stored shape fills in what is unknown. Where the two differ, the runtime keeps what they agree on."""
        if stored is None or inferred.constant:
            return inferred
        if (inferred, stored) not in self._merged:
            self._merged[inferred, stored] = self.of_type(_merge(inferred.type, _plain(stored)))
        return self._merged[inferred, stored]

    def _shared(
        self, value_type: ValueType | None, constant: bool, elements: tuple[Element, ...] | None
    ) -> LoadTimeType:
        key = value_type, constant, elements
        known = self._all.get(key)
        if known is None:
            known = self._all[key] = LoadTimeType(*key)
        return known


def _plain(value_type: ValueType | None) -> ValueType | None:
    """Without names and huge sizes. None if a part of the type is unknown."""
    if value_type is None or value_type.kind == "opaque":
        return None
    element, dtype, shape = _plain(value_type.element), value_type.dtype, value_type.shape
    if value_type.kind in ("sequence", "optional", "map") and element is None:
        return None
    if value_type.kind in ("tensor", "sparse_tensor", "map") and not (dtype and dtype.number):
        return None
    if shape is None or len(shape) > limits.RANK:
        return ValueType(value_type.kind, dtype, None, element)
    most = _LONGEST_SHAPE if len(shape) == 1 and dtype and dtype.kind == "int" else _LARGEST_SIZE
    sizes = tuple([dim if isinstance(dim, int) and dim < most else None for dim in shape])
    return ValueType(value_type.kind, dtype, sizes, element)


def _shapeless(value_type: ValueType | None) -> ValueType | None:
    return value_type and replace(value_type, shape=None, element=_shapeless(value_type.element))


def _merge(inferred: ValueType | None, stored: ValueType | None) -> ValueType | None:
    if inferred is None or stored is None:
        return inferred or stored
    if inferred.kind != stored.kind or inferred.dtype != stored.dtype:
        return None
    if inferred.kind != "tensor":
        return replace(inferred, element=_merge(inferred.element, stored.element))
    if inferred.shape is None or stored.shape is None:
        return inferred if stored.shape is None else stored
    if len(inferred.shape) != len(stored.shape):
        return replace(inferred, shape=None)
    pairs = list(zip(inferred.shape, stored.shape, strict=True))
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return replace(inferred, shape=tuple(one if one == other else None for one, other in pairs))
    return replace(inferred, shape=tuple(other if one is None else one for one, other in pairs))
