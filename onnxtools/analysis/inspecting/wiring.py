"""Who makes and who reads each value. A name is looked up in its own graph first, then in the graphs around it."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field

from onnxtools.analysis.weights import constant_tensor
from onnxtools.model import Graph, Model, Node, Tensor


@dataclass(slots=True, eq=False)
class Definition:
    """A value: a node's output, an initializer, or else an input of `graph`."""

    name: str
    graph: Graph
    producer: Node | None = None
    initializer: Tensor | None = None
    consumers: list[Node] = field(default_factory=list)
    returned_to: list[Node] = field(default_factory=list)
    """The nodes whose subgraphs have it as an output."""
    is_output: bool = False

    @property
    def tensor(self) -> Tensor | None:
        """The initializer, or a Constant's value."""
        return constant_tensor(self.producer) if self.producer else self.initializer


class Wiring:
    def __init__(self, model: Model) -> None:
        self.definitions: list[Definition] = []
        self.reads: dict[Node, list[Definition]] = {}
        """Each node's inputs that are defined, and the outputs of its subgraphs."""
        self.makes: dict[Node, list[Definition]] = {}
        self.graphs: dict[Node, Graph] = {}
        self.owners: dict[Graph, Node] = {}
        self.scopes: dict[Graph, str] = {}
        """Where each graph is, as in "If 'switch' > then_branch". The main graph's is empty."""
        self._visit(model.graph, ChainMap(), "")
        for function in model.functions:
            self._visit(function.body, ChainMap(), f"function {function.domain}.{function.name}")

    def _visit(self, graph: Graph, outer: ChainMap[str, Definition], scope: str) -> None:
        self.scopes[graph] = scope
        own = [Definition(value.name, graph) for value in graph.inputs]
        own += (Definition(tensor.name, graph, initializer=tensor) for tensor in graph.initializers)
        for node in graph.nodes:
            self.graphs[node] = graph
            self.makes[node] = [Definition(name, graph, node) for name in node.outputs if name]
            own += self.makes[node]
        self.definitions += own
        local = {definition.name: definition for definition in own}
        visible = outer.new_child(local)
        for node in graph.nodes:
            found = (local.get(name) or outer.get(name) for name in dict.fromkeys(node.inputs) if name)
            self.reads[node] = list(filter(None, found))
            for definition in self.reads[node]:
                definition.consumers.append(node)
            for attribute in node.attributes.values():
                for subgraph in attribute.graphs:
                    self.owners[subgraph] = node
                    owner = f"{node.op_type} {node.name or next(iter(node.outputs), '')!r} > {attribute.name}"
                    self._visit(subgraph, visible, f"{scope} > {owner}" if scope else owner)
        for output in filter(None, (visible.get(value.name) for value in graph.outputs)):
            output.is_output |= output.graph is graph
            if graph in self.owners:
                output.returned_to.append(self.owners[graph])
                self.reads[self.owners[graph]].append(output)
