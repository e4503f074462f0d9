import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import onnxtools


@pytest.fixture
def parse():
    def parse(text, opset, ir_version=10, imports=""):
        return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]> {text}')

    return parse


@pytest.fixture
def converted(tmp_path):
    """The result of `convert` as a message, after onnx's full check."""

    def converted(model, **options):
        path = onnxtools.convert(model, tmp_path / "out.onnx", verify=False, **options).path
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    return converted


@pytest.fixture
def compute():
    """The outputs of a model on seeded inputs. A named dim is 5 unless `sizes` has it."""

    def compute(model, reference=False, given=None, **sizes):
        random, feeds = np.random.default_rng(0), {}
        weights = {tensor.name for tensor in model.graph.initializer}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = [sizes.get(dim.dim_param, 5) if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if value.name not in weights:
                values = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 3, shape)
                feeds[value.name] = np.asarray(values).astype(dtype)
        feeds |= given or {}
        if reference:
            return ReferenceEvaluator(model).run(None, feeds)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)

    return compute


@pytest.fixture
def assert_same():
    def assert_same(found, wanted):
        for new, old in zip(found, wanted, strict=True):
            assert (new.dtype, new.shape) == (old.dtype, old.shape)
            np.testing.assert_allclose(new, old, rtol=1e-2 if old.itemsize == 2 else 1e-4, atol=1e-5)

    return assert_same
