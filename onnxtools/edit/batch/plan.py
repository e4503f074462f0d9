"""Deciding what a change of batch takes: which inputs carry it, and which operands need a fix."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from onnxtools.edit.batch.equal_rows import EqualRows
from onnxtools.edit.batch.layout import PROBE, batch_axes, old_shape
from onnxtools.edit.batch.repairs import Fix, NodeInput, RepairFinder
from onnxtools.model import Model, Node, node_label
from onnxtools.operators.facts import Fact
from onnxtools.runtime.batch_axes import BatchAxes
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import Conflict, GraphShapes, ModelShapes, NodeShapes

T = TypeVar("T")

UNNAMED = "unnamed_dim_"
"""Starts the name that a nameless input dim has during the probe."""

# A wrong guess costs one more pass, so small graphs get more of them.
_MOST_PASSES, _FEWEST_PASSES, _NODE_VISITS = 64, 3, 100_000


@dataclass(frozen=True, slots=True)
class BatchObstacle:
    position: int
    """How many nodes the batch got through."""
    reason: str
    fatal: bool = True
    """False if the model would run, but not as it was likely meant to."""


@dataclass(frozen=True, slots=True)
class BatchPlan:
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    baked: int
    """The batch that the model's constants hold."""
    fixes: Mapping[NodeInput, Fix]
    probe: ModelShapes
    """The shapes at the probe batch, with the fixes made."""
    obstacle: BatchObstacle | None


@dataclass
class _Guesses:
    """The choices that the shapes leave open. Alike nodes share a key, so one correction serves every layer."""

    taken: Mapping[Hashable, int]
    asked: dict[Hashable, int] = field(default_factory=dict)

    def choose(self, key: Hashable, options: Sequence[T]) -> T:
        if len(options) > 1:
            self.asked.pop(key, None)
            self.asked[key] = len(options)
        return options[min(self.taken.get(key, 0), len(options) - 1)]

    def iter_others(self) -> Iterator[dict[Hashable, int]]:
        """Each way to change one choice, the latest choice first."""
        for key, count in reversed(self.asked.items()):
            yield from ({**self.taken, key: other} for other in range(count) if other != self.taken.get(key, 0))


def plan_batch(model: Model, found: BatchAxes, batch: int | str) -> BatchPlan:
    planner = _Planner(model, found)
    untouched = None
    if batch == planner.baked or not isinstance(found.dim, int):
        untouched = planner.attempt(_Guesses({}), repair=False)
        if batch == planner.baked:
            return BatchPlan(untouched.axes, planner.baked, {}, untouched.probe, None)
        if untouched.obstacle is None:
            return untouched
    repaired = planner.search()
    if repaired.obstacle and untouched and untouched.obstacle and not untouched.obstacle.fatal:
        return untouched
    return repaired


class _Planner:
    def __init__(self, model: Model, found: BatchAxes) -> None:
        self._model, self._found = model, found
        self.baked = found.dim if isinstance(found.dim, int) and found.dim > 0 else 1
        baseline = infer(model, input_shapes=self._input_shapes(found.likeliest, self.baked))
        if baseline.conflicts and (other := _batch_in_target(baseline, self.baked)):
            self.baked = other
            baseline = infer(model, input_shapes=self._input_shapes(found.likeliest, other))
        self._baseline = baseline
        self._equal_rows = EqualRows(baseline)
        # A branch that fails at the old batch as well is none that the model takes.
        every = {conflict.node for graph in baseline.graph.iter_graphs() for conflict in graph.conflicts}
        self._excused = every - {conflict.node for conflict in baseline.conflicts}

    def _input_shapes(self, axes: Mapping[str, int], batch: int) -> dict[str, list[int | str]]:
        """Nameless dims get names, so that they can be counted with."""
        shapes: dict[str, list[int | str]] = {}
        for index, value in enumerate(self._model.graph.inputs):
            if value.type and value.type.kind == "tensor" and value.type.shape:
                dims = enumerate(value.type.shape)
                shapes[value.name] = [f"{UNNAMED}{index}_{axis}" if dim is None else dim for axis, dim in dims]
                if value.name in axes:
                    shapes[value.name][axes[value.name]] = batch
        return shapes

    def search(self) -> BatchPlan:
        """Start from the likeliest guesses, and change one at a time for as long as that gets the batch further."""
        guesses = _Guesses({})
        best = self.attempt(guesses, repair=True)
        others = guesses.iter_others()
        nodes = sum(len(graph.nodes) for graph in self._model.graph.iter_graphs())
        for _ in range(max(_FEWEST_PASSES, min(_MOST_PASSES, _NODE_VISITS // max(nodes, 1)))):
            if best.obstacle is None or (taken := next(others, None)) is None:
                break
            guesses = _Guesses(taken)
            plan = self.attempt(guesses, repair=True)
            if plan.axes and (plan.obstacle is None or plan.obstacle.position > best.obstacle.position):
                best, others = plan, guesses.iter_others()
        return best

    def attempt(self, guesses: _Guesses, *, repair: bool) -> BatchPlan:
        chosen = {name: guesses.choose(name, options) for name, options in self._found.options.items()}
        axes = {name: axis for name, axis in chosen.items() if axis is not None}
        finder = RepairFinder(self.baked, self._equal_rows, guesses.choose)
        shapes = self._input_shapes(axes, self.baked * PROBE)
        probe = infer(self._model, input_shapes=shapes, _rewrite=finder if repair else None)
        return BatchPlan(axes, self.baked, finder.fixes, probe, self._obstacle(probe, axes, strict=repair))

    def _obstacle(self, probe: ModelShapes, axes: Mapping[str, int], *, strict: bool) -> BatchObstacle | None:
        """Without `strict`, what a model that was built for any batch does with it is its own affair."""
        conflicts = {each.node: each for graph in probe.graph.iter_graphs() for each in graph.conflicts}
        dropped: dict[str, BatchObstacle] = {}
        position = 0
        for position, each in enumerate(_iter_running(probe.graph)):
            node = each.node
            if node in conflicts and node not in self._excused:
                return BatchObstacle(position, self._explain(conflicts[node]))
            if strict and (reason := _misuse(each, self.baked)):
                return BatchObstacle(position, f"{node_label(node)}: {reason}")
            if strict and not any(map(batch_axes, each.outputs)) and node.operator not in ("Shape", "Size"):
                cause = next((dropped[name] for name in node.inputs if name in dropped), None)
                if _drops_rows(each):
                    cause = BatchObstacle(position, f"{node_label(node)}: it keeps only some of the rows")
                dropped.update(dict.fromkeys(node.outputs, cause) if cause else {})
        lost = (dropped[value.name] for value in self._model.graph.outputs if value.name in dropped)
        return next(lost, None) or self._odd_output(probe, axes, position + 1)

    def _explain(self, conflict: Conflict) -> str:
        """The pass's reason, with "batch" in place of the probe's numbers."""
        unit = self.baked * PROBE

        def spell(match: re.Match[str]) -> str:
            factor, rest = divmod(int(match[0]), unit)
            if rest or not factor:
                return match[0]
            return "batch" if factor == 1 else f"{factor}*batch"

        return f"{node_label(conflict.node)}: {re.sub(r'[0-9]{6,40}', spell, conflict.reason)}"

    def _odd_output(self, probe: ModelShapes, axes: Mapping[str, int], position: int) -> BatchObstacle | None:
        """An output with the batch on a later axis is either recurrent state, or a sign of a baked first axis."""
        unbatched = [
            probe.graph.facts[value.name].shape for value in self._model.graph.inputs if value.name not in axes
        ]
        for value, fact in zip(self._model.graph.outputs, probe.graph.outputs, strict=True):
            declared, held = value.type.shape if value.type else None, batch_axes(fact)
            if not held or held == [0] or fact.shape is None:
                continue
            if tuple(old_shape(fact.shape) or ()) in filter(None, unbatched):
                return BatchObstacle(
                    position, f"output {value.name!r} has a batch, but the input like it has none", False
                )
            fixed_there = declared and len(declared) == len(fact.shape) and isinstance(declared[held[0]], int)
            if fixed_there and fact.shape[0] == self.baked and not isinstance(self._found.dim, int):
                return BatchObstacle(position, f"output {value.name!r} has the batch on axis {held[0]}", False)
        return None


def _iter_running(graph: GraphShapes) -> Iterator[NodeShapes]:
    """Every node that may run, after the nodes of its subgraphs."""
    for each in graph.nodes:
        if each.nested:
            condition = each.inputs[0] if each.inputs else None
            decided = each.nested.taken and condition and condition.value not in (None, (None,))
            for key, inner in each.nested.graphs.items():
                if not decided or key == each.nested.taken:
                    yield from _iter_running(inner)
        yield each


def _misuse(each: NodeShapes, baked: int) -> str | None:
    """What runs at any batch, but means something else than at the old one."""
    if any(len(batch_axes(fact)) > 1 for fact in each.outputs):
        return "it pairs each row with every other"
    if each.node.operator == "Squeeze" and not each.node.get("axes") and not any(each.inputs[1:]):
        data = each.inputs[0] if each.inputs else None
        if baked == 1 and data and PROBE in (data.shape or ()):
            return "it has no axes, so it removes a batch of 1 and keeps any other"
    return None


def _drops_rows(each: NodeShapes) -> bool:
    picks = each.node.op_type in ("Gather", "GatherND", "GatherElements", "Slice", "Split", "Concat", "Resize")
    return picks and bool(batch_axes(each.inputs[0] if each.inputs else None)) and all(map(_is_resolved, each.outputs))


def _is_resolved(fact: Fact | None) -> bool:
    return fact is not None and fact.resolved


def _batch_in_target(baseline: ModelShapes, declared: int) -> int | None:
    """The batch of a model whose inputs were changed and whose Reshape was not: the one that its target fits."""
    failing: Node = baseline.conflicts[0].node
    each = next((each for each in _iter_running(baseline.graph) if each.node is failing), None)
    if each is None or failing.operator != "Reshape" or len(each.inputs) < 2:
        return None
    data, target = each.inputs[:2]
    if not data or not isinstance(data.size, int) or data.size <= 0 or not target or not target.value:
        return None
    wanted = math.prod(size if isinstance(size, int) else 0 for size in target.value)
    batch, remainder = divmod(wanted * declared, data.size)
    return batch if batch > 0 and not remainder else None
