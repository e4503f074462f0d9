"""Names for the nodes and values that an edit adds."""

from collections import Counter
from collections.abc import Iterable


class FreshNames:
    """Hands out names that nothing in the model has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._counts[hint] += 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name
