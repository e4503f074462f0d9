"""Getting around in the HTML report: nothing that is shown is a dead end."""

import pytest

from tests.render.pages import NAMES, NETWORK, SELECTED, chain, facts, is_in_view, tab_to, trail

FUNCTIONS = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (float[2, 2] x) => (float y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}, float[3, 1] v = {1, 2, 3}> {
    [first] a = local.Block <slope = 0.5> (x, w)
    [second] b = local.Block <slope = 0.1> (a, v)
    [last] y = Neg (b)
}
<domain: "local", opset_import: ["" : 21]>
Block <slope> (input, weight) => (output) {
    [product] p = MatMul (input, weight)
    [bend] output = LeakyRelu <alpha: float = @slope> (p)
}"""
BRANCHES = """g (float[2, 2] input_ids, bool on) => (float y) <float[2, 2] w = {1, 2, 3, 4}> {
    [switch] s = If <
        then_branch = t () => (float[2, 2] kept) { [inner] kept = MatMul (input_ids, w) },
        else_branch = e () => (float[2, 2] other) { [negate] other = Neg (input_ids) }
    > (on)
    [after] y = Relu (s)
}"""


def search(browser, text):
    browser.click("#filter")
    browser.type(text)


def test_a_click_on_a_call_shows_its_body_with_its_own_figures(browser, report, graphviz):
    browser.open(report(FUNCTIONS))
    browser.click(".box .title", "Block")
    assert (trail(browser), browser.texts(NAMES)) == (["Block"], ["product", "bend"])
    assert browser.texts(".box .title") == ["MatMul", "LeakyRelu", "input", "weight", "output"]
    browser.click(".box .title", "MatMul")
    assert facts(browser)["MACs"] == f"{2 * 2 * 3} (66.7%)"
    browser.click(NAMES, "bend")
    browser.click("#details .values button", "first")
    assert (trail(browser), browser.texts(SELECTED)) == ([], ["first"])


def test_a_search_finds_the_nodes_of_each_call(browser, report):
    browser.open(report(FUNCTIONS))
    assert browser.texts(NAMES) == ["first", "second", "last"]
    search(browser, "MatMul")
    assert browser.texts("#nodes td.name") == ["productin the call first", "productin the call second"]
    browser.click("#nodes tr:nth-child(2) .name button")
    assert facts(browser)["MACs"] == f"{2 * 3 * 1} (33.3%)"
    assert "called by second" in browser.texts("#figures")[0]


def test_past_the_limit_a_function_keeps_its_first_call(browser, report, monkeypatch):
    monkeypatch.setattr("onnxtools.render.report_data.MOST_BODY_NODES", 0)
    browser.open(report(FUNCTIONS))
    search(browser, "MatMul")
    assert browser.texts("#nodes td.name") == ["productin the call first"]


def test_a_drag_moves_the_picture_and_enters_nothing(browser, report, graphviz):
    browser.open(report(chain({f"/m{step}/M": 4 + step for step in range(14)})))
    pointer = browser.pointer_on(".box .title", "m2")
    before = browser.evaluate("document.getElementById('picture').scrollTop")
    pointer.click_and_hold().move_by_offset(0, -20).move_by_offset(0, -20).release().perform()
    assert browser.evaluate("document.getElementById('picture').scrollTop") == pytest.approx(before + 40, abs=1)
    assert trail(browser) == []
    browser.click(".box .title", "m3")
    assert trail(browser) == ["m3"]


def test_a_value_is_followed_out_of_a_folded_layer(browser, report, graphviz):
    layers = {f"/layer.{layer}/{part}/M": 4 for layer in range(3) for part in ("up", "down")}
    browser.open(report(chain({"/stem/M": 4, **layers, "/head/M": 9})))
    browser.click("#details button", "layer.0-2")
    browser.click(".box.stub .title", "v3")
    assert browser.texts(SELECTED) == ["/layer.1/up/M"]


def test_a_value_is_followed_from_an_input_and_out_of_a_branch(browser, report, graphviz):
    browser.open(report(BRANCHES))
    browser.click(".box.input .title", "input_ids")
    assert browser.texts("#details .values button") == ["inner", "negate"]
    browser.click("#details button", "inner")
    browser.click("#details .values button", "switch")
    assert browser.texts(SELECTED) == ["switch"]


def test_all_readers_of_a_value_can_be_reached(browser, report):
    readers = " ".join(f"[reader{at}] r{at} = Neg (a)" for at in range(58))
    browser.open(report(f"g (float[2] x) => (float r0) {{ [source] a = Abs (x) {readers} }}"))
    browser.click(NAMES, "source")
    browser.click("#details button", "and 50 more")
    browser.click("#details button", "reader57")
    assert browser.texts(SELECTED) == ["reader57"]


def test_a_search_finds_a_value_and_its_readers(browser, report):
    browser.open(report(BRANCHES))
    search(browser, "input_ids")
    assert browser.texts(NAMES) == ["inner", "negate"]
    browser.click("#found-values button", "input_ids")
    assert "input of the model" in browser.texts("#details")[0]


def test_back_restores_the_filter_and_the_node(browser, report):
    browser.open(report(chain(NETWORK)))
    search(browser, "down")
    browser.click(NAMES, "/body/down/M")
    browser.click("#details button", "/head/M")
    assert browser.texts(SELECTED) == ["/head/M"]
    browser.back()
    assert browser.texts(NAMES) == browser.texts(SELECTED) == ["/body/down/M"]
    assert browser.evaluate("document.getElementById('filter').value") == "down"


def test_a_double_click_enters_once(browser, report):
    browser.open(report(chain(NETWORK)))
    browser.pointer_on(".tile b", "body").double_click().perform()
    assert (trail(browser), browser.texts(SELECTED)) == (["body"], [])


def test_a_selected_node_keeps_its_place_in_the_order(browser, report):
    browser.open(report(chain({f"n{step}": 4 for step in range(150)})))
    search(browser, "n149")
    browser.click(NAMES)
    browser.click("#to-table")
    assert browser.texts(NAMES) == [*(f"n{step}" for step in range(100)), "n149"]


def test_the_path_is_in_view_after_entering(browser, report, graphviz):
    browser.open(report(chain(NETWORK)), width=390, height=500)
    browser.click("#details button", "body")
    assert is_in_view(browser, "#trail")


def test_the_details_of_a_box_take_the_focus_and_give_it_back(browser, report, graphviz):
    browser.open(report(chain({f"n{step}": 4 for step in range(30)})))
    tab_to(browser, ".box.node")
    browser.press("ENTER")
    assert browser.evaluate("document.activeElement.id") == "details"
    browser.press("ESCAPE")
    assert browser.evaluate("document.activeElement.getAttribute('aria-label')") == "n0"


def test_a_pass_through_the_page_in_firefox(firefox, report, graphviz):
    firefox.open(report(chain(NETWORK)))
    firefox.evaluate("window.errors = []; addEventListener('error', event => errors.push(event.message))")
    firefox.click(".tile b", "body")
    firefox.click(".box .title", "up")
    firefox.click(".box .title", "MatMul")
    assert (trail(firefox), facts(firefox)["MACs"]) == (["body", "up"], "240 (60.0%)")
    firefox.click("#details button", "/body/down/M")
    firefox.back()
    assert firefox.texts(SELECTED) == ["/body/up/M"]
    firefox.click("#trail button", "Whole model")
    search(firefox, "v0")
    assert firefox.texts(NAMES) == ["/body/up/M"]
    firefox.click("#memory circle")
    assert firefox.texts(SELECTED) == ["/body/up/M"]
    firefox.click("#zoom button", "Fit")
    assert firefox.is_shown("#key")
    assert firefox.evaluate("errors") == []
