"""Changes that leave a model's outputs as they are, and that make its weights easier to quantize or fewer."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.edit.quantize.storage import before_first_reader, remove_constant, store_lazily
from onnxtools.edit.quantize.weights import iter_float_constants, stored_tensor
from onnxtools.formats.to_proto import array_proto
from onnxtools.graph.links import Vertex, Wire
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor

Array = NDArray[Any]


def lift_constants(draft: Draft) -> None:
    """Constant nodes become initializers, which are all that onnxruntime's quantizer sees."""
    editor = Editor(draft)
    for wire in iter_float_constants(editor):
        if wire.producer and wire.scope is editor.index.main:
            tensor = editor.tensor(wire) or array_proto(stored_tensor(editor, wire).numpy())
            tensor.name = wire.name
            editor.store(tensor)
            editor.replace(wire.producer)
    editor.commit()


def fold_batch_norms(draft: Draft) -> None:
    """A BatchNormalization goes into the Conv ahead of it, as runtimes do when they load a model."""
    editor = Editor(draft)
    constants = {wire for wire in iter_float_constants(editor) if stored_tensor(editor, wire).dtype.name == "float32"}
    for norm in editor.index.vertices:
        source = norm.input(0) if norm.operator == "BatchNormalization" else None
        conv = source.producer if source and _has_one_reader(source) else None
        if conv is None or conv.operator != "Conv" or conv.scope is not norm.scope or not _is_plain_norm(norm):
            continue
        weight = conv.input(1)
        operands = filter(None, (*conv.inputs[1:], *norm.inputs[1:]))
        if weight and _has_one_reader(weight) and constants.issuperset(operands):
            _fold_batch_norm(editor, conv, weight, norm)
    editor.commit()


def _has_one_reader(wire: Wire) -> bool:
    return len(wire.uses) == 1 and not wire.returned_by


def _is_plain_norm(norm: Vertex) -> bool:
    if any(attribute.reference for attribute in norm.node.attributes.values()):
        return False
    return not any(norm.outputs[1:]) and not norm.node.get("training_mode") and norm.node.get("spatial", 1) == 1


def _fold_batch_norm(editor: Editor, conv: Vertex, weight: Wire, norm: Vertex) -> None:
    gain, shift, mean, variance = (stored_tensor(editor, wire).numpy() for wire in filter(None, norm.inputs[1:]))
    factor = gain / np.sqrt(variance + np.float32(norm.node.get("epsilon", 1e-5)))
    old_bias = conv.input(2)
    bias = ((stored_tensor(editor, old_bias).numpy() if old_bias else 0) - mean) * factor + shift
    kernel = stored_tensor(editor, weight)
    by_channel = factor.reshape(-1, *[1] * (len(kernel.shape) - 1))
    _refill(editor, weight, lambda: kernel.numpy() * by_channel)
    name = store_lazily(editor, norm.node.inputs[2] + "_folded", bias.dtype, bias.shape, lambda: bias, conv.scope)
    editor.set_input(conv, 2, name)
    editor.node(conv).output[0] = norm.node.outputs[0]
    editor.replace(norm)


def _refill(editor: Editor, wire: Wire, values: Callable[[], Array]) -> None:
    tensor = editor.tensor(wire)
    assert tensor is not None
    editor.draft.skeleton.fill(tensor, lambda: iter([values().tobytes()]))


def fold_transposes(draft: Draft) -> None:
    """A weight that is only read through a Transpose is stored transposed, so that its product finds a constant."""
    editor = Editor(draft)
    for wire in iter_float_constants(editor):
        if _has_one_reader(wire) and wire.readers[0].operator == "Transpose":
            _fold_transpose(editor, wire, wire.readers[0])
    editor.commit()


def _fold_transpose(editor: Editor, wire: Wire, transpose: Vertex) -> None:
    tensor, proto, result = stored_tensor(editor, wire), editor.tensor(wire), transpose.output()
    is_reference = any(attribute.reference for attribute in transpose.node.attributes.values())
    if proto is None or result is None or result.returned_by or is_reference or wire.scope is None:
        return
    order = transpose.node.get("perm") or range(len(tensor.shape))[::-1]
    shape = [tensor.shape[axis] for axis in order]
    dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
    name = store_lazily(editor, f"{wire.name}_T", dtype, shape, lambda: tensor.numpy().transpose(order), wire.scope)
    editor.redirect(result, name)


def merge_copies(draft: Draft) -> None:
    """Exporters may store a tied weight twice, the second time transposed. The copy then reads the first."""
    editor = Editor(draft)
    alike: dict[object, list[Wire]] = defaultdict(list)
    for wire in _iter_matrices(editor):
        tensor = stored_tensor(editor, wire)
        total = sum(int(chunk.view(np.uint16).sum()) for chunk in tensor.iter_chunks())
        alike[tensor.dtype, tuple(sorted(tensor.shape)), total].append(wire)
    for wires in alike.values():
        # An embedding stays, since its rows are the channels of both.
        first, *others = sorted(wires, key=lambda wire: wire.readers[0].operator != "Gather")
        for other in others:
            if node := _copying_node(editor, first, other):
                remove_constant(editor, other)
                editor.add(before_first_reader(other), [node])
    editor.commit()


def _iter_matrices(editor: Editor) -> Iterator[Wire]:
    for wire in iter_float_constants(editor):
        if wire.scope is editor.index.main and wire.producer is None and len(stored_tensor(editor, wire).shape) == 2:
            yield wire


def _copying_node(editor: Editor, first: Wire, other: Wire) -> onnx.NodeProto | None:
    values, copy = stored_tensor(editor, first).numpy(), stored_tensor(editor, other).numpy()
    if np.array_equal(values, copy):
        return helper.make_node("Identity", [first.name], [other.name])
    if np.array_equal(values.T, copy):
        return helper.make_node("Transpose", [first.name], [other.name], perm=[1, 0])
    return None
