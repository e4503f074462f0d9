"""What the report's scripts work on: nodes, values, and the places that a reader can be in.

A place is the model, a module, or a run of nodes that a picture shows as one box. Nodes and values are rows, not
objects, since the keys would double the page; report.js names the columns.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import Cost, ModuleCost, NodeCost
from onnxtools.analysis.inspecting.outline import Lineage, Outliner
from onnxtools.analysis.inspecting.pictures import Box, Scene
from onnxtools.analysis.summary import add_sizes
from onnxtools.graph.links import Wire
from onnxtools.graph.names import node_name
from onnxtools.model import ValueType
from onnxtools.render import graphviz
from onnxtools.render.costs import module_name
from onnxtools.render.graph_pictures_text import SHOWN_ELEMENTS
from onnxtools.render.report_pictures import Sketch
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import covered_share, is_partial, share_cell
from onnxtools.render.text import byte_size, escape, shape_text, shorten, type_text
from onnxtools.render.values import attribute_text, tensor_text
from onnxtools.wording import counted

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModelProfile, ModuleTime

MOST_BOXES = 6000
"""In all the pictures of a page."""
_BOXES_OF_A_PICTURE = 12
_LONGEST_TEXT = 400


@dataclass(frozen=True, slots=True)
class _Subject:
    """What the picture of a place shows: a module, or a group in one."""

    lineage: Lineage
    group: Box | None = None


class ReportData:
    def __init__(self, scene: Scene, numbers: Sampled, profile: ModelProfile | None) -> None:
        self._scene, self._analysis, self._numbers, self._profile = scene, scene.analysis, numbers, profile
        self._positions = {cost.node: position for position, cost in enumerate(self._analysis.nodes)}
        self._reasons = {entry.node: entry.reason for entry in self._analysis.uncounted}
        self._texts: dict[str, int] = {"": 0}
        self._types: dict[ValueType | None, tuple[int, int, int]] = {}
        self._wires: dict[Wire, int] = {}
        self._places: list[dict[str, Any]] = []
        self._subjects: dict[int, _Subject] = {}
        self._place_of: dict[int, int] = {}
        """By the id of a module or of a group's box."""

    def build(self) -> dict[str, Any]:
        nodes = [self._node(position, cost) for position, cost in enumerate(self._analysis.nodes)]
        values = list(map(self._value, self._wires))
        self._add_model()
        has_graphviz = graphviz.is_installed()
        if has_graphviz:
            self._add_pictures()
        return {
            "nodes": nodes,
            "values": values,
            "places": self._places,
            "texts": list(self._texts),
            "coverage": self._scene.coverage,
            "graphviz": has_graphviz,
            "latency": self._profile.latency_ms.median if self._profile else None,
        }

    def _text(self, text: str | None) -> int:
        """Most texts come many times, so a row has their places in one list."""
        return self._texts.setdefault(escape(text or ""), len(self._texts))

    def _node(self, position: int, cost: NodeCost) -> tuple[Any, ...]:
        node, vertex = cost.node, self._scene.index.vertex(cost.node)
        attributes: list[int] = []
        for name, attribute in node.attributes.items():
            attributes += self._text(name), self._text(shorten(attribute_text(attribute), _LONGEST_TEXT))
        formula = cost.macs_formula or cost.macs_full_formula
        return (
            escape(node_name(node, "%")),
            self._text(node.operator),
            self._text("/".join(cost.module)),
            [self._wire(wire) for wire in vertex.inputs],
            [self._wire(wire) for wire in vertex.outputs],
            attributes,
            self._numbers.macs(cost),
            self._text(formula),
            self._text(share_cell(cost, self._scene.coverage)),
            self._text(self._reasons.get(node, "its MACs are unknown") if is_partial(cost) else None),
            cost.parameters,
            self._numbers.number(cost.output_bytes),
            cost.live_bytes,
            round(self._profile.node_ms[position], 6) if self._profile else 0,
        )

    def _wire(self, wire: Wire | None) -> int | None:
        return None if wire is None else self._wires.setdefault(wire, len(self._wires))

    def _value(self, wire: Wire) -> tuple[Any, ...]:
        role, tensor = "", wire.constant
        if tensor is not None and tensor.size <= 2 * SHOWN_ELEMENTS:
            role = f"stored: {shorten(tensor_text(tensor), _LONGEST_TEXT)}"
        elif tensor is not None:
            role = f"weight: {counted(tensor.size, 'element')}"
            role += "" if tensor.nbytes is None else f", {byte_size(tensor.nbytes)}"
        elif wire.scope is None:
            role = "defined nowhere"
        elif wire.is_output or wire.producer is None:
            side = "output" if wire.producer else "input"
            role = f"{side} of {wire.scope.path or 'the model'}"
        return escape(wire.name), *self._type(self._scene.value(wire).type), self._text(role)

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

    def _add_place(self, name: str, parent: int | None, subject: _Subject | None, **figures: Any) -> int:
        empty = {"macs": 0, "share": "", "partial": False, "parameters": 0, "ms": 0, "nodes": (), "children": []}
        self._places.append({"name": name, "parent": parent, **empty, **figures})
        if subject:
            self._subjects[len(self._places) - 1] = subject
        return len(self._places) - 1

    def _figures(self, cost: Cost) -> dict[str, Any]:
        return {
            "macs": self._numbers.macs(cost),
            "share": share_cell(cost, self._scene.coverage),
            "partial": is_partial(cost),
            "parameters": cost.parameters,
        }

    def _add_model(self) -> None:
        root = self._add_place("Whole model", None, _Subject(()), **self._figures(self._analysis.totals))
        times = self._profile.modules if self._profile else ()
        self._places[root]["ms"] = self._profile.latency_ms.median if self._profile else 0
        self._add_modules(root, (), self._analysis.modules, times)

    def _add_modules(
        self, parent: int, above: Lineage, modules: Sequence[ModuleCost], times: Sequence[ModuleTime]
    ) -> None:
        """The times follow the modules in order, and go on with the rows for kernels that are in no module."""
        children = self._places[parent]["children"]
        for position, module in enumerate(modules):
            if module.name == OTHER and position == 0 and not module.children:
                # In a model without modules, the nodes are the model's own.
                self._places[parent]["nodes"] = module.node_indices
                continue
            time = times[position] if times else None
            lineage = (*above, module)
            subject = _Subject(lineage) if module.children or module.node_indices else None
            figures = {**self._figures(module), "nodes": module.node_indices, "ms": time.ms if time else 0}
            place = self._add_place(escape(module_name(module)), parent, subject, **figures)
            self._places[place]["path"] = escape(module.name)
            self._place_of[id(module)] = place
            children.append(place)
            self._add_modules(place, lineage, module.children, time.children if time else ())
        for time in times[len(modules) :]:
            children.append(self._add_place(escape(time.name), parent, None, ms=time.ms))

    def _add_group(self, box: Box, name: str, parent: int) -> int:
        positions = sorted(self._positions[cost.node] for cost in box.costs)
        partial = any(map(is_partial, box.costs))
        counts = [self._numbers.macs(cost) for cost in box.costs]
        share = covered_share(sum(cost.share or 0 for cost in box.costs), self._scene.coverage)
        subject = _Subject(self._subjects[parent].lineage, box)
        if box.inside:
            parent = self._place_of[id(box.inside[-1])]
        self._place_of[id(box)] = self._add_place(
            name,
            parent,
            subject,
            nodes=positions,
            macs=add_sizes(*counts),
            share="?" if partial else share,
            partial=partial,
            parameters=sum(cost.parameters for cost in box.costs),
            ms=sum(self._profile.node_ms[position] for position in positions) if self._profile else 0,
        )
        return self._place_of[id(box)]

    def _add_pictures(self) -> None:
        sketches = self._sketches()
        layouts = graphviz.layouts([sketch.source() for sketch in sketches.values()])
        for (place, sketch), layout in zip(sketches.items(), layouts, strict=True):
            if layout is None:
                self._places[place]["problem"] = "Graphviz found no layout for it in the time that a page may take."
            else:
                self._places[place]["picture"] = sketch.data(layout, self._target, lambda of: self._place_of[id(of)])

    def _sketches(self) -> dict[int, Sketch]:
        """From the model down, the largest places first, until the page has its fill of boxes."""
        outliner = Outliner(self._scene, boxes=_BOXES_OF_A_PICTURE)
        sketches: dict[int, Sketch] = {}
        waiting = [(0.0, 0)]
        boxes = 0
        while waiting and boxes < MOST_BOXES:
            _, place = heapq.heappop(waiting)
            lineage, group = self._subjects[place].lineage, self._subjects[place].group
            picture = outliner.group(group, lineage) if group else outliner.module(lineage)
            # Arrows are most of the work in a dense picture.
            boxes += max(len(picture.boxes), len(picture.arrows), 1)
            below = [child for child in self._places[place]["children"] if child in self._subjects]
            if not picture.boxes:
                self._places[place]["problem"] = "It has no nodes but constants."
            else:
                sketch = sketches[place] = Sketch(picture, self._numbers, self._spare_lines)
                for box in picture.boxes:
                    if box.kind == "group":
                        below.append(self._add_group(box, sketch.labels.group(box), place))
            for child in below:
                heapq.heappush(waiting, (-self._size(child), child))
        return sketches

    def _size(self, place: int) -> float:
        own, whole = self._places[place], self._places[0]
        return float(max((own[key] or 0) / (whole[key] or 1) for key in ("macs", "parameters", "ms")))

    def _spare_lines(self, box: Box) -> int:
        """The page adds a line for the time."""
        return int(self._profile is not None and box.value is None)

    def _target(self, box: Box) -> int | list[int]:
        """A place, or nodes."""
        if box.kind in ("module", "group"):
            return self._place_of[id(box.module or box)]
        nodes = [box.beyond] if box.beyond else [cost.node for cost in box.costs]
        return [self._positions[node] for node in nodes if node in self._positions]
