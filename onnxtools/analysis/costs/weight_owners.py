"""Giving each weight to one node, so that the figures of nodes and modules add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxtools.analysis.summary import add_sizes
from onnxtools.analysis.weights import Weight, find_weights, iter_reads
from onnxtools.graph.constants import Holder
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.model import Function, Model, Node
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait


@dataclass(frozen=True, slots=True)
class WeightOwners:
    """The parameters that are counted for each node."""

    by_node: list[int]
    """By position."""
    private: list[int]
    """Those of them that no other node reads."""
    unused: int = 0
    nbytes: int | None = None
    shared: Mapping[tuple[int, int], int] = field(default_factory=dict)
    """By the positions of a reader and an owner: the parameters that the first reads and the second counts."""


def assign_weights(model: Model, nodes: Sequence[Node]) -> WeightOwners:
    """A weight belongs to its first user, and one in a function's body to the first call."""
    positions = {node: position for position, node in enumerate(nodes)}
    if model.functions:
        positions |= _first_calls(graph_index(model), nodes)
    weights = find_weights(model)
    users, direct_reads = _users(model, weights)
    by_node, private, unused = [0] * len(nodes), [0] * len(nodes), 0
    shared: Counter[tuple[int, int]] = Counter()
    for holder, weight in weights.items():
        owner, *others = users.get(weight) or (holder,)
        if not isinstance(owner, Node) or owner not in positions:
            unused += weight.parameters
            continue
        by_node[positions[owner]] += weight.parameters
        if direct_reads[weight] <= 1:
            private[positions[owner]] += weight.parameters
        for other in others:
            if other in positions:
                shared[positions[other], positions[owner]] += weight.parameters
    nbytes = add_sizes(*(weight.tensor.nbytes for weight in weights.values()))
    return WeightOwners(by_node, private, unused, nbytes, shared)


def _users(model: Model, weights: dict[Holder, Weight]) -> tuple[dict[Weight, list[Node]], Counter[Weight]]:
    """The nodes that use each weight, its owner first, and how often it is read under its own name.

    A view, such as a Reshape, only hands a weight on. A node that reads through one comes after those that don't, so
    a tied embedding that reshapes the head's weight leaves it to the head.
    """
    users: dict[Weight, list[Node]] = {}
    views: dict[Weight, Node] = {}
    indirect: set[Node] = set()
    direct_reads: Counter[Weight] = Counter()
    for node, slot, weight in iter_reads(model, weights):
        if node.inputs[slot] == weight.name:
            direct_reads[weight] += 1
        else:
            indirect.add(node)
        if slot == 0 and has_trait(node, Trait.VIEW):
            views.setdefault(weight, node)
            continue
        readers = users.setdefault(weight, [])
        if not readers or readers[-1] is not node:
            readers.append(node)
    if indirect:
        for readers in users.values():
            readers.sort(key=indirect.__contains__)
    return {weight: [view] for weight, view in views.items()} | users, direct_reads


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
