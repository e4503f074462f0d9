import ast
import sys
from pathlib import Path

import numpy as np

from onnxtools import diff, load
from onnxtools.runtime import child
from onnxtools.runtime.child import Options
from onnxtools.runtime.session import Runtime, Session
from onnxtools.runtime.target import Target

CHAIN = "g (float[2] x) => (float[2] y) { same = Identity(x)  inner = Neg(same)  y = Relu(inner) }"


def test_sessions_share_a_child_and_give_inner_values(save):
    feeds = {"x": np.float64([1, -2])}
    chain, other = load(save(CHAIN)), load(save("g (float[2] x) => (float[2] y) { y = Abs(x) }", "other.onnx"))
    with Runtime() as runtime, Session(runtime, chain, None, ["inner"]) as one, Session(runtime, other) as two:
        assert {name: array.tolist() for name, array in one.run(feeds).items()} == {"y": [0, 2], "inner": [-1, 2]}
        assert two.run(feeds)["y"].tolist() == [1, 2]


def test_the_profile_names_the_nodes_of_the_optimized_graph(save, tmp_path):
    options = Options(optimization="basic", save_as=tmp_path / "run.onnx", profile_in=tmp_path)
    with Runtime() as runtime, Session(runtime, load(save(CHAIN)), options) as session:
        session.run({"x": np.float32([1, 2])})
        ran = [event["args"]["op_name"] for event in session.iter_profile() if event["cat"] == "Node"]
    assert ran == [node.op_type for node in load(options.save_as).graph.nodes] == ["Neg", "Relu"]


def test_a_dim_is_bound_under_the_name_that_analyze_takes(save):
    path = save('g (float[1,"seq len"] x) => (float[1,"seq len"] y) { y = Neg(x) }')
    assert diff(path, path, run=True, dims={"seq_len": 77}).verification.runs == ({"x": (1, 77)},)


def test_the_child_needs_only_python_3_8_numpy_and_onnxruntime():
    listing = "{name: getattr(module, '__file__', None) for name, module in __import__('sys').modules.items()}"
    with Runtime(Target(python=sys.executable)) as runtime:
        runtime.call(child.peak_memory)
        modules = runtime.call(eval, listing)
    assert not modules.keys() & {"onnx", "ml_dtypes", "google.protobuf", "onnxtools.errors"}
    ours = [path for name, path in modules.items() if name.startswith("onnxtools.")]
    assert child.__file__ in ours
    for path in ours:
        ast.parse(Path(path).read_text(encoding="utf-8"), feature_version=(3, 8))


def test_kept_inputs_come_from_files(save, tmp_path):
    model = load(save("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }"))
    with Runtime() as runtime, Session(runtime, model) as session:
        for factor in (2, 3):
            np.save(tmp_path / "w.npy", np.float32([factor, -factor]))
            session.keep({"w": tmp_path / "w.npy"})
            assert session.run({"x": np.float32([1, 2])})["y"].tolist() == [factor, -2 * factor]
