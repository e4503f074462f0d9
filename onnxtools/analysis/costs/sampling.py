"""Numbers for formulas. Shares, ranks and charts need them, so each free dim is given a stated, ordinary size."""

from __future__ import annotations

from onnxtools.shapes.results import ModelShapes
from onnxtools.symbolic.formulas import Formula, Size, names, substitute

_BATCH, _LENGTH = 1, 128


def _length(name: str) -> int:
    """With an empty cache, a language model's total length can equal its sequence length."""
    return 0 if name.lower().startswith("past_") and name.isidentifier() else _LENGTH


class Sample:
    def __init__(self, shapes: ModelShapes) -> None:
        inputs = (shapes.graph.facts.get(value.name) for value in shapes.model.graph.inputs)
        leading = (fact.shape[0] for fact in inputs if fact and fact.shape)
        batches = {name for extent in leading if isinstance(extent, Formula) for name in names(extent)}
        self.dims = {name: _BATCH if name in batches else _length(name) for name in shapes.free_dims}
        self._numbers: dict[Formula, int] = {}

    def number(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._numbers:
            try:
                found = substitute(size, {name: self.dims.setdefault(name, _LENGTH) for name in sorted(names(size))})
            except ZeroDivisionError:
                found = 0
            # A graph that can't run at these sizes may get axes of negative length.
            self._numbers[size] = max(found, 0) if isinstance(found, int) else 0
        return self._numbers[size]
