"""The nodes that compute with sizes and positions. Float16 holds whole numbers only up to 2,048.

No trial on short inputs would show that, so they are found from the graph: a float that passes no matrix of
weights, and that ends as an integer, as the scale of a Resize, or as the angle of a position's encoding.
An angle that comes from the data, such as a vocoder's phase, is found by its measured size.
"""

from collections.abc import Iterator

from onnxtools.edit.float16.float_graph import MOVERS, FloatGraph, Ranges, iter_reads
from onnxtools.edit.float16.operands import TYPED_BY_ATTRIBUTE
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.catalog import find_operator
from onnxtools.symbolic.formulas import Formula

_ROUNDING = ("Ceil", "Floor", "Round")
_EXACT_OPERANDS = {"Cos": (0,), "Sin": (0,), "OneHot": (0, 1), "Range": (0, 1, 2), "Resize": (1, 2), "Upsample": (1,)}
_KEEP_THEIR_DATA = ("Resize", "Upsample")
_LARGEST_ANGLE = 64
"""From here on, float16's steps are a sixteenth of a radian or more."""


def counting_nodes(graph: FloatGraph) -> dict[Vertex, str]:
    """Each with its reason."""
    activations = _activations(graph)

    def counts_read(vertex: Vertex | None) -> list[Wire]:
        return [wire for wire in graph.float_inputs(vertex) if wire not in activations] if vertex else []

    ends = [(vertex, wire) for vertex, wire in _iter_exact_reads(graph) if wire not in activations]
    counts = reach((wire for _, wire in ends), lambda wire: counts_read(wire.producer))
    nodes = [vertex for vertex, _ in ends if vertex.operator not in _KEEP_THEIR_DATA]
    nodes += (wire.producer for wire in counts if wire.producer)
    nodes += (vertex for vertex in graph.vertices if vertex.operator == "AffineGrid")
    kept = dict.fromkeys(nodes, "it computes with sizes or positions")
    for vertex in graph.vertices:
        if _casts_free_size(graph, vertex):
            sizes = (size for wire in graph.float_outputs(vertex) for size in graph.spread(wire, MOVERS))
            readers = [reader for size in sizes for reader, _ in iter_reads(size)]
            kept.update(dict.fromkeys([vertex, *readers], "it computes with the size of a free dim"))
    return kept


def angle_nodes(graph: FloatGraph, ranges: Ranges) -> dict[Vertex, str]:
    """Each Sin and Cos of a large angle, and the nodes that lead to it from the last layers with weights."""
    kept: dict[Vertex, str] = {}

    def sources(vertex: Vertex) -> Iterator[Vertex]:
        for wire in graph.float_inputs(vertex):
            if wire.producer and wire.producer not in kept and not _is_layer(wire.producer):
                yield wire.producer

    for vertex in graph.vertices:
        if size := large_angle(vertex, ranges):
            reason = f"the angle of {vertex.label} was measured at {size:.3g}"
            kept.update(dict.fromkeys(reach([vertex], sources), reason))
    return kept


def large_angle(vertex: Vertex, ranges: Ranges) -> float | None:
    angle = vertex.input(0) if vertex.operator in ("Cos", "Sin") else None
    size = max(map(abs, ranges[angle])) if angle and angle in ranges else 0
    return size if size > _LARGEST_ANGLE else None


def _is_layer(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(operator and operator.macs)


def _activations(graph: FloatGraph) -> set[Wire]:
    """The floats that depend on a matrix of weights, and were not rounded since. An input may hold ids or a time."""

    def results(wire: Wire) -> Iterator[Wire]:
        for vertex, _ in iter_reads(wire):
            if vertex.operator not in _ROUNDING:
                yield from graph.float_outputs(vertex)

    return reach((wire for wire in graph.floats if _is_source(graph, wire)), results)


def _is_source(graph: FloatGraph, wire: Wire) -> bool:
    if wire.constant:
        return sum(size > 1 for size in wire.constant.shape) > 1
    if wire.producer is None:
        return False
    if wire.producer.subgraphs:
        return True
    # What else turns other types into floats decodes quantized values, or is unknown.
    return not graph.float_inputs(wire.producer) and wire.producer.operator not in TYPED_BY_ATTRIBUTE


def _iter_exact_reads(graph: FloatGraph) -> Iterator[tuple[Vertex, Wire]]:
    for vertex in graph.vertices:
        slots = _EXACT_OPERANDS.get(vertex.operator, ())
        if vertex.operator in ("Cast", "CastLike") and (result := vertex.output()):
            dtype = graph.fact(result).dtype
            slots = (0,) if dtype and dtype.name in ("int32", "int64") else ()
        for wire in map(vertex.input, slots):
            if wire in graph.floats:
                yield vertex, wire


def _casts_free_size(graph: FloatGraph, vertex: Vertex) -> bool:
    source = vertex.input(0) if vertex.operator in ("Cast", "CastLike") else None
    elements = graph.fact(source).value if source else None
    return any(isinstance(element, Formula) for element in elements or ())
