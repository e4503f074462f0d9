import json
from pathlib import Path

import onnx
from onnx import helper

COMPAT = Path(__file__).parents[1] / "samples" / "compat"


def test_properties_are_those_of_the_replaced_script(run, monkeypatch):
    monkeypatch.chdir(COMPAT)
    want = json.loads(Path("plain.describe.json").read_text())["properties"]
    want["described-with-onnx-library-version"] = onnx.__version__
    report = json.loads(run("describe", "plain.onnx", "-j").out)
    assert list(report["properties"].items()) == list(want.items())
    assert (report["schema_version"], report["warnings"]) == (1, [])
    model = report["model"]
    assert model["inputs"] == [{"name": "image", "type": "float32", "shape": [1, 1, 4, 4]}]
    assert (model["opsets"], model["onnx_release"], model["parameters"]) == ({"ai.onnx": 17}, "1.12.0", 18 + 2 + 96)


def test_opset_import_is_what_protobuf_prints(run, save):
    model = helper.make_model(helper.make_graph([], "g", [], []))
    model.opset_import.add(domain="com.microsoft", version=1)
    assert json.loads(run("describe", "--json", save(model)).out)["properties"]["opset_import"] == str(
        model.opset_import
    )


def test_text_starts_with_the_known_lines(run, monkeypatch):
    monkeypatch.chdir(COMPAT)
    assert run("describe", "plain.onnx").out.splitlines()[:10] == [
        "ONNX file: plain.onnx",
        "file size (KB): 1",
        f"described-with-onnx-library-version: {onnx.__version__}",
        "domain: org.example",
        "ir_version: 8",
        "opset_import: ai.onnx 17",
        "producer_name: fixture",
        "producer_version: 1.0",
        "model_version: 3",
        "ONNX release: 1.12.0",
    ]


def test_many_inputs_fit_a_screen(run, save):
    cache = [f"past.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    inputs = [helper.make_tensor_value_info(name, 1, ["batch", None]) for name in cache]
    outputs = [helper.make_tensor_value_info(f"out{size}", 1, [size]) for size in range(50)]
    lines = run("describe", save(helper.make_model(helper.make_graph([], "g", inputs, outputs)))).out.splitlines()
    assert "  past.{0-29}.value (x30)  float32 [batch, ?]" in lines
    assert "  ... 42 more lines; --json lists everything" in lines
    assert len(lines) <= 30


def test_a_bad_model_does_not_stop_the_rest(run, tmp_path):
    outcome = run("describe", COMPAT / "plain.onnx", tmp_path / "absent", "--json", COMPAT / "shaped.onnx")
    assert [Path(json.loads(line)["properties"]["ONNX_file"]).stem for line in outcome.out.splitlines()] == [
        "plain",
        "shaped",
    ]
    assert outcome.status == 2
    assert "absent" in outcome.err


def test_an_ort_file_lists_only_the_domains_in_use(run):
    model = json.loads(run("describe", "--json", COMPAT.parent / "ort" / "conv.ort1.32.0.ort").out)["model"]
    assert (model["format"], model["opsets"]) == ("ort", {"ai.onnx": 12, "com.microsoft": 1})
