"""Our records to onnx's messages, for onnx's own shape rules and operators."""

from typing import Any

import onnx
from numpy.typing import NDArray

from onnxtools import arrays
from onnxtools.formats.onnx_records import ATTRIBUTE_KINDS
from onnxtools.model import Attribute, Tensor, ValueType

_KINDS = {kind: (number, field) for number, (kind, field) in ATTRIBUTE_KINDS.items()}


def tensor_proto(tensor: Tensor, *, elements: bool = True) -> onnx.TensorProto:
    """A dense tensor. This reads all of its elements, unless `elements` is false."""
    proto = onnx.TensorProto(name=tensor.name, dims=tensor.shape)
    proto.data_type = tensor.dtype.number
    if elements and tensor.dtype.kind == "string":
        proto.string_data.extend(tensor.iter_bytes())
    elif elements:
        proto.raw_data = b"".join(tensor.iter_bytes())
    return proto


def array_proto(array: NDArray[Any], name: str | None = None) -> onnx.TensorProto:
    """As `numpy_helper.from_array`, which before onnx 1.19 refuses bfloat16 and the smaller types."""
    dtype = arrays.element_type(array.dtype)
    if dtype.kind == "string":
        return onnx.numpy_helper.from_array(array, name)
    proto = onnx.TensorProto(name=name, dims=array.shape, raw_data=arrays.encode(array))
    proto.data_type = dtype.number
    return proto


def type_proto(value_type: ValueType | None) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    if value_type is None:
        return proto
    number = value_type.dtype.number if value_type.dtype else 0
    if value_type.kind == "tensor":
        return onnx.helper.make_tensor_type_proto(number, value_type.shape)
    if value_type.kind == "sparse_tensor":
        return onnx.helper.make_sparse_tensor_type_proto(number, value_type.shape)
    if value_type.kind == "map":
        return onnx.helper.make_map_type_proto(number, type_proto(value_type.element))
    if value_type.kind == "opaque":
        proto.opaque_type.domain, _, proto.opaque_type.name = value_type.name.rpartition(".")
    else:
        getattr(proto, f"{value_type.kind}_type").elem_type.CopyFrom(type_proto(value_type.element))
    return proto


def attribute_proto(attribute: Attribute, *, elements: bool = True) -> onnx.AttributeProto:
    """An attribute. A subgraph becomes an empty graph of the same name, and `elements` applies to its tensors."""
    proto = onnx.AttributeProto(name=attribute.name)
    if attribute.kind not in _KINDS:
        return proto
    number, field = _KINDS[attribute.kind]
    proto.type = number  # type: ignore[assignment]
    if attribute.reference:
        proto.ref_attr_name = attribute.reference
        return proto
    many = attribute.kind.endswith("s")
    items = attribute.value if many else [attribute.value]
    match attribute.kind.removesuffix("s"):
        case "tensor":
            items = [tensor_proto(item, elements=elements) for item in items]
        case "sparse_tensor":
            items = [_sparse_proto(item, elements) for item in items]
        case "graph":
            items = [onnx.GraphProto(name=item.name) for item in items]
        case "type_proto":
            items = [type_proto(item) for item in items]
    value: dict[str, Any] = {field: items if many else items[0]}
    proto.MergeFrom(onnx.AttributeProto(**value))
    return proto


def _sparse_proto(tensor: Tensor, elements: bool) -> onnx.SparseTensorProto:
    assert tensor.sparse
    values, indices = (tensor_proto(part, elements=elements) for part in tensor.sparse)
    return onnx.SparseTensorProto(values=values, indices=indices, dims=tensor.shape)
