"""The part of a model that uses certain operators."""

from collections.abc import Iterable
from dataclasses import replace

from onnxtools.model import Attribute, Graph, Model, Node


class OperatorFilter:
    """Names match in any case, with or without their domain."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.casefold().removeprefix("ai.onnx.") for name in names}

    def matches(self, node: Node) -> bool:
        return (
            node.op_type.casefold() in self._names or node.operator.casefold().removeprefix("ai.onnx.") in self._names
        )

    def apply(self, model: Model) -> Model:
        """Keep the matching nodes, the nodes and functions that hold them, and the initializers that they read."""
        functions = (replace(function, body=self._graph(function.body)) for function in model.functions)
        return replace(model, graph=self._graph(model.graph), functions=tuple(f for f in functions if f.body.nodes))

    def _graph(self, graph: Graph) -> Graph:
        kept = replace(graph, nodes=tuple(filter(None, map(self._node, graph.nodes))))
        read = {name for node in kept.iter_nodes() if self.matches(node) for name in node.inputs}
        return replace(kept, initializers=tuple(tensor for tensor in graph.initializers if tensor.name in read))

    def _node(self, node: Node) -> Node | None:
        if self.matches(node):
            return node
        if not any(node.iter_subgraphs()):
            return None
        holder = replace(node, attributes={name: self._attribute(each) for name, each in node.attributes.items()})
        return holder if any(graph.nodes for graph in holder.iter_subgraphs()) else None

    def _attribute(self, attribute: Attribute) -> Attribute:
        graphs = tuple(map(self._graph, attribute.graphs))
        if not graphs:
            return attribute
        return replace(attribute, value=graphs[0] if attribute.kind == "graph" else graphs)
