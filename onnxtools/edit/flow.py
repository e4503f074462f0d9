"""Following values through a linked graph, for the edits that must know what feeds what."""

from collections.abc import Iterator

from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.verify.evidence import RANDOM_OPERATORS


def iter_in_order(index: GraphIndex, scope: Scope) -> Iterator[Vertex]:
    """The nodes in an order in which they can run, each followed by those of its subgraphs."""
    for node in index.order(scope.graph):
        vertex = index.vertex(node)
        yield vertex
        for subgraph in vertex.subgraphs:
            yield from iter_in_order(index, subgraph)


def constant_wires(index: GraphIndex) -> set[Wire]:
    """The values of the main graph and its subgraphs that are stored, or computed from stored ones alone."""
    constant = {wire for wire in index.wires if wire.constant}
    for vertex in iter_in_order(index, index.main):
        if vertex.operator not in RANDOM_OPERATORS and constant.issuperset(vertex.needs):
            constant.update(filter(None, vertex.outputs))
    return constant
