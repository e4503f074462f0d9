"""Operators that are quantized or fused forms of another, and where they keep its operands."""

from collections.abc import Sequence

from onnxtools.graph.links import Vertex, Wire

ADAPTERS = frozenset(("Cast", "CastLike", "Identity", "QuantizeLinear", "DequantizeLinear"))
"""These hand a value on with its meaning unchanged."""

# The plain operator, and the input slots of its operands in its own order.
_FORMS: dict[str, tuple[str, tuple[int, ...]]] = {
    "Gemm": ("MatMul", (0, 1, 2)),
    "FusedGemm": ("MatMul", (0, 1, 2)),
    "QGemm": ("MatMul", (0, 3, 6)),
    "FusedMatMul": ("MatMul", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1, 6)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1, 4)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "MatMulNBits": ("MatMul", (0, 1, 5)),
    "MatMulBnb4": ("MatMul", (0, 1)),
    "FusedConv": ("Conv", (0, 1, 2)),
    "ConvInteger": ("Conv", (0, 1)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "GatherBlockQuantized": ("Gather", (0, 1)),
    "QAttention": ("Attention", (0, 1, 2)),
    "DynamicQuantizeLSTM": ("LSTM", (0, 1, 2, 3)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    **{
        f"QLinear{plain}": (plain, (0,))
        for plain in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def known_type(vertex: Vertex) -> str:
    """The type of an operator of ONNX or ONNX Runtime. Another domain may use the same name for anything."""
    return vertex.node.op_type if vertex.node.domain in ("", "com.microsoft") else vertex.operator


def family(vertex: Vertex) -> str:
    op_type = known_type(vertex)
    return _FORMS[op_type][0] if op_type in _FORMS else op_type


def operands(vertex: Vertex) -> Sequence[Wire | None]:
    """The inputs without scales and zero points."""
    form = _FORMS.get(known_type(vertex))
    return [vertex.input(slot) for slot in form[1]] if form else vertex.inputs


def input_pairs(a: Vertex, b: Vertex) -> list[tuple[Wire, Wire]]:
    """The inputs of two nodes that play the same part."""
    sides = (a.inputs, b.inputs) if a.operator == b.operator else (operands(a), operands(b))
    return [(one, other) for one, other in zip(*sides, strict=False) if one and other]
