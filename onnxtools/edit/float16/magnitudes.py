"""What the graph shows of each value's magnitude, for any ordinary input and at any size of the free dims.

Training gives a layer's results an ordinary magnitude, as does a normalization or a sigmoid. Moving, adding or pooling
such values keeps it. Nothing is known of an input, a quotient or a square. A sum over a free dim, a count or a huge
constant is unbounded. Each node passes on the worst of its operands, so a value stays in float32 until something
brings it back. A layer is trusted with a value of unknown magnitude, since it was trained on such values.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from onnxtools.edit.float16.constants import Constants
from onnxtools.edit.float16.float_graph import FloatGraph, iter_operands
from onnxtools.edit.float16.layers import Layers, is_product
from onnxtools.edit.float16.masks import Masks
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.catalog import find_operator, float32_operands, has_trait, moves_data
from onnxtools.operators.elements import Order
from onnxtools.operators.facts import Extent
from onnxtools.operators.registry import Trait

_BOUNDING = ("Atan", "BiasSoftmax", "Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign", "Sin", "Softmax", "Tanh")
_AVERAGING = (
    *("AveragePool", "BiasAdd", "BiasSplitGelu", "ConstantOfShape", "GlobalAveragePool", "GlobalMaxPool", "LRN"),
    *("MaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Resize", "RotaryEmbedding", "Upsample"),
)
"""With those that move data and the other elementwise ones, these keep the magnitude of their operands."""
_DAMPING = ("Log", "Log1p", "Reciprocal", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Sqrt")
_MAGNIFYING = ("Cosh", "Exp", "Expm1", "Pow", "Sinh", "Tan")
_SUMMING = ("CumProd", "CumSum", "Range", "ScatterElements", "ScatterND")
_LONGEST_SUM = 4096
"""So many terms of an ordinary magnitude may be added."""


class Level(IntEnum):
    """How far a value may exceed ordinary numbers. A higher level is less safe in float16."""

    ORDINARY = 0
    UNKNOWN = 1
    UNBOUNDED = 2


@dataclass(frozen=True, slots=True, order=True)
class Magnitude:
    """A value's level, and what causes it."""

    level: Level = Level.ORDINARY
    cause: str = field(default="", compare=False)
    """Why it is not ordinary, as a reason for the report."""


ORDINARY = Magnitude()


class Magnitudes:
    """The magnitude of every value, and the nodes that it makes unsafe."""

    def __init__(self, graph: FloatGraph, constants: Constants, layers: Layers, masks: Masks) -> None:
        self._graph, self._constants, self._layers, self._masks = graph, constants, layers, masks
        self._order = Order()
        softmaxes = (vertex for vertex in graph.vertices if vertex.node.op_type in ("BiasSoftmax", "Softmax"))
        shares = (wire for vertex in softmaxes for wire in graph.float_outputs(vertex))
        self._shares = graph.downstream(shares, lambda vertex: moves_data(vertex.node) or vertex.operator == "Dropout")
        self._values = {wire: Magnitude(Level.UNKNOWN, cause) for wire, cause in constants.too_small.items()}
        self._values |= {wire: Magnitude(Level.UNBOUNDED, cause) for wire, cause in constants.too_large.items()}
        self.unsafe: dict[Vertex, str] = {}
        """The nodes that may meet a value that float16 can't hold, each with the reason."""
        for wire in graph.index.main.inputs:
            self._give(wire, Magnitude(Level.UNKNOWN, f"the input {wire.name!r} may hold any value"))
        self._walk(graph.index.main)

    def of(self, wire: Wire) -> Magnitude:
        return self._values.get(wire, ORDINARY)

    def _give(self, wire: Wire, magnitude: Magnitude) -> None:
        dtype = self._graph.fact(wire).dtype
        if magnitude.level and not (dtype and dtype.kind == "bool"):
            self._values.setdefault(wire, magnitude)

    def _walk(self, scope: Scope) -> None:
        for vertex in map(self._graph.index.vertex, self._graph.index.order(scope.graph)):
            operands = self._operands(vertex)
            worst = max(map(self.of, operands), default=ORDINARY)
            result = self._run_subgraphs(vertex, worst) if vertex.subgraphs else self._result(vertex, worst)
            for wire in filter(None, vertex.outputs):
                if worst.level or wire not in self._graph.fixed:
                    self._give(wire, self._output(vertex, wire, worst, result))
            if self._is_trained(vertex) and not any(map(self._is_tiny_matrix, operands)):
                worst = ORDINARY
            if cause := max(worst, result, *map(self.of, self._graph.float_outputs(vertex))).cause:
                self.unsafe[vertex] = cause

    def _is_trained(self, vertex: Vertex) -> bool:
        """A layer, or a product of a layer's results. A fused attention may get a mask that no layer made."""
        if vertex.node.op_type.endswith("Attention"):
            return all(wire in self._layers.following or not self.of(wire).level for wire in self._operands(vertex))
        return vertex in self._layers.nodes or (is_product(vertex) and self._layers.follows_layer(vertex))

    def _is_tiny_matrix(self, wire: Wire) -> bool:
        return wire in self._constants.too_small and len(self._graph.fact(wire).shape or ()) > 1

    def _operands(self, vertex: Vertex) -> list[Wire]:
        """The inputs whose magnitude matters to the node: no indices, no scales of a Resize, and no masks."""
        node, found = vertex.node, []
        for slot, wire in iter_operands(vertex):
            if self._masks.takes(vertex, wire) and wire not in self._layers.following:
                continue
            is_data = self._graph.may_hold_floats(wire) and slot not in float32_operands(node)
            if is_data or moves_data(node, slot) or has_trait(node, Trait.ELEMENTWISE):
                found.append(wire)
        return found

    def _run_subgraphs(self, vertex: Vertex, worst: Magnitude) -> Magnitude:
        carried = max(worst, Magnitude(Level.UNKNOWN, f"what {vertex.label} carries may grow with each trip"))
        for scope in vertex.subgraphs:
            for wire in scope.inputs:
                self._give(wire, carried)
            self._walk(scope)
        returned = (wire for scope in vertex.subgraphs for wire in scope.outputs if self._graph.may_hold_floats(wire))
        return max((worst, *map(self.of, returned)))

    def _output(self, vertex: Vertex, wire: Wire, worst: Magnitude, result: Magnitude) -> Magnitude:
        if not self._graph.may_hold_floats(wire) and not _keeps_magnitude(vertex):
            return Magnitude(Level.UNBOUNDED, f"the integers from {vertex.label} may be too large to stay exact")
        # The further outputs of a normalization are its mean, or the sum that it normalized.
        return max(worst, result) if wire.slot and is_bounding(vertex) else result

    def _result(self, vertex: Vertex, worst: Magnitude) -> Magnitude:
        op_type, first = vertex.node.op_type, vertex.input(0)
        unknown = Magnitude(Level.UNKNOWN, f"the result of {vertex.label} may be of any magnitude")
        unbounded = Magnitude(Level.UNBOUNDED, unknown.cause)
        if vertex in self._layers.nodes:
            if self._layers.takes_raw_features(vertex):
                return max(worst, Magnitude(Level.UNKNOWN, f"the weights of {vertex.label} are for raw features"))
            return worst if worst.level is Level.UNBOUNDED else ORDINARY
        if op_type == "BatchNormalization" and first and self.of(first).level is Level.UNBOUNDED:
            return self.of(first)
        if is_bounding(vertex):
            return ORDINARY
        if op_type == "Clip" and first:
            return self.of(first)
        if op_type == "DequantizeLinear":
            is_activation = first and first.producer and first not in self._graph.fixed
            return Magnitude(Level.UNBOUNDED, "it works on quantized activations") if is_activation else worst
        if op_type in _DAMPING or -1 <= self._graph.exponent(vertex) <= 0.5:
            return unknown
        if divisor := self._divisor(vertex):
            # A sum that is divided by a count or by a norm no longer grows.
            return unknown if self.of(divisor).level else max(worst, unknown)
        if is_magnifying(vertex):
            is_raw = worst.level and not self._layers.follows_layer(vertex)
            return max(worst, unbounded if is_raw else unknown)
        if _keeps_magnitude(vertex):
            return worst
        if self._is_trained(vertex) and worst.level is Level.UNKNOWN:
            worst = ORDINARY
        return max(worst, self._sum(vertex, unknown))

    def _sum(self, vertex: Vertex, unknown: Magnitude) -> Magnitude:
        """Of a node that adds many terms. Any other gives `unknown`."""
        graph, operands = self._graph, self._graph.float_inputs(vertex)
        long = Magnitude(Level.UNBOUNDED, f"the result of {vertex.label} grows with the size of its input")
        if has_trait(vertex.node, Trait.REDUCES) and operands:
            terms = operands[0]
            is_weighted = terms.producer and terms.producer.operator == "Mul" and self._takes_shares(terms.producer)
            return unknown if is_weighted or self._is_short(vertex, graph.fact(terms).size) else long
        if not is_product(vertex):
            return long if vertex.operator in _SUMMING else unknown
        if self._takes_shares(vertex) or self._is_short(vertex, self._macs(vertex)):
            return ORDINARY
        # A matrix that no layer made, such as an alignment, picks among the rows of the other.
        return unknown if sum(wire in self._layers.following for wire in operands) == 1 else long

    def _takes_shares(self, vertex: Vertex) -> bool:
        """Whether its terms are weighted by a softmax, so that their sum is a mean."""
        return vertex.node.op_type.endswith("Attention") or any(wire in self._shares for wire in vertex.inputs)

    def _is_short(self, vertex: Vertex, terms: Extent) -> bool:
        """Whether so many terms in all make few for each element of the output."""
        output = vertex.output()
        size = self._graph.fact(output).size if output else None
        counts = [terms // size if terms is not None and size else None]
        shapes = [self._graph.fact(wire).shape or () for _, wire in iter_operands(vertex)]
        if vertex.operator == "MatMul" and len(shapes) == 2:
            # Either operand tells it, also where the other axes are unknown.
            counts += (*shapes[0][-1:], *shapes[1][-2:-1])
        return any(isinstance(count, int) and count <= _LONGEST_SUM for count in counts)

    def _macs(self, vertex: Vertex) -> Extent:
        visit, operator = self._graph.visits.get(vertex.node), find_operator(vertex.node)
        if visit and operator and operator.macs:
            with suppress(Mismatch, Unknown):
                call = Call(visit.node, visit.inputs, visit.version, (), self._order, outputs=visit.outputs)
                return operator.macs(call)
        return None

    def _divisor(self, vertex: Vertex) -> Wire | None:
        """What a Div divides by, or the inverse that a Mul takes. None for a constant that float16 holds."""
        divisor = vertex.input(1) if vertex.operator == "Div" else None
        for _, wire in iter_operands(vertex) if vertex.operator == "Mul" else ():
            if wire.producer and self._inverts(wire.producer):
                divisor = wire
        return None if divisor in self._graph.fixed and divisor not in self._constants.too_large else divisor

    def _inverts(self, vertex: Vertex) -> bool:
        if vertex.operator == "Div":
            return vertex.input(0) in self._graph.fixed
        return vertex.operator == "Reciprocal" or self._graph.exponent(vertex) < 0


def is_bounding(vertex: Vertex) -> bool:
    """Whether its result is of an ordinary magnitude, whatever it reads."""
    op_type = vertex.node.op_type
    return op_type in _BOUNDING or op_type.endswith(("Norm", "Normalization"))


def is_magnifying(vertex: Vertex) -> bool:
    is_square = vertex.operator == "Mul" and vertex.input(0) is vertex.input(1)
    return is_square or vertex.operator in _MAGNIFYING


def _keeps_magnitude(vertex: Vertex) -> bool:
    node = vertex.node
    return node.op_type in (*_AVERAGING, "Constant") or moves_data(node) or has_trait(node, Trait.ELEMENTWISE)
