"""A model is taken as people hold it, and stays the model that was loaded."""

import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxtools

ORT = Path(__file__).parents[1] / "samples" / "ort" / "conv.ort1.32.0.ort"
HOLDERS = {
    "bytes": Path.read_bytes,
    "view": lambda path: memoryview(path.read_bytes()),
    "BytesIO": lambda path: io.BytesIO(path.read_bytes()),
    "gzip": lambda path: gzip.open(io.BytesIO(gzip.compress(path.read_bytes()))),  # noqa: SIM115
    "ModelProto": onnx.load,
}


@pytest.fixture
def path(tmp_path):
    return onnxtools.create(tmp_path / "model.onnx", 17).path


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_model_in_memory_is_the_same_as_its_file(holder, path):
    model = pickle.loads(pickle.dumps(onnxtools.load(HOLDERS[holder](path))))
    result = onnxtools.diff(model, path, run=True)
    assert (result.identical, result.verification.status) == (True, "passed")


def test_an_ort_model_runs_from_memory():
    assert onnxtools.diff(ORT.read_bytes(), ORT, run=True).verification.status == "passed"


def test_an_open_file_finds_its_weights_and_is_not_written_over(tmp_path):
    path = onnxtools.create(tmp_path / "model.onnx", 17, external_data=True).path
    with open(path, "rb") as file:
        model = onnxtools.load(file)
    assert [each.status for each in model.external_files] == ["ok"]
    with pytest.raises(onnxtools.OnnxToolsError, match="is the input"):
        onnxtools.edit_model(model, shape=True, output=path)


def test_inputs_are_taken_from_memory_too(path):
    np.savez(archive := io.BytesIO(), X=np.ones((7, 3, 32, 32), "f"))
    assert onnxtools.diff(path, path, run=True, inputs=archive.getvalue()).verification.runs == ({"X": (7, 3, 32, 32)},)


def test_what_is_no_model_is_named(path):
    closed, spent = io.BytesIO(), io.BytesIO(path.read_bytes())
    closed.close()
    spent.read()
    cases = [(closed, "closed"), (spent, "seek"), (io.StringIO("x"), "'rb'"), (onnx.GraphProto(), "GraphProto")]
    for given, cause in [*cases, ("a\0b", "null")]:
        with pytest.raises(onnxtools.LoadError, match=cause):
            onnxtools.describe(given)


@pytest.mark.parametrize("suffix", ["", ".data"])
def test_a_replaced_file_is_not_run_in_place_of_the_loaded_model(suffix, tmp_path):
    one, other = (onnxtools.create(tmp_path / f"{n}" / "m.onnx", 17, seed=n, external_data=True).path for n in (0, 1))
    model = onnxtools.load(one)
    stamp = os.stat(f"{one}{suffix}")
    os.unlink(os.link(f"{one}{suffix}", tmp_path / "keeps the inode in use") or f"{one}{suffix}")
    Path(f"{one}{suffix}").write_bytes(Path(f"{other}{suffix}").read_bytes())
    os.utime(f"{one}{suffix}", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    verification = onnxtools.diff(model, other, weights=False, run=True).verification
    assert verification.status == "not_verified"
    assert "changed after" in verification.reason
