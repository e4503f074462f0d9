import json

import onnx
import pytest

from onnxtools.edit.opset import changes

MODEL = "g (float[1, n] x) => (float[1, n] y) { a = Gelu(x) y = Softmax<axis = 0>(a) }"


def test_steps_combine_and_are_verified_together(run, save, tmp_path):
    options = ["--batch", 2, "--dim", "n=3", "--opset", 12, "--shape", "--external-data"]
    outcome = run("convert", save(MODEL.replace("axis = 0", "axis = 1")), *options, "--output-dir", tmp_path, "--json")
    edit = json.loads(outcome.out)["edit"]
    assert [step["step"] for step in edit["steps"]] == ["batch", "sizes", "opset", "shape", "format"]
    assert edit["steps"][2]["summary"] == "Opset 21 -> 12, IR version 10 -> 7: rewrote 1 node (1 Gelu)"
    assert edit["verification"]["status"] == "passed"
    assert edit["path"] == str(tmp_path / "model.batch-2.opset-12.shape.onnx")
    assert [dim.dim_value for dim in onnx.load(edit["path"]).graph.input[0].type.tensor_type.shape.dim] == [2, 3]


def test_the_table_of_a_simplification_follows_the_steps_that_it_counts(run, save, tmp_path):
    lines = run("convert", save(MODEL), "--simplify", "--opset", 17, "--no-verify", "-o", tmp_path / "out.onnx").out
    assert lines.index("Opset 21 -> 17") < lines.index("All steps together") < lines.index("Erf")


def test_a_wrong_conversion_is_not_saved(run, save, tmp_path, monkeypatch):
    monkeypatch.setitem(changes.DOWN, ("Softmax", 13), lambda site: None)
    outcome = run("convert", save(MODEL), "--opset", 11, "-o", tmp_path / "out.onnx")
    assert outcome.status == 1 and "Nothing was saved" in outcome.out
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--external-data", "--inline-data"], "not allowed with"),
        (["--no-verify", "--atol", "1"], "no effect"),
        (["--dim", "m=3"], "'m'"),
        (["--opset", "13", "-o", "model.onnx"], "is the input"),
    ],
)
def test_bad_usage(run, save, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    outcome = run("convert", save(MODEL), *options)
    assert outcome.status == 2 and cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
