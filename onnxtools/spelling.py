"""The names that are nearest to one that doesn't exist."""

import difflib
import heapq
from collections.abc import Iterable

_CANDIDATES, _COMPARED_LENGTH = 200, 200
_ALIKE = 0.5


def nearest_names(name: str, known: Iterable[str], most: int = 5) -> tuple[str, ...]:
    """The nearest first. Those that are not alike are given only if none is."""
    wanted = name.casefold()[-_COMPARED_LENGTH:]
    trigrams = {wanted[start : start + 3] for start in range(max(len(wanted) - 2, 1))}

    def overlap(other: str) -> tuple[int, int]:
        return sum(map(other.casefold().__contains__, trigrams)), -abs(len(other) - len(wanted))

    def likeness(other: str) -> float:
        folded = other.casefold()[-_COMPARED_LENGTH:]
        return difflib.SequenceMatcher(None, wanted, folded).ratio() + (wanted in folded)

    # difflib is too slow to try on every name of a large graph.
    scores = {other: likeness(other) for other in heapq.nlargest(_CANDIDATES, known, key=overlap)}
    best = heapq.nlargest(most, scores, key=scores.__getitem__)
    return tuple(other for other in best if scores[other] >= _ALIKE) or tuple(best)


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """A sentence with a space before it, to end an error. It is empty if no name is known."""
    nearest = nearest_names(name, known, 1)
    return f" The nearest name is {nearest[0]!r}." if nearest else ""
