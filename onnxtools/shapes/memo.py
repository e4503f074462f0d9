"""Remembers what rules gave, because a large model repeats a few layers many times."""

from collections.abc import Hashable

from onnxtools.model import Node
from onnxtools.operators.facts import Fact

Facts = tuple[Fact | None, ...]

_ENTRIES = 4096
# With an activation as one operand, these give the same whatever the other holds, and each layer has its own numbers.
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})


class Memo:
    """Equal facts are made one object, so that a key can hold their identities, which are far quicker to hash."""

    def __init__(self) -> None:
        self._facts: dict[Fact, Fact] = {}
        self._outputs: dict[Hashable, tuple[Facts, Facts]] = {}

    @staticmethod
    def key(node: Node, inputs: Facts, version: int) -> Hashable:
        """None for a node that is not worth remembering."""
        if node.overload or "" in node.outputs:
            return None
        mark = _outline if node.op_type in _ARITHMETIC and any(map(_is_activation, inputs)) else id
        return node.op_type, node.domain, version, len(node.outputs), *map(mark, inputs), *node.attributes.values()

    def get(self, key: Hashable) -> Facts | None:
        entry = self._outputs.get(key)
        return entry and entry[1]

    def put(self, key: Hashable, inputs: Facts, outputs: Facts) -> Facts:
        """The outputs to use from now on. Those with a cause are not kept, since it may name this very node."""
        if any(fact and (fact.cause or fact.value_cause or fact.element) for fact in outputs):
            return outputs
        if len(self._outputs) >= _ENTRIES:
            self._outputs.clear()
        outputs = tuple([fact and self.shared(fact) for fact in outputs])
        self._outputs[key] = inputs, outputs  # Holding the inputs keeps their identities from being reused.
        return outputs

    def shared(self, fact: Fact) -> Fact:
        if len(self._facts) >= _ENTRIES:
            self._facts.clear()
        return self._facts.setdefault(fact, fact)


def _is_activation(fact: Fact | None) -> bool:
    """Floats that only a run of the model gives."""
    if fact is None or fact.dtype is None or fact.dtype.kind != "float":
        return False
    return fact.value is None and fact.value_cause is None


def _outline(fact: Fact | None) -> Hashable:
    """Known floats go by their type and shape alone."""
    if fact and fact.value and fact.dtype and fact.dtype.kind == "float":
        return fact.dtype.number, fact.shape
    return id(fact)
