"""What the shape pass knows of a node's inputs and outputs, also in a function that is called many times."""

from functools import cached_property

from onnxtools.graph.links import Vertex
from onnxtools.model import Graph, Model
from onnxtools.operators.facts import UNKNOWN, Fact, join
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import NodeShapes


class NodeFacts:
    """The shape pass runs on first use."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def of(self, vertex: Vertex) -> dict[str, Fact]:
        """What holds for each of the node's inputs and outputs, in every call."""
        facts: dict[str, Fact] = {}
        names = vertex.node.inputs + vertex.node.outputs
        for visit in self._trusted_visits(vertex):
            for name, fact in zip(names, visit.inputs + visit.outputs, strict=True):
                facts[name] = join(facts.get(name, fact or UNKNOWN), fact or UNKNOWN)
        return {name: facts.get(name, UNKNOWN) for name in names if name}

    def may_lack_an_input(self, vertex: Vertex) -> bool:
        """A call can omit an input of a function, which the nodes inside still name."""
        for visit in self._trusted_visits(vertex):
            if any(name and fact is None for name, fact in zip(vertex.node.inputs, visit.inputs, strict=True)):
                return True
        return False

    def _trusted_visits(self, vertex: Vertex) -> list[NodeShapes]:
        if vertex.scope.function and not self._saw_every_call:
            return []
        return self._visits.get((vertex.scope.graph, vertex.node.outputs), [])

    @cached_property
    def _visits(self) -> dict[tuple[Graph, tuple[str, ...]], list[NodeShapes]]:
        """A node in a function is visited once for each call. Its record is then a copy, so its outputs name it."""
        visits: dict[tuple[Graph, tuple[str, ...]], list[NodeShapes]] = {}
        for shapes in infer(self._model).graph.iter_graphs():
            for visit in shapes.nodes:
                visits.setdefault((shapes.graph, visit.node.outputs), []).append(visit)
        return visits

    @cached_property
    def _saw_every_call(self) -> bool:
        return all(visit.nested.graphs for visits in self._visits.values() for visit in visits if visit.nested)
