import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxtools.analysis.checking.findings import CODES
from onnxtools.versions import kernels

NEWEST = kernels.measured_releases()[-1]
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
UNUSED = "g (float[2] x) => (float[2] y) <float w = {1}> { y = Relu(x) }"


def test_the_oldest_release_and_its_bound(run, save):
    outcome = run("check", save(RELU))
    assert (outcome.status, outcome.err) == (0, "")
    assert (
        f"loads in ONNX Runtime 1.18 to {NEWEST}\n" in outcome.out and "1.17 reads IR versions up to 9" in outcome.out
    )


def test_the_first_line_has_only_releases_whose_kernels_were_checked(run, save):
    first, second, *_ = run("check", save('<ir_version: 7, opset_import: ["": 13]>' + RELU)).out.splitlines()
    assert first.endswith(f": loads in ONNX Runtime 1.16 to {NEWEST}") and "not checked" in second


def test_a_model_that_fails_only_to_run(run, save):
    outcome = run("check", save("g (float[2] x) => (float[2] y) { y = Mod(x, x) }"), "--runtime", "1.20")
    assert outcome.status == 1 and ": loads in ONNX Runtime 1.20, but fails to run\n" in outcome.out


@pytest.mark.parametrize("version", ["1.20.0+cu121", "v1.20.1", " 1.20.0rc1", "1.20.0.dev20241016", "1.20.0-dev.2-5f"])
def test_a_release_as_installers_print_it(run, save, version):
    assert json.loads(run("check", save(RELU), "--runtime", version, "-j").out)["runtime"] == "1.20"


def test_the_command_in_a_fix_mends_the_model(run, save):
    findings = json.loads(run("check", save(RELU, "my model.onnx"), "--runtime", "1.16", "-j").out)["findings"]
    (command,) = {re.search("`onnxtools (.*)`", finding["fix"])[1] for finding in findings}
    arguments = shlex.split(command)
    assert run(*arguments).status == 0
    assert run("check", arguments[-1], "--runtime", "1.16").status == 0


def test_no_conversion_is_offered_where_none_can_work(run, save):
    outcome = run("check", save(RELU), "--runtime", "0.4")
    assert outcome.status == 1 and "`onnxtools convert" not in outcome.out
    unknown = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>' + RELU.replace("Relu", "com.microsoft.Nil")
    outcome = run("check", save(unknown), "--runtime", "1.16")
    assert "[ir-version]" in outcome.out and "`onnxtools convert" not in outcome.out


def test_a_folder(run, save, tmp_path):
    paths = [str(save(RELU, name)) for name in ("a.onnx", "b.onnx")]
    (tmp_path / "notes.txt").write_text("not a model")
    assert [json.loads(line)["path"] for line in run("check", tmp_path, "-j").out.splitlines()] == paths


def test_run_with_inputs(run, save, tmp_path):
    path = save("g (int64[1] i) => (float[1] y) <float[3] table = {1, 2, 3}> { y = Gather(table, i) }")
    np.savez(tmp_path / "in.npz", i=np.array([3]))
    assert "loads and runs it" in run("check", path, "--run").out
    outcome = run("check", path, "--run", "--inputs", tmp_path / "in.npz", "-j")
    session = json.loads(outcome.out)["session"]
    assert (outcome.status, session["loads"], session["runs"]) == (1, True, False)
    assert (session["provider"], session["optimizer_fault"]) == ("CPUExecutionProvider", False)
    assert "out of data bounds" in session["error"]


def test_json_is_alone_although_the_checker_prints(save):
    path = save('<ir_version: 4, opset_import: ["": 8]> g (float[2] x) => (float[2] y) { y = Scale<scale=2.0>(x) }')
    done = subprocess.run([sys.executable, "-m", "onnxtools", "check", "-j", path], capture_output=True)
    assert json.loads(done.stdout)["path"] == str(path)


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


def test_an_empty_folder_does_not_hide_the_other_models(run, save, tmp_path):
    (tmp_path / "empty").mkdir()
    outcome = run("check", tmp_path / "empty", save(RELU))
    assert outcome.status == 2 and "has no .onnx or .ort file" in outcome.err and ": loads in" in outcome.out
