"""All that is known of an operator, in one record that its family's file defines. `catalog.py` finds the records.

`describe` may import this module, so it imports the shape pass's types for annotations only.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from onnxtools.dtypes import BY_NAME, DType
from onnxtools.model import Node, Tensor

if TYPE_CHECKING:
    from onnxtools.operators.call import Call, OutputShapes
    from onnxtools.symbolic.formulas import Size

ONNX = ""
MICROSOFT = "com.microsoft"
NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"
ML = "ai.onnx.ml"

BOOL, FLOAT, STRING = BY_NAME["bool"], BY_NAME["float32"], BY_NAME["string"]
INT32, INT64, UINT8 = BY_NAME["int32"], BY_NAME["int64"], BY_NAME["uint8"]

TypeSource = int | DType | Callable[["Call"], DType | None]
"""An output's element type: that of the input with this index, a fixed one, or a function of the call."""

_ShapeRule = TypeVar("_ShapeRule", bound="Callable[[Call], OutputShapes]")


Encodes = Callable[[Node, Mapping[int, Tensor]], Iterable[tuple[int, int]]]
"""Given a node's stored inputs by slot: each slot that is packed, with the number of weights that it encodes."""


class Trait(Flag):
    """What holds for every node of an operator. `catalog.has_trait` asks for one."""

    NONE = 0
    VIEW = auto()
    """The output is input 0 under another shape: the same elements in the same order."""
    ELEMENTWISE = auto()
    """Each element of the output follows from the inputs' elements at that position, after broadcasting."""
    BROADCASTS = auto()
    """It is elementwise on several inputs that broadcast against each other."""
    COMMUTATIVE = auto()
    COMPARES = auto()
    RANDOM = auto()
    """Dropout is not among these: it is random only in training mode."""
    REDUCES = auto()
    """It folds the axes that `axes` names, as an attribute or as input 1."""
    READS_SHAPE = auto()
    """It reads its input's shape and none of its elements."""


EVERY_INPUT = range(sys.maxsize)


class Codes(NamedTuple):
    """A quantized input. Its values are (code - zero point) * scale, and the first three fields are input slots."""

    slot: int
    scale: int | Literal["later"] | None
    """With "later", a Mul after the node scales its result. With None, the codes can be counted but not decoded."""
    zero_point: int | None = None
    axis: int = 0
    """Of a scale that has several elements: one for each index, or for each block."""
    block_size: int = 0
    input_scale: int | None = None
    """The slot of a second factor, for a bias."""
    packing: Literal["", "nbits", "fp4", "nf4"] = ""
    """How several codes share a byte, where the tensor's own type doesn't say."""
    bits: int = 8
    shape: tuple[int, ...] | None = None
    """What a packed tensor encodes, in the order in which it is stored. None if its own last axis is packed."""
    factor: float = 1.0
    """A factor of the scale that is an attribute."""
    broadcasts: bool = False
    """Whether a scale may serve a whole axis: any axis on which it has length 1, and `axis` if `block_size` is 0."""

    def stored_in(self, tensor: Tensor) -> Codes:
        """The same with `shape` filled in, or without a packing if the tensor doesn't hold bytes."""
        if self.shape is not None or not self.packing:
            return self
        if tensor.dtype != UINT8 or not tensor.shape:
            return self._replace(packing="")
        return self._replace(shape=(*tensor.shape[:-1], tensor.shape[-1] * 8 // self.bits))


@dataclass(eq=False, repr=False)
class Operator:
    """What one `define` says of its operators."""

    types: tuple[TypeSource, ...]
    """Apart from the shapes, so that types stay known where shapes are not. The last serves all further outputs."""
    macs: Callable[[Call], Size] | None
    """None for an operator that multiplies and accumulates nothing. The function may raise `Unknown`."""
    plain: str
    """The operator of which it is a quantized or fused form, if any."""
    operands: tuple[int, ...]
    """Where it keeps the inputs of that form, in their order, without scales and zero points."""
    quantized: Callable[[Node], Iterable[Codes]] | None
    encodes: Encodes | None
    """For a packing whose count `quantized` can't state, because it takes the sizes or the values of other inputs."""
    transposed: bool
    """Whether its weight is stored transposed, unless the attribute `transB` says otherwise."""
    adapter: bool
    """Whether it hands input 0 on with its meaning unchanged."""
    traits: Trait
    moves: Sequence[int]
    """The inputs whose elements it copies to its outputs without arithmetic. A cast counts as a copy."""
    float32_operands: tuple[int, ...]
    """Inputs that float16 is too coarse for, such as positions and angles, or that a kernel reads as float32."""
    shapes: Callable[[Call], OutputShapes] | None = None

    def dtype(self, call: Call, output: int) -> DType | None:
        source = self.types[min(output, len(self.types) - 1)]
        if isinstance(source, int):
            return call.dtype(source)
        return source if isinstance(source, DType) else source(call)


OPERATORS: dict[tuple[str, str], Operator] = {}
"""By domain and name. It holds the families that have been imported."""


def define(
    names: str,
    *domains: str,
    types: TypeSource | tuple[TypeSource, ...] = 0,
    macs: Callable[[Call], Size] | None = None,
    plain: str = "",
    operands: tuple[int, ...] = (),
    quantized: Callable[[Node], Iterable[Codes]] | None = None,
    encodes: Encodes | None = None,
    transposed: bool = False,
    adapter: bool = False,
    traits: Trait = Trait.NONE,
    moves: Sequence[int] = (),
    float32_operands: tuple[int, ...] = (),
) -> Callable[[_ShapeRule], _ShapeRule]:
    """Register operators, whose names are separated by spaces, in the given domains or else in ONNX's own.

    Used as a decorator, it also takes their shape rule.
    """
    types = types if isinstance(types, tuple) else (types,)
    operator = Operator(
        types, macs, plain, operands, quantized, encodes, transposed, adapter, traits, moves, float32_operands
    )
    for domain, name in itertools.product(domains or (ONNX,), names.split()):
        if OPERATORS.setdefault((domain, name), operator) is not operator:
            raise ValueError(f"the operator {name} of domain {domain!r} is defined twice")

    def set_shapes(rule: _ShapeRule) -> _ShapeRule:
        operator.shapes = rule
        return rule

    return set_shapes


def keeps_shape(call: Call) -> OutputShapes:
    """The rule of an operator whose one output has the shape of input 0."""
    return call.shape(0)


def attribute_type(name: str, default: int | DType) -> Callable[[Call], DType | None]:
    """The type that an attribute names, or else that of an input or a fixed one."""
    return lambda call: call.element_type(name) or (call.dtype(default) if isinstance(default, int) else default)


def integer_or(node: Node, attribute: str, default: int) -> int:
    value = node.get(attribute)
    return value if isinstance(value, int) else default
