"""Files that are not models, and models past a limit."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtools import LoadError, WeightsError, load
from onnxtools.formats import limits, wire

SAMPLES = Path(__file__).parents[1] / "samples"
PLAIN = (SAMPLES / "compat" / "plain.onnx").read_bytes()


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, PLAIN)
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("graph.onnx"))
    return buffer.getvalue()


NOT_MODELS = [
    ("empty", b""),
    ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
    ("HTML", b"\n<!DOCTYPE html><html><body>Sign in</body></html>"),
    ("HTML", "<html lang=en>".encode("utf-16")),
    ("gzip", gzip.compress(PLAIN, mtime=0)),
    ("zip archive", zipped("model.onnx")),
    ("tar archive", tarred()),
    ("PyTorch", zipped("archive/data.pkl")),
    ("PyTorch", pickle.dumps(0x1950A86A20F9469CFC6C, 2)),
    ("safetensors", struct.pack("<Q", 8) + b'{"w":{}}'),
    ("GGUF", b"GGUF\x03\0\0\0"),
    ("TFLite", b"\x1c\0\0\0TFL3" + bytes(40)),
    ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(40)),
    ("training checkpoint", b"\x10\0\0\0ODTC" + bytes(40)),
    ("TensorProto", numpy_helper.from_array(np.ones((2, 300), "f"), "x").SerializeToString()),
    ("TensorProto", helper.make_tensor("x", TensorProto.INT64, [2], [1, 2]).SerializeToString()),
    ("TensorProto", numpy_helper.from_array(np.float32(1)).SerializeToString()),
    ("TensorProto", b"\x0a\x02\x01\x01\x10\x02\x4a\x01\x07"),  # With packed dims, as proto3 writers have them.
    ("not an ONNX or ORT model", b"\x0a" * 200 + b"\xff" * 9),  # A pattern that backtracks takes years on this.
    ("zeros", bytes(5000)),
    ("text that starts 'Entry not found'", b"Entry not found"),
    ("text that starts", b'{"architectures": ["BertModel"]}'),
    ("not an ONNX or ORT model", np.random.default_rng(0).bytes(5000)),
    ("truncated", (SAMPLES / "ort" / "conv.ort1.32.0.ort").read_bytes()[:3000]),
    ("truncated", b'{"irVersion": "8", "graph": {"name": "g"'),
    ("not valid ONNX text", b"<ir_version: 8> g () => () { y = }"),
    ("not valid protobuf text", b"ir_version: 8 graph { name: 3 }"),
]


@pytest.mark.parametrize(("words", "content"), NOT_MODELS, ids=[words for words, _ in NOT_MODELS])
def test_a_wrong_file_is_named(run, tmp_path, monkeypatch, words, content):
    monkeypatch.chdir(tmp_path)
    Path("file").write_bytes(content)
    outcome = run("describe", "file")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert words in outcome.err


def test_a_folder_points_at_the_model_inside():
    with pytest.raises(LoadError, match=r"is a folder.*plain\.onnx"):
        load(SAMPLES / "compat")


def test_a_missing_file(tmp_path):
    with pytest.raises(LoadError, match="No such file"):
        load(tmp_path / "absent")


def test_every_truncation_is_called_one(tmp_path):
    path = tmp_path / "file"
    for length in range(1, len(PLAIN)):
        path.write_bytes(PLAIN[:length])
        with pytest.raises(LoadError, match="is truncated"):
            load(path)


def with_graph(graph):
    return b"\x08\x08" + wire.header(7, len(graph)) + graph + b"\x42\x02\x10\x11"


def nested_graphs(levels):
    graph = b""
    for _ in range(levels):
        for field in (6, 5, 1):
            graph = wire.header(field, len(graph)) + graph
    return with_graph(graph)


def with_dims(*dims):
    tensor = TensorProto(name="w", data_type=1, dims=dims).SerializeToString()
    return with_graph(wire.header(5, len(tensor)) + tensor)


PAST_LIMITS = [
    ("nesting", nested_graphs(40)),
    ("nesting", nested_graphs(3000)),
    ("nesting", b"<ir_version: 8> g (" + b"seq(" * 100_000),
    ("overflow", with_dims(2**40, 2**40)),
    ("negative", with_dims(-2, -3)),
    ("rank", with_dims(*[1] * 2000)),
    ("truncated", b"\x08\x08" + wire.header(7, 2**62)),
    ("longer than the message", with_graph(wire.header(5, 2**40) + bytes(2000))),
]


@pytest.mark.parametrize(("words", "content"), PAST_LIMITS, ids=[words for words, _ in PAST_LIMITS])
def test_limits(tmp_path, words, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(LoadError, match=f": .*{words}"):
        load(tmp_path / "file")


def test_the_deepest_allowed_nesting_opens(tmp_path):
    (tmp_path / "file").write_bytes(nested_graphs(limits.MAX_GRAPH_DEPTH))
    assert len(list(load(tmp_path / "file").iter_graphs())) == limits.MAX_GRAPH_DEPTH + 1


@pytest.mark.parametrize(("limit", "content"), [("MAX_TEXT_BYTES", b"ir_version: 8 graph {}"), ("MAX_FIELDS", PLAIN)])
def test_size_limits(tmp_path, monkeypatch, limit, content):
    monkeypatch.setattr(limits, limit, 3)
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(LoadError, match="past the limit of 3"):
        load(tmp_path / "file")


def test_a_shape_that_claims_more_than_is_stored_allocates_nothing(tmp_path):
    (tmp_path / "file").write_bytes(with_dims(2**30, 2**30))
    with pytest.raises(WeightsError, match="holds 0 bytes"):
        load(tmp_path / "file").graph.initializers[0].numpy()
