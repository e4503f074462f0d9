"""A picture of a whole model: its modules, opened as far as the picture stays readable, with repeated layers folded."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from onnxtools.analysis.costs.module_names import ModulePath
from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import ModuleCost
from onnxtools.analysis.inspecting.pictures import Box, Picture, Scene, data_sources
from onnxtools.graph.links import Wire
from onnxtools.model import Node, Value

MAX_BOXES = 120
_READABLE_BOXES = 40
_LOOSE_NODES, _LOOSE_ENDS = 16, 6
_TABLE_SIZE = 1000
_WORTH_OPENING = 0.02


def outline(scene: Scene) -> Picture:
    return _Outline(scene).picture()


class _Outline:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._analysis = scene, scene.analysis
        self._drawn = _data_nodes(scene)
        in_order = (cost.node for cost in self._analysis.nodes if cost.node in self._drawn)
        self._ranks = {node: rank for rank, node in enumerate(in_order)}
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
        picture = self._scene.blank_picture()
        picture.boxes = self._open_modules()
        if len(picture.boxes) > MAX_BOXES:
            picture.boxes = self._merge_runs(picture.boxes)
        boxes = {node: box for box in picture.boxes for node in box.nodes}
        index = self._scene.index
        inputs = self._end_boxes(picture, "input", index.main.inputs)
        outputs = self._end_boxes(picture, "output", [wire for wire in index.main.wires if wire.is_output])

        def connect(wire: Wire, target: Box, reader: Node | None) -> None:
            # The input of a subgraph comes from the node that holds it.
            producer = wire.producer or (wire.scope and wire.scope.owner)
            source = boxes.get(producer.node) if producer else inputs.get(wire)
            if source and not (producer and reader and self._in_other_copies(producer.node, reader)):
                picture.connect(source, target, self._scene.value(wire))

        for node, box in boxes.items():
            for wire in data_sources(index.vertex(node)):
                connect(wire, box, node)
        for wire, box in outputs.items():
            connect(wire, box, None)
        _merge_twins(picture)
        return picture

    def _end_boxes(self, picture: Picture, kind: Literal["input", "output"], ends: list[Wire]) -> dict[Wire, Box]:
        """Those that differ only in a number, such as each layer's cache, share a box."""
        families: dict[Value, list[Wire]] = {}
        for end in ends:
            value = self._scene.value(end)
            name = re.sub(r"\d+", "*", value.name) if len(ends) > _LOOSE_ENDS else value.name
            families.setdefault(Value(name, value.type), []).append(end)
        if len(families) > MAX_BOXES:
            families = {Value(f"{kind}s", None): ends}
        boxes: dict[Wire, Box] = {}
        for value, family in families.items():
            box = Box(kind, value=value if len(family) > 1 else self._scene.value(family[0]), repeats=len(family))
            boxes.update(dict.fromkeys(family, picture.add(box)))
        return boxes

    def _open_modules(self) -> list[Box]:
        boxes = list(self._boxes(self._analysis.modules, ()))
        closed: set[Box] = set()
        while candidates := [box for box in boxes if box not in closed and self._weight(box) >= _WORTH_OPENING]:
            box = max(candidates, key=self._weight)
            assert box.module is not None
            parts = list(self._boxes(box.module.children, (*box.inside, box.module)))
            limit = MAX_BOXES if len(boxes) == 1 else _READABLE_BOXES
            trivial = len(boxes) > 1 and len(parts) <= 2 and not any(map(self._weight, parts))
            if trivial or (len(parts) > 1 and len(boxes) + len(parts) - 1 > limit):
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
        share = 0 if self._scene.coverage == "unbound" else box.module.share or 0
        return max(share, box.module.parameters / max(totals.parameters, 1))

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
        return list(boxes.values()) if len(boxes) <= _LOOSE_NODES else self._merge_free_nodes(list(boxes.values()))

    def _merge_free_nodes(self, boxes: list[Box]) -> list[Box]:
        """Nodes without MACs that run one straight after another become one box."""
        runs: list[list[Box]] = []
        expected = None
        for box in boxes:
            rank, free = self._ranks[box.nodes[0]], all(cost.macs == 0 for cost in box.costs)
            if not free or rank != expected:
                runs.append([])
            runs[-1].append(box)
            expected = rank + 1 if free else None
        return [_group(run, run[0].inside) for run in runs]

    def _merge_runs(self, boxes: list[Box]) -> list[Box]:
        ordered = sorted(boxes, key=lambda box: self._ranks[box.nodes[-1]])
        length = math.ceil(len(ordered) / _READABLE_BOXES)
        return [_group(ordered[start : start + length], ()) for start in range(0, len(ordered), length)]

    def _in_other_copies(self, one: Node, other: Node) -> bool:
        """Whether the nodes are in different copies of a folded layer. Such an arrow would only point backwards."""
        paths = self._scene.costs[one].module, self._scene.costs[other].module
        for a, b, module, other_module in zip(*paths, self._lineage[one], self._lineage[other], strict=False):
            if a != b:
                return module is other_module
        return False


def _group(run: list[Box], inside: tuple[ModuleCost, ...]) -> Box:
    if len(run) == 1:
        return run[0]
    nodes = [node for box in run for node in box.nodes]
    costs = [cost for box in run for cost in box.costs]
    return Box("group", nodes, costs=costs, inside=inside)


def _merge_twins(picture: Picture) -> None:
    """A loop over several lists of layers leaves a copy of its own nodes, such as a residual Add, for each turn."""
    links: dict[Box, set[tuple[str, Box]]] = {box: set() for box in picture.boxes}
    for source, target in picture.arrows:
        links[source].add(("to", target))
        links[target].add(("from", source))
    firsts: dict[object, Box] = {}
    twins: set[Box] = set()
    for box, around in links.items():
        if box.kind == "node" and any(other.module and other.module.repeats > 1 for _, other in around):
            first = firsts.setdefault((box.nodes[0].operator, frozenset(around), *map(id, box.inside)), box)
            if first is not box:
                twins.add(box)
                first.costs += box.costs
                first.repeats += 1
    picture.boxes = [box for box in picture.boxes if box not in twins]
    picture.arrows = {ends: values for ends, values in picture.arrows.items() if twins.isdisjoint(ends)}


def _data_nodes(scene: Scene) -> set[Node]:
    """The nodes that work on the inputs' data. The others compute shapes or prepare weights, and would hide them."""
    index = scene.index
    pending = [reader for scope in index.scopes.values() for wire in scope.inputs for reader in wire.readers]
    pending += (wire.producer for wire in index.main.outputs if wire.producer)
    for cost in scene.analysis.nodes:
        embeds = cost.node.op_type.startswith("Gather") and cost.parameters > _TABLE_SIZE
        if cost.macs != 0 or embeds:
            pending.append(index.vertex(cost.node))
    drawn: set[Node] = set()
    while pending:
        vertex = pending.pop()
        if vertex.node in drawn or vertex.node not in scene.costs:
            continue
        if vertex.operator not in ("Shape", "Size") or any(wire and wire.is_output for wire in vertex.outputs):
            drawn.add(vertex.node)
            pending += vertex.consumers
    return drawn
