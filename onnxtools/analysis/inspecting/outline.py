"""Pictures by module: of a whole model, of one module, or of a run of nodes that another picture shows as one box.

Modules are opened, the costliest first, as far as the picture stays readable. Repeated layers are drawn once. What is
still too much for one picture is merged into runs, so the work for Graphviz is bounded whatever the graph's size.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from onnxtools.analysis.costs.module_names import ModulePath
from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import Cost, ModuleCost, NodeCost
from onnxtools.analysis.inspecting.pictures import Box, Picture, Scene, data_sources
from onnxtools.graph.links import Wire
from onnxtools.model import Node, Value

MAX_BOXES, MAX_ARROWS = 120, 240
_READABLE_BOXES = 40
_LOOSE_NODES, _LOOSE_ENDS, _MOST_STUBS = 16, 6, 12
_TABLE_SIZE = 1000
_WORTH_OPENING = 0.02

Lineage = tuple[ModuleCost, ...]
"""A module after those that it is in."""
_Crossings = list[tuple[Wire, Box]]
"""Values that cross a picture's edge, each with the box that reads or makes it."""


class Outliner:
    """Makes the pictures of one scene."""

    def __init__(self, scene: Scene, *, boxes: int = _READABLE_BOXES, only: Collection[Node] | None = None) -> None:
        """Modules are opened up to about `boxes` boxes. With `only`, the other nodes are neither drawn nor counted."""
        self._scene, self._analysis = scene, scene.analysis
        self._readable, self._only = boxes, only
        self._data = _data_nodes(scene)
        self._ranks = _ranks(self._analysis.nodes, self._data)
        self._costs: dict[int, list[NodeCost]] = {}
        """The nodes in each module, by the module's id: hashing a module would walk its whole tree."""
        self._lineage: dict[Node, Lineage] = {}
        self._index(self._analysis.modules, ())

    def _index(self, modules: Sequence[ModuleCost], above: Lineage) -> None:
        for module in modules:
            lineage = (*above, module)
            self._index(module.children, lineage)
            costs = [self._analysis.nodes[at] for at in module.node_indices]
            if self._only is not None:
                costs = [cost for cost in costs if cost.node in self._only]
            self._lineage.update((cost.node, lineage) for cost in costs)
            for child in module.children:
                costs += self._costs[id(child)]
            self._costs[id(module)] = costs

    def whole(self) -> Picture:
        """Of the model, or of the innermost module that has all the nodes of `only`."""
        lineage: Lineage = ()
        modules = self._analysis.modules
        while self._only is not None:
            filled = [module for module in modules if self._costs[id(module)]]
            if len(filled) != 1:
                break
            lineage += (filled[0],)
            modules = filled[0].children
        return self.module(lineage)

    def module(self, lineage: Lineage) -> Picture:
        """The empty lineage is the model's."""
        top = lineage[-1] if lineage else None
        modules = top.children if top else self._analysis.modules
        if top is None:
            costs = [cost for module in modules for cost in self._costs[id(module)]]
        else:
            costs = self._costs[id(top)]
        working = {cost.node for cost in costs if cost.node.op_type != "Constant" or cost.node in self._data}
        # A module that only computes shapes is shown as it is.
        drawn = working & self._data or working
        if top is None or top.children:
            boxes = self._open_modules(modules, top or self._analysis.totals, drawn)
        else:
            boxes = self._node_boxes([cost.node for cost in costs if cost.node in drawn], (), _READABLE_BOXES)
        picture = self._wired(boxes, lineage, is_whole=top is None and self._only is None)
        picture.left_out = len(working) - len(drawn)
        return picture

    def in_order(self, boxes: Sequence[Box]) -> list[Box]:
        """As they finish in a run. Those of values come first."""
        first_copy = {box: self._first_copy(box) for box in boxes}
        return sorted(boxes, key=lambda box: max(map(self._ranks.__getitem__, first_copy[box]), default=-1))

    def _first_copy(self, box: Box) -> list[Node]:
        """In folded layers, the nodes of the layer that runs first."""
        if not box.nodes:
            return []
        first = min(box.nodes, key=self._ranks.__getitem__)
        return [node for node in box.nodes if not self._in_other_copies(first, node)]

    def group(self, box: Box, lineage: Lineage) -> Picture:
        """Of the boxes that were merged into `box`, which is in the picture of `lineage` or of one of its groups."""
        parts = [inner for part in box.parts for inner in part.parts or [part]]
        if len(parts) > _READABLE_BOXES:
            parts = box.parts
        return self._wired([part.unframed() for part in parts], lineage + box.inside, is_whole=False)

    def _wired(self, parts: list[Box], lineage: Lineage, *, is_whole: bool) -> Picture:
        picture = self._scene.blank_picture()
        picture.is_in_module = any(module.name != OTHER for module in lineage)
        picture.boxes = self._merge_runs(parts) if len(parts) > MAX_BOXES else parts
        boxes = {node: box for box in picture.boxes for node in box.nodes}
        copies = self._copies(boxes, lineage)
        picture.copies = len(copies)
        # In folded layers, the fullest copy stands for all at the picture's edge.
        copy = max(copies, key=len, default={})
        arriving: _Crossings = []
        for node, box in boxes.items():
            for wire in data_sources(self._scene.index.vertex(node)):
                # The input of a subgraph comes from the node that holds it.
                producer = wire.producer or (wire.scope and wire.scope.owner)
                if producer and producer.node in boxes and (producer.node in copy) == (node in copy):
                    if not self._in_other_copies(producer.node, node):
                        picture.connect(boxes[producer.node], box, self._scene.value(wire))
                elif node in copy and (not producer or producer.node in self._data):
                    arriving.append((wire, box))
        leaving = [(wire, boxes[node]) for node in copy for wire in self._iter_leaving(node, copy)]
        self._connect_ends(picture, arriving, leaving, copy, is_whole=is_whole)
        _merge_twins(picture)
        if len(picture.arrows) > MAX_ARROWS:
            self._drop_long_arrows(picture)
        return picture

    def _connect_ends(
        self, picture: Picture, arriving: _Crossings, leaving: _Crossings, within: Collection[Node], *, is_whole: bool
    ) -> None:
        """Add boxes and arrows for the values that cross the picture's edge. A whole model shows all of its own."""
        main = self._scene.root
        first = main.inputs if is_whole else []
        last = [wire for wire in main.wires if wire.is_output] if is_whole else []
        sources = self._end_boxes(picture, "input", first + [wire for wire, _ in arriving], within)
        targets = self._end_boxes(picture, "output", last + [wire for wire, _ in leaving], within)
        for wire, box in arriving:
            picture.connect(sources[wire], box, self._scene.value(wire))
        for wire, box in leaving:
            picture.connect(box, targets[wire], self._scene.value(wire))
        for wire in first:
            if wire in targets:
                picture.connect(sources[wire], targets[wire], self._scene.value(wire))

    def _drop_long_arrows(self, picture: Picture) -> None:
        """Graphviz takes minutes to route those of a dense graph, and nobody could follow them."""

        def length(ends: tuple[Box, Box]) -> int:
            source, target = ends
            if not (source.nodes and target.nodes):
                return 0
            return abs(self._ranks[target.nodes[0]] - self._ranks[source.nodes[0]])

        dropped = sorted(picture.arrows, key=length)[MAX_ARROWS:]
        for ends in dropped:
            del picture.arrows[ends]
        picture.dropped_arrows = len(dropped)

    def _copies(self, nodes: Collection[Node], lineage: Lineage) -> list[dict[Node, None]]:
        depth = sum(module.name != OTHER for module in lineage)
        copies: dict[ModulePath, dict[Node, None]] = {}
        for node in nodes:
            copies.setdefault(self._scene.costs[node].module[:depth], {})[node] = None
        return list(copies.values())

    def _iter_leaving(self, node: Node, within: Collection[Node]) -> Iterator[Wire]:
        for wire in filter(None, self._scene.index.vertex(node).outputs):
            readers = [reader.node for reader in wire.consumers if reader.node not in within]
            if node in self._data:
                readers = [reader for reader in readers if reader in self._data]
            if readers or _is_model_end(wire, "output"):
                yield wire

    def _end_boxes(
        self, picture: Picture, kind: Literal["input", "output"], ends: list[Wire], within: Collection[Node]
    ) -> dict[Wire, Box]:
        """Those that differ only in a number, such as each layer's cache, share a box."""
        own = [wire for wire in dict.fromkeys(ends) if _is_model_end(wire, kind)]
        stubs = [wire for wire in dict.fromkeys(ends) if not _is_model_end(wire, kind)]
        boxes: dict[Wire, Box] = {}
        for value, family in self._families(own, MAX_BOXES, f"{kind}s").items():
            box = Box(kind, value=value, repeats=len(family), wires=family)
            boxes.update(dict.fromkeys(family, picture.add(box)))
        for value, family in self._families(stubs, _MOST_STUBS, "values").items():
            beyond = self._beyond(family[0], kind, within)
            box = Box("stub", value=value, repeats=len(family), wires=family, beyond=beyond)
            boxes.update(dict.fromkeys(family, picture.add(box)))
        return boxes

    def _beyond(self, wire: Wire, kind: str, within: Collection[Node]) -> Node | None:
        """The node at the other end of a value that enters or leaves the picture. It may be in the next layer."""
        if kind == "input":
            source = wire.producer or (wire.scope and wire.scope.owner)
            return source.node if source else None
        outside = [reader.node for reader in wire.consumers if reader.node not in within]
        return min(outside, key=lambda node: node not in self._data, default=None)

    def _families(self, ends: list[Wire], most: int, name_of_all: str) -> dict[Value, list[Wire]]:
        families: dict[Value, list[Wire]] = {}
        for end in ends:
            value = self._scene.value(end)
            name = re.sub(r"\d+", "*", value.name) if len(ends) > _LOOSE_ENDS else value.name
            families.setdefault(Value(name, value.type), []).append(end)
        if len(families) > most:
            return {Value(name_of_all, None): ends}
        return {value if len(wires) > 1 else self._scene.value(wires[0]): wires for value, wires in families.items()}

    def _open_modules(self, modules: Sequence[ModuleCost], whole: Cost, drawn: set[Node]) -> list[Box]:
        def weight(box: Box) -> float:
            return self._weight(box, whole)

        loose = _LOOSE_NODES
        if not any(self._scene.costs[node].module for node in drawn):
            loose = _READABLE_BOXES
        elif whole is self._analysis.totals:
            # The nodes around a model's modules, such as those that make a mask, are seldom what a reader looks for.
            loose = _LOOSE_NODES * self._readable // _READABLE_BOXES
        boxes = list(self._boxes(modules, (), drawn, loose))
        closed: set[Box] = set()
        while candidates := [box for box in boxes if box not in closed and weight(box) >= _WORTH_OPENING]:
            box = max(candidates, key=weight)
            assert box.module is not None
            parts = list(self._boxes(box.module.children, (*box.inside, box.module), drawn, _LOOSE_NODES))
            limit = MAX_BOXES if len(boxes) == 1 else self._readable
            trivial = len(boxes) > 1 and len(parts) <= 2 and not any(map(weight, parts))
            if trivial or (len(parts) > 1 and len(boxes) + len(parts) - 1 > limit):
                closed.add(box)
            else:
                at = boxes.index(box)
                boxes[at : at + 1] = parts
        return boxes

    def _weight(self, box: Box, whole: Cost) -> float:
        if box.module is None or not box.module.children:
            return 0
        share = (box.module.share or 0) / whole.share if whole.share else 0
        # Where all MACs are counted they say what matters, and an embedding table needn't be opened.
        if whole.macs_at_least is None and whole.share:
            return share
        if self._scene.coverage == "unbound":
            share = 0
        return max(share, box.module.parameters / max(whole.parameters, 1))

    def _boxes(self, modules: Sequence[ModuleCost], inside: Lineage, drawn: set[Node], loose: int) -> Iterator[Box]:
        for module in modules:
            costs = self._costs[id(module)]
            nodes = [cost.node for cost in costs if cost.node in drawn]
            if module.name == OTHER:
                yield from self._node_boxes(nodes, inside, loose)
            elif nodes:
                yield Box("module", nodes, module=module, costs=list(costs), inside=inside)

    def _node_boxes(self, nodes: list[Node], inside: Lineage, loose: int) -> list[Box]:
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
        return list(boxes.values()) if len(boxes) <= loose else self._merge_free_nodes(list(boxes.values()))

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


def _ranks(costs: Sequence[NodeCost], data: set[Node]) -> dict[Node, int]:
    """Places in the order of execution, in which the nodes that work on data follow each other without a gap."""
    ranks = {}
    for rank, cost in enumerate(sorted(costs, key=lambda cost: cost.node not in data)):
        ranks[cost.node] = rank
    return ranks


def _is_model_end(wire: Wire, kind: str) -> bool:
    if kind == "output":
        return wire.is_output and wire.scope is not None and wire.scope.owner is None
    return wire.producer is None and not (wire.scope and wire.scope.owner)


def _group(run: list[Box], inside: Lineage) -> Box:
    if len(run) == 1:
        return run[0]
    nodes = [node for box in run for node in box.nodes]
    costs = [cost for box in run for cost in box.costs]
    return Box("group", nodes, costs=costs, inside=inside, parts=run)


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
                first.costs = first.costs + box.costs
                first.repeats += 1
    picture.boxes = [box for box in picture.boxes if box not in twins]
    picture.arrows = {ends: values for ends, values in picture.arrows.items() if twins.isdisjoint(ends)}


def _data_nodes(scene: Scene) -> set[Node]:
    """The nodes that work on the inputs' data. The others compute shapes or prepare weights, and would hide them."""
    index = scene.index
    scopes = [index.scopes[graph] for graph in scene.root.graph.iter_graphs()]
    pending = [reader for scope in scopes for wire in scope.inputs for reader in wire.readers]
    pending += (wire.producer for wire in scene.root.outputs if wire.producer)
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
