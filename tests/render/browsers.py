"""Headless browsers under Selenium. Clicks and keys are real input events, and nothing is downloaded."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
_FIND = (
    """return [...document.querySelectorAll(arguments[0])].find(each => each.textContent.startsWith(arguments[1]))"""
)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, scheme="light", width=1200, height=900):
        if self.driver.name == "firefox":
            self.driver.set_window_size(width, height)
        else:
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            feature = {"name": "prefers-color-scheme", "value": scheme}
            self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
        self.driver.get(path.as_uri())

    def evaluate(self, expression):
        return self.driver.execute_script("return (0, eval)(arguments[0])", expression)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        return self.driver.execute_script(script, selector)

    def find(self, selector, text=""):
        """The first match whose text starts so, scrolled into view."""
        found = self.driver.execute_script(_FIND, selector, text)
        assert found, f"no {selector} starts with {text!r}"
        self.driver.execute_script("arguments[0].scrollIntoView({ block: 'center', inline: 'center' })", found)
        return found

    def pointer_on(self, selector, text=""):
        return ActionChains(self.driver, duration=0).move_to_element(self.find(selector, text))

    def click(self, selector, text=""):
        self.pointer_on(selector, text).click().perform()
        self._end_click()

    def click_at(self, x, y):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(round(x), round(y)).click()
        actions.perform()
        self._end_click()

    def _end_click(self):
        """Or else a quick click at the same place would be the second of a double click."""
        ActionBuilder(self.driver).clear_actions()

    def press(self, key):
        self.type(getattr(Keys, key))

    def type(self, text):
        ActionChains(self.driver).send_keys(text).perform()

    def back(self):
        self.driver.execute_async_script(
            "addEventListener('popstate', () => arguments[0](), { once: true }); history.back()"
        )

    def box(self, selector):
        """Where the first match is in the window."""
        return self.driver.execute_script(
            "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector
        )

    def is_shown(self, selector):
        return self.driver.execute_script(
            "return Boolean(document.querySelector(arguments[0])?.checkVisibility())", selector
        )


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH, so the HTML report is not tried in that browser")


@contextmanager
def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium", "chromium-browser", "google-chrome")
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    if os.name == "posix" and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver"))) as driver:
        yield Browser(driver)


@contextmanager
def start_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr", "firefox")
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver"))) as driver:
        yield Browser(driver)
