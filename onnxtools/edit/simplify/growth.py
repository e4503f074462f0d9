"""Which constant nodes would make the file larger if they were folded, such as a Tile, or a Cast of float16 weights.

Nodes that pass large constants to each other form a group, which is folded whole or not at all. A group adds the values
that other nodes read of it, and frees the weights that only it reads.
"""

from collections.abc import Collection, Iterator

from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.operators.facts import UNKNOWN, is_constant
from onnxtools.rewrite.cutting import iter_in_order
from onnxtools.shapes.results import ModelShapes

_SMALL_BYTES = 64
"""About what a node takes in the file, so a value of this size costs nothing to fold."""


def costly_folds(shapes: ModelShapes, hidden: Collection[Vertex], spare_bytes: int) -> set[Vertex]:
    """The nodes to leave as they are, so that folding the others adds at most `spare_bytes`."""
    folds = _Folds(shapes, hidden)
    spare_bytes += folds.node_bytes()
    costly: set[Vertex] = set()
    for group in sorted(folds.iter_groups(), key=folds.added_bytes):
        added = folds.added_bytes(group)
        if added <= spare_bytes:
            spare_bytes -= max(added, 0)
        else:
            costly |= group
    return costly


class _Folds:
    """Groups of constant nodes that fold together, with the bytes that folding would add."""

    def __init__(self, shapes: ModelShapes, hidden: Collection[Vertex]) -> None:
        index = shapes.index
        graphs = {found.graph: found.facts for found in shapes.graph.iter_graphs()}
        facts = {wire: graphs.get(wire.scope.graph, {}).get(wire.name, UNKNOWN) for wire in index.wires if wire.scope}
        self._bytes = {wire: size for wire, fact in facts.items() if isinstance(size := fact.nbytes, int)}
        known = {wire for wire, fact in facts.items() if wire.constant or is_constant(fact)}
        self._folded: dict[Vertex, None] = {}
        for vertex in iter_in_order(index, index.main):
            if vertex not in hidden and vertex.operator != "Constant" and known.issuperset(vertex.needs):
                self._folded[vertex] = None
                known.update(filter(None, vertex.outputs))

    def node_bytes(self) -> int:
        """What the folded nodes take in the file, which is mostly names."""
        nodes = (vertex.node for vertex in self._folded)
        return sum(len(name) for node in nodes for name in (node.name, node.op_type, *node.inputs, *node.outputs))

    def iter_groups(self) -> Iterator[set[Vertex]]:
        seen: set[Vertex] = set()
        for vertex in self._folded:
            if vertex not in seen and self._gives_large(vertex):
                group = reach([vertex], self._neighbours)
                seen |= group
                yield set(filter(self._gives_large, group))

    def added_bytes(self, group: set[Vertex]) -> int:
        made = {wire for vertex in group for wire in vertex.outputs if wire}
        weights = {wire for vertex in group for wire in vertex.needs if wire.constant}
        added = sum(self._bytes.get(wire, 0) for wire in made if self._stays(wire))
        freed = sum(self._bytes.get(wire, 0) for wire in weights if not self._stays(wire))
        return added - freed

    def _stays(self, wire: Wire) -> bool:
        return bool(wire.returned_by) or any(reader not in self._folded for reader in wire.readers)

    def _is_large(self, wire: Wire | None) -> bool:
        return wire is not None and self._bytes.get(wire, 0) > _SMALL_BYTES

    def _gives_large(self, vertex: Vertex) -> bool:
        return any(map(self._is_large, vertex.outputs))

    def _neighbours(self, vertex: Vertex) -> Iterator[Vertex]:
        for wire in (*vertex.needs, *vertex.outputs):
            if wire and self._is_large(wire):
                yield from (other for other in (wire.producer, *wire.readers) if other and other in self._folded)
