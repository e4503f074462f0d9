import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtools import describe


def zeros(name, shape, dtype="f"):
    return numpy_helper.from_array(np.zeros(shape, dtype), name)


def model_of(nodes, initializers, **graph):
    return helper.make_model(helper.make_graph(nodes, "g", [], [], initializers, **graph))


def test_subgraphs_count_and_function_bodies_hold_no_nodes(save):
    summary = describe(
        save("""
        g (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            y = If(c) <
                then_branch = a () => (float[2] t) <float[2] k = {1, 2}> { t = Add(k, w) },
                else_branch = b () => (float[2] e) <float[3] k = {1, 2, 3}> { e = local.F(x) }>
        }
        <domain: "local", opset_import: ["" : 21]> F (a) => (b) { t = Relu(a) b = Relu(t) }
        """)
    )
    assert (summary.nodes, summary.operators) == (3, {"If": 1, "Add": 1, "local.F": 1})
    assert (summary.parameters, summary.weight_bytes) == (7, 28)


def test_only_floating_constants_of_several_elements_are_parameters(save):
    values = [
        {"value": zeros("", (2, 3), "e")},
        {"value_floats": [1.0, 2.0]},
        {"value": zeros("", 1)},
        {"value_float": 1.0},
        {"value_ints": [1, 2]},
        {"value": zeros("", 5, "q")},
    ]
    summary = describe(save(model_of([helper.make_node("Constant", [], ["c"], **each) for each in values], [])))
    assert (summary.parameters, summary.weight_bytes_by_type) == (8, {"float16": 12, "float32": 8})


def test_bytes_are_as_stored_and_parameters_are_dense(save):
    sparse = helper.make_sparse_tensor(zeros("s", 2), zeros("", 2, "q"), [10, 10])
    stored = [
        helper.make_tensor("a", TensorProto.INT4, [5], [1] * 5),
        helper.make_tensor("b", TensorProto.STRING, [2], [b"ab", b"cde"]),
        TensorProto(name="c", data_type=99, dims=[3], raw_data=bytes(7)),
    ]
    summary = describe(save(model_of([], stored, sparse_initializer=[sparse])))
    assert summary.parameters == 5 + 2 + 3 + 100
    assert summary.weight_bytes_by_type == {"int4": 3, "string": 5, "unknown(99)": 7, "float32": 2 * 4 + 2 * 8}


def test_a_size_that_is_not_stated_is_unknown(save):
    tensor = TensorProto(name="c", data_type=99, dims=[3], int32_data=[1, 2, 3])
    assert describe(save(model_of([], [tensor]))).weight_bytes is None


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "parameters"),
    [
        ("MatMulNBits", ["x", "w"], {"K": 30, "N": 4}, 120),
        ("MatMulBnb4", ["x", "w"], {"K": 32, "N": 4}, 128),
        ("GatherBlockQuantized", ["w", "x"], {}, 128),
        ("GatherBlockQuantized", ["view", "x"], {"bits": 2}, 256),
        ("GatherBlockQuantized", ["w", "x"], {"bits": 8}, 64),
    ],
)
def test_a_packed_operand_counts_the_weights_that_it_encodes(save, op_type, inputs, attributes, parameters):
    node = helper.make_node(op_type, inputs, ["y"], domain="com.microsoft", **attributes)
    view = helper.make_node("Reshape", ["w", "shape"], ["view"])
    summary = describe(save(model_of([view, node, node], [zeros("w", (4, 1, 16), "B")])))
    assert (summary.parameters, summary.weight_bytes) == (parameters, 64)
