"""The order in which a graph's nodes can run."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnxtools.model import Graph, Node


class Scheduler:
    """Remembers each graph's order, since a body is walked once for each call or trip."""

    def __init__(self) -> None:
        self._orders: dict[Graph, Sequence[Node]] = {}
        self._outer: dict[Graph, frozenset[str]] = {}

    def order(self, graph: Graph) -> Sequence[Node]:
        """The file's order as far as the edges allow. Nodes on or after a cycle come last."""
        if graph not in self._orders:
            self._orders[graph] = graph.nodes if self._is_sorted(graph) else self._sort(graph)
        return self._orders[graph]

    def _reads(self, node: Node) -> Iterable[str]:
        if not node.attributes:
            return node.inputs
        return [*node.inputs, *(name for graph in node.iter_subgraphs() for name in self._outer_names(graph))]

    def _outer_names(self, graph: Graph) -> frozenset[str]:
        if graph not in self._outer:
            read = {name for node in graph.nodes for name in self._reads(node)}
            read.update(value.name for value in graph.outputs)
            self._outer[graph] = frozenset(read - _given(graph) - {n for node in graph.nodes for n in node.outputs})
        return self._outer[graph]

    def _is_sorted(self, graph: Graph) -> bool:
        pending = {name for node in graph.nodes for name in node.outputs} - _given(graph)
        for node in graph.nodes:
            if not pending.isdisjoint(self._reads(node)):
                return False
            pending.difference_update(node.outputs)
        return True

    def _sort(self, graph: Graph) -> list[Node]:
        produced = {name for node in graph.nodes for name in node.outputs} - _given(graph)
        readers: dict[str, list[int]] = defaultdict(list)
        waits = []
        for index, node in enumerate(graph.nodes):
            needed = produced.intersection(self._reads(node))
            waits.append(len(needed))
            for name in needed:
                readers[name].append(index)
        ready = [index for index, count in enumerate(waits) if not count]
        ordered = []
        while ready:
            ordered.append(graph.nodes[heapq.heappop(ready)])
            for name in ordered[-1].outputs:
                for index in readers.pop(name, ()):
                    waits[index] -= 1
                    if not waits[index]:
                        heapq.heappush(ready, index)
        return ordered + [node for node, count in zip(graph.nodes, waits, strict=True) if count]


def _given(graph: Graph) -> set[str]:
    return {"", *(value.name for value in graph.declared_inputs), *(tensor.name for tensor in graph.initializers)}
