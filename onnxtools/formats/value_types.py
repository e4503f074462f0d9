"""Stored types to `ValueType`."""

from functools import lru_cache
from typing import Any, Literal

from onnxtools import dtypes
from onnxtools.formats import limits
from onnxtools.formats.encoding import text
from onnxtools.model import Dim, ValueType


@lru_cache(maxsize=4096)
def tensor_type(kind: Literal["tensor", "sparse_tensor"], dtype: int, stored: tuple[Dim, ...] | None) -> ValueType:
    """Exporters write an unknown size as nothing, as a negative number, or as the name "?"."""
    if stored is None:
        return ValueType(kind, dtypes.from_number(dtype))
    limits.check_rank(len(stored))
    shape = tuple(None if dim in ("", "?") or (isinstance(dim, int) and dim < 0) else dim for dim in stored)
    return ValueType(kind, dtypes.from_number(dtype), shape, _stored_shape=stored)


def value_type(proto: Any) -> ValueType | None:
    """Convert a TypeProto. None if it is empty, or of a kind that is newer than this release."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return tensor_type("tensor", *_dtype_and_shape(proto.tensor_type))
        case "sparse_tensor_type":
            return tensor_type("sparse_tensor", *_dtype_and_shape(proto.sparse_tensor_type))
        case "sequence_type":
            return ValueType("sequence", element=value_type(proto.sequence_type.elem_type))
        case "optional_type":
            return ValueType("optional", element=value_type(proto.optional_type.elem_type))
        case "map_type":
            keys = dtypes.from_number(proto.map_type.key_type)
            return ValueType("map", keys, element=value_type(proto.map_type.value_type))
        case "opaque_type":
            parts = text(proto.opaque_type.domain), text(proto.opaque_type.name)
            return ValueType("opaque", name=".".join(filter(None, parts)))
    return None


def _dtype_and_shape(proto: Any) -> tuple[int, tuple[Dim, ...] | None]:
    if not proto.HasField("shape"):
        return proto.elem_type, None
    return proto.elem_type, tuple([dim.dim_value or _other_dim(dim) for dim in proto.shape.dim])


def _other_dim(dim: Any) -> Dim:
    which = dim.WhichOneof("value")
    return None if which is None else 0 if which == "dim_value" else text(dim.dim_param)
