import json
import shutil
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import onnx
import pytest

from onnxtools.edit.converting import convert
from onnxtools.example.creation import create
from onnxtools.versions.lookup import map_version
from onnxtools.versions.onnx_releases import Release, bundled_releases, match, release_map, stored_path
from onnxtools.versions.runtime_releases import oldest_runtime


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXTOOLS_DATA_DIR", str(tmp_path))
    return tmp_path / "onnx-versions.json"


def test_the_bundled_map_is_current_to_the_installed_onnx():
    rows = {tuple(cell for cell in astuple(release) if cell is not None) for release in bundled_releases()}
    assert rows >= set(onnx.helper.VERSION_TABLE)


def test_every_pair_against_onnx_own_table():
    for ir_version in range(1, onnx.IR_VERSION + 1):
        for opset in range(1, onnx.defs.onnx_opset_version() + 1):
            exact = [row[0] for row in onnx.helper.VERSION_TABLE if row[1:3] == (ir_version, opset)]
            higher = [row[0] for row in onnx.helper.VERSION_TABLE if row[1] == ir_version and row[2] > opset]
            found = match(ir_version, opset)
            assert (found and found.onnx_version) == [*exact, *higher, None][0]


@pytest.mark.parametrize(
    ("arguments", "status", "out", "err"),
    [
        ("7 13", 0, "ONNX version 1.8.0\n", ""),
        ("8 11", 0, "ONNX version 1.10.0\n", ""),
        ("7 15", 1, "Unknown ONNX version\n", "is ONNX 1.10.0"),
        ("2 1", 1, "Unknown ONNX version\n", "is ONNX 1.0 "),
        ("99 1", 1, "Unknown ONNX version\n", "No known release"),
        ("7 -1", 1, "Unknown ONNX version\n", "start at 1"),
        ("--release 1.16", 0, "ONNX version 1.16.0: IR 10, opset 21, ai.onnx.ml 5, ai.onnx.training 1\n", ""),
        ("--release 1.1", 0, "ONNX version 1.1: IR 3, opset 5, ai.onnx.ml 1\n", ""),
        ("--release v1.2.0", 0, "ONNX version 1.2: IR 3, opset 7, ai.onnx.ml 1\n", ""),
        ("--release 1.4", 0, "ONNX version 1.4.1: IR 4, opset 9, ai.onnx.ml 1\n", ""),
        ("--release 1.99", 1, "Unknown ONNX version\n", "--list"),
        ("--release latest", 2, "", "not a release number"),
        ("", 2, "", "IR OPSET"),
        ("7", 2, "", "two whole numbers"),
        ("1.16", 2, "", "--release"),
        ("7 x", 2, "", "two whole numbers"),
        ("7 13 --list", 2, "", "one of"),
        ("--list --source x", 2, "", "--update"),
    ],
)
def test_command(run, arguments, status, out, err):
    outcome = run("map-version", *arguments.split())
    assert (outcome.status, outcome.out) == (status, out)
    assert err in outcome.err and bool(err) == bool(outcome.err)


def test_verbose_and_json_name_the_runtime(run):
    assert run("map-version", 10, 21, "--verbose").out.endswith(": 1.18\n")
    found = json.loads(run("map-version", 7, 15, "--json").out)
    assert (found["onnx_version"], found["oldest_reader"], found["min_onnxruntime"]) == (None, "1.10.0", "1.9")


def test_list(run):
    assert ["1.6.0", "6", "11", "2", "-", "1.0"] in [
        row.split() for row in run("map-version", "--list").out.split("\n")
    ]
    rows = json.loads(run("map-version", "--list", "-j").out)["releases"]
    assert [row["onnx_version"] for row in rows][:14] == [row[0] for row in onnx.helper.VERSION_TABLE][:14]


@pytest.mark.parametrize(("versions", "release"), [((8, 16), "1.11"), ((9, 11), "1.15"), ((8, 15, 4), "1.17")])
def test_oldest_runtime(versions, release):
    assert oldest_runtime(*versions).release == release


def test_models(tmp_path, save, run):
    assert run("map-version", create(tmp_path / "m.onnx", 13).path).out == "ONNX version 1.8.0\n"
    found = map_version(create(tmp_path / "m.ort", 13).path)
    assert (found.release.onnx_version, found.ml_opset, found.min_onnxruntime) == ("1.8.0", None, "1.16")
    header = '<ir_version: 8, opset_import: ["ai.onnx.ml": 3]>'
    found = map_version(save(header + "g (float[1] x) => (float[1] y) { y = ai.onnx.ml.Binarizer(x) }"))
    assert (found.opset, found.oldest_reader.onnx_version, found.min_onnxruntime) == (None, "1.11.0", "1.11")


def test_a_stored_map_of_format_1_still_opens(stored):
    """Users have such files. Never edit the sample: give a new format its own."""
    shutil.copy(Path(__file__).with_name("stored-format-1.json"), stored)
    table = release_map()
    assert table.warnings == ()
    assert table.find("1.6") == Release("1.6.0", 6, 11, 3, None)
    assert table.releases[-1] == Release("90.0.0", 90, 900, 9, 2)
    assert len(table.releases) == len(bundled_releases()) + 1


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\x00\xfe",
        b"[]",
        pytest.param(b"[" * 100_000, id="nested"),
        b'{"format": 1}',
        b'{"format": 1, "releases": [1]}',
        b'{"format": 1, "releases": [{"onnx_version": "1.8.0", "ir_version": null}]}',
        b'{"format": 2, "releases": []}',
        None,
    ],
)
def test_a_damaged_stored_map_is_a_warning(run, stored, content):
    stored.mkdir() if content is None else stored.write_bytes(content)
    outcome = run("map-version", 7, 13)
    assert (outcome.status, outcome.out) == (0, "ONNX version 1.8.0\n")
    assert outcome.err.startswith(f"warning: the stored version map {stored}")


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_DATA_HOME is Linux's")
def test_the_default_folder_is_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("ONNXTOOLS_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert stored_path() == tmp_path / "onnxtools" / "onnx-versions.json"


def test_a_look_up_imports_nothing_heavy():
    code = "import sys, onnxtools.cli; onnxtools.cli.main(['map-version', '7', '13']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "1.8.0" in words and not {"onnx", "numpy", "sympy", "rich", "requests"} & set(words)


def test_an_ort_file_has_no_ir_limit(tmp_path, save):
    source = save('<ir_version: 10, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }')
    path = convert(source, tmp_path / "m.ort").path
    found = map_version(path)
    assert found.ir_version >= 10 and found.min_onnxruntime == "1.16"
    assert map_version(source).min_onnxruntime == "1.18"
