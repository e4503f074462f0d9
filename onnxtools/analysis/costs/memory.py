"""The bytes of activations that are alive at each node, without in-place reuse."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from onnxtools.analysis.costs.sample_sizes import SampleSizes
from onnxtools.graph.index import GraphIndex
from onnxtools.model import Graph
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.facts import Extent, Fact
from onnxtools.operators.registry import Trait
from onnxtools.shapes.results import GraphShapes, NodeShapes


@dataclass(frozen=True, slots=True)
class Timeline:
    """What is alive before the first node of a graph, and then while each node runs."""

    live_bytes: list[int]
    unsized: list[int]
    """How many tensors `live_bytes` leaves out because their size is unknown."""


class Memory:
    """A value is alive from the node that makes it to its last reader, and a graph's output until the end.

    Stored tensors, and values that are computed from those alone, are weights and not activations.
    """

    def __init__(self, index: GraphIndex, sample: SampleSizes) -> None:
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

    def timeline(self, graph: GraphShapes, given: Iterable[str] = (), *, owns_inputs: bool = True) -> Timeline:
        """`given` names the constants that reach the graph from outside."""
        last_read = self._last_reads(graph.graph)
        constants = {"", *given, *(tensor.name for tensor in graph.graph.initializers)}
        # What each step adds to what was alive during the one before.
        byte_changes, unsized_changes = [0] * (len(graph.nodes) + 2), [0] * (len(graph.nodes) + 2)

        def allocate(name: str, fact: Fact, step: int) -> int:
            size = self._number(fact)
            changes, amount = (unsized_changes, 1) if size is None else (byte_changes, size)
            changes[step] += amount
            changes[max(last_read.get(name, step), step) + 1] -= amount
            return size or 0

        for value in graph.graph.inputs if owns_inputs else ():
            if fact := graph.facts.get(value.name):
                allocate(value.name, fact, 0)
        for step, shapes in enumerate(graph.nodes, 1):
            outputs = shapes.node.outputs
            if _is_constant(shapes, constants):
                constants.update(outputs)
                continue
            made = 0
            for slot, fact in enumerate(shapes.outputs):
                if fact:
                    made += allocate(outputs[slot], fact, step)
            if shapes.nested:
                inner_bytes, inner_unsized = self._inner_peak(shapes, constants)
                for changes, extra in ((byte_changes, max(inner_bytes - made, 0)), (unsized_changes, inner_unsized)):
                    changes[step] += extra
                    changes[step + 1] -= extra
        return Timeline(list(accumulate(byte_changes[:-1])), list(accumulate(unsized_changes[:-1])))

    def _last_reads(self, graph: Graph) -> dict[str, int]:
        """The step, counted from 1, at which each name is last needed."""
        last_read = {}
        for step, node in enumerate(self._index.order(graph), 1):
            for name in node.inputs if graph._flat else self._index.reads(node):
                last_read[name] = step
        for value in graph.outputs:
            last_read[value.name] = len(graph.nodes)
        return last_read

    def _number(self, fact: Fact) -> int | None:
        size = self.nbytes(fact)
        if isinstance(size, int):
            return size
        number = None if size is None else self._sample.number(size)
        if number is None:
            self.unsized += 1
        else:
            self.sampled = True
        return number

    def _inner_peak(self, shapes: NodeShapes, constants: set[str]) -> tuple[int, int]:
        """The most bytes, and the most tensors of unknown size, that are alive in the graphs that a node runs."""
        nested = shapes.nested
        if nested is None or nested.trips == 0:
            return 0, 0
        if not nested.graphs:
            self.unsized += 1
            return 0, 1
        timelines = []
        if body := nested.graphs.get("function"):
            arguments = zip(body.graph.declared_inputs, shapes.node.inputs, strict=False)
            given = [parameter.name for parameter, name in arguments if name in constants]
            # A function's inputs are the caller's own tensors.
            timelines.append(self.timeline(body, given, owns_inputs=False))
        else:
            taken = [graph for name, graph in nested.graphs.items() if nested.taken in (None, name)]
            for graph in nested.unrolled or taken:
                timelines.append(self.timeline(graph, constants.intersection(self._index.captures(graph.graph))))
        peak = max((max(timeline.live_bytes) for timeline in timelines), default=0)
        return peak, max((max(timeline.unsized) for timeline in timelines), default=0)


def _is_constant(shapes: NodeShapes, constants: set[str]) -> bool:
    """Whether a runtime computes a node once, as it loads the model."""
    if shapes.node.op_type == "DequantizeLinear":  # ONNX Runtime keeps it, so that the weight stays quantized.
        return False
    if not constants.issuperset(shapes.node.inputs) or shapes.nested or not shapes.known:
        return False
    return not has_trait(shapes.node, Trait.RANDOM)
