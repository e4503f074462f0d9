"""The loader against `onnx.load`, field by field."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from onnxtools import bundled, load
from onnxtools.formats import wire
from onnxtools.formats.skeleton import Skeleton, iter_tensor_protos
from onnxtools.formats.to_proto import attribute_proto, type_proto
from scripts.write_operator_table import operator_table

ELEMENT_TYPES = [number for number in TensorProto.DataType.values() if number]
WHEEL_MODELS = sorted(Path(onnx.__file__).parent.rglob("*.onnx"))
SAMPLES = sorted((Path(__file__).parents[1] / "samples").rglob("*.onnx"))


def same_tensor(ours, theirs):
    if isinstance(theirs, onnx.SparseTensorProto):
        assert (ours.name, ours.shape) == (theirs.values.name, tuple(theirs.dims))
        same_tensor(ours.sparse[0], theirs.values)
        same_tensor(ours.sparse[1], theirs.indices)
        return
    assert (ours.name, ours.dtype.number, ours.shape) == (theirs.name, theirs.data_type, tuple(theirs.dims))
    assert ours.dtype.onnx_name == TensorProto.DataType.Name(theirs.data_type)
    got, want = ours.numpy(), numpy_helper.to_array(theirs)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tolist() == want.tolist() if got.dtype == object else got.tobytes() == want.tobytes()


def same_values(ours, theirs):
    assert [(value.name, type_proto(value.type)) for value in ours] == [(value.name, value.type) for value in theirs]


def same_attribute(ours, theirs):
    assert (ours.name, ours.kind.upper()) == (theirs.name, onnx.AttributeProto.AttributeType.Name(theirs.type))
    if ours.tensors or ours.graphs:
        value = helper.get_attribute_value(theirs)
        for pair in zip(ours.tensors or ours.graphs, value if ours.kind.endswith("s") else [value], strict=True):
            (same_tensor if ours.tensors else same_graph)(*pair)
    else:
        assert attribute_proto(ours) == theirs


def same_nodes(ours, theirs):
    for node, proto in zip(ours, theirs, strict=True):
        assert (node.op_type, node.domain, node.name) == (proto.op_type, proto.domain, proto.name)
        assert (node.inputs, node.outputs, node.overload) == (tuple(proto.input), tuple(proto.output), proto.overload)
        assert node.metadata == {entry.key: entry.value for entry in proto.metadata_props}
        for pair in zip(node.attributes.values(), proto.attribute, strict=True):
            same_attribute(*pair)


def same_graph(ours, theirs):
    assert ours.name == theirs.name
    same_nodes(ours.nodes, theirs.node)
    same_values(ours.declared_inputs, theirs.input)
    same_values(ours.outputs, theirs.output)
    same_values(ours.value_info, theirs.value_info)
    for pair in zip(ours.initializers, [*theirs.initializer, *theirs.sparse_initializer], strict=True):
        same_tensor(*pair)


def same_model(path, theirs=None):
    ours, theirs = load(path), theirs or onnx.load(path)
    for field in ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"):
        assert getattr(ours, field) == getattr(theirs, field)
    assert [(d or "", v) for d, v in ours.opset_import] == [(o.domain, o.version) for o in theirs.opset_import]
    assert ours.metadata == {entry.key: entry.value for entry in theirs.metadata_props}
    same_graph(ours.graph, theirs.graph)
    for function, proto in zip(ours.functions, theirs.functions, strict=True):
        assert (function.name, function.domain, function.overload) == (proto.name, proto.domain, proto.overload)
        assert [value.name for value in function.body.inputs] == list(proto.input)
        assert [value.name for value in function.body.outputs] == list(proto.output)
        assert function.opsets == {opset.domain: opset.version for opset in proto.opset_import}
        assert list(function.attributes) == [*proto.attribute, *(each.name for each in proto.attribute_proto)]
        for default in proto.attribute_proto:
            same_attribute(function.attributes[default.name], default)
        same_nodes(function.body.nodes, proto.node)


def make_tensor(number, size, raw, name="w"):
    rng = np.random.default_rng(size)
    if number == TensorProto.STRING:
        return helper.make_tensor(name, number, [size], [f"é{index}".encode() for index in range(size)])
    dtype = helper.tensor_dtype_to_np_dtype(number)
    wide = np.issubdtype(dtype, np.integer)
    array = (rng.integers(-(2**63), 2**63 - 1, size) if wide else rng.integers(-1, 3, size)).astype(dtype)
    return numpy_helper.from_array(array, name) if raw else helper.make_tensor(name, number, [size], array)


def holding(*tensors):
    return helper.make_model(helper.make_graph([], "g", [], [], list(tensors)))


@pytest.mark.parametrize("path", SAMPLES + WHEEL_MODELS[:40], ids=lambda path: path.name)
def test_real_files(path):
    same_model(path)


@pytest.mark.parametrize("number", ELEMENT_TYPES, ids=TensorProto.DataType.Name)
def test_every_element_type_in_every_storage(save, number):
    tensors = [make_tensor(number, size, raw, f"w{size}{raw}") for size in (0, 1, 7, 5003) for raw in (True, False)]
    path = save(holding(*tensors))
    same_model(path)
    for tensor in load(path).graph.initializers[-2:]:
        chunks = list(tensor.iter_chunks(999))
        assert [chunk.size for chunk in chunks] == [999] * 5 + [8]
        assert repr(np.concatenate(chunks).tolist()) == repr(tensor.numpy().tolist())


@pytest.mark.parametrize("number", [TensorProto.INT64, TensorProto.FLOAT6E2M3, TensorProto.FLOAT16])
def test_varints_that_span_several_reads(save, number):
    same_model(save(holding(make_tensor(number, 300_001, raw=False))))


names = st.text("ab/é \n", max_size=4)
tensors = st.builds(make_tensor, st.sampled_from(ELEMENT_TYPES), st.sampled_from([0, 3, 1500]), st.booleans(), names)
sparse_tensors = tensors.map(
    lambda values: helper.make_sparse_tensor(values, numpy_helper.from_array(np.arange(values.dims[0])), [2000])
)
shapes = st.none() | st.lists(st.none() | st.integers(0, 2**40) | st.sampled_from(["N", "a+b"]), max_size=3)
types = st.recursive(
    st.builds(helper.make_tensor_type_proto, st.integers(1, 99), shapes)
    | st.builds(helper.make_sparse_tensor_type_proto, st.just(1), shapes),
    lambda inner: (
        inner.map(helper.make_sequence_type_proto)
        | inner.map(helper.make_optional_type_proto)
        | st.builds(helper.make_map_type_proto, st.just(7), inner)
    ),
    max_leaves=3,
)
values = st.lists(st.builds(helper.make_value_info, names, types), max_size=2)


def nodes(subgraphs):
    single = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, width=32), st.binary(max_size=3)]
    single += [tensors, sparse_tensors, types, *subgraphs]
    settings = st.one_of(*single, *(st.lists(each, min_size=1, max_size=2) for each in single))
    return st.lists(
        st.builds(
            lambda op, ins, outs, name, domain, attrs: helper.make_node(op, ins, outs, name, None, domain, **attrs),
            names,
            *[st.lists(names, max_size=2)] * 2,
            names,
            st.sampled_from(["", "vendor"]),
            st.dictionaries(st.sampled_from("xyz"), settings, max_size=2),
        ),
        max_size=3,
    )


def graphs(*subgraphs):
    lists = st.lists(tensors, max_size=2), st.none(), values, st.lists(sparse_tensors, max_size=1)
    return st.builds(helper.make_graph, nodes(subgraphs), names, values, values, *lists)


functions = st.builds(
    helper.make_function, *[names.filter(bool)] * 2, st.just(["a"]), st.just(["b"]), nodes([]), st.just([])
)
models = st.builds(
    helper.make_model,
    graphs(graphs()),
    functions=st.lists(functions, max_size=1),
    producer_name=names,
    doc_string=names,
)
UNKNOWN_FIELDS = [
    b"\xf8\x06\x96\x01",
    b"\xf9\x0612345678",
    b"\xfa\x06\x02hi",
    b"\xfd\x061234",
    b"\xfb\x06\x0a\x00\xfc\x06",
]


def scrambled(message, rng):
    """The same message in another valid encoding: fields shuffled, split, repeated, and mixed with unknown ones."""
    runs = [[rng.choice(UNKNOWN_FIELDS)]]
    for field, value in message.ListFields():
        if field.message_type:
            items = value if field.is_repeated else [value]
            bodies = [scrambled(item, rng) for item in items]
            if not field.is_repeated and rng.random() < 0.3:
                half = rng.randrange(len(bodies[0]) + 1)
                bodies = [bodies[0][:half], bodies[0][half:]]
            runs.append([wire.header(field.number, len(body)) + body for body in map(b"".join, bodies)])
        elif field.is_repeated:
            half = rng.randrange(len(value) + 1)
            runs.append(
                [type(message)(**{field.name: part}).SerializeToString() for part in (value[:half], value[half:])]
            )
        else:
            stale = [wire.header(9, 2000) + bytes(2000)] if field.name == "raw_data" and rng.random() < 0.3 else []
            runs.append([*stale, type(message)(**{field.name: value}).SerializeToString()])
    pieces = []
    while runs := [run for run in runs if run]:
        pieces.append(rng.choice(runs).pop(0))
    return pieces


@given(models, st.integers(0, 2**32))
def test_any_model_in_any_encoding(tmp_path_factory, model, seed):
    path = tmp_path_factory.mktemp("generated") / "model.onnx"
    path.write_bytes(model.SerializeToString())
    same_model(path)
    path.write_bytes(b"".join(scrambled(model, random.Random(seed))))
    theirs = onnx.load(path)
    theirs.DiscardUnknownFields()
    same_model(path, theirs)


@pytest.mark.parametrize("raw", [True, False])
def test_payloads_stay_on_disk_wherever_they_are(save, raw):
    def big():
        return make_tensor(TensorProto.FLOAT, 50_000, raw)

    sparse = helper.make_sparse_tensor(big(), make_tensor(TensorProto.INT64, 50_000, raw), [10**6])
    constant = helper.make_node("Constant", [], ["c"], value=big())
    branch = helper.make_graph([constant], "branch", [], [], [big()])
    graph = helper.make_graph([helper.make_node("If", [], [], then_branch=branch)], "g", [], [], [big()])
    graph.sparse_initializer.append(sparse)
    function = helper.make_function("local", "f", [], ["c"], [constant], [])
    skeleton = Skeleton(load(save(helper.make_model(graph, functions=[function]))))
    proto = skeleton.proto()
    assert proto.ByteSize() < 1000
    assert [skeleton.is_cut(each) for each in iter_tensor_protos(proto)] == [True] * 6
    assert skeleton.tensor(proto.graph.initializer[0]).numpy().tolist() == numpy_helper.to_array(big()).tolist()


@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_text_forms_by_content(tmp_path, form, encoding):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17], producer_name: "größe">'
        "g (float[N,2] x) => (float[N,2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    )
    text = onnx.serialization.registry.get(form).serialize_proto(model).decode()
    path = tmp_path / "MODEL.BIN"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    same_model(path, model)


def test_a_text_form_with_a_newer_field_opens(tmp_path):
    path = tmp_path / "model.json"
    path.write_text('{"irVersion": 8, "novelty": 1, "opsetImport": [{"version": 17}], "graph": {"name": "g"}}')
    (warning,) = load(path).warnings
    assert "novelty" in warning


def test_kinds_of_dims(save):
    inputs = [
        helper.make_tensor_value_info(str(index), 1, shape)
        for index, shape in enumerate([None, [], [0, -1, "?", "", None, "N"]])
    ]
    model = load(save(helper.make_model(helper.make_graph([], "g", inputs, []))))
    assert [value.type.shape for value in model.graph.inputs] == [None, (), (0, None, None, None, None, "N")]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_read_dense(save, indices):
    model = holding()
    parts = numpy_helper.from_array(np.float32([7, 8]), "s"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    (tensor,) = load(save(model)).graph.initializers
    assert tensor.numpy().tolist() == [[0, 7, 0], [0, 0, 8]]
    assert [chunk.tolist() for chunk in tensor.iter_chunks(4)] == [[0, 7, 0, 0], [0, 8]]


def test_names_that_are_not_utf8(save):
    path = save("g (float[1] xx) => (float[1] y) { y = Relu(xx) }")
    path.write_bytes(path.read_bytes().replace(b"xx", b"x\xff"))
    graph = load(path).graph
    assert graph.nodes[0].inputs == (graph.inputs[0].name,) == ("x\\xff",)


def test_a_producer_that_spells_the_ort_identifier(save):
    model = holding()
    model.producer_name = "ORTModule"
    path = save(model)
    assert path.read_bytes()[4:8] == b"ORTM"
    assert load(path).format == "onnx"


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("g (float[1] x) => (float[1] y) { y = Relu(t) t = Relu(x) }", "a later node produces"),
        ("g (float[1] x) => (float[1] y) { y = Relu(t) }", "nothing produces"),
        ("g (float[1] x) => (float[1] y) { y = Relu(x) y = Abs(x) }", "defined twice"),
        ("g (float[1] x) => (float[1] y) { y = vendor.Op(x) }", "does not import"),
        ("g (float[1] x) => (float[1] y) { y = Novel(x) }", "opset 21 has no operator 'Novel'"),
        ("g (float[1] x) => (float[1] y) { y = Swish(x) }", "opset 21 has no operator 'Swish'"),
        ("g (float[] x) => (float[1] y) { y = Relu(x) }", "has no shape"),
    ],
)
def test_what_the_checker_rejects_opens_with_a_warning(save, graph, words):
    path = save(graph)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(path)
    (warning,) = load(path).warnings
    assert words in warning


def test_the_operator_table_is_current():
    assert json.loads(bundled.read_text("onnx-operators.json")) == operator_table()


def test_a_newer_model_opens_with_a_warning(save):
    model = load(save('<ir_version: 99, opset_import: ["" : 98]> g (float[1] x) => (float[1] y) { y = Novel(x) }'))
    (warning,) = model.warnings
    assert "IR 99, opset 98" in warning
