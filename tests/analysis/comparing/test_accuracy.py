"""`diff` over samples, its gates on accuracy, and one model against itself."""

import json

import numpy as np
import onnx
import pytest

import onnxtools
from onnxtools.runtime.session import Session

pytest.importorskip("onnxruntime")

SCALED = "g (float[N,2] x) => (float[N,2] y) <float[2] k = {{1, {}}}> {{ y = Mul(x, k) }}"
CHAIN = """g (float[4] x) => (float[4] y) {
    [first] a = Tanh(x)  [second] b = Exp(a)  [third] c = Sqrt(b)  [fourth] y = Add(c, a) }"""


@pytest.fixture
def pair(save):
    """B halves the second column."""
    return save(SCALED.format(1), "a.onnx"), save(SCALED.format(0.5), "b.onnx")


@pytest.fixture
def samples(tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    for name, rows in {"0": [[1, 0], [2, 0]], "1": [[3, 4]], "2": [[12, 5]]}.items():
        np.savez(folder / f"{name}.npz", x=np.float32(rows))
    return folder


def statuses(*models, **options):
    return [gate.status for gate in onnxtools.diff(*models, **options).gates]


def test_the_worst_sample_is_named(run, pair, samples):
    outcome = run("diff", *pair, "--inputs", samples, "--max-error", "41%", "--json")
    found = json.loads(outcome.out)["accuracy"]
    assert (found["samples"], found["error"], found["top1"]) == pytest.approx((3, 2 / 5, 3 / 4))
    assert found["worst_sample"].endswith("1.npz")
    assert "1.npz" in run("diff", *pair, "--inputs", samples, "--min-top1", "0").out
    assert onnxtools.diff(*pair, inputs=samples, layers=True).layers.sample.endswith("1.npz")


@pytest.mark.parametrize(
    ("gate", "status"), [("--max-error=40.1%", 0), ("--max-error=39%", 1), ("--min-top1=75%", 0), ("--min-top1=76%", 1)]
)
def test_limits(run, pair, samples, gate, status):
    assert run("diff", *pair, "--inputs", samples, gate).status == status


@pytest.mark.parametrize("options", ["--max-error=2", "--max-error=-1%", "--min-top1=101%", "--min-top1=0.99"])
def test_bad_limits(run, pair, options):
    outcome = run("diff", *pair, options)
    assert outcome.status == 2 and options.partition("=")[0] in outcome.err


def test_an_added_output_passes_and_a_removed_one_fails(run, save):
    one = save("g (float[4] x) => (float[4] y) { y = Neg(x) }", "a.onnx")
    two = save("g (float[4] x) => (float[4] y, float[4] z) { y = Neg(x) z = Abs(x) }", "b.onnx")
    gates = {"fail_on": ["outputs"], "max_error": 0, "min_top1": 1}
    assert statuses(one, two, **gates) == ["passed"] * 3
    assert statuses(two, one, **gates) == ["failed"] * 3
    for option in ("--run", "--max-error=1%"):
        text = run("diff", one, two, option).out
        assert any(line.replace(":", "").split() == ["z", "added"] for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "g (float[4] x) => (int64[1] y) { y = ArgMax(x) }",
        "g (float[4] x) => (float[4] y) { y = Sub(x, x) }",
        "g (float[2,6] x) => (float[n,6] y) <bool[2] k = {0, 0}> { y = Compress <axis = 0> (x, k) }",
    ],
)
def test_outputs_that_show_nothing_pass_no_gate(save, text):
    path = save(text)
    assert statuses(path, path, max_error=0.1, min_top1=0.5) == ["not_evaluated"] * 2
    assert onnxtools.diff(path, path, layers=True).layers.culprits == ()


def test_an_empty_input(pair):
    samples = [{"x": np.ones((0, 2), "f")}, {"x": np.float32([[3, 4]])}]
    assert onnxtools.diff(*pair, inputs=samples, max_error=1).accuracy.error == pytest.approx(2 / 5)
    assert onnxtools.diff(*pair, inputs=samples[0], layers=True, run=True).layers.culprits == ()


def test_a_sample_that_only_b_refuses_fails_the_gate(save, pair, samples):
    narrow = save("g (float[N,2] x) => (float[2,2] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }", "narrow.onnx")
    (gate,) = onnxtools.diff(pair[0], narrow, inputs=samples, max_error=1).gates
    assert gate.status == "failed" and "1.npz" in gate.reason
    assert statuses(narrow, pair[0], inputs=samples, max_error=1) == ["not_evaluated"]


def test_random_models_get_the_same_draws(save):
    path = save("g (float[4] x) => (float[4] y) { n = RandomNormalLike(x) y = Add(x, n) }")
    assert onnxtools.diff(path, path, max_error=0).passed
    assert onnxtools.diff(path, None, layers=True).passed


def test_one_model_needs_something_to_compare(run, pair):
    assert run("diff", pair[0]).status == 2
    outcome = run("diff", pair[0], "--layers")
    assert outcome.status == 0 and "optimizer off" in outcome.out and "optimizer on" in outcome.out


def test_a_release_that_cannot_be_had_does_not_pass(run, pair, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNXTOOLS_OFFLINE", "1")
    monkeypatch.setenv("ONNXTOOLS_CACHE_DIR", str(tmp_path / "cache"))
    for options in ([], ["--layers"], ["--max-error=1%"]):
        assert run("diff", pair[0], "--runtime", "1.14", *options).status == 2


@pytest.mark.parametrize(("operator", "node"), [("Tanh", "first"), ("Exp", "second"), ("Add", "fourth")])
def test_the_first_node_that_the_optimizer_changes(run, save, monkeypatch, tmp_path, operator, node):
    """The faulty optimizer is played by a session that opens the model with one operator swapped."""
    opened = Session._open

    def open_wrongly(session, path, file_format):
        if session._options.optimization != "none":
            model = onnx.load(path)
            for each in model.graph.node:
                if each.op_type == operator:
                    each.op_type = "Sub" if operator == "Add" else "Sigmoid"
            path = tmp_path / "wrong.onnx"
            onnx.save(model, path)
        return opened(session, path, file_format)

    monkeypatch.setattr(Session, "_open", open_wrongly)
    outcome = run("diff", save(CHAIN), "--layers")
    assert outcome.status == 1
    assert (
        f"first node that differs: {node} ({operator})" in outcome.out and "only with the optimizer on" in outcome.out
    )


def test_a_provider_that_takes_no_node_does_not_pass(run, pair, monkeypatch):
    monkeypatch.setattr(Session, "fallback_warning", "the provider took none of its nodes")
    for options in (["--run"], ["--layers"], [pair[1], "--layers"], [pair[1], "--max-error=90%"]):
        outcome = run("diff", pair[0], *options)
        assert outcome.status == 2 and "took none" in outcome.err
