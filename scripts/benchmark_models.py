"""Make or download the benchmark's models: `benchmark_models.py FOLDER`. Files that are there already are kept."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxtools.extras import require


def floats(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def save_graph(path: Path, graph: onnx.GraphProto) -> None:
    opsets = [helper.make_opsetid("", 17)]
    if graph.node[0].domain:
        opsets.append(helper.make_opsetid(graph.node[0].domain, 3))
    path.write_bytes(helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString())


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> None:
    inputs, outputs = [floats("x", 1, width)], [floats(nodes[-1].output[0], 1, width)]
    save_graph(path, helper.make_graph(nodes, "benchmark", inputs, outputs, weights))


def layers(width: int, storage: str, path: Path) -> None:
    """250 MatMul + Relu layers. A width of 1024 makes 1 GB, and 324 a tenth of that."""
    array = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    weight = numpy_helper.from_array(array)
    if storage == "float_data":
        weight = helper.make_tensor("", TensorProto.FLOAT, array.shape, array.ravel().tolist())
    nodes: list[onnx.NodeProto] = []
    weights, value = [], "x"
    for index in range(250):
        name = weight.name = f"w{index}"
        if storage == "constant":
            nodes.append(helper.make_node("Constant", [], [name], f"constant{index}", value=weight))
        else:
            weights.append(TensorProto.FromString(weight.SerializeToString()))
        nodes.append(helper.make_node("MatMul", [value, name], [f"m{index}"], f"matmul{index}"))
        nodes.append(helper.make_node("Relu", [f"m{index}"], [value := f"r{index}"], f"relu{index}"))
    save(path, nodes, weights, width)


def chain(count: int, path: Path) -> None:
    """One chain in blocks of four nodes: MatMul, Add with a bias of its own, LeakyRelu, Softmax."""
    nodes: list[onnx.NodeProto] = []
    weights, value = [numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")], "x"
    for block in range(count // 4):
        weights.append(numpy_helper.from_array(np.full(8, block / count, np.float32), f"b{block}"))
        for node in (
            helper.make_node("MatMul", ["", "w"], []),
            helper.make_node("Add", ["", f"b{block}"], []),
            helper.make_node("LeakyRelu", [""], [], alpha=0.125),
            helper.make_node("Softmax", [""], [], axis=1),
        ):
            node.name, node.input[0] = f"/block.{block}/{node.op_type}", value
            node.output.append(value := f"v{len(nodes)}")
            nodes.append(node)
    save(path, nodes, weights, 8)


def products(count: int, path: Path) -> None:
    """One chain of MatMuls, each with a weight of its own and a Relu."""
    nodes: list[onnx.NodeProto] = []
    weights, value = [], "x"
    for index in range(count // 2):
        weights.append(numpy_helper.from_array(np.eye(8, dtype=np.float32) * (1 + index / count**2), f"w{index}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{index}"], [f"m{index}"], f"matmul{index}"))
        nodes.append(helper.make_node("Relu", [f"m{index}"], [value := f"r{index}"], f"relu{index}"))
    save(path, nodes, weights, 8)


def constants(count: int, path: Path) -> None:
    """A MatMul, a chain of Adds with a small constant each, and another MatMul."""
    random = np.random.default_rng(0)
    weights = [numpy_helper.from_array(random.standard_normal((64, 64), np.float32) / 8, "w")]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["v0"])]
    for index in range(count):
        weights.append(numpy_helper.from_array(random.standard_normal(64, np.float32) / 100, f"c{index}"))
        nodes.append(helper.make_node("Add", [f"v{index}", f"c{index}"], [f"v{index + 1}"]))
    nodes.append(helper.make_node("MatMul", [f"v{count}", "w"], ["y"]))
    save(path, nodes, weights, 64)


def samples(width: int, path: Path) -> None:
    path.mkdir(exist_ok=True)
    for index in range(16):
        np.save(path / f"{index}.npy", np.random.default_rng(index).standard_normal((1, width), np.float32))


def residual(count: int, path: Path) -> None:
    """Blocks of a MatMul with a weight of its own and an Add around it, whose values stay of one size."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights, value = [], "x"
    for index in range(count // 2):
        weights.append(numpy_helper.from_array(random.standard_normal((32, 32), np.float32) / count, f"w{index}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{index}"], [f"m{index}"]))
        nodes.append(helper.make_node("Add", [value, f"m{index}"], [value := f"a{index}"]))
    save(path, nodes, weights, 32)


def many_inputs(count: int, join: str, path: Path) -> None:
    """Inputs with a dim name each and a MatMul on each, joined by one Concat or by a chain of Adds."""
    inputs = [floats(f"x{index}", f"unk__{index}", 8) for index in range(count)]
    products = [f"m{index}" for index in range(count)]
    nodes = [helper.make_node("MatMul", [f"x{index}", "w"], [f"m{index}"]) for index in range(count)]
    if join == "Concat":
        nodes.append(helper.make_node("Concat", products, ["y"], axis=0))
    else:
        total = products[0]
        for product in products[1:]:
            nodes.append(helper.make_node("Add", [total, product], [f"sum_{product}"]))
            total = f"sum_{product}"
    weight = numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")
    output = floats(nodes[-1].output[0], None, 8)
    save_graph(path, helper.make_graph(nodes, "benchmark", inputs, [output], [weight]))


def forest(path: Path) -> None:
    """One TreeEnsembleRegressor of 600 trees, each with 500 branches and 501 leaves."""
    trees, branches = 600, 500
    size = 2 * branches + 1
    random = np.random.default_rng(0)
    tree_ids = np.repeat(np.arange(trees), size)
    node_ids = np.tile(np.arange(size), trees)
    is_leaf = node_ids >= branches
    leaves = int(is_leaf.sum())
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_featureids=random.integers(0, 8, tree_ids.size).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=random.random(tree_ids.size).tolist(),
        nodes_hitrates=[1.0] * tree_ids.size,
        nodes_missing_value_tracks_true=[0] * tree_ids.size,
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node_ids + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node_ids + 2).tolist(),
        target_treeids=tree_ids[is_leaf].tolist(),
        target_nodeids=node_ids[is_leaf].tolist(),
        target_ids=[0] * leaves,
        target_weights=random.random(leaves).tolist(),
    )
    save_graph(path, helper.make_graph([node], "benchmark", [floats("x", 1, 8)], [floats("y", 1, 1)]))


def to_ort(source: str, path: Path) -> None:
    runtime = require("onnxruntime", "the benchmark")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.save_model_format", "ORT")
    runtime.InferenceSession(str(path.with_name(source)), options, providers=["CPUExecutionProvider"])


def minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def quantized_minilm(path: Path) -> None:
    """Static int8 in the QDQ form, calibrated on the random tokens that the benchmark also runs it on."""
    quantization = require("onnxruntime.quantization", "the benchmark")
    with np.load(path.with_name("minilm.npz")) as arrays:
        batches = iter([dict(arrays)])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantization.quantize_static(path.with_name("minilm.onnx"), path, reader)


def minilm_inputs(path: Path) -> None:
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    with path.open("wb") as file:
        np.savez(file, input_ids=tokens, attention_mask=np.ones_like(tokens), token_type_ids=np.zeros_like(tokens))


def tiny_copies(path: Path) -> None:
    path.mkdir(exist_ok=True)
    for index in range(1000):
        shutil.copyfile(path.with_name("tiny.onnx"), path / f"{index}.onnx")


MODELS: dict[str, Callable[[Path], None]] = {
    "tiny.onnx": partial(chain, 8),
    "many": tiny_copies,
    "1gb.onnx": partial(layers, 1024, "raw_data"),
    "100mb.onnx": partial(layers, 324, "raw_data"),
    "constant.onnx": partial(layers, 1024, "constant"),
    "float_data.onnx": partial(layers, 1024, "float_data"),
    "10k.onnx": partial(chain, 10_000),
    "100k.onnx": partial(chain, 100_000),
    "products.onnx": partial(products, 100_000),
    "400_constants.onnx": partial(constants, 400),
    "4000_constants.onnx": partial(constants, 4000),
    "200_nodes.onnx": partial(residual, 200),
    "2000_nodes.onnx": partial(residual, 2000),
    "samples": partial(samples, 32),
    "100_lengths.onnx": partial(many_inputs, 100, "Concat"),
    "1000_lengths.onnx": partial(many_inputs, 1000, "Concat"),
    "10k.ort": partial(to_ort, "10k.onnx"),
    "100k.ort": partial(to_ort, "100k.onnx"),
    "batches.onnx": partial(many_inputs, 100, "Add"),
    "400_lengths.onnx": partial(many_inputs, 400, "Concat"),
    "4000_lengths.onnx": partial(many_inputs, 4000, "Concat"),
    "forest.onnx": forest,
    "minilm.onnx": minilm,
    "minilm.npz": minilm_inputs,
    "minilm_int8.onnx": quantized_minilm,
    "minilm.ort": partial(to_ort, "minilm.onnx"),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        if not (folder / name).exists():
            print(f"Making {name} ...", file=sys.stderr)
            make(folder / "partial")
            os.replace(folder / "partial", folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
