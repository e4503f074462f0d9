"""The faults that a model has in itself, as opposed to those of its fit to a release."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from onnxtools.analysis.checking import conformance, installed, load_time_inference, operators, stored_types, structure
from onnxtools.analysis.checking.findings import CODES, Fault
from onnxtools.analysis.checking.isolation import Guard, isolated
from onnxtools.analysis.checking.operator_uses import Body, Use
from onnxtools.shapes.results import ModelShapes
from onnxtools.versions import kernels


def list_faults(shapes: ModelShapes, bodies: list[Body], uses: list[Use], *, damaged: bool) -> list[Fault]:
    """`damaged` says that tensors of the wrong size have been reported."""
    model = shapes.model
    faults = list(structure.iter_faults(model))
    refused: list[Fault] = []
    # A runtime has been through these checks in writing ORT format.
    if model.format == "onnx":
        wired = all(found.code == "unused-initializer" for found in faults)
        installed.load_schemas()
        checked, refused = isolated(partial(_ask_onnx, shapes, wired, damaged))
        faults += checked
    faults += operators.iter_faults(model, bodies, uses)

    # A malformed node also upsets onnx's rule and the shape pass, which have nothing to add about it.
    malformed: set[str] = set()
    for found in faults:
        if CODES[found.code] == "error" and not found.spared:
            malformed.update(found.locations)
    refused = [found for found in refused if found.locations[0] not in malformed]
    conflicts = [found for found in stored_types.iter_faults(shapes, bodies) if found.locations[0] not in malformed]
    if any(found.kind == structure.REDEFINED for found in faults):
        # The shape pass may not have taken the same one of two definitions as the runtime does.
        conflicts = [found for found in conflicts if not found.at_run]
    return [*faults, *_joined(refused, conflicts)]


def _ask_onnx(shapes: ModelShapes, wired: bool, damaged: bool, guard: Guard) -> tuple[list[Fault], list[Fault]]:
    checked = list(conformance.iter_faults(shapes.model, guard, whole=wired, damaged=damaged))
    return checked, load_time_inference.list_faults(shapes, guard)


def _joined(refused: list[Fault], conflicts: list[Fault]) -> list[Fault]:
    """Where both object to a node, the shape pass has the better words, and onnx's rule tells that it won't load."""
    by_location = {found.locations[0]: found for found in refused if found.code != "not-checked"}
    faults, explained = [], set()
    for conflict in conflicts:
        refusal = by_location.get(conflict.locations[0])
        if conflict.code == "shape-conflict" and refusal:
            explained.add(refusal)
            faults.append(replace(conflict, at_run=False, spared=refusal.spared))
            # A release that loads the model all the same fails when it runs.
            faults.append(replace(conflict, spared=frozenset(kernels.measured_releases()) - refusal.spared))
        else:
            faults.append(conflict)
    return [*(found for found in refused if found not in explained), *faults]
