"""Sums over groups of nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.analysis.costs.counting import Count, add_up
from onnxtools.analysis.costs.sample_sizes import SampleSizes
from onnxtools.analysis.costs.weight_owners import WeightOwners
from onnxtools.symbolic.formulas import Size, evaluate, names

_ANY_LENGTH = 128

CostFields = tuple[int, int | None, str | None, int | str | None, float | None]
"""The fields of `Cost`, in order."""


@dataclass(frozen=True, slots=True)
class Tally:
    """The sums over a group of nodes. `complete` is false if some of them are uncounted."""

    parameters: int
    macs: Size
    complete: bool


class Ledger:
    """Each node's parameters and MACs, by position."""

    def __init__(
        self,
        counts: Sequence[Count],
        full: Sequence[Count],
        weights: WeightOwners,
        sample: SampleSizes,
        model_macs: int | None = None,
    ) -> None:
        """`full` has the counts with a name for each value dim that is not bound.

        Shares are parts of `model_macs`, or else of the sum over `counts`.
        """
        self.counts, self.weights = counts, weights
        self._full, self._sample = full, sample
        self._texts: dict[Size, str] = {}
        self.whole = self.tally(range(len(counts)))
        self.model_macs = sample.number(self.whole.macs) if model_macs is None else model_macs

    def tally(self, indices: Sequence[int]) -> Tally:
        parameters, sizes, complete = 0, [], True
        for index in indices:
            count = self.counts[index]
            parameters += self.weights.by_node[index]
            if count.macs != 0:
                sizes.append(count.macs)
            if count.reason:
                complete = False
        return Tally(parameters, add_up(sizes), complete)

    def private(self, indices: Sequence[int]) -> int:
        """The parameters that the nodes share with no other, which don't depend on which node comes first."""
        return sum(self.weights.private[index] for index in indices)

    def has_macs(self, index: int) -> bool:
        return self.counts[index].macs != 0 or self.counts[index].reason is not None

    def amount(self, size: Size) -> int | str:
        """A number, or a formula's text."""
        if isinstance(size, int):
            return size
        if size not in self._texts:
            self._texts[size] = str(size)
        return self._texts[size]

    def fields(self, parameters: int, macs: Size, complete: bool) -> CostFields:
        amount = self.amount(macs)
        share = None
        if self.model_macs:
            share = min(self._sample.number(macs) or 0, self.model_macs) / self.model_macs
        if not complete:
            return parameters, None, None, amount, share
        if isinstance(amount, str):
            return parameters, None, amount, None, share
        return parameters, amount, None, None, share

    def group_fields(self, indices: Sequence[int]) -> CostFields:
        tally = self.tally(indices)
        return self.fields(tally.parameters, tally.macs, tally.complete)

    def rank_uncounted(self) -> tuple[int, ...]:
        """By their MACs if all value dims had one size, and then by their parameters."""

        def weight(index: int) -> tuple[int, int]:
            macs = self._full[index].macs
            sizes = {name: self._sample.dims.get(name, _ANY_LENGTH) for name in names(macs)}
            return evaluate(macs, sizes) or 0, self.weights.by_node[index]

        uncounted = [index for index, count in enumerate(self.counts) if count.reason]
        return tuple(sorted(uncounted, key=weight, reverse=True))

    def full_formula(self, indices: Sequence[int]) -> str | None:
        """The MACs of nodes of which some are uncounted, if value dims account for all of those."""
        if self._full is self.counts or not any(self.counts[index].reason for index in indices):
            return None
        counts = [self._full[index] for index in indices]
        if any(count.reason for count in counts):
            return None
        return str(self.amount(add_up(count.macs for count in counts)))
