"""Making a model of a piece. Its tensors are copied as the skeleton has them, so no weight is read here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.extract.boundary import Piece, enclosing
from onnxtools.edit.opset.stepping import importers
from onnxtools.edit.stored_shapes import storable_type
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.to_proto import array_proto, type_proto
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Wire
from onnxtools.model import canonical_domain
from onnxtools.operators.facts import UNKNOWN, Fact, is_constant
from onnxtools.rewrite.draft import Draft, pair_graphs
from onnxtools.shapes.results import ModelShapes
from onnxtools.wording import listing


class Cutter:
    def __init__(self, whole: Draft, shapes: ModelShapes, piece: Piece) -> None:
        """`shapes` are those of `whole`, which stays as it is."""
        self._whole, self._piece, self._model = whole, piece, shapes.model
        self._facts = {found.graph: found.facts for found in shapes.graph.iter_graphs()}
        self._protos = {graph: proto for proto, graph in pair_graphs(whole.proto.graph, shapes.model.graph)}
        self._stored_types = {scope: _types_by_name(self._protos[scope.graph]) for scope in enclosing(piece.scope)}
        self.folded = [wire for wire in piece.inputs if wire not in piece.named and self._is_fixed_size(wire)]
        """Values at the cut that the shape pass has worked out. They are stored, and not asked for."""
        self.inputs = [wire for wire in piece.inputs if wire not in self.folded]
        self.types = {wire: self._declared(wire) for wire in (*self.inputs, *piece.outputs)}

    def draft(self) -> Draft:
        self._refuse_hidden_names()
        draft = self._whole.copy()
        for field in ("training_info", "graph"):
            draft.proto.ClearField(field)
        graph, whole = draft.proto.graph, self._whole.proto.graph
        graph.name = self._model.graph.name or "piece"
        graph.metadata_props.extend(whole.metadata_props)
        graph.input.extend(self.types[wire] for wire in self.inputs)
        graph.output.extend(self.types[wire] for wire in self._piece.outputs)
        graph.node.extend(self._iter_nodes())
        self._add_stored(graph)
        for wire in self.folded:
            graph.initializer.append(_tensor(wire.name, self._fact(wire)))
        if draft.proto.ir_version < 4:
            _list_weights_as_inputs(graph)
        drop_unused_functions(draft)
        return draft

    def warnings(self) -> list[str]:
        bare = [value.name for value in self.types.values() if _lacks_rank(value)]
        if not bare:
            return []
        return [f"the rank of {listing(bare)} is unknown, which onnx's checker refuses. --input-shape may settle it"]

    def _fact(self, wire: Wire) -> Fact:
        assert wire.scope
        return self._facts.get(wire.scope.graph, {}).get(wire.name, UNKNOWN)

    def _is_fixed_size(self, wire: Wire) -> bool:
        fact = self._fact(wire)
        return is_constant(fact) and fact.dtype is not None and fact.dtype.kind in ("int", "bool")

    def _declared(self, wire: Wire) -> onnx.ValueInfoProto:
        """The model's own inputs and outputs stay as they are declared. Other stored types may be stale."""
        assert wire.scope
        stored, is_end = self._stored_types[wire.scope].get(wire.name, (None, False))
        fact = self._fact(wire)
        inferred = storable_type(fact)
        if stored and stored.type.WhichOneof("value"):
            is_models_own = is_end and wire.scope.owner is None
            if inferred is None or (not _lacks_rank(stored) and (is_models_own or inferred.shape is None)):
                return stored
        if inferred is None:
            cause = f" ({fact.cause})" if fact.cause else ""
            raise OnnxToolsError(f"{self._model.path}: the type of {wire.name!r} is unknown{cause}. Cut elsewhere.")
        return onnx.ValueInfoProto(name=wire.name, type=type_proto(inferred))

    def _made(self) -> list[Wire]:
        return [wire for vertex in self._piece.vertices for wire in vertex.outputs if wire]

    def _refuse_hidden_names(self) -> None:
        """A subgraph may use a name of the graphs around it, and a piece has only one graph for both."""
        owners: dict[str, Wire] = {}
        for wire in (*self._piece.inputs, *self._piece.weights, *self._made()):
            if owners.setdefault(wire.name, wire) is not wire:
                raise OnnxToolsError(
                    f"{self._model.path}: the piece has two values named {wire.name!r}. Cut elsewhere."
                )

    def _iter_nodes(self) -> Iterator[onnx.NodeProto]:
        cut = set(self._piece.inputs)
        taken = {wire.name for wire in graph_index(self._model).wires}
        for vertex in self._piece.vertices:
            node = onnx.NodeProto()
            node.CopyFrom(self._protos[vertex.scope.graph].node[vertex.position])
            # The node is here for another of its outputs, and this one is now an input.
            for wire in cut.intersection(vertex.outputs):
                while node.output[wire.slot] in taken:
                    node.output[wire.slot] += "_unused"
            yield node

    def _add_stored(self, graph: onnx.GraphProto) -> None:
        inner = set(self._made()) - self.types.keys() - set(self.folded)
        for scope in reversed(enclosing(self._piece.scope)):
            proto = self._protos[scope.graph]
            weights = {wire.name for wire in self._piece.weights if wire.scope is scope}
            values = weights | {wire.name for wire in inner if wire.scope is scope}
            graph.initializer.extend(_named(proto.initializer, weights))
            graph.sparse_initializer.extend(part for part in proto.sparse_initializer if part.values.name in weights)
            graph.input.extend(_named(proto.input, weights))
            graph.value_info.extend(_named(proto.value_info, values))
            for note in proto.quantization_annotation:
                if note.tensor_name in values and weights >= {pair.value for pair in note.quant_parameter_tensor_names}:
                    graph.quantization_annotation.append(note)


def drop_unused_functions(draft: Draft) -> None:
    """And the imports that no node needs any more."""
    model = draft.model()
    called = graph_index(model).called_functions
    for position in reversed(range(len(model.functions))):
        if model.functions[position] not in called:
            del draft.proto.functions[position]
    graphs = (model.graph, *(function.body for function in called))
    used = {"", *(node.domain for graph in graphs for node in graph.iter_nodes())}
    for owner in importers(draft.proto):
        for position in reversed(range(len(owner.opset_import))):
            if canonical_domain(owner.opset_import[position].domain) not in used:
                del owner.opset_import[position]


def _types_by_name(graph: onnx.GraphProto) -> dict[str, tuple[onnx.ValueInfoProto, bool]]:
    """The first declaration of each name, and whether it is that of an input or an output."""
    types: dict[str, tuple[onnx.ValueInfoProto, bool]] = {}
    for value in (*graph.input, *graph.output):
        types.setdefault(value.name, (value, True))
    for value in graph.value_info:
        types.setdefault(value.name, (value, False))
    return types


def _named(entries: Any, names: set[str]) -> list[Any]:
    return [entry for entry in entries if entry.name in names]


def _lacks_rank(value: onnx.ValueInfoProto) -> bool:
    return value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")


def _tensor(name: str, fact: Fact) -> onnx.TensorProto:
    assert fact.dtype and fact.shape is not None
    shape = [size for size in fact.shape if isinstance(size, int)]
    return array_proto(np.array(fact.value, numpy_dtype(fact.dtype)).reshape(shape), name)


def _list_weights_as_inputs(graph: onnx.GraphProto) -> None:
    listed = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if tensor.name not in listed:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
