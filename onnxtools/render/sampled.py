"""The figures of an analysis as numbers, at its sample sizes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from onnxtools.analysis.costs.results import Cost, ValueCost
from onnxtools.model import Dim
from onnxtools.symbolic.formulas import identifier

_AnyCost = TypeVar("_AnyCost", bound=Cost)

_TOKEN = re.compile(r"\*\*|//|[-+*(),]|[^-+*/(),\s]+")
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "//": operator.floordiv},
)


class Sampled:
    """Puts sizes into formulas. A formula stays as it is if one of its dims has no size."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self._variables = {identifier(name): size for name, size in sizes.items()}
        self._numbers: dict[str, int | str] = dict(sizes)  # A lone dim is spelled as in the model.

    def amount(self, amount: int | str | None) -> int | str | None:
        if not isinstance(amount, str) or not self.sizes:
            return amount
        if amount not in self._numbers:
            try:
                number = _FormulaReader(amount, self._variables).expression()
                # A graph that can't run may get axes of negative length.
                self._numbers[amount] = amount if number < 0 else number
            except (LookupError, ZeroDivisionError, RecursionError):
                self._numbers[amount] = amount
        return self._numbers[amount]

    def number(self, amount: int | str | None) -> int | None:
        """For adding up, sorting and drawing: None in place of a formula."""
        number = self.amount(amount)
        return number if isinstance(number, int) else None

    def macs(self, cost: Cost) -> int | None:
        """Those that were counted."""
        if cost.macs is not None:
            return cost.macs
        return self.number(cost.macs_formula or cost.macs_at_least)

    def shape(self, shape: Sequence[Dim] | None) -> tuple[Dim, ...] | None:
        return None if shape is None else tuple(map(self.amount, shape))

    def value(self, value: ValueCost) -> ValueCost:
        value_type = value.type and replace(value.type, shape=self.shape(value.type.shape))
        return ValueCost(value.name, value_type, self.amount(value.nbytes))

    def cost(self, cost: _AnyCost) -> _AnyCost:
        """A value dim has no sample size, so what waits for one keeps only its lower bound."""
        macs, at_least = self.amount(cost.macs_formula), self.amount(cost.macs_at_least)
        if isinstance(macs, int):
            return replace(cost, macs=macs, macs_formula=None)
        if isinstance(at_least, int):
            return replace(cost, macs_at_least=at_least, macs_full_formula=None)
        return cost


class _FormulaReader:
    """Works out a formula's text. Python's own parser gives up on a sum of a few thousand terms."""

    def __init__(self, formula: str, variables: Mapping[str, int]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(formula))]
        self._variables = variables

    def _take(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found:
            self._tokens.pop()
        return found

    def expression(self, level: int = 0) -> int:
        if level == len(_LEVELS):
            return self._factor()
        number = self.expression(level + 1)
        while self._tokens[-1] in _LEVELS[level]:
            operation = _LEVELS[level][self._tokens.pop()]
            number = operation(number, self.expression(level + 1))
        return number

    def _factor(self) -> int:
        if self._take("-"):
            return -self._factor()
        number = self._operand()
        return int(number ** self._factor()) if self._take("**") else number

    def _operand(self) -> int:
        token = self._tokens.pop()
        if token in ("max", "min") and self._take("("):
            return max(self._bracket()) if token == "max" else min(self._bracket())
        if token == "(":
            return self._bracket()[0]
        return int(token) if token.isdecimal() else self._variables[token]

    def _bracket(self) -> list[int]:
        numbers = [self.expression()]
        while self._take(","):
            numbers.append(self.expression())
        self._take(")")
        return numbers
