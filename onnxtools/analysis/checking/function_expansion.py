"""The nodes that ONNX Runtime puts in place of a function-defined operator for which it has no kernel."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import defs, helper

from onnxtools.analysis.checking.operator_uses import Use, list_bodies, list_uses
from onnxtools.formats import onnx_records
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.formats.to_proto import attribute_proto, type_proto
from onnxtools.shapes.inference import infer
from onnxtools.sources.source import MemorySource

_DOMAIN = "onnxtools.expansion"
# onnx's stub for `OpSchema` lacks everything about functions.
_Schema = Any


def body_version(use: Use, opset: int, *, follows_opset: bool) -> int | None:
    """The opset of the body that the runtime picks, or None if it finds none.

    Up to 1.16 it picks the body written for the operator's own version. Later it follows the model's opset, and takes
    a fixed body from an older opset only if none of the operators in it has changed since.
    """
    op_type, domain = use.node.op_type, use.node.domain
    if not 1 <= opset <= newest_opset(domain) or not defs.has(op_type, opset, domain):
        return None
    schema: _Schema = defs.get_schema(op_type, opset, domain)
    wanted = opset if follows_opset else schema.since_version
    if built := [each for each in schema.context_dependent_function_opset_versions if each <= wanted]:
        return int(max(built))
    version: int | None = max((each for each in schema.function_opset_versions if each <= wanted), default=None)
    if version is None or not follows_opset:
        return version
    nodes = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version)).node
    inner = (defs.get_schema(node.op_type, opset, domain) for node in nodes if node.domain == domain)
    return version if all(each.since_version <= version for each in inner) else None


def expand(use: Use, opset: int, version: int) -> list[Use] | None:
    """The uses in that version of the operator's body, or None if onnx can't build it for this node."""
    if None in use.inputs:
        return None
    schema: _Schema = defs.get_schema(use.node.op_type, opset, use.node.domain)
    inputs, outputs = (
        [f"{side}{index}" if kind != "" else "" for index, kind in enumerate(types)]
        for side, types in (("input", use.inputs), ("output", use.outputs))
    )
    call = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    types = [type_proto(fact.type if fact else None) for fact in use.first.inputs]
    try:
        call.attribute.extend(attribute_proto(each, elements=False) for each in use.node.attributes.values())
        function = onnx.FunctionProto.FromString(_body(schema, version, call, types))
    except (ValueError, RuntimeError, IndexError, onnx.checker.ValidationError):
        return None
    if not function.node:
        return None
    function.name, function.domain, call.domain = schema.name, _DOMAIN, _DOMAIN
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    values = [helper.make_value_info(name, kind) for name, kind in zip(inputs, types, strict=True) if name]
    imports = [helper.make_opsetid(schema.domain, opset), helper.make_opsetid(_DOMAIN, 1)]
    proto = helper.make_model(
        helper.make_graph([call], "call", values, []), opset_imports=imports, functions=[function]
    )
    model = onnx_records.read_model(MemorySource(b"", schema.name), proto.SerializeToString())
    return list_uses(model, list_bodies(infer(model)))


def stale_attribute(body: list[Use], opset: int) -> str | None:
    """Of a body that was written for an older opset: an attribute that one of its operators has lost since."""
    for use in body:
        node = use.node
        if defs.has(node.op_type, opset, node.domain):
            known = defs.get_schema(node.op_type, opset, node.domain).attributes
            for name in sorted(node.attributes.keys() - known.keys()):
                return f"{node.op_type} with the attribute {name!r}"
    return None


def _body(schema: _Schema, version: int, call: onnx.NodeProto, types: list[onnx.TypeProto]) -> Any:
    if version not in schema.context_dependent_function_opset_versions:
        return schema.get_function_with_opset_version(version)
    encoded = [each.SerializeToString() for each in types]
    return schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), encoded)
