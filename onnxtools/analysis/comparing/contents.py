"""Telling whether tensors and attributes hold the same, without decoding them."""

import hashlib
import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

from onnxtools.errors import WeightsError
from onnxtools.model import Attribute, Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Piece = TypeVar("_Piece", bytes, "NDArray[Any]")
_SAMPLE_BYTES = 1 << 14
_LARGEST_SETTING = 64


def is_setting(tensor: Tensor) -> bool:
    """A scalar, or a short list of sizes or axes. It is part of the graph's structure, so it is always compared."""
    size = math.prod(tensor.shape)
    return size <= 1 or (size <= _LARGEST_SETTING and tensor.dtype.name in ("int64", "bool"))


def aligned(one: Iterable[_Piece], other: Iterable[_Piece]) -> Iterator[tuple[_Piece, _Piece]]:
    """Two streams of the same total length, cut into pieces of equal length. Both are read to their ends."""
    others = iter(other)
    rest = None
    for piece in one:
        while len(piece):
            if rest is None or not len(rest):
                rest = next(others, None)
                if rest is None:
                    return
            count = min(len(piece), len(rest))
            yield piece[:count], rest[:count]
            piece, rest = piece[count:], rest[count:]
    # A tensor finds that it is too long only when it is asked for more.
    for _ in others:
        pass


def same_content(a: Tensor, b: Tensor) -> bool:
    """Whether the two are stored alike, bit for bit. Raises `WeightsError`."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.sparse or b.sparse:
        return bool(a.sparse and b.sparse and all(map(same_content, a.sparse, b.sparse)))
    if a.dtype.bits is None:
        return content_hash(a) == content_hash(b)
    return all(starmap(operator.eq, aligned(a.iter_bytes(), b.iter_bytes())))


def content_hash(tensor: Tensor) -> str:
    """The SHA-256 of the elements as `raw_data` lays them out, however they are stored. Raises `WeightsError`."""
    digest = hashlib.sha256()
    for part in tensor.sparse or (tensor,):
        for piece in part.iter_bytes():
            if part.dtype.kind == "string":
                digest.update(len(piece).to_bytes(8, "little"))
            digest.update(piece)
    return digest.hexdigest()


class Contents:
    """Compares what is stored in a graph. Without `weights`, only settings are read."""

    def __init__(self, weights: bool) -> None:
        self._weights = weights
        self._samples: dict[Tensor, int | None] = {}
        self.problems: dict[str, None] = {}
        """Why tensors could not be read, in order."""

    def _reads(self, tensor: Tensor) -> bool:
        return self._weights or is_setting(tensor)

    def sample(self, tensor: Tensor) -> int | None:
        """A hash of a tensor's start, as a hint for matching. None if it is not read."""
        if tensor not in self._samples:
            self._samples[tensor] = None
            if self._reads(tensor):
                stored = tensor.sparse[0] if tensor.sparse else tensor
                try:
                    start = next(stored.iter_bytes(), b"")[:_SAMPLE_BYTES]
                except WeightsError:
                    return None
                self._samples[tensor] = hash((tensor.dtype.number, tensor.shape, start))
        return self._samples[tensor]

    def same_tensor(self, a: Tensor, b: Tensor, *, always: bool = False) -> bool:
        """`always` reads them even without `weights`."""
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        try:
            return not (always or self._reads(a)) or same_content(a, b)
        except WeightsError as error:
            self.problems[str(error)] = None
            return True

    def digest(self, tensor: Tensor) -> str:
        """Empty for a tensor that is not read."""
        try:
            return content_hash(tensor) if self._reads(tensor) else ""
        except WeightsError as error:
            self.problems[str(error)] = None
            return ""

    def same_attribute(self, a: Attribute, b: Attribute) -> bool:
        """Subgraphs are only counted: their nodes are compared like any others."""
        if attribute_key(a) != attribute_key(b):
            return False
        return "tensor" not in a.kind or all(map(self.same_tensor, a.tensors, b.tensors))


def attribute_key(attribute: Attribute) -> Hashable:
    """All of an attribute but its tensors' content and its graphs'."""
    value = attribute.value
    if attribute.kind.startswith("float"):
        value = repr(value)  # NaN is not equal to itself.
    elif "graph" in attribute.kind or "tensor" in attribute.kind:
        value = len(attribute.graphs or attribute.tensors)
    return attribute.name, attribute.kind, attribute.reference, value
