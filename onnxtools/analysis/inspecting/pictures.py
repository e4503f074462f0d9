"""What a picture of a graph shows: boxes and the arrows between them, with nothing about how they are drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnxtools.analysis.costs.analysis import Measurement
from onnxtools.analysis.costs.results import Analysis, Cost, Coverage, ModuleCost, NodeCost, awaited_dims
from onnxtools.analysis.inspecting.typed_graphs import typed_graphs, typed_value
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Node, Tensor, Value
from onnxtools.shapes.results import ModelShapes


@dataclass(slots=True, eq=False)
class Box:
    """A "group" is a run of nodes or modules. A "stub" is a value whose other end is not in the picture."""

    kind: Literal["node", "module", "group", "input", "output", "weight", "stub"]
    nodes: list[Node] = field(default_factory=list)
    value: Value | None = None
    module: ModuleCost | None = None
    costs: list[Cost] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    """The stored tensors that a node reads."""
    inside: tuple[ModuleCost, ...] = ()
    """The modules that are drawn around it, outermost first."""
    focus: bool = False
    repeats: int = 1
    """How many inputs, outputs or side-by-side nodes it stands for."""


@dataclass(slots=True)
class Picture:
    sample_dims: Mapping[str, int]
    """The sizes that the shares are for, if they depend on any."""
    coverage: Coverage
    value_dims: Sequence[str]
    """Those that the MACs wait for."""
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[Box, Box], list[Value]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box

    def connect(self, source: Box, target: Box, value: Value) -> None:
        if source is not target:
            self.arrows.setdefault((source, target), []).append(value)


class Scene:
    """A model's index, types and costs, which every kind of picture draws on."""

    def __init__(self, shapes: ModelShapes) -> None:
        self.analysis: Analysis = Measurement(shapes).analysis()
        self.index = shapes.index
        self.costs: Mapping[Node, NodeCost] = {cost.node: cost for cost in self.analysis.nodes}
        totals = self.analysis.totals
        depends = isinstance(totals.macs_at_least, str) or (totals.macs is None and totals.macs_formula is not None)
        self.coverage = self.analysis.coverage
        self.sample_dims = self.analysis.sample_dims if depends and self.coverage != "unbound" else {}
        self._graphs = typed_graphs(shapes)

    def blank_picture(self) -> Picture:
        return Picture(self.sample_dims, self.coverage, [dim.name for dim in awaited_dims(self.analysis)])

    def value(self, wire: Wire) -> Value:
        return typed_value(wire, self._graphs)

    def node_box(self, node: Node) -> Box:
        weights = {wire.name: wire.constant for wire in self.index.vertex(node).sources if wire.constant}
        return Box("node", [node], costs=[self.costs[node]] if node in self.costs else [], weights=weights)


def data_sources(vertex: Vertex) -> list[Wire]:
    """What a node reads, without the stored tensors."""
    return [wire for wire in vertex.sources if wire.constant is None]
