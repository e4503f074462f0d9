"""`--simplify`: onnxsim folds constants and fuses nodes, as far as the file doesn't grow by it."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from onnxtools import extras
from onnxtools.analysis.summary import count_operators, total_file_bytes
from onnxtools.edit.results import EditResult, Simplification
from onnxtools.edit.simplify.screening import Screen
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import upgrade_hint
from onnxtools.formats.loader import load
from onnxtools.formats.outputs import data_path
from onnxtools.formats.saving import stored_bytes, write_model
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.wording import counted
from onnxtools.worker import Worker, WorkerError

_SECONDS = 3600
_MOST_GROWTH, _SLACK_BYTES = 0.03, 256
_FUSIONS_THAT_COPY_WEIGHTS = ["fuse_bn_into_conv", "fuse_add_bias_into_conv", "fuse_qkv"]
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    {},
    {"skipped_optimizers": _FUSIONS_THAT_COPY_WEIGHTS},
    {"skipped_optimizers": _FUSIONS_THAT_COPY_WEIGHTS, "skip_constant_folding": True},
)
"""onnxsim's options. The later ones are for growth that can't be foreseen, as when a shared weight is fused twice."""


class Simplify(Step):
    name = "simplify"

    def __init__(self) -> None:
        extras.require("onnxsim", "--simplify")

    def apply(self, job: Job) -> str:
        before = _count_op_types(job.draft)
        job.draft = _simplify(job)
        after = _count_op_types(job.draft)
        job.warnings += _gemm_warnings(before, after)
        return f"Simplified: {before.total():,} -> {after.total():,} nodes"

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        job.warnings += _lost_defaults(job.original, saved)
        return replace(result, simplification=_measure(job.original, saved))


def _count_op_types(draft: Draft) -> Counter[str]:
    return Counter(node.op_type for node in iter_node_protos(draft.proto.graph))


def _gemm_warnings(before: Counter[str], after: Counter[str]) -> list[str]:
    turned = min(before["MatMul"] - after["MatMul"], after["Gemm"] - before["Gemm"])
    if turned <= 0:
        return []
    return [
        f"simplifying turned {counted(turned, 'MatMul node')} into Gemm, which ONNX Runtime's 4-bit "
        "quantizer skips. Quantize first, if you mean to"
    ]


def _simplify(job: Job) -> Draft:
    """The new draft reads its weights from files in the job's scratch folder."""
    draft, label = job.draft, job.original.path
    if draft.proto.training_info:
        raise OnnxToolsError(
            f"{label}: it has training graphs, whose weights onnxsim would fold. Leave out --simplify."
        )
    size = stored_bytes(draft.proto, draft.skeleton)
    spare = int(size * _MOST_GROWTH) + _SLACK_BYTES
    screen = Screen(draft, spare // 2)
    source, target = job.scratch / "source.onnx", job.scratch / "simplified.onnx"
    progress = partial(job.settings.progress, "preparing to simplify")
    write_model(screen.draft.proto, draft.skeleton, source, on_bytes=progress)
    job.settings.progress("simplifying", 0, None)
    for options in _ATTEMPTS:
        data_path(target).unlink(missing_ok=True)
        try:
            # onnxsim removes and writes files relative to the current folder.
            with Worker(_SECONDS, job.scratch) as worker:
                worker.call(_run_onnxsim, str(source), str(target), options)
        except WorkerError as error:
            cause = str(error)[:400].rstrip(".")
            raise OnnxToolsError(f"{label}: onnxsim failed: {cause}. Leave out --simplify.{upgrade_hint()}") from error
        simplified = screen.restore(Draft.of(load(target)))
        if stored_bytes(simplified.proto, simplified.skeleton) <= size + spare:
            draft = simplified
            break
    else:
        job.warnings.append("nothing was simplified, since the file would have grown")
    source.unlink()
    data_path(source).unlink(missing_ok=True)
    return draft


def _run_onnxsim(source: str, target: str, options: dict[str, Any]) -> None:
    extras.require("onnxsim", "--simplify").simplify(source, output_path=target, **options)


def _lost_defaults(before: Model, after: Model) -> list[str]:
    """A warning if weights that a caller could override are gone. Before IR 4, listing them as inputs was a must."""
    lost = {value.name for value in before.graph.declared_inputs} - {
        value.name for value in after.graph.declared_inputs
    }
    if not lost or before.ir_version < 4:
        return []
    return [f"weights that were also inputs are now constants: {min(lost)!r}, {len(lost)} in all"]


def _measure(before: Model, after: Model) -> Simplification:
    old, new = (count_operators(model) for model in (before, after))
    operators = {name: (old[name], new[name]) for name in sorted(old | new)}
    return Simplification(operators, (old.total(), new.total()), (total_file_bytes(before), total_file_bytes(after)))
