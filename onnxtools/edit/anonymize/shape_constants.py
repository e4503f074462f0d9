"""Which constants steer shapes, so that the model would not run with other values in them.

The walk goes back from each operand that sets a shape, and stops at the first layer with weights. It keeps single
numbers, and short lists whose elements become sizes. A table may lie upstream too: a mask whose count is a size, or
indices whose maximum is one. Only that count or maximum is needed, so the table is replaced.
"""

from collections import defaultdict
from collections.abc import Iterator

from onnxtools.edit.anonymize.standard_names import is_public
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Function, Tensor
from onnxtools.operators.catalog import find_operator, has_trait
from onnxtools.operators.limits import READ_OTHERS
from onnxtools.operators.registry import Trait

_SHAPE_OPERANDS = {
    "BlackmanWindow ConstantOfShape HammingWindow HannWindow If NonZero": (0,),
    "AffineGrid CenterCropPad Compress DFT Expand ExpandDims OneHot Reshape Split SplitToSequence": (1,),
    "Squeeze TopK Unsqueeze Upsample": (1,),
    "ConvTransposeWithDynamicPads MaxUnpool NonMaxSuppression": (2,),
    "CropAndResize": (3,),
    "Loop": (0, 1),
    "Col2Im Tile": (1, 2),
    "Pad STFT": (1, 3),
    "MelWeightMatrix Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "DynamicSlice Slice": (1, 2, 3, 4),
}
_SLOTS = {name: slots for names, slots in _SHAPE_OPERANDS.items() for name in names.split()}
_INDEXING = ("Gather", "Scatter", "ArrayFeatureExtractor")
_SUMMARIES = ("ArgMax", "ArgMin", "Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique")
_MASKS = {"Compress": 1, "NonZero": 0}
_SIZE_TYPES = ("int32", "int64", "bool")


class ShapeConstants:
    def __init__(self, index: GraphIndex) -> None:
        self._index = index
        self._calls: dict[Function, list[Vertex]] = defaultdict(list)
        for vertex in index.vertices:
            if function := index.callee(vertex.node):
                self._calls[function].append(vertex)
        self._sources = {wire: self._upstream(wire) for wire in index.wires}

        self._data = data = self._data_wires()
        operands = list(self._iter_shape_operands())
        self._exact = reach(operands, lambda wire: () if wire in data else self._sources.get(wire, ())) - data
        self._near = reach(operands, self._within_layer)
        self._operands = {wire for wire in operands if not _is_mask(wire)}
        self._listed = reach(self._operands, self._element_sources)
        indices = (vertex.input(1) for vertex in index.vertices if vertex.node.op_type.startswith(_INDEXING))
        self._indexing = reach(filter(None, indices), self._within_layer)

    def needs(self, wire: Wire | None, tensor: Tensor) -> bool:
        """`tensor` is what the wire holds."""
        if tensor.dtype.kind == "string":
            return False
        is_integer = tensor.dtype.name in _SIZE_TYPES
        if tensor.size == 1:
            # A table of indices can be drawn anew within its range, but not the divisor with which one is computed.
            return wire in self._exact or (is_integer and (wire in self._near or wire in self._indexing))
        if is_integer and wire in self._operands:
            return True
        return wire in self._listed and tensor.size <= READ_OTHERS and (is_integer or wire in self._exact)

    def bounds_a_size(self, wire: Wire | None, tensor: Tensor) -> bool:
        """Whether a size may depend on the table's extremes, or on how many of its elements are set."""
        return tensor.dtype.name in _SIZE_TYPES and (wire in self._exact or wire in self._near)

    def _element_sources(self, wire: Wire) -> list[Wire]:
        """The values whose elements go into this one each for itself: not counted, ranked or looked up by the data."""
        producer = wire.producer
        if producer is None:
            return self._within_layer(wire)
        is_reduced = has_trait(producer.node, Trait.REDUCES) and producer.operator != "ReduceProd"
        is_looked_up = producer.node.op_type.startswith(_INDEXING) and producer.input(1) in self._data
        return [] if is_reduced or is_looked_up or producer.operator in _SUMMARIES else self._within_layer(wire)

    def _upstream(self, wire: Wire) -> list[Wire]:
        """The values whose elements go into this one, also across calls and subgraphs."""
        producer, scope = wire.producer, wire.scope
        if wire.constant or scope is None:
            return []
        if producer is None:
            if scope.owner:
                return scope.owner.sources
            calls = self._calls[scope.function] if scope.function else []
            return [given for call in calls if (given := call.input(scope.inputs.index(wire)))]
        if function := self._index.callee(producer.node):
            return self._index.scopes[function.body].outputs[wire.slot : wire.slot + 1]
        if has_trait(producer.node, Trait.READS_SHAPE):
            return []
        return producer.sources[:1] if producer.operator == "CastLike" else producer.sources

    def _within_layer(self, wire: Wire) -> list[Wire]:
        operator = find_operator(wire.producer.node) if wire.producer else None
        return [] if operator and (operator.macs or operator.quantized) else self._sources.get(wire, [])

    def _data_wires(self) -> set[Wire]:
        """Those that depend on the elements of an input or of a weight."""
        readers: dict[Wire, list[Wire]] = defaultdict(list)
        for wire, sources in self._sources.items():
            for source in sources:
                readers[source].append(wire)
        weights = [wire for wire in self._index.wires if wire.constant and _is_weight(wire.constant)]
        return reach([*self._index.main.inputs, *weights], readers.__getitem__)

    def _iter_shape_operands(self) -> Iterator[Wire]:
        for vertex in self._index.vertices:
            if is_public(vertex.node.domain, vertex.node.op_type):
                slots = (1,) if has_trait(vertex.node, Trait.REDUCES) else _SLOTS.get(vertex.node.op_type, ())
                yield from filter(None, map(vertex.input, slots))
            if vertex.operator == "Loop":
                yield from (wire for body in vertex.subgraphs for wire in body.outputs[:1])


def _is_mask(wire: Wire) -> bool:
    return any(_MASKS.get(vertex.operator) == slot for vertex, slot in wire.uses)


def _is_weight(tensor: Tensor) -> bool:
    return tensor.dtype.name not in _SIZE_TYPES and tensor.size > READ_OTHERS
