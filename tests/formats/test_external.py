import os

import pytest
from onnx import TensorProto, helper

from onnxtools import WeightsError, load

WEIGHTS = bytes([9, 9, 1, 2, 3, 4])


def model_of(location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, "offset": 2, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return helper.make_model(helper.make_graph([], "g", [], [], [tensor]))


def weights(model):
    return model.graph.initializers[0].numpy().tolist()


@pytest.mark.parametrize("entries", [{}, {"length": 4}])
def test_locations_are_relative_to_the_model(save, tmp_path, monkeypatch, entries):
    (tmp_path / "größe").mkdir()
    (tmp_path / "größe" / "w.data").write_bytes(WEIGHTS + b"more")
    save(model_of("größe/w.data", **entries))
    monkeypatch.chdir(tmp_path.parent)
    model = load(f"{tmp_path.name}/model.onnx")
    monkeypatch.chdir(tmp_path / "größe")
    assert (weights(model), model.warnings) == ([1, 2, 3, 4], ())
    assert [(file.status, file.nbytes) for file in model.external_files] == [("ok", 6)]


@pytest.mark.parametrize(("content", "status"), [(None, "missing"), (WEIGHTS[:5], "short")])
def test_absent_bytes_are_a_warning_until_they_are_needed(save, tmp_path, content, status):
    if content:
        (tmp_path / "w.data").write_bytes(content)
    model = load(save(model_of("w.data")))
    assert model.external_files[0].status == status
    assert status in model.warnings[0]
    with pytest.raises(WeightsError, match=status):
        weights(model)


@pytest.mark.parametrize("location", ["../w.data", "sub/../../w.data", "..\\w.data", "ABSOLUTE", "link", "C:\\w", ""])
def test_locations_outside_the_folder_are_refused(save, tmp_path, location):
    (tmp_path / "w.data").write_bytes(WEIGHTS)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link").symlink_to("../w.data")
    model = load(save(model_of(location.replace("ABSOLUTE", str(tmp_path / "w.data"))), "inner/model.onnx"))
    with pytest.raises(WeightsError, match="refused"):
        weights(model)


@pytest.mark.parametrize(("store", "status"), [("repo/blobs", "ok"), ("blobs/ab", "ok"), ("elsewhere", "refused")])
def test_a_hugging_face_cache(save, tmp_path, store, status):
    snapshot = tmp_path / "repo/snapshots/1/onnx"
    for folder in (snapshot, tmp_path / "repo/blobs", tmp_path / store):
        folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / store / "real").write_bytes(WEIGHTS)
    (tmp_path / "repo/blobs/data").symlink_to(tmp_path / store / "real")
    save(model_of("w.data"), "repo/blobs/model")
    (snapshot / "model.onnx").symlink_to("../../../blobs/model")
    (snapshot / "w.data").symlink_to("../../../blobs/data")
    assert load(snapshot / "model.onnx").external_files[0].status == status


def test_a_pipe_is_no_weight_file(save, tmp_path):
    os.mkfifo(tmp_path / "w.data")
    assert load(save(model_of("w.data"))).external_files[0].status == "missing"


def test_a_file_that_changed_since_loading_is_not_read(save, tmp_path):
    (tmp_path / "w.data").write_bytes(WEIGHTS)
    model = load(save(model_of("w.data")))
    (tmp_path / "w.data").write_bytes(WEIGHTS * 2)
    with pytest.raises(WeightsError, match="changed"):
        weights(model)
