import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxtools.example.creation import create

SAMPLES = Path(__file__).parents[1] / "samples" / "ort"
MACS = 32 * 32 * 32 * 27 + 10 * 32


@pytest.fixture
def pair(tmp_path):
    return [create(tmp_path / f"{seed}.onnx", 21, seed=seed).path for seed in (0, 1)]


def test_the_same_model(run, pair):
    outcome = run("diff", pair[0], pair[0])
    assert (outcome.status, outcome.out.splitlines()[-1], outcome.err) == (0, "The models are the same.", "")


def test_json(run, pair):
    outcome = run("diff", *pair, "--json", "--dim", "N=2")
    found = json.loads(outcome.out)
    assert (outcome.status, found["identical"], found["operators"], found["schema_version"]) == (1, False, {}, 1)
    assert found["totals"]["macs"] == [2 * MACS, 2 * MACS]
    one, other = ({t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer} for path in pair)
    expected = {name: np.abs(one[name] - other[name]).max() for name in one}
    assert {each["name"]: each["max_abs_error"] for each in found["weights"]} == pytest.approx(expected)


def test_the_summary_is_short_and_verbose_has_the_rest(run, pair):
    names = [tensor.name for tensor in onnx.load(pair[0]).graph.initializer]
    short, full = run("diff", *pair).out, run("diff", *pair, "--verbose").out
    assert sum(name in short for name in names) == 5 and "and 3 more" in short and "--verbose" in short
    assert all(name in full for name in names) and "--verbose" not in full


def test_no_weights(run, pair):
    found = json.loads(run("diff", *pair, "--no-weights", "-j").out)
    assert (found["equivalent"], found["weights"], found["weights_compared"]) == (True, [], False)
    assert "weights were not compared" in run("diff", *pair, "--no-weights").out


def test_a_missing_weight_file_is_said(run, tmp_path):
    one, other = (create(tmp_path / name / "m.onnx", 21, external_data=True) for name in "ab")
    other.data_file.unlink()
    outcome = run("diff", one.path, other.path, "--run")
    assert outcome.status == 0 and "8 weights could not be read" in outcome.out and "m.onnx.data" in outcome.err


def test_run(run, pair, tmp_path):
    found = json.loads(run("diff", *pair, "--no-weights", "--run", "-j").out)
    assert (found["verification"]["status"], found["equivalent"]) == ("mismatch", False)
    found = json.loads(run("diff", pair[0], create(tmp_path / "m.ort", 21).path, "--run", "-j").out)
    assert (found["verification"]["status"], found["equivalent"], found["identical"]) == ("passed", True, False)


def test_a_dim_applies_to_the_model_that_has_it(run, pair, save):
    model = onnx.load(pair[0])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    outcome = run("diff", pair[0], save(model), "--dim", "N=1", "--dim", "batch=3", "-j")
    assert json.loads(outcome.out)["totals"]["macs"] == [MACS, 3 * MACS] and "applies only to" in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [("--dim M=1", "'M'"), ("--input-shape X=1,3", "rank"), ("--input-shape X=1,4,8,8", "Conv"), ("--atol 1", "--run")],
)
def test_bad_options(run, pair, options, message):
    outcome = run("diff", *pair, *options.split())
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_names_stay_text(run, pair, save):
    model = onnx.load(pair[0])
    model.producer_name = model.graph.node[2].name = model.graph.node[2].op_type = "\x1b[31m\n"
    model.graph.node[0].input[1] = model.graph.initializer[0].name = model.graph.input[0].name = "\x1b]"
    for options in ([], ["--verbose"]):
        outcome = run("diff", save(model), pair[1], *options)
        assert "\x1b" not in outcome.out + outcome.err and "\\x1b[31m\\n" in outcome.out


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.ort1.32.0.ort")), ids=lambda path: path.name)
def test_ort_files(run, path):
    assert run("diff", path, path).status == 0
    outcome = run("diff", SAMPLES / f"{path.name.split('.')[0]}.onnx", path, "--verbose")
    assert outcome.status == 1 and "format: onnx -> ort" in outcome.out


def test_weights_of_an_unknown_size(run, pair, save):
    model = onnx.load(pair[0])
    model.graph.initializer.add(name="future", data_type=99, dims=[2], int32_data=[1, 2])
    outcome = run("diff", pair[0], save(model))
    assert outcome.status == 1 and "+ future unknown(99) [2]" in outcome.out
    assert next(line for line in outcome.out.splitlines() if "weight bytes" in line).endswith("unknown")


def test_renamed_inputs_and_outputs_are_run_as_pairs(run, save):
    text = "g (float[3] {0}, float[3] {1}) => (float[3] {2}, float[3] {3}) {{ {2} = Sub({0}, {1}) {3} = {4}({1}) }}"
    one = save(text.format(*"abyz", "Neg"), "a.onnx")
    found = json.loads(run("diff", one, save(text.format(*"cbvw", "Neg")), "--run", "-j").out)
    assert (found["verification"]["status"], found["equivalent"]) == ("passed", True)
    found = json.loads(run("diff", one, save(text.format(*"cbvw", "Exp")), "--run", "-j").out)
    assert [(each["name"], each["matches"]) for each in found["verification"]["outputs"]] == [("y", True), ("z", False)]


def test_a_weight_is_named_with_its_module(run, save):
    text = """g (float[1,2] x) => (float[1,2] y)
        <float[2,2] w9 = {{1, 2, 3, {0}}}, float[2] "head.bias" = {{1, {0}}}> {{
        c = Cast <to = 1> (w9) ["/block.0/fc/MatMul"] t = MatMul(x, c) ["/head/Add"] y = Add(t, "head.bias") }}"""
    paths = save(text.format(4), "a.onnx"), save(text.format(5), "b.onnx")
    report = run("diff", *paths).out
    assert "  block.0/fc: w9 [2, 2]" in report and "  head.bias [2]" in report
    weights = json.loads(run("diff", *paths, "-j").out)["weights"]
    assert {each["name"]: each["module"] for each in weights} == {"w9": "block.0/fc", "head.bias": "head"}


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("flags", [["--run", "--fail-on", "graph, weights"], ["--verbose"], ["--layers"]])
def test_the_text_fits_a_terminal(run, save, monkeypatch, columns, flags):
    name = "/a_long_module_name" * 5

    def model(scale, alpha):
        return f"""g (float[2] x) => (float[2] y) <float[2] "{name}.weight" = {{1, {scale}}}> {{
            ["{name}/Mul"] t = Mul(x, "{name}.weight")
            ["{name}/Elu"] y = Elu <alpha = {alpha}> (t) }}"""

    paths = save(model(2, 1.0)), save(model(3, 2.0), "other.onnx")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    outcome = run("diff", *paths, *flags)
    assert outcome.status == 1
    assert max(map(len, outcome.out.splitlines()[2:])) <= columns
    if "--verbose" in flags:
        assert f"{name}.weight" in "".join(outcome.out.split())


def test_run_pairs_renamed_inputs_and_outputs(run, save):
    one = save("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Exp(x) }")
    other = save("g (float[2] a) => (float[2] z, float[2] b) { b = Neg(a) z = Exp(a) }", "other.onnx")
    text = run("diff", one, other, "--run").out
    assert "Verification: passed" in text
    assert "cosine 1.000000" in text and "SQNR" in text
