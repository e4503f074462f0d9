"""Finding the coarsest result that keeps to the budget.

The search sees only the fitting samples, in a simulation. Its choice is then built, and judged on the target with the
held-out samples. If it fails there, the search runs again with a tighter limit, so the held-out samples decide how far
to go but never what is made precise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from onnxtools.edit.quantize.judging import Budget, Judgement
from onnxtools.edit.quantize.method import Candidate, Method
from onnxtools.progress import Progress
from onnxtools.rewrite.draft import Draft
from onnxtools.verify.precision_search import find_precise

_MOST_ATTEMPTS = 8
_MOST_TRIALS = 24
_MARGIN = 0.85
"""A search spends all of its limit on the samples that it sees, so others tend to come out worse."""
_MOST_TIGHTENING = 0.6


@dataclass(frozen=True, slots=True)
class Attempt(Generic[Candidate]):
    """A choice that was built and judged."""

    precise: frozenset[Candidate]
    draft: Draft
    judgement: Judgement


class Search(Generic[Candidate]):
    """Chooses what stays precise on the fitting samples, and has each choice judged on the held-out ones."""

    def __init__(
        self, method: Method[Candidate], budget: Budget, judge: Callable[[Draft], Judgement], progress: Progress
    ) -> None:
        self._method, self._budget, self._judge, self._progress = method, budget, judge, progress
        self._samples = list(method.references.fitting)
        """The worst come first, so that a trial that fails ends early."""
        self._errors: dict[frozenset[Candidate], float] = {}
        self.attempts: dict[frozenset[Candidate], Attempt[Candidate]] = {}
        self._limit = math.inf

    def run(self) -> Attempt[Candidate] | None:
        """None if no smaller result keeps to the budget. One that the target can't run ends the search."""
        precise: frozenset[Candidate] = frozenset()
        error = self._error_of(precise)
        candidates = None
        self._limit = _MARGIN * self._budget.max_error
        for _ in range(_MOST_ATTEMPTS):
            if error <= self._budget.max_error:
                attempt = self.attempt(precise)
                if attempt.judgement.meets(self._budget):
                    return attempt if attempt.judgement.is_smaller else None
                if attempt.judgement.failure:
                    return attempt
                self._limit = error * self._tightening(attempt.judgement.error)
            if candidates is None:
                candidates = self._method.rank(self._samples)
            precise = self._search(candidates)
            if not self._method.quantizes_anything(precise):
                break
            error = self._error_of(precise)
        return self._last_resort()

    def _last_resort(self) -> Attempt[Candidate] | None:
        """The ranking misses a harm that only held-out samples show. One finer form for everything may still do."""
        self._limit = self._budget.max_error
        self._errors.clear()
        for precise in self._method.alternatives().values():
            if self._error_of(precise) <= self._limit:
                attempt = self.attempt(precise)
                if attempt.judgement.meets(self._budget) and attempt.judgement.is_smaller:
                    return attempt
        return None

    def attempt(self, precise: frozenset[Candidate]) -> Attempt[Candidate]:
        if precise not in self.attempts:
            # The weights would otherwise be in memory twice.
            self._method.simulation.close()
            draft = self._method.build(precise)
            self.attempts[precise] = Attempt(precise, draft, self._judge(draft))
        return self.attempts[precise]

    def _tightening(self, held_out_error: float) -> float:
        """Within the error budget, it was the top-1 agreement that failed, which doesn't tell by how much."""
        if held_out_error <= self._budget.max_error:
            return _MOST_TIGHTENING
        return max(_MOST_TIGHTENING, _MARGIN * self._budget.max_error / held_out_error)

    def _search(self, candidates: list[Candidate]) -> frozenset[Candidate]:
        return frozenset(
            find_precise(
                candidates,
                self._error_of,
                max_error=self._limit,
                ranked=True,
                most_trials=_MOST_TRIALS,
                progress=self._progress,
            )
        )

    def _error_of(self, precise: frozenset[Candidate]) -> float:
        """Past the limit, it may be too low. That still holds later, while the limit falls."""
        if precise not in self._errors:
            self._method.simulate(precise)
            errors, top1 = self._method.simulation.run(self._samples, self._limit)
            error = max(errors.values())
            if not self._errors or error > self._limit:
                self._samples.sort(key=lambda sample: -errors.get(sample, 0))
            self._errors[precise] = error if self._budget.allows_top1(top1) else math.inf
        return self._errors[precise]
