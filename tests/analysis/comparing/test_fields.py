"""Every field of onnx.proto is compared, or is listed here and in docs/diff.md as ignored.

One model has a value in every field. Each field is changed in turn, wherever it occurs. A field that a newer onnx adds
fails the first test until it is given a value here.
"""

import subprocess
import sys

import onnx
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor

from onnxtools.analysis.comparing.comparison import diff

IGNORED = {
    *(f"{name}Proto.doc_string" for name in ("Graph", "Node", "Attribute", "Tensor", "ValueInfo", "Function")),
    *(f"{name}Proto.metadata_props" for name in ("Graph", "Node", "Tensor", "ValueInfo", "Function")),
    "GraphProto.value_info",
    "FunctionProto.value_info",
    "TypeProto.denotation",
    "TensorShapeProto.Dimension.denotation",
    "TensorProto.segment",
    "TensorProto.Segment.begin",
    "TensorProto.Segment.end",
}
# They say where the elements are. Other tests show that only the elements count.
STORAGE = {"TensorProto.external_data", "TensorProto.data_location"}

REMARKS = 'doc_string: "d" metadata_props { key: "k" value: "v" }'
TYPE = 'tensor_type { elem_type: 1 shape { dim { dim_value: 2 denotation: "d" } dim { dim_param: "n" } } }'
TENSOR = "{ dims: 2 data_type: 1 float_data: [1, 2] }"
SPARSE = """{ dims: 4 values { name: "sparse" dims: 1 data_type: 1 float_data: 5 }
              indices { dims: 1 data_type: 7 int64_data: 1 } }"""
GRAPH = '{ name: "inner" node { op_type: "Neg" input: "x" output: "o" } output { name: "o" } }'
DEVICES = """device_configurations { configuration_id: "c" pipeline_stage: 1 sharding_spec {
    tensor_name: "x" device: [0, 1] index_to_device_group_map { key: -1 value: [0, 1] }
    sharded_dim { axis: 1 simple_sharding { dim_value: 2 num_shards: 2 } simple_sharding { dim_param: "n" } } } }"""
EVERYTHING = f"""
ir_version: 11 producer_name: "p" producer_version: "1" domain: "d" model_version: 1 {REMARKS}
opset_import {{ domain: "" version: 21 }} opset_import {{ domain: "my" version: 1 }}
configuration {{ name: "c" num_devices: 2 device: ["a", "b"] }}
training_info {{
    initialization {GRAPH} algorithm {GRAPH}
    initialization_binding {{ key: "f" value: "o" }} update_binding {{ key: "f" value: "o" }}
}}
functions {{
    name: "F" domain: "my" overload: "o" input: "u" output: "v" attribute: "k" {REMARKS}
    attribute_proto {{ name: "m" type: INT i: 1 }} opset_import {{ domain: "" version: 21 }}
    node {{ op_type: "Elu" input: "u" output: "v" attribute {{ name: "alpha" type: FLOAT ref_attr_name: "k" }} }}
    value_info {{ name: "v" }}
}}
graph {{
    name: "g" {REMARKS}
    input {{ name: "x" type {{ {TYPE} denotation: "IMAGE" }} {REMARKS} }}
    input {{ name: "s" type {{ sequence_type {{ elem_type {{ {TYPE} }} }} }} }}
    input {{ name: "m" type {{ map_type {{ key_type: 7 value_type {{ {TYPE} }} }} }} }}
    input {{ name: "p" type {{ optional_type {{ elem_type {{ {TYPE} }} }} }} }}
    input {{ name: "r" type {{ sparse_tensor_type {{ elem_type: 1 shape {{ dim {{ dim_value: 2 }} }} }} }} }}
    input {{ name: "q" type {{ opaque_type {{ domain: "d" name: "n" }} }} }}
    output {{ name: "y" }} value_info {{ name: "y" }}
    initializer {{ name: "f" dims: 2 data_type: 1 float_data: [1, 2] segment {{ begin: 0 end: 2 }} {REMARKS} }}
    initializer {{ name: "i" dims: 1 data_type: 6 int32_data: 1 }}
    initializer {{ name: "t" dims: 1 data_type: 8 string_data: "a" }}
    initializer {{ name: "w" dims: 1 data_type: 2 raw_data: "a" }}
    initializer {{ name: "d" dims: 1 data_type: 11 double_data: 1 }}
    initializer {{ name: "u" dims: 1 data_type: 13 uint64_data: 1 }}
    sparse_initializer {SPARSE}
    quantization_annotation {{ tensor_name: "y" quant_parameter_tensor_names {{ key: "SCALE_TENSOR" value: "f" }} }}
    node {{
        name: "n" op_type: "Op" domain: "my" overload: "o" input: ["x", "f"] output: "y" {REMARKS} {DEVICES}
        attribute {{ name: "f" type: FLOAT f: 1 doc_string: "d" }}
        attribute {{ name: "i" type: INT i: 1 }}
        attribute {{ name: "s" type: STRING s: "a" }}
        attribute {{ name: "t" type: TENSOR t {TENSOR} }}
        attribute {{ name: "g" type: GRAPH g {GRAPH} }}
        attribute {{ name: "sparse_tensor" type: SPARSE_TENSOR sparse_tensor {SPARSE} }}
        attribute {{ name: "tp" type: TYPE_PROTO tp {{ {TYPE} }} }}
        attribute {{ name: "floats" type: FLOATS floats: 1 }}
        attribute {{ name: "ints" type: INTS ints: 1 }}
        attribute {{ name: "strings" type: STRINGS strings: "a" }}
        attribute {{ name: "tensors" type: TENSORS tensors {TENSOR} }}
        attribute {{ name: "graphs" type: GRAPHS graphs {GRAPH} }}
        attribute {{ name: "sparse_tensors" type: SPARSE_TENSORS sparse_tensors {SPARSE} }}
        attribute {{ name: "type_protos" type: TYPE_PROTOS type_protos {{ {TYPE} }} }}
    }}
}}
"""


def everything():
    return text_format.Parse(EVERYTHING, onnx.ModelProto())


def short_name(field):
    return field.full_name.removeprefix("onnx.")


def all_fields():
    messages = [onnx.ModelProto.DESCRIPTOR]
    for message in messages:
        for field in message.fields:
            if field.message_type and field.message_type not in messages:
                messages.append(field.message_type)
            yield short_name(field)


def occurrences(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from occurrences(item)


def change(message, field):
    value = getattr(message, field.name)
    if field.message_type:
        message.ClearField(field.name)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, field.name, other_value(value, field))
    else:
        value[0] = other_value(value[0], field)


def other_value(value, field):
    if field.type == FieldDescriptor.TYPE_ENUM:
        return 1 if value == 2 else 2
    return {str: lambda: value + "'", bytes: lambda: b"z"}.get(type(value), lambda: value + 1)()


def test_the_model_has_every_field():
    present = {short_name(field) for _, field in occurrences(everything())}
    assert set(all_fields()) == present | STORAGE and present >= IGNORED
    assert diff(everything(), everything()).identical


@pytest.mark.parametrize("name", sorted(set(all_fields()) - STORAGE - {"ModelProto.graph"}))
def test_a_field_is_compared_or_listed_as_ignored(name):
    changed = everything()
    # A graph for training is hashed whole, which would answer for the fields of every graph.
    training = [] if name.startswith("TrainingInfo") else list(occurrences(changed.training_info[0]))
    for message, field in list(occurrences(changed)):
        if short_name(field) == name and not any(message is inner for inner, _ in training):
            change(message, field)
    assert changed != everything()
    assert diff(everything(), changed).identical == (name in IGNORED)


@pytest.mark.parametrize("place", ["g", "graphs", "function"])
def test_the_devices_of_a_nested_node_alone(place):
    plain = everything()
    for message, field in list(occurrences(plain)):
        if field.name in ("configuration", "training_info", "quantization_annotation", "device_configurations"):
            message.ClearField(field.name)
    placed = onnx.ModelProto.FromString(plain.SerializeToString())
    attributes = {attribute.name: attribute for attribute in placed.graph.node[0].attribute}
    graph = {"g": attributes["g"].g, "graphs": attributes["graphs"].graphs[0], "function": placed.functions[0]}[place]
    graph.node[0].device_configurations.add(pipeline_stage=3)
    (found,) = diff(plain, placed).properties
    assert (found.a, found.b) == (None, "pipeline_stage: 3")


def test_a_large_tensor_for_training_counts_by_its_elements():
    def trained(last, *, raw):
        model, values = everything(), [0] * 1999 + [last]
        stored = {"raw_data": bytes(values)} if raw else {"int32_data": values}
        model.training_info[0].algorithm.initializer.add(name="moment", data_type=2, dims=[2000], **stored)
        return model

    assert diff(trained(1, raw=True), trained(1, raw=False)).identical
    assert not diff(trained(1, raw=True), trained(2, raw=True)).equivalent


def test_the_shape_of_an_input_that_has_a_default():
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[{}] w = {{1, 2}}) => (float[2] y) {{ y = Neg(w) }}'
    fixed, free = (onnx.parser.parse_model(text.format(2)) for _ in range(2))
    free.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert [change.what for change in diff(fixed, free).properties] == ["shape of input w"]


def test_an_ordinary_model_needs_no_onnx(save):
    path = save("g (float[2] x) => (float[2] y) { y = Add(x, x) }")
    program = "import sys, onnxtools; assert onnxtools.diff(*sys.argv[1:]).identical and 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, path, path], check=True)
