import pytest

from onnxtools import LoadError
from onnxtools.commands.console import models_in


def test_a_folder_gives_its_models_in_order(tmp_path):
    for name in ("b.ort", "a.onnx", "C.ONNX", "a.onnx.data", "._a.onnx", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.onnx").mkdir()
    inside = [str(tmp_path / name) for name in ("C.ONNX", "a.onnx", "b.ort")]
    assert models_in(["z.onnx", str(tmp_path), "-"]) == ["z.onnx", *inside, "-"]


def test_a_folder_without_models_is_an_error(tmp_path):
    with pytest.raises(LoadError, match=r"has no \.onnx or \.ort file\. Name a model"):
        models_in([str(tmp_path)])


def test_the_error_names_the_subfolder_that_has_models(tmp_path):
    (tmp_path / "config.json").touch()
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx" / "model.onnx").touch()
    with pytest.raises(LoadError, match=r"There are some in .*onnx\.$"):
        models_in([str(tmp_path)])
