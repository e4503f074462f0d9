"""What becomes of one tensor: it is kept for a stated reason, or its elements are replaced."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxtools.arrays import encode
from onnxtools.edit.anonymize.patterns import is_band_mask, is_count, is_round
from onnxtools.edit.anonymize.random_values import RandomValues, similar_number
from onnxtools.errors import WeightsError
from onnxtools.formats.skeleton import Skeleton
from onnxtools.model import Tensor

Fate = Literal["replaced", "guessed", "lost", "steering", "round", "pattern", "trees"]
"""The first three are replaced. A guessed tensor could not be read, and a lost one also steers a shape."""

_HEAD = 4096
_LARGEST_PATTERN = 1 << 24


@dataclass(frozen=True, slots=True)
class Treatment:
    fate: Fate
    size: int = 0
    number: Any = None
    """The round number."""


class Scrambler:
    """Equal strings, labels and single numbers get equal replacements, so that nodes still agree on them."""

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton = skeleton
        # No seed comes from the model, so that the noise can't be traced back to it. A small one might be
        # the very seed that the model's weights were drawn with.
        self._seeds = itertools.count(0x6F6E6E78)
        self._random = np.random.default_rng(0)
        self._numbers: dict[tuple[str, bytes], Any] = {}
        self._words: dict[bytes, bytes] = {b"": b""}
        self._labels: dict[int, int] = {}

    def word(self, text: bytes) -> bytes:
        return self._words.setdefault(text, f"s{len(self._words)}".encode())

    def keep(self, proto: onnx.TensorProto) -> None:
        """Only its elements stay: a tensor may also have stale data in its other fields."""
        self._skeleton.fill(proto, self._skeleton.tensor(proto).iter_bytes)

    def scramble(self, proto: onnx.TensorProto, *, steers: bool = False, is_scale: bool = False) -> Treatment:
        tensor = self._skeleton.tensor(proto)
        if tensor.dtype.kind == "unknown":
            raise WeightsError(f"tensor {tensor.name!r} has the type {tensor.dtype}, which can't be anonymized.")
        if tensor.dtype.kind == "string":
            words = [self.word(text) for text in proto.string_data]
            self._skeleton.clear(proto)
            proto.string_data.extend(words)
            return Treatment("replaced")
        fate: Fate = "replaced"
        try:
            if outcome := self._without_noise(proto, tensor, steers):
                return outcome
        except WeightsError:
            fate = "lost" if steers else "guessed"
        noise = RandomValues(tensor, next(self._seeds), is_scale=is_scale)
        self._skeleton.fill(proto, lambda: map(encode, noise.iter_chunks()))
        return Treatment(fate)

    def _without_noise(self, proto: onnx.TensorProto, tensor: Tensor, steers: bool) -> Treatment | None:
        """None for an ordinary weight. Its first elements show that, so the rest is not read."""
        head = next(tensor.iter_chunks(_HEAD), None)
        if steers or head is None:
            self.keep(proto)
            return Treatment("steering", tensor.size)
        if tensor.size > _LARGEST_PATTERN or not (len(np.unique(_bits(head))) <= 2 or is_count(head)):
            return None
        array = tensor.numpy()
        flat = array.ravel()
        if not (_bits(flat) == _bits(flat)[0]).all():
            if not (is_count(flat) or is_band_mask(array)):
                return None
            self.keep(proto)
            return Treatment("pattern")
        if is_round(flat[0]):
            self.keep(proto)
            return Treatment("round", number=flat[0])
        key = tensor.dtype.name, flat[0].tobytes()
        number = self._numbers.setdefault(key, similar_number(flat[0], self._random))
        self._skeleton.fill(proto, lambda: iter([encode(np.full(tensor.size, number))]))
        return Treatment("replaced")

    def scramble_sparse(self, proto: onnx.SparseTensorProto, *, steers: bool) -> Treatment:
        """Which elements are there is a result of training too."""
        outcome = self.scramble(proto.values, steers=steers)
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

    def relabel(self, proto: onnx.TensorProto) -> Treatment:
        """Integers that stand for classes or keys must stay distinct. Plain numbering gives nothing away."""
        labels = self._skeleton.tensor(proto).numpy()
        distinct = np.unique(labels)
        if not labels.size or is_count(distinct) or distinct.tolist() in ([-1], [-1, 1]):
            self.keep(proto)
            return Treatment("pattern")
        for label in distinct.tolist():
            self._labels.setdefault(label, len(self._labels))
        new = np.array([self._labels[label] for label in labels.ravel().tolist()]).astype(labels.dtype)
        self._skeleton.fill(proto, lambda: iter([encode(new)]))
        return Treatment("replaced")


def _bits(flat: NDArray[Any]) -> NDArray[Any]:
    """So that NaN equals itself."""
    return flat if flat.dtype.kind == "c" else flat.view(f"u{flat.itemsize}")
