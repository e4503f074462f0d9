"""The linked graph with the shape pass's facts, as each part of the conversion needs it."""

import math
from collections.abc import Callable, Iterable, Iterator

from onnxtools.edit.float16.operands import is_float32
from onnxtools.edit.flow import constant_wires
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.catalog import reads_elements
from onnxtools.operators.facts import UNKNOWN, Fact, is_constant
from onnxtools.rewrite.cutting import iter_in_order
from onnxtools.shapes.results import ModelShapes


class FloatGraph:
    """The main graph and its subgraphs."""

    def __init__(self, shapes: ModelShapes) -> None:
        self.shapes, self.index = shapes, shapes.index
        self.vertices = list(iter_in_order(self.index, self.index.main))
        graphs = list(shapes.graph.iter_graphs())
        self.visits = {visit.node: visit for graph in graphs for visit in graph.nodes}
        self._facts = {graph.graph: graph.facts for graph in graphs}
        wires = [wire for wire in self.index.wires if wire.scope and not wire.scope.function]
        self.floats = dict.fromkeys(wire for wire in wires if is_float32(self.fact(wire)))
        """The float32 tensors."""
        self.fixed = constant_wires(self.index, (wire for wire in wires if is_constant(self.fact(wire))))
        """The values that are the same in every run."""
        self.defaults = set[Wire]()
        """The initializers that a caller may override. Before IR 4, all had to be listed as inputs."""
        if shapes.model.ir_version >= 4:
            listed = (self.index.main.find(value.name) for value in shapes.model.graph.declared_inputs)
            self.defaults.update(wire for wire in listed if wire and wire.constant)

    def fact(self, wire: Wire) -> Fact:
        return self._facts.get(wire.scope.graph, {}).get(wire.name, UNKNOWN) if wire.scope else UNKNOWN

    def float_inputs(self, vertex: Vertex) -> list[Wire]:
        """Those whose elements it reads."""
        return [wire for _, wire in iter_operands(vertex) if wire in self.floats]

    def float_outputs(self, vertex: Vertex) -> list[Wire]:
        return [wire for wire in vertex.outputs if wire in self.floats]

    def exponent(self, vertex: Vertex) -> float:
        """That of a Pow, if it is one fixed number. Otherwise NaN."""
        exponent = vertex.input(1) if vertex.operator == "Pow" else None
        value = self.fact(exponent).scalar if exponent else None
        return value if isinstance(value, int | float) else math.nan

    def may_hold_floats(self, wire: Wire) -> bool:
        """Of any width, and also as a sequence or a value of an unknown type."""
        dtype = self.fact(wire).dtype
        return dtype is None or dtype.kind == "float"

    def downstream(self, starts: Iterable[Wire], through: Callable[[Vertex], bool] = lambda _: True) -> set[Wire]:
        """These values, and the floats that are computed from them by the nodes that `through` accepts."""

        def results(wire: Wire) -> Iterator[Wire]:
            owners = (scope.owner for scope in wire.returned_by if scope.owner)
            for vertex in filter(through, (*iter_readers(wire), *owners)):
                inner = (value for scope in vertex.subgraphs for value in scope.inputs)
                yield from filter(self.may_hold_floats, (*filter(None, vertex.outputs), *inner))

        return reach(starts, results)

    def upstream(self, starts: Iterable[Wire], through: Callable[[Vertex], bool] = lambda _: True) -> set[Wire]:
        """These values, and the floats from which the nodes that `through` accepts compute them."""

        def sources(wire: Wire) -> Iterator[Wire]:
            is_carried = wire.scope and wire.scope.owner and wire in wire.scope.inputs
            vertex = wire.scope.owner if wire.scope and is_carried else wire.producer
            if vertex and through(vertex):
                yield from (value for _, value in iter_operands(vertex) if self.may_hold_floats(value))
                yield from (value for scope in vertex.subgraphs for value in scope.outputs)

        return reach(starts, sources)


def iter_operands(vertex: Vertex) -> Iterator[tuple[int, Wire]]:
    """The inputs whose elements it reads, with their slots."""
    return ((slot, wire) for slot, wire in enumerate(vertex.inputs) if wire and reads_elements(vertex.node, slot))


def iter_readers(wire: Wire) -> Iterator[Vertex]:
    """The nodes that read its elements."""
    return (vertex for vertex, slot in wire.uses if reads_elements(vertex.node, slot))
