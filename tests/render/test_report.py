import json
import re

import pytest

import onnxtools
from onnxtools.render import report_data
from tests.render.pages import (
    BROKEN_WORDS,
    CLIPPED,
    NAMES,
    NETWORK,
    SELECTED,
    chain,
    column,
    facts,
    is_in_view,
    page_text,
    tab_to,
    trail,
)
from tests.render.partly_counted import BY_VALUES, UNKNOWN

MARKUP = ["<\\/script><!--<script>", "<b id=made>&amp;", '"><img src=x onerror=document.body.id=1>', "{{ 7*7 }}"]
MARKUP += ["</script><i id=made>"]


def test_areas_follow_macs_and_a_click_goes_into_a_module_and_back(browser, report):
    browser.open(report(chain(NETWORK)))
    assert "400" in browser.texts("#overview td")
    areas = browser.evaluate("""Object.fromEntries([...document.querySelectorAll(".tile")].map(
        tile => [tile.firstChild.textContent, tile.offsetWidth * tile.offsetHeight]))""")
    assert areas["body"] / areas["head"] == pytest.approx((120 + 60) / 20, rel=0.02)
    browser.click(".tile b", "body")
    assert trail(browser) == ["body"]
    assert browser.texts(".tile b") == ["up", "down"]
    assert browser.texts(NAMES) == ["/body/up/M", "/body/down/M"]
    browser.click("#by-parameters")
    assert browser.texts(".tile span") == ["120", "60"]
    browser.click("#trail button", "Whole model")
    assert len(browser.texts(NAMES)) == 3


def test_a_module_shows_its_figures_and_leads_to_its_rows(browser, report):
    browser.open(report(chain(NETWORK)), height=600)
    browser.click(".tile b", "body")
    assert browser.texts("#figures") == ["360 MACs (90.0%) · 180 parameters ·"]
    assert browser.texts("#details tbody td")[:4] == ["up", "240", "60.0%", "120"]
    assert not is_in_view(browser, "#nodes")
    browser.click("#to-table", "2 nodes")
    assert is_in_view(browser, "#nodes tbody")


def test_back_goes_up_and_an_address_finds_its_place_again(browser, report):
    browser.open(report(chain(NETWORK)))
    browser.click(".tile b", "body")
    browser.click(".tile b", "up")
    browser.click(".tile b", "MatMul")
    address = browser.evaluate("location.href")
    browser.back()
    assert trail(browser) == ["body"]
    browser.back()
    assert trail(browser) == []
    browser.driver.get(address)
    assert (trail(browser), browser.texts(SELECTED)) == (["body", "up"], ["/body/up/M"])


def test_the_picture_enters_modules_and_selects_nodes(browser, report, each_graphviz):
    model = """g (float[N, 1, 8] x) => (float y) <float[3, 1, 3] kernel = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
        ["/stem/Neg"] a = Neg (x)
        ["/body/Conv"] b = Conv <strides = [2]> (a, kernel)
        ["/body/Relu"] c = Relu (b)
        ["/head/Abs"] y = Abs (c)
    }"""
    browser.open(report(model, "--dim", "N=5"))
    assert browser.texts(".box .title") == ["stem", "body", "head", "x", "y"]
    tops = [browser.box(f".box:nth-of-type({number})")["top"] for number in (4, 1, 2, 3, 5)]
    assert tops == sorted(set(tops))
    browser.click(".box .title", "body")
    assert (trail(browser), browser.texts(".box .title")) == (["body"], ["Conv", "Relu", "a", "c"])
    assert browser.texts("#picture .label") == ["[5, 3, 3]"]
    browser.click(".box .title", "Conv")
    assert browser.texts(".box.selected .title") == ["Conv"]
    shown = facts(browser)
    assert (shown["strides"], shown["MACs"], shown["Parameters"]) == ("[2]", f"{5 * 3 * 3 * 3} (100.0%)", "9")
    assert "float32 [3, 1, 3] kernelweight: 9 elements, 36 B" in shown["Inputs"]
    assert shown["Outputs"] == "float32 [5, 3, 3] bto /body/Relu"
    browser.click("#details button", "/stem/Neg")
    assert (trail(browser), browser.texts(".box.selected .title")) == (["stem"], ["Neg"])
    browser.click(".box.stub")
    assert (trail(browser), browser.texts(SELECTED)) == (["body"], ["/body/Conv"])


def test_the_page_has_the_shapes_that_were_given(browser, report):
    browser.open(report(chain(NETWORK, rows=None), "--input-shape", "v0=7,4"))
    assert column(browser, "Output") == ["[7, 30]", "[7, 2]", "[7, 10]"]


def test_runs_of_nodes_can_be_entered_down_to_each_node(browser, report, graphviz):
    browser.open(report(chain({f"n{step}": 4 for step in range(200)})))
    browser.click(".box .title", "5 nodes from n15")
    assert browser.texts(NAMES) == [f"n{step}" for step in range(15, 20)]
    browser.click(".box.node")
    assert browser.texts(SELECTED) == ["n15"]


def test_what_is_laid_out_is_limited_and_the_page_says_so(browser, report, graphviz, monkeypatch):
    monkeypatch.setattr(report_data, "MOST_BOXES", 8)
    browser.open(report(chain(NETWORK)))
    assert browser.is_shown("#picture svg")
    browser.click("#details button", "head")
    assert "costliest modules first" in browser.texts("#picture")[0]
    assert browser.texts("#picture code") == ["onnxtools inspect MODEL --module 'head' --graph part.svg"]


def test_without_graphviz_the_page_says_how_to_get_the_picture(browser, report, no_graphviz):
    browser.open(report(chain(NETWORK)))
    assert "pip install pygraphviz" in page_text(browser)
    assert not browser.is_shown("#picture")
    browser.click(NAMES, "/head/M")
    assert facts(browser)["MACs"] == "40 (10.0%)"


def test_a_graphviz_that_fails_costs_only_the_pictures(browser, report, no_graphviz, tmp_path):
    (tmp_path / "dot").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "dot").chmod(0o755)
    browser.open(report(chain(NETWORK)))
    assert "Graphviz found no layout" in browser.texts("#picture")[0]
    assert len(browser.texts(NAMES)) == 3


def test_the_table_sorts_by_number_and_by_text_and_filters(browser, report):
    browser.open(report(chain(NETWORK)))
    browser.click("#nodes th button", "MACs")
    assert column(browser, "MACs") == ["40", "120", "240"]
    browser.click("#nodes th button", "Name")
    assert browser.texts(NAMES) == sorted(NETWORK)
    browser.click("#filter")
    browser.type("BODY down")
    assert browser.texts(NAMES) == ["/body/down/M"]


def test_free_dims_give_numbers_that_sort_and_the_formula_once(browser, report):
    browser.open(report(chain(NETWORK, rows="batch")))
    assert "The figures are for batch=1." in browser.texts("#notes")[0]
    assert browser.texts(".headlines dd")[0] == "200"
    assert page_text(browser).count("*batch") == page_text(browser).count("200*batch") == 1
    browser.click("#nodes th button", "Output bytes")
    assert column(browser, "Output bytes") == ["120 B", "40 B", "8 B"]
    browser.click(NAMES, "/head/M")
    assert facts(browser)["Formula"] == "20*batch"
    assert "[batch, 10]" in facts(browser)["Outputs"]


def test_numbered_inputs_fold(browser, report):
    browser.open(report("g (float[2] past0, float[2] past1, float[2] past2) => (float y) { y = Sum (past0, past1) }"))
    assert browser.texts("#values td.name") == ["past{0-2} (x3)", "y"]


@pytest.fixture
def spiked(browser, report):
    """More nodes than the chart has pixels, with the peak at n13."""
    widths = {f"n{step}": 4 for step in range(1500, 0, -1)} | {"n13": 50, "n12": 2}
    browser.open(report(chain(widths)))
    assert browser.texts("#memory-reading") == [f"Peak of {2 * (4 + 50) * 4} B at n13"]


@pytest.mark.parametrize("offset", [-3, 1])
def test_a_click_near_the_peak_selects_that_very_node(browser, spiked, offset):
    browser.evaluate("document.getElementById('memory').scrollIntoView()")
    marker = browser.box("#memory circle")
    browser.click_at(marker["x"] + marker["width"] / 2 + offset, marker["y"] + 20)
    assert browser.texts(SELECTED) == ["n13"]
    assert browser.texts("#details h3") == ["MatMul n13"]
    assert is_in_view(browser, "#details h3")
    assert browser.evaluate("document.getElementById('filter').value") == ""


def test_a_filter_does_not_follow_into_the_next_module(browser, report):
    browser.open(report(chain(NETWORK)))
    browser.click("#filter")
    browser.type("head")
    browser.click(".tile b", "body")
    assert browser.texts("#node-count") == ["2 of 2 in body · whole model"]


def test_the_memory_chart_works_by_keyboard(browser, report):
    browser.open(report(chain(NETWORK)))
    tab_to(browser, "#memory")
    browser.press("ARROW_RIGHT")
    assert browser.texts("#memory-reading") == [f"{2 * (30 + 2) * 4} B at /body/down/M"]
    browser.press("ENTER")
    assert browser.texts(SELECTED) == ["/body/down/M"]
    assert browser.evaluate("document.activeElement.id") == "details"


def test_the_pressed_switch_shows_its_focus(browser, report):
    browser.open(report(chain(NETWORK)))
    before = browser.find("#metrics").screenshot_as_png
    tab_to(browser, "#by-macs")
    assert browser.find("#metrics").screenshot_as_png != before


@pytest.mark.parametrize("selector", [".tile", ".box.module", "#details button", "#trail button", NAMES])
def test_the_focus_outlives_enter(browser, report, graphviz, selector):
    browser.open(report(chain(NETWORK)))
    browser.click(".tile b", "body")
    browser.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
    address = browser.evaluate("location.hash")
    browser.press("ENTER")
    assert browser.evaluate("location.hash") != address
    assert browser.evaluate("document.getElementById('explorer').contains(document.activeElement)")


def test_a_tree_ensemble_gets_reasons_in_place_of_zeros(browser, report):
    model = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]> g (float[?, 4] x) => (float y) {
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1> (x)
    }"""
    browser.open(report(model))
    assert browser.texts(".headlines dt") == ["file", "nodes"]
    assert not any(map(browser.is_shown, ["#treemap", "#metrics", "#memory", "#uncounted"]))
    assert "keeps its trees in attributes" in browser.texts("#notes")[0]
    assert "--input-shape x=N,4" in browser.texts("#notes code")
    browser.open(report(model, "--input-shape", "x=3,4"))
    assert browser.is_shown("#memory")


def test_a_model_without_modules_is_shown_by_its_nodes(browser, report):
    browser.open(report(chain({"first": 30, "second": 2})))
    assert browser.texts(".tile i") == ["first", "second"]
    assert "(other)" not in page_text(browser)
    assert "no modules" in browser.texts("#notes")[0]


@pytest.mark.parametrize("width", [1280, 800, 390])
def test_tables_fit_and_break_names_between_words(browser, report, width):
    model = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[batch_size, total_sequence_length, 2] x) => (float y) <float[2, 2] w = {1, 2, 3, 4}, float[2] s = {1, 1}> {
        ["/model/layers.0/post_attention_layernorm/SkipLayerNorm"]
        a = com.microsoft.SkipSimplifiedLayerNormalization (x, x, s)
        ["/model/layers.0/attn/qkv_proj/MatMul_Q4"] y = MatMul (a, w)
    }"""
    browser.open(report(model), width=width)
    assert browser.evaluate(CLIPPED) == browser.evaluate(BROKEN_WORDS) == []
    browser.click("#to-table")
    assert is_in_view(browser, f"#nodes td:nth-child({browser.texts('#nodes th').index('Params') + 1})")


def test_the_heading_sticks(browser, report):
    browser.open(report(chain({f"n{step}": 4 for step in range(100)})))
    browser.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert browser.box("#nodes")["top"] < -500
    assert browser.box("#nodes th")["top"] == pytest.approx(0, abs=1)


def test_uncounted_nodes_can_be_listed_and_reached(browser, report):
    browser.open(report(UNKNOWN))
    browser.click(".notice button")
    assert browser.texts(NAMES) == ["/back/Gemm"]
    browser.click("#uncounted summary")
    browser.click("#uncounted li button", "/back/Gemm")
    assert (trail(browser), browser.texts(SELECTED)) == (["back"], ["/back/Gemm"])
    assert "Pick" in facts(browser)["Not counted"]


def test_an_operator_is_found_as_the_page_spells_it_and_the_table_has_its_total(browser, report):
    browser.open(report(UNKNOWN))
    assert browser.texts("#operators tfoot td")[:3] == ["Total", "4", "≥ 192"]
    browser.click("#filter")
    browser.type("com.vendor.Pick")
    assert browser.texts(NAMES) == ["/back/Pick"]
    browser.click("#operators button", "MatMul")
    assert browser.texts(NAMES) == ["/front/a/MatMul", "/front/b/MatMul"]


@pytest.mark.parametrize(
    ("model", "shares"), [(UNKNOWN, {"≤50.0%", "≤100.0%"}), (BY_VALUES, set())], ids=["part", "dim"]
)
def test_no_bare_percentage_while_nodes_are_uncounted(browser, report, model, shares):
    browser.open(report(model))
    text = page_text(browser) + browser.evaluate("[...document.querySelectorAll('[title]')].map(a => a.title).join()")
    assert "back *" in browser.texts("#details td")
    browser.click(NAMES, "/front/a/MatMul")
    assert set(re.findall(r"≤?[\d.]+%", text + page_text(browser))) == shares
    assert "Areas cover only the MACs that were counted" in text
    assert ("onnxtools profile" if shares else "--inputs") in browser.texts(".notice code")
    assert "`" not in text


def test_warnings_show_code_without_backticks(browser, report):
    model = chain(NETWORK)
    model.graph.node[1].input[0] = "nowhere"
    browser.open(report(model))
    assert "onnxtools check" in " ".join(browser.texts(".notice code"))
    assert "`" not in page_text(browser)


def test_light_and_dark(browser, report):
    path, brightness = report(chain(NETWORK)), {}
    for scheme in ("light", "dark"):
        browser.open(path, scheme)
        colours = "[style.backgroundColor, style.color].map(colour => Number(colour.match(/\\d+/)[0]))"
        brightness[scheme] = browser.evaluate(f"{{ const style = getComputedStyle(document.body); {colours} }}")
    assert brightness["light"][0] > 200 > 60 > brightness["light"][1]
    assert brightness["dark"][1] > 200 > 60 > brightness["dark"][0]


@pytest.mark.parametrize("operator", ["MatMul", MARKUP[1]])
def test_names_stay_text(browser, report, operator):
    browser.open(report(chain(dict.fromkeys(MARKUP, 4), operator, rows=MARKUP[1])))
    assert sorted(browser.texts(NAMES)) == sorted(MARKUP)
    for name in MARKUP:
        browser.click(NAMES, name)
        assert browser.texts("#details h3") == [f"{operator} {name}"]
        assert browser.texts("#made, img, body[id]") == []
    assert MARKUP[1] in browser.texts("#values")[0]
    assert all((name in "".join(browser.texts("#uncounted"))) == (operator != "MatMul") for name in MARKUP)


def test_names_stay_text_in_the_picture(browser, report, graphviz):
    names = ['"]; a -> b [x="', "<b id=made>&amp;", "\\N 卷积 }"]
    browser.open(report(chain(dict.fromkeys(names, 4))))
    assert set(names) <= set(browser.texts(".box text"))
    assert browser.texts("#made") == []


def test_six_thousand_nodes(browser, report, monkeypatch):
    monkeypatch.setattr(report_data, "MOST_BOXES", 100)
    browser.open(report(chain({f"n{step}": 4 for step in range(6000)})))
    assert browser.texts("#node-count") == ["100 of 6,000"]
    browser.click("#more")
    assert len(browser.texts(NAMES)) == 400
    assert len(browser.texts(".tile, .box")) < 1000
    browser.click("#filter")
    browser.type("n5999")
    assert browser.texts(NAMES) == ["n5999"]


def test_a_profile_shows_time_beside_macs(browser, run, tmp_path):
    onnxtools.create(tmp_path / "model.onnx", 21)
    page = tmp_path / "time.html"
    outcome = run("profile", tmp_path / "model.onnx", "--runs", 3, "--html", page, "--json")
    (model,) = json.loads(outcome.out)["models"]
    browser.open(page)
    assert browser.texts("[aria-pressed=true]") == ["Time"]
    assert browser.texts(NAMES)[0] == next(row["name"] for row in model["nodes"] if row["kind"] == "node")
    assert column(browser, "Time")[0].endswith(" ms")
    assert browser.texts("#operators td.name")[0] == model["operators"][0]["name"]
    assert "Time by operator" in browser.texts("#timing pre")[0]
    browser.click("#by-macs")
    assert browser.texts("[aria-pressed=true]") == ["MACs"]
