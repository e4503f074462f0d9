"""Giving each weight to one node, so that the figures of nodes and modules add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.analysis.weights import iter_weights
from onnxtools.model import Model, Node


@dataclass(frozen=True, slots=True)
class Ownership:
    by_node: list[int]
    """The parameters of each node, by position."""
    private: list[int]
    """Those of them that no other node reads."""
    unused: int
    nbytes: int | None


def assign_weights(model: Model, nodes: Sequence[Node]) -> Ownership:
    """A weight belongs to its first user, and one in a function's body to the first call."""
    positions = {node: position for position, node in enumerate(nodes)}
    positions |= _first_calls(model, nodes)
    readers = Counter(name for node in nodes for name in node.inputs)
    by_node, private, unused = [0] * len(nodes), [0] * len(nodes), 0
    nbytes: int | None = 0
    for weight in iter_weights(model):
        size = weight.nbytes
        nbytes = None if nbytes is None or size is None else nbytes + size
        user = weight.first_user or weight.constant
        if user in positions:
            by_node[positions[user]] += weight.parameters
            private[positions[user]] += weight.parameters if readers[weight.name] <= 1 else 0
        else:
            unused += weight.parameters
    return Ownership(by_node, private, unused, nbytes)


def _first_calls(model: Model, nodes: Sequence[Node]) -> dict[Node, int]:
    """For each node in a function, the position of the first node that runs it."""
    uncalled = {(each.domain, each.name, each.overload): each for each in model.functions}
    found: dict[Node, int] = {}
    for position, node in enumerate(nodes) if uncalled else ():
        pending = [node]
        while pending:
            call = pending.pop()
            if function := uncalled.pop((call.domain, call.op_type, call.overload), None):
                body = list(function.body.iter_nodes())
                found.update(dict.fromkeys(body, position))
                pending += body
    return found
