"""Names for the nodes and values that an edit adds."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxtools.model import Model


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

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)


def iter_names(model: Model) -> Iterator[str]:
    """Those of nodes and values, also of a value that only `value_info` still lists."""
    for graph in model.iter_graphs():
        yield from (value.name for value in (*graph.declared_inputs, *graph.value_info))
        yield from (tensor.name for tensor in graph.initializers)
        for node in graph.nodes:
            yield from (node.name, *node.inputs, *node.outputs)
