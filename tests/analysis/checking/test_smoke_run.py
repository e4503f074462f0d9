"""`run=True`: the installed onnxruntime's own verdict."""

import numpy as np
import onnxruntime
import pytest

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
    assert result.session == SessionTrial(onnxruntime.__version__, True, True, None)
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


def test_it_says_nothing_about_another_release(save):
    result = check(save(RELU), run=True, runtime="1.16")
    assert result.session.runs and not result.loads


def test_inputs_need_a_run(save):
    with pytest.raises(OnnxToolsError, match="Add --run"):
        check(save(RELU), dims={"n": 2})
