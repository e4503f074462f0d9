"""A model as linked vertices and wires, with every name resolved, so that neither names nor order matter."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxtools.analysis.weights import constant_tensor
from onnxtools.model import Graph, Model, Node, Tensor

_LARGEST_SETTING = 64


@dataclass(slots=True, eq=False, repr=False)
class Wire:
    """A value. `tensor` is set for an initializer and for the output of a Constant."""

    name: str
    producer: Vertex | None = None
    slot: int = 0
    tensor: Tensor | None = None
    users: list[Vertex] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class Vertex:
    """A node. An omitted input or output is None."""

    node: Node
    operator: str
    scope: Scope
    inputs: list[Wire | None]
    outputs: list[Wire | None]
    subgraphs: tuple[Scope, ...] = ()

    @property
    def label(self) -> str:
        return self.node.name or next(filter(None, self.node.outputs), self.operator)

    def input(self, slot: int | None) -> Wire | None:
        return self.inputs[slot] if slot is not None and slot < len(self.inputs) else None


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """A graph. `key` is the attribute that holds it or the function's name, and `path` also names what is around it."""

    graph: Graph
    key: str
    path: str
    parent: Scope | None
    wires: dict[str, Wire] = field(default_factory=dict)
    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)

    def find(self, name: str) -> Wire:
        """A name that nothing defines gets a wire with no source."""
        scope = self
        while name not in scope.wires:
            if scope.parent is None:
                scope.wires[name] = Wire(name)
            else:
                scope = scope.parent
        return scope.wires[name]


class Wiring:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.vertices: list[Vertex] = []
        self.stored: list[Wire] = []
        """Every wire that has a tensor."""
        self.main = self._add(Scope(model.graph, "", "", None))
        self.functions = {}
        for function in model.functions:
            name = ".".join(filter(None, (function.domain, function.name, function.overload)))
            self.functions[name] = function, self._add(Scope(function.body, name, f"function {name}", None))

    def _add(self, scope: Scope) -> Scope:
        graph, wires = scope.graph, scope.wires
        scope.inputs = [wires.setdefault(value.name, Wire(value.name)) for value in graph.inputs]
        for tensor in graph.initializers:
            wires[tensor.name] = Wire(tensor.name, tensor=tensor)
            self.stored.append(wires[tensor.name])
        # Nodes need not be sorted, so every output is known before any input is looked up.
        vertices = [self._define(node, scope) for node in graph.nodes]
        for vertex in vertices:
            self.vertices.append(vertex)
            for name in vertex.node.inputs:
                wire = scope.find(name) if name else None
                vertex.inputs.append(wire)
                if wire:
                    wire.users.append(vertex)
            if vertex.node.attributes:
                self._add_subgraphs(vertex)
        scope.outputs = [scope.find(value.name) for value in graph.outputs]
        return scope

    def _define(self, node: Node, scope: Scope) -> Vertex:
        vertex = Vertex(node, node.operator, scope, [], [])
        for slot, name in enumerate(node.outputs):
            wire = Wire(name, vertex, slot) if name else None
            vertex.outputs.append(wire)
            if wire:
                scope.wires[name] = wire
                wire.tensor = constant_tensor(node)
                if wire.tensor:
                    self.stored.append(wire)
        return vertex

    def _add_subgraphs(self, vertex: Vertex) -> None:
        scopes = []
        for attribute in vertex.node.attributes.values():
            for index, graph in enumerate(attribute.graphs):
                key = attribute.name if attribute.kind == "graph" else f"{attribute.name}[{index}]"
                path = " > ".join(filter(None, (vertex.scope.path, f"{vertex.label}.{key}")))
                scopes.append(self._add(Scope(graph, key, path, vertex.scope)))
        vertex.subgraphs = tuple(scopes)


def is_setting(tensor: Tensor) -> bool:
    """A scalar, or a short list of sizes or axes. It is part of the graph's structure, so it is always compared."""
    return tensor.size <= 1 or (tensor.size <= _LARGEST_SETTING and tensor.dtype.name in ("int64", "bool"))
