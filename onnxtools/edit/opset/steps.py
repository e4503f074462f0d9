"""The steps of `--opset` and `--ir-version`."""

from onnxtools.edit.file_formats import installed_release
from onnxtools.edit.opset import ir_versions
from onnxtools.edit.opset.moving import move
from onnxtools.edit.step import Job, Step
from onnxtools.model import Model
from onnxtools.runtime.session import UPGRADE_RUNTIME
from onnxtools.verify.results import Verification


class _Restamp(Step):
    """A step that changes a model's opset or IR version."""

    def verify(self, job: Job, saved: Model) -> Verification | None:
        """A result that is too new for the installed runtime is no mismatch."""
        release, opset = installed_release(), saved.opsets.get("", 0)
        if release is None or (opset <= release.max_opset and saved.ir_version <= release.max_ir):
            return None
        limits = f"opsets up to {release.max_opset} and IR versions up to {release.max_ir}"
        reason = f"the installed onnxruntime {release.release} runs {limits}. {UPGRADE_RUNTIME}"
        return Verification("not_verified", reason)


class ChangeOpset(_Restamp):
    name = "opset"

    def __init__(self, opset: int) -> None:
        self._opset = opset

    @property
    def tag(self) -> str:
        return f"opset-{self._opset}"

    def apply(self, job: Job) -> str:
        job.settings.progress("changing the opset", 0, None)
        label = job.original.path
        old_opset, old_ir = job.model().opsets.get(""), job.draft.proto.ir_version
        moved = move(job.draft, self._opset, label)
        job.draft = moved.draft
        job.warnings += moved.warnings(old_ir)

        model = job.draft.model()
        needed, _ = ir_versions.newest_feature(model, label)
        ir_version = max(needed, ir_versions.ir_of_opsets(model))
        ir_versions.stamp(job.draft, ir_version)
        versions = f"Opset {change_text(old_opset, self._opset)}, IR version {change_text(old_ir, ir_version)}"
        return f"{versions}: {moved.operators_text()}"


class ChangeIrVersion(_Restamp):
    name = "ir-version"

    def __init__(self, version: int) -> None:
        ir_versions.require_ir_version(version, ir_versions.OLDEST_IR)
        self._version = version

    @property
    def tag(self) -> str:
        return f"ir-{self._version}"

    def apply(self, job: Job) -> str:
        old, usual = job.draft.proto.ir_version, ir_versions.ir_of_opsets(job.model())
        ir_versions.set_ir_version(job.draft, self._version, job.original.path)
        if self._version < min(old, usual):
            job.warnings.append(
                f"the model's opset came with IR version {usual}, so a runtime that stops at {self._version} lacks it. "
                "--runtime lowers both"
            )
        return f"IR version {change_text(old, self._version)}"


def change_text(old: int | None, new: int) -> str:
    return str(new) if old in (None, new) else f"{old} -> {new}"
