import json

import numpy as np
import pytest

import onnxtools

PICKING = """g (float[N, 2] x, bool[N] keep) => (float[M, 3] y)
<float[2, 2] w = {1, 2, 3, 4}, float[2, 3] v = {1, 2, 3, 4, 5, 6}> {
    ["/front/MatMul"] a = MatMul (x, w)
    ["/back/Pick"] picked = Compress <axis = 0> (a, keep)
    ["/back/MatMul"] y = MatMul (picked, v)
}"""
SAMPLE = {"x": np.ones((5, 2), "f"), "keep": np.array([1, 0, 0, 1, 0], bool)}


def test_a_run_gives_the_lengths_that_values_decide(run, save, tmp_path):
    np.savez(tmp_path / "sample.npz", **SAMPLE)
    found = json.loads(run("analyze", save(PICKING), "--inputs", tmp_path / "sample.npz", "--modules", "--json").out)
    assert {module["name"]: module["macs"] for module in found["modules"]} == {"front": 5 * 2 * 2, "back": 2 * 2 * 3}
    assert [module["share"] for module in found["modules"]] == [20 / 32, 12 / 32]


def test_shapes_alone_need_no_runtime(save, monkeypatch):
    monkeypatch.setattr("onnxtools.analysis.sample_costs.open_tracer", None)
    model = save("g (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul (x, w) }")
    assert onnxtools.analyze(model, inputs={"x": np.ones((7, 2), "f")}).totals.macs == 7 * 2


def test_it_says_which_sample_and_which_values_were_made_up(save):
    warnings = onnxtools.analyze(save(PICKING), inputs=[{"x": SAMPLE["x"]}, {"x": SAMPLE["x"] * 2}]).warnings
    assert any("first of 2 samples" in warning for warning in warnings)
    assert any("generated values for" in warning and "keep" in warning for warning in warnings)


def test_a_context_sets_the_lengths_itself(save):
    with pytest.raises(onnxtools.OnnxToolsError, match="--context"):
        onnxtools.analyze(save(PICKING), inputs=SAMPLE, context=8)
