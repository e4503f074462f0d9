import shlex

import numpy as np
import pytest

from onnxtools import load
from onnxtools.runtime import faults
from onnxtools.runtime.child import DEFAULT_OPTIONS, Options
from onnxtools.runtime.session import Runtime

X = {"x": np.float32([1, 2, 3])}


@pytest.fixture(scope="module")
def runtime():
    with Runtime() as runtime:
        yield runtime


def test_a_run_that_fails_is_traced_to_an_unnamed_node_and_cut_out(runtime, save, run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text = """g (float[3] x) => (float[3] y) {
        a = Abs(x)  b = Exp(a)  i = Cast <to = 7> (b)  picked = Gather(a, i)  c = Neg(picked)  y = Relu(c)
    }"""
    model = load(save(text, "my model.onnx"))
    assert faults.locate(runtime, model, Options(), {"x": np.float32([0, 0, 0])}) is None
    fault = faults.locate(runtime, model, Options(), X)
    assert fault.vertex.label == "picked" and fault.nodes == (fault.vertex,) and "out of data bounds" in fault.reason
    assert faults.highest_level(runtime, model, X) is None
    assert run(*shlex.split(fault.command)[1:], "-o", "piece.onnx", "--no-verify").status == 0
    assert [node.op_type for node in load("piece.onnx").graph.nodes] == ["Gather"]


def test_a_fault_of_a_fusion_gives_its_whole_pattern(runtime, save):
    text = """g (double[3] x) => (double[3] y) <double low = {-1}, double high = {4}> {
        a = Neg(x)  b = Abs(a)  r = Relu(b)  c = Clip(r, low, high)  y = Neg(c)
    }"""
    model = load(save(text))
    if not faults.failure(runtime, model, DEFAULT_OPTIONS, X):
        pytest.skip("this release fuses Relu and Clip of doubles")
    fault = faults.locate(runtime, model, DEFAULT_OPTIONS, X)
    assert [vertex.label for vertex in fault.nodes] == ["r", "c"] and fault.command.endswith("--from b --to c")
    assert faults.highest_level(runtime, model, X) == "none"


def test_a_crash_is_traced_too(save, tmp_path, monkeypatch):
    crashing = """
import os, onnxruntime
Real = onnxruntime.InferenceSession
def crashing(path, *args, **keywords):
    return os.abort() if b"Tanh" in open(path, "rb").read() else Real(path, *args, **keywords)
onnxruntime.InferenceSession = crashing
"""
    (tmp_path / "sitecustomize.py").write_text(crashing)
    monkeypatch.syspath_prepend(tmp_path)
    model = load(save("g (float[3] x) => (float[3] y) { a = Abs(x)  t = Tanh(a)  y = Neg(t) }"))
    with Runtime() as runtime:
        fault = faults.locate(runtime, model, DEFAULT_OPTIONS)
    assert fault.vertex.label == "t" and "crashed" in fault.reason


def test_a_node_in_a_branch_is_named(runtime, save):
    text = """g (float[3] x) => (float[1] y) <bool yes = {1}, int64[1] far = {9}> {
        y = If(yes) <then_branch = t () => (float[1] p) { [pick] p = Gather(x, far) },
                     else_branch = e () => (float[1] q) { q = ReduceSum(x) }>
    }"""
    assert faults.locate(runtime, load(save(text)), Options(), X).vertex.label == "pick"


@pytest.mark.parametrize(("ir", "feeds"), [(99, X), (10, {"x": np.float32([1, 2])})])
def test_no_node_is_blamed_for_the_header_or_the_feeds(runtime, save, ir, feeds):
    model = load(save(f'<ir_version: {ir}, opset_import: ["" : 21]> g (float[3] x) => (float[3] y) {{ y = Neg(x) }}'))
    assert faults.failure(runtime, model, Options(), feeds)
    assert faults.locate(runtime, model, Options(), feeds) is None


def test_a_model_that_defines_a_name_twice_gets_no_node_and_no_error(runtime, save):
    text = """g (float[3] x) => (float[3] y) {
        k = Constant <value_ints = [7, 8, 9]> ()  a = Gather(x, k)  k = Constant <value_ints = [0]> ()  y = Gather(a, k)
    }"""
    assert faults.first_node(load(save(text)), lambda prefix: len(prefix.graph.nodes) > 1) is None
