"""Make or download the benchmark's models: `benchmark_models.py FOLDER`. Files that are there already are kept."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxtools.extras import require


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> None:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width]) for name in ("x", nodes[-1].output[0]))
    graph = helper.make_graph(nodes, "benchmark", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())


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
    "10k.ort": partial(to_ort, "10k.onnx"),
    "100k.ort": partial(to_ort, "100k.onnx"),
    "minilm.onnx": minilm,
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
