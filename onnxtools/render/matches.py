"""What `inspect` found, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from onnxtools.analysis.inspecting.inspection import Inspection, NodeMatch, ValueMatch
from onnxtools.analysis.inspecting.typed_graphs import TypedGraph
from onnxtools.analysis.statistics import Statistics
from onnxtools.arrays import standard_dtype
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.names import node_name
from onnxtools.model import Graph, Node, Tensor, Value, ValueType
from onnxtools.render.listing import Types, node_text, value_text
from onnxtools.render.records_json import node_fields, value_json
from onnxtools.render.shares import share_text
from onnxtools.render.text import byte_size, escape
from onnxtools.render.values import tensor_text
from onnxtools.wording import counted

_LISTED_NODES, _ELEMENTS_IN_A_LINE = 20, 4096
# The document is built in memory, at about 100 bytes for each element.
_ELEMENTS_IN_JSON = 1 << 22


def match_lines(match: NodeMatch | ValueMatch, *, full: bool) -> Iterator[str]:
    yield from _node_lines(match) if isinstance(match, NodeMatch) else _value_lines(match)
    if match.scope:
        yield f"  in: {escape(match.scope)}"
    if full and isinstance(match, ValueMatch) and match.tensor and match.statistics:
        yield "  elements:"
        yield from _element_lines(match.tensor)


def _node_lines(match: NodeMatch) -> Iterator[str]:
    yield f"node: {escape(match.node.name)}"
    yield f"  {node_text(match.node, {value.name: value.type for value in match.outputs})}"
    yield f"  inputs: {', '.join(value_text(value.name, value.type) for value in match.inputs) or 'none'}"
    yield f"  producers: {_nodes_text(match.producers)}"
    yield f"  consumers: {_nodes_text(match.consumers)}"


def _value_lines(match: ValueMatch) -> Iterator[str]:
    name, producer, tensor = escape(match.name), match.producer, match.tensor
    if producer is None and tensor:
        yield f"initializer: {name}={tensor_text(tensor)}"
        yield f"{tensor.dtype} {tensor.shape}"
    else:
        yield f"value_info: {value_text(match.name, match.type)}"
    if producer and tensor:
        yield f"value: {escape(producer.name)}:0({name}) {tensor_text(tensor)}"
    origin = "an initializer" if tensor else "a graph input"
    yield f"  producer: {_nodes_text([producer]) if producer else origin}"
    consumers = [_nodes_text(match.consumers)] if match.consumers else []
    if match.is_output:
        consumers.append("a graph output")
    yield f"  consumers: {', '.join(consumers) or 'none'}"
    if tensor:
        size = "" if tensor.nbytes is None else f", {byte_size(tensor.nbytes)}"
        where = f" in {escape(tensor.location)}" if tensor.location else ""
        yield f"  size: {counted(tensor.size, 'element')}{size}{', sparse' if tensor.sparse else ''}{where}"
        if match.statistics:
            yield from _statistics_lines(match.statistics, tensor)


def _statistics_lines(statistics: Statistics, tensor: Tensor) -> Iterator[str]:
    def number(value: float | None) -> str:
        if value is None:
            return "-"
        return str(value) if isinstance(value, int) else f"{value:.7g}"

    measured = {"string": " (of lengths)", "complex": " (of magnitudes)"}.get(tensor.dtype.kind, "")
    figures = ", ".join(f"{name}: {number(getattr(statistics, name))}" for name in ("min", "max", "mean", "std"))
    yield f"  {figures}{measured}"
    share = f" ({share_text(statistics.zeros / statistics.count)})" if statistics.zeros else ""
    yield f"  zeros: {statistics.zeros:,}{share}, NaN: {statistics.nans:,}, Inf: {statistics.infs:,}"


def _nodes_text(nodes: Sequence[Node]) -> str:
    shown = [f"{node_name(node, '%')} ({node.op_type})" for node in nodes[:_LISTED_NODES]]
    more = len(nodes) - len(shown)
    return escape(", ".join(shown) or "none") + (f" and {more:,} more" if more else "")


def _element_lines(tensor: Tensor) -> Iterator[str]:
    """Every element with all its digits. A line holds a row, or a part of a very long one, after its first index."""
    *outer, width = tensor.shape or (1,)
    dtype = standard_dtype(tensor.dtype)
    text = (lambda item: escape(repr(item))) if tensor.dtype.kind == "string" else str
    line: list[str] = []
    done = 0
    for chunk in tensor.iter_chunks(1 << 16):
        for element in chunk.astype(dtype, copy=False):
            line.append(text(element))
            done += 1
            if done % width == 0 or len(line) == _ELEMENTS_IN_A_LINE:
                yield f"    {_index(done - len(line), (*outer, width)) if tensor.shape else '[]'} {' '.join(line)}"
                line = []


def _index(position: int, shape: Sequence[int]) -> list[int]:
    index = []
    for length in reversed(shape):
        position, within = divmod(position, length)
        index.append(within)
    return index[::-1]


def matches_json(inspection: Inspection, *, full: bool) -> dict[str, Any]:
    return {
        "matches": [
            _node_match_json(match) if isinstance(match, NodeMatch) else _value_match_json(match, full)
            for match in inspection.matches
        ],
        "missing": missing_json(inspection.missing),
    }


def missing_json(missing: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    return [{"name": name, "nearest": nearest} for name, nearest in missing.items()]


def _node_match_json(match: NodeMatch) -> dict[str, Any]:
    return {
        "kind": "node",
        "scope": match.scope,
        **_node_json(match.node, {value.name: value.type for value in match.outputs}),
        "inputs": list(map(value_json, match.inputs)),
        "producers": list(map(_reference, match.producers)),
        "consumers": list(map(_reference, match.consumers)),
    }


def _value_match_json(match: ValueMatch, full: bool) -> dict[str, Any]:
    tensor = match.tensor
    record = {
        "kind": "value" if match.producer else "initializer" if tensor else "input",
        "scope": match.scope,
        **_typed(match.name, match.type),
        "producer": match.producer and _reference(match.producer),
        "consumers": list(map(_reference, match.consumers)),
        "is_output": match.is_output,
        "bytes": tensor and tensor.nbytes,
        "statistics": match.statistics and asdict(match.statistics),
        "problem": match.problem,
    }
    if full and tensor and match.statistics:
        if tensor.size > _ELEMENTS_IN_JSON:
            raise OnnxToolsError(
                f"{match.name!r} has {tensor.size:,} elements, and --full --json takes {_ELEMENTS_IN_JSON:,}. "
                "Leave out --json, or use --save FILE.npy."
            )
        record["elements"] = [element for chunk in tensor.iter_chunks() for element in _plain(chunk, tensor)]
    return record


def _plain(chunk: Any, tensor: Tensor) -> list[Any]:
    elements: list[Any] = chunk.astype(standard_dtype(tensor.dtype), copy=False).tolist()
    return [[each.real, each.imag] for each in elements] if tensor.dtype.kind == "complex" else elements


def _reference(node: Node) -> dict[str, Any]:
    return {"name": node.name, "type": node.op_type, "outputs": node.outputs}


def _typed(name: str, value_type: ValueType | None) -> dict[str, Any]:
    return value_json(Value(name, value_type))


def _node_json(node: Node, types: Types) -> dict[str, Any]:
    return {**node_fields(node), "outputs": [_typed(name, types.get(name)) for name in node.outputs]}


def listing_json(inspection: Inspection) -> dict[str, Any]:
    model, graphs = inspection.model, inspection.graphs
    functions = [
        {**_graph_json(each.body, graphs, ()), "name": each.name, "domain": each.domain, "overload": each.overload}
        for each in model.functions
    ]
    return {"graph": _graph_json(model.graph, graphs, ()), "functions": functions}


def _graph_json(graph: Graph, graphs: Mapping[Graph, TypedGraph], outer: tuple[Types, ...]) -> dict[str, Any]:
    typed = graphs[graph]
    visible = (typed.types, *outer)
    nodes = []
    for node in typed.nodes:
        nodes.append(_node_json(node, typed.types))
        if nested := {name: each.graphs for name, each in node.attributes.items() if each.graphs}:
            nodes[-1]["subgraphs"] = [
                {"attribute": name, **_graph_json(each, graphs, visible)} for name in nested for each in nested[name]
            ]
    return {
        "name": graph.name,
        "inputs": [_typed(value.name, typed.types.get(value.name)) for value in graph.inputs],
        "initializers": [_typed(each.name, ValueType("tensor", each.dtype, each.shape)) for each in graph.initializers],
        "nodes": nodes,
        "outputs": [
            _typed(value.name, next((types[value.name] for types in visible if value.name in types), None))
            for value in graph.outputs
        ],
    }
