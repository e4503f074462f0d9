"""The dims that a model declares: walking, setting and renaming them."""

import re
from collections.abc import Iterable, Iterator, Mapping

import onnx

from onnxtools.formats.skeleton import iter_graphs
from onnxtools.model import Dim

_LARGEST_DIM = (1 << 63) - 1
_ARITHMETIC = re.compile(r"[+*/%(]| - ")
"""Marks a formula such as "past + seq". "batch-size" is a name."""
_NAME = re.compile(r"[^\W\d]\w*+(?!\()")


def iter_declared(proto: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    """Every stored type of the main graph, its subgraphs and the functions."""
    for graph in iter_graphs(proto.graph):
        yield from (*graph.input, *graph.output, *graph.value_info)
    for function in proto.functions:
        yield from function.value_info


def iter_dims(value_type: onnx.TypeProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    """The dims of a tensor, or of the tensors in a sequence, an optional or a map."""
    match value_type.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as kind:
            yield from getattr(value_type, kind).shape.dim
        case "sequence_type" | "optional_type" as kind:
            yield from iter_dims(getattr(value_type, kind).elem_type)
        case "map_type":
            yield from iter_dims(value_type.map_type.value_type)


def set_dim(proto: onnx.TensorShapeProto.Dimension, dim: Dim) -> None:
    if isinstance(dim, str):
        proto.dim_param = dim
    elif dim is not None and dim <= _LARGEST_DIM:
        proto.dim_value = dim
    else:
        proto.ClearField("value")


def dim_names(values: Iterable[onnx.ValueInfoProto], *, formulas: bool = True) -> list[str]:
    """Also the names inside formulas, and with `formulas` their whole spellings."""
    names = []
    for spelling in dict.fromkeys(dim.dim_param for value in values for dim in iter_dims(value.type)):
        is_formula = _ARITHMETIC.search(spelling)
        if is_formula:
            names += _NAME.findall(spelling)
        if formulas or not is_formula:
            names.append(spelling)
    return [name for name in dict.fromkeys(names) if name not in ("", "?")]


def rename_dims(proto: onnx.ModelProto, names: Mapping[str, int | str]) -> None:
    """All at once, also inside formulas. A number fixes the dim."""

    def renamed(found: re.Match[str]) -> str:
        new = str(names.get(found[0], found[0]))
        return f"({new})" if _ARITHMETIC.search(new) else new

    for value in iter_declared(proto) if names else ():
        for dim in iter_dims(value.type):
            if dim.dim_param in names:
                set_dim(dim, names[dim.dim_param])
            elif _ARITHMETIC.search(dim.dim_param):
                dim.dim_param = _NAME.sub(renamed, dim.dim_param)
