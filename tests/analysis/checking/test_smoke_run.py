"""`run=True`: the runtime's own verdict."""

import re
import shlex
import sys

import numpy as np
import onnxruntime
import pytest

from onnxtools import convert, load
from onnxtools.analysis.checking import validity
from onnxtools.analysis.checking.checker import check
from onnxtools.analysis.checking.findings import SessionTrial, fault
from onnxtools.errors import OnnxToolsError

RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"
LOOKUP = "g (int64[1] i) => (float[1] y) <float[3] table = {1, 2, 3}> { [pick] y = Gather(table, i) }"


def session_error(result):
    (finding,) = [finding for finding in result.findings if finding.code == "session-error"]
    return finding


def test_a_model_that_runs(save):
    result = check(save(RELU), run=True)
    assert result.session == SessionTrial(onnxruntime.__version__, True, True, None, samples=1)
    assert result.findings == ()
    assert check(save(RELU)).session is None


def test_a_session_that_fails_names_the_node(save):
    result = check(save("g (bfloat16[2] x) => (bfloat16[2] y) { [odd] y = Det(x) }"), run=True)
    assert (result.loads, result.session.loads, result.session.runs) == (False, False, False)
    assert "odd" in session_error(result).location and result.session.error in session_error(result).message


def test_given_inputs_decide_the_run(save):
    assert check(save(LOOKUP), run=True, inputs={"i": np.array([2])}).session.runs
    result = check(save(LOOKUP), run=True, inputs={"i": np.array([3])})
    assert (result.loads, result.session.runs) == (True, False)
    assert "pick" in session_error(result).location and "the given inputs" in session_error(result).message


def test_dims_size_the_generated_inputs(save):
    path = save("g (float[n] x) => (float[2, 3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }")
    assert check(path, run=True, dims={"n": 6}).session.runs
    assert check(path, run=True, dims={"n": 7}).session.runs is False


def test_the_runtime_overrules_a_prediction(save, monkeypatch):
    monkeypatch.setattr(validity, "list_faults", lambda *_, **__: [fault("invalid-node", "wrong", "model", "None.")])
    assert not check(save(RELU)).loads
    result = check(save(RELU), run=True)
    assert result.loads and result.findings == ()


def test_a_release_that_is_not_at_hand_is_not_verified(run, save, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXTOOLS_OFFLINE", "1")
    monkeypatch.setenv("ONNXTOOLS_CACHE_DIR", str(tmp_path / "cache"))
    result = check(save(RELU), run=True, runtime="1.19.0+cu121")
    (finding,) = result.findings
    assert result.session is None and finding.code == "not-verified" and "ONNXTOOLS_OFFLINE" in finding.message
    outcome = run("check", save(RELU), "--run", "--runtime", "1.19", "--strict")
    assert outcome.status == 1 and outcome.out.splitlines()[0].endswith("not verified")


def test_naming_a_python_runs_the_model_there(save):
    assert check(save(RELU), python=sys.executable).session.runs


def test_every_sample_is_run_and_the_one_that_fails_is_named(save, tmp_path):
    (tmp_path / "samples").mkdir()
    for index in range(3):
        np.savez(tmp_path / "samples" / f"{index}.npz", i=[index])
    assert check(save(LOOKUP), run=True, inputs=tmp_path / "samples").session.samples == 3
    np.savez(tmp_path / "samples" / "last.npz", i=[3])
    result = check(save(LOOKUP), run=True, inputs=tmp_path / "samples")
    assert (result.session.runs, result.session.optimizer_fault) == (False, False)
    assert "last.npz" in session_error(result).message


def test_a_fault_of_the_optimizer_names_a_level_that_works_and_a_piece_that_fails(run, save, tmp_path):
    path = save("""g (double[6] x) => (double[6] y) <double low = {-1}, double high = {4}> {
        a = Neg(x)  r = Relu(a)  [clip] c = Clip(r, low, high)  y = Abs(c) }""")
    result = check(path, run=True)
    assert (result.session.optimizer_fault, result.session.highest_level) == (True, "none")
    finding = session_error(result)
    assert finding.location == "Clip node 'clip'" and "ORT_DISABLE_ALL" in finding.fix and "Mend" not in finding.fix
    piece = tmp_path / "piece.onnx"
    run(*shlex.split(re.search("`onnxtools (.*)`", finding.fix)[1]), "-o", piece)
    assert [node.op_type for node in load(piece).graph.nodes] == ["Relu", "Clip"]
    with pytest.raises(Exception, match="Clip"):
        onnxruntime.InferenceSession(piece)


def test_empty_tensors_are_no_failure(save):
    path = save("""g (float[4,6] x) => (float[n,6] y) <float t = {1e9}, int64[1] axes = {1}> {
        s = ReduceMax<keepdims = 0>(x, axes)  k = Greater(s, t)  y = Compress<axis = 0>(x, k) }""")
    assert check(path, run=True).session.runs
    assert check(save(RELU), run=True, inputs={"x": np.zeros(0, np.float32)}).session.runs


def test_a_failure_in_ort_format_names_the_node_by_the_message(save, tmp_path):
    converted = convert(save(LOOKUP), tmp_path / "model.ort")
    assert session_error(check(converted.path, run=True, inputs={"i": [3]})).location == "Gather node 'pick'"


def test_inputs_of_the_wrong_size_are_refused_and_not_held_against_the_model(save):
    with pytest.raises(OnnxToolsError, match=r"is \[2\], but it takes \[1\]"):
        check(save(LOOKUP), run=True, inputs={"i": [0, 1]})


def test_inputs_need_a_run(save):
    with pytest.raises(OnnxToolsError, match="Add --run"):
        check(save(RELU), dims={"n": 2})
