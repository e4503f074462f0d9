"""Tells whether a graph takes given sizes for its free dims, mostly without another pass.

The pass with free dims leaves formulas at every node. With numbers put into those, each node's own rule says whether
it fails, and repeated layers need to be asked only once. A whole pass follows only where the formulas left gaps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.elements import Order
from onnxtools.operators.facts import Fact, dims_of, shape_text, with_sizes
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.results import Conflict, ModelShapes, NodeShapes
from onnxtools.shapes.walker import MALFORMED


@dataclass(frozen=True, slots=True)
class Failure:
    """The first node that can't take some sizes."""

    conflict: Conflict
    shapes: NodeShapes | None
    """The failing node with its formulas, unless it is in a function."""
    progress: int
    """Larger for a failure that comes later."""


class SizeCheck:
    def __init__(self, shapes: ModelShapes) -> None:
        self._shapes = shapes
        # Nodes that repeat an earlier one share its outputs.
        distinct: dict[int, NodeShapes] = {}
        for node in shapes.graph.nodes:
            distinct.setdefault(id(node.outputs), node)
        self._nodes = [node for node in distinct.values() if not node.nested and node_dims(node)]
        self._has_gaps = any(map(_leaves_gap, distinct.values()))
        self.work = 0
        """How many nodes have been tried."""

    def first_failure(self, sizes: Mapping[str, int]) -> Failure | None:
        for position, node in enumerate(self._nodes):
            self.work += 1
            if reason := refusal(node, sizes):
                return Failure(Conflict(node.node, reason), node, position)
        return self._whole_pass(sizes) if self._has_gaps else None

    def _whole_pass(self, sizes: Mapping[str, int]) -> Failure | None:
        try:
            inputs = self._shapes.inputs.with_sizes(sizes)
        except ZeroDivisionError:
            return None
        conflicts = infer_from(self._shapes.model, inputs).conflicts
        nodes = [node for graph in self._shapes.graph.iter_graphs() for node in graph.nodes]
        self.work += len(nodes)
        if not conflicts:
            return None
        for position, node in enumerate(nodes, len(self._nodes)):
            if node.node is conflicts[0].node:
                return Failure(conflicts[0], node, position)
        return Failure(conflicts[0], None, len(self._nodes))


def node_dims(node: NodeShapes) -> set[str]:
    """The free dims that reach a node."""
    return {name for fact in node.inputs if fact for name in dims_of(fact)}


def refusal(node: NodeShapes, sizes: Mapping[str, int]) -> str | None:
    """Why the node fails at those sizes, if it does."""
    operator = find_operator(node.node)
    if operator is None or operator.shapes is None:
        return None
    try:
        inputs = tuple(fact and with_sizes(fact, sizes) for fact in node.inputs)
        expected = [with_sizes(fact, sizes).shape or () for fact in node.outputs if fact]
    except ZeroDivisionError:
        return "it divides by a length of 0"
    call = Call(node.node, inputs, node.version, operator.operands, Order())
    try:
        operator.shapes(call)
    except Mismatch as error:
        return str(error)
    except (Unknown, *MALFORMED):
        return None
    # A window that is a little too long for its input gives no conflict, because runtimes disagree on it.
    least = 1 if call.cause and not call.cause.by_values else 0
    for shape in expected:
        if any(isinstance(extent, int) and extent < least for extent in shape):
            return f"its output would have shape {shape_text(shape)}"
    return None


def _leaves_gap(node: NodeShapes) -> bool:
    """Whether numbers may tell more of the node than formulas did."""
    return node.nested is not None or any(map(_lost_at_node, node.outputs))


def _lost_at_node(fact: Fact | None) -> bool:
    return bool(fact and fact.cause and fact.cause.node and not fact.cause.by_values)
