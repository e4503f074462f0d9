"""The facts of stored tensors. Only those that are small enough to steer a shape are read."""

import struct

from onnxtools.errors import OnnxToolsError
from onnxtools.model import Tensor
from onnxtools.operators import limits
from onnxtools.operators.elements import is_foldable
from onnxtools.operators.facts import Cause, Fact

_INDEX_TYPES = frozenset({"int32", "int64", "bool"})
_STRUCT_CODES = {"float32": "f", "int32": "i", "int64": "q"}


def tensor_fact(tensor: Tensor) -> Fact:
    dtype, shape = tensor.dtype if tensor.dtype.number else None, tensor.shape
    if len(shape) > limits.RANK or (shape and min(shape) < 0):
        return Fact(dtype, cause=Cause(None, f"tensor {tensor.name!r} has a negative size or too many axes"))
    most = limits.READ_INDICES if tensor.dtype.name in _INDEX_TYPES else limits.READ_OTHERS
    size = tensor.size
    is_matrix = tensor.dtype.kind == "float" and len(shape) > 1 and size > 1
    if is_matrix or size > most or not is_foldable(dtype) or (size == 0 and max(shape) > most):
        return Fact(dtype, shape)
    try:
        # A model may have a small constant for every node, and numpy takes several times as long over each.
        if tensor.dtype.name in _STRUCT_CODES and not tensor.sparse:
            layout = f"<{size}{_STRUCT_CODES[tensor.dtype.name]}"
            return Fact(dtype, shape, struct.unpack(layout, b"".join(tensor.iter_bytes())))
        return Fact(dtype, shape, tuple(tensor.numpy().ravel().tolist()))
    except OnnxToolsError:
        where = f" from {tensor.location!r}" if tensor.location else ""
        return Fact(dtype, shape, value_cause=Cause(None, f"the values of {tensor.name!r} can't be read{where}"))
