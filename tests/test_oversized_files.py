"""Small files that ask for huge work. Each command must answer under a cap on memory and CPU time."""

import os
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtools.formats import wire

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
CALL = "g (float[2,2] x) => (float[2,2] y) { y = local.f0(x) }"
COMMANDS = [
    "describe model",
    "dump model",
    "dump --json model",
    "inspect model",
    "inspect model *",
    "inspect model --graph out.dot",
    "analyze --all --modules --node_json --html out.html model",
    "analyze --shape model",
    "analyze --batch 3 --no-verify model",
    "check --weights model",
    "diff model model",
]
# One process runs them all, and prints each exit code.
DRIVER = """
import contextlib, os, sys
from onnxtools.cli import main
for command in sys.argv[1:]:
    with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
        status = main(command.split())
    print(status, flush=True)
"""


def parsed(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


def doubling_functions():
    bodies = (f"{FUNCTION} f{n} (a) => (b) {{ t = local.f{n + 1}(a) b = local.f{n + 1}(t) }}" for n in range(30))
    return parsed(CALL + "".join(bodies) + f"{FUNCTION} f30 (a) => (b) {{ b = MatMul(a, a) }}")


def doubling_values():
    steps = "".join(f"v{n + 1} = Concat<axis = 0>(v{n}, v{n}) " for n in range(80))
    return parsed(f"g (float[1] x) => (float[] y) <int64[1] v0 = {{1}}> {{ {steps} y = Reshape(x, v80) }}")


def nested_loops():
    body = "o = MatMul(a0, a0)"
    for n in range(12):
        inner = f"b (int64 i{n}, bool c{n}, float[] a{n}) => (bool d{n}, float[] o) {{ d{n} = Identity(c{n}) {body} }}"
        body = f'o = Loop(trips, "", a{n + 1}) <body = {inner}>'
    return parsed(f"g (float[2,2] a12) => (float[] o) <int64 trips = {{1000000000000}}> {{ {body} }}")


def storing(**tensors):
    node, y = helper.make_node("Relu", ["w"], ["y"]), helper.make_tensor_value_info("y", 1, None)
    return helper.make_model(helper.make_graph([node], "g", [], [y], **tensors)).SerializeToString()


def nested_graphs():
    graph = b""
    for field in (6, 5, 1) * 5000:
        graph = wire.header(field, len(graph)) + graph
    return b"\x08\x08" + wire.header(7, len(graph)) + graph


ONE = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
FILES = {
    "recursive function": lambda: parsed(f"{CALL} {FUNCTION} f0 (a) => (b) {{ b = local.f0(a) }}"),
    "doubling functions": doubling_functions,
    "doubling values": doubling_values,
    "nested loops": nested_loops,
    "huge folded values": lambda: parsed("""
        g (float[1] x) => (float[] y)
        <int64[2] s = {1000000, 1000000}, int64 a = {0}, int64 b = {999999999999}, int64 c = {1}> {
            big = ConstantOfShape<value = int64[1] {1}>(s) r = Range(a, b, c) e = Expand(c, s)
            t = Reshape(x, big) u = Reshape(t, r) y = Tile(u, e) }"""),
    "dims that overflow": lambda: storing(initializer=[TensorProto(name="w", data_type=1, dims=[2**40] * 2)]),
    "dims without data": lambda: storing(initializer=[TensorProto(name="w", data_type=1, dims=[2**30] * 2)]),
    "huge sparse tensor": lambda: storing(sparse_initializer=[helper.make_sparse_tensor(*ONE, [2**31, 2**31])]),
    "huge input": lambda: parsed(f"g (float[{2**62},{2**62},{2**62}] x) => (float[] y) {{ y = MatMul(x, x) }}"),
    "length beyond the file": lambda: b"\x08\x08" + wire.header(7, 2**60),
    "nested graphs": nested_graphs,
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


@pytest.mark.parametrize("name", FILES)
def test_every_command_answers_within_the_caps(tmp_path, name):
    (tmp_path / "model").write_bytes(FILES[name]())
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, *COMMANDS],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap,
    )
    statuses = done.stdout.split()
    assert len(statuses) == len(COMMANDS), f"{COMMANDS[len(statuses)]}: {done.returncode} {done.stderr[-500:]}"
    assert set(statuses) <= {"0", "1", "2"}
    assert "internal error" not in done.stderr
    assert "out of memory" not in done.stderr
