"""Sums over groups of nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.analysis.costs.counting import Count, add_up
from onnxtools.analysis.costs.sample_sizes import Sample
from onnxtools.analysis.costs.weight_owners import WeightOwners
from onnxtools.symbolic.formulas import Size, evaluate, names

_ANY_LENGTH = 128

CostFields = tuple[int, int | None, str | None, int | str | None, float | None]
"""The fields of `Cost`, in order."""


@dataclass(frozen=True, slots=True)
class Tally:
    parameters: int
    macs: Size
    complete: bool


class Ledger:
    """Each node's parameters and MACs, by position."""

    def __init__(self, counts: Sequence[Count], full: Sequence[Count], weights: WeightOwners, sample: Sample) -> None:
        """`full` has the counts with a name for each value dim that is not bound."""
        self._counts, self._full, self._weights, self._sample = counts, full, weights, sample
        self._texts: dict[Size, str] = {}
        self.whole = self.tally(range(len(counts)))
        self._whole_number = sample.number(self.whole.macs)

    def tally(self, indices: Sequence[int]) -> Tally:
        parameters, sizes, complete = 0, [], True
        for index in indices:
            count = self._counts[index]
            parameters += self._weights.by_node[index]
            if count.macs != 0:
                sizes.append(count.macs)
            if count.reason:
                complete = False
        return Tally(parameters, add_up(sizes), complete)

    def private(self, indices: Sequence[int]) -> int:
        """The parameters that the nodes share with no other, which don't depend on which node comes first."""
        return sum(self._weights.private[index] for index in indices)

    def has_macs(self, index: int) -> bool:
        return self._counts[index].macs != 0 or self._counts[index].reason is not None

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
        if self._whole_number:
            share = min(self._sample.number(macs) or 0, self._whole_number) / self._whole_number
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
            return evaluate(macs, sizes) or 0, self._weights.by_node[index]

        uncounted = [index for index, count in enumerate(self._counts) if count.reason]
        return tuple(sorted(uncounted, key=weight, reverse=True))

    def full_formula(self, indices: Sequence[int]) -> str | None:
        """The MACs of nodes of which some are uncounted, if value dims account for all of those."""
        if self._full is self._counts or not any(self._counts[index].reason for index in indices):
            return None
        counts = [self._full[index] for index in indices]
        if any(count.reason for count in counts):
            return None
        return str(self.amount(add_up(count.macs for count in counts)))
