import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

COMPAT = Path(__file__).parents[1] / "samples/compat"
NESTED = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (float[N, 2] x, float[7, 2] z, bool c) => (float y, float u) {
    [choice] y = If (c) <
        then_branch = yes () => (float t) <float[2] k = {1, 2}> { [adder] t = Add (x, k) },
        else_branch = no () => (float e) <float[2] k = {3, 5}> { e = local.Leak <slope = 0.1> (k2) k2 = Mul (x, k) }
    >
    u = local.Leak <slope = 0.5> (z)
}
<domain: "local", opset_import: ["" : 21]>
Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""


def holding(**arrays):
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    return helper.make_model(
        helper.make_graph([], "g", [], list(map(helper.make_empty_tensor_value_info, arrays)), tensors)
    )


def test_the_listing_is_the_replaced_tool_s(run):
    assert run("inspect", COMPAT / "plain.onnx").out == (COMPAT / "plain.inspect.txt").read_text()


def test_a_lookup_keeps_the_replaced_tool_s_lines(run):
    out = run("inspect", COMPAT / "shaped.onnx", "%target", "conv.bias").out
    kept = [line for line in out.splitlines() if not line.startswith(" ")]
    assert kept == (COMPAT / "shaped.lookup.txt").read_text().splitlines()
    assert "  producer: shape (Constant)\n  consumers: flatten (Reshape)\n" in out
    assert "  min: 0, max: 0.25, mean: 0.125, std: 0.125\n  zeros: 1 (50.0%), NaN: 0, Inf: 0\n" in out


def test_subgraphs_and_functions_are_listed_with_types(run, save):
    lines = run("inspect", save(NESTED), "--dim", "N=3").out.splitlines()
    assert "  %y[FLOAT, 3x2] = If[else_branch = <graph no>, then_branch = <graph yes>](%c)" in lines
    at = lines.index("  %k2[FLOAT, 3x2] = Mul(%x, %k)")
    assert lines[at + 1] == "  %e[FLOAT, 3x2] = local.Leak[slope = 0.1](%k2)"
    assert lines[-6:-2] == ["function local.Leak[slope] (", "  %a[FLOAT, ?x2]", ") {", lines[-3]]
    assert lines[-3] == "  %b[FLOAT, ?x2] = LeakyRelu[alpha = @slope](%a)"


def test_the_listing_as_json(run, save):
    report = json.loads(run("inspect", "-j", save(NESTED)).out)
    branch = report["graph"]["nodes"][0]["subgraphs"][0]
    assert (branch["attribute"], branch["outputs"]) == (
        "then_branch",
        [{"name": "t", "type": "float32", "shape": ["N", 2]}],
    )
    assert report["functions"][0]["nodes"][0]["type"] == "LeakyRelu"


def test_each_scope_has_its_own_value_of_a_name(run, save):
    first, second, x = json.loads(run("inspect", "--json", save(NESTED), "k", "%x").out)["matches"]
    assert (first["statistics"]["mean"], second["statistics"]["mean"]) == (1.5, 4)
    assert [each["type"] for each in first["consumers"]] == ["Add"] and first["scope"].endswith("then_branch")
    assert (x["kind"], [each["type"] for each in x["consumers"]]) == ("input", ["Add", "Mul"])


def test_a_node(run, save):
    out = run("inspect", save(NESTED), "adder").out
    assert out.startswith("node: adder\n  %t[FLOAT, Nx2] = Add(%x, %k)\n  inputs: %x[FLOAT, Nx2], %k[FLOAT, 2]\n")
    assert "consumers: choice (If)" in out


@pytest.mark.parametrize(
    ("name", "found"),
    [("%1", ["%1"]), ("%%1", ["%1"]), ("1", ["1"]), ("w[0]", ["w[0]"]), ("w?", ["w0"]), ("%w*", ["w[0]", "w0"])],
)
def test_literal_names_come_before_globs(run, save, name, found):
    path = save(holding(**dict.fromkeys(["%1", "1", "w[0]", "w0"], np.zeros(1))))
    assert [each["name"] for each in json.loads(run("inspect", "--json", path, name).out)["matches"]] == found


def test_an_unknown_name_gives_the_nearest_and_the_rest_is_shown(run):
    outcome = run("inspect", COMPAT / "plain.onnx", "conv.wieght", "probs")
    assert outcome.status == 1 and "Nearest names: conv.weight" in outcome.err
    assert "a graph output" in outcome.out


def test_full_prints_every_element_exactly(run, save):
    array = np.random.default_rng(0).normal(size=(2, 3, 5000)).astype(np.float32)
    path = save(holding(w=array))
    rows = run("inspect", path, "w", "--full").out.partition("elements:\n")[2].splitlines()
    assert np.array_equal(np.array([x for row in rows for x in row.partition("] ")[2].split()], "f"), array.ravel())
    assert rows[-1].startswith("    [1, 2, 4096] ")
    assert (
        json.loads(run("inspect", path, "w", "--full", "--json").out)["matches"][0]["elements"]
        == array.ravel().tolist()
    )


@pytest.mark.parametrize(
    ("array", "saved"),
    [
        (np.arange(6, dtype=np.float16).reshape(2, 3), "float16"),
        (np.array(7), "int64"),
        (np.zeros((0, 2), bool), "bool"),
        (np.array([1.5, -2], ml_dtypes.bfloat16), "float32"),
        (np.array([1.5, -2], ml_dtypes.float8_e5m2), "float32"),
        (np.array([-8, 7, 1], ml_dtypes.int4), "int8"),
        (np.array(["é", "three"], object), "<U5"),
    ],
)
def test_save_loads_in_plain_numpy(run, save, tmp_path, array, saved):
    assert run("inspect", save(holding(w=array)), "w", "--save", tmp_path / "w.npy").status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), array.astype(saved), strict=True)


def test_constants_in_every_attribute_show_their_values(run, save):
    path = save(
        "g () => (float a, float b) { a = Constant <value_floats = [1.0, 3.0]> () b = Constant <value_int = 4> () }"
    )
    out = run("inspect", path).out
    assert "() value=[1. 3.]\n" in out and "() value=4\n" in out
    assert "mean: 2," in run("inspect", path, "a").out


def test_a_missing_weight_file_is_an_error_only_when_it_is_read(run, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(holding(w=np.ones(1000)), path, save_as_external_data=True, location="gone.data")
    (tmp_path / "gone.data").unlink()
    assert run("inspect", path).status == 0
    outcome = run("inspect", path, "w")
    assert outcome.status == 2 and "float64 (1000,)" in outcome.out and "gone.data" in outcome.err.splitlines()[-1]
    assert run("inspect", path, "w", "--save", tmp_path / "w.npy").status == 2
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--full"], "NAME"),
        (["*", "--save", "w.npy"], "match 2"),
        (["a", "--save", "model.onnx"], "never written over"),
        (["--graph", "g.pdf"], ".mmd"),
        (["--radius", "1"], "--graph"),
        (["a", "--graph", "g.dot", "--full"], "combine"),
    ],
)
def test_bad_usage(run, save, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    outcome = run("inspect", save(holding(a=np.ones(1), b=np.ones(1))), *arguments)
    assert (outcome.status, outcome.out) == (2, "") and words in outcome.err


def test_control_characters_are_escaped(run, save):
    path = save(holding(**{"a\n\x1b[2J": np.array(["\x1b\n"], object)}))
    for arguments in ([], ["*", "--full"]):
        out = run("inspect", path, *arguments).out
        assert "a\\n\\x1b[2J" in out and "\x1b" not in out


def test_full_json_refuses_what_would_not_fit_in_memory(run, save):
    model = holding()
    values, indices = numpy_helper.from_array(np.ones(1), "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**31]))
    outcome = run("inspect", save(model), "w", "--full", "--json")
    assert (outcome.status, outcome.out) == (2, "") and "--save" in outcome.err
