"""The result of the shape pass: the facts of every node, nested as the model's graphs are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxtools.graph.index import GraphIndex
from onnxtools.model import Graph, Model, Node, node_label
from onnxtools.operators.facts import Cause, Extent, Fact
from onnxtools.shapes.inputs import Inputs, ShapeError


@dataclass(frozen=True, slots=True)
class Conflict:
    """A node that can't run on the shapes that reach it."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{node_label(self.node)}: {self.reason}"


@dataclass(frozen=True, slots=True)
class ValueDim:
    """A length that the values of the inputs decide: that of axis `axis` of the tensor `value`. It may be 0."""

    name: str
    value: str
    axis: int
    reason: str


@dataclass(frozen=True, slots=True, eq=False)
class AnyTrip:
    """A Loop's body with the number of the trip, counted from 1, as one more free dim."""

    body: GraphShapes
    dim: str


@dataclass(frozen=True, slots=True, eq=False)
class Nested:
    """What a node runs inside itself."""

    graphs: Mapping[str, GraphShapes]
    """By attribute name ("then_branch", "else_branch", "body"). A function call has the one key "function"."""
    taken: str | None = None
    """The key of the branch that an If takes, if that is known."""
    trips: Extent = None
    """How often a body runs: 1 for a function call."""
    cause: Cause | None = None
    """Why `trips` is unknown, or why a function was not expanded, in which case `graphs` is empty."""
    unrolled: tuple[GraphShapes, ...] | None = None
    """The body on each trip, for a Loop that was followed trip by trip because "body" left something unknown."""
    any_trip: AnyTrip | None = None
    """For a Loop whose shapes change by fixed steps, over trips that are a formula or too many to follow."""
    then_runs: Extent = None
    """For an If that free dims decide: a formula that is 1 where "then_branch" is taken, and 0 elsewhere."""


@dataclass(slots=True, eq=False)  # A frozen record takes three times as long to make, and there is one for each node.
class NodeShapes:
    """A node's facts, by position. An omitted input or output is None."""

    node: Node
    """In a function's body, a copy of the node with its attribute references resolved, if it has any."""
    inputs: tuple[Fact | None, ...]
    outputs: tuple[Fact | None, ...]
    version: int
    """The opset that the node was read in."""
    known: bool = True
    """False for an operator that has no rule here, no schema in onnx and no function in the model."""
    nested: Nested | None = None


@dataclass(frozen=True, slots=True, eq=False)
class GraphShapes:
    graph: Graph
    nodes: tuple[NodeShapes, ...]
    """Every node, in the index's `order`."""
    facts: Mapping[str, Fact]
    """This graph's own inputs, initializers and node outputs, without the values that it reads from outer graphs."""
    outputs: tuple[Fact, ...]
    conflicts: tuple[Conflict, ...]
    """Those of this graph's nodes, and of the nested graphs that are sure to run when it does."""

    def iter_graphs(self) -> Iterator[GraphShapes]:
        """This graph, then every graph nested in it. A function's body comes once for each call."""
        yield self
        for each in self.nodes:
            if each.nested:
                for inner in each.nested.graphs.values():
                    yield from inner.iter_graphs()


@dataclass(frozen=True, slots=True, eq=False)
class ModelShapes:
    model: Model
    index: GraphIndex
    inputs: Inputs
    graph: GraphShapes
    dims: Mapping[str, int]
    """The named dims that are bound, whether by name or through an input's shape."""
    free_dims: tuple[str, ...]
    """The named dims of the inputs that are still free."""
    warnings: tuple[str, ...] = ()
    depends_on_values: bool = False
    """Whether a node met a length that values decide."""
    value_dims: tuple[ValueDim, ...] = ()
    """From `infer_with_value_dims` only. Those that are bound are in `dims` too."""
    full_graph: GraphShapes | None = None
    """If some of those are not bound: the graph with their names in its formulas, where `graph` has unknown axes."""

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return self.graph.conflicts

    def stored_nodes(self, top: GraphShapes) -> dict[Node, Node]:
        """The file's own node for each that was visited, which in a function may be a copy with the call's settings."""
        stored: dict[Node, Node] = {}
        for graph in top.iter_graphs():
            stored.update(zip((shapes.node for shapes in graph.nodes), self.index.order(graph.graph), strict=True))
        return stored

    def raise_conflict(self) -> None:
        """Raise `ShapeError` for the first conflict, if there is one."""
        if self.conflicts:
            raise ShapeError(
                f"{self.model.path}: the graph can't take these shapes. {self.conflicts[0]}. "
                "Give other input shapes, or change the node."
            )
