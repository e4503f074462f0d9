"""What `check` reports: the codes, the findings and the verdict."""

from __future__ import annotations

import os
import shlex
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from onnxtools.reprs import short_repr

Severity = Literal["error", "warning", "info"]
ShareBasis = Literal["macs", "counted_macs", "nodes"]

CODES: dict[str, Severity] = {
    "ir-version": "error",
    "opset-version": "error",
    "ort-format": "error",
    "unknown-operator": "error",
    "no-kernel": "error",
    "unsupported-type": "error",
    "unsupported-attribute": "error",
    "wrong-values": "error",
    "custom-domain": "warning",
    "newer-runtime": "warning",
    "fails-to-run": "warning",
    "wrong-in-some": "warning",
    "needs-locale": "warning",
    "runtime-only": "info",
    "not-checked": "info",
    "invalid-node": "error",
    "invalid-value": "error",
    "duplicate-node-name": "error",
    "duplicate-value": "error",
    "dangling-input": "error",
    "dangling-output": "error",
    "cycle": "error",
    "type-conflict": "error",
    "shape-conflict": "error",
    "weight-file": "error",
    "damaged-tensor": "error",
    "onnx-checker": "warning",
    "stale-shape": "warning",
    "pinned-dim": "warning",
    "unused-initializer": "warning",
    "nan-weight": "error",
    "inf-weight": "error",
    "float16-overflow": "warning",
    "inf-mask": "info",
    "session-error": "error",
    "cpu-fallback": "warning",
    "not-verified": "warning",
}
"""Every code has one severity. docs/check.md explains them."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One kind of fault. `message` tells of its first occurrence, which is at `location`."""

    code: str
    severity: Severity
    message: str
    location: str
    fix: str
    locations: tuple[str, ...]
    """The location of every occurrence."""

    __repr__ = short_repr

    @property
    def count(self) -> int:
        return len(self.locations)


@dataclass(frozen=True, slots=True)
class SessionTrial:
    """What the target's onnxruntime did with the model."""

    onnxruntime: str
    """Its version."""
    loads: bool
    runs: bool | None
    """None if it loads, and no run was made."""
    error: str | None
    """In the runtime's own words."""
    provider: str = "CPUExecutionProvider"
    optimizer_fault: bool = False
    """Whether it runs with the optimizer off, and not with it on."""
    highest_level: str | None = None
    """With such a fault, the highest level of the optimizer that works: "none", "basic" or "extended"."""
    emulated: bool = False
    """Whether the provider has no device here."""
    samples: int = 0
    """How many samples ran, up to the first failure. Generated inputs count as one."""


@dataclass(frozen=True, slots=True)
class Fallback:
    """A node that the provider leaves to the CPU."""

    node: str
    operator: str
    reason: str


@dataclass(frozen=True, slots=True)
class ProviderPlacement:
    """How a model is divided between an execution provider and the CPU."""

    provider: str
    tried: bool
    """False for an estimate from a table."""
    partitions: int
    mac_share: float
    """The provider's part, from 0 to 1."""
    share_of: ShareBasis
    """It is "counted_macs" if some could not be counted or assigned, and "nodes" if no placed node has counted MACs."""
    taken: int
    """How many nodes the provider takes. Those that the runtime folds or fuses away are on neither side."""
    fallback: tuple[Fallback, ...]
    """In graph order."""
    input_shapes: Mapping[str, tuple[int, ...]]
    """The sizes at which the MACs were counted, for the inputs that have a free dim."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The verdict on one model, with its findings."""

    path: str
    runtime: str | None
    """The release that was asked about, as major and minor."""
    loads: bool
    """Whether that release creates a session, or any release if none was named. Ignored findings count too."""
    min_onnxruntime: str | None
    """The oldest release that loads the model, given its weight files and custom operators."""
    bound: tuple[str, ...]
    """Why the release before that one doesn't."""
    kernels_checked: bool
    """False if `runtime`, or else `min_onnxruntime`, is older than the kernel table: only its versions were judged."""
    findings: tuple[Finding, ...]
    """Errors first, then warnings."""
    warnings: tuple[str, ...]
    loads_in: tuple[str, ...] = ()
    """Of the releases whose kernels are known, those that load the model, given its weight files."""
    session: SessionTrial | None = None
    """None unless the model was tried in onnxruntime."""
    placement: ProviderPlacement | None = None
    """None unless a provider was named, and the model loads there or could be estimated."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Fault:
    """Occurrences before they are grouped. Those with the same code and `kind` become one finding."""

    code: str
    message: str
    locations: tuple[str, ...]
    fix: str
    kind: Hashable = None
    at_run: bool = False
    """Whether the model loads in spite of it, and fails when it runs."""
    spared: frozenset[str] = frozenset()
    """The measured releases that don't mind it."""
    convertible: bool = False
    """Whether it is of a kind that `convert --runtime` mends."""


def fault(code: str, message: str, location: str, fix: str, kind: Hashable = None) -> Fault:
    return Fault(code, message, (location,), fix, kind)


def convert_command(path: str, tag: str, *flags: str) -> str:
    """For a fix to quote. The result is named after the model and `tag`."""
    source = path if os.path.isfile(path) else "MODEL"
    if source.startswith("-"):
        source = os.path.join(os.curdir, source)
    return shlex.join(["onnxtools", "convert", source, *flags, "-o", f"{os.path.splitext(source)[0]}.{tag}.onnx"])


def grouped(faults: Iterable[Fault]) -> tuple[Finding, ...]:
    groups: dict[tuple[str, Hashable], tuple[Finding, list[str]]] = {}
    for each in faults:
        if (key := (each.code, each.kind)) not in groups:
            groups[key] = Finding(each.code, CODES[each.code], each.message, each.locations[0], each.fix, ()), []
        groups[key][1].extend(each.locations)
    findings = (replace(first, locations=tuple(locations)) for first, locations in groups.values())
    return tuple(sorted(findings, key=lambda each: ("error", "warning", "info").index(each.severity)))
