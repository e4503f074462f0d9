"""Finding a model's weights, and the axes along which the elements of each can share a scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Tensor
from onnxtools.operators.catalog import moves_data, reads_elements
from onnxtools.rewrite.editor import FIRST_IR_WITH_CONSTANT_INITIALIZERS, Editor

FEWEST_ELEMENTS = 128
"""A smaller constant saves less than the nodes that would decode it take."""

_FLOATS = ("float16", "float32", "float64")
_LENGTH_SLOTS = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Tile": 1}
_SHORTEST_CHANNEL = 8
_LEAST_VECTOR_SHARE = 0.005
"""If all the biases and gains together are less of a model, they are not worth a node each."""


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    """A float constant that is large enough to quantize."""

    wire: Wire
    scope: Scope
    tensor: Tensor
    shared_axes: range
    """The elements along these axes form a channel, and share a scale. A product sums over them."""

    @property
    def name(self) -> str:
        return self.wire.name

    @property
    def layout(self) -> tuple[int, int, int]:
        """The shape as three axes: those ahead of the shared ones, the shared ones, and those behind."""
        shape, axes = self.tensor.shape, self.shared_axes
        return math.prod(shape[: axes.start]), math.prod(shape[axes.start : axes.stop]), math.prod(shape[axes.stop :])

    @property
    def is_vector(self) -> bool:
        return self.tensor.size == max(self.tensor.shape)

    @property
    def is_embedding(self) -> bool:
        """Whether it is a matrix of which nodes only look up rows."""
        return len(self.tensor.shape) == 2 and all(_looks_up_rows(*use) for use in self.wire.uses)


def stored_tensor(editor: Editor, wire: Wire) -> Tensor:
    """Unlike `wire.constant`, it can be read after an edit gave it new elements."""
    proto = editor.tensor(wire)
    assert wire.constant
    return wire.constant if proto is None else editor.draft.skeleton.tensor(proto)


def iter_float_constants(editor: Editor) -> Iterator[Wire]:
    """Those that are read and may be replaced: no output, and no default of an input."""
    defaults = overridable(editor)
    for wire in editor.index.wires:
        is_dense_float = wire.constant and wire.constant.dtype.name in _FLOATS and not wire.constant.sparse
        if is_dense_float and wire.uses and not wire.returned_by and wire not in defaults:
            yield wire


def overridable(editor: Editor) -> set[Wire]:
    """The initializers that are also inputs, so that a caller may feed other values."""
    if editor.model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        return set()
    names = {value.name for value in editor.model.graph.declared_inputs}
    return {wire for wire in editor.index.main.wires if wire.constant and wire.name in names}


def find_weights(editor: Editor) -> list[Weight]:
    weights = []
    for wire in iter_float_constants(editor):
        tensor = stored_tensor(editor, wire)
        if tensor.size >= FEWEST_ELEMENTS and wire.scope:
            weights.append(Weight(wire, wire.scope, tensor, _shared_axes(editor.index, wire, tensor.shape)))
    vector_elements = sum(weight.tensor.size for weight in weights if weight.is_vector)
    if vector_elements < _LEAST_VECTOR_SHARE * sum(weight.tensor.size for weight in weights):
        return [weight for weight in weights if not weight.is_vector]
    return weights


def reading_scopes(wire: Wire) -> frozenset[Scope]:
    """The graphs whose nodes compute with a constant, or with a part or a transposed copy of it."""
    copies = reach([wire], _iter_copies)
    return frozenset(vertex.scope for copy in copies for vertex, slot in copy.uses if not moves_data(vertex.node, slot))


def length_sources(index: GraphIndex) -> set[Wire]:
    """The values from whose elements a length is computed, as a speech model computes its durations.

    The least rounding of one changes the shape of an output now and then, which a few samples may not show.
    """

    def iter_sources(wire: Wire) -> Iterator[Wire]:
        vertex = wire.producer
        if vertex and not vertex.subgraphs and not index.callee(vertex.node):
            yield from (each for slot, each in enumerate(vertex.inputs) if each and reads_elements(vertex.node, slot))

    lengths = (
        vertex.input(_LENGTH_SLOTS[vertex.operator]) for vertex in index.vertices if vertex.operator in _LENGTH_SLOTS
    )
    return reach(filter(None, lengths), iter_sources)


def _iter_copies(wire: Wire) -> Iterator[Wire]:
    for vertex, slot in wire.uses:
        if moves_data(vertex.node, slot):
            yield from filter(None, vertex.outputs)


def _looks_up_rows(vertex: Vertex, slot: int) -> bool:
    axis = vertex.node.attributes.get("axis")
    return (vertex.operator, slot) == ("Gather", 0) and (axis is None or axis.value == 0)


def _iter_uses(index: GraphIndex, wire: Wire) -> Iterator[tuple[Vertex, int]]:
    """Also through an Identity, and in the body of a function that is called with it."""

    def aliases(value: Wire) -> Iterator[Wire]:
        for vertex, slot in value.uses:
            if function := index.callee(vertex.node):
                yield from index.scopes[function.body].inputs[slot : slot + 1]
            elif vertex.operator == "Identity":
                yield from filter(None, vertex.outputs)

    for alias in reach([wire], aliases):
        yield from alias.uses


def _shared_axes(index: GraphIndex, wire: Wire, shape: tuple[int, ...]) -> range:
    rank = len(shape)
    summed = {_summed_axes(vertex, slot, rank) for vertex, slot in _iter_uses(index, wire)} - {range(0)}
    if len(summed) == 1:
        return summed.pop()
    start = rank - 1
    while start > 0 and math.prod(shape[start:]) < _SHORTEST_CHANNEL:
        start -= 1
    return range(start, rank)


def _summed_axes(vertex: Vertex, slot: int, rank: int) -> range:
    """Empty if the node is no product that we know."""
    if slot != 1 or rank < 2:
        return range(0)
    if vertex.operator == "Conv" or (vertex.operator == "Gemm" and vertex.node.get("transB")):
        return range(1, rank)
    if vertex.operator in ("MatMul", "Gemm"):
        return range(rank - 2, rank - 1)
    return range(1 if vertex.operator == "ConvTranspose" else 0)
