"""Figures to add up, sort and draw: numbers at the sample sizes, or None."""

from onnxtools.analysis.costs.results import Cost
from onnxtools.render.sampled import Sampled


class Numbers(Sampled):
    def number(self, amount: int | str | None) -> int | None:
        number = self.amount(amount)
        return number if isinstance(number, int) else None

    def macs(self, cost: Cost) -> int | None:
        """Those that were counted."""
        if cost.macs is not None:
            return cost.macs
        return self.number(cost.macs_formula or cost.macs_at_least)
