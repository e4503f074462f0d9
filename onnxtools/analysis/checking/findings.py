"""What `check` reports: the codes, the findings and the verdict."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from onnxtools.reprs import short_repr

Severity = Literal["error", "warning", "info"]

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
    """What the installed onnxruntime did with the model."""

    onnxruntime: str
    """Its version."""
    loads: bool
    runs: bool | None
    """None if it loads, and no inputs could be made for it."""
    error: str | None
    """In the runtime's own words."""


@dataclass(frozen=True, slots=True)
class CheckResult:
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
    """None unless the model was to be run."""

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


def grouped(faults: Iterable[Fault]) -> tuple[Finding, ...]:
    groups: dict[tuple[str, Hashable], tuple[Finding, list[str]]] = {}
    for each in faults:
        if (key := (each.code, each.kind)) not in groups:
            groups[key] = Finding(each.code, CODES[each.code], each.message, each.locations[0], each.fix, ()), []
        groups[key][1].extend(each.locations)
    findings = (replace(first, locations=tuple(locations)) for first, locations in groups.values())
    return tuple(sorted(findings, key=lambda each: ("error", "warning", "info").index(each.severity)))
