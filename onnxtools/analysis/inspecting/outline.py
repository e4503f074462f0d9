"""A picture of a whole model: its modules, opened as far as the picture stays readable, with repeated layers folded."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from onnxtools.analysis.costs.module_names import ModulePath
from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import ModuleCost
from onnxtools.analysis.inspecting.pictures import Box, Picture, Scene
from onnxtools.analysis.inspecting.wiring import Definition
from onnxtools.model import Node

MAX_BOXES = 120
_READABLE_BOXES = 36
_WORTH_OPENING = 0.02


def outline(scene: Scene) -> Picture:
    return _Outline(scene).picture()


class _Outline:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._analysis = scene, scene.analysis
        self._drawn = _data_nodes(scene)
        self._members: dict[int, list[Node]] = {}
        """The drawn nodes of each module, by the module's id: hashing a module would walk its whole tree."""
        self._lineage: dict[Node, tuple[ModuleCost, ...]] = {}
        self._index(self._analysis.modules, ())

    def _index(self, modules: Sequence[ModuleCost], above: tuple[ModuleCost, ...]) -> None:
        for module in modules:
            lineage = (*above, module)
            self._index(module.children, lineage)
            own = [node for at in module.node_indices if (node := self._analysis.nodes[at].node) in self._drawn]
            self._lineage.update(dict.fromkeys(own, lineage))
            self._members[id(module)] = own + [node for each in module.children for node in self._members[id(each)]]

    def picture(self) -> Picture:
        picture = Picture(self._scene.model.graph.name, self._open_modules())
        if len(picture.boxes) > MAX_BOXES:
            picture.boxes = self._merge_runs(picture.boxes)
        boxes = {node: box for box in picture.boxes for node in box.nodes}
        ends: dict[Definition, Box] = {}
        for definition in self._scene.wiring.definitions:
            if definition.graph is self._scene.model.graph and len(ends) < MAX_BOXES:
                self._draw_end(picture, definition, boxes, ends)
        for node, target in boxes.items():
            for definition in self._scene.sources([node]):
                producer = definition.producer or self._scene.wiring.owners.get(definition.graph)
                source = boxes.get(producer) if producer else ends.get(definition)
                if source and not (producer and self._in_other_copies(producer, node)):
                    picture.connect(source, target, self._scene.value(definition))
        return picture

    def _draw_end(self, picture: Picture, end: Definition, boxes: dict[Node, Box], ends: dict[Definition, Box]) -> None:
        value = self._scene.value(end)
        if end.producer is None and end.initializer is None:
            ends[end] = picture.add(Box("input", value=value))
        if end.is_output:
            source = boxes.get(end.producer) if end.producer else ends.get(end)
            target = picture.add(Box("output", value=value))
            ends.setdefault(end, target)
            if source:
                picture.connect(source, target, value)

    def _open_modules(self) -> list[Box]:
        boxes = list(self._boxes(self._analysis.modules, ()))
        closed: set[Box] = set()
        while candidates := [box for box in boxes if box not in closed and self._weight(box) >= _WORTH_OPENING]:
            box = max(candidates, key=self._weight)
            assert box.module is not None
            parts = list(self._boxes(box.module.children, (*box.inside, box.module)))
            limit = MAX_BOXES if len(boxes) == 1 else _READABLE_BOXES
            if len(parts) > 1 and len(boxes) + len(parts) - 1 > limit:
                closed.add(box)
            else:
                at = boxes.index(box)
                boxes[at : at + 1] = parts
        return boxes

    def _weight(self, box: Box) -> float:
        if box.module is None or not box.module.children:
            return 0
        totals = self._analysis.totals
        # Where all MACs are counted they say what matters, and an embedding table needn't be opened.
        if totals.macs_at_least is None and box.module.share is not None:
            return box.module.share
        return max(box.module.share or 0, box.module.parameters / max(totals.parameters, 1))

    def _boxes(self, modules: Sequence[ModuleCost], inside: tuple[ModuleCost, ...]) -> Iterator[Box]:
        for module in modules:
            nodes = self._members[id(module)]
            if module.name == OTHER:
                yield from self._node_boxes(nodes, inside)
            elif nodes:
                yield Box("module", nodes, module=module, costs=[module], inside=inside)

    def _node_boxes(self, nodes: list[Node], inside: tuple[ModuleCost, ...]) -> list[Box]:
        """In folded layers, the nth node of an operator shares its box with the nth of every other copy."""
        boxes: dict[tuple[str, int], Box] = {}
        seen: Counter[tuple[ModulePath, str]] = Counter()
        for node in nodes:
            cost = self._scene.costs[node]
            seen[cost.module, node.operator] += 1
            key = node.operator, seen[cost.module, node.operator]
            if key in boxes:
                boxes[key].nodes.append(node)
                boxes[key].costs.append(cost)
            else:
                boxes[key] = self._scene.node_box(node)
                boxes[key].inside = inside
        return list(boxes.values())

    def _merge_runs(self, boxes: list[Box]) -> list[Box]:
        position = {cost.node: index for index, cost in enumerate(self._analysis.nodes)}
        ordered = sorted(boxes, key=lambda box: position[box.nodes[-1]])
        length = math.ceil(len(ordered) / _READABLE_BOXES)
        runs = (ordered[start : start + length] for start in range(0, len(ordered), length))
        return [
            Box("group", [node for box in run for node in box.nodes], costs=[c for box in run for c in box.costs])
            for run in runs
        ]

    def _in_other_copies(self, one: Node, other: Node) -> bool:
        """Whether the nodes are in different copies of a folded layer. Such an arrow would only point backwards."""
        paths = self._scene.costs[one].module, self._scene.costs[other].module
        for a, b, module, other_module in zip(*paths, self._lineage[one], self._lineage[other], strict=False):
            if a != b:
                return module is other_module
        return False


def _data_nodes(scene: Scene) -> set[Node]:
    """The nodes that work on the inputs' data. The others compute shapes or prepare weights, and would hide them."""
    wiring = scene.wiring
    pending = [
        node for each in wiring.definitions if not (each.producer or each.initializer) for node in each.consumers
    ]
    for cost in scene.analysis.nodes:
        returned = any(each.is_output for each in wiring.makes[cost.node])
        if cost.macs != 0 or (returned and wiring.graphs[cost.node] is scene.model.graph):
            pending.append(cost.node)
    drawn: set[Node] = set()
    while pending:
        node = pending.pop()
        if node in drawn or node not in scene.costs:
            continue
        made = wiring.makes[node]
        if node.operator not in ("Shape", "Size") or any(each.is_output for each in made):
            drawn.add(node)
            pending += (reader for each in made for reader in (*each.consumers, *each.returned_to))
    return drawn
