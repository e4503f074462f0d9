import hashlib
import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

COMPAT = Path(__file__).parents[1] / "samples" / "compat"
BRANCHES = """
    g (bool c, float[N] x) => (float[N] y) <float[1] w = {1}, float[1] other = {2}> {
        y = If(c) <
            then_branch = a () => (float[N] t) <float[1] k = {1}> { s = Add(x, w) t = Mul(s, k) },
            else_branch = b () => (float[N] e) { e = Mul(x, other) }>
    }
"""


@pytest.mark.parametrize("name", ["plain", "shaped"])
def test_plain_models_byte_for_byte(run, name):
    assert run("dump", COMPAT / f"{name}.onnx").out == (COMPAT / f"{name}.dump.txt").read_text()


@pytest.mark.parametrize(
    ("declared", "shown"),
    [
        ("float[N,?,0]", "FLOAT [N, ?, 0]"),
        ("float", "FLOAT []"),
        ("float[]", "FLOAT [unknown rank]"),
        ("seq(map(int64, double[2]))", "sequence<map<INT64, DOUBLE [2]>>"),
        ("optional(int8[1])", "optional<INT8 [1]>"),
        ("sparse_tensor(float[3])", "sparse<FLOAT [3]>"),
    ],
)
def test_types(run, save, declared, shown):
    assert f'    I: "x"             {shown}\n' in run("dump", save(f"g ({declared} x) => () {{}}")).out


def test_subgraphs_are_printed_in_place_and_counted(run, save):
    out = run("dump", save(BRANCHES)).out
    assert "    1 If\n    1 Add\n    2 Mul\n----- -----\n    4 Total\n" in out
    assert '    G then_branch: "a"\n        W: "k"             FLOAT [1]\n        Add("")\n' in out
    assert '            I "x" FLOAT [N]\n' in out


def test_functions_and_domains(run, save):
    out = run(
        "dump",
        save("""
        <ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[1] x) => (float[1] y) { y = local.F<slope = 0.5>(x) }
        <domain: "local", opset_import: ["" : 21]> F <slope> (a) => (b) { b = Elu<alpha: float = @slope>(a) }
        """),
    ).out
    assert "Opsets     = ai.onnx 21, local 1\n" in out
    assert "    1 local.F\n----- -----\n    1 Total\n" in out
    assert "local.F\n    A slope\n" in out
    assert '    Elu("")\n        A alpha: @slope\n' in out


def test_large_values_are_abbreviated_and_names_stay_on_their_line(run, save):
    small, medium, large = (numpy_helper.from_array(np.arange(size)) for size in (2, 50, 5000))
    node = helper.make_node("Op", [], ["a\n\x1b[2J"], big=large, mid=medium, several=[small, small], numbers=range(100))
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(np.float32([1, 2]), "s"), small, [3, 3])
    out = run("dump", save(helper.make_model(helper.make_graph([node], "g", [], [], sparse_initializer=[sparse])))).out
    assert "big: INT64, [...] (5,000 elements, shape [5000]), mid: INT64, [0 1 2 3 4 5 ...] (50 elements," in out
    assert "numbers: [0, 1, 2, 3, 4, 5, ...] (100 elements), several: [INT64, [0 1], INT64, [0 1]]" in out
    assert '"s"             FLOAT [3, 3] sparse, 2 stored' in out
    assert 'O "a\\n\\x1b[2J" ' in out


def test_sections_and_operator_filter(run, save):
    out = run("dump", save(BRANCHES), "--section", "operators,initializers", "--section", "nodes", "--op", "add").out
    assert [line.split()[0] for line in out.splitlines() if line.startswith("[")] == [
        "[Operators]",
        "[Initializers]",
        "[Nodes]",
    ]
    assert "    1 Add\n----- -----\n    1 Total\n" in out
    assert '\n"w" ' in out
    assert "Mul" not in out
    assert '"other"' not in out


def test_an_operator_that_is_absent_is_exit_1(run, save):
    outcome = run("dump", save(BRANCHES), "--op", "Conv")
    assert (outcome.status, outcome.out) == (1, "")


def test_json(run, save):
    report = json.loads(run("dump", "--json", save(BRANCHES)).out)
    assert report["operators"] == {"If": 1, "Add": 1, "Mul": 2}
    assert [node["type"] for node in report["nodes"][0]["subgraphs"][0]["nodes"]] == ["Add", "Mul"]


def test_json_is_strict(run, save):
    model = helper.make_model(helper.make_graph([helper.make_node("Op", [], [], low=-np.inf)], "g", [], []))
    assert json.loads(run("dump", "--json", save(model)).out)["nodes"][0]["attrs"] == {"low": "-Infinity"}


HASHED = """g (bool c) => (float[] y) <float[3] w = {{1, 2, {}}}> {{
    k = Constant <value = float[1] {{{}}}> ()
    l = Constant <value_floats = [{}]> ()
    y = If <then_branch = t () => (float[] p) <float[2] v = {{1, {}}}> {{ p = Neg(v) }},
            else_branch = e () => (float[] n) {{ n = Neg(w) }}> (c)
}}"""


@pytest.mark.parametrize("changed", range(4))
def test_a_hash_shows_what_the_listing_leaves_out(run, save, changed):
    values = ["3", "0.0", "0.0, " * 40 + "1.0", "2"]
    before = save(HASHED.format(*values), "a.onnx")
    values[changed] += "1" if changed != 1 else "000000001"
    after = save(HASHED.format(*values), "b.onnx")
    listings = [run("dump", "--hash", path).out.splitlines() for path in (before, after)]
    ((old, new),) = [pair for pair in zip(*listings, strict=True) if pair[0] != pair[1]]
    assert old.split("sha256:")[1] != new.split("sha256:")[1]
    assert [re.sub(" sha256:[0-9a-f]{16}", "", line) for line in listings[0]] == run("dump", before).out.splitlines()


def test_a_hash_is_that_of_the_elements(run, save):
    path = save(HASHED.format(3, 5, 1.0, 2))
    found = json.loads(run("dump", "--hash", "--json", path).out)
    assert found["initializers"][0]["sha256"] == hashlib.sha256(struct.pack("<3f", 1, 2, 3)).hexdigest()
    assert found["nodes"][0]["sha256"] == {"value": [hashlib.sha256(struct.pack("<f", 5)).hexdigest()]}
    assert "sha256" not in run("dump", "--json", path).out


def test_spaces_after_commas_and_an_operator_that_is_not_there(run, save):
    path = save("g (float[2] x) => (float[2] y) { a = Abs (x) b = Neg (a) y = Relu (b) }")
    clean = run("dump", path, "--op=Abs,Relu", "--section=operators,nodes")
    assert "Relu(" in clean.out and not clean.err
    assert run("dump", path, "--op", "Abs, Relu,", "--section", "operators, nodes") == clean
    assert "it has no Rlu node" in run("dump", path, "--op", "Abs, Rlu").err
    assert run("dump", path, "--op", " , ").status == 2
