"""The IR version that a model needs, and stamping it with another."""

import onnx
from onnx import helper

from onnxtools.analysis.checking.operator_uses import list_bodies, list_uses
from onnxtools.analysis.checking.version_limits import ModelVersions
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import UPGRADE
from onnxtools.formats.skeleton import iter_graphs
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft, pair_graphs
from onnxtools.shapes.inference import infer

OLDEST_IR = 3
"""The first with `opset_import`."""
_CONSTANT_INITIALIZERS = 4


def ir_of_opset(opset: int, ml_opset: int = 0) -> int:
    """That of the first ONNX release with these opsets."""
    fitting = (ir for _, ir, newest, newest_ml, *_ in helper.VERSION_TABLE if newest >= opset and newest_ml >= ml_opset)
    return min(fitting, default=int(onnx.IR_VERSION))


def require_ir_version(version: int, lowest: int, purpose: str = "") -> None:
    """Raise unless the installed onnx can write it. `purpose` says what sets `lowest`, as in " for opset 17"."""
    if version > onnx.IR_VERSION:
        raise OnnxToolsError(
            f"IR version {version} is newer than onnx {onnx.__version__} knows. "
            f"{UPGRADE}, or choose from {lowest} to {onnx.IR_VERSION}."
        )
    if version < lowest:
        raise OnnxToolsError(f"IR version {version} is not valid{purpose}: choose from {lowest} to {onnx.IR_VERSION}.")


def ir_of_opsets(model: Model) -> int:
    uses_ml = any(node.domain == "ai.onnx.ml" for graph in model.iter_graphs() for node in graph.nodes)
    return ir_of_opset(model.opsets.get("", 0), model.opsets.get("ai.onnx.ml", 0) if uses_ml else 0)


def newest_feature(model: Model, label: str) -> tuple[int, str]:
    """The lowest IR version that has all that the model uses, and what needs it."""
    if model.ir_version > onnx.IR_VERSION:
        raise OnnxToolsError(
            f"{label}: its IR version, {model.ir_version}, is newer than onnx {onnx.__version__} knows. {UPGRADE}."
        )
    return ModelVersions(model, list_uses(model, list_bodies(infer(model)))).newest_feature


def set_ir_version(draft: Draft, version: int, label: str) -> None:
    """Raises if the model uses something newer."""
    if version < draft.proto.ir_version:
        needed, feature = newest_feature(draft.model(), label)
        if needed > version:
            raise OnnxToolsError(
                f"{label}: it can't have IR version {version}. It uses {feature}, which came with IR version {needed}."
            )
    stamp(draft, version)


def stamp(draft: Draft, version: int) -> None:
    # IR 3 must list its weights as inputs. Later, that lets a caller override them, and stops runtimes folding them.
    if draft.proto.ir_version < _CONSTANT_INITIALIZERS <= version:
        for graph in iter_graphs(draft.proto.graph):
            weights = {tensor.name for tensor in graph.initializer}
            fed = [value for value in graph.input if value.name not in weights]
            del graph.input[:]
            graph.input.extend(fed)
    if draft.proto.ir_version < OLDEST_IR:
        _state_what_early_versions_implied(draft)
    draft.proto.ir_version = version


def _state_what_early_versions_implied(draft: Draft) -> None:
    if not draft.proto.opset_import:
        draft.proto.opset_import.add(domain="", version=1)
    for proto, graph in pair_graphs(draft.proto.graph, draft.model().graph):
        for stored, node in zip(proto.node, graph.nodes, strict=True):
            for attribute in stored.attribute:
                attribute.type = getattr(onnx.AttributeProto, node.attributes[attribute.name].kind.upper())
