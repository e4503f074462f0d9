"""Compares the shape pass with what onnxruntime really computes."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxtools.operators.facts import Ratio
from onnxtools.shapes.inference import infer
from onnxtools.symbolic.formulas import Formula, identifier

DOMAINS = '"com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1, "vendor" : 1'


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, {DOMAINS}]>{text}')


def run_everything(model, dims, feeds):
    """Every value that a node of the main graph gives. Inputs that `feeds` lacks are ones."""
    import onnxruntime

    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        arrays[value.name] = np.full(
            shape, feeds.get(value.name, 1), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    return dict(zip(names, session.run(names, arrays), strict=True))


def evaluate(element, dims):
    """Through the printed formula, as a user would."""
    if isinstance(element, Ratio):
        return evaluate(element.numerator, dims) / evaluate(element.denominator, dims)
    if not isinstance(element, Formula):
        return element
    return eval(str(element), {"__builtins__": {}, "max": max, "min": min}, {identifier(k): v for k, v in dims.items()})


def compare(name, fact, real, dims, complete):
    if isinstance(real, list):
        assert fact.kind == "sequence", name
        assert fact.count is not None or not complete, name
        assert fact.count is None or evaluate(fact.count, dims) == len(real), name
        for item, array in zip(fact.items or [fact.element] * len(real), real, strict=True):
            compare(name, replace(item, cause=item.cause or fact.cause), array, dims, complete)
        return
    assert fact.resolved or (fact.cause and not complete), f"{name}: {fact}"
    assert str(fact.dtype) == ("string" if real.dtype == object else real.dtype.name), name
    if fact.shape is not None:
        assert len(fact.shape) == real.ndim, name
        for extent, length in zip(fact.shape, real.shape, strict=True):
            assert extent is None or evaluate(extent, dims) == length, f"{name}: {fact.shape} against {real.shape}"
    for element, number in zip(fact.value or (), real.ravel().tolist(), strict=fact.value is not None):
        assert element is None or evaluate(element, dims) == pytest.approx(number), name


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("shapes") / "model.onnx"


@pytest.fixture(scope="session")
def shapes(scratch):
    """The pass over a model, or over a graph in ONNX's text syntax."""

    def shapes(model, opset=21, **options):
        scratch.write_bytes((parse(model, opset) if isinstance(model, str) else model).SerializeToString())
        return infer(scratch, **options)

    return shapes


@pytest.fixture(scope="session")
def agrees(shapes):
    """Assert that no fact contradicts a run, with the dims bound and free, and that none is unknown.

    `unknown` lists the modes, "bound" and "free", in which facts may be unknown. Returns the result with free dims.
    """

    def agrees(text, dims=None, *, opset=21, feeds=None, unknown=()):
        model, dims = parse(text, opset), dims or {}
        real = run_everything(model, dims, feeds or {})
        declared = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
        for mode, bound in (("bound", {name: dims[name] for name in declared & dims.keys()}), ("free", {})):
            result = shapes(model, dims=bound)
            assert not result.conflicts
            for name, array in real.items():
                compare(name, result.graph.facts[name], array, dims, mode not in unknown)
        return result

    return agrees
