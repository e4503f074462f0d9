"""What the tests of the HTML report share: a model, and ways to read the page."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

NAMES = "#nodes tbody .name button"
SELECTED = "#nodes tr.selected .name button"
NETWORK = {"/body/up/M": 30, "/body/down/M": 2, "/head/M": 10}
BROKEN_WORDS = """[...document.querySelectorAll("td, td *")].flatMap(cell => [...cell.childNodes]).filter(text => {
    if (text.nodeType !== Node.TEXT_NODE || /[ -]/.test(text.data)) return false;
    const range = new Range();
    range.selectNode(text);
    return new Set([...range.getClientRects()].map(line => line.top)).size > 1;
}).map(text => text.data)"""
CLIPPED = """[...document.querySelectorAll("html, .scroll, #details, td, th")].filter(
    part => part.scrollWidth > part.clientWidth + 1).map(part => part.textContent.slice(0, 40))"""


def chain(widths, operator="MatMul", rows=2):
    """A node for each name in `widths`, from a width of 4 to that one."""
    nodes, weights, inner = [], [], 4
    for step, (name, width) in enumerate(widths.items()):
        weights.append(numpy_helper.from_array(np.zeros((inner, width), np.float32), f"w{step}"))
        nodes.append(helper.make_node(operator, [f"v{step}", f"w{step}"], [f"v{step + 1}"], name))
        inner = width
    x = helper.make_tensor_value_info("v0", TensorProto.FLOAT, [rows, 4])
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info(f"v{len(nodes)}")], weights)
    return helper.make_model(graph)


def column(browser, title):
    position = browser.texts("#nodes th").index(title) + 1
    return browser.texts(f"#nodes tbody td:nth-child({position})")


def trail(browser):
    return browser.texts("#trail button")[1:]


def facts(browser):
    return dict(zip(browser.texts("#details dt"), browser.texts("#details dd"), strict=True))


def page_text(browser):
    return browser.evaluate("document.body.innerText")


def is_in_view(browser, selector):
    box = browser.box(selector)
    return browser.evaluate(f"{box['top']} > -1 && {box['top']} < innerHeight && {box['right']} <= innerWidth")


def tab_to(browser, selector):
    for _ in range(60):
        browser.press("TAB")
        if browser.evaluate(f"document.activeElement.matches({json.dumps(selector)})"):
            return
    pytest.fail(f"Tab never reaches {selector}")
