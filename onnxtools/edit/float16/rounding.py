"""The nodes whose rounding the outputs can't bear, such as those ahead of a phase that is added up.

The CPU provider computes a chain of float16 nodes in float32 and never rounds in between, so a run of the converted
model there shows less error than a GPU gives. Here the float32 model gets a switch for each node, which rounds its
inputs and outputs. If all switches together change an output, the first suspects are the nodes ahead of a phase.
Failing that, the list of nodes is cut in two, and so is each half that still changes an output.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.edit.float16.constants import SMALLEST
from onnxtools.edit.float16.counts import large_angle
from onnxtools.edit.float16.float_graph import FloatGraph
from onnxtools.edit.float16.operands import Slots
from onnxtools.edit.float16.ranges import MeasuredRun
from onnxtools.edit.step import Job
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.rewrite.editor import After, Before
from onnxtools.rewrite.exposing import Exposer
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import Tolerance, compare
from onnxtools.verify.precision_search import find_precise
from onnxtools.wording import counted
from onnxtools.worker import WorkerError

_JOINING = ("Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MARGIN_DB = 6
"""The search would otherwise end right at the limit, which other inputs then miss."""


def sensitive_nodes(
    graph: FloatGraph,
    planned: Mapping[Vertex, Slots],
    masked: set[Wire],
    run: MeasuredRun,
    job: Job,
    tolerance: Tolerance,
) -> dict[Vertex, str]:
    """Each with its reason. Raises `WorkerError` if the model doesn't run with the switches."""
    job.settings.progress("trying the rounding", 0, None)
    exposer = Exposer(job.draft, graph.shapes.model)
    switches = _add_switches(exposer, graph, planned, masked)
    for wire in _joined_parts(graph):
        exposer.expose(wire.name)
    with Runtime() as runtime, Session(runtime, exposer.write(job.scratch / "rounded.onnx")) as session:
        trial = _RoundingTrial(session, run.feeds, switches)
        # A random model differs from itself.
        if not trial.change(list(planned), tolerance) or trial.change([], tolerance):
            return {}
        if tolerance.least_sqnr_db is not None:
            tolerance = replace(tolerance, least_sqnr_db=tolerance.least_sqnr_db + _MARGIN_DB)
        suspects = _ahead_of_phases(graph, run)
        if suspects and not trial.change([vertex for vertex in planned if vertex not in suspects], tolerance):
            return {vertex: suspects[vertex] for vertex in planned if vertex in suspects}
        return _search(trial, list(planned), tolerance, job)


class _RoundingTrial:
    def __init__(self, session: Session, feeds: Feeds, switches: Mapping[Vertex, str]) -> None:
        self._session, self._feeds, self._switches = session, feeds, switches
        self._exact = self._run(set())

    def _run(self, rounded: set[Vertex]) -> dict[str, Any]:
        settings = {name: np.array(vertex in rounded) for vertex, name in self._switches.items()}
        return self._session.run(self._feeds | settings)

    def change(self, rounded: Sequence[Vertex], tolerance: Tolerance) -> str | None:
        """What goes wrong if these nodes round."""
        try:
            values = self._run(set(rounded))
        except WorkerError:
            if not self._session.alive:
                raise
            return "stop the run"
        for name, expected in self._exact.items():
            found = compare(name, expected, values[name], tolerance)
            if not found.matches and (found.max_abs_error is None or found.max_abs_error >= SMALLEST):
                return f"change {name!r}"
        return None


def _ahead_of_phases(graph: FloatGraph, run: MeasuredRun) -> dict[Vertex, str]:
    """A vocoder adds up a pitch to a phase, so the error grows with the length. The Atan of a spectrum jumps by pi."""
    ahead: dict[Vertex, str] = {}

    def sources(vertex: Vertex) -> list[Vertex]:
        return [wire.producer for wire in vertex.needs if wire.producer and wire.producer not in ahead]

    for vertex in graph.vertices:
        if vertex.operator == "Atan" or large_angle(vertex, run.ranges):
            reason = f"it leads to the phase in {vertex.label}, which magnifies its rounding"
            ahead.update(dict.fromkeys(reach([vertex], sources), reason))
    return ahead


def _search(trial: _RoundingTrial, vertices: list[Vertex], tolerance: Tolerance, job: Job) -> dict[Vertex, str]:
    changes: dict[frozenset[Vertex], str | None] = {}

    def error_of(precise: frozenset[Vertex]) -> float:
        changes[precise] = trial.change([vertex for vertex in vertices if vertex not in precise], tolerance)
        return float(changes[precise] is not None)

    kept = {}
    for vertex, failed in find_precise(vertices, error_of, max_error=0, progress=job.settings.progress).items():
        others = f" with {counted(failed.group_size - 1, 'other node')}" if failed.group_size > 1 else ""
        kept[vertex] = f"rounding it{others} was measured to {changes[failed.precise]}"
    return kept


def _joined_parts(graph: FloatGraph) -> list[Wire]:
    """A detector joins boxes and scores in one output, where the large numbers would hide the ruin of the small."""

    def sources(wire: Wire) -> list[Wire]:
        return graph.float_inputs(wire.producer) if wire.producer and wire.producer.operator in _JOINING else []

    ends = reach(graph.index.main.outputs, sources)
    joined = (wire for wire in graph.floats if wire in ends and wire.producer and wire.producer.operator == "Concat")
    return [part for wire in joined for part in sources(wire) if part.producer]


def _add_switches(
    exposer: Exposer, graph: FloatGraph, planned: Mapping[Vertex, Slots], masked: set[Wire]
) -> dict[Vertex, str]:
    """The new inputs. A mask is not rounded, since the conversion clamps it."""
    switches = {vertex: exposer.names.fresh("rounds") for vertex in planned}

    def rounded(place: Before | After, source: str, switch: str, target: str = "") -> str:
        half = exposer.insert(place, "Cast", [source], to=onnx.TensorProto.FLOAT16)
        single = exposer.insert(place, "Cast", [half], to=onnx.TensorProto.FLOAT)
        return exposer.insert(place, "Where", [switch, single, source], target)

    for vertex, switch in switches.items():
        exposer.draft.proto.graph.input.append(helper.make_tensor_value_info(switch, onnx.TensorProto.BOOL, ()))
        node = exposer.node(vertex)
        for slot in planned[vertex].inputs:
            if vertex.input(slot) not in masked:
                node.input[slot] = rounded(Before(vertex), node.input[slot], switch)
        for slot in planned[vertex].outputs:
            if vertex.output(slot) not in masked:
                target, node.output[slot] = node.output[slot], exposer.names.fresh("exact")
                rounded(After(vertex), node.output[slot], switch, target)
    return switches
