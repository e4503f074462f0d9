"""The output of `ortdump`. Without `verbose` it equals that of ONNX Runtime's tools/python/dump_ort_model.py."""

from collections.abc import Iterator
from typing import Any

from onnxtools.dtypes import DType
from onnxtools.model import Graph, Model, Node, Tensor, ValueType
from onnxtools.render.records_json import graph_json
from onnxtools.render.text import escape
from onnxtools.render.values import attribute_text

_RULE = "--------"
_CPP_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "MLFloat16",
    "bfloat16": "BFloat16",
    "string": "std::string",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float8{form}": f"Float8{form.upper()}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}


def ortdump_lines(model: Model, *, verbose: bool) -> Iterator[str]:
    """Names are as they are stored: escape each line before it goes to a terminal."""
    yield f"ORT format version: {model.ort_format_version}"
    yield _RULE
    yield from _graph(model.graph, verbose)


def ortdump_json(model: Model) -> dict[str, Any]:
    optimizations = [
        {"optimizer": each.optimizer, "action": each.action, "nodes": each.node_indices, "produces": each.produces}
        for graph in model.graph.iter_graphs()
        for each in graph.runtime_optimizations
    ]
    return {
        "ort_format_version": model.ort_format_version,
        "graph": graph_json(model.graph),
        "runtime_optimizations": optimizations,
        "required_ops": _required_ops(model),
    }


def required_ops_lines(model: Model) -> Iterator[str]:
    """The format of https://onnxruntime.ai/docs/reference/operators/reduced-operator-config-file.html"""
    yield "# Generated from model/s:"
    yield f"# - {escape(model.path)}"
    for entry in _required_ops(model):
        yield escape(f"{entry['domain']};{entry['opset']};{','.join(entry['operators'])}")


def _required_ops(model: Model) -> list[dict[str, Any]]:
    groups: dict[tuple[str, int], set[str]] = {}
    for node in model.graph.iter_nodes():
        assert node.ort
        groups.setdefault((node.domain or "ai.onnx", node.ort.since_version), set()).add(node.op_type)
    return [{"domain": key[0], "opset": key[1], "operators": sorted(groups[key])} for key in sorted(groups)]


def _graph(graph: Graph, verbose: bool) -> Iterator[str]:
    yield "Initializers:"
    yield from (_tensor(tensor) for tensor in graph.initializers if not tensor.sparse)
    yield _RULE
    if verbose and (sparse := [(tensor, tensor.sparse[0]) for tensor in graph.initializers if tensor.sparse]):
        yield "Sparse initializers:"
        yield from (f"{_tensor(tensor)} stored={values.size}" for tensor, values in sparse)
        yield _RULE
    yield "NodeArgs:"
    for value in graph.value_info:
        if value.type:
            dims = None
            if value.type._stored_shape is not None:
                dims = ["?" if dim is None else str(dim) for dim in value.type._stored_shape]
            yield f"{value.name} type={_type(value.type)} dims={dims}"
    yield _RULE
    if verbose and graph.runtime_optimizations:
        yield "Runtime optimizations:"
        for each in graph.runtime_optimizations:
            nodes, produces = ",".join(map(str, each.node_indices)), ",".join(each.produces)
            yield f"{each.optimizer} action={each.action} nodes=[{nodes}] produces=[{produces}]"
        yield _RULE
    yield "Nodes:"
    for node in graph.nodes:
        yield from _node(node, verbose)


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.name} data_type={tensor.dtype.number} dims={list(tensor.shape)}"


def _node(node: Node, verbose: bool) -> Iterator[str]:
    assert node.ort
    yield (
        f"{node.ort.index}:{node.name}({node.domain or 'ai.onnx'}:{node.op_type}:{node.ort.since_version}) "
        f"inputs=[{','.join(node.inputs)}] outputs=[{','.join(node.outputs)}]"
    )
    if verbose:
        yield f"    execution_provider={node.ort.execution_provider or '(unassigned)'}"
        yield from (f"    {name}={attribute_text(each)}" for name, each in node.attributes.items())
    for name, attribute in node.attributes.items():
        label = f"{node.op_type}.{name}"
        if attribute.kind == "graph":
            yield f"## Subgraph for {label} ##"
            yield from _graph(attribute.value, verbose)
            yield f"## End {label} Subgraph ##"
        elif attribute.kind == "graphs":
            yield f"## Subgraphs for {label} ##"
            for number, graph in enumerate(attribute.graphs):
                yield f"## Subgraph {number} ##"
                yield from _graph(graph, verbose)
                yield f"## End Subgraph {number} ##"


def _type(value_type: ValueType | None) -> str:
    """ONNX Runtime names a sequence by its elements."""
    if value_type is None:
        return "unknown"
    if value_type.dtype is None:
        return _type(value_type.element)
    element = _element(value_type.dtype)
    return f"std::map<{element},{_type(value_type.element)}>" if value_type.kind == "map" else element


def _element(dtype: DType) -> str:
    return _CPP_TYPES.get(dtype.name, dtype.name)
