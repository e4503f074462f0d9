import pickle
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtools.analysis.analyzer import analyze


def chain(*layers):
    """One MatMul for each layer: a node name, or a dict of `name`, `width`, `weight` and `metadata`."""
    nodes, weights, width = [], [], 4
    for step, layer in enumerate({"name": each} if isinstance(each, str) else each for each in layers):
        weight, inner, width = layer.get("weight", f"w{step}"), width, layer.get("width", 4)
        weights.append(numpy_helper.from_array(np.zeros((inner, width), np.float32), weight))
        nodes.append(helper.make_node("MatMul", [f"v{step}", weight], [f"v{step + 1}"], layer.get("name", "")))
        helper.set_metadata_props(nodes[-1], layer.get("metadata", {}))
    x = helper.make_tensor_value_info("v0", TensorProto.FLOAT, [1, 4])
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info(f"v{len(layers)}")], weights)
    return helper.make_model(graph)


def outline(modules):
    return [(each.name, each.repeats, each.macs, outline(each.children)) for each in modules]


@pytest.mark.parametrize(
    ("layer", "module"),
    [
        ("/encoder/layer.0/query/MatMul", ("encoder", "layer.0", "query")),
        ("/encoder/dense/MatMul/MatMulAddFusion/", ("encoder", "dense")),
        ("fused /encoder/dense/MatMul", ("encoder", "dense")),
        ("model/dense/MatMul;model/other/BiasAdd", ("model", "dense")),
        ("encoder.layers.3.attn.MatMul", ("encoder", "layers.3", "attn")),
        ("p2o.MatMul.12", ()),
        ({"name": "MatMul_7", "weight": "layer1.0.conv1.weight"}, ("layer1.0", "conv1")),
        ({"metadata": {"pkg.torch.onnx.name_scopes": "['', 'm', 'm.h.0.attn', 'matmul']"}}, ("m", "h.0", "attn")),
        ({"metadata": {"namespace": ": Net/head.1: torch.nn.Linear/linear: aten.linear"}}, ("head.1",)),
    ],
)
def test_module_of_a_node(save, layer, module):
    assert analyze(save(chain(layer))).nodes[0].module == module


def test_a_node_without_a_module_joins_the_one_that_holds_its_neighbours(save):
    nodes = analyze(save(chain("/a/b/MatMul", "added", "/a/c/MatMul", "added", "/d/MatMul"))).nodes
    assert [nodes[1].module, nodes[3].module] == [("a",), ()]


def test_repeated_layers_fold_and_figures_add_up(save):
    layers = [f"/encoder/layer.{index}/{part}MatMul" for index in range(12) for part in ("up/", "")]
    modules = analyze(save(chain(*layers, "/head/MatMul"))).modules
    parts = [("up", 1, 192, []), ("(other)", 1, 192, [])]
    assert outline(modules) == [("encoder", 1, 384, [("layer.0-11", 12, 384, parts)]), ("head", 1, 16, [])]
    assert sum(each.share for each in modules) == pytest.approx(1)


def test_layers_that_differ_stay_apart(save):
    model = chain("/b0/M", "/b1/M", "/b2/M", "/b4/M", {"name": "/b5/M", "width": 8})
    assert outline(analyze(save(model)).modules) == [("b0-2,4", 4, 64, []), ("b5", 1, 32, [])]


def test_alternating_layers_fold_by_kind(save):
    model = chain(*(f"/flows.{index}/{'odd' if index % 2 else 'even'}/MatMul" for index in range(5)))
    assert [each.name for each in analyze(save(model)).modules] == ["flows.0,2,4", "flows.1", "flows.3"]


def test_two_modules_fold_only_as_neighbours_in_a_list(save):
    model = chain("/fc1/MatMul", "/fc2/MatMul", "/h.0/MatMul", "/h.1/MatMul")
    assert [each.name for each in analyze(save(model)).modules] == ["fc1", "fc2", "h.0-1"]


def test_a_weight_that_all_layers_share_does_not_set_the_first_apart(save):
    model = chain("/h.0/MatMul", "/h.1/MatMul", "/h.2/MatMul")
    del model.graph.initializer[1:]
    for node in model.graph.node:
        node.input[1] = "w0"
    assert [(each.name, each.parameters) for each in analyze(save(model)).modules] == [("h.0-2", 16)]


def test_a_name_of_any_depth_is_no_recursion_error(save):
    assert analyze(save(chain("/a" * 5000))).modules[0].macs == 16


def test_a_node_without_a_scope_takes_its_module_from_its_weight_or_its_bias(save):
    model = chain({"name": "/MatMul", "weight": "block.0.up.weight"}, "/MatMul_1", "/MatMul_2")
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(4, np.float32), "head.bias"))
    model.graph.node.append(helper.make_node("Add", ["head.bias", "v3"], ["y"], "/Add"))
    assert [node.module for node in analyze(save(model)).nodes] == [("block.0", "up"), (), ("head",), ("head",)]


def test_nodes_and_modules_are_made_on_first_use_and_survive_a_copy(save):
    analysis = analyze(save(chain("/a/MatMul", "/b/MatMul")))
    copied = pickle.loads(pickle.dumps(analysis))
    assert outline(copied.modules) == [("a", 1, 16, []), ("b", 1, 16, [])]
    assert [node.macs for node in copied.nodes] == [16, 16]
    assert analysis.nodes is analysis.nodes is replace(analysis, warnings=()).nodes


def scoped(*scopes):
    return {"pkg.torch.onnx.name_scopes": repr(["", *scopes, "node"])}


def test_the_exporters_own_scope_is_no_module():
    model = chain({"metadata": scoped("h.0")}, {"metadata": scoped("_empty_nn_module_stack_from_metadata_hook")})
    assert [module.name for module in analyze(model).modules if module.name != "(other)"] == ["h.0"]


def test_a_quantized_product_keeps_the_module_of_its_bias(save):
    steps = [
        f"""q{n}, s{n}, z{n} = DynamicQuantizeLinear (v{n})
        i{n} = MatMulInteger (q{n}, codes, z{n})
        f{n} = Cast <to = 1> (i{n})
        m{n} = Mul (f{n}, s{n})
        v{n + 1} = Add (m{n}, "{name}.bias")"""
        for n, name in enumerate(["query", "lin"])
    ]
    weights = 'int8[2, 2] codes = {1, 2, 3, 4}, float[2] "query.bias" = {1, 2}, float[2] "lin.bias" = {1, 2}'
    model = save(f"g (float[3, 2] v0) => (float v2) <{weights}> {{ {' '.join(steps)} }}")
    assert {module.name: module.macs for module in analyze(model).modules} == {"query": 3 * 2 * 2, "lin": 3 * 2 * 2}


def test_a_tied_weight_counts_for_the_node_that_computes_with_it(run, save):
    model = save("""g (int64[1] ids) => (float y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}, int64[2] shape = {3, 2}> {
        ["/embed/Reshape"] view = Reshape (table, shape)
        ["/embed/Gather"] h = Gather (view, ids)
        ["/lm_head/Gemm"] y = Gemm <transB = 1> (h, table)
    }""")
    assert {cost.node.op_type: cost.parameters for cost in analyze(model).nodes} == {
        "Reshape": 2,
        "Gather": 0,
        "Gemm": 6,
    }
    assert "embed shares 6 parameters with lm_head" in run("analyze", model, "--modules").out
