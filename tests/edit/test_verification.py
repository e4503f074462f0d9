import sys

import numpy as np
import onnxruntime
import pytest

from onnxtools.edit.batch import applying as batch_rewriting
from onnxtools.errors import OnnxToolsError
from onnxtools.runtime.session import Session
from onnxtools.verify.differences import Tolerance, compare
from onnxtools.verify.verification import verify
from onnxtools.worker import WorkerError


def adding(amount, shape="N,3"):
    return f"g (float[{shape}] x) => (float[{shape}] y) <float c = {{{amount}}}> {{ y = Add(x, c) }}"


def test_the_largest_difference_decides_against_the_tolerance(save):
    one, other = save(adding(1)), save(adding(1.25), "other.onnx")
    strict, lenient = verify(one, other), verify(one, other, atol=0.3)
    assert (strict.status, lenient.status) == ("mismatch", "passed")
    assert strict.outputs[0].max_abs_error == pytest.approx(0.25, abs=1e-6)


def test_a_deliberately_wrong_edit_is_rejected_and_nothing_is_written(save, run, tmp_path, monkeypatch):
    """The wrong target gives a model that runs and has the right shapes, but takes each mean across the rows."""
    path = save("""g (float[1,6] x) => (float[1,6] y) <int64[3] a = {1,2,3}, int64[2] b = {-1,6}>
        { r = Reshape(x, a)  s = Softmax<axis=1>(r)  y = Reshape(s, b) }""")
    target = tmp_path / "new" / "wrong.onnx"
    monkeypatch.setattr(batch_rewriting._Rewriter, "_constant_target", lambda *_: [1, 8, 3])
    outcome = run("analyze", path, "--batch", 4, "-o", target)
    assert outcome.status == 1
    assert "mismatch" in outcome.out
    assert list(tmp_path.iterdir()) == [path]
    assert run("analyze", path, "--batch", 4, "-o", target, "--no-verify").status == 0


def test_all_zero_ids_would_hide_a_wrong_table(save):
    text = "g (int64[1,n] ids) => (float[1,n] y) <float[3] table = {{0,{},{}}}> {{ y = Gather(table, ids) }}"
    assert verify(save(text.format(1, 2)), save(text.format(2, 1), "other.onnx")).status == "mismatch"


def test_models_with_different_fixed_batches_are_compared_row_by_row(save):
    mixing = "g (float[{0},3] x) => (float[{0},3] y) {{ y = Softmax<axis={1}>(x) }}"
    assert verify(save(mixing.format(2, 1)), save(mixing.format(5, 1), "b.onnx")).status == "passed"
    assert verify(save(mixing.format(2, 0)), save(mixing.format(5, 0), "b.onnx")).status == "mismatch"


def test_an_ort_file_and_a_text_model_can_be_compared(save, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(save(adding(1)), options)
    text = tmp_path / "model.onnxtxt"
    text.write_text('<ir_version: 10, opset_import: ["" : 21]>' + adding(1))
    assert verify(text, (tmp_path / "model.ort").rename(tmp_path / "renamed.bin")).status == "passed"


def test_a_second_model_that_fails_is_a_mismatch(save):
    broken = save("g (float[N,3] x) => (float[7] y) <int64[1] t = {7}> { y = Reshape(x, t) }", "broken.onnx")
    assert verify(save(adding(1)), broken).status == "mismatch"


def test_an_output_that_merges_the_rows_is_a_mismatch(save, edit):
    path = save("g (float[1,3] x) => (float[1,3] y) { y = ReduceMean(x, axes)  axes = Constant<value_ints=[0]>() }")
    result = edit(path, batch=4, verify=None)
    assert (result.path, result.verification.status) == (None, "mismatch")


def test_a_dynamic_original_that_takes_only_one_row_is_run_so(save, edit):
    """The shape pass can't see this target, so the batch of 1 stays in, and the result must not be saved."""
    path = save("""g (float[N,3] x) => (float[N,3] y) <int64[2] t = {1,3}> {
        m = ReduceMax<keepdims=0>(x)  z = Sub(m, m)  i = Cast<to=7>(z)  u = Add(t, i)  y = Reshape(x, u) }""")
    assert edit(path, batch=4, verify=None).verification.status == "mismatch"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            '<ir_version: 10, opset_import: ["own" : 1]> g (float[1,3] x) => (float[1,3] y) { y = own.F(x) }',
            "can't run",
        ),
        ("g (float[1,99999,99999] x) => (float[1,99999,99999] y) { y = Neg(x) }", "too large"),
    ],
)
def test_what_cannot_be_run_is_saved_with_the_reason(text, reason, save, edit):
    result = edit(save(text), batch=3, verify=None)
    assert result.path.exists()
    assert result.verification.status == "not_verified"
    assert reason in result.verification.reason


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[1,3] x) => (float[1,3] y) { z = Sub(x, x)  y = Div(z, z) }", "NaN"),
        ("g (float[1,3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", "row by row"),
        ("g (float[1,3] x) => (float[1,3] y) { y = Sub(x, x) }", "the same outputs for every row"),
        ("g (float[1,3] x) => (float[1,3] y, float[1,3] z) { y = Neg(x)  z = Sub(x, x) }", "'z' stayed empty or had"),
    ],
)
def test_a_change_of_batch_that_the_runs_leave_in_doubt_is_not_saved(text, reason, save, run, tmp_path):
    result = run("convert", save(text), "--batch", "3", "-o", tmp_path / "out.onnx")
    assert result.status == 1
    assert not (tmp_path / "out.onnx").exists()
    assert "Verification: not verified" in result.out
    assert reason in result.out
    assert "--no-verify" in result.out


def test_without_onnxruntime_the_model_is_saved_as_not_verified(save, run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = run("analyze", save(adding(1)), "--batch", 2, "--output-dir", tmp_path)
    assert outcome.status == 0
    assert "not verified" in outcome.out and "pip install onnxruntime" in outcome.out
    assert (tmp_path / "model.batch-2.onnx").exists()


def test_other_inputs_are_tried_until_the_original_gives_numbers(save):
    path = save("""g (float[1,n] x) => (float[1,m,32] y) <int64[3] t = {1,-1,32}> { r = Reshape(x, t)  y = Log(r) }""")
    result = verify(path, path)
    assert (result.status, result.runs) == ("passed", ({"x": (1, 32)},))


def test_given_inputs_are_used(save, tmp_path):
    clipped = save("g (float[N,3] x) => (float[N,3] y) <float top = {100}> { y = Min(x, top) }")
    np.savez(tmp_path / "large.npz", x=np.full((7, 3), 150.0))
    result = verify(clipped, save(adding(0), "other.onnx"), inputs=tmp_path / "large.npz")
    assert (result.outputs[0].max_abs_error, result.runs) == (50, ({"x": (7, 3)},))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": np.ones((1, 3))}, "It takes .x."),
        ({"x": np.ones(3)}, "has 1 axes"),
        ({"x": np.array([["a"] * 3])}, "takes float32"),
        ({"x": np.array([[None] * 3])}, "pickled objects"),
        ({"x": np.ones((1, 4))}, "takes \\[N, 3\\]"),
        (None, "read it as an .npz"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(arrays, message, save, tmp_path):
    path = tmp_path / "inputs.npz"
    np.savez(path, **arrays) if arrays else path.write_text("x")
    with pytest.raises(OnnxToolsError, match=message):
        verify(save(adding(1)), save(adding(1)), inputs=path)


@pytest.mark.parametrize(
    ("expected", "got", "matches"),
    [
        (np.float32([1000, 0]), np.float32([1000.5, 0.05]), True),
        (np.float32([1e-4, 2e-4]), np.float32([1.5e-4, 2e-4]), False),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1]), True),
        (np.float32([1, 1]), np.float32([np.nan, 1]), False),
        (np.float32([np.inf, 1]), np.float32([np.inf, 2]), False),
        (np.float32([1]), np.float16([1.005]), True),
        (np.int64([1 << 60]), np.int64([(1 << 60) + 1]), False),
        (np.uint8([0]), np.uint8([255]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        (np.ones((2, 1)), np.ones((2, 2)), False),
        ([{1: 0.5, 2: 0.25}], [{2: 0.25, 1: 0.5}], True),
        ([{1: 0.5}], [{1: 0.6}], False),
        (None, np.ones(1), False),
    ],
)
def test_comparing_one_output(expected, got, matches):
    assert compare("y", expected, got, Tolerance()).matches is matches


def test_closeness_is_the_cosine_and_the_signal_to_noise_ratio():
    found = compare("y", np.float32([3, 4, -3e38]), np.float32([4, 3, -3e38]), Tolerance())
    assert (found.cosine, found.sqnr_db) == pytest.approx((24 / 25, 10 * np.log10(25 / 2)))
    assert compare("y", np.float32([3, 4]), np.float32([4, 3]), Tolerance(least_sqnr_db=10)).matches


def test_renamed_inputs_and_outputs_are_paired_even_if_they_trade_names(save):
    text = "g (float[N,3] {0}, float[N,3] {1}) => (float[N,3] {2}) {{ {2} = Sub({0}, {1}) }}"
    first, second = save(text.format("a", "b", "y")), save(text.format("b", "c", "z"), "second.onnx")
    paired = verify(first, second, renamed={"a": "b", "b": "c", "y": "z"}, inputs={"c": np.ones((4, 3))})
    assert (paired.status, paired.outputs[0].name, paired.runs) == ("passed", "y", ({"a": (4, 3), "b": (4, 3)},))
    assert verify(first, second, renamed={"a": "c", "y": "z"}).status == "mismatch"


def test_an_output_that_never_changes_is_named(save):
    path = save("g (float[N,3] x) => (y, z, s) { y = Neg(x)  z = Sub(x, x)  s = Shape(x) }")
    verdict = verify(path, path)
    assert (verdict.status, "little of output 'z'" in verdict.reason) == ("passed", True)


def test_a_dynamic_model_that_mixes_its_rows_on_purpose_is_saved_with_a_warning(save, edit):
    path = save("g (float[N,3] x) => (float[N,3] y) { [across] y = Softmax<axis=0>(x) }")
    result = edit(path, batch=3, verify=None)
    assert (result.path.exists(), result.verification.status, result.repairs) == (True, "passed", ())
    assert ["rows are mixed" in result.warnings[0], "'across'" in result.warnings[1]] == [True, True]


def test_a_mismatch_names_the_node_that_mixes_the_rows(save, edit):
    result = edit(save("g (float[2,3] x) => (float[2,3] y) { [across] y = Softmax<axis=0>(x) }"), batch=3, verify=None)
    assert (result.path, "'across'" in result.warnings[0]) == (None, True)


@pytest.mark.parametrize("verifying", [None, False])
@pytest.mark.parametrize("old", [1, "B"])
def test_interleaved_rows_get_a_warning(old, verifying, save, edit):
    path = save(f"g (float[{old},3] x) => (float[n] y) <int64[1] t = {{-1}}> {{ s = Transpose(x)  y = Reshape(s, t) }}")
    (warning,) = edit(path, batch=2, verify=verifying).warnings
    assert "interleaved in output 'y'" in warning


@pytest.mark.parametrize("old", [1, 2])
def test_a_detector_with_the_rows_number_in_its_output_passes(old, save, edit):
    path = save(f"""g (float[{old},9,4] boxes, float[{old},1,9] scores) => (int64[n,3] y) <int64[1] most = {{9}},
        float[1] overlap = {{0.5}}, float[1] least = {{0.2}}>
        {{ y = NonMaxSuppression(boxes, scores, most, overlap, least) }}""")
    result = edit(path, batch=3, verify=None)
    assert (result.verification.status, result.warnings) == ("passed", ())


@pytest.mark.parametrize(("opset", "status"), [(21, "not_verified"), (22, "mismatch")])
def test_only_a_kernel_that_a_newer_opset_lacks_excuses_the_result(opset, status, save, monkeypatch):
    first, second = save(f'<ir_version: 10, opset_import: ["" : {opset}]>' + adding(1)), save(adding(1), "second.onnx")
    enter = Session.__enter__

    def without_the_kernel(session):
        if session.model.path == str(second):
            raise WorkerError("Could not find an implementation for Add(22) node with name 'a'")
        return enter(session)

    monkeypatch.setattr(Session, "__enter__", without_the_kernel)
    assert verify(first, second).status == status


@pytest.mark.parametrize(
    ("provider", "given", "matches"),
    [("CPUExecutionProvider", None, False), ("QNNExecutionProvider", None, True), ("QNNExecutionProvider", 0, False)],
)
def test_another_provider_may_round_as_float16_does_unless_a_tolerance_is_given(provider, given, matches):
    expected = np.linspace(1, 2, 50, dtype="f")
    assert compare("y", expected, expected * 1.005, Tolerance(atol=given).on(provider)).matches is matches
