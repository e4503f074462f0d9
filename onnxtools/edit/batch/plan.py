"""Deciding what a change of batch takes: which inputs carry it, and which operands need a fix.

Where the shapes leave a choice, the likeliest option is guessed. If the pass then meets an obstacle, the guesses that
led there are changed one at a time, for as long as that gets the batch further or mixes the rows in fewer places.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from onnxtools.edit.batch.fixes import Fix, NodeInput
from onnxtools.edit.batch.layout import PROBE, batch_axes, holds_batch, old_shape
from onnxtools.edit.batch.obstacles import Obstacle, iter_running, survey
from onnxtools.edit.batch.provenance import Provenance
from onnxtools.edit.batch.repairs import RepairFinder
from onnxtools.edit.batch.static_values import StaticValues
from onnxtools.edit.batch.visit import Pass
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Wire
from onnxtools.inputs.batch_axes import BatchAxes
from onnxtools.model import Model, Node
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.session import Runtime
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import ModelShapes

T = TypeVar("T")

UNNAMED = "unnamed_dim_"
"""Starts the name that a nameless input dim has during the probe."""

# A wrong guess costs one more pass, so small graphs get more of them.
_MOST_PASSES, _FEWEST_PASSES, _NODE_VISITS = 96, 12, 200_000
_SECONDS_FOR_A_VALUE = 60


@dataclass(frozen=True, slots=True)
class BatchPlan:
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    baked: int
    """The batch that the model's constants hold."""
    fixes: Mapping[NodeInput, Sequence[Fix]]
    probe: ModelShapes
    """The shapes at the probe batch, with the fixes made."""
    failure: Obstacle | None
    mixing: tuple[Obstacle, ...]
    oddity: str | None
    """What would run, but not as it was likely meant to."""
    interleaved: tuple[str, ...]
    """The outputs in which a row's elements are not all in one piece of an axis."""

    @property
    def merit(self) -> tuple[float, int, bool]:
        return self.failure.position if self.failure else math.inf, -len(self.mixing), self.oddity is None

    @property
    def clean(self) -> bool:
        return not (self.failure or self.mixing or self.oddity)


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

    def iter_others(self, plan: BatchPlan) -> Iterator[dict[Hashable, int]]:
        """Each way to change one choice, those nearest to the plan's obstacles first."""
        obstacles = filter(None, (*plan.mixing[-1:], plan.failure, *plan.mixing))
        keys = [key for obstacle in obstacles for key in obstacle.guesses]
        if plan.failure or plan.oddity:
            # The choices of the inputs' axes are the first to be asked.
            inputs = [key for key in self.asked if isinstance(key, str)]
            keys += [*inputs[::-1], *reversed(self.asked)]
        for key in dict.fromkeys(keys):
            others = (other for other in range(self.asked.get(key, 0)) if other != self.taken.get(key, 0))
            yield from ({**self.taken, key: other} for other in others)


def plan_batch(draft: Draft, model: Model, found: BatchAxes, batch: int | str) -> BatchPlan:
    with Runtime(seconds=_SECONDS_FOR_A_VALUE) as runtime:
        planner = _Planner(draft, model, found, runtime)
        if batch == planner.baked:
            untouched = planner.attempt(_Guesses({}), repair=False)
            return replace(untouched, failure=None, mixing=(), oddity=None, interleaved=())
        if isinstance(found.dim, int):
            return planner.search()
        untouched = planner.attempt(_Guesses({}), repair=False)
        if untouched.clean:
            return untouched
        repaired = planner.search()
        if untouched.failure:
            return repaired
        # What a model that was built for any batch does with it is its own affair, unless it can be undone.
        return repaired if not repaired.failure and repaired.merit > untouched.merit else untouched


class _Planner:
    def __init__(self, draft: Draft, model: Model, found: BatchAxes, runtime: Runtime) -> None:
        self._model, self._found = model, found
        self.baked = found.dim if isinstance(found.dim, int) and found.dim > 0 else 1
        baseline = infer(model, input_shapes=self._input_shapes(found.likeliest, self.baked))
        if baseline.conflicts and (other := _batch_in_target(baseline, self.baked)):
            self.baked = other
            baseline = infer(model, input_shapes=self._input_shapes(found.likeliest, other))
        self._statics = StaticValues(draft, baseline, self.baked, runtime)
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
        guesses = _Guesses({})
        first = best = self.attempt(guesses, repair=True)
        changed: Mapping[Hashable, int] = {}
        others = guesses.iter_others(best)
        nodes = sum(len(graph.nodes) for graph in self._model.graph.iter_graphs())
        affordable = _NODE_VISITS // max(nodes, 1)
        for _ in range(max(_FEWEST_PASSES, min(_MOST_PASSES, affordable))):
            taken = next(others, None)
            if taken is None:
                break
            guesses = _Guesses(taken)
            plan = self.attempt(guesses, repair=True)
            if plan.axes and plan.merit > best.merit and self._may_leave_out(best, plan):
                best, changed = plan, taken
                others = guesses.iter_others(plan)
        # A guess that gets past a node by mixing the rows is no repair, and would hide the node that needs one.
        dodges = any(key in changed for obstacle in best.mixing for key in obstacle.guesses)
        return first if first.failure and dodges else best

    def _may_leave_out(self, old: BatchPlan, new: BatchPlan) -> bool:
        """An input that has the old batch's size does without the batch only if the node that fails takes it as it is.

        It is a weight then, or a shape. Any other would be a way round the obstacle that nobody asked for.
        """
        if old.failure is None or not isinstance(self._found.dim, int):
            return True
        main = graph_index(self._model).main
        inputs = (main.find(name) for name in old.axes.keys() - new.axes.keys())
        return all(wire and _is_operand_of(wire, old.failure.node) for wire in inputs)

    def attempt(self, guesses: _Guesses, *, repair: bool) -> BatchPlan:
        chosen = {name: guesses.choose(name, options) for name, options in self._found.options.items()}
        axes = {name: axis for name, axis in chosen.items() if axis is not None}
        provenance = Provenance(axes.keys())
        fixed = isinstance(self._found.dim, int)
        finder = RepairFinder(self._model, Pass(self.baked, fixed, repair, self._statics, guesses.choose, provenance))
        probe = infer(self._model, input_shapes=self._input_shapes(axes, self.baked * PROBE), _rewrite=finder)
        found = survey(probe, finder.visits, self._excused, self.baked, strict=repair)
        interleaved = []
        for wire, fact in zip(probe.index.main.outputs, probe.graph.outputs, strict=True):
            extents = filter(holds_batch, fact.shape or ())
            if any(provenance.mark(wire).outer.get(extent, 1) != 1 for extent in extents):
                interleaved.append(wire.name)
        oddity = self._odd_output(probe, axes)
        return BatchPlan(axes, self.baked, finder.fixes, probe, found.failure, found.mixing, oddity, tuple(interleaved))

    def _odd_output(self, probe: ModelShapes, axes: Mapping[str, int]) -> str | None:
        """An output with the batch on a later axis is either recurrent state, or a sign of a baked first axis."""
        unbatched = [
            probe.graph.facts[value.name].shape for value in self._model.graph.inputs if value.name not in axes
        ]
        for value, fact in zip(self._model.graph.outputs, probe.graph.outputs, strict=True):
            declared, held = value.type.shape if value.type else None, batch_axes(fact)
            if not held or held == [0] or fact.shape is None:
                continue
            if tuple(old_shape(fact.shape) or ()) in filter(None, unbatched):
                return f"output {value.name!r} has a batch, but the input like it has none"
            fixed_there = declared and len(declared) == len(fact.shape) and isinstance(declared[held[0]], int)
            if fixed_there and fact.shape[0] == self.baked and not isinstance(self._found.dim, int):
                return f"output {value.name!r} has the batch on axis {held[0]}"
        return None


def _is_operand_of(wire: Wire, node: Node) -> bool:
    """Whether the node takes it as a later input than its first, with at most a change of type or of axes."""
    views = [vertex.output() for vertex in wire.readers if vertex.operator in ("Cast", "Identity", "Transpose")]
    return any(vertex.node is node and slot > 0 for view in (wire, *views) if view for vertex, slot in view.uses)


def _batch_in_target(baseline: ModelShapes, declared: int) -> int | None:
    """The batch of a model whose inputs were changed and whose Reshape was not: the one that its target fits."""
    failing = baseline.conflicts[0].node
    shapes = next((shapes for _, shapes in iter_running(baseline.graph) if shapes.node is failing), None)
    if shapes is None or failing.operator != "Reshape" or len(shapes.inputs) < 2:
        return None
    data, target = shapes.inputs[:2]
    if not data or not isinstance(data.size, int) or data.size <= 0 or not target or not target.value:
        return None
    wanted = math.prod(size if isinstance(size, int) else 0 for size in target.value)
    batch, remainder = divmod(wanted * declared, data.size)
    return batch if batch > 0 and not remainder else None
