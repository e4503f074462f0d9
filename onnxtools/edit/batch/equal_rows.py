"""Whether a value that doesn't depend on the batch is the same for each of the old rows."""

from collections import Counter
from functools import cached_property

from onnxtools.graph.links import Wire
from onnxtools.model import Graph, Node, Tensor
from onnxtools.operators.facts import Element, Fact
from onnxtools.shapes.results import ModelShapes, NodeShapes

BROADCASTING = frozenset(
    """Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift PRelu Where
    Equal Less LessOrEqual Greater GreaterOrEqual MatMul""".split()  # noqa: SIM905
)
_ELEMENTWISE = BROADCASTING - {"MatMul"} | {"Identity", "Cast", "Not", "Neg", "Abs", "Sqrt", "Sin", "Cos", "Exp"}
_TARGET_SLOT = {"Expand": 1, "ConstantOfShape": 0}
_FOLLOWED = _ELEMENTWISE | _TARGET_SLOT.keys()
_LARGEST_READ = 1 << 24
_LONGEST_TRACE = 256


class EqualRows:
    """Answers from the shapes at the old batch. Axes count from the end, as broadcasting does."""

    def __init__(self, baseline: ModelShapes) -> None:
        self._baseline = baseline

    @cached_property
    def _shapes(self) -> dict[Node, NodeShapes]:
        """Without the nodes of a function that is called twice, maybe with different shapes."""
        walks = list(self._baseline.graph.iter_graphs())
        counts = Counter(walk.graph for walk in walks)
        shapes: dict[Node, NodeShapes] = {}
        for walk in walks:
            if counts[walk.graph] == 1:
                shapes.update(zip(self._baseline.index.order(walk.graph), walk.nodes, strict=True))
        return shapes

    def find(self, graph: Graph, name: str) -> Wire | None:
        return self._baseline.index.scopes[graph].find(name)

    def sole_target(self, wire: Wire, axis: int) -> tuple[Node, int, tuple[Element, ...]] | None:
        """The node, slot and values of a target shape that alone sets this axis, if nothing else reads its result."""
        producer = self._shapes.get(wire.producer.node) if wire.producer else None
        slot = _TARGET_SLOT.get(producer.node.operator) if producer else None
        if producer is None or slot is None or slot >= len(producer.inputs) or len(wire.uses) != 1 or wire.returned_by:
            return None
        target = producer.inputs[slot]
        if not target or not target.value or len(target.value) < -axis or not isinstance(target.value[axis], int):
            return None
        return (producer.node, slot, target.value) if slot == 0 or _broadcasts(producer.inputs[0], axis) else None

    def along(self, start: Wire, axis: int, batch: int) -> bool:
        pending: list[Wire | None] = [start]
        for _ in range(_LONGEST_TRACE):
            if not pending:
                return True
            wire = pending.pop()
            if wire and wire.constant:
                if not _repeats(wire.constant, axis, batch):
                    return False
                continue
            producer = wire.producer if wire else None
            if producer is None or producer.operator not in _FOLLOWED or producer.node not in self._shapes:
                return False
            operands = list(zip(producer.inputs, self._shapes[producer.node].inputs, strict=True))
            data = operands[: _TARGET_SLOT.get(producer.operator)]
            pending += (operand for operand, fact in data if not _broadcasts(fact, axis))
        return False


def _broadcasts(fact: Fact | None, axis: int) -> bool:
    return fact is not None and fact.shape is not None and (len(fact.shape) < -axis or fact.shape[axis] == 1)


def _repeats(tensor: Tensor, axis: int, batch: int) -> bool:
    if not 0 < tensor.size <= _LARGEST_READ or len(tensor.shape) < -axis or tensor.shape[axis] % batch:
        return False
    rows = tensor.numpy().swapaxes(0, axis).reshape(batch, -1)
    return bool((rows == rows[0]).all())
