"""Giving each weight to one node, so that the figures of nodes and modules add up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxtools.analysis.summary import add_sizes
from onnxtools.analysis.weights import Weight, find_weights, iter_reads
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.model import Function, Model, Node


@dataclass(frozen=True, slots=True)
class WeightOwners:
    by_node: list[int]
    """The parameters of each node, by position."""
    private: list[int]
    """Those of them that no other node reads."""
    unused: int
    nbytes: int | None


def assign_weights(model: Model, nodes: Sequence[Node]) -> WeightOwners:
    """A weight belongs to its first user, and one in a function's body to the first call."""
    positions = {node: position for position, node in enumerate(nodes)}
    if model.functions:
        positions |= _first_calls(graph_index(model), nodes)
    weights = find_weights(model)
    first_users: dict[Weight, Node] = {}
    direct_reads = dict.fromkeys(weights.values(), 0)
    for node, slot, weight in iter_reads(model, weights):
        first_users.setdefault(weight, node)
        direct_reads[weight] += node.inputs[slot] == weight.name
    by_node, private, unused = [0] * len(nodes), [0] * len(nodes), 0
    for holder, weight in weights.items():
        user = first_users.get(weight, holder)
        if not isinstance(user, Node) or user not in positions:
            unused += weight.parameters
            continue
        by_node[positions[user]] += weight.parameters
        if direct_reads[weight] <= 1:
            private[positions[user]] += weight.parameters
    return WeightOwners(by_node, private, unused, add_sizes(*(weight.tensor.nbytes for weight in weights.values())))


def _first_calls(index: GraphIndex, nodes: Sequence[Node]) -> dict[Node, int]:
    """For each node in a function, the position of the first node that runs it."""
    called: set[Function] = set()
    found: dict[Node, int] = {}
    for position, node in enumerate(nodes):
        pending = [index.callee(node)]
        for function in pending:
            if function and function not in called:
                called.add(function)
                found.update(dict.fromkeys(function.body.iter_nodes(), position))
                pending += index.callees(function.body)
    return found
