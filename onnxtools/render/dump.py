"""The output of `dump`. Programs read it, so on a plain model every byte is fixed, trailing spaces included."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from onnxtools.analysis.summary import named_opsets
from onnxtools.graph.names import call_name
from onnxtools.model import Attribute, Function, Graph, Model, Node, Tensor, ValueType
from onnxtools.render.records_json import function_json, node_json, tensor_json, value_json
from onnxtools.render.text import escape, shape_text
from onnxtools.render.values import attribute_block, attribute_text

if TYPE_CHECKING:
    from onnxtools.render.hashes import Hashes

SECTIONS = {
    "general": "[General] -----------------------------",
    "operators": "[Operators] ---------------------------",
    "initializers": "[Initializers] ------------------------",
    "nodes": "[Nodes] -------------------------------",
    "functions": "[Functions] ---------------------------",
    "io": "[Graph Input/Output]-------------------",
}
_STEP = "    "


def dump_lines(
    model: Model, operators: Mapping[str, int], sections: Collection[str], hashes: Hashes | None = None
) -> Iterator[str]:
    graph = model.graph
    bodies = {
        "general": _general(model),
        "operators": _operators(operators),
        "initializers": (_initializer(tensor, hashes) for tensor in graph.initializers),
        "nodes": _nodes(graph, {}, "", hashes),
        "functions": chain.from_iterable(_function(function, hashes) for function in model.functions),
        "io": chain(_ends(graph, "I", _STEP), _ends(graph, "O", _STEP)),
    }
    for name, heading in SECTIONS.items():
        if name in sections and (name != "functions" or model.functions):
            yield heading
            yield from bodies[name]
            yield ""


def dump_json(
    model: Model, operators: Mapping[str, int], sections: Collection[str], hashes: Hashes | None = None
) -> dict[str, Any]:
    graph, body = model.graph, dict[str, Any]()
    if "general" in sections:
        body["format"], body["ir_version"], body["opsets"] = model.format, model.ir_version, named_opsets(model)
        body["producer_name"], body["producer_version"] = model.producer_name, model.producer_version
    if "operators" in sections:
        body["operators"] = dict(operators)
    if "initializers" in sections:
        body["initializers"] = [tensor_json(tensor, hashes) for tensor in graph.initializers]
    if "nodes" in sections:
        body["nodes"] = [node_json(node, hashes) for node in graph.nodes]
        body["value_info"] = [value_json(value) for value in graph.value_info if value.name]
    if "functions" in sections:
        body["functions"] = [function_json(function, hashes) for function in model.functions]
    if "io" in sections:
        body["inputs"] = list(map(value_json, graph.declared_inputs))
        body["outputs"] = list(map(value_json, graph.outputs))
    return body


def _general(model: Model) -> Iterator[str]:
    yield f"IR version = {model.ir_version}"
    yield f"Producer   = {escape(model.producer_name)} {escape(model.producer_version)}"
    opsets = named_opsets(model)
    if model.ort_format_version is not None:
        yield f"ORT format = {escape(model.ort_format_version)}"
    if any(node.domain for node in model.graph.iter_nodes()):
        yield "Opsets     = " + ", ".join(f"{escape(domain)} {version}" for domain, version in opsets.items())


def _operators(operators: Mapping[str, int]) -> Iterator[str]:
    for name, count in operators.items():
        yield f"{count:>5} {escape(name)}"
    yield "----- -----"
    yield f"{sum(operators.values()):>5} Total"


def _labelled(name: str, text: str) -> str:
    quoted = f'"{escape(name)}"'
    return f"{quoted:<15} {text}"


def _suffix(holder: Tensor | Attribute, hashes: Hashes | None) -> str:
    return hashes.suffix(holder) if hashes else ""


def _initializer(tensor: Tensor, hashes: Hashes | None) -> str:
    sparse = f" sparse, {tensor.sparse[0].size:,} stored" if tensor.sparse else ""
    text = f"{tensor.dtype.onnx_name} {shape_text(tensor.shape)}{sparse}"
    return _labelled(tensor.name, text) + _suffix(tensor, hashes)


def _ends(graph: Graph, side: str, indent: str) -> Iterator[str]:
    for value in graph.declared_inputs if side == "I" else graph.outputs:
        yield f"{indent}{side}: {_labelled(value.name, _type(value.type))}"


def _type(value_type: ValueType | None) -> str:
    if value_type is None:
        return ""
    dtype = value_type.dtype.onnx_name if value_type.dtype else ""
    match value_type.kind:
        case "tensor":
            return f"{dtype} {shape_text(value_type.shape)}"
        case "sparse_tensor":
            return f"sparse<{dtype} {shape_text(value_type.shape)}>"
        case "map":
            return f"map<{dtype}, {_type(value_type.element) or '?'}>"
        case "opaque":
            return f"opaque<{escape(value_type.name)}>"
    return f"{value_type.kind}<{_type(value_type.element) or '?'}>"


def _setting(attribute: Attribute, hashes: Hashes | None) -> str:
    return f"{escape(attribute.name)}: {attribute_block(attribute)}{_suffix(attribute, hashes)}"


def _nodes(graph: Graph, outer: Mapping[str, str], indent: str, hashes: Hashes | None) -> Iterator[str]:
    texts: dict[int, str] = {}  # Equal types and attributes are one object, and a large graph has few of them.
    own = dict.fromkeys((tensor.name for tensor in graph.initializers), "")
    for value in chain(graph.declared_inputs, graph.outputs, graph.value_info):
        own[value.name] = texts.get(id(value.type)) or texts.setdefault(id(value.type), _type(value.type))
    types: Any = ChainMap(own, outer) if outer else own  # type: ignore[arg-type]
    inner = indent + _STEP
    for node in graph.nodes:
        operator = call_name(node.domain, node.op_type, node.overload)
        safe = str if "".join((operator, node.name, *node.inputs, *node.outputs)).isprintable() else escape
        lines = f'{indent}{safe(operator)}("{safe(node.name)}")'
        if node.attributes:
            settings = [
                texts.get(id(each)) or texts.setdefault(id(each), _setting(each, hashes))
                for each in node.attributes.values()
            ]
            lines += f"\n{inner}A {', '.join(settings)}"
        for name in node.inputs:
            lines += f'\n{inner}I "{safe(name)}" {types.get(name, "")}'
        for name in node.outputs:
            lines += f'\n{inner}O "{safe(name)}" {types.get(name, "")}'
        yield lines
        if node.attributes and not graph._flat:
            yield from _subgraphs(node, types, inner, hashes)


def _subgraphs(node: Node, types: Mapping[str, str], indent: str, hashes: Hashes | None) -> Iterator[str]:
    for name, attribute in node.attributes.items():
        for graph in attribute.graphs:
            yield f'{indent}G {escape(name)}: "{escape(graph.name)}"'
            yield from _body(graph, types, indent + _STEP, hashes)


def _body(graph: Graph, types: Mapping[str, str], indent: str, hashes: Hashes | None) -> Iterator[str]:
    yield from _ends(graph, "I", indent)
    for tensor in graph.initializers:
        yield f"{indent}W: {_initializer(tensor, hashes)}"
    yield from _nodes(graph, types, indent, hashes)
    yield from _ends(graph, "O", indent)


def _function(function: Function, hashes: Hashes | None) -> Iterator[str]:
    yield escape(call_name(function.domain, function.name, function.overload))
    if function.attributes:
        settings = (
            escape(name) + (f": {attribute_text(default)}{_suffix(default, hashes)}" if default else "")
            for name, default in function.attributes.items()
        )
        yield f"{_STEP}A {', '.join(settings)}"
    yield from _body(function.body, {}, _STEP, hashes)
