"""The shape pass's results, by the model's own graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from onnxtools.graph.links import Wire
from onnxtools.model import Graph, Node, Value, ValueType
from onnxtools.operators.facts import common_items
from onnxtools.reprs import short_repr
from onnxtools.shapes.results import GraphShapes, ModelShapes


@dataclass(frozen=True, slots=True)
class TypedGraph:
    nodes: tuple[Node, ...]
    """In execution order."""
    types: Mapping[str, ValueType | None]
    """Of the graph's own values. In a function, what all its calls have in common."""

    __repr__ = short_repr


def typed_graphs(shapes: ModelShapes) -> dict[Graph, TypedGraph]:
    """Every graph of the model. One that the pass never entered has only its declared types."""
    return _typed_graphs(shapes, shapes.graph, shapes.model.iter_graphs())


def typed_body(shapes: ModelShapes, body: GraphShapes) -> dict[Graph, TypedGraph]:
    """A function's body and its subgraphs, with the types of one call."""
    return _typed_graphs(shapes, body, body.graph.iter_graphs())


def _typed_graphs(shapes: ModelShapes, top: GraphShapes, graphs: Iterable[Graph]) -> dict[Graph, TypedGraph]:
    visits: dict[Graph, list[GraphShapes]] = {}
    for visit in top.iter_graphs():
        visits.setdefault(visit.graph, []).append(visit)
    return {graph: _typed(shapes, graph, visits.get(graph, [])) for graph in graphs}


def typed_value(wire: Wire, graphs: Mapping[Graph, TypedGraph]) -> Value:
    return Value(wire.name, graphs[wire.scope.graph].types.get(wire.name) if wire.scope else None)


def _typed(shapes: ModelShapes, graph: Graph, visits: list[GraphShapes]) -> TypedGraph:
    if not visits:
        types = {value.name: value.type for value in graph.declared_inputs}
        types.update((tensor.name, ValueType("tensor", tensor.dtype, tensor.shape)) for tensor in graph.initializers)
        return TypedGraph(graph.nodes, types)
    first, *others = visits
    types = {name: fact.type for name, fact in first.facts.items()}
    for visit in others:
        types = {name: _common(types[name], fact.type) for name, fact in visit.facts.items() if name in types}
    return TypedGraph(tuple(shapes.index.order(graph)), types)


def _common(one: ValueType | None, other: ValueType | None) -> ValueType | None:
    if one == other:
        return one
    if one is None or other is None or (one.kind, one.dtype) != (other.kind, other.dtype):
        return None
    return replace(one, shape=common_items(one.shape, other.shape), element=_common(one.element, other.element))
