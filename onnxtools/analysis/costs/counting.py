"""Adding up MACs through branches, loops and function calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.elements import Order
from onnxtools.operators.facts import Cause
from onnxtools.shapes.results import GraphShapes, Nested, NodeShapes
from onnxtools.symbolic.formulas import Size, maximum, series, weighted_sum


@dataclass(slots=True, eq=False)
class Count:
    """What a node adds to the total."""

    shapes: NodeShapes
    macs: Size = 0
    reason: str | None = None
    """Why `macs` is only a part."""
    if_taken: Size = 0
    """In a branch that the total leaves out: the node's MACs each time that the branch runs."""


def add_up(sizes: Iterable[Size]) -> Size:
    # Layers repeat, and adding a formula costs far more than counting it.
    return weighted_sum(Counter(sizes))


class MacCounter:
    """Counts each node by its operator's rule, and scales subgraphs by how often they run."""

    def __init__(self) -> None:
        self.assumed_free: dict[str, None] = {}
        """The unknown operators that were taken to have no MACs."""
        self._order = Order()
        self._counted: dict[int, tuple[NodeShapes, Size]] = {}
        """By the identity of its outputs, which the shape pass shares among nodes that repeat each other."""

    def count(self, graph: GraphShapes) -> list[Count]:
        """Every node, each followed by those of its subgraphs. A function's body is part of the call's count."""
        conflicts = {conflict.node: str(conflict) for conflict in graph.conflicts}
        counts = []
        for shapes in graph.nodes:
            count = Count(shapes, 0, conflicts.get(shapes.node))
            counts.append(count)
            nested = shapes.nested
            if nested and "function" in nested.graphs:
                self._count_call(count, nested.graphs["function"])
                continue
            # A call that was not expanded has neither graphs nor an operator.
            if count.reason is None and (nested is None or any(shapes.node.iter_subgraphs())):
                self._count_operator(count)
            if nested:
                counts += self._count_subgraphs(count, nested)
        return counts

    def _count_operator(self, count: Count) -> None:
        node, outputs = count.shapes.node, count.shapes.outputs
        if outputs and (earlier := self._counted.get(id(outputs))):
            count.macs = earlier[1]
            return
        try:
            count.macs = self._own_macs(count.shapes)
            self._counted[id(outputs)] = count.shapes, count.macs  # Holding them keeps the identity from being reused.
        except Unknown as error:
            count.reason = str(error.cause_at(node))
        except Mismatch as error:
            count.reason = str(Cause(node, str(error)))

    def _own_macs(self, shapes: NodeShapes) -> Size:
        """Those of a node without its subgraphs."""
        node, operator = shapes.node, find_operator(shapes.node)
        if operator is None:
            if sum(map(bool, node.inputs)) > 1 or any(attribute.tensors for attribute in node.attributes.values()):
                raise Unknown("the operator is unknown")
            self.assumed_free[node.operator] = None
        if operator is None or operator.macs is None:
            return 0
        call = Call(node, shapes.inputs, shapes.version, operator.operands, self._order, outputs=shapes.outputs)
        macs = operator.macs(call)
        if isinstance(macs, int) and macs < 0:
            raise Unknown("its shapes are invalid")
        return macs

    def _count_call(self, call: Count, body: GraphShapes) -> None:
        counts = self.count(body)
        call.macs = _total(counts)
        call.reason = call.reason or next((count.reason for count in counts if count.reason), None)

    def _count_subgraphs(self, owner: Count, nested: Nested) -> list[Count]:
        graphs = {name: self.count(graph) for name, graph in nested.graphs.items()}
        counts = [count for each in graphs.values() for count in each]
        if not graphs:
            owner.reason = owner.reason or str(nested.cause or Cause(owner.shapes.node, "what it runs is unknown"))
        elif nested.then_runs is not None:
            _weigh_branches(graphs, nested.then_runs)
        elif owner.shapes.node.operator == "If" and nested.cause is None:
            _choose_branch(owner, graphs, nested.taken)
        elif nested.any_trip and nested.trips is not None and any(count.reason for count in counts):
            _sum_series(counts, self.count(nested.any_trip.body), nested.any_trip.dim, nested.trips)
        elif nested.unrolled:
            _sum_trips(counts, map(self.count, nested.unrolled))
        else:
            _repeat(owner, counts, nested)
        return counts


def _total(counts: list[Count]) -> Size:
    return add_up(count.macs for count in counts)


def _choose_branch(owner: Count, branches: dict[str, list[Count]], taken: str | None) -> None:
    chosen = taken
    if taken is None:
        totals = {name: _total(counts) for name, counts in branches.items()}
        largest = maximum(*totals.values())
        chosen = next((name for name, total in totals.items() if total == largest), None)
        if chosen is None:
            # Which branch is larger depends on the free dims, so no node of either can be given its part.
            owner.macs = largest
    for name, counts in branches.items():
        for count in counts if name != chosen else ():
            if count.macs != 0 and count.reason is None and chosen is not None:
                count.if_taken = count.macs
            count.macs = 0
            if taken is not None:
                count.reason = None


def _weigh_branches(branches: dict[str, list[Count]], then_runs: Size) -> None:
    for name, counts in branches.items():
        for count in counts:
            count.macs = count.macs * (then_runs if name == "then_branch" else 1 - then_runs)


def _sum_series(body: list[Count], any_trip: list[Count], dim: str, trips: Size) -> None:
    """Sum each node's MACs over the trips in closed form. Failing that, multiply the count that holds on every trip."""
    sums = [None if each.reason else series(each.macs, dim, trips) for each in any_trip]
    for count, macs in zip(body, sums if len(sums) == len(body) else [None] * len(body), strict=True):
        count.macs, count.reason = (count.macs * trips, count.reason) if macs is None else (macs, None)


def _sum_trips(body: list[Count], trips: Iterable[list[Count]]) -> None:
    by_node = {count.shapes.node: count for count in body}
    for count in body:
        count.macs, count.reason = 0, None
    for trip in trips:
        for each in trip:
            # In a function, each trip has its own copies of the nodes that refer to the call's attributes.
            count = by_node.get(each.shapes.node, body[0])
            count.macs, count.reason = count.macs + each.macs, count.reason or each.reason


def _repeat(owner: Count, body: list[Count], nested: Nested) -> None:
    for count in body:
        if nested.trips == 0:
            count.macs, count.reason = 0, None
        elif nested.trips is not None:
            count.macs = count.macs * nested.trips
        elif count.macs != 0 or count.reason:
            cause = str(nested.cause or Cause(owner.shapes.node, "its trip count is unknown"))
            count.macs, count.reason = 0, count.reason or cause
            owner.reason = owner.reason or cause
