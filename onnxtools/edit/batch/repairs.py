"""Finding the operands that hold the old batch, during one shape pass at the probe batch.

Each node is visited with the facts of its operands. Its rule notes the fixes that they need, and hands the pass the
operands as they will be after them, so that one pass follows the batch through the repaired model.
"""

from collections.abc import Callable

from onnxtools.edit.batch import broadcasting, concat_split, indices, reshapes
from onnxtools.edit.batch.axis_ops import computes_across_rows
from onnxtools.edit.batch.fixes import Fix, NodeInput, Rescale
from onnxtools.edit.batch.layout import holds_batch, position_of
from onnxtools.edit.batch.provenance import Numbering
from onnxtools.edit.batch.visit import INDEX_SLOT, Pass, Visit
from onnxtools.graph.index import graph_index
from onnxtools.inputs.batch_axes import RECURRENT
from onnxtools.model import Graph, Model, Node
from onnxtools.operators.catalog import has_trait, operators_with
from onnxtools.operators.facts import Fact
from onnxtools.operators.registry import Trait

# Operators that are told their whole output shape, and keep the axes of their first input.
_OUTPUT_SHAPE_SLOT = {"Resize": 3, "MaxUnpool": 2, "AffineGrid": 1}
_SEARCHES_EVERY_AXIS = frozenset({"NonZero", "NonMaxSuppression", "Unique"})
_SEARCH_AXIS = {"TopK": -1, "ArgMax": 0, "ArgMin": 0}


class RepairFinder:
    """The shape pass's `rewrite`."""

    def __init__(self, model: Model, shared: Pass) -> None:
        self._scopes, self._opset = graph_index(model).scopes, model.opsets.get("", 1)
        self._shared = shared
        self.visits: dict[Node, Visit] = {}
        """Of the nodes that the batch reaches. In a loop's body, which is walked until it settles, the last."""

    @property
    def fixes(self) -> dict[NodeInput, list[Fix]]:
        fixes: dict[NodeInput, list[Fix]] = {}
        for visit in self.visits.values():
            for operand, fix in visit.fixes:
                fixes.setdefault(operand, []).append(fix)
        return fixes

    def __call__(self, graph: Graph, node: Node, facts: tuple[Fact | None, ...]) -> tuple[Fact | None, ...]:
        self.visits.pop(node, None)
        if node.operator == "Constant" or has_trait(node, Trait.READS_SHAPE):
            return facts
        scope, provenance = self._scopes[graph], self._shared.provenance
        visit = Visit(self._shared, scope, node, facts)
        if node.operator in ("Loop", "Scan"):
            captured = [wire for inner in node.iter_subgraphs() for wire in self._scopes[inner].captures.values()]
            broadcasting.loop(visit, bool(visit.places) or any(provenance.mark(wire).reached for wire in captured))
        elif (rule := _RULES.get(node.operator)) and len(facts) >= _LEAST_INPUTS.get(node.operator, 0):
            rule(visit)
        if computes_across_rows(visit, self._opset):
            visit.doubt = "it computes across the rows"
        mark = visit.mark(_numbering(visit))
        provenance.leave(map(scope.find, filter(None, node.outputs)), mark)
        if mark.reached or visit.uneven:
            self.visits[node] = visit
        return tuple(visit.inputs)


def _numbering(visit: Visit) -> Numbering:
    """Whether the node's outputs hold the numbers of rows."""
    operator, place = visit.node.operator, visit.places.get(0)
    if operator in ("Range", "Loop"):
        limits = visit.inputs[: 3 if operator == "Range" else 1]
        if any(fact and holds_batch(fact.scalar) for fact in limits):
            return Numbering.COUNTED
    if operator in _SEARCHES_EVERY_AXIS and (place or any(mark.reached for mark in visit.marks)):
        return Numbering.FOUND
    if place and operator in _SEARCH_AXIS and visit.axis(_SEARCH_AXIS[operator], len(visit.shape(0))) == place.axis:
        return Numbering.FOUND
    if operator == "CumSum" and visit.doubt:
        return Numbering.FOUND
    if has_trait(visit.node, Trait.COMPARES) or operator == "OneHot":
        return Numbering.NONE
    sources = (mark for slot, mark in enumerate(visit.marks) if slot != INDEX_SLOT.get(operator))
    return max((mark.numbering for mark in sources), default=Numbering.NONE)


def _expand(visit: Visit) -> None:
    place, target = visit.places.get(0), visit.values(1)
    if place is None:
        broadcasting.expand_constant(visit)
        return
    index = len(target) - len(visit.shape(0)) + place.axis
    if index >= 0 and target[index] == place.length(visit.batch) != 1 and visit.shared.repairing:
        visit.rescale(1, Rescale(target, index))


def _output_shape(visit: Visit) -> None:
    place, slot = visit.places.get(0), _OUTPUT_SHAPE_SLOT[visit.node.operator]
    if place is None or not visit.shared.repairing:
        return
    target = visit.values(slot)
    index = position_of(place.axis, visit.node.get("axes"), len(visit.shape(0)))
    if index is not None and target[index : index + 1] == (place.length(visit.batch),):
        visit.rescale(slot, Rescale(target, index))


def _squeeze(visit: Visit) -> None:
    """Of two neighbouring axes of 1, an exporter may remove either."""
    place, rank = visit.places.get(0), len(visit.shape(0))
    axes = visit.node.get("axes") or visit.values(1)
    if place and isinstance(axes, tuple) and position_of(place.axis, axes, rank) is not None:
        for axis in range(rank):
            if position_of(axis, axes, rank) is None and visit.swap(0, axis):
                return


_RULES: dict[str, Callable[[Visit], None]] = {
    **dict.fromkeys(operators_with(Trait.BROADCASTS), broadcasting.broadcast),
    **dict.fromkeys(RECURRENT, broadcasting.recurrent),
    **dict.fromkeys(broadcasting.BATCH_FIRST, broadcasting.batch_first),
    **dict.fromkeys(_OUTPUT_SHAPE_SLOT, _output_shape),
    **dict.fromkeys(("GatherElements", "Scatter", "ScatterElements"), indices.by_elements),
    "Concat": broadcasting.concat,
    "Einsum": broadcasting.einsum,
    "Expand": _expand,
    "Flatten": reshapes.flatten,
    "Gather": indices.gather,
    "GatherND": indices.gather_nd,
    "Gemm": broadcasting.gemm,
    "MatMul": broadcasting.matmul,
    "MatMulInteger": broadcasting.matmul,
    "Reshape": reshapes.reshape,
    "RoiAlign": indices.roi_align,
    "RotaryEmbedding": broadcasting.rotary_embedding,
    "ScatterND": indices.scatter_nd,
    "Slice": concat_split.slice_,
    "Split": concat_split.split,
    "Squeeze": _squeeze,
    "Tile": concat_split.tile,
}
_LEAST_INPUTS = {operator: slot + 1 for operator, slot in INDEX_SLOT.items()}
