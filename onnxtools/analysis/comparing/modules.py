"""The module that a node or a weight belongs to, as `analyze --modules` has it."""

from functools import cached_property

from onnxtools.analysis.comparing.operator_forms import is_adapter
from onnxtools.analysis.costs.module_names import ModulePath, module_paths
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Node
from onnxtools.shapes.results import GraphShapes

_MOST_ADAPTERS = 6


class Modules:
    """Nothing is worked out until a name is asked for."""

    def __init__(self, graph: GraphShapes) -> None:
        self._graph = graph

    @cached_property
    def _paths(self) -> dict[Node, ModulePath]:
        return module_paths(self._graph)

    def of_node(self, vertex: Vertex) -> str:
        return "/".join(self._paths.get(vertex.node, ()))

    def of_weight(self, wire: Wire) -> str:
        """That of the first node that computes with it. A node that only dequantizes it may be named anything."""
        for _ in range(_MOST_ADAPTERS):
            if not wire.uses:
                break
            reader = wire.uses[0][0]
            onward = reader.output()
            if not is_adapter(reader) or not onward or not onward.uses:
                return self.of_node(reader)
            wire = onward
        return ""
