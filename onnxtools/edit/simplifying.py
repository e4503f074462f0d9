"""Simplifying with onnxsim, and putting back what it changes without need."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx

from onnxtools import extras
from onnxtools.analysis.summary import count_operators, total_file_bytes
from onnxtools.edit.results import EditResult, Simplification
from onnxtools.edit.step import Job, Step
from onnxtools.edit.stored_shapes import type_bare_outputs
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import upgrade_hint
from onnxtools.formats.loader import load
from onnxtools.formats.outputs import data_path
from onnxtools.formats.saving import write_model
from onnxtools.formats.skeleton import iter_graphs
from onnxtools.model import Model
from onnxtools.progress import Progress
from onnxtools.rewrite.draft import Draft, iter_node_protos, pair_graphs
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import GraphShapes
from onnxtools.wording import counted
from onnxtools.worker import Worker, WorkerError

_SECONDS = 3600


class Simplify(Step):
    name = "simplify"

    def __init__(self) -> None:
        extras.require("onnxsim", "--simplify")

    def apply(self, job: Job) -> str:
        before = _count_op_types(job.draft)
        job.draft = _simplify(job.draft, job.original.path, job.scratch, job.settings.progress)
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


def _simplify(draft: Draft, label: str, scratch: Path, progress: Progress) -> Draft:
    """The new draft reads its weights from a file in `scratch`. `label` names the model in an error."""
    if draft.proto.training_info:
        raise OnnxToolsError(
            f"{label}: it has training graphs, whose weights onnxsim would fold. Leave out --simplify."
        )
    source, target = scratch / "source.onnx", scratch / "simplified.onnx"
    write_model(
        _for_the_checker(draft), draft.skeleton, source, on_bytes=lambda *done: progress("preparing to simplify", *done)
    )
    progress("simplifying", 0, None)
    try:
        # onnxsim removes and writes files relative to the current folder.
        with Worker(_SECONDS, scratch) as worker:
            worker.call(_run_onnxsim, str(source), str(target))
    except WorkerError as error:
        cause = str(error)[:400].rstrip(".")
        raise OnnxToolsError(f"{label}: onnxsim failed: {cause}. Leave out --simplify.{upgrade_hint()}") from error
    source.unlink()
    data_path(source).unlink(missing_ok=True)
    simplified = Draft.of(load(target))
    return Draft(_merge(draft.proto, simplified.proto), simplified.skeleton)


def _for_the_checker(draft: Draft) -> onnx.ModelProto:
    """onnxsim insists on onnx's checker, which refuses some models that run: unsorted, or with a bare output."""
    copy = Draft(onnx.ModelProto(), draft.skeleton)
    copy.proto.CopyFrom(draft.proto)
    shapes = infer(copy.model())
    type_bare_outputs(copy, shapes)
    inferred = {each.graph: each for each in shapes.graph.iter_graphs()}
    for proto, graph in list(pair_graphs(copy.proto.graph, shapes.model.graph)):
        if graph in inferred:
            _sort_nodes(proto, inferred[graph])
        for node in proto.node:
            if node.domain == "ai.onnx":
                node.domain = ""
    for opset in copy.proto.opset_import:
        if opset.domain == "ai.onnx":
            opset.domain = ""
    return copy.proto


def _sort_nodes(proto: onnx.GraphProto, shapes: GraphShapes) -> None:
    order = {each.node: place for place, each in enumerate(shapes.nodes)}
    # protobuf hands out the same object for a message only while one is held.
    held = list(proto.node)
    places = {id(each): order.get(node, 0) for each, node in zip(held, shapes.graph.nodes, strict=True)}
    proto.node.sort(key=lambda each: places[id(each)])


def _run_onnxsim(source: str, target: str) -> None:
    extras.require("onnxsim", "--simplify").simplify(source, output_path=target)


def _merge(original: onnx.ModelProto, simplified: onnx.ModelProto) -> onnx.ModelProto:
    """The original with onnxsim's nodes and weights, so that its metadata and declared shapes stay as they are."""
    merged = onnx.ModelProto()
    merged.CopyFrom(original)
    merged.ir_version = simplified.ir_version
    for field in ("opset_import", "functions"):
        merged.ClearField(field)
        getattr(merged, field).extend(getattr(simplified, field))
    for part in ("node", "initializer", "sparse_initializer", "value_info", "input"):
        merged.graph.ClearField(part)
        getattr(merged.graph, part).extend(getattr(simplified.graph, part))
    declared = {value.name: value for value in original.graph.input}
    for value in merged.graph.input:
        if value.name in declared:
            value.CopyFrom(declared[value.name])
    _restore_notes(original.graph, merged.graph)
    return merged


def _restore_notes(original: onnx.GraphProto, merged: onnx.GraphProto) -> None:
    """Exporters record a node's module and source line in its metadata."""
    noted = {
        (node.op_type, *node.output): node
        for graph in iter_graphs(original)
        for node in graph.node
        if node.metadata_props or node.doc_string
    }
    for graph in iter_graphs(merged) if noted else ():
        for node in graph.node:
            if before := noted.get((node.op_type, *node.output)):
                del node.metadata_props[:]
                node.MergeFrom(onnx.NodeProto(metadata_props=before.metadata_props))
                if isinstance(before.doc_string, str) and before.doc_string:
                    node.doc_string = before.doc_string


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
