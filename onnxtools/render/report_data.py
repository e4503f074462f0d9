"""What the report's scripts work on: nodes, values, and the places that a reader can be in.

A place is the model, a module, the body of a function call, or a run of nodes that a picture shows as one box.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import Cost, ModuleCost
from onnxtools.analysis.inspecting.outline import Lineage, Outliner
from onnxtools.analysis.inspecting.pictures import Box, Scene
from onnxtools.analysis.summary import add_sizes
from onnxtools.model import Graph
from onnxtools.render import graphviz
from onnxtools.render.costs import module_name
from onnxtools.render.report_pictures import Sketch
from onnxtools.render.report_rows import Rows, SceneRows
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import covered_share, is_partial, share_cell
from onnxtools.render.text import escape

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModelProfile, ModuleTime

MOST_BOXES = 6000
"""In all the pictures of a page."""
MOST_BODY_NODES = 20_000
"""Past these, only a function's first call has its body in the page."""
_BOXES_OF_A_PICTURE = 12


@dataclass(frozen=True, slots=True)
class _Subject:
    """What the picture of a place shows: a module, or a group in one."""

    rows: SceneRows
    lineage: Lineage
    group: Box | None = None


class ReportData:
    """Builds the page's JSON."""

    def __init__(self, scene: Scene, numbers: Sampled, profile: ModelProfile | None) -> None:
        self._scene, self._numbers, self._profile = scene, numbers, profile
        self._rows = Rows(scene, numbers, profile)
        self._places: list[dict[str, Any]] = []
        self._subjects: dict[int, _Subject] = {}
        self._place_of: dict[int, int] = {}
        """By the id of a module or of a group's box."""

    def build(self) -> dict[str, Any]:
        model = self._rows.add(self._scene)
        ms = self._profile.latency_ms.median if self._profile else 0
        self._add_scene("Whole model", model, self._profile.modules if self._profile else (), ms=ms)
        tops = [0, *self._add_bodies(model)]
        has_graphviz = graphviz.is_installed()
        if has_graphviz:
            self._add_pictures(tops)
        return {
            "nodes": self._rows.nodes,
            "values": self._rows.values,
            "places": self._places,
            "texts": list(self._rows.texts),
            "coverage": self._scene.coverage,
            "graphviz": has_graphviz,
            "latency": self._profile.latency_ms.median if self._profile else None,
        }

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

    def _add_scene(self, name: str, rows: SceneRows, times: Sequence[ModuleTime] = (), **fields: Any) -> int:
        analysis = rows.scene.analysis
        place = self._add_place(name, None, _Subject(rows, ()), **self._figures(analysis.totals), **fields)
        self._add_modules(place, analysis.modules, times)
        return place

    def _add_bodies(self, model: SceneRows) -> list[int]:
        """A place for each call, the outermost first. The page puts it under the module of its call."""
        places = []
        shown: set[Graph] = set()
        most_rows = len(self._rows.nodes) + MOST_BODY_NODES
        callers = [model]
        for caller in callers:
            for node, body in caller.scene.calls().items():
                if body.graph not in shown or len(self._rows.nodes) < most_rows:
                    shown.add(body.graph)
                    rows = self._rows.add(caller.scene.of_body(body), caller.nodes[node])
                    places.append(self._add_scene(escape(node.op_type), rows, call=rows.call))
                    callers.append(rows)
        return places

    def _add_modules(self, parent: int, modules: Sequence[ModuleCost], times: Sequence[ModuleTime]) -> None:
        """The times follow the modules in order, and go on with the rows for kernels that are in no module."""
        children, above = self._places[parent]["children"], self._subjects.get(parent)
        for position, module in enumerate(modules):
            assert above is not None
            nodes = [above.rows.first + at for at in module.node_indices]
            if module.name == OTHER and position == 0 and not module.children:
                # In a model without modules, the nodes are the model's own.
                self._places[parent]["nodes"] = nodes
                continue
            time = times[position] if times else None
            subject = _Subject(above.rows, (*above.lineage, module)) if module.children or nodes else None
            figures = {**self._figures(module), "nodes": nodes, "ms": time.ms if time else 0}
            place = self._add_place(escape(module_name(module)), parent, subject, path=escape(module.name), **figures)
            self._place_of[id(module)] = place
            children.append(place)
            self._add_modules(place, module.children, time.children if time else ())
        for time in times[len(modules) :]:
            children.append(self._add_place(escape(time.name), parent, None, ms=time.ms))

    def _add_group(self, box: Box, name: str, parent: int) -> int:
        rows, lineage = self._subjects[parent].rows, self._subjects[parent].lineage
        positions = sorted(rows.nodes[cost.node] for cost in box.costs)
        has_uncounted = any(map(is_partial, box.costs))
        share = covered_share(sum(cost.share or 0 for cost in box.costs), self._scene.coverage)
        times = self._profile.node_ms if self._profile and rows.call is None else None
        self._place_of[id(box)] = self._add_place(
            name,
            self._place_of[id(box.inside[-1])] if box.inside else parent,
            _Subject(rows, lineage, box),
            nodes=positions,
            macs=add_sizes(*(self._numbers.macs(cost) for cost in box.costs)),
            share="?" if has_uncounted else share,
            partial=has_uncounted,
            parameters=sum(cost.parameters for cost in box.costs),
            ms=sum(times[position] for position in positions) if times else 0,
        )
        return self._place_of[id(box)]

    def _add_pictures(self, tops: Sequence[int]) -> None:
        sketches = self._sketches(tops)
        layouts = graphviz.layouts([sketch.source() for sketch in sketches.values()])
        for (place, sketch), layout in zip(sketches.items(), layouts, strict=True):
            if layout is None:
                self._places[place]["problem"] = "Graphviz found no layout for it in the time that a page may take."
            else:
                target = partial(self._target, self._subjects[place].rows)
                self._places[place]["picture"] = sketch.data(layout, target, lambda of: self._place_of[id(of)])

    def _sketches(self, tops: Sequence[int]) -> dict[int, Sketch]:
        """From the model and the bodies down, the largest places first, until the page has its fill of boxes."""
        outliner = cache(partial(Outliner, boxes=_BOXES_OF_A_PICTURE))
        sketches: dict[int, Sketch] = {}
        waiting = sorted((-self._size(place) if place else -1.0, place) for place in tops)
        boxes = 0
        while waiting and boxes < MOST_BOXES:
            _, place = heapq.heappop(waiting)
            subject = self._subjects[place]
            outlines = outliner(subject.rows.scene)
            picture = (
                outlines.group(subject.group, subject.lineage) if subject.group else outlines.module(subject.lineage)
            )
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

    def _target(self, rows: SceneRows, box: Box) -> int | list[int] | dict[str, list[int]]:
        """A place, nodes, or values."""
        if box.kind in ("module", "group"):
            return self._place_of[id(box.module or box)]
        if box.kind == "node":
            return [rows.nodes[cost.node] for cost in box.costs]
        if box.beyond in rows.nodes and len(box.wires) == 1:
            return [rows.nodes[box.beyond]]
        return {"values": [self._rows.value(rows, wire) for wire in box.wires]}
