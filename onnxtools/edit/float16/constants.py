"""The constants that float16 can't hold, and the nodes that their values reach.

A huge negative number that only ever masks a softmax is clamped. Any other constant that is too large keeps its
readers in float32, and those after them for as long as the value may be passed on. So does a tiny one: the epsilon of a
normalization must stay in float32 up to the division.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from onnxtools.analysis.statistics import tensor_statistics
from onnxtools.edit.float16.float_graph import MOVERS, FloatGraph, iter_reads
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Tensor
from onnxtools.progress import Progress

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)
"""Below it, digits are lost, and some processors give 0."""
MASK = -30_000.0
"""Two masks that are added still fit, as do the scores."""

_CARRY_HUGE = MOVERS | {"Add", "Mul", "Sub", "Sum"}
_CARRY_MASKS = _CARRY_HUGE | {"Clip", "Max", "Min"}
_CARRY_EPSILON = MOVERS | {"Add", "Clip", "Max", "Pow", "Reciprocal", "Sqrt"}
_SATURATING = frozenset(
    {"BiasSoftmax", "Equal", "Exp", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sigmoid", "Softmax"}
)
_DIVISORS = {("Div", 1), ("Log", 0), ("Reciprocal", 0)}


@dataclass(slots=True)
class Constants:
    kept: dict[Vertex, str] = field(default_factory=dict)
    tiny: set[Vertex] = field(default_factory=set)
    """Those that are kept for a number that is too small."""
    clamped: set[Wire] = field(default_factory=set)
    masked: set[Wire] = field(default_factory=set)
    """The values that a mask is part of, which may be as negative as they like."""


def stored_value(wire: Wire) -> Tensor | None:
    """A constant, or the element with which ConstantOfShape fills its output."""
    if wire.producer and wire.producer.operator == "ConstantOfShape":
        value = wire.producer.node.get("value")
        return value if isinstance(value, Tensor) else None
    return wire.constant


def judge_constants(graph: FloatGraph, progress: Progress) -> Constants:
    """Each is read once, a piece at a time."""
    found = Constants()
    stored = list(_iter_stored(graph))
    for done, (wire, name, tensor) in enumerate(stored):
        progress("reading the weights", done, len(stored))
        measured = tensor_statistics(tensor)
        low, high = measured.min or 0, measured.max or 0
        extreme = low if -low > high else high
        if high <= LARGEST and (low < -LARGEST or measured.infs) and (masked := _as_mask(graph, wire)):
            found.masked |= masked
            if low < -LARGEST:
                found.clamped.add(wire)
        elif abs(extreme) > LARGEST:
            _keep(found, graph, wire, _CARRY_HUGE, f"the {extreme:.3g} in {name!r} is too large")
        elif 0 < abs(extreme) < SMALLEST:
            through = _CARRY_EPSILON if tensor.size == 1 else MOVERS
            found.tiny |= _keep(found, graph, wire, through, f"the {extreme:.3g} in {name!r} is too small")
        elif _divides(wire) and (least := _least(tensor)) < SMALLEST:
            found.tiny |= _keep(found, graph, wire, MOVERS, f"the {least:.3g} in {name!r} is too small")
    return found


def _iter_stored(graph: FloatGraph) -> Iterator[tuple[Wire, str, Tensor]]:
    """A constant of another type counts from the Cast that makes it float32."""
    for wire in graph.floats:
        source = wire
        if wire.producer and wire.producer.operator in ("Cast", "CastLike"):
            source = wire.producer.input(0) or wire
        tensor = stored_value(source)
        if tensor and tensor.dtype.kind in ("float", "int", "uint") and (source is wire or source not in graph.floats):
            yield wire, source.name, tensor


def _as_mask(graph: FloatGraph, wire: Wire) -> set[Wire]:
    """The values that it gets into. Empty, unless each of them ends where any very negative number does the same."""
    if stored_value(wire) is None or wire in graph.defaults:
        return set()
    masked = graph.spread(wire, _CARRY_MASKS)
    for value in masked:
        if value.returned_by or not all(_takes_mask(graph, vertex) for vertex, _ in iter_reads(value)):
            return set()
    return masked


def _takes_mask(graph: FloatGraph, vertex: Vertex) -> bool:
    if vertex.operator in _CARRY_MASKS:
        dtypes = (graph.fact(wire).dtype for wire in vertex.outputs if wire)
        return all(dtype and dtype.name in ("float32", "bool") for dtype in dtypes)
    return vertex.node.op_type in _SATURATING or vertex.node.op_type.endswith("Attention")


def _keep(found: Constants, graph: FloatGraph, wire: Wire, through: frozenset[str], reason: str) -> set[Vertex]:
    """Returns the nodes that read the value, or what the operators `through` make of it."""
    if wire.producer:
        found.kept.setdefault(wire.producer, reason)
    for vertex, _ in iter_reads(wire):
        found.kept[vertex] = reason
    reached = {vertex for value in graph.spread(wire, through) for vertex, _ in iter_reads(value)}
    for vertex in reached:
        found.kept.setdefault(vertex, f"{reason}, and reaches this node")
    return reached


def _divides(wire: Wire) -> bool:
    return any((vertex.operator, slot) in _DIVISORS for vertex, slot in wire.uses)


def _least(tensor: Tensor) -> float:
    """The smallest magnitude other than 0."""
    sizes = (np.abs(chunk.astype(np.float64)) for chunk in tensor.iter_chunks())
    return min((float(chunk.min(where=chunk > 0, initial=np.inf)) for chunk in sizes), default=np.inf)
