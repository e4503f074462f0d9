"""Small models and samples for the tests of `quantize`, and a plain onnxruntime to judge the results."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def matrix(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(shape[0] ** 0.5)


def with_outliers(values):
    """Row 0 is huge. It meets an input of 0 in `rows`, so it only makes the steps of int8 coarse."""
    values = values.copy()
    values[0] = 30
    return values


def rows(width, count=16, seed=0):
    samples = [normal(4, width, seed=1000 * seed + number) for number in range(count)]
    for sample in samples:
        sample[:, 0] = 0
    return [{"x": sample} for sample in samples]


def build(text, *, opset=17, ir=8, **constants):
    """Each constant fills the Constant node that gives its name, wherever that is, or else is an initializer."""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}, "local": 1]> g {text}')
    if not model.functions:
        del model.opset_import[1]
    for node in iter_nodes(model):
        if node.op_type == "Constant" and node.output[0] in constants:
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(constants.pop(node.output[0])))
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in constants.items())
    return model


def iter_nodes(model):
    waiting = [model.graph, *model.functions]
    while waiting:
        for node in waiting.pop().node:
            yield node
            waiting += (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def operators(path):
    return [node.op_type for node in iter_nodes(onnx.load(path))]


def error(original, result, samples):
    """That of the first output on the worst sample."""
    onnx.checker.check_model(str(result), full_check=True)
    sessions = [
        onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]) for path in (original, result)
    ]
    errors = []
    for sample in samples:
        want, got = (session.run(None, sample)[0].astype(np.float64) for session in sessions)
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    return max(errors)
