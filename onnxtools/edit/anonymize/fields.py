"""Removing every field that a runtime doesn't need. What stays is listed, so a field that ONNX adds later goes too."""

from typing import Any

import onnx

from onnxtools.formats.onnx_records import ATTRIBUTE_KINDS
from onnxtools.rewrite.draft import iter_node_protos

_VALUE_FIELDS = {field: number for number, (_, field) in ATTRIBUTE_KINDS.items()}
_NEEDED = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "GraphProto": "node name initializer sparse_initializer input output value_info",
    "FunctionProto": "name domain overload input output attribute attribute_proto node opset_import value_info",
    "NodeProto": "input output name op_type domain overload attribute",
    "AttributeProto": " ".join(["name ref_attr_name type", *_VALUE_FIELDS]),
    # By now `external_data` holds only the skeleton's marker of elements that are computed as the file is written.
    "TensorProto": "name dims data_type raw_data string_data external_data",
    "SparseTensorProto": "values indices dims",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type sequence_type map_type optional_type sparse_tensor_type opaque_type",
    "Tensor": "elem_type shape",
    "SparseTensor": "elem_type shape",
    "Sequence": "elem_type",
    "Optional": "elem_type",
    "Map": "key_type value_type",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
    "StringStringEntryProto": "key value",
}
_NEEDED_FIELDS = {message: frozenset(fields.split()) for message, fields in _NEEDED.items()}


def strip(model: onnx.ModelProto) -> list[Any]:
    """Returns every message that is left, each ahead of those in it."""
    model.DiscardUnknownFields()
    messages: list[Any] = [model]
    for message in messages:
        needed = _NEEDED_FIELDS.get(message.DESCRIPTOR.name, frozenset())
        for field, value in message.ListFields():
            if field.name not in needed:
                message.ClearField(field.name)
            elif field.message_type:
                messages += [value] if hasattr(value, "ListFields") else value
    return messages


def drop_shadowed_attributes(model: onnx.ModelProto) -> None:
    """Readers skip the first of two attributes of one name, and a value of another type than the attribute states."""
    for function in model.functions:
        _tidy(function.attribute_proto)
    for owner in (model.graph, *model.functions):
        for node in iter_node_protos(owner):
            _tidy(node.attribute)


def _tidy(attributes: Any) -> None:
    seen = set()
    for position in reversed(range(len(attributes))):
        attribute = attributes[position]
        if attribute.name in seen:
            del attributes[position]
            continue
        seen.add(attribute.name)
        present = [field.name for field, _ in attribute.ListFields() if field.name in _VALUE_FIELDS]
        if present and not attribute.type:
            attribute.type = _VALUE_FIELDS[present[0]]
        for name in present:
            if attribute.ref_attr_name or _VALUE_FIELDS[name] != attribute.type:
                attribute.ClearField(name)
