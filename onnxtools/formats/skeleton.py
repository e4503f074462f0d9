"""A model as onnx's own `ModelProto`, without its large payloads: for the checker and for edits."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxtools.errors import LoadError
from onnxtools.formats import limits, schema, wire
from onnxtools.formats.from_ort import model_proto
from onnxtools.formats.onnx_records import Origin, read_model
from onnxtools.formats.onnx_tensors import TensorReader
from onnxtools.model import Model, Tensor
from onnxtools.sources.source import Source

_MADE = f"onnxtools:made:{uuid.uuid4().hex}"
"""The key of the marker that `fill` leaves. No file has it."""
_STORAGE_FIELDS = (
    *("float_data", "int32_data", "int64_data", "double_data", "uint64_data", "string_data", "raw_data"),
    *("external_data", "data_location"),
)


@dataclass(frozen=True, slots=True)
class _Computed:
    """A `model.Payload` that is worked out each time that it is read."""

    pieces: Callable[[], Iterator[bytes]]
    nbytes: None = None

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        return self.pieces()


class _ComputingReader(TensorReader):
    """It also reads the tensors that `Skeleton.fill` has marked."""

    def __init__(self, source: Source, computed: list[_Computed]) -> None:
        super().__init__(source)
        self.computed = computed

    def dense(self, proto: Any) -> Tensor:
        tensor = super().dense(proto)
        number = _number(proto) if self.computed else None
        return tensor if number is None else replace(tensor, _payload=self.computed[number])


class Skeleton:
    def __init__(self, model: Model) -> None:
        """An ORT file gives the ONNX model that it stands for, whose nodes may be in another order than its own."""
        self._path = model.path
        if isinstance(model._origin, Origin):
            self._origin = model._origin
        else:
            self._origin = Origin(model_proto(model).SerializeToString(), TensorReader(model._source))
        tensors = self._origin.tensors
        self._computed = tensors.computed if isinstance(tensors, _ComputingReader) else []

    def proto(self) -> onnx.ModelProto:
        """A fresh copy with every field of the file. A payload that was cut leaves a marker in `external_data`."""
        try:
            return onnx.ModelProto.FromString(self._origin.skeleton)
        except DecodeError as error:
            raise LoadError(f"{self._path}: {limits.damaged('it is not valid protobuf')}") from error

    def model(self, proto: onnx.ModelProto) -> Model:
        """The records of an edited copy, whose cut, external and computed tensors can still be read."""
        source = self._origin.tensors.source
        return read_model(source, proto.SerializeToString(), tensors=_ComputingReader(source, self._computed))

    @staticmethod
    def is_cut(proto: onnx.TensorProto) -> bool:
        return any(entry.key == wire.CUT for entry in proto.external_data)

    @classmethod
    def is_elsewhere(cls, proto: onnx.TensorProto) -> bool:
        """Whether its bytes are cut, external or yet to be computed."""
        return proto.data_location == onnx.TensorProto.EXTERNAL or cls.is_cut(proto) or _number(proto) is not None

    @staticmethod
    def clear(proto: onnx.TensorProto) -> None:
        """Remove its elements, wherever they are."""
        for field in _STORAGE_FIELDS:
            proto.ClearField(field)

    def fill(self, proto: onnx.TensorProto, pieces: Callable[[], Iterator[bytes]]) -> None:
        """Give a tensor new elements, in the layout of `raw_data`. Many are computed only as the model is written."""
        self.clear(proto)
        if (self.tensor(proto).nbytes or 0) < wire.CUT_FROM:
            proto.raw_data = b"".join(pieces())
        else:
            proto.external_data.add(key=_MADE, value=str(len(self._computed)))
            self._computed.append(_Computed(pieces))

    def tensor(self, proto: onnx.TensorProto) -> Tensor:
        """Any tensor of the skeleton, or a copy of one: cut, external or inline."""
        try:
            tensor = self._origin.tensors.dense(proto)
        except limits.UnreadableError as error:
            raise LoadError(f"{self._path}: {error}") from error
        number = _number(proto)
        if number is None:
            return tensor
        return replace(tensor, _payload=self._computed[number])


def _number(proto: onnx.TensorProto) -> int | None:
    for entry in proto.external_data:
        if entry.key == _MADE:
            return int(entry.value)
    return None


def device_configurations(proto: onnx.ModelProto | onnx.NodeProto) -> list[Any]:
    """They are read with our own schema, since an onnx before 1.18 only carries them along."""
    data = proto.SerializeToString()
    if isinstance(proto, onnx.ModelProto):
        return list(schema.parse("DevicesOfModel", data).configuration)
    return list(schema.parse("DevicesOfNode", data).device_configurations)


def subgraph_protos(attribute: onnx.AttributeProto) -> list[onnx.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def iter_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph, then every graph nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in subgraph_protos(attribute):
                yield from iter_graphs(inner)


def iter_tensor_protos(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every TensorProto, wherever it is. A sparse tensor gives its values and its indices."""
    yield from _in_graph(model.graph)
    for training in model.training_info:
        yield from _in_graph(training.initialization)
        yield from _in_graph(training.algorithm)
    for function in model.functions:
        yield from _in_attributes(function.attribute_proto)
        for node in function.node:
            yield from _in_attributes(node.attribute)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _in_sparse(graph.sparse_initializer)
    for node in graph.node:
        if node.attribute:
            yield from _in_attributes(node.attribute)


def _in_sparse(tensors: Iterable[onnx.SparseTensorProto]) -> Iterator[onnx.TensorProto]:
    for sparse in tensors:
        yield from (getattr(sparse, part) for part in ("values", "indices") if sparse.HasField(part))


def _in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        yield from _in_sparse([attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else [])
        yield from _in_sparse(attribute.sparse_tensors)
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)
        for graph in attribute.graphs:
            yield from _in_graph(graph)
