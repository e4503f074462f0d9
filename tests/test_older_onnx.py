"""What an older onnx or onnxruntime meets, shown here with a model that is newer than the installed ones.

scripts/test-oldest runs the commands beside the real old releases.
"""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools import arrays, dtypes
from onnxtools.analysis.checking import installed
from onnxtools.formats.to_proto import array_proto

UPGRADE = "pip install --upgrade onnx`"
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
NEXT_OPSET = onnx.defs.onnx_opset_version() + 1


def with_header(graph, opset, ir_version=10):
    return f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> {graph}'


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def opset_21(monkeypatch):
    """As if the installed onnx stopped there."""
    monkeypatch.setattr("onnx.defs.C.schema_version_map", lambda: {"": (1, 21), "ai.onnx.ml": (1, 5)})
    installed.is_newer.cache_clear()
    yield
    installed.is_newer.cache_clear()


@pytest.mark.parametrize("name", [name for name, dtype in dtypes.BY_NAME.items() if dtype.bits])
def test_arrays_are_encoded_as_the_newest_onnx_does(name):
    numbers = np.array([[1, -1, 2, 0, 1], [-2, 1, 1, 2, -1], [1, 0, 0, 1, 1]])
    array = numbers.astype(arrays.numpy_dtype(dtypes.BY_NAME[name])).T
    assert array_proto(array, "w") == numpy_helper.from_array(array, "w")


@pytest.mark.parametrize("options", [[NEXT_OPSET], [17, "--ir-version", onnx.IR_VERSION + 1]])
def test_create_names_the_upgrade(run, options):
    outcome = run("create", "model.onnx", *options)
    assert outcome.status == 2
    assert UPGRADE in outcome.err


@pytest.mark.parametrize("target", ["out.json", "out.textproto", "out.onnxtxt"])
def test_a_text_form_never_drops_an_unknown_field(run, save, target, tmp_path):
    path = save(RELU)
    field_99 = b"\x98\x06\x01"
    path.write_bytes(path.read_bytes() + field_99)
    assert UPGRADE in run("convert", path, "-o", target).err
    assert not (tmp_path / target).exists()
    assert run("convert", path, "-o", "out.onnx").status == 0
    assert field_99 in (tmp_path / "out.onnx").read_bytes()


@pytest.mark.parametrize("node", ["Relu<added_later = 1>(x)", "AddedLater(x)"])
def test_anonymizing_renames_nothing_that_a_newer_onnx_may_define(run, save, node):
    path = save(with_header(RELU.replace("Relu(x)", node), NEXT_OPSET))
    outcome = run("extract", path, "--anonymize", "-o", "out.onnx")
    assert outcome.status == 2
    assert UPGRADE in outcome.err


@pytest.mark.parametrize(("opset", "ir_version"), [(17, 99), (NEXT_OPSET + 50, 10)])
def test_a_runtime_that_is_too_old_names_its_upgrade(run, save, opset, ir_version):
    outcome = run("profile", save(with_header(RELU, opset, ir_version)))
    assert "pip install --upgrade onnxruntime" in outcome.err


@pytest.mark.parametrize(("version", "advises"), [("1.16.0", True), ("1.24.0", False)])
def test_only_an_older_onnx_is_blamed_for_text_that_it_cannot_parse(run, tmp_path, monkeypatch, version, advises):
    monkeypatch.setattr(onnx, "__version__", version)
    (tmp_path / "model.onnxtxt").write_text(with_header(RELU.replace("y = ", "y := "), 17))
    outcome = run("describe", "model.onnxtxt")
    assert outcome.status == 2
    assert (UPGRADE in outcome.err) == advises


def test_diff_says_that_it_may_lack_a_default(run, save, opset_21):
    graph = "g (float[2, 4] x, float[4] s) => (float[2, 4] y) {{ y = RMSNormalization{}(x, s) }}"
    one = save(with_header(graph.format(""), 23, 11), "one.onnx")
    other = save(with_header(graph.format("<added_later = 0>"), 23, 11), "other.onnx")
    assert UPGRADE in run("diff", one, other).err
