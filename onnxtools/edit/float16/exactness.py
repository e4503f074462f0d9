"""The nodes that compute a value for which float16 is too coarse or too small.

Such values are sizes, positions and angles, floats that become integers, divisors, whose epsilon would vanish, and
values that the model scales far down. The nodes that compute one stay in float32, back to the nearest product or
bounded function. A first layer stays too, since it may read a time, a position or a raw feature.
"""

from collections.abc import Iterator

from onnxtools.edit.float16.constants import DIVISORS, Constants
from onnxtools.edit.float16.float_graph import FloatGraph, iter_operands
from onnxtools.edit.float16.layers import Layers, is_product
from onnxtools.edit.float16.magnitudes import is_bounding, is_magnifying
from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.catalog import float32_operands, has_trait
from onnxtools.operators.registry import Trait


def exact_nodes(graph: FloatGraph, constants: Constants, layers: Layers) -> dict[Vertex, str]:
    """Each with its reason."""
    kept: dict[Vertex, str] = {}

    def passes_on(vertex: Vertex) -> bool:
        is_end = is_product(vertex) or is_bounding(vertex) or is_magnifying(vertex)
        return not (is_end or vertex in kept or has_trait(vertex.node, Trait.REDUCES))

    for vertex in graph.vertices:
        is_huge = _divides_by_huge_number(vertex, constants)
        operands = graph.float_inputs(vertex)[:1] if is_huge else _iter_exact_operands(graph, constants, vertex)
        for wire in graph.upstream(operands, passes_on):
            producer = wire.producer
            if producer and (is_huge or producer not in layers.nodes or not layers.follows_layer(producer)):
                kept.setdefault(producer, f"{vertex.label} needs its result in float32")
        if is_huge:
            kept.setdefault(vertex, "it divides by a huge number")
    return kept


def _divides_by_huge_number(vertex: Vertex, constants: Constants) -> bool:
    """What it divides is then huge too."""
    if vertex.operator == "BatchNormalization":
        return vertex.input(4) in constants.too_large
    return vertex.operator == "Div" and vertex.input(1) in constants.huge


def _iter_exact_operands(graph: FloatGraph, constants: Constants, vertex: Vertex) -> Iterator[Wire]:
    slots = (0,) if graph.exponent(vertex) < 0 else float32_operands(vertex.node)
    if vertex.operator in ("Cast", "CastLike") and (result := vertex.output()):
        dtype = graph.fact(result).dtype
        slots = (0,) if dtype and dtype.name in ("int32", "int64") else ()
    if vertex.operator == "Mul" and any(wire in constants.too_small for wire in vertex.inputs):
        slots = (0, 1)
    for slot, wire in iter_operands(vertex):
        is_divisor = (vertex.operator, slot) in DIVISORS and wire not in graph.fixed
        if wire in graph.floats and (slot in slots or is_divisor):
            yield wire
