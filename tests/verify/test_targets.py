"""The result is tried with the optimizer on, and where the user will run it."""

import sys

import numpy as np
import pytest

import onnxtools
from onnxtools.edit.pipeline import run_steps
from onnxtools.edit.step import Step
from onnxtools.rewrite.editor import Before, Editor
from onnxtools.runtime import child
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.settings import read_settings
from onnxtools.verify.verification import verify
from onnxtools.worker import WorkerError

CHAIN = "g (float[2,3] x) => (float[2,3] y) { a = Tanh(x)  b = Softsign(a)  y = Exp(b) }"


@pytest.fixture
def faulty_optimizer(monkeypatch):
    """With the optimizer on, a model that has this operator fails, or its outputs are off by a share."""

    def install(operator, share=None):
        real = Session.__init__, Session.run, Session.time_runs

        def init(self, runtime, model, options=None, *more, **keywords):
            real[0](self, runtime, model, options, *more, **keywords)
            self.faulty = options == child.DEFAULT_OPTIONS and any(n.op_type == operator for n in model.graph.nodes)

        def run(self, feeds):
            if self.faulty and share is None:
                raise WorkerError("a fused node failed")
            return {name: value * (1 + share) if self.faulty else value for name, value in real[1](self, feeds).items()}

        def time_runs(self, *arguments):
            if self.faulty and share is None:
                raise WorkerError("a fused node failed")
            return real[2](self, *arguments)

        for name, function in (("__init__", init), ("run", run), ("time_runs", time_runs)):
            monkeypatch.setattr(Session, name, function)

    return install


class AddIdentity(Step):
    """Puts an Identity ahead of the Softsign, until it is told of a failure."""

    name = "identity"

    def __init__(self, mends=False, learns=True):
        self.mends, self.learns, self.failures = mends, learns, []

    def apply(self, job):
        if not (self.failures and self.learns):
            editor = Editor(job.draft)
            vertex = editor.index.main.find("b").producer
            editor.set_input(vertex, 0, editor.insert(Before(vertex), "Identity", ["a"]))
            editor.commit()
        return "Identity"

    def mend(self, job, failure):
        self.failures.append(failure)
        return self.mends


def edit_with(step, path):
    model = onnxtools.load(path)
    return run_steps(model, [step], str(path.with_name("out.onnx")), read_settings([model]), verify=True)


def test_every_verification_runs_with_the_optimizer_off_and_on(save, tmp_path):
    result = onnxtools.convert(save(CHAIN), tmp_path / "out.onnx", opset=13)
    with Runtime() as runtime:
        expected = [(runtime.version, "CPUExecutionProvider", optimized, "passed") for optimized in (False, True)]
    targets = result.verification.targets
    assert [(each.onnxruntime, each.provider, each.optimized, each.status) for each in targets] == expected


@pytest.mark.parametrize("share", [None, 0.5])
def test_a_result_that_only_the_optimizer_breaks_is_not_saved(save, faulty_optimizer, share):
    faulty_optimizer("Identity", share)
    path = save(CHAIN)
    result = edit_with(AddIdentity(), path)
    assert (result.path, result.verification.status) == (None, "mismatch")
    assert [target.status for target in result.verification.targets] == ["passed", "mismatch"]
    culprit = result.verification.culprit
    assert (culprit.operator, culprit.command) == ("Softsign", f"onnxtools extract {path} --from a --to b")


@pytest.mark.parametrize(("share", "status"), [(None, "not_verified"), (0.5, "not_verified"), (0.01, "passed")])
def test_what_the_optimizer_does_to_the_original_too_is_no_mismatch(save, faulty_optimizer, share, status):
    faulty_optimizer("Tanh", share)
    result = edit_with(AddIdentity(), save(CHAIN))
    assert result.path.exists()
    assert result.verification.status == status


def test_a_step_may_mend_a_failure(save, faulty_optimizer):
    faulty_optimizer("Identity")
    step = AddIdentity(mends=True)
    result = edit_with(step, save(CHAIN))
    assert result.verification.status == "passed"
    assert [(failure.node.op_type, failure.target.optimized) for failure in step.failures] == [("Identity", True)]
    assert len(onnxtools.load(result.path).graph.nodes) == 3


def test_mending_ends(save, faulty_optimizer, tmp_path):
    faulty_optimizer("Identity")
    step = AddIdentity(mends=True, learns=False)
    assert edit_with(step, save(CHAIN)).path is None
    assert len(step.failures) == 5
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_users_own_environment_is_one_more_target(save):
    verdict = verify(save(CHAIN), save(CHAIN, "copy.onnx"), python=sys.executable)
    assert [target.status for target in verdict.targets] == ["passed"] * 3


def test_a_release_that_cannot_be_had_is_never_passed(save, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXTOOLS_CACHE_DIR", str(tmp_path / "cache"))
    result = onnxtools.convert(save(CHAIN), tmp_path / "out.onnx", runtime="1.14")
    assert result.path.exists()
    assert result.verification.status == result.verification.targets[-1].status == "not_verified"
    assert "1.14" in result.verification.reason


def test_every_sample_is_run_and_the_worst_is_named(save, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxtools.verify.baselines._MOST_BYTES_HELD", 40)
    folder = tmp_path / "samples"
    folder.mkdir()
    for number, largest in enumerate([1, 2, 7, 9, 3]):
        np.savez(folder / f"{number}.npz", x=np.float32([0.5, largest]))
    original = save("g (float[2] x) => (float[2] y) { y = Abs(x) }")
    clipped = save("g (float[2] x) => (float[2] y) <float top = {5}> { y = Min(x, top) }", "clipped.onnx")
    verdict = verify(original, clipped, inputs=folder)
    assert (verdict.status, verdict.samples, verdict.outputs[0].max_abs_error) == ("mismatch", 5, 4)
    assert verdict.worst_sample.endswith("3.npz")
