"""Operators that run subgraphs: If, Loop, Scan and SequenceMap."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from onnxtools.model import Graph
from onnxtools.operators import conditions, limits
from onnxtools.operators.axes import axis_index, same_extent, times
from onnxtools.operators.call import Call, Unknown
from onnxtools.operators.facts import UNKNOWN, Cause, Extent, Fact, explained, is_complete, join
from onnxtools.operators.registry import BOOL, INT64
from onnxtools.operators.sequence_facts import sequence_of
from onnxtools.shapes import induction
from onnxtools.shapes.results import AnyTrip, Conflict, GraphShapes, Nested
from onnxtools.shapes.stored import without_shapes
from onnxtools.symbolic.formulas import Size

_SETTLING_PASSES = 8


class Subgraphs(Protocol):
    """Walks the subgraphs of one node."""

    def walk(self, graph: Graph, inputs: Sequence[Fact], *, again: bool = False) -> GraphShapes:
        """`again` marks a walk that is extra to the one that every subgraph gets."""

    @property
    def may_repeat(self) -> bool: ...

    @property
    def may_add_dims(self) -> bool: ...

    def stacked_length(self, call: Call, output: int) -> Extent:
        """The value dim for the first axis of that output, if the pass names such lengths."""


@dataclass(frozen=True, slots=True)
class Flow:
    """What the pass derives for a control-flow node."""

    outputs: Sequence[Fact]
    nested: Nested
    conflicts: tuple[Conflict, ...] = ()


def branch(call: Call, subgraphs: Subgraphs) -> Flow:
    graphs = {name: _graph(call, name) for name in ("then_branch", "else_branch")}
    walked = {name: subgraphs.walk(graph, ()) for name, graph in graphs.items()}
    condition = call.fact(0).truth
    possible = list(walked) if condition is None else ["then_branch" if condition else "else_branch"]
    possible = [name for name in possible if not walked[name].conflicts] or possible
    if len(possible) == 1:
        taken = walked[possible[0]]
        return Flow(taken.outputs, Nested(walked, taken=possible[0]), taken.conflicts)
    first, second = walked.values()
    # A condition that was lost to an unknown shape or weight has the earlier cause.
    margin = call.fact(0).margin
    either = Cause(call.node, "its branches give different shapes, and either may run", by_values=margin is None)
    lost = call.fact(0).value_cause or either
    then_runs = None if margin is None else conditions.indicator(margin)
    merge = join if then_runs is None else functools.partial(conditions.chosen, then_runs)
    outputs = [explained(merge(a, b), lost) for a, b in zip(first.outputs, second.outputs, strict=False)]
    return Flow(outputs, Nested(walked, then_runs=then_runs), first.conflicts + second.conflicts)


def loop(call: Call, subgraphs: Subgraphs) -> Flow:
    body, initial = _graph(call, "body"), [fact or UNKNOWN for fact in call.inputs[2:]]
    carried = slice(1, 1 + len(initial))
    # A counter or a condition may be declared as a vector of one.
    ranks = [(1,) if value.type and value.type.shape else () for value in body.declared_inputs[:2]] + [(), ()]

    def trip(state: Sequence[Fact], again: bool, number: Size | None = None) -> GraphShapes:
        counter = Fact(INT64, ranks[0], None if number is None else (number,))
        return subgraphs.walk(body, [counter, Fact(BOOL, ranks[1], (True,)), *state], again=again)

    walked, state = _settle(call, subgraphs, trip, initial, carried)
    limit = call.size(0) if call.has(0) else None
    if limit is not None:
        limit = call.order.maximum(limit, 0)
    starts = call.fact(1).truth if call.has(1) else True
    trips = limit if starts and _continues(walked) else None
    if starts is False or limit == 0:
        trips = 0
    if starts and trips != 0 and (trips is None or _has_unknowns(walked)):
        most = limit if call.has(0) else limits.INT64_MAX
        if isinstance(most, int) and (unrolled := _unroll(subgraphs, trip, initial, carried, most, trips)):
            last, stacks = unrolled[-1], zip(*(each.outputs[carried.stop :] for each in unrolled), strict=True)
            scanned = [_stacked(functools.reduce(join, stack), 0, len(unrolled)) for stack in stacks]
            nested = Nested({"body": walked}, trips=len(unrolled), unrolled=unrolled)
            return Flow([*last.outputs[carried], *scanned], nested, last.conflicts)
    final = _final(call, trips, initial, walked.outputs[carried], state)
    proof, any_trip = None, None
    if trips != 0 and (trips is None or _has_unknowns(walked)) and subgraphs.may_repeat and subgraphs.may_add_dims:
        proof = induction.prove(trip, initial, state, f"trip_{id(body)}")
        if proof and trips is None:
            trips = _while_trips(call, proof[0], limit)
    if trips is None:
        call.lose("its trip count depends on a condition that is computed as it runs", by_values=True)
        # An output that is stacked over the trips shows how many there were.
        stacked = [index for index in range(len(initial), len(call.node.outputs)) if call.node.outputs[index]]
        trips = subgraphs.stacked_length(call, stacked[0]) if stacked else None
    if proof and trips is not None:
        any_trip = proof[0]
        final = [each.after(trips) if each.lines else fact for each, fact in zip(proof[1], final, strict=True)]
    scanned = [_stacked(fact, 0, trips) for fact in walked.outputs[carried.stop :]]
    flow = _repeated(call, walked, trips, [*final, *scanned])
    return replace(flow, nested=replace(flow.nested, any_trip=any_trip))


def _while_trips(call: Call, any_trip: AnyTrip, limit: Extent) -> Extent:
    """The trips of a loop whose conditions follow from counters and dims."""
    start = conditions.margin_of(call.fact(1)) if call.has(1) else 1
    last = limit if _continues(any_trip.body) else induction.last_trip(any_trip)
    if start is None or last is None or (limit is None and call.has(0)):
        return None
    # Exporters write "no limit" as the largest integer.
    if limit is not None and limit != limits.INT64_MAX:
        last = call.order.minimum(last, limit)
    return conditions.indicator(start) * last


def scan(call: Call, subgraphs: Subgraphs) -> Flow:
    if call.version < 9:
        return _batched_scan(call, subgraphs)
    return _scan(call, subgraphs, call.facts())


def _scan(call: Call, subgraphs: Subgraphs, inputs: Sequence[Fact]) -> Flow:
    body, count = _graph(call, "body"), call.integer("num_scan_inputs")
    if not 0 < count <= len(inputs):
        raise Unknown(f"it scans {count} of {len(inputs)} inputs")
    initial, trips = inputs[:-count], None
    slices = []
    for fact, axis in zip(inputs[-count:], call.integers("scan_input_axes", ()) or (0,) * count, strict=True):
        length, rest = _unstacked(fact, axis)
        trips = same_extent(trips, length, "the lengths of the scanned inputs")
        slices.append(rest)
    carried = slice(len(initial))
    walked, state = _settle(
        call, subgraphs, lambda state, again: subgraphs.walk(body, [*state, *slices], again=again), initial, carried
    )
    each = walked.outputs[len(initial) :]
    axes = call.integers("scan_output_axes", ()) or (0,) * len(each)
    scanned = [_stacked(fact, axis, trips) for fact, axis in zip(each, axes, strict=True)]
    return _repeated(call, walked, trips, [*_final(call, trips, initial, walked.outputs[carried], state), *scanned])


def _batched_scan(call: Call, subgraphs: Subgraphs) -> Flow:
    """In opset 8, every input and output has a batch axis first, and input 0 may shorten each row."""
    rows = [_unstacked(fact, 0) for fact in call.inputs[1:] if fact]
    flow, batch = _scan(call, subgraphs, [rest for _, rest in rows]), rows[0][0]
    call.lose("its trip count depends on the values of its sequence lengths")
    trips = None if call.has(0) else times(flow.nested.trips, batch)
    return _repeated(call, flow.nested.graphs["body"], trips, [_stacked(fact, 0, batch) for fact in flow.outputs])


def sequence_map(call: Call, subgraphs: Subgraphs) -> Flow:
    body, facts, items = _graph(call, "body"), call.facts(), call.fact(0).items
    lost = _first_cause(call) or Cause(call.node, "the items of its sequence differ in shape")
    walked = subgraphs.walk(body, [explained(f.element or UNKNOWN, lost) if f.kind == "sequence" else f for f in facts])
    if items is None:
        count = call.fact(0).count
        outputs = [Fact(kind="sequence", element=fact, length=count) for fact in walked.outputs]
        return _repeated(call, walked, count, outputs)
    return _repeated(call, walked, len(items), [sequence_of([fact] * len(items), fact) for fact in walked.outputs])


FLOWS: dict[str, Callable[[Call, Subgraphs], Flow]] = {
    "If": branch,
    "Loop": loop,
    "Scan": scan,
    "SequenceMap": sequence_map,
}


def _graph(call: Call, name: str) -> Graph:
    graph = call.node.get(name)
    if not isinstance(graph, Graph):
        raise Unknown(f"it lacks the subgraph {name!r}")
    return graph


def _continues(body: GraphShapes) -> bool | None:
    return body.outputs[0].truth if body.outputs else None


def _has_unknowns(body: GraphShapes) -> bool:
    nested = [shapes.nested for shapes in body.nodes if shapes.nested]
    if any(inner.trips is None and inner.taken is None for inner in nested):
        return True
    return any(fact and not is_complete(fact) for shapes in body.nodes for fact in shapes.outputs)


def _settle(
    call: Call,
    subgraphs: Subgraphs,
    trip: Callable[[Sequence[Fact], bool], GraphShapes],
    initial: Sequence[Fact],
    carried: slice,
) -> tuple[GraphShapes, list[Fact]]:
    """Widen the carried values until a trip gives back what it took. The facts then hold on every trip."""
    changing = Cause(call.node, "the shape of a carried value changes from trip to trip")
    state = list(initial)
    passes = 0
    while passes < _SETTLING_PASSES and subgraphs.may_repeat:
        walked = trip(state, passes > 0)
        if len(walked.outputs[carried]) != len(state):
            raise Unknown("its body doesn't return every carried value")
        wider = [explained(join(a, b), changing) for a, b in zip(state, walked.outputs[carried], strict=True)]
        if wider == state or (walked.conflicts and not passes):
            return walked, wider
        state, passes = wider, passes + 1
    gave_up = Cause(call.node, "following its carried values takes too many passes")
    state = [explained(without_shapes(fact), gave_up) for fact in state]
    return trip(state, passes > 0), state


def _unroll(
    subgraphs: Subgraphs,
    trip: induction.Trip,
    state: Sequence[Fact],
    carried: slice,
    most: int,
    trips: Extent,
) -> tuple[GraphShapes, ...] | None:
    """Follow a loop trip by trip, if its condition stays known and it ends soon enough."""
    if isinstance(trips, int) and trips > limits.UNROLLED_TRIPS:
        return None
    walks: list[GraphShapes] = []
    while len(walks) < limits.UNROLLED_TRIPS and subgraphs.may_repeat:
        walks.append(trip(state, True, len(walks)))
        goes_on, state = _continues(walks[-1]), walks[-1].outputs[carried]
        if len(walks) == most or goes_on is False or walks[-1].conflicts:
            return tuple(walks)
        if goes_on is None:
            break
    return None


def _final(
    call: Call, trips: Extent, initial: Sequence[Fact], last: Sequence[Fact], either: Sequence[Fact]
) -> Sequence[Fact]:
    if trips is not None and call.order.at_least(trips, 1):
        return last
    # An optional that goes in may come out as its content.
    return [
        (fact.element or UNKNOWN) if fact.kind == "optional" and returned.kind in ("tensor", "sequence") else fact
        for fact, returned in zip(initial if trips == 0 else either, last, strict=False)
    ]


def _repeated(call: Call, body: GraphShapes, trips: Extent, outputs: Sequence[Fact]) -> Flow:
    cause = None if trips is not None else call.cause or _first_cause(call)
    runs = trips is not None and call.order.at_least(trips, 1)
    return Flow(outputs, Nested({"body": body}, trips=trips, cause=cause), body.conflicts if runs else ())


def _first_cause(call: Call) -> Cause | None:
    return next((fact.cause for fact in call.facts() if fact.cause), None)


def _unstacked(fact: Fact, axis: int) -> tuple[Extent, Fact]:
    if fact.shape is None:
        return None, fact
    axis = axis_index(axis, len(fact.shape))
    rest = Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])
    return fact.shape[axis], rest if rest.resolved else replace(rest, cause=fact.cause)


def _stacked(fact: Fact, axis: int, length: Extent) -> Fact:
    # With no trip to look at, a runtime makes up the other axes from the body's declared types.
    if fact.shape is None or length == 0:
        return Fact(fact.dtype, cause=fact.cause)
    axis = axis_index(axis, len(fact.shape) + 1)
    return Fact(fact.dtype, (*fact.shape[:axis], length, *fact.shape[axis:]), cause=fact.cause)
