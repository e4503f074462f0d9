"""The conditions that B must meet, such as `--fail-on graph`. One that can't be judged never passes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property

from onnxtools.analysis.comparing.learned import Learned, fitted_attributes
from onnxtools.analysis.comparing.results import Accuracy, Gate, ModelDiff
from onnxtools.analysis.comparing.structure import Structure
from onnxtools.analysis.comparing.weights import count_retyped
from onnxtools.errors import OnnxToolsError
from onnxtools.wording import counted

KINDS = "interface", "graph", "weights", "outputs"
MEASURES = "size", "parameters", "macs"


def read_kinds(fail_on: Sequence[str]) -> tuple[str, ...]:
    """Each item may itself be a list with commas."""
    names = [name.strip().lower() for item in fail_on for name in item.split(",")]
    for name in names:
        if name not in KINDS:
            raise OnnxToolsError(f"--fail-on can't take {name!r}. Give any of {', '.join(KINDS)}.")
    return tuple(kind for kind in KINDS if kind in names)


def read_limits(max_growth: float | Mapping[str, float] | None) -> dict[str, float]:
    if max_growth is None:
        return {}
    limits = dict(max_growth) if isinstance(max_growth, Mapping) else dict.fromkeys(MEASURES, max_growth)
    for name, limit in limits.items():
        if name not in MEASURES:
            raise OnnxToolsError(f"--max-growth has no limit for {name!r}. Give any of {', '.join(MEASURES)}.")
        if not 0 <= limit < math.inf:
            raise OnnxToolsError(f"--max-growth is {limit:.1%}. Give a finite share that is 0 or more.")
    return {name: limits[name] for name in MEASURES if name in limits}


def check_shares(max_error: float | None, min_top1: float | None) -> None:
    if max_error is not None and not 0 <= max_error < math.inf:
        raise OnnxToolsError(f"--max-error is {max_error:.1%}. Give a finite share that is 0 or more.")
    if min_top1 is not None and not 0 <= min_top1 <= 1:
        raise OnnxToolsError(f"--min-top1 is {min_top1:.1%}. Give a share from 0% to 100%.")


def iter_accuracy_gates(accuracy: Accuracy, max_error: float | None, min_top1: float | None) -> Iterator[Gate]:
    if max_error is not None:
        yield _unmeasured("error", accuracy) or _error(accuracy, max_error)
    if min_top1 is not None:
        yield _unmeasured("top1", accuracy) or _top1(accuracy, min_top1)


def _unmeasured(name: str, accuracy: Accuracy) -> Gate | None:
    if accuracy.failure:
        return Gate(name, "failed", accuracy.failure)
    if accuracy.removed:
        return Gate(name, "failed", f"B lacks the output {_listed(accuracy.removed)}")
    return Gate(name, "not_evaluated", accuracy.problem) if accuracy.problem else None


def _error(accuracy: Accuracy, limit: float) -> Gate:
    if accuracy.error is None:
        return Gate("error", "not_evaluated", "no output holds floats. Use --fail-on outputs")
    reason = f"{error_text(accuracy.error)} on {accuracy.worst_sample or 'generated inputs'}"
    return Gate(
        "error", "passed" if accuracy.error <= limit else "failed", f"{reason}, and the limit is {limit * 100:g}%"
    )


def _top1(accuracy: Accuracy, least: float) -> Gate:
    if accuracy.top1 is None:
        return Gate("top1", "not_evaluated", "no float output has rows of two or more elements")
    rows = next(output.rows for output in accuracy.outputs if output.top1 == accuracy.top1)
    reason = f"{round(accuracy.top1 * rows):,} of {counted(rows, 'row' if accuracy.samples else 'generated row')}"
    return Gate(
        "top1", "passed" if accuracy.top1 >= least else "failed", f"{reason}, and the limit is {least * 100:g}%"
    )


def error_text(error: float) -> str:
    if error == math.inf:
        return "infinite"
    return f"{error:,.0%}" if error >= 1 else f"{error * 100:.3g}%"


class Gates:
    """The gates of `fail_on` and `max_growth`. `result` is that of `structure`, with what the runs showed."""

    def __init__(self, result: ModelDiff, structure: Structure) -> None:
        self._result, self._structure = result, structure

    @cached_property
    def _learned(self) -> Learned:
        """It is asked only about changed nodes, which two copies don't have."""
        assert self._structure.matching
        return Learned(self._structure.matching.a)

    def judge(self, kinds: Sequence[str], limits: Mapping[str, float]) -> Iterator[Gate]:
        judges = {
            "interface": self._interface,
            "graph": self._graph,
            "weights": self._weights,
            "outputs": self._outputs,
        }
        for kind in kinds:
            yield judges[kind]()
        a, b = self._result.totals
        amounts = {"size": self._result.file_bytes, "parameters": (a.parameters, b.parameters)}
        for name, limit in limits.items():
            yield self._macs(limit) if name == "macs" else _growth(name, *amounts[name], limit)

    def _interface(self) -> Gate:
        result = self._result
        found = [change.what for change in self._structure.call_changes]
        for role, pairs in (("input", result.inputs), ("output", result.outputs)):
            names = [value.name for old, new in pairs if (value := old or new)]
            found += [f"{role} {name}" for name in names]
        return Gate("interface", "failed", _listed(found)) if found else Gate("interface", "passed", "unchanged")

    def _graph(self) -> Gate:
        nodes = self._result.nodes
        changed = [node for node in nodes.changed if self._learned.changes_graph(node)]
        counts = _counts("node", changed=len(changed), added=len(nodes.added), removed=len(nodes.removed))
        found = counts + [change.what for change in self._structure.graph_changes]
        if found:
            return Gate("graph", "failed", _listed(found))
        if self._structure.unread:
            return Gate("graph", "not_evaluated", self._structure.unread[0])
        return Gate("graph", "passed", "unchanged")

    def _weights(self) -> Gate:
        weights = self._result.weights
        assert weights is not None
        changed = len(weights.changed) + count_retyped(weights)
        found = _counts("weight", changed=changed, added=len(weights.added), removed=len(weights.removed))
        nodes = self._result.nodes
        holders = sum(self._learned.changes_weights(node) for node in nodes.changed)
        holders += sum(bool(fitted_attributes(node)) for node in (*nodes.added, *nodes.removed))
        if found or holders:
            return Gate("weights", "failed", _listed(found or [f"the numbers in {counted(holders, 'node')} changed"]))
        if problems := [*(pair.note or "" for pair in weights.unread), *self._structure.unread]:
            return Gate("weights", "not_evaluated", problems[0])
        return Gate("weights", "passed", "unchanged")

    def _outputs(self) -> Gate:
        verification = self._result.verification
        assert verification is not None
        reason = verification.reason or "within the tolerance"
        if verification.status == "not_verified":
            return Gate("outputs", "not_evaluated", reason)
        return Gate("outputs", "failed" if verification.status == "mismatch" else "passed", reason)

    def _macs(self, limit: float) -> Gate:
        a, b = self._result.totals
        if a.macs is not None and b.macs is not None:
            return _growth("macs", a.macs, b.macs, limit)
        if a.macs_full_formula and a.macs_full_formula == b.macs_full_formula:
            return Gate("macs", "passed", "the same formula")
        if self._has_same_shapes():
            return Gate("macs", "passed", "the same graph")
        if not (a.macs_full_formula and b.macs_full_formula):
            reason = "some can't be counted. Give --input-shape, or limit only size and parameters"
            return Gate("macs", "not_evaluated", reason)
        return Gate("macs", "not_evaluated", "they depend on free dims. Give their sizes with --dim")

    def _has_same_shapes(self) -> bool:
        """Whether only learned numbers and names differ, so that every value has the same shape in both."""
        result, weights = self._result, self._result.weights
        if self._graph().status != "passed" or not all(a and b and a.type == b.type for a, b in result.inputs):
            return False
        return weights is None or all(change.a.type != "int64" for change in weights.changed)


def _growth(name: str, old: int, new: int, limit: float) -> Gate:
    # As a decimal, so that a growth of exactly the limit passes.
    within = new - old <= old * Fraction(str(limit))
    change = f"{(new - old) / old:+.2%}" if old else f"from 0 to {new:,}"
    reason = "unchanged" if new == old else f"{change}, and the limit is {limit * 100:g}%"
    return Gate(name, "passed" if within else "failed", reason)


def _counts(noun: str, **counts: int) -> list[str]:
    present = +Counter(counts)
    return [f"{counted(count, noun)} {what}" for what, count in present.items()]


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
    return ", ".join(items[:3]) + rest
