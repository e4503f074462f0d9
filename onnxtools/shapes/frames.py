"""What the nodes of one graph can see while it is walked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxtools.model import Attribute, Graph
from onnxtools.operators.facts import Fact


@dataclass(slots=True)
class Frame:
    """The facts, opsets and call arguments of the graph that is being walked."""

    graph: Graph
    opsets: Mapping[str, int]
    outer: Frame | None = None
    arguments: Mapping[str, Attribute] | None = None
    """The attributes of the call, within a function."""
    calls: int = 0
    """How many function calls deep the graph is."""
    facts: dict[str, Fact] = field(default_factory=dict)
    omitted: frozenset[str] = frozenset()
    """The inputs of a function that its call leaves out."""

    def inner(self, graph: Graph) -> Frame:
        return Frame(graph, self.opsets, self, self.arguments, self.calls, omitted=self.omitted)

    def find(self, name: str) -> Fact | None:
        frame: Frame | None = self
        while frame:
            if name in frame.facts:
                return frame.facts[name]
            frame = frame.outer
        return None
