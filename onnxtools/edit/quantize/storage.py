"""Putting a rounded weight into the graph, with the nodes that decode it.

A weight is decoded by Cast and Mul, which every opset has. onnxruntime folds them as it loads the model, and then runs
at float speed, which it does not behind a DequantizeLinear. The decoded value keeps the weight's name, so all its
readers share it. An embedding is decoded after the lookup, and so stays small in memory too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper

from onnxtools.edit.quantize.rounding import Form, Rounded, rounded_shapes
from onnxtools.edit.quantize.weights import Weight
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.rewrite.editor import After, Before, Editor
from onnxtools.rewrite.pruning import remove_named

Array = NDArray[Any]
Operation = tuple[str, Sequence[str], dict[str, Any]]
"""A node in a chain: its operator, its inputs after the first, and its attributes."""


def store_lazily(
    editor: Editor, hint: str, dtype: DTypeLike, shape: Sequence[int], values: Callable[[], Array], scope: Scope
) -> str:
    """Add a constant whose values are worked out as the model is written. Returns its name."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensor = onnx.TensorProto(name=editor.names.fresh(hint), data_type=element_type, dims=shape)
    editor.draft.skeleton.fill(tensor, lambda: iter([values().astype(dtype, copy=False).tobytes()]))
    return editor.store(tensor, scope).name


def remove_constant(editor: Editor, wire: Wire) -> None:
    """Its name is then free for a node to give."""
    assert wire.scope
    if wire.producer:
        editor.replace(wire.producer)
    else:
        remove_named(editor.graph(wire.scope).initializer, {wire.name})
        remove_named(editor.graph(wire.scope).input, {wire.name})


def before_first_reader(wire: Wire) -> Before:
    """In the value's own graph. Nodes that stood any earlier would keep their results in memory for longer."""
    readers = []
    for vertex in wire.readers:
        while vertex.scope is not wire.scope and vertex.scope.owner:
            vertex = vertex.scope.owner
        readers.append(vertex)
    return Before(min(readers, key=lambda vertex: vertex.position))


def store_weight(editor: Editor, weight: Weight, form: Form, rounded: Callable[[], Rounded]) -> None:
    """`rounded` is called as the model is written, and only for a form that has codes."""
    if form is Form.ORIGINAL:
        return
    if form is Form.DYNAMIC:
        _multiply_integers(editor, weight, rounded)
        return
    name, scope, scales = weight.name, weight.scope, None
    if form is Form.HALF:
        codes = store_lazily(editor, f"{name}_half", np.float16, weight.tensor.shape, weight.tensor.numpy, scope)
    else:
        codes_shape, scales_shape = rounded_shapes(weight, form)
        codes = store_lazily(editor, f"{name}_int8", np.int8, codes_shape, lambda: rounded().codes, scope)
        scales = store_lazily(editor, f"{name}_scale", np.float32, scales_shape, lambda: rounded().scales, scope)
    if weight.is_embedding and form is not Form.BLOCKS and weight.shared_axes == range(1, 2):
        for gather in weight.wire.readers:
            _decode_rows(editor, weight, gather, codes, scales)
    else:
        _decode_whole(editor, weight, form, codes, scales)


def _iter_decoding(weight: Weight, scales: str | None) -> Iterator[Operation]:
    own_type = weight.tensor.dtype.number
    if scales:
        yield "Cast", [], {"to": TensorProto.FLOAT}
        yield "Mul", [scales], {}
    if not scales or own_type != TensorProto.FLOAT:
        yield "Cast", [], {"to": own_type}


def _decode_whole(editor: Editor, weight: Weight, form: Form, codes: str, scales: str | None) -> None:
    """The nodes have no names and no metadata, which can take more bytes than a small weight saves."""
    operations = list(_iter_decoding(weight, scales))
    if form is Form.BLOCKS:
        shape = editor.constant("weight_shape", np.array(weight.tensor.shape, np.int64), weight.scope)
        operations.append(("Reshape", [shape], {}))
    remove_constant(editor, weight.wire)
    place = before_first_reader(weight.wire)
    results = [*(editor.names.fresh(f"{weight.name}_f") for _ in operations[1:]), weight.name]
    for source, (op_type, operands, attributes), result in zip([codes, *results], operations, results, strict=False):
        editor.add(place, [helper.make_node(op_type, [source, *operands], [result], **attributes)])


def _decode_rows(editor: Editor, weight: Weight, gather: Vertex, codes: str, scales: str | None) -> None:
    editor.set_input(gather, 0, codes)
    if scales:
        scales = editor.insert(After(gather), "Gather", [scales, gather.node.inputs[1]])
    result = gather.node.outputs[0]
    rows = editor.node(gather).output[0] = editor.names.fresh(f"{result}_codes")
    _chain(editor, After(gather), rows, list(_iter_decoding(weight, scales)), result)


def _chain(editor: Editor, place: Before | After, source: str, operations: Sequence[Operation], result: str) -> None:
    for position, (op_type, operands, attributes) in enumerate(operations, 1):
        output = result if position == len(operations) else ""
        source = editor.insert(place, op_type, [source, *operands], output, **attributes)


def _multiply_integers(editor: Editor, weight: Weight, rounded: Callable[[], Rounded]) -> None:
    """These are the nodes of onnxruntime's `quantize_dynamic`, which its optimizer fuses into one kernel."""
    outer, length, inner = weight.layout
    name, scope, channels = weight.name, weight.scope, outer * inner
    codes = store_lazily(editor, f"{name}_uint8", np.uint8, (length, channels), lambda: rounded().codes, scope)
    scales = store_lazily(editor, f"{name}_scale", np.float32, (channels,), lambda: rounded().scales, scope)
    zeros = store_lazily(editor, f"{name}_zero", np.uint8, (channels,), lambda: np.array(rounded().zero_points), scope)
    for product in weight.wire.readers:
        node, place = editor.node(product), Before(product)
        source, result, bias = node.input[0], node.output[0], product.input(2)
        parts = [editor.names.fresh(f"{source}_{part}") for part in ("uint8", "scale", "zero")]
        quantizer = helper.make_node("DynamicQuantizeLinear", [source], parts, editor.names.fresh(f"{node.name}_quant"))
        sums = editor.names.fresh(f"{result}_int32")
        integer = helper.make_node("MatMulInteger", [parts[0], codes, parts[2], zeros], [sums], node.name)
        for added in (quantizer, integer):
            added.metadata_props.extend(node.metadata_props)
        editor.replace(product, [quantizer, integer])
        scale = editor.insert(place, "Mul", [parts[1], scales])
        operations: list[Operation] = [("Cast", [], {"to": TensorProto.FLOAT}), ("Mul", [scale], {})]
        if bias:
            operations.append(("Add", [bias.name], {}))
        _chain(editor, place, sums, operations, result)
