import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxtools
from onnxtools.formats import limits

SAMPLES = Path(__file__).parents[1] / "samples" / "ort"
WEIGHT = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
X = np.ones((1, 32), np.float32)


def layer():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def weight_of(path):
    return numpy_helper.to_array(onnx.load(path).graph.initializer[0])


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
@pytest.mark.parametrize("external", [False, True])
def test_onnx_reads_each_text_form_by_its_extension(save, tmp_path, suffix, external):
    text = onnxtools.convert(save(layer()), tmp_path / f"text{suffix}", external_data=external)
    assert "MatMul" in text.path.read_text("utf-8")
    assert (text.data_path is not None) == external
    np.testing.assert_array_equal(weight_of(text.path), WEIGHT)
    back = onnxtools.convert(text.path, tmp_path / "back.onnx")
    np.testing.assert_array_equal(weight_of(back.path), WEIGHT)


@pytest.mark.parametrize("kind", ["sparse", "int4"])
def test_onnx_text_is_refused_where_it_would_lose_a_tensor(save, tmp_path, kind):
    model = layer()
    if kind == "sparse":
        parts = numpy_helper.from_array(np.ones(1, "f"), "w"), numpy_helper.from_array(np.array([3]), "at")
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [32, 32]))
        del model.graph.initializer[:]
    else:
        model.graph.initializer.append(helper.make_tensor("q", onnx.TensorProto.INT4, [2], b"\x21", raw=True))
    with pytest.raises(onnxtools.OnnxToolsError, match="can't hold all"):
        onnxtools.convert(save(model), tmp_path / "out.onnxtxt")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("limit", [1000, 5000])
def test_text_that_could_not_be_read_back_is_refused(save, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", limit)
    with pytest.raises(onnxtools.OnnxToolsError, match="--external-data"):
        onnxtools.convert(save(layer()), tmp_path / "out.textproto")


def test_weights_move_out_and_back_in(run, save, tmp_path):
    outside, inside = tmp_path / "outside.onnx", tmp_path / "inside.onnx"
    assert "in outside.onnx.data" in run("convert", save(layer()), "--external-data", "-o", outside).out
    assert (tmp_path / "outside.onnx.data").read_bytes() == WEIGHT.tobytes()
    assert run("convert", outside, "--inline-data", "-o", inside).status == 0
    assert not (tmp_path / "inside.onnx.data").exists()
    np.testing.assert_array_equal(weight_of(inside), WEIGHT)


def test_every_large_weight_of_a_text_model_moves_out(tmp_path):
    model = layer()
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "second"))
    onnx.save(model, tmp_path / "model.json")
    result = onnxtools.convert(tmp_path / "model.json", tmp_path / "out.onnx", external_data=True)
    assert result.data_path.stat().st_size == 2 * WEIGHT.nbytes


def test_one_file_past_two_gibibytes_is_refused(run, save, tmp_path):
    model = layer()
    huge = model.graph.initializer.add(name="huge", data_type=1, dims=[1 << 29], data_location=1)
    huge.external_data.add(key="location", value="huge.data")
    with open(tmp_path / "huge.data", "wb") as file:
        file.truncate(1 << 31)
    for options in (["--inline-data", "-o", tmp_path / "out.onnx"], ["-o", tmp_path / "out.ort"]):
        outcome = run("convert", save(model), *options)
        assert outcome.status == 2 and "under 2 GiB" in outcome.err


def test_an_ort_file_holds_external_weights_itself(save, tmp_path, outputs_of):
    outside = onnxtools.convert(save(layer()), tmp_path / "outside.onnx", external_data=True)
    result = onnxtools.convert(outside.path, tmp_path / "out.ort")
    outside.data_path.unlink()
    assert result.path.read_bytes()[4:8] == b"ORTM"
    assert result.verification.status == "passed"
    np.testing.assert_allclose(outputs_of(result.path, x=X)[0], X @ WEIGHT, atol=1e-5)
    with pytest.raises(onnxtools.OnnxToolsError, match="holds its weights itself"):
        onnxtools.convert(save(layer()), tmp_path / "other.ort", external_data=True)


def test_an_ort_file_converts_back_and_takes_edits_without_onnxruntime(save, tmp_path, monkeypatch):
    packed = onnxtools.convert(save(layer()), tmp_path / "model.ort", verify=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = onnxtools.convert(packed.path, output_dir=tmp_path, batch=3)
    assert result.verification.status == "not_verified"
    assert onnxtools.load(result.path).graph.outputs[0].type.shape == (3, 32)
    np.testing.assert_array_equal(weight_of(result.path), WEIGHT)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("control_flow.*.ort")), ids=lambda path: path.name)
def test_subgraphs_of_every_format_version_come_back_valid(tmp_path, path):
    result = onnxtools.convert(path, output_dir=tmp_path)
    assert result.path.name == f"{path.stem}.converted.onnx"
    assert result.verification.status == "passed" and not result.warnings
    onnx.checker.check_model(result.path, full_check=True)
    assert [opset.domain for opset in onnx.load(result.path).opset_import] == [""]


def test_the_runtimes_own_operators_are_named(tmp_path):
    result = onnxtools.convert(SAMPLES / "conv.ort1.32.0.ort", tmp_path / "out.onnx")
    assert result.warnings == ("it holds operators that only ONNX Runtime knows: com.microsoft.FusedConv",)
    assert result.verification.status == "passed"


def test_a_sparse_weight_comes_back_from_ort_format_as_valid_onnx(save, tmp_path, outputs_of):
    model = onnx.load(save("g (float[3] x) => (float[3] y) { y = Mul(x, w) }"))
    parts = onnx.numpy_helper.from_array(np.float32([5]), "w"), onnx.numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3]))
    back = onnxtools.convert(onnxtools.convert(save(model), tmp_path / "m.ort").path, tmp_path / "back.onnx").path
    onnx.checker.check_model(back)
    assert outputs_of(back, x=np.ones(3, np.float32))[0].tolist() == [0, 5, 0]
