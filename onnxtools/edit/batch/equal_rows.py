"""Whether a value that doesn't depend on the batch is the same for each of the old rows."""

from collections import Counter
from functools import cached_property

from onnxtools.model import Node, Tensor
from onnxtools.operators.facts import Element, Fact
from onnxtools.shapes.results import ModelShapes, NodeShapes

BROADCASTING = frozenset(
    """Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift PRelu Where
    Equal Less LessOrEqual Greater GreaterOrEqual MatMul""".split()  # noqa: SIM905
)
_ELEMENTWISE = BROADCASTING - {"MatMul"} | {"Identity", "Cast", "Not", "Neg", "Abs", "Sqrt", "Sin", "Cos", "Exp"}
_TARGET_SLOT = {"Expand": 1, "ConstantOfShape": 0}
_LARGEST_READ = 1 << 24
_LONGEST_TRACE = 256


class EqualRows:
    """Answers from the shapes at the old batch. Axes count from the end, as broadcasting does."""

    def __init__(self, baseline: ModelShapes) -> None:
        self._baseline = baseline

    @cached_property
    def _producers(self) -> dict[str, NodeShapes]:
        """Without the names that sibling subgraphs both define."""
        made = [
            (name, each)
            for graph in self._baseline.graph.iter_graphs()
            for each in graph.nodes
            for name in each.node.outputs
        ]
        counts = Counter(name for name, _ in made)
        return {name: each for name, each in made if counts[name] == 1}

    @cached_property
    def _uses(self) -> Counter[str]:
        graphs = list(self._baseline.model.graph.iter_graphs())
        uses = Counter(name for graph in graphs for node in graph.nodes for name in node.inputs)
        return uses + Counter(value.name for graph in graphs for value in graph.outputs)

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        tensors = {each.name: each for graph in self._baseline.model.graph.iter_graphs() for each in graph.initializers}
        values = {
            name: each.node.get("value") for name, each in self._producers.items() if each.node.operator == "Constant"
        }
        return tensors | {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def sole_target(self, name: str, axis: int) -> tuple[Node, int, tuple[Element, ...]] | None:
        """The node, slot and values of a target shape that alone sets this axis, if nothing else reads its result."""
        producer = self._producers.get(name)
        slot = _TARGET_SLOT.get(producer.node.operator) if producer else None
        if producer is None or slot is None or slot >= len(producer.inputs) or self._uses[name] != 1:
            return None
        target = producer.inputs[slot]
        if not target or not target.value or len(target.value) < -axis or not isinstance(target.value[axis], int):
            return None
        return (producer.node, slot, target.value) if slot == 0 or _broadcasts(producer.inputs[0], axis) else None

    def along(self, name: str, axis: int, batch: int) -> bool:
        pending = [name]
        for _ in range(_LONGEST_TRACE):
            if not pending:
                return True
            name = pending.pop()
            if name in self._tensors:
                if not _repeats(self._tensors[name], axis, batch):
                    return False
                continue
            producer = self._producers.get(name)
            if producer is None or producer.node.operator not in _ELEMENTWISE | _TARGET_SLOT.keys():
                return False
            operands = list(zip(producer.node.inputs, producer.inputs, strict=False))
            data = operands[: _TARGET_SLOT.get(producer.node.operator)]
            pending += (operand for operand, fact in data if not _broadcasts(fact, axis))
        return False


def _broadcasts(fact: Fact | None, axis: int) -> bool:
    return fact is not None and fact.shape is not None and (len(fact.shape) < -axis or fact.shape[axis] == 1)


def _repeats(tensor: Tensor, axis: int, batch: int) -> bool:
    if not 0 < tensor.size <= _LARGEST_READ or len(tensor.shape) < -axis or tensor.shape[axis] % batch:
        return False
    rows = tensor.numpy().swapaxes(0, axis).reshape(batch, -1)
    return bool((rows == rows[0]).all())
