"""Which nodes become float16, and why each of the others stays in float32."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxtools.edit.float16.constants import LARGEST, SMALLEST, Constants
from onnxtools.edit.float16.counts import angle_nodes, counting_nodes
from onnxtools.edit.float16.float_graph import FloatGraph, Ranges, iter_reads
from onnxtools.edit.float16.operands import Slots, half_slots, lacking_kernels
from onnxtools.graph.links import Vertex, Wire
from onnxtools.versions.runtime_releases import RuntimeRelease

_HEADROOM = 4
"""Other inputs give larger activations than those that were measured."""
_NO_ARITHMETIC = ("Constant", "Shape", "Size")
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True, slots=True)
class Plan:
    converted: dict[Vertex, Slots]
    kept: dict[Vertex, str]
    """In the order in which they run, but with the many that compute positions or normalize last."""
    clamped: set[Wire]


def make_plan(
    graph: FloatGraph, constants: Constants, ranges: Ranges, release: RuntimeRelease, sensitive: Mapping[Vertex, str]
) -> Plan:
    vertices = [vertex for vertex in graph.vertices if _has_floats(graph, vertex)]
    counting = angle_nodes(graph, ranges) | counting_nodes(graph)
    squaring = dict.fromkeys(_iter_sums_of_squares(graph), "it sums squares, which overflow from 256 on")
    converted, kept = {}, {}
    for vertex in vertices:
        visit = graph.visits.get(vertex.node)
        slots = half_slots(visit) if visit else "its types are unknown"
        if isinstance(slots, str):
            kept[vertex] = slots
        elif reason := (
            constants.kept.get(vertex)
            or counting.get(vertex)
            or _quantization(graph, vertex)
            or _activation(graph, vertex, ranges, constants.masked)
            or squaring.get(vertex)
            or _running_sum(vertex)
            or sensitive.get(vertex)
        ):
            kept[vertex] = reason
        else:
            converted[vertex] = slots

    planned = {graph.visits[vertex.node]: slots for vertex, slots in converted.items()}
    for node in lacking_kernels(graph.shapes, planned, release):
        kept[graph.index.vertex(node)] = f"ONNX Runtime {release.release} can't run it in float16"
    islands = [vertex for vertex in converted if vertex not in kept and _is_island(graph, vertex, kept)]
    kept.update(dict.fromkeys(islands, "its neighbours stay in float32"))
    converted = {vertex: slots for vertex, slots in converted.items() if vertex not in kept}

    def is_routine(vertex: Vertex) -> tuple[bool, bool]:
        return vertex in constants.tiny or vertex in squaring, vertex in counting

    listed = sorted((vertex for vertex in vertices if vertex in kept), key=is_routine)
    return Plan(converted, {vertex: kept[vertex] for vertex in listed}, constants.clamped)


def _has_floats(graph: FloatGraph, vertex: Vertex) -> bool:
    return vertex.operator not in _NO_ARITHMETIC and bool(graph.float_inputs(vertex) or graph.float_outputs(vertex))


def _iter_sums_of_squares(graph: FloatGraph) -> Iterator[Vertex]:
    """The variance of a normalization that is spelled out. Real inputs give it outliers that a trial may not."""
    for vertex in graph.vertices:
        summed = vertex.input(0) if vertex.operator in ("ReduceMean", "ReduceSum") else None
        power = summed.producer if summed else None
        if power and (power.operator == "Pow" or (power.operator == "Mul" and power.input(0) is power.input(1))):
            yield from (power, vertex)


def _running_sum(vertex: Vertex) -> str | None:
    """A trial has too few trips to show that 2,048 + 1 is 2,048."""
    owner, result = vertex.scope.owner, vertex.output()
    if owner is None or result is None or vertex.operator not in ("Add", "Sub", "Sum"):
        return None
    copies = (reader.output() for reader, _ in result.uses if reader.operator == "Identity")
    is_carried = any(wire and wire.returned_by for wire in (result, *copies))
    if is_carried and any(wire in vertex.scope.inputs for wire in vertex.inputs):
        return "it adds up over the trips of a loop"
    return None


def _quantization(graph: FloatGraph, vertex: Vertex) -> str | None:
    """A runtime fuses a node with the pairs around it, unless a Cast lies between. Quantized weights are no pair."""
    if vertex.node.op_type in _QUANTIZING or _decodes_activation(vertex):
        return "it is part of the model's quantization"
    if any(wire.producer and _decodes_activation(wire.producer) for wire in graph.float_inputs(vertex)):
        return "it works on quantized activations"
    if _casts_sums(vertex) or any(wire.producer and _casts_sums(wire.producer) for wire in graph.float_inputs(vertex)):
        return "it scales the sums of an integer layer"
    return None


def _casts_sums(vertex: Vertex) -> bool:
    """Five products of two bytes may already be too large, whatever was measured."""
    sums = vertex.input(0) if vertex.operator == "Cast" else None
    return bool(sums and sums.producer and sums.producer.operator in ("ConvInteger", "MatMulInteger"))


def _decodes_activation(vertex: Vertex) -> bool:
    codes = vertex.input(0) if vertex.node.op_type == "DequantizeLinear" else None
    return bool(codes and codes.producer and codes.producer.node.op_type in _QUANTIZING)


def _activation(graph: FloatGraph, vertex: Vertex, ranges: Ranges, masked: set[Wire]) -> str | None:
    for wire in (*graph.float_outputs(vertex), *graph.float_inputs(vertex)):
        low, high = ranges.get(wire, (0.0, 0.0))
        if math.isnan(low) or math.isnan(high):
            return f"{wire.name!r} was measured to hold NaN"
        if wire in masked:
            low, high = 0.0, max(high, 0.0)
        extreme = low if -low > high else high
        if abs(extreme) > LARGEST / _HEADROOM:
            return f"{wire.name!r} was measured at {extreme:.3g}"
        if 0 < abs(extreme) < SMALLEST:
            return f"{wire.name!r} was measured at no more than {abs(extreme):.3g}"
    return None


def _is_island(graph: FloatGraph, vertex: Vertex, kept: Mapping[Vertex, str]) -> bool:
    """Whether converting it would only add casts."""
    for wire in graph.float_inputs(vertex):
        if wire.constant:
            if wire.constant.size > 1 and vertex.node.op_type != "DequantizeLinear":
                return False
        elif wire.producer is None or wire.producer not in kept or wire.producer.subgraphs:
            return False
    results = graph.float_outputs(vertex)
    return all(reader in kept for wire in results for reader, _ in iter_reads(wire))
