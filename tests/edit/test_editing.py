import json
import sys

import numpy as np
import onnx
import pytest

from onnxtools.formats.loader import load

PADDED = """g (float[N,2,3] x) => (float[N,6] y) <int64[1] rest = {-1}, float two = {2}> {
    n = Shape<end=1>(x)  t = Concat<axis=0>(n, rest)  r = Reshape(x, t)  same = Identity(r)
    four = Mul(two, two)  [scale] y = Mul(same, four) }"""


def test_the_edits_combine_and_the_tables_describe_the_result(save, run, tmp_path, outputs_of):
    model = onnx.load(save(PADDED))
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", "about", "graph"
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    model.graph.node[-1].metadata_props.add(key="module", value="head")
    path = save(model)

    outcome = run("analyze", path, "--shape", "--simplify", "--batch", 3, "--output-dir", tmp_path, "--json")

    report = json.loads(outcome.out)
    edit, saved = report["edit"], tmp_path / "model.batch-3.simplify.shape.onnx"
    assert (outcome.status, edit["path"], edit["verification"]["status"]) == (0, str(saved), "passed")
    assert edit["simplification"]["nodes"] == [6, 2]
    assert edit["simplification"]["operators"]["Mul"] == [2, 1]
    assert edit["simplification"]["file_bytes"] == [path.stat().st_size, saved.stat().st_size]
    assert [node["type"] for node in report["nodes"]] == ["Reshape", "Mul"]
    result = load(saved)
    assert (result.producer_name, result.doc_string, result.metadata) == ("maker", "about", {"names": "cat, dog"})
    assert result.graph.nodes[-1].metadata == {"module": "head"}
    x = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    np.testing.assert_array_equal(outputs_of(saved, x=x)[0], 4 * x.reshape(3, 6))
    assert sorted(tmp_path.iterdir()) == [saved, path]


def test_a_simplified_model_keeps_its_weights_in_a_file(save, edit, tmp_path, outputs_of):
    model = onnx.load(save("g (float[1,4] x) => (float[1,4] y) { n = Neg(w)  y = Add(x, n) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    result = edit(tmp_path / "model.onnx", simplify=True)
    assert [file.location for file in load(result.path).external_files] == ["model.simplify.onnx.data"]
    assert outputs_of(result.path, x=np.zeros((1, 4), np.float32))[0].tolist() == [[-1, -2, -3, -4]]


def test_a_model_that_runs_but_fails_the_checker_is_simplified(save, edit, outputs_of):
    model = onnx.load(save("g (float[2] x) => (float[] y) { y = Neg(same)  same = Identity(x) }"))
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    result = edit(save(model), simplify=True)
    assert result.simplification.nodes == (2, 1)
    assert outputs_of(result.path, x=np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_simplifying_warns_when_it_turns_matmul_into_gemm(save, edit):
    text = """g (float[3,2] x) => (float[3,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}>
        { p = MatMul(x, w)  y = Add(p, b) }"""
    (warning,) = edit(save(text), simplify=True).warnings
    assert "1 MatMul node into Gemm" in warning


def test_the_text_report_gives_the_repair_and_each_outputs_difference(save, run, tmp_path):
    path = save("g (float[1,2,3] x) => (float[1,6] y) <int64[2] t = {1,6}> { [flat] y = Reshape(x, t) }")
    lines = [line.split() for line in run("analyze", path, "--batch", "N", "--output-dir", tmp_path).out.splitlines()]
    assert ["Reshape", "flat", "[1,", "6]", "->", "[-1,", "6]"] in lines
    assert ["y", "largest", "difference", "0,", "cosine", "1.000000,", "SQNR", "inf", "dB"] in lines
    assert ["Saved", str(tmp_path / "model.batch-N.onnx")] in lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "x.onnx"], "goes with an edit"),
        (["--atol", "1"], "goes with an edit"),
        (["--shape", "--no-verify", "--rtol", "1"], "no effect"),
        (["--batch", "2", "--atol", "nan"], "finite number"),
        (["--batch", "0"], "from 1 up"),
        (["--shape", "-o", "x.ort"], "binary ONNX"),
        (["--shape", "-o", "."], "is a folder"),
        (["--shape", "--dim", "M=1"], "'N'"),
        (["--batch", "2", "--inputs", "none.npz"], "none.npz"),
        (["--simplify"], "pip install onnxsim"),
    ],
)
def test_bad_usage_gets_exit_2_and_writes_nothing(options, message, save, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxsim", None)
    path = save(PADDED)
    outcome = run("analyze", path, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == [path]
