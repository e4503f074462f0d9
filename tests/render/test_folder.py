"""`describe FOLDER`."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper


@pytest.fixture
def variants(save, tmp_path):
    def variant(name, header, node, **weights):
        model = onnx.parser.parse_model(f"<{header}> g (float[1, 64] x) => (float[1, 64] y) {{ {node} }}")
        model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in weights.items())
        save(model, name)

    variant("model.onnx", 'ir_version: 10, opset_import: ["" : 21]', "y = MatMul (x, w)", w=np.ones((64, 64), "f"))
    variant(
        "model_q4.onnx",
        'ir_version: 7, opset_import: ["" : 13, "com.microsoft" : 1]',
        "y = com.microsoft.MatMulNBits <K = 64, N = 64, bits = 4, block_size = 32> (x, w, scales)",
        w=np.ones((64, 2, 16), "u1"),
        scales=np.ones(128, "f"),
    )
    variant("unloadable.onnx", 'ir_version: 10, opset_import: ["" : 21]', "y = NoSuchOperator (x)")
    return tmp_path


def rows(text):
    return {row[0]: row[1:] for line in text.splitlines() if (row := re.split(r"\s{2,}", line.strip()))}


def test_a_row_for_each_model(run, variants):
    outcome = run("describe", variants)
    table = rows(outcome.out)
    assert outcome.status == 0
    assert table["model.onnx"] == ["16.1 KiB", "4,096", "float32", "21", "1.18"]
    # Opset 13 alone would suggest 1.6, which has no MatMulNBits.
    assert table["model_q4.onnx"][1:] == ["4,224", "4-bit 97%, float32 3%", "13", "≤1.16"]
    assert table["unloadable.onnx"][1:] == ["0", "-", "21", "none"]


def test_the_size_includes_the_weight_files(run, variants):
    onnx.save(onnx.load(variants / "model.onnx"), variants / "split.onnx", save_as_external_data=True)
    assert rows(run("describe", variants).out)["split.onnx"][0].startswith("16.")


def test_json_has_a_line_for_each_model(run, variants):
    lines = run("describe", "--json", variants).out.splitlines()
    assert [json.loads(line)["model"]["parameters"] for line in lines] == [4096, 4224, 0]


def test_a_bad_file_or_an_empty_folder_does_not_hide_the_rest(run, variants):
    (variants / "bad.onnx").write_text("<html>")
    (variants / "empty").mkdir()
    outcome = run("describe", variants / "empty", variants)
    assert outcome.status == 2 and "bad.onnx" in outcome.err and "has no .onnx or .ort file" in outcome.err
    assert "model_q4.onnx" in rows(outcome.out)


def test_models_of_several_folders_go_by_their_paths(run, variants, monkeypatch):
    monkeypatch.chdir(variants)
    (variants / "old").mkdir()
    (variants / "model.onnx").rename("old/model.onnx")
    assert {"old/model.onnx", "model_q4.onnx"} <= rows(run("describe", "old", "model_q4.onnx").out).keys()


def test_the_table_fits_a_terminal(on_screen, variants):
    (variants / "model.onnx").rename(variants / f"{'long_' * 20}name.onnx")
    out = on_screen(80, "describe", variants)
    assert max(map(len, out.splitlines())) <= 80 and "name.onnx" in out
