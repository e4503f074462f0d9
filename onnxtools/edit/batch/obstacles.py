"""Reading a pass at the probe batch for what stands in the way, and naming the node that is the cause."""

import re
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass

from onnxtools.edit.batch.layout import PROBE, Place, batch_axes
from onnxtools.edit.batch.static_values import StaticValues
from onnxtools.edit.batch.visit import INDEX_SLOT, Visit
from onnxtools.graph.links import Wire
from onnxtools.model import Node, node_label
from onnxtools.operators.facts import Fact
from onnxtools.shapes.results import GraphShapes, ModelShapes, NodeShapes

_PICKING = frozenset({"Gather", "GatherND", "GatherElements", "Slice", "Split", "Concat", "Resize", "Pad"})


@dataclass(frozen=True, slots=True)
class Obstacle:
    """A node that can't take another batch, or that mixes the rows."""

    position: int
    """How many nodes the batch got through."""
    node: Node
    reason: str
    guesses: tuple[Hashable, ...] = ()
    """The keys of the guesses that may be the cause, the likeliest first."""
    merges: bool = False
    """Whether it makes one value of all the rows. Runs may not show that, as when it is held against a threshold."""


@dataclass(frozen=True, slots=True)
class Survey:
    """The first node that fails at the probe batch, and those that mix the rows."""

    failure: Obstacle | None
    """The first thing that is sure to fail, or to give another result than at the old batch."""
    mixing: tuple[Obstacle, ...]
    """The nodes ahead of it that seem to mix the rows. Some do no harm, such as a sort that is undone later."""


@dataclass(frozen=True, slots=True)
class _Loss:
    """Where a value that is computed from the rows lost the batch."""

    obstacle: Obstacle
    picked: bool
    """Whether it keeps some rows, and doesn't sum over them."""


def survey(probe: ModelShapes, visits: Mapping[Node, Visit], excused: Set[Node], batch: int, *, strict: bool) -> Survey:
    """`excused` nodes fail at the old batch too. Without `strict`, only what can't run is a failure."""
    conflicts = {conflict.node: conflict for graph in probe.graph.iter_graphs() for conflict in graph.conflicts}
    losses: dict[Wire | None, _Loss] = {}
    mixing: dict[Obstacle, None] = {}
    for position, (graph, shapes) in enumerate(iter_running(probe.graph)):
        node, visit = shapes.node, visits.get(shapes.node)
        loss = next((losses[wire] for wire in visit.wires if wire in losses), None) if visit else None
        guesses = visit.guesses if visit else ()
        if node in conflicts and node not in excused:
            reason = _blame(visit, loss) or f"{node_label(node)}: {_in_words(conflicts[node].reason, batch)}"
            return Survey(Obstacle(position, node, reason, guesses), tuple(mixing))
        if visit is None:
            continue
        if misuse := _misuse(shapes, batch):
            obstacle = Obstacle(position, node, _blame(visit, None) or f"{node_label(node)}: {misuse}", guesses)
            if strict:
                return Survey(obstacle, tuple(mixing))
            mixing[obstacle] = None
        has_batch = any(map(batch_axes, shapes.outputs))
        if visit.places and not has_batch and not shapes.nested and all(map(_is_resolved, shapes.outputs)):
            picked = node.op_type in _PICKING and 0 in visit.places
            what = "it keeps only some of the rows" if picked else "it merges the rows"
            loss = _Loss(Obstacle(position, node, f"{node_label(node)}: {what}", guesses, merges=True), picked)
        elif visit.doubt:
            mixing[Obstacle(position, node, f"{node_label(node)}: {visit.doubt}", guesses)] = None
        if loss and has_batch:
            mixing[loss.obstacle] = None
        elif loss:
            scope = probe.index.scopes[graph.graph]
            losses.update((scope.find(name), loss) for name in node.outputs if name)
    for loss in (losses[wire] for wire in probe.index.main.outputs if wire in losses):
        if loss.picked and strict:
            return Survey(loss.obstacle, tuple(mixing))
        mixing[loss.obstacle] = None
    return Survey(None, tuple(mixing))


def iter_running(graph: GraphShapes) -> Iterator[tuple[GraphShapes, NodeShapes]]:
    """Every node that may run, with its graph, after the nodes of its subgraphs."""
    for shapes in graph.nodes:
        if shapes.nested:
            condition = shapes.inputs[0] if shapes.inputs else None
            decided = shapes.nested.taken and condition and condition.value not in (None, (None,))
            for key, inner in shapes.nested.graphs.items():
                if not decided or key == shapes.nested.taken:
                    yield from iter_running(inner)
        yield graph, shapes


def _blame(visit: Visit | None, loss: _Loss | None) -> str | None:
    """The earlier node that holds the old batch, if this one only trips over it."""
    if loss:
        return loss.obstacle.reason
    if visit is None:
        return None
    for slot, place in visit.uneven.items():
        wire = visit.wires[slot]
        if wire is None or visit.marks[slot].reached:
            continue
        statics = visit.shared.statics
        node, source = _origin(visit.node, wire, place, visit.batch, statics)
        differ = "which differ" if statics.rows(wire, place) is not None else "which can't be shown to be equal"
        return f"{node_label(node)}: {source.name!r} brings in {visit.batch} rows, {differ}"
    return None


def _origin(reader: Node, wire: Wire, place: Place, batch: int, statics: StaticValues) -> tuple[Node, Wire]:
    """Go back to the node that first has the old batch, and the operand that gives it that."""
    lengths = {place.length(batch), batch}
    seen = {wire}
    while wire.producer and not wire.constant and (shapes := statics.shapes(wire.producer)):
        operands = [pair for pair in zip(wire.producer.inputs, shapes.inputs, strict=True) if pair[0] not in seen]
        if wire.producer.operator in INDEX_SLOT:
            # The rows come from the indices, though a table may happen to be as long.
            operands.reverse()
        holders = [operand for operand, fact in operands if fact and not lengths.isdisjoint(fact.shape or ())]
        holders += (operand for operand, fact in operands if fact and not lengths.isdisjoint(fact.value or ()))
        if not holders or holders[0] is None:
            break
        reader, wire = wire.producer.node, holders[0]
        seen.add(wire)
    return reader, wire


def _misuse(shapes: NodeShapes, batch: int) -> str | None:
    """What runs at any batch, but means something else than at the old one."""
    if any(len(batch_axes(fact)) > 1 for fact in shapes.outputs):
        return "it pairs each row with every other"
    if shapes.node.op_type in ("Conv", "ConvTranspose") and any(map(batch_axes, shapes.inputs[1:])):
        return "each row has weights of its own"
    if shapes.node.operator == "Squeeze" and not shapes.node.get("axes") and not any(shapes.inputs[1:]):
        data = shapes.inputs[0] if shapes.inputs else None
        if batch == 1 and data and PROBE in (data.shape or ()):
            return "it has no axes, so it removes a batch of 1 and keeps any other"
    return None


def _is_resolved(fact: Fact | None) -> bool:
    return fact is None or fact.resolved


def _in_words(reason: str, batch: int) -> str:
    """The pass's reason, with "batch" in place of the probe's numbers."""

    def spell(match: re.Match[str]) -> str:
        factor, rest = divmod(int(match[0]), batch * PROBE)
        if rest or not factor:
            return match[0]
        return "batch" if factor == 1 else f"{factor}*batch"

    return re.sub(r"[0-9]{6,40}", spell, reason)
