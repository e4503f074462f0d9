import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import onnxtools


def read(folder, name):
    return numpy_helper.to_array(onnx.load_tensor(folder / f"{name}.pb"))


@pytest.mark.parametrize(("op", "opset", "ir_version"), [("Gelu", 21, 10), ("Unsqueeze", 11, 6), ("Relu", 7, 3)])
def test_one_node_that_gives_its_test_data(tmp_path, op, opset, ir_version):
    created = onnxtools.create(tmp_path / "model.onnx", opset, op=op, test_data=tmp_path)
    model = onnx.load(created.path)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == [op]
    assert (model.opset_import[0].version, model.ir_version) == (opset, ir_version)
    (value,) = model.graph.input
    (found,) = onnxruntime.InferenceSession(created.path).run(None, {value.name: read(created.test_data, "input_0")})
    np.testing.assert_allclose(found, read(created.test_data, "output_0"), rtol=1e-3, atol=1e-6)


def test_an_earlier_operators_data_does_not_linger(tmp_path):
    created = onnxtools.create(tmp_path / "model.onnx", 17, op="Where", test_data=tmp_path)
    (created.test_data / "input_9.pb").write_text("mine")
    onnxtools.create(created.path, 17, op="Neg", test_data=tmp_path)
    assert sorted(path.name for path in created.test_data.iterdir()) == ["input_0.pb", "input_9.pb", "output_0.pb"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["19", "--op", "Gelu"], "came with opset 20"),
        (["20", "--op", "layernormalization"], "Did you mean LayerNormalization"),
        (["13", "--op", "Upsample"], "deprecated"),
        (["13", "--op", "MaxRoiPool"], "no test case"),
        (["9", "--op", "Gemm"], "only to 11"),
        (["0", "--op", "Relu"], "opset 0 is not valid"),
        (["13", "--op", "Relu", "--seed", "1"], "--seed"),
    ],
)
def test_refusals(run, tmp_path, arguments, cause):
    outcome = run("create", tmp_path / "model.onnx", *arguments)
    assert outcome.status == 2 and cause in outcome.err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("op", "types", "attributes"),
    [
        ("Cast", {"float32", "float64"}, ["to"]),
        ("DequantizeLinear", {"uint8", "float32"}, []),
        ("ReduceMax", {"float32", "int64"}, ["keepdims"]),
        ("GRU", {"float32"}, ["hidden_size"]),
    ],
)
def test_the_case_has_ordinary_types_and_default_attributes(tmp_path, op, types, attributes):
    created = onnxtools.create(tmp_path / "model.onnx", 21, op=op, test_data=tmp_path)
    assert {read(created.test_data, path.stem).dtype.name for path in created.test_data.iterdir()} == types
    assert [each.name for each in onnx.load(created.path).graph.node[0].attribute] == attributes
