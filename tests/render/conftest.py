import importlib.util
import shutil
import sys

import pytest

from tests.render.browsers import start_chromium, start_firefox


@pytest.fixture(scope="session")
def chromium():
    with start_chromium() as browser:
        yield browser


@pytest.fixture
def firefox():
    with start_firefox() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Fails the test if the page throws or logs an error, as it does for anything that it tries to load."""
    yield chromium
    assert [entry for entry in chromium.driver.get_log("browser") if entry["level"] == "SEVERE"] == []


@pytest.fixture
def report(save, run, tmp_path):
    def report(model, *flags):
        path = tmp_path / f"report{len(list(tmp_path.iterdir()))}.html"
        assert f"Saved {path}\n" in run("analyze", save(model), "--html", path, *flags).out
        return path

    return report


@pytest.fixture
def no_graphviz(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pygraphviz", None)


@pytest.fixture
def graphviz():
    if not (shutil.which("dot") or importlib.util.find_spec("pygraphviz")):
        pytest.skip("Graphviz is not installed")


@pytest.fixture(params=["dot", "pygraphviz"])
def each_graphviz(request, monkeypatch, tmp_path):
    """One of the two, with the other out of reach."""
    if request.param == "pygraphviz":
        pytest.importorskip("pygraphviz")
        monkeypatch.setenv("PATH", str(tmp_path))
    elif shutil.which("dot"):
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    else:
        pytest.skip("Graphviz's dot is not on PATH")
