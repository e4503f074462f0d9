"""The layers with weights, and the stretch of the graph from the first of them to the last."""

import numpy as np

from onnxtools.edit.float16.constants import Constants
from onnxtools.edit.float16.float_graph import FloatGraph, iter_operands
from onnxtools.graph.links import Vertex
from onnxtools.operators.catalog import find_operator, moves_data

_NARROWEST_EMBEDDING = 8
"""A narrower table holds such things as anchors or coordinates."""
_USUAL_WEIGHTS = 1e-3, 1e2
_LARGEST_FEATURE_LAYER = 1 << 20


class Layers:
    """A layer is a product with stored weights, such as a Conv or an LSTM, or a lookup of embeddings."""

    def __init__(self, graph: FloatGraph, constants: Constants) -> None:
        self._graph = graph
        self._selections = graph.downstream(constants.selections, lambda vertex: moves_data(vertex.node))
        self.nodes = set(filter(self._is_layer, graph.vertices))
        self.following = graph.downstream(wire for vertex in self.nodes for wire in graph.float_outputs(vertex))
        """The values that a layer's results go into."""
        self.leading = graph.upstream(wire for vertex in self.nodes for wire in graph.float_inputs(vertex))
        """The values that go into a layer."""

    def follows_layer(self, vertex: Vertex) -> bool:
        return any(wire in self.following for wire in self._graph.float_inputs(vertex))

    def leads_to_layer(self, vertex: Vertex) -> bool:
        return any(wire in self.leading for wire in vertex.outputs)

    def takes_raw_features(self, vertex: Vertex) -> bool:
        """Whether the weights of a first dense layer show a feature, or a result, that is far from 1 in size."""
        weight = vertex.input(1) if vertex.operator in ("Gemm", "MatMul") else None
        tensor = weight.constant if weight and not self.follows_layer(vertex) else None
        if tensor is None or len(tensor.shape) != 2 or tensor.size > _LARGEST_FEATURE_LAYER:
            return False
        peaks = np.abs(tensor.numpy()).max(axis=0 if vertex.node.get("transB") else 1, initial=0)
        least, most = _USUAL_WEIGHTS
        return bool(np.any((peaks > 0) & (peaks < least)) or np.any(peaks > most))

    def _is_layer(self, vertex: Vertex) -> bool:
        fixed = self._graph.fixed
        if all(wire in fixed for _, wire in iter_operands(vertex)):
            return False
        weights = [wire for wire in self._graph.float_inputs(vertex) if wire in fixed and wire not in self._selections]
        if weights and vertex.operator == "Gather":
            shape = self._graph.fact(weights[0]).shape or ()
            return len(shape) > 1 and isinstance(shape[-1], int) and shape[-1] >= _NARROWEST_EMBEDDING
        return bool(weights) and is_product(vertex)


def is_product(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(operator and operator.macs)
