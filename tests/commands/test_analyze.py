import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

SAMPLES = Path(__file__).parents[1] / "samples"
TITLES = ["Model Overview", "Model Inputs/outputs Overview", "Model Operators Overview"]
NETWORK = """g (float[batch, seq, 2] x) => (float y) <float[2, 2] a = {1, 2, 3, 4}, float[2, 2] b = {1, 2, 3, 4}> {
    ["/body/layer.0/dense/MatMul"] h = MatMul (x, a)
    ["/body/layer.1/dense/MatMul"] k = MatMul (h, b)
    ["/head/Transpose"] t = Transpose <perm = [0, 2, 1]> (k)
    ["/head/MatMul"] y = MatMul (k, t)
}"""
BOUND = "--dim", "batch=3", "--dim=seq=5"
MACS = 3 * (2 * 5 * 4 + 5 * 5 * 2)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(text, first):
    return next(row for line in text.splitlines() if (row := re.split(r"\s{2,}", line.strip()))[0] == first)


def test_the_default_is_all_three_tables(run, save):
    path = save(NETWORK)
    out = run("analyze", path, *BOUND).out
    assert out == run("analyze", "--all", path, *BOUND).out
    assert [line for line in out.splitlines() if line[:1].isalpha()] == TITLES
    assert cells(out, "model_MACs")[1] == str(MACS) and cells(out, "model_params")[1] == "8"
    assert cells(out, "output 0") == ["output 0", "y", "[3, 5, 5]", "float32", "300"]
    assert cells(out, "Total") == ["Total", "4", str(MACS), "8", "100.0%"]
    assert "█" not in out and "\x1b" not in out


@pytest.mark.parametrize(("flag", "title"), list(zip(["--info", "--io", "--op"], TITLES, strict=True)))
def test_each_table_alone(run, save, flag, title):
    out = run("analyze", flag, save(NETWORK), *BOUND).out
    assert [each for each in TITLES if each in out] == [title]


def test_free_dims_give_a_number_a_formula_and_the_flags_that_bind_them(run, save):
    path = save(NETWORK)
    out = run("analyze", path).out
    assert cells(out, "sample_dims")[1] == "batch=1, seq=128"
    assert cells(out, "model_MACs")[1] == cells(out, "Total")[2] == f"{2 * 128 * 4 + 128 * 128 * 2:,}"
    assert cells(out, "output 0")[2:] == ["[1, 128, 128]", "float32", "65,536"]
    (formula,) = re.findall(r"MACs = (.*)", out)
    assert eval(formula, {"batch": 3, "seq": 5}) == MACS and out.count(formula) == 1
    assert "--dim batch=1 --dim seq=128" in out
    totals = json.loads(run("analyze", "--json", path).out)["totals"]
    assert totals["macs"] is None and eval(totals["macs_formula"], {"batch": 3, "seq": 5}) == MACS


@pytest.mark.parametrize(
    "shape", ["x=3,5,2", "x=3x5x2", "x=[3, 5, 2]", "x:3,5,2", "x: 3, 5, 2", "3,5,2", "3x5x2", "(3, 5, 2)"]
)
def test_spellings_of_an_input_shape(run, save, shape):
    assert json.loads(run("analyze", "--json", "--input-shape", shape, save(NETWORK)).out)["totals"]["macs"] == MACS


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim", "bach=1"], "batch"),
        (["--input-shape", "z=1"], "x"),
        (["--input-shape", "x=1,1,9"], "/body/layer.0/dense/MatMul"),
        (["--dim", "batch"], "needs a name and a size"),
        (["--dim", "batch=-1"], "whole number"),
        (["--input-shape", "x=1,,2"], "whole number"),
        (["--dim", "seq=1", "--dim", "seq=2"], "twice"),
        (["--top", "0"], "1 or more"),
        (["--html", "model.onnx"], "never written over"),
    ],
)
def test_bad_options(run, save, flags, words):
    outcome = run("analyze", save(NETWORK), *flags)
    assert (outcome.status, outcome.out) == (2, "") and words in outcome.err


def test_modules_fold_and_depth_cuts(run, save):
    path = save(NETWORK)
    out = run("analyze", "--modules", path, *BOUND).out
    assert cells(out, "└─ layer.0-1, x2")[1:3] == ["120", "8"] and "dense" in out
    assert "layer" not in run("analyze", "--modules", "--depth", 1, path, *BOUND).out


def test_top(run, save):
    lines = run("analyze", "--top", 2, save(NETWORK), *BOUND).out.splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["/head/MatMul", "/body/layer.0/dense/MatMul"]


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_bars_and_colour_on_a_terminal(run, save, monkeypatch, no_colour):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    out = run("analyze", "--op", save(NETWORK), *BOUND).out
    assert "█" * 20 in out and ("\x1b[" in out) == (not no_colour)


def test_uncounted_nodes_are_listed_with_their_cause(run, save):
    path = save("""g (float[2, 4] x, float[?, 4] z, float[4, 3] w) => (float a, float b) {
        a = MatMul (x, w)
        [late] b = MatMul (z, w)
    }""")
    out = run("analyze", "--info", path).out
    assert cells(out, "model_MACs")[1] == "at least 24" and "late (MatMul)" in out and "--input-shape" in out
    report = json.loads(run("analyze", "--json", path).out)
    assert [(each["node"], each["type"]) for each in report["uncounted"]] == [("late", "MatMul")]
    assert (report["totals"]["macs"], report["totals"]["macs_counted"]) == (None, 24)


def test_node_files(run, save):
    out = run("analyze", "--all", "--node_csv", "--node-json", save(NETWORK), "--output-dir", "out", *BOUND).out
    assert TITLES[0] in out and out.endswith("Saved out/model.nodes.csv\nSaved out/model.nodes.json\n")
    with open("out/model.nodes.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    nodes = json.loads(Path("out/model.nodes.json").read_text())
    assert list(rows[0])[:7] == list(nodes[0])[:7] == ["name", "type", "inputs", "output", "params", "macs", "attrs"]
    assert sum(int(row["macs"]) for row in rows) == sum(node["macs"] for node in nodes) == MACS
    assert json.loads(rows[2]["attrs"]) == nodes[2]["attrs"] == {"perm": [0, 2, 1]}
    assert (nodes[3]["output_shapes"], nodes[3]["output_bytes"]) == ([[3, 5, 5]], 300)


def test_names_stay_text(run, save):
    names = ["=1+1", "+a", "-a", "@a", 'a,"b"\nc', "\x1b[2J[bold]"]
    model = onnx.parser.parse_model(
        f"g (float[1] x) => (float y0) {{ {' '.join(f'y{n} = Relu (x)' for n in range(6))} }}"
    )
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    out = run("analyze", "--top", 9, "--node_csv", save(model)).out
    assert "\\x1b[2J[bold]" in out and "\x1b" not in out
    with open("model.nodes.csv", newline="", encoding="utf-8") as file:
        cells = [row["name"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+a", "'-a", "'@a", *(name.encode("unicode_escape").decode() for name in names[4:])]


def test_json_stays_one_document_beside_files(run, save):
    report = json.loads(run("analyze", "--json", "--all", "--node_csv", save(NETWORK)).out)
    assert report["files"] == {"node_csv": "model.nodes.csv"} and report["schema_version"] == 1


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("ort/conv.*.ort")), ids=lambda path: path.name)
def test_an_ort_file_has_the_macs_of_its_source(run, path):
    source, converted = (json.loads(run("analyze", "--json", each).out) for each in (SAMPLES / "ort/conv.onnx", path))
    for key in ("macs", "macs_formula"):
        assert converted["totals"][key] == source["totals"][key]
    assert converted["uncounted"] == []


def test_an_edit_alone_prints_no_tables_and_tables_describe_its_result(run, save):
    path = save("g (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }")
    edit = "analyze", path, "--batch", 4, "-o", "four.onnx", "--no-verify"
    assert TITLES[0] not in run(*edit).out
    assert cells(run(*edit, "--info").out, "model_MACs")[1] == "16"
    report = json.loads(run(*edit, "--json").out)
    assert report["totals"]["macs"] == 16 and "edit" in report


def test_the_tables_need_no_heavy_library(save):
    script = "import sys; from onnxtools.cli import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script, "analyze", save(NETWORK)], capture_output=True, text=True)
    assert TITLES[0] in done.stdout and not {"onnx", "sympy", "rich", "jinja2"} & set(done.stderr.split())


def test_csv_keeps_names_readable_in_lists(run, save, tmp_path):
    path = save('g (float[1] "größe") => (float[1] y) { y = Relu("größe") }')
    run("analyze", path, "--node_csv", "--output-dir", tmp_path)
    assert "größe" in (tmp_path / "model.nodes.csv").read_text("utf-8")


def test_csv_escapes_control_characters(run, save, tmp_path):
    model = onnx.load(save("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = "a\x1b[2J\x9b\nb"
    run("analyze", save(model), "--node_csv", "--output-dir", tmp_path)
    lines = (tmp_path / "model.nodes.csv").read_text("utf-8").splitlines()
    assert len(lines) == 2 and lines[1].isprintable()
    assert json.loads(next(csv.DictReader(lines))["output"]) == [model.graph.node[0].name]
