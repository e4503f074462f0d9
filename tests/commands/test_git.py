"""The recipes of docs/diff.md, read from that page and run with real git."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxtools

PAGE = (Path(__file__).parents[2] / "docs" / "diff.md").read_text("utf-8")
CI_STEP, SETUP = re.findall(r"^```bash\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Runs in a new repository whose branch `origin/main` has a model."""
    top, tools = tmp_path / "repository", tmp_path / "bin"
    tools.mkdir()
    (tools / "onnxtools").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m onnxtools "$@"\n')
    (tools / "onnxtools").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"PATH": f"{tools}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def shell(script, status=0):
        done = subprocess.run(["bash", "-ec", script], cwd=top, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout

    onnxtools.create(top / "model.onnx", 21)
    shell(f"git init -q\ngit config user.name test\ngit config user.email test@example.invalid\n{SETUP}")
    shell("git add . && git commit -qm first && git branch origin/main")
    shell.model = top / "model.onnx"
    return shell


def nudge(path):
    """Change the last element of the largest weight by the least amount, and return that weight's name."""
    model = onnx.load(path)
    weight = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
    values = onnx.numpy_helper.to_array(weight).copy()
    values.flat[-1] = np.nextafter(values.flat[-1], np.float32(9))
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    onnx.save(model, path)
    return weight.name


def test_git_diff_and_difftool_show_the_changed_weight(shell):
    name = nudge(shell.model)
    removed, added = re.findall(r'^[-+]".*', shell("git diff"), re.MULTILINE)
    assert name in removed and name in added
    report = shell("git difftool -y -t onnx -- '*.onnx'")
    assert report.startswith("model.onnx\n") and "weights: 7 unchanged, 1 changed" in report


def test_a_model_that_was_added_and_one_that_was_removed(shell):
    shell("git mv model.onnx 'new model.onnx'")
    report = shell("git difftool -y -t onnx --cached --no-renames -- '*.onnx'")
    assert "The model was removed." in report and "The model was added." in report
    assert "+[Nodes]" in shell("git diff --cached --no-renames")


def test_weights_in_a_file_of_their_own(shell):
    onnxtools.create(shell.model, 21, external_data=True)
    shell("git add . && git commit -qm second && git branch -f origin/main")
    assert "sha256:unreadable" in shell("git show")
    assert "The models are the same." in shell(CI_STEP)


def test_the_ci_step_lets_retraining_pass_and_stops_a_new_interface(shell):
    nudge(shell.model)
    assert "1 changed" in shell(CI_STEP)
    model = onnx.load(shell.model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    onnx.save(model, shell.model)
    assert re.search("interface +failed", shell(CI_STEP, status=1))
