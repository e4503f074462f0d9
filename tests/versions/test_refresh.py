"""Every update here names its source: a file, or a loopback server that the test starts."""

import contextlib
import gzip
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from onnxtools.versions import refresh
from onnxtools.versions.markdown_table import read_table
from onnxtools.versions.onnx_releases import Release, bundled_releases, from_rows, release_map

ROOT = Path(__file__).parents[2]
PAGE = """\
# Versions

OpSet|ONNX version|Comments
-|-|-
1|1.0|first

ONNX version|IR version|Opset version ai.onnx|Opset version ai.onnx.ml|Opset version ai.onnx.training
------------|----------|---------------------|------------------------|------------------------------
1.6.0|6|11|3|-
90.0.0|90|900|9|2

Text | after it.
"""
ROWS = (Release("1.6.0", 6, 11, 3, None), Release("90.0.0", 90, 900, 9, 2))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {"/page": PAGE.encode(), "/html": b"<html></html>", "/short": PAGE.encode(), "/slow": b""}
        pages["/huge"] = gzip.compress(PAGE.encode() + b" " * refresh.MAX_BYTES)
        if self.path not in pages:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(pages[self.path]) + 9999 * (self.path in ("/short", "/slow")))
        if self.path == "/huge":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(pages[self.path])
            while self.path == "/slow" and not self.server.done.wait(0.02):
                self.wfile.write(b" ")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.done = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.done.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, private_data_folder):
    monkeypatch.setenv("ONNXTOOLS_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "data" / "onnx-versions.json"


@pytest.fixture
def page(tmp_path):
    (tmp_path / "Versioning.md").write_text(PAGE)
    return tmp_path / "Versioning.md"


def test_update_replaces_adds_and_keeps(run, address, stored):
    outcome = run("map-version", "--update", "--source", f"{address}/page")
    assert (outcome.status, outcome.out.splitlines()[1:]) == (0, ["added: 90.0.0", "changed: 1.6.0"])
    assert set(release_map().releases) == {*ROWS, *(row for row in bundled_releases() if row.onnx_version != "1.6.0")}
    assert run("map-version", 90, 900).out == "ONNX version 90.0.0\n"
    assert json.loads(stored.read_text()) == json.loads(Path(__file__).with_name("stored-format-1.json").read_text())
    again = json.loads(run("map-version", "--update", "--source", f"{address}/page", "--json").out)
    assert (again["path"], again["added"], again["changed"]) == (str(stored), [], [])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone", "HTTP 404"),
        ("html", "no Markdown table"),
        ("huge", "over 2 MiB"),
        ("short", "IncompleteRead"),
        ("slow", "timed out"),
    ],
)
def test_a_failure_leaves_the_map_and_says_why(run, address, stored, page, monkeypatch, path, cause):
    refresh.update_version_map(source=page)
    before = stored.read_bytes()
    if path == "slow":
        monkeypatch.setattr(refresh, "TIMEOUT_SECONDS", 0.2)
    outcome = run("map-version", "--update", "--source", f"{address}/{path}")
    assert (outcome.status, outcome.out, stored.read_bytes()) == (2, "", before)
    assert cause in outcome.err


def test_a_refused_connection(run, stored):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        outcome = run("map-version", "--update", "--source", f"http://127.0.0.1:{silent.getsockname()[1]}/")
    assert outcome.status == 2 and "refused" in outcome.err and "Pool" not in outcome.err and not stored.exists()


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"\x80\xff\x00", "can't update")])
def test_a_bad_file(run, tmp_path, stored, content, cause):
    if content:
        (tmp_path / "page").write_bytes(content)
    outcome = run("map-version", "--update", "--source", tmp_path / "page")
    assert outcome.status == 2 and cause in outcome.err and not stored.exists()


def test_update_mends_a_damaged_map(stored, page):
    stored.parent.mkdir()
    stored.write_text("{")
    assert refresh.update_version_map(source=page).added == ("90.0.0",)
    assert release_map().warnings == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_pages_saved_on_windows(page, encoding):
    mark = "\ufeff" if encoding.endswith("be") else ""
    page.write_bytes((mark + PAGE[PAGE.index("ONNX version|IR") :]).replace("\n", "\r\n").encode(encoding))
    assert refresh.fetch_releases(str(page)).releases == ROWS


@pytest.mark.parametrize(
    "table",
    [
        "ONNX version|File format version|Operator set version ai.onnx|Operator set version ai.onnx.ml\n"
        "-|-|-|-\n1.3|3|8|1",
        "| ai.onnx.ml | ai.onnx version | Notes | **IR** | ONNX Release |\n"
        "|:-:|--|--|--|--:|\n| 1 | `8` | | 3 | [v1.3](x) |",
    ],
)
def test_columns_are_found_by_their_headers(table):
    assert read_table(table).releases == (Release("1.3", 3, 8, 1, None),)


def test_a_row_that_cannot_be_read_is_left_out_with_its_line():
    table = read_table(PAGE[: PAGE.index("\nText")] + "91.0|-|901|9|2\nnext|92|902|9|2\n93.0|93|9")
    assert table.releases == ROWS
    assert [warning.split(" is ")[0] for warning in table.warnings] == ["line 11", "line 12", "line 13"]


def test_the_script_refreshes_a_bundled_list(tmp_path, page):
    copy = tmp_path / "copy.json"
    copy.write_bytes((ROOT / "data" / "onnx-versions.json").read_bytes())
    subprocess.run([sys.executable, ROOT / "scripts/refresh_versions.py", "--source", page, "--map", copy], check=True)
    assert from_rows(json.loads(copy.read_text())) == refresh.update_version_map(source=page).releases
