"""The nodes that stay in float32 because the result failed on a target with them in float16.

A fault of a kernel or of a fusion comes back in every layer. So a failure counts for all the nodes that have the same
operator and read from the same operators.
"""

from onnxtools.edit.float16.plan import Plan
from onnxtools.edit.step import TargetFailure
from onnxtools.graph.links import Vertex

_Pattern = tuple[str, ...]


class FaultyPatterns:
    """The nodes that failed on a target, and the others of the same pattern."""

    def __init__(self) -> None:
        self._reasons: dict[_Pattern, str] = {}

    def nodes(self, plan: Plan) -> dict[Vertex, str]:
        """Each with its reason."""
        patterns = ((vertex, _pattern(vertex)) for vertex in plan.converted)
        return {vertex: self._reasons[pattern] for vertex, pattern in patterns if pattern in self._reasons}

    def learn(self, plan: Plan, failure: TargetFailure) -> bool:
        """False if no converted node is to blame. `plan` is the one that gave the result."""
        suspects = _suspects(plan, failure)
        target = failure.target
        where = f"onnxruntime {target.onnxruntime}" + (" with the optimizer on" if target.optimized else "")
        self._reasons.update(dict.fromkeys(map(_pattern, suspects), f"in float16 it fails in {where}"))
        return bool(suspects)


def _suspects(plan: Plan, failure: TargetFailure) -> list[Vertex]:
    """The failing node if it was converted. Otherwise its converted neighbours, with which it may have been fused."""
    if failure.node is None:
        return []
    index = plan.graph.index
    made = [wire.producer for wire in index.wires if wire.name in failure.node.outputs and wire.producer]
    named = [vertex for vertex in index.vertices if vertex.node.name and vertex.node.name == failure.node.name]
    read = [wire for wire in index.wires if wire.name in failure.node.inputs]
    failing = named or made
    if failing:
        read = [wire for vertex in failing for wire in vertex.needs]
    inner = [each for vertex in failing for scope in vertex.subgraphs for each in scope.iter_vertices()]
    producers = [wire.producer for wire in read if wire.producer]
    readers = [reader for wire in read for reader in wire.readers]
    for group in (failing, inner, producers, readers):
        if converted := [vertex for vertex in group if vertex in plan.converted]:
            return converted
    return []


def _pattern(vertex: Vertex) -> _Pattern:
    return vertex.operator, *(wire.producer.operator if wire and wire.producer else "" for wire in vertex.inputs)
