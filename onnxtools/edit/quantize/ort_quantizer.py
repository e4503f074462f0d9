"""The calls of `onnxruntime.quantization`, which run in a child process since it prints and can crash.

It only works out codes, scales and zero points. The editor puts those into the user's graph, because the quantizer's
own result loses the metadata, renames nodes, and skips weights in functions.
"""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxtools import extras


def quantize_matrix(source: Path, target: Path) -> None:
    """From an .npy file with the weight of a MatMul, to an .npz file with the fields of a `Rounded`."""
    quantization = _import()
    matrix = numpy_helper.from_array(np.load(source), "w")
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, n])
        for name, n in zip("xy", matrix.dims, strict=True)
    )
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "product", [x], [y], [matrix])
    path = source.with_suffix(".onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path)
    # With signed weights, processors without VNNI saturate their 16-bit sums.
    quantization.quantize_dynamic(path, path, per_channel=True, weight_type=quantization.QuantType.QUInt8)
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    np.savez(target, codes=found["w_quantized"], scales=found["w_scale"], zero_points=found["w_zero_point"])


def quantize_static(
    source: Path, target: Path, nodes: Sequence[str], samples: Sequence[Path], seven_bits: bool
) -> None:
    """Write the QDQ form of the named nodes. Each sample is a file of `References`."""
    quantization = _import()
    graph = onnx.load(source, load_external_data=False).graph
    chosen = set(nodes)
    quantization.quantize_static(
        source,
        target,
        _Reader(pickle.loads(path.read_bytes()).feeds for path in samples),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=sorted({node.op_type for node in graph.node if node.name in chosen}),
        nodes_to_quantize=list(nodes),
        per_channel=True,
        reduce_range=seven_bits,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        use_external_data_format=any(tensor.external_data for tensor in graph.initializer),
        extra_options={"QDQKeepRemovableActivations": True},
    )


class _Reader:
    """A `CalibrationDataReader`."""

    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _import() -> Any:
    return extras.require("onnxruntime.quantization", "this method")
