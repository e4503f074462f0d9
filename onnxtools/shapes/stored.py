"""The types that a file stores for its values. They go stale when inputs change, so they are a last resort."""

from onnxtools.model import Graph, Node, ValueType
from onnxtools.operators.facts import Fact, stored_fact
from onnxtools.shapes.frames import Frame
from onnxtools.shapes.inputs import Inputs


class StoredTypes:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._stale: dict[Graph, bool] = {}
        self._types: dict[Graph, dict[str, ValueType]] = {}

    def fact(self, graph: Graph, name: str) -> Fact:
        return stored_fact(self._by_name(graph).get(name), self._inputs.extent)

    def outputs(self, frame: Frame, node: Node, inputs: tuple[Fact | None, ...]) -> list[Fact]:
        """The stored outputs of a node, without their shapes if those may have been recorded for other inputs."""
        facts = [self.fact(frame.graph, name) for name in node.outputs]
        pairs = ((self.fact(frame.graph, name), fact) for name, fact in zip(node.inputs, inputs, strict=True) if fact)
        if frame.graph not in self._stale:
            earlier = (_agree(self.fact(frame.graph, name), fact) for name, fact in frame.facts.items())
            # A function's body is stored once, but called with any shapes.
            self._stale[frame.graph] = self._inputs.overridden or frame.calls > 0 or not all(earlier)
        if self._stale[frame.graph] or not all(_agree(stored, fact) for stored, fact in pairs):
            return [without_shapes(fact) for fact in facts]
        return facts

    def with_asserted(self, graph: Graph, name: str, fact: Fact) -> Fact:
        """Fill in the unknown axes whose stored names the caller has bound, such as the count of detections."""
        stored = self._by_name(graph).get(name)
        if fact.shape is None or stored is None or stored.shape is None or len(stored.shape) != len(fact.shape):
            return fact
        given = [self._inputs.asserted.get(dim) if isinstance(dim, str) else None for dim in stored.shape]
        shape = tuple(size if extent is None else extent for extent, size in zip(fact.shape, given, strict=True))
        return fact if shape == fact.shape else Fact(fact.dtype, shape, cause=fact.cause if None in shape else None)

    def _by_name(self, graph: Graph) -> dict[str, ValueType]:
        if graph not in self._types:
            values = (*graph.value_info, *graph.outputs, *graph.declared_inputs)
            self._types[graph] = {value.name: value.type for value in values if value.type}
        return self._types[graph]


def without_shapes(fact: Fact) -> Fact:
    return Fact(fact.dtype, kind=fact.kind, element=fact.element and without_shapes(fact.element), cause=fact.cause)


def _agree(stored: Fact, inferred: Fact) -> bool:
    if stored.shape is None or inferred.shape is None:
        return True
    if len(stored.shape) != len(inferred.shape):
        return False
    # Two formulas may be equal in another form, but a number that should vary is stale.
    pairs = zip(stored.shape, inferred.shape, strict=True)
    return not any(isinstance(a, int) and b is not None and a != b for a, b in pairs)
