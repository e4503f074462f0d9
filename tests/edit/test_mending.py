"""A result that fails on its target is made again in another way. No real target has to have the fault."""

import numpy as np
import onnx
import pytest

import onnxtools
from onnxtools.verify.results import TargetVerdict, Verification


@pytest.fixture
def failing(monkeypatch):
    """Stands in for a target on which the first node that `is_faulty(model, node)` accepts fails."""

    def failing(is_faulty):
        def verify(job, steps, saved, *_, **__):
            node = next((node for node in saved.graph.nodes if is_faulty(saved, node)), None)
            status = "mismatch" if node else "passed"
            target = TargetVerdict("1.16.3", "CPU", True, status)
            return Verification(status, None, targets=(target,), _failing_node=node)

        monkeypatch.setattr("onnxtools.edit.pipeline._verify", verify)

    return failing


def network(body):
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    model = onnx.parser.parse_model(f"{header} g (float[2, 8] x) => (float[2, 8] y) {{ {body} }}")
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32) / 3
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


@pytest.mark.parametrize(("operator", "opset"), [("HardSwish", 19), ("Reshape", 18)])
def test_an_operator_is_expanded_or_taken_from_an_older_opset(operator, opset, failing, tmp_path):
    failing(lambda model, node: node.op_type == operator and model.opsets[""] == 19)
    model = network("h = HardSwish(x) s = Shape(h) y = Reshape(h, s)")
    result = onnxtools.convert(model, tmp_path / "out.onnx", runtime="1.16")
    assert onnx.load(result.path).opset_import[0].version == opset
    assert operator in result.steps[0].summary


def test_a_node_stays_float32_in_every_layer(failing, tmp_path):
    failing(lambda model, node: node.op_type == "Tanh" and not node.inputs[0].endswith("float32"))
    layers = " ".join(f"h{number} = MatMul(v{number}, w) v{number + 1} = Tanh(h{number})" for number in range(8))
    model = network(f"v0 = MatMul(x, w) {layers} y = MatMul(v8, w)")
    result = onnxtools.convert(model, tmp_path / "out.onnx", float16=True)
    reason = "(Tanh): in float16 it fails in onnxruntime 1.16.3 with the optimizer on"
    assert sum(line.endswith(reason) for line in result.steps[0].details) == 8
    assert onnx.load(result.path).graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_a_fault_that_nothing_mends_is_not_saved(failing, tmp_path):
    failing(lambda model, node: node.op_type == "MatMul")
    result = onnxtools.convert(network("y = MatMul(x, w)"), tmp_path / "out.onnx", runtime="1.16", float16=True)
    assert (result.path, result.verification.status) == (None, "mismatch")
