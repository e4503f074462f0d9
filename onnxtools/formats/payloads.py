"""Where a file can keep a tensor's elements. Each class here is a `model.Payload`."""

from collections.abc import Iterator, Sequence

from onnxtools.errors import WeightsError
from onnxtools.model import Tensor
from onnxtools.records import record
from onnxtools.sources.source import Source

_VARINT_BATCH = 1 << 18


@record()
class InFile:
    """Offsets and lengths in the model's own file. Packed `float_data` and `double_data` read like `raw_data`."""

    source: Source
    spans: Sequence[tuple[int, int]]

    @property
    def nbytes(self) -> int:
        return sum(length for _, length in self.spans)

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        for offset, length in self.spans:
            yield from self.source.read_at(offset, length)


@record()
class Integers:
    """The parsed entries of `int32_data`, `int64_data` or `uint64_data`."""

    entries: Sequence[int]
    nbytes: None = None

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        from onnxtools import arrays

        return arrays.pack_integers([self.entries], tensor.dtype)


@record()
class Varints:
    """One of the same three fields, still encoded."""

    encoded: InFile
    field_number: int
    field_name: str
    nbytes: None = None

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        from onnxtools import arrays

        return arrays.pack_integers(self._batches(tensor), tensor.dtype)

    def _batches(self, tensor: Tensor) -> Iterator[Sequence[int]]:
        from google.protobuf.message import DecodeError

        from onnxtools.formats import schema, wire

        unfinished, rest = bytes(range(0x80, 0x100)), b""
        try:
            for piece in self.encoded.read(tensor):
                for start in range(0, len(piece), _VARINT_BATCH):
                    data = rest + piece[start : start + _VARINT_BATCH]
                    whole = data.rstrip(unfinished)
                    rest = data[len(whole) :]
                    if len(rest) >= 10:
                        raise DecodeError
                    message = schema.parse("Tensor", wire.header(self.field_number, len(whole)) + whole)
                    yield getattr(message, self.field_name)[:]
        except DecodeError as error:
            raise WeightsError(f"the {self.field_name} of tensor {tensor.name!r} is damaged.") from error


@record()
class Unavailable:
    """Elements that can't be read, with the reason."""

    reason: str
    nbytes: int | None = None

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        raise WeightsError(f"can't read tensor {tensor.name!r}: {self.reason}")
