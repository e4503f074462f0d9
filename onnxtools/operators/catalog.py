"""Every operator that we know. A family's file is imported when one of its operators is first asked for."""

import importlib
from collections.abc import Mapping
from functools import cache

from onnxtools.model import Node
from onnxtools.operators import families
from onnxtools.operators.registry import OPERATORS, Operator, Trait

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")

USUAL_OPERATORS = {
    "convolution": "AveragePool Conv ConvTranspose GlobalAveragePool MaxPool",
    "elementwise": (
        "Abs Add And Cast CastLike Ceil Clip Cos CumSum Div Dropout Equal Erf Exp Floor Gelu Greater GreaterOrEqual "
        "HardSigmoid HardSwish Identity IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax Max Min Mod Mul Neg Not Or "
        "Pow PRelu Reciprocal Relu Sigmoid Sin Softmax Sqrt Sub Tanh Trilu Where"
    ),
    "generators": "Constant ConstantOfShape Range Shape",
    "indexing": "Gather GatherElements GatherND NonZero ScatterND Slice TopK",
    "layout": "Concat Expand Flatten Pad Reshape Split Squeeze Tile Transpose Unsqueeze",
    "normalization": "BatchNormalization InstanceNormalization LayerNormalization",
    "products": "Gemm MatMul MatMulInteger",
    "quantization": "DequantizeLinear DynamicQuantizeLinear QuantizeLinear",
    "recurrent": "GRU LSTM",
    "reductions": "ArgMax ReduceL2 ReduceMax ReduceMean ReduceSum",
    "resizing": "Resize",
}
"""By family. This only saves time: any other operator is found by importing all the families."""


def find_operator(node: Node) -> Operator | None:
    key = node.domain, node.op_type
    operator = OPERATORS.get(key)
    # `define` sets the shape rule last, so a record without one may be of a family that another thread is importing.
    if operator and operator.shapes:
        return operator
    if family := _usual_families().get(key):
        importlib.import_module(f"{families.__name__}.{family}")
        return OPERATORS[key]
    return all_operators().get(key)


def plain_op_type(node: Node) -> str:
    """That of the operator of which it is a quantized or fused form, or else its own."""
    operator = find_operator(node)
    return operator.plain if operator and operator.plain else node.op_type


def has_trait(node: Node, trait: Trait) -> bool:
    """With `Trait.A | Trait.B`, whether it has either. An unknown operator has none."""
    operator = find_operator(node)
    return bool(operator and operator.traits & trait)


def moves_data(node: Node, slot: int | None = None) -> bool:
    """Whether it copies the elements of that input, or else of any, to its outputs without arithmetic."""
    operator = find_operator(node)
    # A scatter with a reduction adds or multiplies.
    if operator is None or node.get("reduction", b"none") != b"none":
        return False
    return bool(operator.moves) if slot is None else slot in operator.moves


def reads_elements(node: Node, slot: int) -> bool:
    """False for an input of which only the shape or the type matters."""
    return not has_trait(node, Trait.READS_SHAPE) and (node.operator, slot) != ("CastLike", 1)


def float32_operands(node: Node) -> tuple[int, ...]:
    operator = find_operator(node)
    return operator.float32_operands if operator else ()


@cache
def operators_with(trait: Trait) -> frozenset[str]:
    """Their names, as `Node.operator` gives them. This imports every family, which `has_trait` seldom does."""
    found = (key for key, operator in all_operators().items() if operator.traits & trait)
    return frozenset(f"{domain}.{name}" if domain else name for domain, name in found)


@cache
def all_operators() -> Mapping[tuple[str, str], Operator]:
    """By domain and name."""
    import pkgutil

    for family in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{family.name}")
    return OPERATORS


@cache
def _usual_families() -> dict[tuple[str, str], str]:
    return {("", name): family for family, names in USUAL_OPERATORS.items() for name in names.split()}
