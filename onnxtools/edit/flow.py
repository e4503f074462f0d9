"""Which values are the same in every run."""

from collections.abc import Iterable

from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Wire
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.rewrite.cutting import iter_in_order


def constant_wires(index: GraphIndex, known: Iterable[Wire] = ()) -> set[Wire]:
    """The values of the main graph and its subgraphs that are stored or `known`, or computed from those alone."""
    constant = {wire for wire in index.wires if wire.constant}.union(known)
    for vertex in iter_in_order(index, index.main):
        if not has_trait(vertex.node, Trait.RANDOM) and constant.issuperset(vertex.needs):
            constant.update(filter(None, vertex.outputs))
    return constant
