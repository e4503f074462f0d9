"""The order in which a graph's nodes can run, worked out from names alone.

A node waits for its inputs and for whatever its subgraphs capture. Most files are sorted already, which one pass shows.
The others go through Kahn's algorithm, which takes the earliest node of the file among those that are ready.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from onnxtools.graph.names import given_names, produced_names
from onnxtools.model import Graph, Node


class Ordering:
    """Remembers its answers, since the shape pass walks a body once for each call or trip."""

    def __init__(self) -> None:
        self._orders: dict[Graph, Sequence[Node]] = {}
        self._captures: dict[Graph, frozenset[str]] = {}

    def order(self, graph: Graph) -> Sequence[Node]:
        """`graph.nodes` itself if they are sorted, or else the nearest order. Nodes on or after a cycle come last."""
        if graph not in self._orders:
            self._orders[graph] = graph.nodes if self._is_sorted(graph) else self._sort(graph)
        return self._orders[graph]

    def reads(self, node: Node) -> Sequence[str]:
        """The names that a node needs: its inputs, then what its subgraphs capture."""
        names = node.inputs
        if node.attributes:
            for subgraph in node.iter_subgraphs():
                names += tuple(sorted(self.captures(subgraph)))
        return names

    def captures(self, graph: Graph) -> frozenset[str]:
        """The names that a graph, or one nested in it, reads or returns without defining them."""
        if graph not in self._captures:
            read = {value.name for value in graph.outputs}
            for node in graph.nodes:
                read.update(self.reads(node))
            self._captures[graph] = frozenset(read - given_names(graph) - produced_names(graph))
        return self._captures[graph]

    def _is_sorted(self, graph: Graph) -> bool:
        pending = produced_names(graph) - given_names(graph)
        for node in graph.nodes:
            if not pending.isdisjoint(node.inputs if graph._flat else self.reads(node)):
                return False
            pending.difference_update(node.outputs)
        return True

    def _sort(self, graph: Graph) -> list[Node]:
        produced = produced_names(graph) - given_names(graph)
        readers: dict[str, list[int]] = defaultdict(list)
        waits = []
        for position, node in enumerate(graph.nodes):
            needed = produced.intersection(self.reads(node))
            waits.append(len(needed))
            for name in needed:
                readers[name].append(position)
        ready = [position for position, count in enumerate(waits) if not count]
        ordered = []
        while ready:
            ordered.append(graph.nodes[heapq.heappop(ready)])
            for name in ordered[-1].outputs:
                for position in readers.pop(name, ()):
                    waits[position] -= 1
                    if not waits[position]:
                        heapq.heappush(ready, position)
        return ordered + [node for node, count in zip(graph.nodes, waits, strict=True) if count]
