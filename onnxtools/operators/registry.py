"""The shape rules by domain and operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from onnxtools.dtypes import BY_NAME, DType
from onnxtools.operators.call import Call
from onnxtools.operators.facts import Fact, Shape

MICROSOFT = "com.microsoft"
NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"
ML = "ai.onnx.ml"

BOOL, FLOAT, INT32, INT64, STRING, UINT8 = (
    BY_NAME[n] for n in ("bool", "float32", "int32", "int64", "string", "uint8")
)

Output = Fact | Shape | None
"""A whole fact, or a shape to which the rule's element type is added."""

Outputs = Output | list[Output]
"""One output, or a list that may go on past the outputs that the node has."""

TypeSource = int | DType | Callable[[Call], DType | None]
"""An output's element type: that of the input with this index, a fixed one, or a function of the call."""

Function = TypeVar("Function", bound=Callable[[Call], Outputs])


@dataclass(frozen=True, slots=True)
class Rule:
    shapes: Callable[[Call], Outputs]
    types: tuple[TypeSource, ...]
    """Apart from the shapes, so that types stay known where shapes are not. The last serves all further outputs."""

    def dtype(self, call: Call, output: int) -> DType | None:
        source = self.types[min(output, len(self.types) - 1)]
        if isinstance(source, int):
            return call.dtype(source)
        return source if isinstance(source, DType) else source(call)


RULES: dict[tuple[str, str], Rule] = {}


def rule(
    operators: str, domain: str = "", types: TypeSource | tuple[TypeSource, ...] = 0
) -> Callable[[Function], Function]:
    """Register a function as the rule of the operators, whose names are separated by spaces."""

    def register(function: Function) -> Function:
        for operator in operators.split():
            RULES[domain, operator] = Rule(function, types if isinstance(types, tuple) else (types,))
        return function

    return register


def attribute_type(name: str, default: int | DType) -> Callable[[Call], DType | None]:
    """The type that an attribute names, or else that of an input or a fixed one."""
    return lambda call: call.element_type(name) or (call.dtype(default) if isinstance(default, int) else default)
