"""A draft in another opset, or the error that names all that stands in the way."""

from dataclasses import dataclass

import onnx

from onnxtools.edit.opset.changes import LOWEST_TARGET
from onnxtools.edit.opset.ir_versions import OLDEST_IR, stamp
from onnxtools.edit.opset.schemas import require_opset
from onnxtools.edit.opset.stepping import Stepper, SteppingReport, Unconvertible, imported_opset, importers
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import UPGRADE, newest_opset
from onnxtools.graph.names import node_name
from onnxtools.rewrite.draft import Draft
from onnxtools.wording import counted

_MOST_OPERATORS = 6


@dataclass(frozen=True, slots=True)
class Moved:
    """A draft in its new opset, with what was rewritten on the way."""

    draft: Draft
    outcome: SteppingReport

    def operators_text(self) -> str:
        """As in "rewrote 12 nodes: 9 ReduceMean, 3 Split"."""
        counts = self.outcome.rewritten
        if not counts:
            return "no node had to change"
        listed = [f"{count:,} {name}" for name, count in counts.most_common(_MOST_OPERATORS)]
        if len(counts) > _MOST_OPERATORS:
            listed.append("and others")
        return f"rewrote {counted(counts.total(), 'node')} ({', '.join(listed)})"

    def warnings(self, ir_version: int) -> list[str]:
        """`ir_version` is the one that the model came with. Before IR 4, every weight had to be an input."""
        lost = self.outcome.lost_inputs
        if not lost or ir_version < 4:
            return self.outcome.warnings
        return [*self.outcome.warnings, f"inputs with a default are now fixed at it: {min(lost)!r}, {len(lost)} in all"]


def move(draft: Draft, opset: int, label: str, domain: str = "") -> Moved:
    """`draft` stays as it is. `label` names the model in an error."""
    start = draft.copy()
    if start.proto.ir_version < OLDEST_IR:
        stamp(start, OLDEST_IR)
    _check(start, opset, label, domain)
    moved = _attempt(start.copy(), opset, domain)
    if any(stuck.in_function for stuck in moved.outcome.stuck):
        # Each call may give the node another rank, type or attribute, and then needs nodes of its own.
        start.inline_functions(label)
        moved = _attempt(start, opset, domain)
        moved.outcome.warnings.append("the model's functions were inlined, since their calls convert differently")
    if moved.outcome.stuck:
        raise OnnxToolsError(f"{label}: {_refusal(moved.outcome.stuck, opset, domain)}")
    return moved


def _attempt(draft: Draft, opset: int, domain: str) -> Moved:
    stepper = Stepper(draft)
    stepper.move(opset, domain)
    if imported_opset(draft.proto, domain) is None:
        draft.proto.opset_import.add(domain=domain, version=opset)
    return Moved(draft, stepper.outcome)


def _check(draft: Draft, opset: int, label: str, domain: str) -> None:
    require_opset(opset, domain)
    newest, proto = newest_opset(domain), draft.proto
    imported = [imported_opset(owner, domain) for owner in importers(proto)]
    if imported[0] is None and any(node.domain == domain for node in draft.model().graph.iter_nodes()):
        raise OnnxToolsError(f"{label}: it imports no opset for its nodes, so their meaning is open. Export it again.")
    for current in imported:
        if current is None or current == opset:
            continue
        if not 1 <= current <= newest:
            remedy = UPGRADE if current > newest else "Export it again"
            raise OnnxToolsError(f"{label}: it has opset {current}, which onnx {onnx.__version__} lacks. {remedy}.")
        if not domain and opset < min(current, LOWEST_TARGET):
            raise OnnxToolsError(f"{label}: it has opset {current}, and conversion goes down only to {LOWEST_TARGET}.")
        if proto.training_info:
            raise OnnxToolsError(f"{label}: it has training graphs, which can't be converted. Export it without them.")


def _refusal(stuck: list[Unconvertible], opset: int, domain: str) -> str:
    groups: dict[tuple[str, str], list[Unconvertible]] = {}
    for entry in stuck:
        groups.setdefault((entry.node.op_type, entry.reason), []).append(entry)
    causes = []
    for (op_type, reason), entries in groups.items():
        more = f" and {len(entries) - 1:,} more" if len(entries) > 1 else ""
        causes.append(f"{op_type} {reason} (node {node_name(entries[0].node)!r}{more})")
    # The steps meet the nearest obstacle first.
    nearest = stuck[0].opset
    limit = f"The {'lowest' if nearest > opset else 'highest'} opset that works is {nearest}."
    return f"it has no form in {f'{domain} ' if domain else ''}opset {opset}: {'; '.join(causes)}. {limit}"
