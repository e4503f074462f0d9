"""The HTML report's figures say what they leave out, add up, and can be read."""

import json

import numpy as np
import pytest
from onnx import numpy_helper, parser

from tests.render.pages import BROKEN_WORDS, CLIPPED, NAMES, NETWORK, chain, column, facts


def test_live_bytes_are_a_lower_bound_beside_a_value_of_unknown_size(browser, report):
    model = "g (float[100] x) => (int64 y) { [first] a = Abs (x) [find] b = NonZero (a) [last] y = Neg (b) }"
    browser.open(report(model))
    assert browser.texts("#memory-reading") == ["Peak of at least 800 B at first"]
    browser.click(NAMES, "find")
    assert facts(browser)["Live bytes"] == "at least 400, without 1 value of unknown size"
    browser.click(NAMES, "first")
    assert facts(browser)["Live bytes"] == "800"


def test_the_cheaper_branch_shows_its_macs_outside_the_total(browser, report):
    model = """g (float[2, 2] x, bool on) => (float y) <float[2, 2] w = {1, 2, 3, 4}, float[2, 1] v = {1, 2}> {
        y = If <
            then_branch = t () => (float a) { [wide] a = MatMul (x, w) },
            else_branch = e () => (float b) { [narrow] b = MatMul (x, v) }
        > (on)
    }"""
    browser.open(report(model))
    browser.click("#operators button", "MatMul")
    assert (column(browser, "MACs"), column(browser, "Share")) == (["8", "(4)"], ["100.0%", "not in total"])
    browser.click(NAMES, "narrow")
    assert facts(browser)["MACs"].startswith("4 if its branch runs")


def test_values_computed_from_constants_alone_are_no_activations(browser, report):
    model = """g (float[1, 100] x) => (float y) <int64[2] shape = {100, 50}> {
        w = ConstantOfShape (shape)
        t = Abs (w)
        [product] y = MatMul (x, t)
    }"""
    browser.open(report(model))
    assert browser.texts("#memory-reading") == [f"Peak of {(100 + 50) * 4} B at product"]


def test_a_wide_picture_opens_readable_and_has_a_key(browser, report, graphviz):
    branches = " ".join(f'["/part{at}x/M"] b{at} = MatMul (x, w)' for at in range(10))
    joined = ", ".join(f"b{at}" for at in range(10))
    browser.open(report(f"g (float[2, 1] x) => (float y) <float[1, 1] w = {{2}}> {{ {branches} y = Sum ({joined}) }}"))
    assert browser.box("#picture svg")["width"] > browser.box("#picture")["width"]
    sizes = """[...document.querySelectorAll("#picture text")].map(
        text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"""
    assert min(browser.evaluate(sizes)) > 10.9
    assert browser.texts("#key li") == ["≥ 5% of the MACs here", "input", "output"]


def test_strings_are_shown_as_text(browser, report):
    model = """g (float[1, 1, 4] x) => (float y) { [pool] y = MaxPool <kernel_shape = [2], auto_pad = "VALID"> (x) }"""
    browser.open(report(model))
    browser.click(NAMES, "pool")
    assert facts(browser)["auto_pad"] == '"VALID"'


@pytest.fixture
def profile(run, save, tmp_path):
    def profile(model):
        outcome = run("profile", save(model), "--runs", 3, "--html", tmp_path / "time.html", "--json")
        return tmp_path / "time.html", json.loads(outcome.out)["models"][0]

    return profile


def test_the_nodes_of_an_operator_add_up_to_its_time_and_name_their_fusion(browser, profile):
    model = parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
    g (float[256, 512] x, float[256, 512] gate) => (float[256, 512] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        [shift] b = Add (x, bias)
        d = Div (b, root)
        e = Erf (d)
        s = Add (e, one)
        [fused] m = Mul (b, s)
        [halve] h = Mul (m, half)
        [alone] y = Mul (h, gate)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(512, "f"), "bias"))
    page, measured = profile(model)
    times = {row["name"]: row["ms"] for row in measured["operators"]}
    assert set(times) == {"BiasGelu", "Mul"}
    browser.open(page)
    for operator, ms in times.items():
        browser.click("#operators button", operator)
        listed = sum(float(cell.removesuffix(" ms")) for cell in column(browser, "Time") if cell)
        assert listed == pytest.approx(ms, rel=0.01)
    browser.click("#operators button", "Mul")
    rows = dict(zip(browser.texts(NAMES), column(browser, "Operator"), strict=True))
    assert rows == {"alone": "Mul", "fused": "Mulran as BiasGelu", "halve": "Mulran as BiasGelu"}


def test_the_profile_page_keeps_words_whole_on_a_phone(browser, profile):
    model = chain({name.replace("body", "encoder/attention"): width for name, width in NETWORK.items()})
    model.ir_version, model.opset_import[0].version = 9, 17
    browser.open(profile(model)[0], width=390)
    assert "attention" in browser.texts("#details button")
    assert browser.evaluate(CLIPPED) == browser.evaluate(BROKEN_WORDS) == []
