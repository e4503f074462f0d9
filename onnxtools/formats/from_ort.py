"""The records of an ORT file as an ONNX skeleton, without onnxruntime.

ORT format keeps no graph names, lists nodes by the runtime's own numbers, and imports every domain that its writer
knew. So graphs are named, nodes are sorted, and only the domains in use are imported. A large tensor stays in the file,
behind the same marker that `wire` leaves for a payload that it cuts.
"""

from collections.abc import Iterable

import onnx
from onnx import helper

from onnxtools.errors import OnnxToolsError
from onnxtools.formats import wire
from onnxtools.formats.payloads import InFile
from onnxtools.formats.to_proto import array_proto, attribute_proto, tensor_proto, type_proto
from onnxtools.graph.index import graph_index
from onnxtools.graph.names import produced_names
from onnxtools.model import Attribute, Graph, Model, Node, Tensor, Value, node_label

_FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4


def model_proto(model: Model) -> onnx.ModelProto:
    proto = onnx.ModelProto(
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
    )
    helper.set_model_props(proto, dict(model.metadata))
    used = {"", *(node.domain for node in model.graph.iter_nodes())}
    for domain, version in sorted(model.opsets.items()):
        if domain in used:
            proto.opset_import.add(domain=domain, version=version)
    # The runtime adds and folds constants whatever the IR version.
    for graph in model.iter_graphs():
        if {tensor.name for tensor in graph.initializers} - {value.name for value in graph.declared_inputs}:
            proto.ir_version = max(proto.ir_version, _FIRST_IR_WITH_CONSTANT_INITIALIZERS)
    _Writer(model).graph(model.graph, proto.graph, "main")
    return proto


class _Writer:
    def __init__(self, model: Model) -> None:
        self._path = model.path
        self._index = graph_index(model)

    def graph(self, graph: Graph, proto: onnx.GraphProto, name: str) -> None:
        proto.name = name
        proto.input.extend(_values(graph.declared_inputs))
        proto.output.extend(_values(graph.outputs))
        inner = produced_names(graph) - {"", *(value.name for value in graph.outputs)}
        proto.value_info.extend(_values(value for value in graph.value_info if value.name in inner and value.type))
        for tensor in graph.initializers:
            if tensor.sparse:
                values, places = tensor.sparse
                # ORT format stores the narrowest type that holds them, and ONNX allows only int64.
                indices = array_proto(places.numpy().astype("int64"), places.name)
                proto.sparse_initializer.add(values=_tensor(values), indices=indices, dims=tensor.shape)
            else:
                proto.initializer.append(_tensor(tensor))
        for node in self._index.order(graph):
            stored = proto.node.add(op_type=node.op_type, input=node.inputs, output=node.outputs, name=node.name)
            if node.domain:
                stored.domain = node.domain
            for attribute in node.attributes.values():
                self._attribute(node, attribute, stored.attribute.add())

    def _attribute(self, node: Node, attribute: Attribute, proto: onnx.AttributeProto) -> None:
        if attribute.kind == "undefined":
            raise OnnxToolsError(
                f"{self._path}: ORT format did not keep the attribute {attribute.name!r} of {node_label(node)}. "
                "Use the source ONNX model."
            )
        proto.CopyFrom(attribute_proto(attribute, elements=False))
        for graph, inner in zip(attribute.graphs, proto.graphs or [proto.g], strict=False):
            self.graph(graph, inner, attribute.name)
        for tensor, stored in zip(attribute.tensors, proto.tensors or [proto.t], strict=False):
            stored.CopyFrom(_tensor(tensor))


def _values(values: Iterable[Value]) -> list[onnx.ValueInfoProto]:
    return [
        onnx.ValueInfoProto(name=value.name, type=type_proto(value.type) if value.type else None) for value in values
    ]


def _tensor(tensor: Tensor) -> onnx.TensorProto:
    payload = tensor._payload
    if not isinstance(payload, InFile) or payload.nbytes < wire.CUT_FROM:
        return tensor_proto(tensor)
    proto = tensor_proto(tensor, elements=False)
    offset, length = payload.spans[0]
    proto.external_data.add(key=wire.CUT, value=f"{onnx.TensorProto.RAW_DATA_FIELD_NUMBER} {offset} {length}")
    return proto
