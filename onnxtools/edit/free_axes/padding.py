"""Giving back its automatic padding to a strided Conv or pool, where the exporter worked the pads out for one size."""

from collections.abc import Mapping

from onnx import helper

from onnxtools.edit.results import Repair
from onnxtools.graph.names import node_name
from onnxtools.model import Node
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.rewrite.pruning import remove
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import NodeShapes

_PADDED = frozenset({"Conv", "MaxPool", "AveragePool"})


def restore_same_padding(draft: Draft, old: Mapping[str, int]) -> tuple[Repair, ...]:
    """Pads that are longer at the end, by just what SAME_UPPER gives at the old sizes, are TensorFlow's SAME."""
    model = draft.model()
    if not any(_has_uneven_pads(node) for node in model.graph.nodes):
        return ()
    editor, repairs = Editor(draft, model), []
    for shapes in infer(model, dims=old).graph.nodes:
        node = shapes.node
        if _has_uneven_pads(node) and node.get("pads") == _same_pads(shapes):
            attributes = editor.node(editor.index.vertex(node)).attribute
            remove(attributes, [each.name in ("pads", "auto_pad") for each in attributes])
            attributes.append(helper.make_attribute("auto_pad", "SAME_UPPER"))
            repairs.append(Repair(node_name(node), node.operator, "its pads are now SAME_UPPER"))
    return tuple(repairs)


def _integers(node: Node, name: str) -> list[int]:
    values = node.get(name)
    return [value for value in values if isinstance(value, int)] if isinstance(values, tuple) else []


def _has_uneven_pads(node: Node) -> bool:
    if node.operator not in _PADDED or max(_integers(node, "dilations"), default=1) > 1:
        return False
    pads = _integers(node, "pads")
    return max(_integers(node, "strides"), default=1) > 1 and pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def _same_pads(shapes: NodeShapes) -> tuple[int, ...] | None:
    data, *weights = (fact.shape or () if fact else () for fact in shapes.inputs)
    kernel = _integers(shapes.node, "kernel_shape") or (weights[0][2:] if weights else ())
    totals = []
    for length, window, stride in zip(data[2:], kernel, _integers(shapes.node, "strides"), strict=False):
        if not isinstance(length, int) or not isinstance(window, int):
            return None
        totals.append(max(window - (length % stride or stride), 0))
    return (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
