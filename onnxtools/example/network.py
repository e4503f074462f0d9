"""The small convolutional network that `create` writes, and what it computes."""

import math
import random
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxtools.edit.opset.ir_versions import ir_of_opset, require_ir_version
from onnxtools.edit.opset.schemas import require_opset

_SIDE, _CHANNELS, _CLASSES = 32, 32, 10
_EPSILON = 1e-5  # The default of BatchNormalization.
_NORM = tuple(f"features.norm.{name}" for name in ("weight", "bias", "running_mean", "running_var"))
# Shape and range of values. The ranges keep every activation near 1, and the variance above 0.
_WEIGHTS = {
    "features.conv.weight": ((_CHANNELS, 3, 3, 3), -0.3, 0.3),
    "features.conv.bias": ((_CHANNELS,), -0.1, 0.1),
    _NORM[0]: ((_CHANNELS,), 0.5, 1.5),
    _NORM[1]: ((_CHANNELS,), -0.2, 0.2),
    _NORM[2]: ((_CHANNELS,), -0.2, 0.2),
    _NORM[3]: ((_CHANNELS,), 0.5, 1.5),
    "head.classifier.weight": ((_CLASSES, _CHANNELS, 1, 1), -0.3, 0.3),
    "head.classifier.bias": ((_CLASSES,), -0.1, 0.1),
}


def example_model(opset: int, seed: int, ir_version: int) -> onnx.ModelProto:
    weights = [numpy_helper.from_array(array, name) for name, array in _weights(seed).items()]
    inputs = [helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, ["N", 3, _SIDE, _SIDE])]
    if ir_version < 4:  # IR 3 requires every initializer to be an input too.
        inputs += [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in weights]
    output = helper.make_tensor_value_info("Y", onnx.TensorProto.FLOAT, ["N", _CLASSES, 1, 1])
    return helper.make_model(
        helper.make_graph(_nodes(opset), "example", inputs, [output], weights),
        ir_version=ir_version,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="onnxtools",
    )


def example_run(seed: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """An input and its output, worked out here so that it is a reference for any runtime."""
    image = _uniform(f"{seed} X", (1, 3, _SIDE, _SIDE), -1, 1)
    kernel, bias, scale, shift, mean, variance, head, head_bias = (
        array.astype(np.float64) for array in _weights(seed).values()
    )
    padded = np.pad(image[0].astype(np.float64), ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    convolved = np.einsum("chwij,ocij->hwo", windows, kernel) + bias
    normalized = (convolved - mean) / np.sqrt(variance + _EPSILON) * scale + shift
    pooled = np.maximum(normalized, 0).mean(axis=(0, 1))
    scores = np.einsum("oc,c->o", head[:, :, 0, 0], pooled) + head_bias
    return image, scores.astype(np.float32).reshape(1, _CLASSES, 1, 1)


def checked_ir_version(opset: int, wanted: int | None) -> int:
    """`wanted`, or else the lowest that the opset allows."""
    require_opset(opset)
    lowest = ir_of_opset(opset)
    if wanted is None:
        return lowest
    require_ir_version(wanted, lowest, f" for opset {opset}")
    return wanted


def _nodes(opset: int) -> list[onnx.NodeProto]:
    norm: dict[str, Any] = {}
    if opset < 7:  # These versions train unless told otherwise.
        norm["is_test"] = 1
    if opset < 6:
        norm["consumed_inputs"] = [0, 0, 0, 1, 1]
    convolution = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    layers: list[tuple[str, str, tuple[str, ...], dict[str, Any]]] = [
        ("features/conv", "Conv", ("features.conv.weight", "features.conv.bias"), convolution),
        ("features/norm", "BatchNormalization", _NORM, norm),
        ("features/relu", "Relu", (), {}),
        ("head/pool", "GlobalAveragePool", (), {}),
        ("head/classifier", "Conv", ("head.classifier.weight", "head.classifier.bias"), {"kernel_shape": [1, 1]}),
    ]
    nodes, value = [], "X"
    for module, op_type, weights, attributes in layers:
        name = f"/{module}/{op_type}"
        output = "Y" if module == layers[-1][0] else f"{name}_output_0"
        nodes.append(helper.make_node(op_type, [value, *weights], [output], name, **attributes))
        value = output
    return nodes


def _weights(seed: int) -> dict[str, NDArray[np.float32]]:
    return {name: _uniform(f"{seed} {name}", *layout) for name, layout in _WEIGHTS.items()}


def _uniform(seed: str, shape: tuple[int, ...], low: float, high: float) -> NDArray[np.float32]:
    # Python promises the same `random()` sequence in every version, which numpy's Generator does not.
    source = random.Random(seed)
    return np.array([low + (high - low) * source.random() for _ in range(math.prod(shape))], np.float32).reshape(shape)
