"""The one search for the nodes that must stay precise when a model is quantized or converted to float16.

Two nodes can each ruin the outputs alone, and making one of them precise then shows no gain. So the search starts with
all of them precise. It lowers the precision of a whole group, and leaves it so if the error allows. Otherwise it cuts
the group in two and tries each half. Whenever it stops, the nodes that it has lowered were tried together.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from onnxtools.progress import Progress, no_progress

Candidate = TypeVar("Candidate", bound=Hashable)


@dataclass(frozen=True, slots=True)
class FailedTrial(Generic[Candidate]):
    """The last trial that lowered a candidate's precision, and so the reason why it stays precise."""

    precise: frozenset[Candidate]
    """What `error_of` was given."""
    group_size: int
    """How many candidates were lowered at once. It is 1 unless the search ran out of trials."""
    added_error: float


def find_precise(
    candidates: Sequence[Candidate],
    error_of: Callable[[frozenset[Candidate]], float],
    *,
    max_error: float = math.inf,
    max_added_error: float = math.inf,
    ranked: bool = False,
    most_trials: int = 32,
    progress: Progress = no_progress,
) -> dict[Candidate, FailedTrial[Candidate]]:
    """The candidates that must stay precise, in their order. A candidate is a node, a weight or a set of them.

    `error_of` runs the model with the given candidates precise and all others lowered. A group stays lowered if the
    error is within `max_error`, and has risen by at most `max_added_error`. If the error is too large even with all
    precise, all are returned.

    `ranked` says that the most harmless candidates come first, so the trials are spent on those. Without it the search
    is breadth first, so that one that runs out of trials leaves only small groups undecided.
    """
    precise = frozenset(candidates)
    error = error_of(precise)
    if not error <= max_error:
        return dict.fromkeys(candidates, FailedTrial(precise, len(candidates), 0.0))
    failures: dict[Candidate, FailedTrial[Candidate]] = {}
    groups = deque([candidates] if candidates else [])
    most_trials = min(most_trials, 2 * len(candidates) - 1)
    for done in range(most_trials):
        if not groups:
            break
        progress("finding the nodes that must stay precise", done, most_trials)
        group = groups.popleft()
        rest = precise.difference(group)
        found = error_of(rest)
        if found <= min(max_error, error + max_added_error):
            precise, error = rest, found
            continue
        failures.update(dict.fromkeys(group, FailedTrial(rest, len(group), found - error)))
        middle = len(group) // 2
        if middle and ranked:
            groups.extendleft((group[middle:], group[:middle]))
        elif middle:
            groups.extend((group[:middle], group[middle:]))
    return {candidate: failures[candidate] for candidate in candidates if candidate in precise}
