"""The bytes of activations that are alive at each node, without in-place reuse."""

from __future__ import annotations

from onnxtools.analysis.costs.sampling import Sample
from onnxtools.graph.index import GraphIndex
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
        if key not in self._sizes:
            self._sizes[key] = fact.nbytes
        return self._sizes[key]

    def timeline(self, graph: GraphShapes, *, owns_inputs: bool = True) -> list[int]:
        """The live bytes before the first node, and then while each node runs."""
        last_read: dict[str, int] = {}
        for step, node in enumerate(self._index.order(graph.graph), 1):
            for name in node.inputs if graph.graph._flat else self._index.reads(node):
                last_read[name] = step
        last_read.update((value.name, len(graph.nodes)) for value in graph.graph.outputs)
        freed = [0] * (len(graph.nodes) + 1)

        def allocate(name: str, fact: Fact | None, step: int) -> int:
            size = self._number(fact) if fact else 0
            last = last_read.get(name, step)
            freed[last if last > step else step] += size
            return size

        inputs = graph.graph.inputs if owns_inputs else ()
        live = sum(allocate(value.name, graph.facts.get(value.name), 0) for value in inputs)
        timeline = [live]
        for step, each in enumerate(graph.nodes, 1):
            live -= freed[step - 1]
            made = 0
            # A Constant is stored in the file, as an initializer is.
            if each.node.op_type != "Constant" or each.node.domain:
                for name, fact in zip(each.node.outputs, each.outputs, strict=False):
                    made += allocate(name, fact, step)
            timeline.append(live + (max(made, self._inner_peak(each.nested)) if each.nested else made))
            live += made
        return timeline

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
