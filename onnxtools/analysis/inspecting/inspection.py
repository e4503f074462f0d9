"""`inspect`: the graphs with their inferred types, and what given names stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnxtools.analysis.inspecting.lookup import Found, Names
from onnxtools.analysis.inspecting.typed_graphs import TypedGraph, typed_graphs
from onnxtools.analysis.inspecting.wiring import Definition, Wiring
from onnxtools.analysis.statistics import Statistics, tensor_statistics
from onnxtools.errors import WeightsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Graph, Model, Node, Tensor, Value, ValueType
from onnxtools.shapes.inference import infer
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


@dataclass(frozen=True, slots=True)
class Inspection:
    model: Model
    graphs: Mapping[Graph, TypedGraph]
    """The main graph, the subgraphs and the bodies of the functions."""
    matches: tuple[NodeMatch | ValueMatch, ...]
    missing: Mapping[str, tuple[str, ...]]
    """Each name that matched nothing, with the nearest names."""
    warnings: tuple[str, ...]


def inspect(
    model: ModelSource,
    *,
    names: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
) -> Inspection:
    """Infer every value's type, and look up nodes, values and initializers by name or glob.

    Of the large tensors, only those that match are read, in chunks, for their statistics.
    """
    shapes = infer(as_model(model), dims=dims, input_shapes=input_shapes)
    graphs = typed_graphs(shapes)
    matches: tuple[NodeMatch | ValueMatch, ...] = ()
    missing: dict[str, tuple[str, ...]] = {}
    if wanted := [names] if isinstance(names, str) else list(names):
        wiring = Wiring(shapes.model)
        found, missing = Names(wiring).find_all(wanted)
        matches = tuple(_match(each, wiring, graphs) for each in found)
    return Inspection(shapes.model, graphs, matches, missing, shape_warnings(shapes))


def shape_warnings(shapes: ModelShapes) -> tuple[str, ...]:
    conflicts = (f"the graph can't run on these shapes. {conflict}." for conflict in shapes.conflicts[:1])
    return tuple(dict.fromkeys((*shapes.model.warnings, *shapes.warnings, *conflicts)))


def _match(found: Found, wiring: Wiring, graphs: Mapping[Graph, TypedGraph]) -> NodeMatch | ValueMatch:
    if isinstance(found, Definition):
        return _value_match(found, wiring.scopes[found.graph], graphs[found.graph].types.get(found.name))
    reads, makes = wiring.reads[found], wiring.makes[found]

    def values(names: tuple[str, ...], definitions: list[Definition]) -> tuple[Value, ...]:
        types = {each.name: graphs[each.graph].types.get(each.name) for each in reversed(definitions)}
        return tuple(Value(name, types.get(name)) for name in names)

    return NodeMatch(
        found,
        wiring.scopes[wiring.graphs[found]],
        values(found.inputs, reads),
        values(found.outputs, makes),
        producers=tuple(dict.fromkeys(each.producer for each in reads if each.producer)),
        consumers=tuple(dict.fromkeys(node for each in makes for node in (*each.consumers, *each.returned_to))),
    )


def _value_match(value: Definition, scope: str, value_type: ValueType | None) -> ValueMatch:
    tensor = value.tensor
    statistics = problem = None
    try:
        statistics = tensor_statistics(tensor) if tensor else None
    except WeightsError as error:
        problem = str(error)
    consumers = (*value.consumers, *value.returned_to)
    return ValueMatch(
        value.name, scope, value_type, value.producer, consumers, value.is_output, tensor, statistics, problem
    )
