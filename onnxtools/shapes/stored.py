"""The types that a file stores for its values. They go stale when inputs change, so they are a last resort."""

from onnxtools.model import Graph, Node, ValueType
from onnxtools.shapes.facts import Fact
from onnxtools.shapes.inputs import Inputs, stored_fact
from onnxtools.shapes.scope import Scope


class StoredTypes:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._types: dict[Graph, dict[str, ValueType]] = {}

    def fact(self, graph: Graph, name: str) -> Fact:
        return stored_fact(self._by_name(graph).get(name), self._inputs.extent)

    def outputs(self, scope: Scope, node: Node, inputs: tuple[Fact | None, ...]) -> list[Fact]:
        """The stored outputs of a node, without their shapes if those may have been recorded for other inputs."""
        facts = [self.fact(scope.graph, name) for name in node.outputs]
        pairs = ((self.fact(scope.graph, name), fact) for name, fact in zip(node.inputs, inputs, strict=True) if fact)
        # A function's body is stored once, but called with any shapes.
        if self._inputs.overridden or scope.calls or not all(_agree(stored, fact) for stored, fact in pairs):
            return [without_shapes(fact) for fact in facts]
        return facts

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
    return all(a is None or b is None or a == b for a, b in zip(stored.shape, inferred.shape, strict=True))
