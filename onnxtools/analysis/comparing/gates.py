"""The conditions that `--fail-on` and `--max-growth` set. One that can't be judged is "not_evaluated", never passed."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction

from onnxtools.analysis.comparing.results import Change, Gate, ModelDiff
from onnxtools.analysis.comparing.weights import count_retyped
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Tensor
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


class Gates:
    def __init__(
        self,
        result: ModelDiff,
        *,
        call_changes: Sequence[Change],
        graph_changes: Sequence[Change],
        grid_parts: Collection[Tensor],
        unread: Sequence[str],
    ) -> None:
        """The changes are those of `result.properties`, by kind. `unread` says why constants were not compared."""
        self._result, self._call_changes, self._graph_changes = result, call_changes, graph_changes
        self._grid_parts, self._unread = grid_parts, unread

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
        found = [change.what for change in self._call_changes]
        for role, pairs in (("input", result.inputs), ("output", result.outputs)):
            names = [value.name for old, new in pairs if (value := old or new)]
            found += [f"{role} {name}" for name in names]
        return Gate("interface", "failed", _listed(found)) if found else Gate("interface", "passed", "unchanged")

    def _graph(self) -> Gate:
        nodes = self._result.nodes
        changed = [node for node in nodes.changed if not all(map(self._is_learned, node.changes))]
        counts = _counts("node", changed=len(changed), added=len(nodes.added), removed=len(nodes.removed))
        found = counts + [change.what for change in self._graph_changes]
        if found:
            return Gate("graph", "failed", _listed(found))
        if self._unread:
            return Gate("graph", "not_evaluated", self._unread[0])
        return Gate("graph", "passed", "unchanged")

    def _is_learned(self, change: Change) -> bool:
        """A single number counts as part of its node, but training or calibration sets some, as a bias of shape [1]."""
        a, b = change.a, change.b
        if not isinstance(a, Tensor) or not isinstance(b, Tensor) or (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        return a in self._grid_parts or (a.dtype.kind == "float" and bool(a.shape))

    def _weights(self) -> Gate:
        weights = self._result.weights
        assert weights is not None
        changed = len(weights.changed) + count_retyped(weights)
        # The few that a Constant node holds are listed with the nodes.
        changed = changed or sum(any(map(self._is_learned, node.changes)) for node in self._result.nodes.changed)
        if found := _counts("weight", changed=changed, added=len(weights.added), removed=len(weights.removed)):
            return Gate("weights", "failed", _listed(found))
        if problems := [*(pair.note or "" for pair in weights.unread), *self._unread]:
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
        if not (a.macs_full_formula and b.macs_full_formula):
            reason = "some can't be counted. Give --input-shape, or limit only size and parameters"
            return Gate("macs", "not_evaluated", reason)
        return Gate("macs", "not_evaluated", "they depend on free dims. Give their sizes with --dim")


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
