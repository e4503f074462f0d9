"""The conditions that `--fail-on` and `--max-growth` set. One that can't be judged is "not_evaluated", never passed."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from onnxtools.analysis.comparing.learned import Learned, fitted_attributes
from onnxtools.analysis.comparing.results import Change, Gate, ModelDiff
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


@dataclass(frozen=True, slots=True)
class Gates:
    """Judges a finished comparison."""

    result: ModelDiff
    call_changes: Sequence[Change]
    graph_changes: Sequence[Change]
    """These two are the changes of `result.properties`, by kind."""
    unread: Sequence[str]
    """Why constants were not compared."""
    learned: Learned

    def judge(self, kinds: Sequence[str], limits: Mapping[str, float]) -> Iterator[Gate]:
        judges = {
            "interface": self._interface,
            "graph": self._graph,
            "weights": self._weights,
            "outputs": self._outputs,
        }
        for kind in kinds:
            yield judges[kind]()
        a, b = self.result.totals
        amounts = {"size": self.result.file_bytes, "parameters": (a.parameters, b.parameters)}
        for name, limit in limits.items():
            yield self._macs(limit) if name == "macs" else _growth(name, *amounts[name], limit)

    def _interface(self) -> Gate:
        result = self.result
        found = [change.what for change in self.call_changes]
        for role, pairs in (("input", result.inputs), ("output", result.outputs)):
            names = [value.name for old, new in pairs if (value := old or new)]
            found += [f"{role} {name}" for name in names]
        return Gate("interface", "failed", _listed(found)) if found else Gate("interface", "passed", "unchanged")

    def _graph(self) -> Gate:
        nodes = self.result.nodes
        changed = [node for node in nodes.changed if self.learned.changes_graph(node)]
        counts = _counts("node", changed=len(changed), added=len(nodes.added), removed=len(nodes.removed))
        found = counts + [change.what for change in self.graph_changes]
        if found:
            return Gate("graph", "failed", _listed(found))
        if self.unread:
            return Gate("graph", "not_evaluated", self.unread[0])
        return Gate("graph", "passed", "unchanged")

    def _weights(self) -> Gate:
        weights = self.result.weights
        assert weights is not None
        changed = len(weights.changed) + count_retyped(weights)
        found = _counts("weight", changed=changed, added=len(weights.added), removed=len(weights.removed))
        nodes = self.result.nodes
        holders = sum(map(self.learned.changes_weights, nodes.changed))
        holders += sum(bool(fitted_attributes(node)) for node in (*nodes.added, *nodes.removed))
        if found or holders:
            return Gate("weights", "failed", _listed(found or [f"the numbers in {counted(holders, 'node')} changed"]))
        if problems := [*(pair.note or "" for pair in weights.unread), *self.unread]:
            return Gate("weights", "not_evaluated", problems[0])
        return Gate("weights", "passed", "unchanged")

    def _outputs(self) -> Gate:
        verification = self.result.verification
        assert verification is not None
        reason = verification.reason or "within the tolerance"
        if verification.status == "not_verified":
            return Gate("outputs", "not_evaluated", reason)
        return Gate("outputs", "failed" if verification.status == "mismatch" else "passed", reason)

    def _macs(self, limit: float) -> Gate:
        a, b = self.result.totals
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
        result, weights = self.result, self.result.weights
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
