"""One model against itself on a target: the first node whose result differs there.

Exposing every value would keep the optimizer from fusing nodes, and hide its faults. So the model is cut off after a
node, with only the values that are live there as outputs, and the cut is moved by bisection.
"""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnxtools.analysis.comparing.accuracy import Side
from onnxtools.analysis.comparing.layers.diagnosis import RunError, compare_layers
from onnxtools.analysis.comparing.results import Culprit, LayerComparison
from onnxtools.analysis.comparing.structure import Structure
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.faults import first_node
from onnxtools.runtime.session import Session
from onnxtools.verify.differences import compare, worst
from onnxtools.verify.results import OutputDifference, Verification
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError


def compare_with_itself(
    a: Side, b: Side, structure: Structure, settings: Settings, folder: Path, verification: Verification
) -> LayerComparison:
    """`verification` is that of the whole model, and `settings.given` has all the feeds of its worst sample."""
    if verification.status == "not_verified":
        raise OnnxToolsError(f"{a.model.path}: --layers can't compare the nodes: {verification.reason}.")
    found = LayerComparison(0, 0, {}, (), None, None, (), (), (), "nodes_to_exclude", None, ())
    if b.runtime is not a.runtime and verification.outputs:
        # With the optimizer off, the target may refuse a model that it runs with it on.
        with suppress(RunError):
            found = compare_layers(a, b, structure, settings, folder, advises=False)
    shapes = {name: array.shape for name, array in settings.given.items()}
    found = replace(found, inputs=shapes, outputs=verification.outputs)
    if verification.status != "mismatch":
        return found
    first = _find_first(a, b, structure, settings)
    if first is None:
        return replace(found, notes=(*found.notes, "No one node could be found at which the results part."))
    others = [culprit for culprit in found.culprits if culprit.node != first.node]
    return replace(found, culprits=(first, *others), first_difference=first.node)


def _find_first(a: Side, b: Side, structure: Structure, settings: Settings) -> Culprit | None:
    differing: list[tuple[Model, OutputDifference, bool]] = []

    def differs(prefix: Model) -> bool:
        settings.progress("finding the first node that differs", 0, None)
        difference = _difference(prefix, a, b, settings)
        if difference:
            is_optimizer = _difference(prefix, a, replace(b, options=Options()), settings) is None
            differing.append((prefix, difference, is_optimizer))
        return difference is not None

    vertex = first_node(a.model, differs)
    if vertex is None or not differing:
        return None
    _, difference, is_optimizer = min(differing, key=lambda each: len(each[0].graph.nodes))
    cause = difference.problem or "its result differs"
    if is_optimizer:
        cause += ", only with the optimizer on, which may fuse it with the nodes before it"
    ratio = -math.inf if difference.sqnr_db is None else difference.sqnr_db
    return Culprit(vertex.label, vertex.operator, structure.modules.of_node(vertex), ratio, ratio, cause, -1)


def _difference(prefix: Model, a: Side, b: Side, settings: Settings) -> OutputDifference | None:
    """None if the values match, or if there is nothing to hold the target's against."""
    try:
        with Session(a.runtime, prefix, a.options) as session:
            expected = session.run(settings.given)
    except WorkerError:
        return None
    try:
        with Session(b.runtime, prefix, b.options) as session:
            got = session.run(settings.given)
    except WorkerError as error:
        return OutputDifference("", False, None, f"it fails: {error}")
    found = worst("", [compare(name, value, got[name], settings.tolerance) for name, value in expected.items()])
    return None if found.matches else found
