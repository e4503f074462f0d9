"""`inspect`: the graphs with their inferred types, and what given names stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnxtools.analysis.inspecting.lookup import NameFinder
from onnxtools.analysis.inspecting.typed_graphs import TypedGraph, typed_graphs, typed_value
from onnxtools.analysis.statistics import Statistics, tensor_statistics
from onnxtools.arguments import checked
from onnxtools.errors import WeightsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.graph.names import node_name
from onnxtools.model import Graph, Model, Node, Tensor, Value, ValueType
from onnxtools.reprs import short_repr
from onnxtools.shapes.inference import infer, infer_with_value_dims
from onnxtools.shapes.results import ModelShapes


@dataclass(frozen=True, slots=True)
class NodeMatch:
    node: Node
    scope: str
    """The subgraph or function that it is in. Empty for the main graph."""
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    producers: tuple[Node, ...]
    consumers: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class ValueMatch:
    """A node's output if it has a `producer`, or else an initializer if it has a `tensor`, or else an input."""

    name: str
    scope: str
    type: ValueType | None
    producer: Node | None
    consumers: tuple[Node, ...]
    is_output: bool
    tensor: Tensor | None
    """The initializer, or a Constant's value."""
    statistics: Statistics | None
    problem: str | None
    """Why the tensor could not be read."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Inspection:
    model: Model
    graphs: Mapping[Graph, TypedGraph]
    """The main graph, the subgraphs and the bodies of the functions."""
    matches: tuple[NodeMatch | ValueMatch, ...]
    missing: Mapping[str, tuple[str, ...]]
    """Each name that matched nothing, with the nearest names."""
    warnings: tuple[str, ...]

    __repr__ = short_repr


@checked
def inspect(
    model: ModelSource,
    *,
    names: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
) -> Inspection:
    """Infer every value's type, and look up nodes, values and initializers by name or glob.

    Of the large tensors, only those that match are read, in chunks, for their statistics.
    """
    loaded = as_model(model)
    # A value dim shows only if `dims` binds it, and naming them takes another pass.
    shapes = infer_with_value_dims(loaded, dims, input_shapes) if dims else infer(loaded, input_shapes=input_shapes)
    graphs = typed_graphs(shapes)
    wanted = [names] if isinstance(names, str) else list(names)
    found, missing = NameFinder(shapes.index).find_all(wanted) if wanted else ([], {})
    matches = [_node_match(item, graphs) if isinstance(item, Vertex) else _value_match(item, graphs) for item in found]
    return Inspection(shapes.model, graphs, tuple(matches), missing, shape_warnings(shapes))


def shape_warnings(shapes: ModelShapes) -> tuple[str, ...]:
    conflicts = (f"the graph can't run on these shapes. {conflict}." for conflict in shapes.conflicts[:1])
    return tuple(dict.fromkeys((*shapes.model.warnings, *shapes.warnings, *conflicts)))


def _node_match(vertex: Vertex, graphs: Mapping[Graph, TypedGraph]) -> NodeMatch:
    def values(wires: Iterable[Wire | None]) -> tuple[Value, ...]:
        return tuple(typed_value(wire, graphs) if wire else Value("", None) for wire in wires)

    producers = dict.fromkeys(wire.producer.node for wire in vertex.sources if wire.producer)
    consumers = dict.fromkeys(consumer.node for consumer in vertex.consumers)
    inputs, outputs = values(vertex.inputs), values(vertex.outputs)
    return NodeMatch(vertex.node, _scope_text(vertex.scope), inputs, outputs, tuple(producers), tuple(consumers))


def _value_match(wire: Wire, graphs: Mapping[Graph, TypedGraph]) -> ValueMatch:
    statistics = problem = None
    try:
        statistics = tensor_statistics(wire.constant) if wire.constant else None
    except WeightsError as error:
        problem = str(error)
    return ValueMatch(
        name=wire.name,
        scope=_scope_text(wire.scope) if wire.scope else "",
        type=typed_value(wire, graphs).type,
        producer=wire.producer.node if wire.producer else None,
        consumers=tuple(consumer.node for consumer in wire.consumers),
        is_output=wire.is_output,
        tensor=wire.constant,
        statistics=statistics,
        problem=problem,
    )


def _scope_text(scope: Scope) -> str:
    """As in "If 'switch' > then_branch". The main graph's is empty."""
    if scope.owner is None:
        return f"function {scope.function.domain}.{scope.function.name}" if scope.function else ""
    owner = f"{scope.owner.node.op_type} {node_name(scope.owner.node)!r}"
    return " > ".join(filter(None, (_scope_text(scope.owner.scope), owner, scope.key)))
