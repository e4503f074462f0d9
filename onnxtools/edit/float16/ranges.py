"""The range of activations, from runs of the float32 model on each of the user's samples, or on generated inputs.

Each tensor gets nodes that reduce it to its two extremes, so it is freed as soon as in a plain run. onnxruntime orders
nodes by a depth-first search that starts from the last in the file. The reductions are therefore added in reverse, and
each then runs right after the node that it measures.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxtools.edit.float16.constants import LARGEST, SMALLEST
from onnxtools.edit.float16.plan import Plan
from onnxtools.edit.step import Job
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.model import Model
from onnxtools.rewrite.editor import After
from onnxtools.rewrite.exposing import Exposer, can_expose
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.input_search import first_run
from onnxtools.verify.settings import Settings

_HEADROOM = 4
"""Other inputs give larger activations than those that were measured."""
_WIDEST_CONCAT = 64
"""onnxruntime's time for a Concat grows with the square of the number of its inputs."""

Ranges = dict[Wire, tuple[float, float]]
"""The least and the greatest element of each value. An empty one has none, nor has one whose graph did not run."""


class TrialInputs:
    """The feeds of each run. The user's samples stay on disk, and only what they lack is generated and held."""

    def __init__(self, session: Session, settings: Settings) -> None:
        """Raises `FeedError` or `WorkerError` if the model doesn't run."""
        self._model, self._samples = session.model, settings.samples
        self._generated: list[Feeds] = []
        for number in range(len(self._samples) or 1):
            feeds = given = self._given(number)
            if any(value.name not in given for value in self._model.graph.inputs):
                feeds, _ = first_run(session, replace(settings, given=given))
            self._generated.append({name: array for name, array in feeds.items() if name not in given})

    def __len__(self) -> int:
        return len(self._generated)

    def feeds(self, number: int) -> Feeds:
        return self._given(number) | self._generated[number]

    def _given(self, number: int) -> Feeds:
        return _resized(self._samples[number].feeds, self._model) if self._samples else {}


@dataclass(frozen=True, slots=True)
class Measurement:
    """The ranges that runs showed, and the subgraphs that no run entered."""

    ranges: Ranges
    unreached: set[Scope]
    inputs: TrialInputs


def measure(runtime: Runtime, plan: Plan, job: Job) -> Measurement:
    """Of the values that are to become float16. Raises `FeedError` or `WorkerError`."""
    model = plan.graph.shapes.model
    job.settings.progress("measuring the activations", 0, None)
    # Inputs are chosen by what the outputs show, and the probes would count among those.
    plain = job.original if job.untouched else Exposer(job.draft, model).write(job.scratch / "plain.onnx")
    with Session(runtime, plain) as session:
        inputs = TrialInputs(session, job.settings)

    wires, exposer = _values_to_measure(plan), Exposer(job.draft, model)
    outputs = {scope: _add_probes(exposer, scope, wires[scope]) for scope in wires if can_expose(scope)}
    greatest = dict.fromkeys(outputs, np.array(-np.inf))
    with Session(runtime, exposer.write(job.scratch / "measured.onnx")) as session:
        for number in range(len(inputs)):
            job.settings.progress("measuring the activations", number, len(inputs))
            values = session.run(inputs.feeds(number))
            greatest = {scope: np.maximum(greatest[scope], values[output]) for scope, output in outputs.items()}

    ranges, unreached = {}, set(wires) - set(outputs)
    for scope, vector in greatest.items():
        ran, *extremes = vector.tolist()
        if ran < 0:
            unreached.add(scope)
        for wire, high, negated in zip(reversed(wires[scope]), extremes[::2], extremes[1::2], strict=True):
            if high > -math.inf or negated > -math.inf or math.isnan(high):
                ranges[wire] = -negated, high
    return Measurement(ranges, unreached, inputs)


def out_of_range(plan: Plan, ranges: Ranges) -> dict[Vertex, str]:
    """The planned nodes that were measured to read or give what float16 can't hold, each with the reason."""
    found: dict[Vertex, str] = {}
    for vertex, wire in _iter_halved(plan):
        low, high = ranges.get(wire, (0.0, 0.0))
        extreme = max(low, high, key=abs)
        if plan.masks.takes(vertex, wire):
            extreme = max(high, 0.0)
        if math.isnan(low) or math.isnan(high):
            found.setdefault(vertex, f"{wire.name!r} was measured to hold NaN")
        elif abs(extreme) > LARGEST / _HEADROOM:
            found.setdefault(vertex, f"{wire.name!r} was measured at {extreme:.3g}")
        elif 0 < abs(extreme) < SMALLEST:
            found.setdefault(vertex, f"{wire.name!r} was measured at no more than {abs(extreme):.3g}")
    return found


def _iter_halved(plan: Plan) -> Iterator[tuple[Vertex, Wire]]:
    for vertex, slots in plan.converted.items():
        wires = (*map(vertex.input, sorted(slots.inputs)), *map(vertex.output, sorted(slots.outputs)))
        yield from ((vertex, wire) for wire in wires if wire and not wire.constant)


def _values_to_measure(plan: Plan) -> dict[Scope, list[Wire]]:
    """In the order in which they are computed."""
    graph = plan.graph
    wanted = {wire for _, wire in _iter_halved(plan)}
    given = (wire for wire in graph.floats if wire.producer is None)
    computed = (wire for vertex in graph.vertices for wire in graph.float_outputs(vertex))
    wires: dict[Scope, list[Wire]] = defaultdict(list)
    for wire in (*given, *computed):
        if wire.scope and wire in wanted:
            wires[wire.scope].append(wire)
    return wires


def _add_probes(exposer: Exposer, scope: Scope, wires: list[Wire]) -> str:
    """One vector: a 1 that shows that the graph ran, then each tensor's greatest element and its negated least."""
    end, one = After(scope), exposer.constant("one", np.array([1], np.int64))
    parts = [exposer.constant("ran", np.ones(1, np.float32))]
    for wire in reversed(wires):
        for reduction in ("ReduceMax", "ReduceMin"):
            extreme = exposer.insert(end, reduction, [wire.name], keepdims=0)
            parts.append(exposer.insert(end, "Reshape", [extreme, one]))
    signs = np.array([1, *[1, -1] * len(wires)], np.float32)
    while len(parts) > 1:
        groups = (parts[start : start + _WIDEST_CONCAT] for start in range(0, len(parts), _WIDEST_CONCAT))
        parts = [exposer.insert(end, "Concat", group, axis=0) for group in groups]
    vector = exposer.insert(end, "Mul", [parts[0], exposer.constant("signs", signs)])
    return exposer.expose_from(scope, vector, np.full(len(signs), -np.inf, np.float32), merge="Max")


def _resized(given: Feeds, model: Model) -> Feeds:
    """An earlier step may have changed the batch, which the user's rows then fill."""
    fitted = dict(given)
    for value in model.graph.inputs:
        shape = value.type.shape if value.type and value.name in given else None
        for axis, size in enumerate(shape or ()):
            array = fitted[value.name]
            if isinstance(size, int) and array.shape[axis] not in (0, size):
                fitted[value.name] = array.take(range(size), axis, mode="wrap")
    return fitted
