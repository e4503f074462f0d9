import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.edit.quantize.models import build, error, matrix, normal, rows, with_outliers

ENDS = "(float[N,128] x) => (float[N,128] y)"
LINE = ("quantize", "model.onnx", "--inputs", "samples", "-o", "small.onnx")


@pytest.fixture(autouse=True)
def model(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").mkdir()
    for number, sample in enumerate(rows(128)):
        np.savez(f"samples/{number:02}.npz", **sample)
    text = ENDS + "{ p = MatMul(x, a) q = MatMul(x, b) y = Add(p, q) }"
    model = build(text, a=matrix(128, 128), b=with_outliers(matrix(128, 128, seed=1)))
    model.metadata_props.add(key="author", value="someone")
    for node in model.graph.node:
        node.name = f"/block/{node.output[0]}/{node.op_type}"
        node.metadata_props.add(key="namespace", value=node.name)
    save(model)
    return model


def test_the_report(run):
    outcome = run(*LINE, "--max-error", "2%")
    assert outcome.status == 0
    assert len(outcome.out.splitlines()) <= 24
    for line in (r"size .* 3\d%", r"latency .* ms", r"5 held-out samples of 16", r"worst .* budget 2%; y on samples"):
        assert re.search(line, outcome.out), line
    assert re.search(r"b +float16 +as int8, it alone gives an error of", outcome.out)
    assert error("model.onnx", "small.onnx", rows(128, seed=1)) < 0.02


@pytest.mark.parametrize("method", ["weights", "dynamic", "static"])
def test_the_json_and_what_stays(run, model, method):
    document = json.loads(run(*LINE, "--method", method, "--max-error", "10%", "--json").out)
    found = document["quantization"]
    assert (found["method"], found["samples"]) == (method, 16)
    assert found["file_bytes"] == [Path(name).stat().st_size for name in ("model.onnx", "small.onnx")]
    assert len(found["latency_ms"]) == 2
    assert [target["status"] for target in document["edit"]["verification"]["targets"]] == ["passed"]
    saved = onnx.load("small.onnx")
    assert (saved.graph.input, saved.graph.output) == (model.graph.input, model.graph.output)
    assert saved.metadata_props == model.metadata_props
    by_name = {node.name: node for node in saved.graph.node}
    assert all(by_name[node.name].metadata_props == node.metadata_props for node in model.graph.node)


def test_a_budget_that_nothing_meets_says_what_could_be_had(run):
    outcome = run(*LINE, "--max-error", "0.0001%")
    assert outcome.status == 1
    assert re.search(r"every weight in float16 +error 0.0\d+% +5\d% of the size", outcome.out)
    assert not Path("small.onnx").exists()


def test_one_sample_proves_nothing(run):
    np.save("row.npy", rows(128)[0]["x"][:1])
    outcome = run("quantize", "model.onnx", "--inputs", "row.npy")
    assert "too few samples" in outcome.err
    assert "not verified" in outcome.out
    assert Path("model.quantized.onnx").exists()


def test_ort_format_is_said_to_decode_on_every_run(run):
    assert "every run" in run(*LINE[:-1], "small.ort").err
    assert "every run" not in run(*LINE).err


def test_a_release_that_is_not_at_hand_is_not_verified(run):
    verification = json.loads(run(*LINE, "--runtime", "1.17", "--json").out)["edit"]["verification"]
    assert verification["status"] == verification["targets"][-1]["status"] == "not_verified"


@pytest.mark.parametrize("method", ["weights", "dynamic"])
def test_its_own_result_is_not_quantized_again(run, method):
    run(*LINE, "--method", method)
    outcome = run("quantize", "small.onnx", "--inputs", "samples")
    assert outcome.status == 2
    assert "quantized already" in outcome.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENDS + "{ y = Relu(x) }", "no weights"),
        ("(float[N,128] x) => (int64[N,1] y) { h = MatMul(x, w) y = ArgMax <axis = 1> (h) }", "no float output"),
        (ENDS + "{ h = MatMul(x, w) y = Sub(h, h) }", "0 on every sample"),
        ("(float[N,128] x, float k) => (float[N,128] y) { h = MatMul(x, w) y = Mul(h, k) }", "lacks 'k'"),
    ],
)
def test_models_that_are_refused(run, save, text, cause):
    save(build(text, w=normal(128, 128)))
    outcome = run(*LINE)
    assert outcome.status == 2
    assert cause in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "samples"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("quantize", "model.onnx"), "--inputs"),
        ((*LINE, "--max-error", "0"), "above 0%"),
        ((*LINE, "--max-error", "2"), "5%"),
        ((*LINE, "--min-top1", "101%"), "to 100%"),
    ],
)
def test_options_that_are_refused(run, arguments, cause):
    outcome = run(*arguments)
    assert outcome.status == 2
    assert cause in outcome.err
