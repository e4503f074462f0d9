"""What the stored numbers show: which of them float16 can't hold, and which may be masks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from onnxtools.analysis.statistics import tensor_statistics
from onnxtools.edit.float16.float_graph import FloatGraph
from onnxtools.graph.links import Wire
from onnxtools.model import Tensor
from onnxtools.progress import Progress

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)
"""Below it, digits are lost, and some processors give 0."""
DIVISORS = {("Div", 1), ("Log", 0), ("Reciprocal", 0)}
"""The operands that must not underflow to 0."""

_LEAST_MASK = 1e4


@dataclass(slots=True)
class Constants:
    """A graph's float constants, sorted by how they fit float16."""

    too_large: dict[Wire, str] = field(default_factory=dict)
    """Each with a reason for the report."""
    too_small: dict[Wire, str] = field(default_factory=dict)
    huge: set[Wire] = field(default_factory=set)
    """Those with a finite element that is large enough for a mask."""
    infinite: set[Wire] = field(default_factory=set)
    selections: set[Wire] = field(default_factory=set)
    """Those that hold only 0, 0.5 and 1, of either sign. As a matrix, they pick or add elements, and are no weights."""


def read_constants(graph: FloatGraph, progress: Progress) -> Constants:
    """A tensor is read a piece at a time."""
    found = Constants()
    stored = list(_iter_stored(graph))
    for done, (wire, name, tensor) in enumerate(stored):
        progress("reading the weights", done, len(stored))
        measured = tensor_statistics(tensor)
        extreme = max(measured.min or 0, measured.max or 0, key=abs)
        if measured.infs:
            found.infinite.add(wire)
        if abs(extreme) >= _LEAST_MASK:
            found.huge.add(wire)
        if abs(extreme) > LARGEST:
            found.too_large[wire] = f"the {extreme:.3g} in {name!r} is too large"
        elif 0 < abs(extreme) < SMALLEST and not _is_only_added(wire):
            found.too_small[wire] = f"the {extreme:.3g} in {name!r} is too small"
        elif _divides(wire) and (least := _least(tensor)) < SMALLEST:
            found.too_small[wire] = f"the {least:.3g} in {name!r} is too small"
        elif abs(extreme) in (0.5, 1) and measured.zeros and _holds_only_halves(tensor):
            found.selections.add(wire)
    return found


def _iter_stored(graph: FloatGraph) -> Iterator[tuple[Wire, str, Tensor]]:
    """A constant of another type counts from the Cast that makes it float32."""
    for wire in graph.floats:
        source = wire
        if wire.producer and wire.producer.operator in ("Cast", "CastLike"):
            source = wire.producer.input(0) or wire
        tensor = _stored_value(source)
        if tensor and tensor.dtype.kind in ("float", "int", "uint") and (source is wire or source not in graph.floats):
            yield wire, source.name, tensor


def _stored_value(wire: Wire) -> Tensor | None:
    """A constant, or the element with which ConstantOfShape fills its output."""
    if wire.producer and wire.producer.operator == "ConstantOfShape":
        value = wire.producer.node.get("value")
        return value if isinstance(value, Tensor) else None
    return wire.constant


def _is_only_added(wire: Wire) -> bool:
    """A tiny bias does no harm. An epsilon goes into a divisor, which stays exact anyway."""
    return all(vertex.operator in ("Add", "Sub") for vertex in wire.readers)


def _divides(wire: Wire) -> bool:
    return any((vertex.operator, slot) in DIVISORS for vertex, slot in wire.uses)


def _least(tensor: Tensor) -> float:
    """The smallest magnitude other than 0."""
    sizes = (np.abs(chunk.astype(np.float64)) for chunk in tensor.iter_chunks())
    return min((float(chunk.min(where=chunk > 0, initial=np.inf)) for chunk in sizes), default=np.inf)


def _holds_only_halves(tensor: Tensor) -> bool:
    return not any((chunk.astype(np.float32) % 0.5).any() for chunk in tensor.iter_chunks())
