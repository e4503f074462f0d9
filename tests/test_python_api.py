"""Results can be sent to another process and printed, and a wrong argument is named."""

import multiprocessing
import pickle

import numpy as np
import pytest

import onnxtools


@pytest.fixture
def chain(save):
    nodes = "".join(f'["/block.{i}/Relu"] v{i + 1} = Relu(v{i}) ' for i in range(300))
    return save(f"g (float[N,3] v0) => (float[N,3] v300) {{ {nodes} }}")


CALLS = {
    "load": onnxtools.load,
    "describe": onnxtools.describe,
    "analyze": onnxtools.analyze,
    "inspect": lambda path: onnxtools.inspect(path, names=["*"]),
    "check": onnxtools.check,
    "diff": lambda path: onnxtools.diff(path, onnxtools.create(path.with_name("other.onnx"), 17).path),
    "edit_model": lambda path: onnxtools.edit_model(path, shape=True, output_dir=path.parent),
    "map_version": onnxtools.map_version,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_result_pickles_and_has_a_short_repr(name, chain):
    result = CALLS[name](chain)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert len(repr(result)) < 800


def test_a_pool_describes_models_whose_weights_can_still_be_read(tmp_path):
    path = onnxtools.create(tmp_path / "model.onnx", 17).path
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (summary,) = pool.map(onnxtools.describe, [path])
    assert summary.model.graph.initializers[0].numpy().shape == (32, 3, 3, 3)


def test_numpy_numbers_are_numbers(chain):
    assert onnxtools.analyze(chain, input_shapes={"v0": np.array([2, 3])}).dims == {"N": 2}
    result = onnxtools.edit_model(chain, batch=np.int64(2), shape=np.True_, verify=False, output_dir=chain.parent)
    assert (type(result.batch), result.path.name) == (int, "model.batch-2.shape.onnx")


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        ("describe", {"model": None}, "model must be"),
        ("describe", {"model": "x", "modle": "x"}, "modle"),
        ("diff", {"a": "x", "b": 3}, "b must be"),
        ("analyze", {"model": "x", "dims": ["N=1"]}, "dims must be a mapping"),
        ("analyze", {"model": "x", "dims": {"N": 1.5}}, "dims must be"),
        ("analyze", {"model": "x", "input_shapes": {"x": 3}}, "input_shapes must be"),
        ("check", {"model": "x", "runtime": 1.20}, "runtime must be a string"),
        ("check", {"model": "x", "progress": True}, "progress must be a function"),
        ("edit_model", {"model": "x", "batch": True}, "batch must be"),
        ("edit_model", {"model": "x", "simplify": "no"}, "simplify must be True or False"),
        ("create", {"path": "x", "opset": "17"}, "opset must be an integer"),
    ],
)
def test_a_wrong_argument_is_named(function, options, named):
    with pytest.raises(onnxtools.OnnxToolsError, match=named):
        getattr(onnxtools, function)(**options)
