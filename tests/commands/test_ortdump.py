import json
import shutil
from pathlib import Path

import pytest
from onnxruntime.tools.ort_format_model import create_config_from_models

FOLDER = Path(__file__).parents[1] / "samples" / "ort"


@pytest.mark.parametrize("expected", sorted(FOLDER.glob("*.expected.txt")), ids=lambda path: path.name)
def test_byte_for_byte(run, expected):
    assert run("ortdump", "--stdout", str(expected).removesuffix(".expected.txt")).out == expected.read_text("utf-8")


def test_it_goes_on_past_newer_types(run):
    out = run("ortdump", "--stdout", FOLDER / "int4.ort1.32.0.ort").out
    assert out.startswith((FOLDER / "int4.ort1.32.0.ort.start.txt").read_text())
    assert "\nu4 type=uint4 dims=['5']\n" in out


def test_it_writes_beside_the_model(run, tmp_path):
    model = shutil.copy(FOLDER / "edge.ort1.32.0.ort", tmp_path)
    assert run("ortdump", model).out == ""
    assert Path(f"{model}.txt").read_bytes() == (FOLDER / "edge.ort1.32.0.ort.expected.txt").read_bytes()


@pytest.mark.parametrize("name", ["control_flow.ort1.32.0", "conv.ort1.16.3", "conv.ort1.32.0.with_runtime_opt"])
def test_required_ops_equal_the_config_that_onnxruntime_writes(run, tmp_path, name):
    model = FOLDER / f"{name}.ort"
    create_config_from_models([model], tmp_path / "config", enable_type_reduction=False)
    assert run("ortdump", "--required-ops", model).out == (tmp_path / "config").read_text()


def test_verbose(run):
    out = run("ortdump", "--stdout", "--verbose", FOLDER / "conv.ort1.32.0.with_runtime_opt.ort").out
    assert "\n    execution_provider=CPUExecutionProvider\n" in out
    assert "\n    kernel_shape=[3, 3]\n" in out
    assert "nodes=[1,2] produces=[com.microsoft:FusedConv:1]\n" in out
    out = run("ortdump", "--stdout", "--verbose", FOLDER / "edge.ort1.32.0.ort").out
    assert "Sparse initializers:\nsparse_w data_type=1 dims=[2, 3] stored=" in out


def test_json(run):
    report = json.loads(run("ortdump", "--json", FOLDER / "conv.ort1.32.0.ort").out)
    assert [node["index"] for node in report["graph"]["nodes"]] == [3, 4, 5, 6, 7]
    assert {"domain": "com.microsoft", "opset": 1, "operators": ["FusedConv"]} in report["required_ops"]


def test_an_onnx_file_is_sent_to_dump(run):
    outcome = run("ortdump", FOLDER / "conv.onnx")
    assert outcome.status == 2
    assert "onnxtools dump" in outcome.err
