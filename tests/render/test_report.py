import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxtools

NAMES = "#nodes tbody td:nth-child(2)"
MARKUP = ["<\\/script><!--<script>", "<b id=made>&amp;", '"><img src=x onerror=document.body.id=1>', "{{ 7*7 }}"]
MARKUP += ["</script><i id=made>"]


@pytest.fixture
def report(save, run, tmp_path):
    def report(widths, operator="MatMul", rows=2):
        """A chain with a node for each name in `widths`, from a width of 4 to that one."""
        nodes, weights, inner = [], [], 4
        for step, (name, width) in enumerate(widths.items()):
            weights.append(numpy_helper.from_array(np.zeros((inner, width), np.float32), f"w{step}"))
            nodes.append(helper.make_node(operator, [f"v{step}", f"w{step}"], [f"v{step + 1}"], name))
            inner = width
        x = helper.make_tensor_value_info("v0", TensorProto.FLOAT, [rows, 4])
        graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info(f"v{len(nodes)}")], weights)
        path = tmp_path / "report.html"
        assert run("analyze", save(helper.make_model(graph)), "--html", path).out == f"Saved {path}\n"
        return path

    return report


NETWORK = {"/body/up/M": 30, "/body/down/M": 2, "/head/M": 10}


def test_areas_follow_macs_and_a_click_goes_into_a_module_and_back(browser, report):
    browser.open(report(NETWORK))
    assert "400" in browser.texts("#overview td")
    areas = browser.evaluate("""Object.fromEntries([...document.querySelectorAll(".tile")].map(
        tile => [tile.firstChild.textContent, tile.offsetWidth * tile.offsetHeight]))""")
    assert areas["body"] / areas["head"] == pytest.approx((120 + 60) / 20, rel=0.02)
    browser.click(".tile b", "body")
    assert browser.texts("#trail button") == ["model", "body"]
    assert browser.texts(".tile b") == ["up", "down"]
    assert browser.texts(NAMES) == ["/body/up/M", "/body/down/M"]
    browser.click("#by-parameters")
    assert browser.texts(".tile span") == ["120", "60"]
    browser.click("#trail button", "model")
    assert len(browser.texts(NAMES)) == 3


def test_the_table_sorts_by_number_and_by_text_and_filters(browser, report):
    browser.open(report(NETWORK))
    browser.click("#nodes th button", "MACs")
    assert browser.texts("#nodes tbody td:nth-child(6)") == ["40", "120", "240"]
    browser.click("#nodes th button", "Name")
    assert browser.texts(NAMES) == sorted(NETWORK)
    browser.click("#filter")
    browser.type("BODY down")
    assert browser.texts(NAMES) == ["/body/down/M"]


def test_the_memory_chart_marks_the_peak(browser, report):
    browser.open(report(NETWORK))
    assert browser.texts("#memory-reading") == [f"Peak of {2 * (4 + 30) * 4} B at /body/up/M"]


def test_light_and_dark(browser, report):
    path, brightness = report(NETWORK), {}
    for scheme in ("light", "dark"):
        browser.open(path, scheme)
        colours = "[style.backgroundColor, style.color].map(colour => Number(colour.match(/\\d+/)[0]))"
        brightness[scheme] = browser.evaluate(f"{{ const style = getComputedStyle(document.body); {colours} }}")
    assert brightness["light"][0] > 200 > 60 > brightness["light"][1]
    assert brightness["dark"][1] > 200 > 60 > brightness["dark"][0]


@pytest.mark.parametrize("operator", ["MatMul", MARKUP[1]])
def test_names_stay_text(browser, report, operator):
    browser.open(report(dict.fromkeys(MARKUP, 4), operator, rows=MARKUP[1]))
    assert sorted(browser.texts(NAMES)) == sorted(MARKUP)
    assert browser.texts("#made, img, body[id]") == []
    assert MARKUP[1] in browser.texts("#values")[0]
    assert all((name in browser.texts("#uncounted")[0]) == (operator != "MatMul") for name in MARKUP)


def test_six_thousand_nodes(browser, report):
    browser.open(report({f"n{step}": 4 for step in range(6000)}))
    assert browser.texts("#node-count") == ["100 of 6,000"]
    browser.click("#more")
    assert len(browser.texts(NAMES)) == 400
    assert len(browser.texts(".tile")) < 1000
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
    assert browser.texts("#nodes tbody td:nth-child(6)")[0].endswith(" ms")
    assert "Time by operator" in browser.texts("#timing pre")[0]
    browser.click("#by-macs")
    assert browser.texts("[aria-pressed=true]") == ["MACs"]
