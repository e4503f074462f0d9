"""Message classes for the part of onnx.proto that we read, built without importing `onnx`.

They live in a private pool, so they can't clash with onnx's own. Enums are plain integers, which keeps the numbers
that a newer release adds. Field numbers: https://github.com/onnx/onnx/blob/main/onnx/onnx.proto
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number name type", with a * after a repeated type and a | after a member of the message's oneof.
_MESSAGES = {
    "Entry": "1 key string, 2 value string",
    "Opset": "1 domain string, 2 version int64",
    "Dimension": "1 dim_value int64|, 2 dim_param string|",
    "Shape": "1 dim Dimension*",
    "TensorType": "1 elem_type int32, 2 shape Shape",
    "Container": "1 elem_type Type",
    "MapType": "1 key_type int32, 2 value_type Type",
    "OpaqueType": "1 domain string, 2 name string",
    "Type": "1 tensor_type TensorType|, 4 sequence_type Container|, 5 map_type MapType|, 7 opaque_type OpaqueType|, "
    "8 sparse_tensor_type TensorType|, 9 optional_type Container|",
    "Value": "1 name string, 2 type Type",
    "Tensor": "1 dims int64*, 2 data_type int32, 4 float_data float*, 5 int32_data int32*, 6 string_data bytes*, "
    "7 int64_data int64*, 8 name string, 9 raw_data bytes, 10 double_data double*, 11 uint64_data uint64*, "
    "13 external_data Entry*, 14 data_location int32",
    "SparseTensor": "1 values Tensor, 2 indices Tensor, 3 dims int64*",
    "Attribute": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, "
    "8 ints int64*, 9 strings bytes*, 10 tensors Tensor*, 11 graphs Graph*, 14 tp Type, 15 type_protos Type*, "
    "20 type int32, 21 ref_attr_name string, 22 sparse_tensor SparseTensor, 23 sparse_tensors SparseTensor*",
    # A node's attributes stay bytes, since most repeat and are parsed only once.
    "Node": "1 input string*, 2 output string*, 3 name string, 4 op_type string, 5 attribute bytes*, "
    "7 domain string, 8 overload string, 9 metadata_props Entry*",
    "Graph": "1 node Node*, 2 name string, 5 initializer Tensor*, 11 input Value*, 12 output Value*, "
    "13 value_info Value*, 15 sparse_initializer SparseTensor*",
    "Function": "1 name string, 4 input string*, 5 output string*, 6 attribute string*, 7 node Node*, "
    "9 opset_import Opset*, 10 domain string, 11 attribute_proto bytes*, 12 value_info Value*, 13 overload string",
    "Model": "1 ir_version int64, 2 producer_name string, 3 producer_version string, 4 domain string, "
    "5 model_version int64, 6 doc_string string, 7 graph Graph, 8 opset_import Opset*, 14 metadata_props Entry*, "
    "25 functions Function*",
    # The same messages with only the fields that the records leave out. A field that is not declared as repeated
    # merges all its occurrences, so one node here stands for all the nodes of a graph, with no loop in Python.
    "AnnotatedAttribute": "6 g AnnotatedGraph, 11 graphs AnnotatedGraph",
    "AnnotatedNode": "5 attribute AnnotatedAttribute, 10 device_configurations bytes",
    "AnnotatedGraph": "1 node AnnotatedNode, 14 quantization_annotation bytes",
    "AnnotatedFunction": "7 node AnnotatedNode",
    "AnnotatedModel": "7 graph AnnotatedGraph, 20 training_info bytes, 25 functions AnnotatedFunction, "
    "26 configuration bytes",
    # Device configurations, which onnx itself knows only from 1.18.
    "DevicesOfModel": "26 configuration Devices*",
    "Devices": "1 name string, 2 num_devices int32, 3 device string*",
    "DevicesOfNode": "10 device_configurations NodeDevices*",
    "NodeDevices": "1 configuration_id string, 2 sharding_spec Sharding*, 3 pipeline_stage int32",
    "Sharding": "1 tensor_name string, 2 device int64*, 3 index_to_device_group_map Group*, 4 sharded_dim ShardedDim*",
    "Group": "1 key int64, 2 value int64*",
    "ShardedDim": "1 axis int64, 2 simple_sharding Shards*",
    "Shards": "1 dim_value int64|, 2 dim_param string|, 3 num_shards int64",
}


@cache
def _pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnxtools.proto", package="onnxtools", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if "|" in fields:
            message.oneof_decl.add(name="value")
        for number, name, spelling in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if spelling.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = spelling.rstrip("*|")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".onnxtools.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if spelling.endswith("|"):
                field.oneof_index = 0
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"onnxtools.{name}"))


def parse(message: str, data: bytes) -> Any:
    """Raises protobuf's `DecodeError`."""
    return _message_class(message).FromString(data)
