"""The nodes and values of the report's data.

They are rows, not objects, since the keys would double the page; data.js names the columns. A function's body has rows
for each call, since its shapes and MACs are the call's.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from onnxtools.analysis.costs.results import NodeCost
from onnxtools.analysis.inspecting.pictures import Scene
from onnxtools.graph.links import Scope, Wire
from onnxtools.graph.names import node_name
from onnxtools.model import Node, ValueType
from onnxtools.render.graph_pictures_text import SHOWN_ELEMENTS
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import is_partial, share_cell
from onnxtools.render.text import byte_size, escape, shape_text, shorten, type_text
from onnxtools.render.values import attribute_prose, tensor_text
from onnxtools.wording import counted

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModelProfile

_LONGEST_TEXT = 400


@dataclass(slots=True, eq=False)
class SceneRows:
    """Where the nodes and values of the model, or of one call's body, are among the rows."""

    scene: Scene
    first: int
    """The row of its first node. The others follow in the order of its analysis."""
    call: int | None
    """The row of the node that calls the body."""
    nodes: dict[Node, int] = field(default_factory=dict)
    values: dict[Wire, int] = field(default_factory=dict)


class Rows:
    """Collects the rows, scene by scene."""

    def __init__(self, model: Scene, numbers: Sampled, profile: ModelProfile | None) -> None:
        self.nodes: list[tuple[Any, ...]] = []
        self.values: list[tuple[Any, ...]] = []
        self.texts: dict[str, int] = {"": 0}
        self._coverage, self._numbers, self._profile = model.coverage, numbers, profile
        self._types: dict[ValueType | None, tuple[int, int, int]] = {}
        self._kernels: dict[Node, tuple[str, ...]] = {}
        """The runtime's operators that did a node's work, if it was fused or replaced."""
        for time in profile.nodes if profile else ():
            self._kernels.update(dict.fromkeys(time.fused, time.kernels))
            if time.node and time.kernels != (time.node.op_type,):
                self._kernels[time.node] = time.kernels

    def add(self, scene: Scene, call: int | None = None) -> SceneRows:
        rows = SceneRows(scene, len(self.nodes), call)
        costs = scene.analysis.nodes
        rows.nodes.update((cost.node, at) for at, cost in enumerate(costs, rows.first))
        reasons = {entry.node: entry.reason for entry in scene.analysis.uncounted}
        for cost in costs:
            reason = reasons.get(cost.node, "its MACs are unknown") if is_partial(cost) else None
            self.nodes.append(self._node(rows, cost, reason))
        for wire in (*scene.root.inputs, *scene.root.outputs):
            self.value(rows, wire)
        return rows

    def _text(self, text: str | None) -> int:
        """Most texts come many times, so a row has their places in one list."""
        return self.texts.setdefault(escape(text or ""), len(self.texts))

    def _node(self, rows: SceneRows, cost: NodeCost, reason: str | None) -> tuple[Any, ...]:
        node, vertex = cost.node, rows.scene.index.vertex(cost.node)
        attributes: list[int] = []
        for name, attribute in node.attributes.items():
            attributes += self._text(name), self._text(shorten(attribute_prose(attribute), _LONGEST_TEXT))
        row = (
            escape(node_name(node, "%")),
            self._text(node.operator),
            self._text("/".join(cost.module)),
            [wire and self.value(rows, wire) for wire in vertex.inputs],
            [wire and self.value(rows, wire) for wire in vertex.outputs],
            attributes,
            self._numbers.macs(cost),
            self._text(cost.macs_formula or cost.macs_full_formula),
            self._text(share_cell(cost, self._coverage)),
            self._text(reason),
            cost.parameters,
            self._numbers.number(cost.output_bytes),
            cost.live_bytes,
        )
        rare = self._rare_fields(rows, cost)
        return (*row, rare) if rare else row

    def _rare_fields(self, rows: SceneRows, cost: NodeCost) -> dict[str, Any]:
        """Those that most nodes lack."""
        fields: dict[str, Any] = {"unsized": cost.unsized_tensors, "ifTaken": self._numbers.number(cost.macs_if_taken)}
        if self._profile and rows.call is None:
            times = self._profile._node_operator_ms[rows.nodes[cost.node]]
            fields["times"] = [(escape(operator), round(ms, 6)) for operator, ms in times.items()]
            fields["kernels"] = list(map(escape, self._kernels.get(cost.node, ())))
        return {name: value for name, value in fields.items() if value}

    def value(self, rows: SceneRows, wire: Wire) -> int:
        if wire not in rows.values:
            rows.values[wire] = len(self.values)
            types = self._type(rows.scene.value(wire).type)
            self.values.append((escape(wire.name), *types, self._text(_role(wire)), *_holders(rows, wire)))
        return rows.values[wire]

    def _type(self, kind: ValueType | None) -> tuple[int, int, int]:
        """The type and the shape alone at the sample sizes, and the shape in its dims if that is another."""
        if kind not in self._types:
            if kind is None or kind.kind != "tensor":
                self._types[kind] = self._text(type_text(kind)), self._text(type_text(kind)), 0
            else:
                shape = self._numbers.shape(kind.shape)
                formula = shorten(shape_text(kind.shape), _LONGEST_TEXT) if shape != kind.shape else ""
                texts = type_text(replace(kind, shape=shape)), shape_text(shape), formula
                self._types[kind] = self._text(texts[0]), self._text(texts[1]), self._text(texts[2])
        return self._types[kind]


def _role(wire: Wire) -> str:
    tensor = wire.constant
    if tensor is not None and tensor.size <= 2 * SHOWN_ELEMENTS:
        return f"stored: {shorten(tensor_text(tensor), _LONGEST_TEXT)}"
    if tensor is not None:
        size = "" if tensor.nbytes is None else f", {byte_size(tensor.nbytes)}"
        return f"weight: {counted(tensor.size, 'element')}{size}"
    if wire.scope is None:
        return "defined nowhere"
    if wire.is_output or wire.producer is None:
        return f"{'output' if wire.producer else 'input'} of {wire.scope.path or 'the model'}"
    return ""


def _holders(rows: SceneRows, wire: Wire) -> tuple[Any, ...]:
    """The If, Loop or call that hands a value to its graph, and those that it is returned to. Empty for most."""
    giver = None
    if wire.scope is not None and wire.producer is None and wire.constant is None:
        giver = _owner_row(rows, wire.scope)
    owners = (_owner_row(rows, scope) for scope in wire.returned_by)
    takers = [row for row in owners if row is not None]
    return (giver, takers) if giver is not None or takers else ()


def _owner_row(rows: SceneRows, scope: Scope) -> int | None:
    """The row of the node that holds or calls a graph. None for the main graph."""
    return rows.nodes.get(scope.owner.node) if scope.owner else rows.call
