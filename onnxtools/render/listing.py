"""A model as text, one line for each node."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnxtools.analysis.inspecting.typed_graphs import TypedGraph
from onnxtools.graph.constants import constant_tensor
from onnxtools.graph.names import call_name
from onnxtools.model import Attribute, Dim, Function, Graph, Model, Node, ValueType
from onnxtools.render.text import escape, shorten
from onnxtools.render.values import tensor_text

Types = Mapping[str, ValueType | None]

_LISTED_ITEMS, _STRING_WIDTH = 16, 80


def model_lines(model: Model, graphs: Mapping[Graph, TypedGraph]) -> Iterator[str]:
    """The main graph, then each function. A graph is followed by its subgraphs."""
    yield from _graph_lines(f"graph {model.graph.name}", model.graph, graphs)
    for function in model.functions:
        yield ""
        yield from _graph_lines(_function_title(function), function.body, graphs)


def _function_title(function: Function) -> str:
    name = call_name(function.domain, function.name, function.overload)
    attributes = [f"{key} = {_attribute(each)}" if each else key for key, each in function.attributes.items()]
    return f"function {name}[{', '.join(attributes)}]" if attributes else f"function {name}"


def _graph_lines(title: str, graph: Graph, graphs: Mapping[Graph, TypedGraph]) -> Iterator[str]:
    typed = graphs[graph]
    declared = {value.name for value in graph.declared_inputs}
    stored = [(each.name, ValueType("tensor", each.dtype, each.shape)) for each in graph.initializers]
    sections: dict[str, Sequence[tuple[str, ValueType | None]]] = {
        "": [(value.name, typed.types.get(value.name)) for value in graph.inputs],
        " optional inputs with matching initializers": [each for each in stored if each[0] in declared],
        " initializers": [each for each in stored if each[0] not in declared],
    }
    opening = escape(title)
    for label, values in sections.items():
        if values:
            yield f"{opening}{label} ("
            yield from (f"  {value_text(*each)}" for each in values)
            opening = ")"
    yield f"{opening} {{"
    yield from (f"  {node_text(node, typed.types)}" for node in typed.nodes)
    yield f"  return {_names(value.name for value in graph.outputs)}".rstrip()
    yield "}"
    for node in typed.nodes:
        for subgraph in node.iter_subgraphs():
            yield ""
            yield from _graph_lines(f"graph {subgraph.name}", subgraph, graphs)


def node_text(node: Node, types: Types) -> str:
    outputs = ", ".join([value_text(name, types.get(name)) for name in node.outputs])
    text = escape(call_name(node.domain, node.op_type, node.overload))
    if node.attributes:
        attributes = ", ".join(f"{name} = {_attribute(each)}" for name, each in sorted(node.attributes.items()))
        text += escape(f"[{attributes}]")
    text = f"{outputs}{' = ' if outputs else ''}{text}({_names(node.inputs)})"
    tensor = constant_tensor(node)
    return f"{text} value={tensor_text(tensor)}" if tensor else text


def _names(names: Iterable[str]) -> str:
    return escape(", ".join([f"%{name}" for name in names]))


def value_text(name: str, value_type: ValueType | None) -> str:
    """As in "%x[FLOAT, 1x3]". An omitted optional is a bare "%"."""
    return f"%{escape(name)}[{_type(value_type)}]" if name else "%"


@lru_cache(maxsize=1024)
def _type(value_type: ValueType | None) -> str:
    if value_type is None:
        return "?"
    element = value_type.dtype.onnx_name if value_type.dtype else "?"
    match value_type.kind:
        case "tensor" | "sparse_tensor":
            sparse = "sparse " if value_type.kind == "sparse_tensor" else ""
            shape = value_type.shape
            return sparse + element if shape is None else f"{sparse}{element}, {'x'.join(map(_dim, shape)) or 'scalar'}"
        case "map":
            return f"map<{element}: {_type(value_type.element)}>"
        case "opaque":
            return f"opaque<{escape(value_type.name)}>"
    return f"{value_type.kind}<{_type(value_type.element)}>"


def _dim(dim: Dim) -> str:
    if isinstance(dim, str):
        return dim if dim.isidentifier() else f"({escape(dim)})"
    return "?" if dim is None else str(dim)


def _attribute(attribute: Attribute) -> str:
    if attribute.reference:
        return f"@{attribute.reference}"
    if not isinstance(attribute.value, tuple):
        return _item(attribute.kind, attribute.value)
    items = [_item(attribute.kind.removesuffix("s"), item) for item in attribute.value[:_LISTED_ITEMS]]
    more = len(attribute.value) - len(items)
    return f"[{', '.join(items)}{f', ... {more:,} more' if more else ''}]"


def _item(kind: str, value: Any) -> str:
    if value is None:
        return "<undefined>"
    match kind:
        case "float":
            return _float32(value)
        case "string":
            return repr(shorten(value[: 4 * _STRING_WIDTH].decode(errors="backslashreplace"), _STRING_WIDTH))
        case "tensor":
            return "<Tensor>"
        case "sparse_tensor":
            return "<Sparse Tensor>"
        case "graph":
            return f"<graph {value.name}>"
        case "type_proto":
            return f"<Type {_type(value)}>"
    return str(value)


def _float32(value: float) -> str:
    """The fewest digits that give the same float32: 0.1, not 0.100000001490116."""
    for digits in (6, 7, 8):
        text = f"{value:.{digits}g}"
        if abs(value) < 3e38 and struct.pack("f", float(text)) == struct.pack("f", value):
            return text
    return f"{value:.9g}"
