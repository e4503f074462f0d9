"""Attention masks: huge numbers that are added to scores on their way into a softmax, and go nowhere else from there.

Any very negative number does the same there. So a mask is computed in float32 as it was, and is clamped where it
becomes float16. Minus infinity needs no clamping, and a mask that may hold both is not taken for one.
"""

from onnxtools.edit.float16.constants import Constants
from onnxtools.edit.float16.float_graph import FloatGraph, iter_readers
from onnxtools.edit.float16.layers import Layers
from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.catalog import moves_data

CLAMP = 30_000.0
"""Two masks that are added still fit, as do the scores."""

_COMBINING = ("Add", "Clip", "Max", "Min", "Sub", "Sum")


class Masks:
    """The values of a graph that are attention masks."""

    def __init__(self, graph: FloatGraph, constants: Constants, layers: Layers) -> None:
        def carries(vertex: Vertex) -> bool:
            return _combines(vertex) or (vertex.operator == "Mul" and not layers.follows_layer(vertex))

        infinite = graph.downstream(constants.infinite, carries)
        self._values = graph.downstream(constants.huge, carries) ^ infinite
        self._too_large = graph.downstream(constants.too_large, carries) - infinite
        self._takers = _ahead_of_softmax(graph, layers)

    def takes(self, vertex: Vertex, wire: Wire) -> bool:
        """Whether this input or output of a node holds a mask that only a softmax gets to see."""
        return vertex in self._takers and wire in self._values

    def needs_clamping(self, vertex: Vertex, wire: Wire) -> bool:
        return self.takes(vertex, wire) and wire in self._too_large


def _combines(vertex: Vertex) -> bool:
    return vertex.operator in _COMBINING or moves_data(vertex.node)


def _ahead_of_softmax(graph: FloatGraph, layers: Layers) -> set[Vertex]:
    """Each softmax of a layer's results, and the nodes whose results reach nothing else."""
    found: set[Vertex] = set()

    def ends_there(wire: Wire) -> bool:
        return wire in graph.floats and not wire.returned_by and found.issuperset(iter_readers(wire))

    for vertex in filter(layers.follows_layer, reversed(graph.vertices)):
        is_softmax = vertex.node.op_type in ("BiasSoftmax", "Softmax") or vertex.node.op_type.endswith("Attention")
        if is_softmax or (_combines(vertex) and all(map(ends_there, filter(None, vertex.outputs)))):
            found.add(vertex)
    return found
