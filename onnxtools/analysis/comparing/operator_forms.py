"""Seeing through the quantized and fused forms of an operator, by what the registry says of them."""

from collections.abc import Sequence

from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.catalog import find_operator, has_trait
from onnxtools.operators.registry import MICROSOFT, Trait


def plain_form(vertex: Vertex) -> str:
    """ONNX Runtime's own operator counts as ONNX's of that name. Another domain may use the name for anything."""
    node, operator = vertex.node, find_operator(vertex.node)
    if operator and operator.plain:
        return operator.plain
    if _rescales(vertex):
        return "rescaling Mul"
    return node.op_type if node.domain in ("", MICROSOFT) else vertex.operator


def same_form(a: Vertex, b: Vertex) -> bool:
    return a.operator == b.operator != "Mul" or plain_form(a) == plain_form(b)


def holds_sums(wire: Wire | None) -> bool:
    """Whether it is an integer product, perhaps with its bias or cast to float, whose scale is yet to be applied."""
    for between in ("Cast", "Add"):
        if wire and wire.producer and wire.producer.operator == between:
            wire = wire.producer.input(0)
    return bool(wire and wire.producer and wire.producer.operator in ("MatMulInteger", "ConvInteger"))


def _rescales(vertex: Vertex) -> bool:
    """Whether it is one of the Mul nodes that dynamic quantization adds, which stand for no Mul of the float model."""
    if vertex.operator != "Mul":
        return False
    for wire in filter(None, vertex.inputs):
        if holds_sums(wire) or (wire.producer and wire.producer.operator == "DynamicQuantizeLinear"):
            return True
    return False


def is_adapter(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(operator and operator.adapter)


def commutes(vertex: Vertex) -> bool:
    """Before opset 7, only the second operand is broadcast, and only if an attribute says so."""
    return has_trait(vertex.node, Trait.COMMUTATIVE) and not vertex.node.attributes


def transposes_weight(vertex: Vertex) -> bool:
    operator = find_operator(vertex.node)
    return bool(vertex.node.get("transB", operator and operator.transposed))


def operands(vertex: Vertex) -> Sequence[Wire | None]:
    """The inputs without scales and zero points."""
    operator = find_operator(vertex.node)
    return list(map(vertex.input, operator.operands)) if operator and operator.operands else vertex.inputs
