"""The integer arithmetic of a repair. What is known now is computed now, and the rest by nodes that are added."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.graph.links import Scope, Vertex
from onnxtools.operators.facts import Fact
from onnxtools.operators.registry import INT64
from onnxtools.rewrite.editor import Before, Editor

Operand = str | NDArray[Any]
"""The name of a value in the graph, or its elements."""

_LARGEST_CONSTANT = 1 << 16
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.floor_divide,
    "Mod": np.mod,
    "Reshape": np.reshape,
}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def integers(values: Any) -> NDArray[Any]:
    return np.array(values, np.int64)


class Arithmetic:
    """Adds its nodes ahead of `anchor`, a node or a whole graph. `hint` starts their names."""

    def __init__(self, editor: Editor, anchor: Vertex | Scope, hint: str) -> None:
        self._editor, self._place, self._hint = editor, Before(anchor), hint
        self.operators: set[str] = set()

    def __call__(self, operator: str, *operands: Operand | int, **attributes: Any) -> Operand:
        """Div is given no negative numbers, on which numpy and ONNX differ."""
        given = [integers(operand) if isinstance(operand, int) else operand for operand in operands]
        arrays = [operand for operand in given if not isinstance(operand, str)]
        last = given[-1]
        if operator in _NEUTRAL and not isinstance(last, str) and last.shape == () and last == _NEUTRAL[operator]:
            return given[0]
        if operator in _FOLDS and len(arrays) == len(given):
            return np.asarray(_FOLDS[operator](*arrays))
        self.operators.add(operator)
        names = [self.name(operand) for operand in given]
        output = self._editor.names.fresh(f"{self._hint}_{operator.lower()}")
        return self._editor.insert(self._place, operator, names, output, **attributes)

    def count_to(self, limit: Operand) -> Operand:
        if not isinstance(limit, str) and limit <= _LARGEST_CONSTANT:
            return np.arange(int(limit), dtype=np.int64)
        return self("Range", 0, limit, 1)

    def length(self, value: Operand, axis: int) -> Operand:
        return self("Gather", self("Shape", value), axis)

    def name(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else self._editor.constant(f"{self._hint}_constant", operand)


def as_type(compute: Arithmetic, value: Operand, fact: Fact) -> Operand:
    if fact.dtype is None or fact.dtype == INT64:
        return value
    if isinstance(value, str):
        return compute("Cast", value, to=fact.dtype.number)
    return value.astype(numpy_dtype(fact.dtype))
