"""Seeing through the quantized and fused forms of an operator, by what the registry says of them."""

from collections.abc import Sequence

from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.registry import MICROSOFT


def plain_form(vertex: Vertex) -> str:
    """ONNX Runtime's own operator counts as ONNX's of that name. Another domain may use the name for anything."""
    node, operator = vertex.node, find_operator(vertex.node)
    if operator and operator.plain:
        return operator.plain
    return node.op_type if node.domain in ("", MICROSOFT) else vertex.operator


def is_adapter(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(operator and operator.adapter)


def transposes_weight(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(vertex.node.get("transB", operator and operator.transposed))


def operands(vertex: Vertex) -> Sequence[Wire | None]:
    """The inputs without scales and zero points."""
    operator = find_operator(vertex.node)
    return list(map(vertex.input, operator.operands)) if operator and operator.operands else vertex.inputs


def input_pairs(a: Vertex, b: Vertex) -> list[tuple[Wire, Wire]]:
    """The inputs of two nodes that play the same part."""
    sides = (a.inputs, b.inputs) if a.operator == b.operator else (operands(a), operands(b))
    return [(one, other) for one, other in zip(*sides, strict=False) if one and other]
