"""The ORT reader against the bindings in the onnxruntime wheel, field by field."""

import importlib
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest

from onnxtools import LoadError, load

importlib.import_module("onnxruntime.tools.ort_format_model")  # Puts the bindings on the path.
fbs = importlib.import_module("ort_flatbuffers_py.fbs")

FOLDER = Path(__file__).parents[1] / "samples" / "ort"


def items(table, field):
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def text(stored):
    return (stored or b"").decode()


def texts(table, field):
    return tuple(map(text, items(table, field)))


def same_type(ours, info):
    if info is None:
        assert ours is None
        return
    kind, table = {
        1: ("tensor", fbs.TensorTypeAndShape.TensorTypeAndShape()),
        2: ("sequence", fbs.SequenceType.SequenceType()),
        3: ("map", fbs.MapType.MapType()),
    }[info.ValueType()]
    table.Init(info.Value().Bytes, info.Value().Pos)
    assert ours.kind == kind
    if kind == "tensor":
        dims = table.Shape() and [dim.Value() for dim in items(table.Shape(), "Dim")]
        shape = dims and [[None, dim.DimValue(), text(dim.DimParam())][dim.DimType()] for dim in dims]
        assert (ours.dtype.number, ours.shape) == (table.ElemType(), None if shape is None else tuple(shape))
    elif kind == "map":
        assert ours.dtype.number == table.KeyType()
        same_type(ours.element, table.ValueType())
    else:
        same_type(ours.element, table.ElemType())


def same_tensor(ours, theirs):
    assert (ours.name, ours.dtype.number) == (text(theirs.Name()), theirs.DataType())
    assert list(ours.shape) == items(theirs, "Dims")
    if ours.dtype.kind == "string":
        assert list(ours.iter_bytes()) == items(theirs, "StringData")
    else:
        assert b"".join(ours.iter_bytes()) == bytes(items(theirs, "RawData"))


def same_attribute(ours, theirs):
    assert ours.name == text(theirs.Name())
    assert getattr(fbs.AttributeType.AttributeType, ours.kind.upper()) == theirs.Type()
    if ours.kind == "graph":
        same_graph(ours.value, theirs.G())
    elif ours.kind == "tensor":
        same_tensor(ours.value, theirs.T())
    elif ours.kind.endswith("s"):
        assert list(ours.value) == items(theirs, ours.kind.title())
    else:
        assert ours.value == getattr(theirs, ours.kind[0].upper())()


def same_graph(ours, theirs):
    assert tuple(value.name for value in ours.declared_inputs) == texts(theirs, "Inputs")
    assert tuple(value.name for value in ours.outputs) == texts(theirs, "Outputs")
    for value, arg in zip(ours.value_info, items(theirs, "NodeArgs"), strict=True):
        assert value.name == text(arg.Name())
        same_type(value.type, arg.Type())
    dense = [tensor for tensor in ours.initializers if not tensor.sparse]
    for pair in zip(dense, items(theirs, "Initializers"), strict=True):
        same_tensor(*pair)
    for tensor, sparse in zip(ours.initializers[len(dense) :], items(theirs, "SparseInitializers"), strict=True):
        assert list(tensor.shape) == items(sparse, "Dims")
        same_tensor(tensor.sparse[0], sparse.Values())
        same_tensor(tensor.sparse[1], sparse.Indices())
    for node, other in zip(ours.nodes, items(theirs, "Nodes"), strict=True):
        assert (node.name, node.op_type, node.domain) == (
            text(other.Name()),
            text(other.OpType()),
            text(other.Domain()),
        )
        assert (node.inputs, node.outputs) == (texts(other, "Inputs"), texts(other, "Outputs"))
        assert (node.ort.index, node.ort.since_version) == (other.Index(), other.SinceVersion())
        assert node.ort.execution_provider == text(other.ExecutionProviderType())
        for pair in zip(node.attributes.values(), items(other, "Attributes"), strict=True):
            same_attribute(*pair)
    saved = [
        (
            text(entry.OptimizerName()),
            text(record.ActionId()),
            tuple(index for index in items(record.NodesToOptimizeIndices(), "NodeIndices") if index != 2**32 - 1),
            texts(record, "ProducedOpIds"),
        )
        for entry in (items(theirs.RuntimeOptimizations(), "Records") if theirs.RuntimeOptimizations() else [])
        for record in items(entry, "RuntimeOptimizationRecords")
    ]
    assert [(o.optimizer, o.action, o.node_indices, o.produces) for o in ours.runtime_optimizations] == saved


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ort")), ids=lambda path: path.name)
def test_every_field(path):
    session = fbs.InferenceSession.InferenceSession.GetRootAs(path.read_bytes())
    ours, theirs = load(path), session.Model()
    assert (ours.format, ours.warnings, ours.ort_format_version) == ("ort", (), text(session.OrtVersion()))
    assert (ours.ir_version, ours.model_version) == (theirs.IrVersion(), theirs.ModelVersion() % (2**63 - 1))
    assert (ours.producer_name, ours.producer_version) == (text(theirs.ProducerName()), text(theirs.ProducerVersion()))
    assert (ours.domain, ours.doc_string) == (text(theirs.Domain()), text(theirs.DocString()))
    assert list(ours.opset_import) == [(text(each.Domain()), each.Version()) for each in items(theirs, "OpsetImport")]
    assert ours.metadata == {text(each.Key()): text(each.Value()) for each in items(theirs, "MetadataProps")}
    same_graph(ours.graph, theirs.Graph())


def test_the_samples_cover_every_format():
    assert {load(path).ort_format_version for path in FOLDER.glob("*.ort")} == set("123456")


def test_narrow_sparse_indices_give_the_source_weights():
    (source,) = onnx.load(FOLDER / "edge.onnx").graph.sparse_initializer
    want = np.zeros(6, np.float32)
    want[onnx.numpy_helper.to_array(source.indices)] = onnx.numpy_helper.to_array(source.values)
    assert load(FOLDER / "edge.ort1.32.0.ort").graph.initializers[-1].numpy().ravel().tolist() == want.tolist()


def nested(levels, copies):
    """Each graph has `copies` offsets to one node, which holds the next graph."""
    builder = flatbuffers.Builder()

    def table(*slots, kind=None):
        builder.StartObject(13)
        for slot, offset in slots:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        if kind:
            builder.PrependInt32Slot(2, kind, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in offsets:
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    names = vector([builder.CreateString("x")] * copies)
    graph = table((2, vector([table((8, names))] * copies)))
    for _ in range(levels):
        node = table((10, vector([table((7, graph), kind=5)])))
        graph = table((2, vector([node] * copies)))
    builder.Finish(table((1, table((7, graph)))), b"ORTM")
    return builder.Output()


@pytest.mark.parametrize(
    ("levels", "copies", "words"), [(30, 2, "offsets loop"), (0, 5000, "offsets loop"), (2000, 1, "nesting")]
)
def test_offsets_that_repeat_or_nest_are_refused(tmp_path, levels, copies, words):
    path = tmp_path / "model.ort"
    path.write_bytes(nested(levels, copies))
    with pytest.raises(LoadError, match=words):
        load(path)


def test_an_unknown_format_version_is_a_warning(tmp_path):
    path = tmp_path / "model.ort"
    path.write_bytes((FOLDER / "conv.ort1.32.0.ort").read_bytes().replace(b"\x01\0\0\x006\0", b"\x01\0\0\x009\0"))
    assert "ORT format version '9'" in load(path).warnings[0]
