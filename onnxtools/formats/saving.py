"""Writing an edited skeleton as a model. Weights go from file to file a piece at a time."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx

from onnxtools.errors import OnnxToolsError, WeightsError
from onnxtools.formats import wire
from onnxtools.formats.external import problem
from onnxtools.formats.outputs import data_path
from onnxtools.formats.skeleton import Skeleton, iter_tensor_protos
from onnxtools.model import Model, Tensor

LARGEST_FILE = (1 << 31) - (1 << 16)
"""protobuf parses under 2 GiB, and some of its readers stop a little short of that."""

# A runtime can map a tensor only if it starts on a page, which Windows hands out in units of 64 KiB.
_PAGE, _PAGE_FROM, _CACHE_LINE = 1 << 16, 1 << 20, 64
_READ_BY_SHAPE_RULES = ("Resize", "Upsample", "Range", "OneHot")
_TOKEN_BYTES, _INDEX_BYTES = 16, 8


def require_weights(model: Model) -> None:
    """Raise `WeightsError` if a weight file is missing, short or refused."""
    for file in model.external_files:
        if reason := problem(file):
            raise WeightsError(f"{model.path}: {reason}")


def write_model(
    proto: onnx.ModelProto,
    skeleton: Skeleton,
    path: Path,
    *,
    external: bool = False,
    on_bytes: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Write `proto`, whose cut and external tensors are those of `skeleton`. Stage `path`: this is not atomic.

    The large tensors go to `data_path(path)` if `external` asks for it, or if the model is too large for one file.
    """
    result = onnx.ModelProto()
    result.CopyFrom(proto)
    stored = [(each, skeleton.tensor(each)) for each in iter_tensor_protos(result) if _is_streamed(each, external)]
    if external and not stored:
        stored = _largest_weight(result.graph, skeleton)
    total = sum(_size(tensor) for _, tensor in stored)
    copy = _Copier(total, on_bytes)
    for each, _ in stored:
        skeleton.clear(each)
    too_large = result.ByteSize() + total + _CACHE_LINE * len(stored) > LARGEST_FILE
    if external or too_large:
        stored = _write_weight_file(result, stored, data_path(path), copy)
    with open(path, "wb") as file:
        for piece in _serialize(result, stored):
            file.write(piece) if isinstance(piece, bytes) else copy(piece, file)


def stored_bytes(proto: onnx.ModelProto, skeleton: Skeleton) -> int:
    """About the size of one file that holds the model with all of its weights."""
    elsewhere = filter(skeleton.is_elsewhere, iter_tensor_protos(proto))
    return proto.ByteSize() + sum(_size(skeleton.tensor(tensor)) + _CACHE_LINE for tensor in elsewhere)


def _is_streamed(tensor: onnx.TensorProto, external: bool) -> bool:
    """A model that was read from text, or a step's new weights, can have large tensors that were never cut."""
    if Skeleton.is_elsewhere(tensor):
        return True
    return external and tensor.data_type != onnx.TensorProto.STRING and tensor.ByteSize() >= wire.CUT_FROM


def _size(tensor: Tensor) -> int:
    if tensor.nbytes is None:
        raise WeightsError(
            f"tensor {tensor.name!r} is of type {tensor.dtype}, which can't be copied. Upgrade onnxtools."
        )
    return tensor.nbytes


class _Copier:
    """Streams tensor bytes into a file, and reports the progress."""

    def __init__(self, total: int, on_bytes: Callable[[int, int], None]) -> None:
        self._done, self._total, self._on_bytes = 0, total, on_bytes

    def __call__(self, tensor: Tensor, file: BinaryIO) -> None:
        for piece in tensor.iter_bytes():
            file.write(piece)
            self._done += len(piece)
            self._on_bytes(self._done, self._total)


_Stored = tuple[onnx.TensorProto, Tensor]


def _largest_weight(graph: onnx.GraphProto, skeleton: Skeleton) -> list[_Stored]:
    """So that a tiny model keeps its weight file too. Shape inference reads some operands, which must stay inline."""
    read = {name for node in graph.node if node.op_type in _READ_BY_SHAPE_RULES for name in node.input}
    pairs = ((each, skeleton.tensor(each)) for each in graph.initializer if each.name not in read)
    weights = [(each, tensor) for each, tensor in pairs if tensor.dtype.kind == "float" and tensor.size]
    return sorted(weights, key=lambda pair: pair[1].size)[-1:]


def _write_weight_file(model: onnx.ModelProto, stored: list[_Stored], path: Path, copy: _Copier) -> list[_Stored]:
    """Returns the tensors that stay in the model.

    onnx loads no external data for a sparse initializer, nor for shape inference, which reads small integer tensors.
    """
    sparse = {id(part): part for each in model.graph.sparse_initializer for part in (each.values, each.indices)}
    staying = {id(proto) for proto, tensor in stored if id(proto) in sparse or _may_be_a_shape(tensor)}
    moving = [pair for pair in stored if id(pair[0]) not in staying]
    if not moving:
        return stored
    try:
        location = os.fsencode(path.name).decode()
    except UnicodeDecodeError as error:
        raise OnnxToolsError(f"{path.name} is not UTF-8, so a model can't name it. Choose another name.") from error
    with open(path, "wb") as file:
        for proto, tensor in moving:
            size = _size(tensor)
            file.write(bytes(-file.tell() % (_PAGE if size >= _PAGE_FROM else _CACHE_LINE)))
            proto.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", location), ("offset", file.tell()), ("length", size)):
                proto.external_data.add(key=key, value=str(value))
            copy(tensor, file)
    return [pair for pair in stored if id(pair[0]) in staying]


def _may_be_a_shape(tensor: Tensor) -> bool:
    return tensor.dtype.name == "int64" and len(tensor.shape) <= 1 and _size(tensor) < wire.CUT_FROM


def _serialize(model: onnx.ModelProto, stored: Sequence[_Stored]) -> list[bytes | Tensor]:
    """protobuf writes the model with a random token for each payload, and the tokens give way to the tensors."""
    token = os.urandom(_TOKEN_BYTES)
    for index, (proto, _) in enumerate(stored):
        proto.raw_data = token + index.to_bytes(_INDEX_BYTES, "little")
    data = model.SerializeToString()
    places = [match.start() for match in re.finditer(re.escape(token), data)]
    return _Splicer(data, places, [tensor for _, tensor in stored]).splice(0, len(data))


class _Splicer:
    """Each message around a payload states its own length, so those lengths are written anew."""

    def __init__(self, data: bytes, places: Sequence[int], tensors: Sequence[Tensor]) -> None:
        self._data, self._places, self._tensors = data, places, tensors

    def splice(self, start: int, end: int) -> list[bytes | Tensor]:
        data = self._data
        if self._next_token(start) == start:
            return [self._tensors[int.from_bytes(data[start + _TOKEN_BYTES : end], "little")]]
        pieces: list[bytes | Tensor] = []
        kept = position = start
        token = self._next_token(start)
        while token < end:
            tag, length, body = wire.read_header(data, position, position)
            stop = body + length
            if token < stop:
                inner = self.splice(body, stop)
                size = sum(len(piece) if isinstance(piece, bytes) else _size(piece) for piece in inner)
                pieces += data[kept:position], wire.header(tag >> 3, size), *inner
                kept, token = stop, self._next_token(stop)
            position = stop
        return [*pieces, data[kept:end]]

    def _next_token(self, position: int) -> int:
        index = bisect_left(self._places, position)
        return self._places[index] if index < len(self._places) else len(self._data) + 1
