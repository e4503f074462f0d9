import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtools

ALL = "interface,graph,weights,outputs"


def model(body="t = MatMul(x, w) y = Add(t, b)", *, rows="2", width=100, seed=0, output="y", **scalars):
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
    built = onnx.parser.parse_model(f"{header} g (float[{rows},4] x) => (float[{rows},?] {output}) {{ {body} }}")
    random = np.random.default_rng(seed)
    tensors = {"w": random.random((4, width), "f"), "b": random.random(1, "f")}
    tensors |= {name: np.float32(value) for name, value in scalars.items()}
    built.graph.initializer.extend(numpy_helper.from_array(np.array(array), name) for name, array in tensors.items())
    return built


def statuses(one, other, **options):
    return {gate.name: gate.status for gate in onnxtools.diff(one, other, **options).gates}


SCALED = "t = MatMul(x, w) y = Mul(t, k)"
ROUNDED = "a = Abs(x) t = MatMul(a, w) q = QuantizeLinear(t, k) y = DequantizeLinear(q, k)"
SCALAR = "c = Constant <value_float = {}.0> () y = Mul(x, c)"
HELD = "c = Constant <value = float[1] {{{}}}> () y = Add(x, c)"


@pytest.mark.parametrize(
    ("one", "other", "failing"),
    [
        (model(), model(), ""),
        (model(), model("[n] u = MatMul(x, w) y = Add(b, u)"), ""),
        (model(), model(seed=1), "weights outputs"),
        (model(), model("t = MatMul(x, w) z = Add(t, b)", output="z"), "interface"),
        (model(), model(rows="N"), "interface"),
        (model(), model("t = MatMul(x, w) u = Add(t, b) y = Identity(u)"), "graph"),
        (model(), model("t = MatMul(x, w) y = Sub(t, b)"), "graph outputs"),
        (model(SCALED, k=2), model(SCALED, k=3), "graph weights outputs"),
        (model(ROUNDED, k=0.1), model(ROUNDED, k=0.3), "weights outputs"),
        (model(HELD.format(1)), model(HELD.format(2)), "weights outputs"),
        (model(SCALAR.format(1)), model(SCALAR.format(2)), "graph weights outputs"),
    ],
)
def test_each_gate_fails_for_its_own_kind(one, other, failing):
    expected = {kind: "failed" if kind in failing else "passed" for kind in ALL.split(",")}
    assert statuses(one, other, fail_on=ALL) == expected


@pytest.mark.parametrize(
    ("operator", "old", "new", "failing"),
    [
        ("TreeEnsembleRegressor", "target_weights = [1.0]", "target_weights = [2.0]", "weights"),
        ("TreeEnsembleClassifier", "nodes_featureids = [1]", "nodes_featureids = [2, 0, 0]", "weights"),
        ("TreeEnsembleClassifier", "classlabels_int64s = [1]", "classlabels_int64s = [2]", "graph"),
        ("TreeEnsembleRegressor", "n_targets = 1", "n_targets = 2", "graph"),
        ("TreeEnsemble", "leaf_weights = float[1] {1}", "leaf_weights = float[2] {1, 2}", "weights"),
        ("SVMClassifier", "rho = [1.0]", "rho = [2.0], prob_a = [1.0]", "weights"),
        ("SVMRegressor", 'kernel_type = "RBF"', 'kernel_type = "POLY"', "graph"),
        ("LinearRegressor", "intercepts = [1.0]", "intercepts = [2.0]", "weights"),
        ("Scaler", "scale = [1.0]", "scale = [2.0]", "weights"),
        ("LabelEncoder", 'keys_strings = ["a"]', 'keys_strings = ["b"]', "weights"),
        ("Custom", "table = float[2] {1, 2}", "table = float[2] {1, 3}", "weights"),
        ("Custom", "table = [1.0, 2.0]", "table = [1.0, 3.0]", "graph weights"),
    ],
)
def test_learned_numbers_in_attributes_are_weights(operator, old, new, failing):
    pair = (model(f"y = ai.onnx.ml.{operator} <{attributes}> (x)") for attributes in (old, new))
    expected = {kind: "failed" if kind in failing else "passed" for kind in ("graph", "weights")}
    assert statuses(*pair, fail_on=["graph", "weights"]) == expected


def test_the_same_graph_has_the_same_macs_though_they_are_unknown():
    body = "y = my.Unknown(x, w)"
    assert statuses(model(body), model(body, seed=1), max_growth={"macs": 0}) == {"macs": "passed"}


@pytest.mark.parametrize("weights", [True, False])
def test_floats_that_set_a_size_are_part_of_the_graph(weights):
    pair = [model('r = Resize(x, "", k) y = my.Unknown(r, w)', k=[rows, 1]) for rows in (1, 2)]
    found = statuses(*pair, fail_on=["graph"], max_growth={"macs": 0}, weights=weights)
    assert found == {"graph": "failed", "macs": "not_evaluated"}


def test_only_a_gate_decides_the_exit_code(run, save):
    paths = save(model(), "a.onnx"), save(model(seed=1), "b.onnx")
    outcome = run("diff", *paths, "--fail-on", "interface, Graph", "--max-growth", "0", "--json")
    found = json.loads(outcome.out)
    assert (outcome.status, found["identical"], found["passed"], len(found["gates"])) == (0, False, True, 5)
    outcome = run("diff", *paths, "--fail-on", "weights", "--fail-on", "graph")
    assert outcome.status == 1 and outcome.out.endswith("weights  failed  2 weights changed\n")


@pytest.mark.parametrize(
    ("limit", "status"), [("7%", 0), ("6.9 %", 1), ("size=7%,macs=6%", 1), ("50%,macs=6%", 1), ("parameters=7%", 0)]
)
def test_growth_up_to_the_limit_passes(run, save, limit, status):
    paths = save(model(), "a.onnx"), save(model(width=107), "b.onnx")
    assert run("diff", *paths, "--max-growth", limit).status == status
    assert run("diff", *reversed(paths), "--max-growth", limit).status == 0


def test_macs_that_depend_on_a_dim():
    narrow, wide = model(rows="N"), model(rows="N", width=110)
    limit = {"macs": 0.05}
    assert statuses(narrow, model(rows="N", seed=1), max_growth=limit) == {"macs": "passed"}
    assert statuses(narrow, wide, max_growth=limit) == {"macs": "not_evaluated"}
    assert statuses(narrow, wide, max_growth=limit, dims={"N": 1}) == {"macs": "failed"}


@pytest.mark.parametrize("options", ["--max-growth=5%", "--fail-on=outputs"])
def test_a_gate_that_cannot_be_evaluated_does_not_pass(run, save, options):
    path = save(model("y = my.Unknown(x, w)"))
    outcome = run("diff", path, save(model("y = my.Other(x, w)"), "other.onnx"), options)
    assert outcome.status == 2 and "not evaluated" in outcome.out and "could not be evaluated" in outcome.err


def test_missing_weights_do_not_pass(run, tmp_path):
    one, other = (onnxtools.create(tmp_path / name / "m.onnx", 21, external_data=True) for name in "ab")
    other.data_file.unlink()
    outcome = run("diff", one.path, other.path, "--fail-on", "interface,weights")
    assert outcome.status == 2 and "m.onnx.data" in outcome.err.splitlines()[-1]
    assert not onnxtools.diff(one.path, other.path, fail_on=["weights"]).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fail-on=nodes", "'nodes'"),
        ("--fail-on=", "interface, graph"),
        ("--fail-on=weights --no-weights", "--no-weights"),
        ("--max-growth=5", "5%"),
        ("--max-growth=-5%", "percentage"),
        ("--max-growth=speed=5%", "'speed'"),
    ],
)
def test_bad_gates(run, save, options, message):
    path = save(model())
    outcome = run("diff", path, path, *options.split())
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err
