"""A graph with every name resolved: a `Vertex` for each node, a `Wire` for each value, a `Scope` for each graph.

A name is looked up in its own graph, and then in the graphs around it. A function's body sees nothing outside itself.
Invalid graphs are linked too. Nodes need not be sorted, so all outputs get their wires before any input is looked up. A
name that is defined twice stands for its latest definition ahead of the reader, and one that nothing defines gets a
wire without a scope.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from onnxtools.graph.constants import constant_tensor
from onnxtools.graph.names import node_name
from onnxtools.model import Function, Graph, Node, Tensor


@dataclass(slots=True, eq=False, repr=False)
class Wire:
    """A value: an output of `producer`, or else an initializer if it has a `constant`, or else a graph's input."""

    name: str
    scope: Scope | None
    """The graph that defines it. None if none does."""
    uses: list[tuple[Vertex, int]]
    """Each node that takes it as an input, in any subgraph, with the input's slot. They are in the file's order."""
    producer: Vertex | None = None
    slot: int = 0
    """Which output of its producer it is."""
    constant: Tensor | None = None
    """The initializer, also one that is only the default of an input, or the value of a Constant node."""
    returned_by: tuple[Scope, ...] = ()
    """The graphs that list it as an output."""

    @property
    def is_output(self) -> bool:
        """Whether its own graph returns it."""
        return self.scope in self.returned_by

    @property
    def readers(self) -> list[Vertex]:
        """The nodes of `uses`, each once."""
        return list({vertex: None for vertex, _ in self.uses})

    @property
    def consumers(self) -> list[Vertex]:
        """One step downstream: its readers, then the nodes whose subgraphs return it."""
        return self.readers + [scope.owner for scope in self.returned_by if scope.owner]


@dataclass(slots=True, eq=False, repr=False)
class Vertex:
    """A node. An omitted input or output is None."""

    node: Node
    operator: str
    scope: Scope
    position: int
    """Its place in its graph's `nodes`."""
    inputs: tuple[Wire | None, ...] = ()
    outputs: tuple[Wire | None, ...] = ()
    subgraphs: tuple[Scope, ...] = ()

    @property
    def label(self) -> str:
        return node_name(self.node) or self.operator

    @property
    def needs(self) -> list[Wire]:
        """What must be there before it runs: its inputs, then what its subgraphs capture."""
        captured = [wire for scope in self.subgraphs for wire in scope.captures.values()]
        return [*filter(None, self.inputs), *captured]

    @property
    def sources(self) -> list[Wire]:
        """One step upstream: its inputs, each once, then what its subgraphs return. Undefined names are left out."""
        returned = [wire for scope in self.subgraphs for wire in scope.outputs]
        return [wire for wire in (*dict.fromkeys(self.inputs), *returned) if wire and wire.scope]

    @property
    def consumers(self) -> list[Vertex]:
        """One step downstream: the consumers of each output."""
        return [consumer for wire in self.outputs if wire for consumer in wire.consumers]

    def input(self, slot: int) -> Wire | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def output(self, slot: int = 0) -> Wire | None:
        return self.outputs[slot] if slot < len(self.outputs) else None


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """The main graph, a function's body, or a subgraph of `owner`."""

    graph: Graph
    owner: Vertex | None = None
    function: Function | None = None
    """The function whose body it is, or is nested in."""
    key: str = ""
    """The attribute that holds it, or the function's full name."""
    path: str = ""
    """Where it is, as in "function local.F > switch.then_branch". The main graph's is empty."""
    vertices: list[Vertex] = field(default_factory=list)
    inputs: list[Wire] = field(default_factory=list)
    """Those of `graph.inputs`."""
    outputs: list[Wire] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    """All that it defines: inputs, initializers, then the outputs of nodes."""
    by_name: dict[str, Wire] = field(default_factory=dict)
    """Of those, the last one of each name."""
    captures: dict[str, Wire] = field(default_factory=dict)
    """What it or a graph in it takes from outside. Without an owner, these are the undefined names."""

    @property
    def root(self) -> Scope:
        """The main graph or the function's body that it is, or is nested in."""
        return self.owner.scope.root if self.owner else self

    def find(self, name: str) -> Wire | None:
        """The value that a name stands for here, if any graph defines it."""
        if name in self.by_name or self.owner is None:
            return self.by_name.get(name)
        return self.owner.scope.find(name)

    def iter_vertices(self) -> Iterator[Vertex]:
        return iter_nested(self.vertices)


def iter_nested(vertices: Iterable[Vertex]) -> Iterator[Vertex]:
    """Every node, each followed by the nodes of its subgraphs."""
    for vertex in vertices:
        yield vertex
        for subgraph in vertex.subgraphs:
            yield from iter_nested(subgraph.vertices)


def link(scope: Scope, scopes: dict[Graph, Scope]) -> Scope:
    """Fill in an empty scope. It and the scopes of its subgraphs are added to `scopes`."""
    scopes[scope.graph] = scope
    _define(scope)
    by_name = scope.by_name
    redefines = len(by_name) < len(scope.wires)
    for vertex in scope.vertices:
        inputs = []
        for slot, name in enumerate(vertex.node.inputs):
            wire = None
            if name:
                wire = by_name.get(name) or _resolve(scope, name)
                wire.uses.append((vertex, slot))
            inputs.append(wire)
        vertex.inputs = tuple(inputs)
        if vertex.node.attributes and not scope.graph._flat:
            vertex.subgraphs = tuple(link(inner, scopes) for inner in _iter_subgraphs(vertex))
        if redefines:
            by_name.update((wire.name, wire) for wire in vertex.outputs if wire)
    scope.outputs = [_resolve(scope, value.name) for value in scope.graph.outputs]
    for wire in dict.fromkeys(scope.outputs):
        wire.returned_by += (scope,)
    return scope


def _define(scope: Scope) -> None:
    graph, wires, by_name = scope.graph, scope.wires, scope.by_name
    scope.inputs = [by_name.setdefault(value.name, Wire(value.name, scope, [])) for value in graph.inputs]
    wires += by_name.values()
    for tensor in graph.initializers:
        by_name[tensor.name] = Wire(tensor.name, scope, [], constant=tensor)
        wires.append(by_name[tensor.name])
    for position, node in enumerate(graph.nodes):
        vertex = Vertex(node, node.operator, scope, position)
        constant = constant_tensor(node) if node.op_type == "Constant" else None
        outputs = []
        for slot, name in enumerate(node.outputs):
            wire = None
            if name:
                wire = Wire(name, scope, [], vertex, slot, constant)
                wires.append(wire)
                by_name.setdefault(name, wire)
            outputs.append(wire)
        vertex.outputs = tuple(outputs)
        scope.vertices.append(vertex)


def _resolve(scope: Scope, name: str) -> Wire:
    """As `Scope.find`, but each graph on the way notes what it captures."""
    if name in scope.by_name:
        return scope.by_name[name]
    if name not in scope.captures:
        scope.captures[name] = _resolve(scope.owner.scope, name) if scope.owner else Wire(name, None, [])
    return scope.captures[name]


def _iter_subgraphs(owner: Vertex) -> Iterator[Scope]:
    outer = owner.scope
    for attribute in owner.node.attributes.values():
        for index, graph in enumerate(attribute.graphs):
            key = attribute.name if attribute.kind == "graph" else f"{attribute.name}[{index}]"
            step = f"{owner.label}.{key}"
            yield Scope(graph, owner, outer.function, key, f"{outer.path} > {step}" if outer.path else step)
