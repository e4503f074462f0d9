"""The output of `check`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from onnxtools.analysis.checking.findings import CheckResult, Finding
from onnxtools.render.text import escape, plural, shorten
from onnxtools.versions import kernels

_MOST_LOCATIONS = 3
_MOST_REASONS = 5
_FINDING_KEYS = "code", "severity", "message", "location", "fix", "count", "locations"


def iter_lines(result: CheckResult) -> Iterator[str]:
    return map(escape, _lines(result))


def _lines(result: CheckResult) -> Iterator[str]:
    yield f"{result.path}: {_verdict(result)}"
    if result.runtime is None:
        yield from (f"  {reason}" for reason in result.bound[:_MOST_REASONS])
        if len(result.bound) > _MOST_REASONS:
            yield f"  and {plural(len(result.bound) - _MOST_REASONS, 'more reason')}"
    if not result.kernels_checked:
        first = kernels.measured_releases()[0]
        yield f"  Releases before {first} are judged by their version limits alone; their kernels are not checked."
    for finding in result.findings:
        yield ""
        yield from _finding(finding)
    if result.findings:
        yield ""
    counts = Counter(finding.severity for finding in result.findings)
    yield f"{plural(counts['error'], 'error')}, {plural(counts['warning'], 'warning')}"


def _verdict(result: CheckResult) -> str:
    oldest = result.min_onnxruntime
    if result.runtime is not None:
        if result.loads:
            fits = "loads in" if result.kernels_checked else "is within the limits of"
            return f"{fits} ONNX Runtime {result.runtime}"
        other = f"; the oldest release that fits is {oldest}" if oldest else ""
        return f"does not load in ONNX Runtime {result.runtime}{other}"
    if oldest is None:
        return f"no release of ONNX Runtime up to {kernels.measured_releases()[-1]} loads it"
    return f"needs ONNX Runtime {oldest} or newer" + ("" if result.loads else ", and its weights")


def _finding(finding: Finding) -> Iterator[str]:
    yield f"{finding.severity} [{finding.code}] {shorten(finding.message, 400)}"
    shown = ", ".join(shorten(location, 160) for location in finding.locations[:_MOST_LOCATIONS])
    rest = finding.count - _MOST_LOCATIONS
    yield f"  at:  {shown}" + (f" and {rest:,} more" if rest > 0 else "")
    yield f"  fix: {finding.fix}"


def json_body(result: CheckResult) -> dict[str, Any]:
    return {
        "path": result.path,
        "runtime": result.runtime,
        "loads": result.loads,
        "min_onnxruntime": result.min_onnxruntime,
        "bound": result.bound,
        "kernels_checked": result.kernels_checked,
        "findings": [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in result.findings],
    }
