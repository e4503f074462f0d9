"""The bytes of activations that are alive at each node, without in-place reuse."""

from __future__ import annotations

from onnxtools.analysis.costs.sample_sizes import Sample
from onnxtools.graph.index import GraphIndex
from onnxtools.model import Graph
from onnxtools.operators.facts import Extent, Fact
from onnxtools.shapes.results import GraphShapes, Nested


class Memory:
    """A value is alive from the node that makes it to its last reader, and a graph's output until the end."""

    def __init__(self, index: GraphIndex, sample: Sample) -> None:
        self.unsized = 0
        """The number of tensors that were left out because their size is unknown."""
        self.sampled = False
        """Whether any size depends on free dims."""
        self._index, self._sample = index, sample
        self._sizes: dict[object, Extent] = {}

    def nbytes(self, fact: Fact) -> Extent:
        if fact.kind != "tensor" or fact.dtype is None:
            return fact.nbytes
        key = fact.dtype.number, fact.shape
        size = self._sizes.get(key)
        if size is None:
            size = self._sizes[key] = fact.nbytes
        return size

    def timeline(self, graph: GraphShapes, *, owns_inputs: bool = True) -> list[int]:
        """The live bytes before the first node, and then while each node runs."""
        last_read = self._last_reads(graph.graph)
        freed = [0] * (len(graph.nodes) + 1)
        live = 0
        for value in graph.graph.inputs if owns_inputs else ():
            if fact := graph.facts.get(value.name):
                size = self._number(fact)
                live += size
                freed[last_read.get(value.name, 0)] += size
        timeline = [live]
        for step, each in enumerate(graph.nodes, 1):
            live -= freed[step - 1]
            node, made = each.node, 0
            # A Constant is stored in the file, as an initializer is.
            if node.op_type != "Constant" or node.domain:
                for slot, fact in enumerate(each.outputs):
                    if fact:
                        size = self._number(fact)
                        made += size
                        last = last_read.get(node.outputs[slot], step)
                        freed[last if last > step else step] += size
            timeline.append(live + (max(made, self._inner_peak(each.nested)) if each.nested else made))
            live += made
        return timeline

    def _last_reads(self, graph: Graph) -> dict[str, int]:
        """The step, counted from 1, at which each name is last needed."""
        last_read = {}
        for step, node in enumerate(self._index.order(graph), 1):
            for name in node.inputs if graph._flat else self._index.reads(node):
                last_read[name] = step
        for value in graph.outputs:
            last_read[value.name] = len(graph.nodes)
        return last_read

    def _number(self, fact: Fact) -> int:
        size = self.nbytes(fact)
        if isinstance(size, int):
            return size
        number = None if size is None else self._sample.number(size)
        if number is None:
            self.unsized += 1
            return 0
        self.sampled = True
        return number

    def _inner_peak(self, nested: Nested) -> int:
        if nested.trips == 0:
            return 0
        self.unsized += not nested.graphs
        graphs = nested.unrolled or [graph for name, graph in nested.graphs.items() if nested.taken in (None, name)]
        # A function's inputs are the caller's own tensors.
        owns_inputs = "function" not in nested.graphs
        return max((max(self.timeline(graph, owns_inputs=owns_inputs)) for graph in graphs), default=0)
