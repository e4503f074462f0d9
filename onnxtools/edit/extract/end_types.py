"""The types of a piece's inputs and outputs, and the inputs that need not be fed. Both come from the shape pass."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.extract.boundary import Piece
from onnxtools.edit.stored_shapes import storable_type
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.to_proto import type_proto
from onnxtools.graph.links import Wire
from onnxtools.operators.facts import UNKNOWN, Fact, is_constant
from onnxtools.rewrite.cutting import Cutter
from onnxtools.shapes.results import ModelShapes
from onnxtools.wording import listing


class EndTypes:
    def __init__(self, cutter: Cutter, shapes: ModelShapes, piece: Piece) -> None:
        self._cutter = cutter
        self._facts = {found.graph: found.facts for found in shapes.graph.iter_graphs()}
        unnamed = {wire: self._fact(wire) for wire in piece.inputs if wire not in piece.named}
        self.folded = {wire: _array(fact) for wire, fact in unnamed.items() if _is_fixed_size(fact)}
        """Values at the cut that the shape pass has worked out. They are stored, and not asked for."""
        self.inputs = [wire for wire in piece.inputs if wire not in self.folded]
        self.types = {wire: self._type(wire) for wire in (*self.inputs, *piece.outputs)}

    def warnings(self) -> list[str]:
        bare = [value.name for value in self.types.values() if _lacks_rank(value)]
        if not bare:
            return []
        return [f"the rank of {listing(bare)} is unknown, which onnx's checker refuses. --input-shape may settle it"]

    def _fact(self, wire: Wire) -> Fact:
        assert wire.scope
        return self._facts.get(wire.scope.graph, {}).get(wire.name, UNKNOWN)

    def _type(self, wire: Wire) -> onnx.ValueInfoProto:
        """The model's own inputs and outputs stay as they are declared. Other stored types may be stale."""
        stored, fact, main = self._cutter.declared(wire), self._fact(wire), self._cutter.index.main
        inferred = storable_type(fact)
        if stored.type.WhichOneof("value"):
            is_models_own = wire.scope is main and (wire.producer is None or wire.is_output)
            if inferred is None or (not _lacks_rank(stored) and (is_models_own or inferred.shape is None)):
                return stored
        if inferred is None:
            cause = f" ({fact.cause})" if fact.cause else ""
            path = self._cutter.model.path
            raise OnnxToolsError(f"{path}: the type of {wire.name!r} is unknown{cause}. Cut elsewhere.")
        return onnx.ValueInfoProto(name=wire.name, type=type_proto(inferred))


def _is_fixed_size(fact: Fact) -> bool:
    return is_constant(fact) and fact.dtype is not None and fact.dtype.kind in ("int", "bool")


def _lacks_rank(value: onnx.ValueInfoProto) -> bool:
    return value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")


def _array(fact: Fact) -> NDArray[Any]:
    assert fact.dtype and fact.shape is not None
    shape = [size for size in fact.shape if isinstance(size, int)]
    return np.array(fact.value, numpy_dtype(fact.dtype)).reshape(shape)
