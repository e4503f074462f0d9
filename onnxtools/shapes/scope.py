"""What the nodes of one graph can see while it is walked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxtools.model import Attribute, Graph
from onnxtools.operators.facts import Fact


@dataclass(slots=True)
class Scope:
    graph: Graph
    opsets: Mapping[str, int]
    outer: Scope | None = None
    arguments: Mapping[str, Attribute] | None = None
    """The attributes of the call, within a function."""
    calls: int = 0
    """How many function calls deep the graph is."""
    facts: dict[str, Fact] = field(default_factory=dict)
    omitted: frozenset[str] = frozenset()
    """The inputs of a function that its call leaves out."""

    def inner(self, graph: Graph) -> Scope:
        return Scope(graph, self.opsets, self, self.arguments, self.calls, omitted=self.omitted)

    def find(self, name: str) -> Fact | None:
        scope: Scope | None = self
        while scope:
            if name in scope.facts:
                return scope.facts[name]
            scope = scope.outer
        return None
