"""Finding the constants that hold the old sizes, during one shape pass in which the freed axes are names.

As for a batch, each node is visited with its operands' facts, and hands the pass those that it will have once repaired.
"""

from collections.abc import Callable, Mapping

from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.free_axes.fixes import Fix
from onnxtools.edit.free_axes.rules import apply_rules
from onnxtools.edit.free_axes.sizes import FreedSizes
from onnxtools.edit.free_axes.visit import ObstacleError, Visit
from onnxtools.graph.index import graph_index
from onnxtools.model import Graph, Model, Node
from onnxtools.operators.facts import Fact
from onnxtools.shapes.inputs import Inputs


class RepairFinder:
    """The shape pass's `rewrite`. `takes_guess` says whether to repair what may equal an old size by chance."""

    def __init__(self, model: Model, old: Mapping[str, int], takes_guess: Callable[[NodeInput], bool]) -> None:
        self._index = graph_index(model)
        self._opset = model.opsets.get("", 0)
        self.sizes, self._takes_guess = FreedSizes(old), takes_guess
        self.guesses: dict[NodeInput, None] = {}
        self.obstacle: ObstacleError | None = None
        self._fixes: dict[Node, dict[int, Fix]] = {}
        for wire, fact in zip(self._index.main.inputs, Inputs(model, {}, {}).facts.values(), strict=True):
            self.sizes.note(wire, fact)

    @property
    def fixes(self) -> dict[NodeInput, Fix]:
        return {(node, slot): fix for node, fixes in self._fixes.items() for slot, fix in fixes.items()}

    def __call__(self, graph: Graph, node: Node, facts: tuple[Fact | None, ...]) -> tuple[Fact | None, ...]:
        if self.obstacle or self._index.scopes[graph].function:
            return facts
        visit = Visit(self._index.vertex(node), facts, self.sizes, self._takes_guess)
        for wire, fact in zip(visit.vertex.inputs, facts, strict=False):
            if wire and wire.scope is self._index.main:
                self.sizes.note(wire, fact)
        try:
            apply_rules(visit, self._opset)
        except ObstacleError as obstacle:
            self.obstacle = obstacle
        self._fixes[node] = visit.fixes
        self.guesses.update(dict.fromkeys((node, slot) for slot in visit.guessed))
        self.sizes.merged.update((wire, visit.merged) for wire in visit.vertex.outputs if wire)
        return tuple(visit.inputs)
