"""The tables of `analyze` with free dims, and on a terminal."""

import json
import re
import shlex

import pytest
from rich.cells import cell_len

LONG = "/a_model_with_a_long_name/编码器的第一层/and_a_long_block_name_within_that_first_layer"
STRIDED = f"""g (float["p2o.Dynamic.0", 1, "p2o.DynamicDimension.1", "p2o.DynamicDimension.2"] x) => (float y)
    <float[1, 1, 3, 3] w = {{1, 2, 3, 4, 5, 6, 7, 8, 9}}> {{
    ["{LONG}/first/Conv"] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
    ["{LONG}/second/Conv"] y = Conv <strides = [3, 3]> (a, w)
}}"""
MACS = 9 * (64 * 64 + 21 * 21)
TABLES = "--all", "--modules", "--top", 5


def rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_the_numbers_are_those_that_the_advised_flags_give(run, on_screen, save):
    path = save(STRIDED)
    advice = re.search(r"as in:\n(.*?)\n\n", on_screen(60, "analyze", path), re.DOTALL)[1]
    assert "\\\n" in advice
    free = run("analyze", path, *TABLES).out
    bound = run("analyze", path, *TABLES, *shlex.split(advice.replace("\\\n", ""))).out
    tables = free.partition("\nFree Dims")[0].replace(", at sample sizes", "").replace("sample_dims", "dims")
    assert rows(tables) == rows(bound)
    assert ["model_MACs", f"{MACS:,}"] in rows(free)
    assert ["p2o.DynamicDimension.1", "128", "x, axis 2"] in rows(free)


def test_formulas_gives_one_in_every_row(run, save):
    out = run("analyze", save(STRIDED), "--modules", "--formulas").out
    sizes = {"p2o_Dynamic_0": 1, "p2o_DynamicDimension_1": 128, "p2o_DynamicDimension_2": 128}
    formulas = {row[0].split()[-1]: row[1] for row in rows(out) if row[0].endswith(("first", "second", "Total"))}
    macs = {name: eval(formula, sizes) for name, formula in formulas.items()}
    assert macs == {"first": 9 * 64 * 64, "second": 9 * 21 * 21, "Total": MACS}


def test_formulas_alone_shows_the_default_tables_even_beside_a_file(run, save, tmp_path):
    out = run("analyze", save(STRIDED), "--formulas", "--node_csv", "--output-dir", tmp_path).out
    assert "Model Operators Overview\n" in out


@pytest.mark.parametrize("columns", [60, 80, 100])
@pytest.mark.parametrize("flags", [(), ("--formulas",)], ids=str)
def test_everything_fits_the_terminal(on_screen, save, columns, flags):
    out = on_screen(columns, "analyze", save(STRIDED), *TABLES, *flags)
    assert max(map(cell_len, out.splitlines())) <= columns
    assert flags or out.count(f"{MACS:,}") == 7


def test_a_wrapped_formula_can_be_joined_again(on_screen, save):
    formula = re.search(r"MACs =(.*)--formulas", on_screen(60, "analyze", save(STRIDED)), re.DOTALL)[1]
    sizes = {"p2o_Dynamic_0": 1, "p2o_DynamicDimension_1": 128, "p2o_DynamicDimension_2": 128}
    assert formula.count("\n") > 2 and eval(f"({formula})", sizes) == MACS


def test_numbered_inputs_fold_but_not_in_json(run, save):
    names = [f"past{index}" for index in range(5)]
    inputs = ", ".join(f"float[n, {3 if name == 'past4' else 2}] {name}" for name in names)
    path = save(f"g ({inputs}) => (float y) {{ y = Concat <axis = 1> ({', '.join(names)}) }}")
    assert rows(run("analyze", "--io", path).out)[2:4] == [
        ["inputs", "past{0-3} (x4)", "[1, 2]", "float32", "8 each"],
        ["input 4", "past4", "[1, 3]", "float32", "12"],
    ]
    assert [value["name"] for value in json.loads(run("analyze", "-j", path).out)["inputs"]] == names


def test_on_a_terminal_operators_that_cost_nothing_share_a_row(run, on_screen, save):
    operators = ["Relu", "Abs", "Neg", "Exp", "Log", "Sin", "Cos", "Tanh", "Erf", "Relu"]
    nodes = " ".join(f"v{index + 1} = {name} (v{index})" for index, name in enumerate(operators))
    path = save(f"g (float[2] v0) => (float[2] v10) {{ {nodes} }}")
    out = on_screen(80, "analyze", "--op", path)
    assert ["(9 others)", "10", "0", "0"] in rows(out) and "The others: Relu (2), Abs (1)," in out
    assert ["Relu", "2", "0", "0"] in rows(run("analyze", "--op", path).out)


def test_a_model_without_macs_or_axis_names_is_explained(run, save):
    path = save("""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>
    g (float[?, 4] x) => (float[?, 4] y) { y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x) }""")
    out = run("analyze", path).out
    assert "No node has MACs" in out and "are attributes" in out and out.endswith("--input-shape x=1,4\n")
    assert "?" not in run("analyze", path, "--input-shape", "x=1,4").out
