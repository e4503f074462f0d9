import json
import re
import subprocess
import sys
from pathlib import Path

import onnx

from onnxtools.analysis.checking.findings import CODES

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
UNUSED = "g (float[2] x) => (float[2] y) <float w = {1}> { y = Relu(x) }"


def test_the_oldest_release_and_its_bound(run, save):
    outcome = run("check", save(RELU))
    assert (outcome.status, outcome.err) == (0, "")
    assert "needs ONNX Runtime 1.18 or newer" in outcome.out and "1.17 reads IR versions up to 9" in outcome.out


def test_an_early_release_says_what_was_not_checked(run, save):
    outcome = run("check", save(RELU), "--runtime", "1.12")
    assert outcome.status == 1 and "version limits alone" in outcome.out


def test_strict_and_ignore(run, save):
    path = save(UNUSED)
    assert run("check", path).status == 0
    assert run("check", path, "--strict").status == 1
    assert run("check", path, "--strict", "--ignore", "cycle,unused-initializer").status == 0
    assert run("check", path, "--runtime", "1.16", "--ignore", "ir-version", "--ignore", "opset-version").status == 0
    outcome = run("check", path, "--ignore", "unused-initialiser")
    assert outcome.status == 2 and "Did you mean unused-initializer?" in outcome.err


def test_json_has_a_line_for_each_readable_model(run, save, tmp_path):
    outcome = run("check", save(UNUSED), tmp_path / "absent.onnx", save(RELU, "b.onnx"), "--json", "--runtime", "1.20")
    first, second = map(json.loads, outcome.out.splitlines())
    assert outcome.status == 2 and "absent.onnx" in outcome.err
    assert (first["min_onnxruntime"], first["loads"], first["schema_version"], first["warnings"]) == (
        "1.18",
        True,
        1,
        [],
    )
    assert set(first["findings"][0]) == {"code", "severity", "message", "location", "fix", "count", "locations"}
    assert second["findings"] == []


def test_names_stay_text(run, save):
    model = onnx.load(save(RELU))
    model.graph.node[0].op_type = "\x1b[2J\n"
    outcome = run("check", save(model))
    assert outcome.status == 1 and "\x1b" not in outcome.out and "\\x1b[2J\\n" in outcome.out


def test_onnxruntime_is_not_needed(save):
    code = "import sys; sys.modules['onnxruntime'] = None; from onnxtools.cli import main; sys.exit(main())"
    assert subprocess.run([sys.executable, "-c", code, "check", "--weights", save(RELU)]).returncode == 0


def test_the_docs_list_every_code_with_its_severity():
    page = (Path(__file__).parents[2] / "docs" / "check.md").read_text(encoding="utf-8")
    assert dict(re.findall(r"^\| `([a-z0-9-]+)` \| (error|warning|info) \|", page, re.MULTILINE)) == CODES
