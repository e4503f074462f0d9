"""The range of every float32 activation, from one run of the float32 model.

Each tensor gets nodes that reduce it to its two extremes, so it is freed as soon as in a plain run. onnxruntime orders
nodes by a depth-first search that starts from the last in the file. The reductions are therefore added in reverse, and
each then runs right after the node that it measures.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from onnxtools.edit.float16.float_graph import FloatGraph, Ranges
from onnxtools.edit.step import Job
from onnxtools.graph.links import Scope, Wire
from onnxtools.model import Model
from onnxtools.rewrite.editor import After
from onnxtools.rewrite.exposing import Exposer, can_expose
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.input_search import first_run


@dataclass(frozen=True, slots=True)
class MeasuredRun:
    ranges: Ranges
    """An empty tensor has none, nor has one whose graph did not run."""
    unreached: set[Scope]
    feeds: Feeds


def measure(graph: FloatGraph, job: Job) -> MeasuredRun:
    """Raises `FeedError` or `WorkerError` if the model doesn't run."""
    wires = _activations(graph)
    exposer = Exposer(job.draft, graph.shapes.model)
    settings = replace(job.settings, given=_resized(job.settings.given, graph.shapes.model))
    job.settings.progress("measuring the activations", 0, None)
    with Runtime() as runtime:
        # Inputs are chosen by what the outputs show, and the probes would count among those.
        plain = job.original if job.untouched else Exposer(job.draft).write(job.scratch / "plain.onnx")
        with Session(runtime, plain) as session:
            feeds, _ = first_run(session, settings)
        outputs = {scope: _add_probes(exposer, scope, wires[scope]) for scope in wires if can_expose(scope)}
        with Session(runtime, exposer.write(job.scratch / "measured.onnx")) as session:
            values = session.run(feeds)

    ranges, unreached = {}, set(wires) - set(outputs)
    for scope, output in outputs.items():
        ran, *extremes = values[output].tolist()
        if ran < 0:
            unreached.add(scope)
        for wire, high, negated in zip(reversed(wires[scope]), extremes[::2], extremes[1::2], strict=True):
            if high > -math.inf or negated > -math.inf or math.isnan(high):
                ranges[wire] = -negated, high
    return MeasuredRun(ranges, unreached, feeds)


def _activations(graph: FloatGraph) -> dict[Scope, list[Wire]]:
    """In the order in which they are computed."""
    given = (wire for wire in graph.floats if wire.producer is None)
    computed = (wire for vertex in graph.vertices for wire in graph.float_outputs(vertex))
    wires: dict[Scope, list[Wire]] = defaultdict(list)
    for wire in (*given, *computed):
        if wire.scope and not wire.constant:
            wires[wire.scope].append(wire)
    return wires


def _add_probes(exposer: Exposer, scope: Scope, wires: list[Wire]) -> str:
    """One vector: a 1 that shows that the graph ran, then each tensor's greatest element and its negated least."""
    one = exposer.constant("one", np.array([1], np.int64))
    parts = [exposer.constant("one", np.ones(1, np.float32))]
    for wire in reversed(wires):
        high = exposer.insert(After(scope), "ReduceMax", [wire.name], keepdims=0)
        low = exposer.insert(After(scope), "ReduceMin", [wire.name], keepdims=0)
        for extreme in (high, exposer.insert(After(scope), "Neg", [low])):
            parts.append(exposer.insert(After(scope), "Reshape", [extreme, one]))
    vector = exposer.insert(After(scope), "Concat", parts, axis=0)
    return exposer.expose_from(scope, vector, np.full(len(parts), -np.inf, np.float32), merge="Max")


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
