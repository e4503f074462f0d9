import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools.analysis.profiling.profiler import profile


@pytest.fixture
def build():
    """A model from ONNX's text syntax, with random weights of the given shapes."""

    def build(text, dtype=np.float32, **weights):
        header = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
        model = onnx.parser.parse_model(header + text)
        random = np.random.default_rng(0)
        for name, shape in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(random.random(shape).astype(dtype), name))
        return model

    return build


@pytest.fixture
def measure():
    """The profile of one model, after checking what must add up in every one."""

    def measure(model, **options):
        (found,) = profile(model, runs=3, threads=1, **options).models
        for rows in (found.modules, found.operators, found.nodes, found.providers):
            assert sum(row.time_share for row in rows) == pytest.approx(1)
            assert sum(row.ms for row in rows) == pytest.approx(found.latency_ms.median)
        if found.macs is not None:
            assert sum(row.macs for row in found.modules) == found.macs
        return found

    return measure
