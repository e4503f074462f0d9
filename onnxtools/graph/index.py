"""`graph_index`: the one place to ask how a model's nodes and values hang together.

    index = graph_index(model)
    wire = index.main.find("x")
    for vertex, slot in wire.uses:
        weight = vertex.input(1).constant

`order`, `reads`, `captures` and `callee` work on names and are cheap. The linked records of `links.py` take about half
a kilobyte for each node, so they are made when they are first asked for.
"""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

from onnxtools.graph.links import Scope, Vertex, Wire, link
from onnxtools.graph.names import function_name
from onnxtools.graph.ordering import Ordering
from onnxtools.model import Function, Graph, Model, Node


class GraphIndex(Ordering):
    """Of a main graph and the functions that it may call."""

    def __init__(self, graph: Graph, functions: Sequence[Function] = ()) -> None:
        super().__init__()
        self._graph, self._functions = graph, functions
        self._callees = {(function.domain, function.name, function.overload): function for function in functions}

    def callee(self, node: Node) -> Function | None:
        """The model's function that a node calls."""
        return self._callees.get((node.domain, node.op_type, node.overload)) if self._callees else None

    def callees(self, graph: Graph) -> list[Function]:
        """The functions that a graph or its subgraphs call directly, each once."""
        called = map(self.callee, graph.iter_nodes() if self._callees else ())
        return list(dict.fromkeys(filter(None, called)))

    @cached_property
    def called_functions(self) -> list[Function]:
        """Those that the main graph reaches, the nearest first."""
        reached = self.callees(self._graph)
        seen = set(reached)
        for function in reached:
            further = [callee for callee in self.callees(function.body) if callee not in seen]
            seen.update(further)
            reached += further
        return reached

    @cached_property
    def scopes(self) -> dict[Graph, Scope]:
        """Every graph, in the order of `Model.iter_graphs`."""
        scopes: dict[Graph, Scope] = {}
        link(Scope(self._graph), scopes)
        for function in self._functions:
            name = function_name(function)
            link(Scope(function.body, None, function, name, f"function {name}"), scopes)
        return scopes

    @property
    def main(self) -> Scope:
        return self.scopes[self._graph]

    @property
    def roots(self) -> list[Scope]:
        """The main graph, then the bodies of the functions."""
        return [scope for scope in self.scopes.values() if scope.owner is None]

    @cached_property
    def vertices(self) -> list[Vertex]:
        """Every node, each followed by the nodes of its subgraphs. Those of the functions come last."""
        return [vertex for root in self.roots for vertex in root.iter_vertices()]

    @cached_property
    def wires(self) -> list[Wire]:
        """Every value that is defined, graph by graph."""
        return [wire for scope in self.scopes.values() for wire in scope.wires]

    def vertex(self, node: Node) -> Vertex:
        return self._by_node[node]

    @cached_property
    def _by_node(self) -> dict[Node, Vertex]:
        return {vertex.node: vertex for vertex in self.vertices}


_INDEXES: WeakKeyDictionary[Model, GraphIndex] = WeakKeyDictionary()


def graph_index(model: Model) -> GraphIndex:
    """The model's index, which all callers share. Treat it as read-only."""
    index = _INDEXES.get(model)
    if index is None:
        index = _INDEXES[model] = GraphIndex(model.graph, model.functions)
    return index
