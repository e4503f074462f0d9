"""The step of `--runtime`: the least change with which a release of ONNX Runtime loads the model.

Unused imports go, and opsets and the IR version come down to the release's limits. An operator for which the release
then has no kernel, or a faulty one, is expanded. If some remain, the nearest opset in which the release has them all is
tried instead. A fault that only the run in that release shows is mended in the same two ways.
"""

from contextlib import suppress

from onnx import AttributeProto

from onnxtools.analysis.checking.checker import check
from onnxtools.analysis.checking.compatibility import is_measured
from onnxtools.analysis.checking.findings import CheckResult
from onnxtools.analysis.checking.kernel_support import Support, is_custom, opset_limit, run_obstacle
from onnxtools.analysis.checking.operator_uses import Use, list_bodies, list_uses
from onnxtools.edit.opset import ir_versions
from onnxtools.edit.opset.changes import LOWEST_TARGET
from onnxtools.edit.opset.moving import Moved, move
from onnxtools.edit.opset.schemas import signature
from onnxtools.edit.opset.stepping import Stepper, imported_opset, importers
from onnxtools.edit.opset.steps import change_text
from onnxtools.edit.step import Job, Step, TargetFailure
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import is_text
from onnxtools.model import Model, canonical_domain
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.pruning import remove
from onnxtools.shapes.inference import infer
from onnxtools.versions.runtime_releases import find_release
from onnxtools.wording import counted

_ML = "ai.onnx.ml"
_MOST_EXPANSIONS = 6
_RUN_FAULTS = ("unsupported-attribute", "wrong-values")
_LISTS = {AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints", AttributeProto.STRINGS: "strings"}


class FitRuntime(Step):
    name = "runtime"

    def __init__(self, release: str, opset: int | None = None, ir_version: int | None = None) -> None:
        """`opset` and `ir_version` are those that the user has chosen, if any. They stay."""
        self._release = find_release(release)
        self._title = f"ONNX Runtime {self._release.release}"
        self._opset_is_chosen = opset is not None
        self._support = Support(rewrites=True)
        self._newest_opset = self._release.max_opset
        self._faulty: set[str] = set()
        """The operators that failed in a run there, and are expanded."""
        self._mends: list[str] = []
        limits = (("opset", opset, self._release.max_opset), ("IR version", ir_version, self._release.max_ir))
        for what, chosen, newest in limits:
            if chosen is not None and chosen > newest:
                raise OnnxToolsError(f"{self._title} stops at {what} {newest}, so it won't load {what} {chosen}.")

    @property
    def tag(self) -> str:
        return f"runtime-{self._release.release}"

    def apply(self, job: Job) -> str:
        job.settings.progress(f"fitting to {self._title}", 0, None)
        self.changes_nodes = bool(self._mends) or not _works(self._check(job.model()))
        if not self.changes_nodes:
            return f"{self._title} already loads the model" if job.untouched else f"{self._title}: no further change"

        changes = [f"dropped the unused import {domain}" for domain in _drop_unused_imports(job.draft)]
        old_ir = job.draft.proto.ir_version
        if any(refusal.name == "empty-list" for use in self._lacking(job.draft) for refusal in use.refusals):
            changes.append(f"dropped {counted(_drop_empty_lists(job.draft), 'empty attribute')}")
        if old_ir < ir_versions.OLDEST_IR:
            ir_versions.stamp(job.draft, ir_versions.OLDEST_IR)
        for domain in (_ML, ""):
            old = imported_opset(job.draft.proto, domain)
            moved = None if old is None else self._fit(job, domain, old)
            if moved is None:
                continue
            job.draft = moved.draft
            job.warnings += moved.warnings(old_ir)
            new = imported_opset(job.draft.proto, domain) or 0
            if new != old:
                changes.append(f"{domain} opset {change_text(old, new)}".lstrip())
            if moved.outcome.rewritten:
                changes.append(moved.operators_text())
        if old_ir > self._release.max_ir:
            ir_versions.set_ir_version(job.draft, self._release.max_ir, job.original.path)
        if job.draft.proto.ir_version != old_ir:
            changes.append(f"IR version {change_text(old_ir, job.draft.proto.ir_version)}")
        return f"{self._title}: {', '.join(changes + self._mends) or 'no change'}"

    def mend(self, job: Job, failure: TargetFailure) -> bool:
        """Expand the operator that failed, or else go down to an opset that has an older version of it."""
        node, opset = failure.node, failure.result.opsets.get("", 0)
        version = signature("", node.op_type, opset) if node and not node.domain else None
        if node is None or version is None:
            return False
        if node.op_type not in self._faulty and Stepper(job.draft.copy()).expand({node.outputs}):
            self._faulty.add(node.op_type)
            self._mends.append(f"expanded {node.op_type}, which failed in a run")
            return True
        older = version.since - 1
        if self._opset_is_chosen or not LOWEST_TARGET <= older < self._newest_opset:
            return False
        try:
            move(Draft.of(job.original), older, job.original.path)
        except OnnxToolsError:
            return False
        self._newest_opset = older
        self._mends.append(f"{node.op_type}-{version.since} failed in a run")
        return True

    def confirm(self, job: Job, saved: Model) -> None:
        if is_text(saved._source):
            raise OnnxToolsError(f"{self._title} loads no text form. Save the model as .onnx or .ort.")
        verdict = self._check(saved)
        if not _works(verdict):
            raise OnnxToolsError(f"{job.original.path}: {self._refusal(verdict)}")
        if not verdict.kernels_checked:
            job.warnings.append(f"only the version limits of {self._title} are known, and not its kernels")
        job.warnings += [found.message for found in verdict.findings if found.code in ("custom-domain", "not-checked")]

    def _check(self, model: Model) -> CheckResult:
        return check(model, runtime=self._release.release)

    def _refusal(self, verdict: CheckResult) -> str:
        errors = [finding for finding in verdict.findings if finding.severity == "error"]
        for finding in errors:
            if finding.code == "ort-format":
                return (
                    f"{finding.message}. Only the installed onnxruntime's own format can be written: "
                    f"save as .onnx, or install onnxruntime {self._release.release}."
                )
        causes = "; ".join(f"{finding.message} ({finding.location})" for finding in errors)
        loading = f" ONNX Runtime {verdict.min_onnxruntime} would load the result." if verdict.min_onnxruntime else ""
        if verdict.loads:
            return f"no conversion makes {self._title} run it right: {causes}."
        return f"no conversion makes {self._title} load it: {causes}.{loading}"

    def _fit(self, job: Job, domain: str, current: int) -> Moved | None:
        label = job.original.path
        newest = opset_limit(self._release, domain) if domain else self._newest_opset
        if domain:
            return move(job.draft, newest, label, domain) if current > newest else None
        first = min(current, newest)
        moved = move(job.draft, first, label)
        lacking = self._expand(moved)
        if not lacking or self._opset_is_chosen:
            return moved
        others = set(range(min(current, LOWEST_TARGET), newest + 1)) - {first}
        for opset in sorted(others, key=lambda opset: abs(opset - first)):
            if not any(self._lacks(use, opset) for use in lacking):
                with suppress(OnnxToolsError):
                    other = move(job.draft, opset, label)
                    if not self._expand(other):
                        return other
        return moved

    def _expand(self, moved: Moved) -> list[Use]:
        """Expand what the release lacks. Returns what it still does."""
        if self._faulty:
            nodes = (node for graph in moved.draft.model().iter_graphs() for node in graph.nodes)
            faulty = {node.outputs for node in nodes if node.operator in self._faulty}
            Stepper(moved.draft, moved.outcome).expand(faulty)
        lacking = self._lacking(moved.draft)
        for _ in range(_MOST_EXPANSIONS):
            wanted = {node.outputs for use in lacking for node, _ in use.nodes}
            if not wanted or not Stepper(moved.draft, moved.outcome).expand(wanted):
                break
            lacking = self._lacking(moved.draft)
        return lacking

    def _lacking(self, draft: Draft) -> list[Use]:
        if not is_measured(self._release):
            return []
        model = draft.model()
        uses = list_uses(model, list_bodies(infer(model)))
        return [use for use in uses if not is_custom(use.node.domain) and self._lacks(use)]

    def _lacks(self, use: Use, opset: int | None = None) -> bool:
        obstacle = self._support.obstacle(use, self._release, None if use.node.domain else opset)
        obstacle = obstacle or run_obstacle(use, self._release)
        return obstacle is not None and obstacle.code != "not-checked"


def _works(verdict: CheckResult) -> bool:
    faults = (finding for finding in verdict.findings if finding.severity == "error" and finding.code in _RUN_FAULTS)
    return bool(verdict.loads) and not any(faults)


def _drop_empty_lists(draft: Draft) -> int:
    """An empty list means what leaving the attribute out does. Returns how many there were."""
    count, called = 0, {function.domain for function in draft.proto.functions}
    for body in (draft.proto.graph, *draft.proto.functions):
        for node in iter_node_protos(body):
            if node.op_type != "Constant" and node.domain not in called:
                flags = list(map(_is_empty_list, node.attribute))
                remove(node.attribute, flags)
                count += sum(flags)
    return count


def _is_empty_list(attribute: AttributeProto) -> bool:
    return attribute.type in _LISTS and not attribute.ref_attr_name and not getattr(attribute, _LISTS[attribute.type])


def _drop_unused_imports(draft: Draft) -> list[str]:
    """The runtime checks the version of a domain even if no node uses it."""
    used = {"", *(node.domain for graph in draft.model().iter_graphs() for node in graph.nodes)}
    dropped = set()
    for owner in importers(draft.proto):
        for position in reversed(range(len(owner.opset_import))):
            if canonical_domain(owner.opset_import[position].domain) not in used:
                dropped.add(owner.opset_import.pop(position).domain)
    return sorted(dropped)
