"""Asking onnx's type and shape inference rule about one node."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxtools.analysis.checking import installed
from onnxtools.analysis.checking.isolation import Crashed, Guard
from onnxtools.analysis.checking.load_time_types import LoadTimeType, LoadTimeTypes
from onnxtools.arrays import numpy_dtype
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.formats.to_proto import attribute_proto, type_proto
from onnxtools.formats.value_types import value_type
from onnxtools.model import Node, ValueType
from onnxtools.versions import kernels

Operands = tuple[LoadTimeType | None, ...]
"""By position. None is an omitted one."""
Signatures = Mapping[str, tuple[Operands, Operands]]
"""By attribute, the inputs and the outputs of a node's subgraphs."""
_LONGEST_TYPE = 2000
"""In bytes. It keeps out the ranks that the loader refuses."""


@dataclass(frozen=True, slots=True)
class Inference:
    """What onnx's rule says of one node."""

    outputs: tuple[LoadTimeType, ...] | None = None
    """None if there is no rule, or it could not be applied."""
    complaints: tuple[str, ...] = ()
    crashed: bool = False


class NodeRules:
    """Nodes with the same operator, attributes and inputs share one call of the rule."""

    def __init__(self, knowledge: LoadTimeTypes, guard: Guard) -> None:
        self._knowledge, self._guard = knowledge, guard
        self._rulings: dict[object, Inference] = {}
        self._encoded: dict[LoadTimeType, bytes] = {}
        self._decoded: dict[bytes, LoadTimeType] = {}

    def ruling(self, node: Node, opset: int, inputs: Operands, signatures: Signatures) -> Inference:
        attributes = tuple(node.attributes.values())
        key = node.domain, node.op_type, opset, inputs, tuple(map(bool, node.outputs)), attributes, *signatures.values()
        ruling = self._rulings.get(key)
        if ruling is None:
            ruling = self._rulings[key] = self._ask(node, opset, inputs, signatures)
        return ruling

    def _ask(self, node: Node, opset: int, inputs: Operands, signatures: Signatures) -> Inference:
        schema = installed.find_schema(node.domain, node.op_type, opset)
        inner = [known for sides in signatures.values() for side in sides for known in side]
        if schema is None or not all(_is_known_to_onnx(known.type) for known in (*inputs, *inner) if known):
            return Inference()
        try:
            proto = _node_proto(node, inputs, signatures)
        except ValueError:
            return Inference()
        named = {name: known for name, known in zip(proto.input, inputs, strict=True) if known}
        types = {name: self._encode(known) for name, known in named.items()}
        data = {name: _tensor(name, known) for name, known in named.items() if known.elements is not None}
        known_opset = min(opset, newest_opset(node.domain))
        try:
            found, complaint = self._guard.call(_apply_rule, schema, proto, types, data, known_opset)
            in_body = None
            if _is_always_expanded(node, opset):
                in_body = self._guard.call(_apply_body, schema, proto, types, known_opset)
        except (Crashed, MemoryError):
            return Inference(crashed=True)
        outputs = None if found is None else tuple(self._decode(found.get(name, b"")) for name in proto.output)
        return Inference(outputs, tuple(filter(None, (complaint, in_body))))

    def _encode(self, known: LoadTimeType) -> bytes:
        if known not in self._encoded:
            self._encoded[known] = type_proto(known.type).SerializeToString()
        return self._encoded[known]

    def _decode(self, encoded: bytes) -> LoadTimeType:
        if encoded not in self._decoded:
            proto = onnx.TypeProto.FromString(encoded)
            fits = len(encoded) < _LONGEST_TYPE
            self._decoded[encoded] = self._knowledge.of_type(value_type(proto) if fits else None)
        return self._decoded[encoded]


def _apply_rule(
    schema: Any, proto: onnx.NodeProto, types: dict[str, bytes], data: dict[str, bytes], opset: int
) -> tuple[dict[str, bytes] | None, str | None]:
    """The types of the outputs, or the rule's complaint, or neither."""
    if not schema.has_type_and_shape_inference_function:
        return None, None
    try:
        # The public wrapper of onnx 1.16 fails on an omitted input.
        encoded = proto.SerializeToString()
        return schema._infer_node_outputs(encoded, types, data, {}, {proto.domain: opset}, onnx.IR_VERSION), None
    except onnx.shape_inference.InferenceError as error:
        return None, _tidy(installed.complaint_text(error))
    except installed.COMPLAINTS:
        # These are of counts and allowed types, which the checker and the kernel table judge.
        return None, None


def _is_always_expanded(node: Node, opset: int) -> bool:
    schema = kernels.newest_schema(node.domain, node.op_type, opset)
    return schema is not None and not schema.kernels and not any(node.iter_subgraphs())


def _apply_body(schema: Any, proto: onnx.NodeProto, types: dict[str, bytes], opset: int) -> str | None:
    """The complaint about a node in the function that defines the operator, for one that onnx builds for each node."""
    versions = [version for version in schema.context_dependent_function_opset_versions if version <= opset]
    if not versions or "" in proto.input:
        return None
    encoded = list(types.values())
    try:
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), proto.SerializeToString(), encoded
        )
        function, inputs = onnx.FunctionProto.FromString(body), list(map(onnx.TypeProto.FromString, encoded))
        onnx.shape_inference.infer_function_output_types(function, inputs, proto.attribute)
    except onnx.shape_inference.InferenceError as error:
        # Faults of type are for the kernel table to find, and later nodes only follow the first.
        first = re.search(
            r"op_type:(\w+).*?\[ShapeInferenceError\] (.*?)(?: \(op_type:|$)", installed.complaint_text(error)
        )
        return first and f"{_tidy(first[2])}, in the {first[1]} that it expands to"
    except installed.COMPLAINTS:
        pass
    return None


def _is_known_to_onnx(value: ValueType | None) -> bool:
    if value is None or (value.dtype and value.dtype.number not in installed.TYPE_NUMBERS):
        return False
    return value.element is None or _is_known_to_onnx(value.element)


def _node_proto(node: Node, inputs: Operands, signatures: Signatures) -> onnx.NodeProto:
    proto = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=[f"input {index}" if known else "" for index, known in enumerate(inputs)],
        output=[f"output {index}" if name else "" for index, name in enumerate(node.outputs)],
        attribute=[attribute_proto(attribute, elements=False) for attribute in node.attributes.values()],
    )
    # A subgraph has been walked already, so its inputs and outputs stand for it.
    for attribute in proto.attribute:
        if attribute.name in signatures:
            taken, returned = signatures[attribute.name]
            attribute.g.input.extend(_declared("taken", taken))
            attribute.g.output.extend(_declared("returned", returned))
    return proto


def _declared(role: str, values: Sequence[LoadTimeType | None]) -> list[onnx.ValueInfoProto]:
    types = (type_proto(known.type if known else None) for known in values)
    return [onnx.ValueInfoProto(name=f"{role} {index}", type=kind) for index, kind in enumerate(types)]


def _tensor(name: str, known: LoadTimeType) -> bytes:
    assert known.type and known.type.dtype
    proto = onnx.TensorProto(name=name, dims=[dim for dim in known.shape or () if isinstance(dim, int)])
    proto.data_type = known.type.dtype.number
    if known.elements:
        proto.raw_data = np.array(known.elements, numpy_dtype(known.type.dtype)).tobytes()
    return proto.SerializeToString()


def _tidy(message: str) -> str:
    """Without the kind of exception, and the place, which onnx leaves empty for a node on its own."""
    message = re.sub(r"\[\w+InferenceError\] ", "", message)
    return re.sub(r" in(?: node \w*)? ?$", "", message.replace(" in .", ".")).rstrip(". ")
