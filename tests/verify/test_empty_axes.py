"""Empty axes, in inputs and in outputs, through every command that runs a model."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

# `kept` is empty if the threshold is high, as a detector's output is when it finds nothing.
MODEL = """g (float[batch,steps,4] x, float[batch,past,4] cache) => (float[batch,total,4] y, float[batch,n,4] kept)
    <float[4,4] w = {{1, 2, 0, 1, 0, 1, 3, 1, 2, 0, 1, 1, 1, 1, 0, 2}},
    float t = {{{threshold}}}, int64[2] axes = {{0, 2}}> {{
    joined = Concat <axis = 1> (cache, x)
    mixed = MatMul(joined, w)
    y = Tanh(mixed)
    score = ReduceSum <keepdims = 0> (mixed, axes)
    found = Greater(score, t)
    kept = Compress <axis = 1> (mixed, found)
}}"""
TAIL = "g (float[batch,total,4] y) => (float[batch,total,4] z) { z = Neg(y) }"
LINES = [
    "run MODEL --show mixed --json",
    "run MODEL --save OUT.npz",
    "check MODEL --run",
    "profile MODEL --runs 1",
    "diff MODEL OTHER --run --max-error 1% --min-top1 99%",
    "diff MODEL OTHER --layers",
    "convert MODEL --opset 18 -o OUT.onnx",
    "convert MODEL --batch 2 --batch-axis x=0 -o OUT.onnx",
    "convert MODEL --float16 -o OUT.onnx",
    "convert MODEL --input-type x=float64 --output-type kept=float16 -o OUT.onnx",
    "extract MODEL --from joined --test-data OUT -o OUT.onnx",
    "quantize MODEL -o OUT.onnx",
    "merge MODEL TAIL -o OUT.onnx",
]
SIZES = st.sampled_from([0, 1, 3])


@pytest.mark.parametrize("line", LINES)
@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(sizes=st.tuples(SIZES, SIZES, SIZES).filter(lambda sizes: 0 in sizes), threshold=st.sampled_from([-1e9, 1e9]))
@example(sizes=(2, 3, 0), threshold=1e9)
def test_an_empty_axis_gets_an_answer(run, save, tmp_path, line, sizes, threshold):
    batch, steps, past = sizes
    folder, random = Path(tempfile.mkdtemp(dir=tmp_path)), np.random.default_rng(0)
    arrays = {"x": random.random((batch, steps, 4), np.float32), "cache": random.random((batch, past, 4), np.float32)}
    np.savez(folder / "sample.npz", **arrays)
    text = MODEL.format(threshold=threshold)
    files = {"MODEL": save(text), "OTHER": save(text.replace("Tanh", "Softsign"), "other.onnx")}
    files["TAIL"] = save(TAIL, "tail.onnx")
    words = [files.get(word, word.replace("OUT", str(folder / "out"))) for word in line.split()]

    outcome = run(*words, "--inputs", folder / "sample.npz")  # The fixture asserts that there is no internal error.
    if batch and steps + past and not line.startswith("quantize"):
        is_gate = line.startswith("diff") or "--float16" in line
        assert outcome.status in ((0, 1) if is_gate else (0,)), outcome.out + outcome.err
    if line.startswith("convert"):
        assert (folder / "out.onnx").exists() == (outcome.status == 0)
        assert "mismatch" not in outcome.out
