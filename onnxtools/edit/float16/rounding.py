"""The nodes whose float16 rounding puts an output out of tolerance, such as those ahead of a phase that is added up.

The CPU provider computes a chain of float16 nodes in float32 and never rounds in between, so a run of the converted
model there shows less error than a GPU gives. Here the float32 model gets a switch for each node, which rounds its
inputs and outputs. If all switches together change an output, the first suspects are the nodes ahead of a phase.
Failing that, `find_precise` looks for the nodes. Each further sample is tried with those that are left.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.edit.float16.constants import SMALLEST
from onnxtools.edit.float16.float_graph import FloatGraph
from onnxtools.edit.float16.plan import Plan
from onnxtools.edit.float16.ranges import TrialInputs
from onnxtools.edit.step import Job
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.progress import Progress
from onnxtools.rewrite.editor import After, Before
from onnxtools.rewrite.exposing import Exposer
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import Tolerance, compare
from onnxtools.verify.precision_search import find_precise
from onnxtools.wording import counted
from onnxtools.worker import WorkerError

_MARGIN_DB = 6
"""The search would otherwise end right at the limit, which other inputs then miss."""


def sensitive_nodes(
    runtime: Runtime, plan: Plan, inputs: TrialInputs, job: Job, tolerance: Tolerance
) -> dict[Vertex, str]:
    """Each with its reason. Raises `WorkerError` if the model doesn't run with the switches."""
    exposer = Exposer(job.draft, plan.graph.shapes.model)
    switches = _add_switches(exposer, plan)
    for wire in _joined_parts(plan.graph):
        exposer.expose(wire.name)
    strict = tolerance
    if tolerance.least_sqnr_db is not None:
        strict = replace(tolerance, least_sqnr_db=tolerance.least_sqnr_db + _MARGIN_DB)
    kept: dict[Vertex, str] = {}
    with Session(runtime, exposer.write(job.scratch / "rounded.onnx")) as session:
        for number in range(len(inputs)):
            job.settings.progress("trying the rounding", number, len(inputs))
            trial = _RoundingTrial(session, inputs.feeds(number), switches)
            rounded = [vertex for vertex in switches if vertex not in kept]
            if trial.change(rounded, tolerance) and not trial.change([], tolerance):
                kept |= _search(trial, rounded, _ahead_of_phases(plan), strict, job.settings.progress)
    return kept


class _RoundingTrial:
    """Runs of the model with switches, on one sample."""

    def __init__(self, session: Session, feeds: Feeds, switches: Mapping[Vertex, str]) -> None:
        self._session, self._feeds, self._switches = session, feeds, switches
        self._exact = self._run(set())

    def _run(self, rounded: set[Vertex]) -> dict[str, Any]:
        settings = {name: np.array(vertex in rounded) for vertex, name in self._switches.items()}
        return self._session.run(self._feeds | settings)

    def change(self, rounded: Collection[Vertex], tolerance: Tolerance) -> str | None:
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


def _search(
    trial: _RoundingTrial,
    vertices: list[Vertex],
    suspects: Mapping[Vertex, str],
    tolerance: Tolerance,
    progress: Progress,
) -> dict[Vertex, str]:
    if suspects and not trial.change([vertex for vertex in vertices if vertex not in suspects], tolerance):
        return {vertex: suspects[vertex] for vertex in vertices if vertex in suspects}
    changes: dict[frozenset[Vertex], str | None] = {}

    def error_of(precise: frozenset[Vertex]) -> float:
        changes[precise] = trial.change([vertex for vertex in vertices if vertex not in precise], tolerance)
        return float(changes[precise] is not None)

    kept = {}
    for vertex, failed in find_precise(vertices, error_of, max_error=0, progress=progress).items():
        others = f" with {counted(failed.group_size - 1, 'other node')}" if failed.group_size > 1 else ""
        kept[vertex] = f"rounding it{others} was measured to {changes[failed.precise]}"
    return kept


def _ahead_of_phases(plan: Plan) -> dict[Vertex, str]:
    """A vocoder adds up a pitch to a phase, so the error grows with the length. The Atan of a spectrum jumps by pi."""
    graph = plan.graph
    sums = (wire for vertex in graph.vertices if vertex.operator == "CumSum" for wire in graph.float_outputs(vertex))
    phases = graph.downstream(sums, lambda vertex: vertex not in plan.layers.nodes)
    ahead: dict[Vertex, str] = {}

    def sources(vertex: Vertex) -> list[Vertex]:
        return [wire.producer for wire in vertex.needs if wire.producer and wire.producer not in ahead]

    for vertex in graph.vertices:
        if vertex.operator == "Atan" or (vertex.operator in ("Cos", "Sin") and vertex.input(0) in phases):
            reason = f"it leads to the phase in {vertex.label}, which magnifies its rounding"
            ahead.update(dict.fromkeys(reach([vertex], sources), reason))
    return ahead


def _joined_parts(graph: FloatGraph) -> list[Wire]:
    """A detector joins boxes and scores in one output, where the large numbers would hide the ruin of the small."""
    main = graph.index.main
    ends = graph.upstream(main.outputs, _joins)
    joins = (vertex for vertex in main.vertices if vertex.operator == "Concat" and vertex.output() in ends)
    return [part for vertex in joins for part in graph.float_inputs(vertex) if part.producer]


def _joins(vertex: Vertex) -> bool:
    return has_trait(vertex.node, Trait.VIEW) or vertex.operator in ("Concat", "Transpose")


def _add_switches(exposer: Exposer, plan: Plan) -> dict[Vertex, str]:
    """The new inputs. A mask is not rounded, since the conversion clamps it."""
    switches = {vertex: exposer.names.fresh("rounds") for vertex in plan.converted}

    def rounded(place: Before | After, source: str, switch: str, target: str = "") -> str:
        half = exposer.insert(place, "Cast", [source], to=onnx.TensorProto.FLOAT16)
        single = exposer.insert(place, "Cast", [half], to=onnx.TensorProto.FLOAT)
        return exposer.insert(place, "Where", [switch, single, source], target)

    for vertex, switch in switches.items():
        exposer.draft.proto.graph.input.append(helper.make_tensor_value_info(switch, onnx.TensorProto.BOOL, ()))
        node, slots = exposer.node(vertex), plan.converted[vertex]
        for slot, wire in enumerate(vertex.inputs):
            if wire and slot in slots.inputs and not plan.masks.takes(vertex, wire):
                node.input[slot] = rounded(Before(vertex), wire.name, switch)
        for slot, wire in enumerate(vertex.outputs):
            if wire and slot in slots.outputs and not plan.masks.takes(vertex, wire):
                node.output[slot] = exposer.names.fresh("exact")
                rounded(After(vertex), node.output[slot], switch, wire.name)
    return switches
