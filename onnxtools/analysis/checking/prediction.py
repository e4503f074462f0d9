"""What the tables and the model's own faults say about loading it, without any onnxruntime."""

from __future__ import annotations

from dataclasses import dataclass

from onnxtools.analysis.checking import operators, storage, validity
from onnxtools.analysis.checking.compatibility import Compatibility, is_measured
from onnxtools.analysis.checking.findings import CODES, Fault, SessionTrial
from onnxtools.analysis.checking.operator_uses import list_bodies, list_uses
from onnxtools.model import Model
from onnxtools.runtime.providers import CPU
from onnxtools.shapes.inference import infer
from onnxtools.versions.runtime_releases import RuntimeRelease, release_of


@dataclass(slots=True)
class Prediction:
    """The fields are those of `CheckResult`."""

    runtime: str | None
    loads: bool
    min_onnxruntime: str | None
    loads_in: tuple[str, ...]
    bound: tuple[str, ...]
    kernels_checked: bool
    faults: list[Fault]
    unreadable: set[str]
    """The locations of the tensors whose data is missing or damaged."""

    def overrule(self, session: SessionTrial) -> None:
        """The runtime's own answer beats a prediction. It may be newer than the tables, or have other kernels."""
        tried = release_of(session.onnxruntime)
        if self.runtime not in (None, tried):
            return
        self.faults = [found for found in self.faults if not _is_disproved(found, session)]
        # A release that is known to be too old says nothing about the others.
        if self.runtime or session.loads or tried in self.loads_in or session.provider != CPU:
            self.loads = session.loads


def predict(model: Model, release: RuntimeRelease | None) -> Prediction:
    """Without a release, the faults are those that no release gets past."""
    stored = list(storage.iter_faults(model))
    shapes = infer(model)
    bodies = list_bodies(shapes)
    uses = list_uses(model, bodies)
    damaged = any(found.code == "damaged-tensor" for found in stored)
    fit = Compatibility(model, uses, validity.list_faults(shapes, bodies, uses, damaged=damaged))
    faults = [*fit.faults(release or fit.nearest()), *stored]
    oldest = fit.loading[0] if fit.loading else None
    judged = release or oldest
    if judged and not is_measured(judged):
        faults += operators.iter_unmeasured(uses, judged.release)
    if oldest and not release:
        faults += fit.regressions()
    return Prediction(
        runtime=release.release if release else None,
        # A missing weight file stops every release, and says nothing about which the graph needs.
        loads=judged is not None and fit.loads(judged) and not stored,
        min_onnxruntime=oldest.release if oldest else None,
        loads_in=tuple(loading.release for loading in fit.loading if is_measured(loading)),
        bound=fit.bound(),
        kernels_checked=judged is None or is_measured(judged),
        faults=faults,
        unreadable={found.locations[0] for found in stored},
    )


def _is_disproved(found: Fault, session: SessionTrial) -> bool:
    if found.code == "wrong-values":
        return False  # A run that ends says nothing about its values.
    return CODES[found.code] == "error" and bool(session.runs if found.at_run else session.loads)
