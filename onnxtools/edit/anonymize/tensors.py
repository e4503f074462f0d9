"""What becomes of one tensor: it is kept for a stated reason, or its elements are replaced."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxtools.arrays import encode
from onnxtools.edit.anonymize.patterns import is_band_mask, is_count, is_neutral, is_round
from onnxtools.edit.anonymize.random_values import RandomValues, similar_number, similar_table
from onnxtools.errors import WeightsError
from onnxtools.formats.skeleton import Skeleton
from onnxtools.model import Tensor

Fate = Literal["replaced", "guessed", "lost", "steering", "round", "pattern", "trees"]
"""The first three are replaced. A guessed tensor could not be read, and a lost one also steers a shape."""

Role = Literal["weight", "scale", "fitted", "bounds", "steering"]
"""What a tensor is for: any weight, the scales of quantized ones, an attribute that a classical model has fitted, a
table whose count or extremes set a size, or a constant whose elements do."""

_HEAD = 4096
_LARGEST_PATTERN = 1 << 24


@dataclass(frozen=True, slots=True)
class Treatment:
    """What became of a tensor."""

    fate: Fate
    size: int = 0
    number: Any = None
    """The round number."""


class Scrambler:
    """Replaces the elements of tensors. Equal single numbers stay equal, so that nodes still agree on them."""

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton = skeleton
        # No seed comes from the model, so that the noise can't be traced back to it. A small one might be
        # the very seed that the model's weights were drawn with.
        self._seeds = itertools.count(0x6F6E6E78)
        self._random = np.random.default_rng(0)
        self._numbers: dict[tuple[str, bytes], Any] = {}

    def words(self, texts: Sequence[bytes], *, distinct: bool = False) -> list[bytes]:
        """Which texts of a list are equal may be learned, so only the number of different ones stays."""
        count = len(set(texts))
        if distinct or count == len(texts):
            return [f"s{number}".encode() if text else b"" for number, text in enumerate(texts)]
        numbers = np.random.default_rng(next(self._seeds)).integers(count, size=len(texts))
        return [f"s{number}".encode() for number in numbers]

    def keep(self, proto: onnx.TensorProto) -> None:
        """Only its elements stay: a tensor may also have stale data in its other fields."""
        self._skeleton.fill(proto, self._skeleton.tensor(proto).iter_bytes)

    def scramble(self, proto: onnx.TensorProto, role: Role = "weight") -> Treatment:
        tensor = self._skeleton.tensor(proto)
        if tensor.dtype.kind == "unknown":
            raise WeightsError(f"tensor {tensor.name!r} has the type {tensor.dtype}, which can't be anonymized.")
        if tensor.dtype.kind == "string":
            words = self.words(proto.string_data)
            self._skeleton.clear(proto)
            proto.string_data.extend(words)
            return Treatment("replaced")
        fate: Fate = "replaced"
        try:
            if outcome := self._without_noise(proto, tensor, role):
                return outcome
        except WeightsError:
            fate = "lost" if role in ("steering", "bounds") else "guessed"
        noise = RandomValues(tensor, next(self._seeds), is_scale=role == "scale")
        self._skeleton.fill(proto, lambda: map(encode, noise.iter_chunks()))
        return Treatment(fate)

    def _without_noise(self, proto: onnx.TensorProto, tensor: Tensor, role: Role) -> Treatment | None:
        """None for an ordinary weight. Its first elements show that, so the rest is not read."""
        head = next(tensor.iter_chunks(_HEAD), None)
        if role == "steering" or head is None:
            self.keep(proto)
            return Treatment("steering", tensor.size)
        may_be_plain = len(np.unique(_bits(head))) <= 2 or is_count(head)
        if tensor.size > _LARGEST_PATTERN or not (may_be_plain or role == "bounds"):
            return None
        array = tensor.numpy()
        flat = array.ravel()
        if not (_bits(flat) == _bits(flat)[0]).all():
            if is_count(flat) or is_band_mask(array):
                self.keep(proto)
                return Treatment("pattern")
            return self._put(proto, similar_table(tensor, next(self._seeds))) if role == "bounds" else None
        if (is_neutral if role == "fitted" else is_round)(flat[0]):
            self.keep(proto)
            return Treatment("round", number=flat[0])
        key = tensor.dtype.name, flat[0].tobytes()
        number = self._numbers.setdefault(key, similar_number(flat[0], self._random))
        return self._put(proto, np.broadcast_to(number, tensor.size))

    def _put(self, proto: onnx.TensorProto, elements: NDArray[Any]) -> Treatment:
        self._skeleton.fill(proto, lambda: iter([encode(np.ascontiguousarray(elements))]))
        return Treatment("replaced")

    def scramble_sparse(self, proto: onnx.SparseTensorProto, *, steers: bool) -> Treatment:
        """Which elements are there is a result of training too."""
        outcome = self.scramble(proto.values, "steering" if steers else "weight")
        if outcome.fate == "steering":
            self.keep(proto.indices)
            return outcome
        count, seed = self._skeleton.tensor(proto.values).size, next(self._seeds)
        size = int(np.prod(proto.dims, dtype=np.int64))
        if count > size:
            raise WeightsError(f"sparse tensor {proto.values.name!r} has more values than its shape holds.")

        def iter_places() -> Iterator[bytes]:
            yield encode(np.sort(np.random.default_rng(seed).choice(size, count, replace=False)).astype(np.int64))

        proto.indices.CopyFrom(onnx.TensorProto(data_type=onnx.TensorProto.INT64, dims=[count]))
        self._skeleton.fill(proto.indices, iter_places)
        return outcome

    def renumber(self, proto: onnx.TensorProto, *, keeps_largest: bool = False) -> Treatment:
        """Integers that stand for classes or keys must stay distinct. Their places in the list give nothing away."""
        labels = self._skeleton.tensor(proto).numpy()
        numbers = np.arange(labels.size)
        if keeps_largest and labels.size:
            numbers = (numbers + 1) * (int(labels.max()) + 1) // labels.size - 1
        return self._put(proto, numbers.clip(0).astype(labels.dtype))


def _bits(flat: NDArray[Any]) -> NDArray[Any]:
    """So that NaN equals itself."""
    return flat if flat.dtype.kind == "c" else flat.view(f"u{flat.itemsize}")
