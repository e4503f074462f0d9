"""The linked graph with the shape pass's facts, as each part of the conversion needs it."""

from collections.abc import Collection, Iterator, Mapping

from onnxtools.edit.float16.operands import is_float32
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.facts import UNKNOWN, Fact
from onnxtools.rewrite.cutting import iter_in_order
from onnxtools.shapes.results import ModelShapes

MOVERS = frozenset(
    {
        *("Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad"),
        *("Reshape", "ScatterElements", "ScatterND", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Trilu"),
        *("Unsqueeze", "Where"),
    }
)
"""The operators that pass elements on as they are."""

Ranges = Mapping[Wire, tuple[float, float]]
"""The least and the greatest element of each value that was measured."""


class FloatGraph:
    """The main graph and its subgraphs."""

    def __init__(self, shapes: ModelShapes) -> None:
        self.shapes, self.index = shapes, shapes.index
        self.vertices = list(iter_in_order(self.index, self.index.main))
        graphs = list(shapes.graph.iter_graphs())
        self.visits = {visit.node: visit for graph in graphs for visit in graph.nodes}
        self._facts = {graph.graph: graph.facts for graph in graphs}
        wires = (wire for wire in self.index.wires if wire.scope and not wire.scope.function)
        self.floats = dict.fromkeys(wire for wire in wires if is_float32(self.fact(wire)))
        """The float32 tensors."""
        self.defaults = set[Wire]()
        """The initializers that a caller may override. Before IR 4, all had to be listed as inputs."""
        if shapes.model.ir_version >= 4:
            listed = (self.index.main.find(value.name) for value in shapes.model.graph.declared_inputs)
            self.defaults.update(wire for wire in listed if wire and wire.constant)

    def fact(self, wire: Wire) -> Fact:
        return self._facts.get(wire.scope.graph, {}).get(wire.name, UNKNOWN) if wire.scope else UNKNOWN

    def float_inputs(self, vertex: Vertex) -> list[Wire]:
        return [wire for wire in vertex.inputs if wire in self.floats]

    def float_outputs(self, vertex: Vertex) -> list[Wire]:
        return [wire for wire in vertex.outputs if wire in self.floats]

    def spread(self, start: Wire, through: Collection[str]) -> set[Wire]:
        """The wire, and the float32 values that these operators make of it."""

        def results(wire: Wire) -> Iterator[Wire]:
            for vertex, _ in iter_reads(wire):
                if vertex.operator in through:
                    yield from self.float_outputs(vertex)

        return reach([start], results)


def iter_reads(wire: Wire) -> Iterator[tuple[Vertex, int]]:
    """The uses that look at its elements."""
    for vertex, slot in wire.uses:
        if vertex.operator not in ("Shape", "Size") and (vertex.operator, slot) != ("CastLike", 1):
            yield vertex, slot
