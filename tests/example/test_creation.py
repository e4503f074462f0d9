import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from onnxtools.errors import OnnxToolsError
from onnxtools.example.creation import create
from onnxtools.versions.runtime_releases import runtime_releases

NEWEST = onnx.defs.onnx_opset_version()
RUNTIME = [each for each in runtime_releases() if onnxruntime.__version__.startswith(f"{each.release}.")]
NEWEST_IN_RUNTIME = (RUNTIME or runtime_releases())[-1].max_opset


def assert_runs_as_expected(created):
    image, scores = (onnx.load_tensor(created.test_data / f"{stem}_0.pb") for stem in ("input", "output"))
    session = onnxruntime.InferenceSession(created.path)
    (found,) = session.run([scores.name], {image.name: numpy_helper.to_array(image)})
    assert found.shape == (1, 10, 1, 1) and np.ptp(found) > 0.1
    np.testing.assert_allclose(found, numpy_helper.to_array(scores), atol=1e-5)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("opset", range(1, NEWEST + 1))
def test_every_opset_is_valid_with_its_lowest_ir_version(tmp_path, opset):
    created = create(tmp_path / "model.json", opset, test_data=tmp_path)
    model = onnx.load_from_string(created.path.read_bytes())
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]
    assert model.ir_version == next(row[1] for row in onnx.helper.VERSION_TABLE if row[2] >= opset)
    operators = [node.op_type for node in model.graph.node]
    assert operators == ["Conv", "BatchNormalization", "Relu", "GlobalAveragePool", "Conv"]
    if 7 <= opset <= NEWEST_IN_RUNTIME:
        assert_runs_as_expected(created)


@pytest.mark.parametrize("opset", [7, 21])
def test_external_data(tmp_path, opset):
    created = create(tmp_path / "m ö.onnx", opset, seed=3, external_data=True, test_data=tmp_path / "test_data_set_0")
    stored = onnx.load(created.path, load_external_data=False)
    assert not any(tensor.raw_data for tensor in stored.graph.initializer)
    assert (created.data_file, created.test_data) == (tmp_path / "m ö.onnx.data", tmp_path / "test_data_set_0")
    onnx.checker.check_model(created.path, full_check=True)
    assert_runs_as_expected(created)


@pytest.mark.parametrize("opset", [7, 21, NEWEST_IN_RUNTIME])
def test_ort_format_runs_and_is_repeatable(tmp_path, opset):
    created = create(tmp_path / "model.ORT", opset, test_data=tmp_path)
    data = created.path.read_bytes()
    assert data[4:8] == b"ORTM"
    assert_runs_as_expected(created)
    assert {create(created.path, opset).path.read_bytes() for _ in range(6)} == {data}


def test_only_the_arguments_choose_the_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", -1)):
        create(tmp_path / name / "m.onnx", 17, seed=seed, external_data=True, test_data=tmp_path / name)
    first, again, other = (contents(tmp_path / name) for name in "abc")
    assert len(first) == 4 and first == again
    assert [name for name in first if first[name] == other[name]] == ["m.onnx"]


def test_ir_version(tmp_path):
    model = onnx.load(create(tmp_path / "m.onnx", 7, ir_version=9).path)
    assert (model.ir_version, [each.name for each in model.graph.input]) == (9, ["X"])


@pytest.mark.parametrize(
    ("name", "opset", "options", "message"),
    [
        ("m.onnx", 0, {}, f"1 to {NEWEST}"),
        ("m.onnx", NEWEST + 1, {}, f"1 to {NEWEST}"),
        ("m.onnx", 21, {"ir_version": 9}, f"10 to {onnx.IR_VERSION}"),
        ("m.onnx", 21, {"ir_version": onnx.IR_VERSION + 1}, f"10 to {onnx.IR_VERSION}"),
        ("m.ort", 21, {"external_data": True}, "--external-data"),
        ("m.ort", 6, {}, "can't load opset 6"),
        (".", 21, {"force": True}, "is a folder"),
        ("new/", 21, {}, "is a folder"),
        ("m.onnx", 21, {"test_data": "m.onnx"}, "also needed"),
        ("test_data_set_0/input_0.pb", 21, {"test_data": "."}, "also needed"),
    ],
)
def test_refusals_write_nothing(tmp_path, monkeypatch, name, opset, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OnnxToolsError, match=message):
        create(name, opset, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"])
def test_replaces_only_its_own_unchanged_files(tmp_path, name):
    options = {"external_data": True, "test_data": tmp_path}
    create(tmp_path / "m.onnx", 13, **options)
    create(tmp_path / "m.onnx", 14, seed=1, **options)
    changed = bytearray((tmp_path / name).read_bytes())
    changed[len(changed) // 3] ^= 1
    for foreign in (changed, b"notes", b""):
        (tmp_path / name).write_bytes(foreign)
        before = contents(tmp_path)
        with pytest.raises(OnnxToolsError, match=f"{name} exists.*--force"):
            create(tmp_path / "m.onnx", 15, seed=2, **options)
        assert contents(tmp_path) == before
    assert_runs_as_expected(create(tmp_path / "m.onnx", 15, seed=2, force=True, **options))


def test_a_link_is_not_its_own_file(tmp_path):
    (tmp_path / "link.onnx").symlink_to(create(tmp_path / "m.onnx", 13).path)
    with pytest.raises(OnnxToolsError, match="--force"):
        create(tmp_path / "link.onnx", 13)


def test_a_failure_with_the_test_data_leaves_no_model(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(OnnxToolsError, match="can't write"):
        create(tmp_path / "m.onnx", 13, test_data=tmp_path / "file")
    assert list(contents(tmp_path)) == ["file"]


def test_only_ort_format_needs_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    create(tmp_path / "m.onnx", 21, external_data=True, test_data=tmp_path)
    with pytest.raises(OnnxToolsError, match="pip install onnxruntime"):
        create(tmp_path / "m.ort", 21)
    assert len(contents(tmp_path)) == 4


def test_command(run, tmp_path):
    path = tmp_path / "model.pnnx"
    outcome = run("create", path, 11)
    assert outcome.status == 0
    assert outcome.out.splitlines() == [
        f"onnx library version {onnx.__version__}",
        f"Saved new ONNX file to {path} with target general opset version 11",
    ]
    assert run("create", path, -1).status == 2
