"""The output of `check`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from onnxtools.analysis.checking.findings import CheckResult, Finding, ProviderPlacement, SessionTrial
from onnxtools.render.text import escape, shorten
from onnxtools.runtime.providers import CPU
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import span_text
from onnxtools.wording import counted

_MOST_LOCATIONS = 3
_MOST_REASONS = 5
_AT_RUN = "shape-conflict", "unsupported-attribute"
"""The errors that a model can have and still load."""
_FINDING_KEYS = "code", "severity", "message", "location", "fix", "count", "locations"


def iter_lines(result: CheckResult) -> Iterator[str]:
    return map(escape, _lines(result))


def _lines(result: CheckResult) -> Iterator[str]:
    session = result.session
    if result.placement:
        failure = ", but fails to run" if session and session.runs is False else ""
        yield f"{result.path}: {_share(result.placement)}{failure}"
        yield from (f"  {line}" for line in _placement(result.placement))
    elif session and session.provider != CPU:
        yield f"{result.path}: {'loads' if session.loads else 'does not load'} on {session.provider}"
    else:
        yield f"{result.path}: {_verdict(result)}"
        yield from (f"  {line}" for line in _bound(result))
    if session:
        yield f"  {_trial(session)}"
    for finding in result.findings:
        yield ""
        yield from _finding(finding)
    if result.findings:
        yield ""
    counts = Counter(finding.severity for finding in result.findings)
    yield f"{counted(counts['error'], 'error')}, {counted(counts['warning'], 'warning')}"


def _verdict(result: CheckResult) -> str:
    if result.runtime is None:
        verdict = _verdict_on_all(result)
    elif not result.loads:
        verdict = f"does not load in ONNX Runtime {result.runtime}"
        if result.min_onnxruntime and result.runtime not in (result.min_onnxruntime, *result.loads_in):
            verdict += f"; the oldest release that fits is {result.min_onnxruntime}"
    elif result.kernels_checked:
        verdict = f"loads in ONNX Runtime {result.runtime}"
    else:
        verdict = f"is within the limits of ONNX Runtime {result.runtime}"
    codes = {finding.code for finding in result.findings} if result.loads else set()
    if codes.intersection(_AT_RUN) or (result.loads and result.session and result.session.runs is False):
        return f"{verdict}, but fails to run"
    if "wrong-values" in codes:
        return f"gives wrong values in ONNX Runtime {result.runtime or span_text(result.loads_in)}"
    if "not-verified" in codes and not result.session:
        return f"{verdict} by the tables; not verified"
    if "wrong-in-some" in codes:
        return f"{verdict}, but some of these give wrong values"
    return verdict


def _verdict_on_all(result: CheckResult) -> str:
    session = result.session
    if session and session.loads and not result.loads_in:
        return f"loads in ONNX Runtime {session.onnxruntime}"
    if session and not result.loads:
        return f"does not load in ONNX Runtime {session.onnxruntime}"
    if not result.loads_in:
        return f"no release of ONNX Runtime up to {kernels.measured_releases()[-1]} loads it"
    releases = f"ONNX Runtime {span_text(result.loads_in)}"
    return f"loads in {releases}" if result.loads else f"would load in {releases} if its weights were in order"


def _bound(result: CheckResult) -> Iterator[str]:
    if result.runtime:
        if not result.kernels_checked:
            first = kernels.measured_releases()[0]
            yield f"Releases before {first} are judged by their version limits alone; their kernels are not checked."
        return
    if not result.kernels_checked:
        yield f"From {result.min_onnxruntime} on, older releases accept its versions; their kernels are not checked."
    yield from result.bound[:_MOST_REASONS]
    if len(result.bound) > _MOST_REASONS:
        yield f"and {counted(len(result.bound) - _MOST_REASONS, 'more reason')}"


def _trial(session: SessionTrial) -> str:
    if not session.loads:
        outcome = "does not load it"
    elif session.runs is None:
        outcome = "loads it; --run also runs it there" if session.emulated else "loads it; no run was made"
    elif not session.runs:
        outcome = "loads it, and the run fails"
    else:
        outcome = f"loads it and runs all {session.samples:,} samples" if session.samples > 1 else "loads and runs it"
    if session.optimizer_fault:
        outcome += ", which is a fault of its optimizer"
    where = "" if session.provider == CPU else f" with {session.provider}{' (emulated)' if session.emulated else ''}"
    return f"onnxruntime {session.onnxruntime}{where} {outcome}."


def _share(placement: ProviderPlacement) -> str:
    takes = "takes" if placement.tried else "would take, by an estimate,"
    if not placement.taken:
        return f"{placement.provider} {takes} none of its nodes"
    share = placement.mac_share
    percent = f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"
    whole = {"macs": "MACs", "counted_macs": "MACs that could be counted", "nodes": "nodes"}[placement.share_of]
    return f"{placement.provider} {takes} {percent} of the {whole}, in {counted(placement.partitions, 'partition')}"


def _placement(placement: ProviderPlacement) -> Iterator[str]:
    if not placement.tried:
        yield "It can't run here. ONNX Runtime's checker goes by operators and shapes alone, so a device may take less."
    if placement.provider != CPU:
        yield f"Nodes: {placement.taken:,} on the provider, {len(placement.fallback):,} on the CPU."
    if placement.input_shapes and 0 < placement.mac_share < 1 and placement.share_of != "nodes":
        sizes = ", ".join(f"{name} {list(shape)}" for name, shape in placement.input_shapes.items())
        yield f"MACs are counted for {shorten(sizes, 200)}."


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
        "loads_in": result.loads_in,
        "bound": result.bound,
        "kernels_checked": result.kernels_checked,
        "findings": [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in result.findings],
        "session": result.session and asdict(result.session),
        "placement": result.placement and asdict(result.placement),
    }
