"""Remembers what rules gave, because a large model repeats a few layers many times."""

from collections.abc import Hashable

from onnxtools.model import Node
from onnxtools.operators.facts import Fact

Facts = tuple[Fact | None, ...]

_ENTRIES = 4096


class Memo:
    """Equal facts are made one object, so that a key can hold their identities, which are far quicker to hash."""

    def __init__(self) -> None:
        self._facts: dict[Fact, Fact] = {}
        self._outputs: dict[Hashable, tuple[Facts, Facts]] = {}

    @staticmethod
    def key(node: Node, inputs: Facts, version: int) -> Hashable:
        present = tuple(map(bool, node.outputs))
        return node.op_type, node.domain, version, present, *map(id, inputs), *node.attributes.values()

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
