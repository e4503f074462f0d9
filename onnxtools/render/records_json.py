"""The records of a model as JSON objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from onnxtools.model import Attribute, Function, Graph, Node, Tensor, Value
from onnxtools.render.text import type_name
from onnxtools.render.values import attribute_json

if TYPE_CHECKING:
    from onnxtools.render.hashes import Hashes


def value_json(value: Value) -> dict[str, Any]:
    """`shape` is null for an unknown rank, and for a type that is not a tensor."""
    shape = value.type.shape if value.type else None
    return {"name": value.name, "type": type_name(value.type), "shape": None if shape is None else list(shape)}


def attributes_json(node: Node) -> dict[str, Any]:
    return {name: attribute_json(attribute) for name, attribute in node.attributes.items()}


def tensor_json(tensor: Tensor, hashes: Hashes | None = None) -> dict[str, Any]:
    record = {
        "name": tensor.name,
        "type": tensor.dtype.name,
        "shape": list(tensor.shape),
        "bytes": tensor.nbytes,
        "sparse": bool(tensor.sparse),
        "location": tensor.location,
    }
    if hashes:
        record["sha256"] = hashes.of_tensor(tensor)
    return record


def _attribute_hashes(attributes: Iterable[Attribute | None], hashes: Hashes) -> dict[str, list[str | None]]:
    found = {attribute.name: hashes.of_attribute(attribute) for attribute in attributes if attribute}
    return {name: digests for name, digests in found.items() if digests}


def node_fields(node: Node) -> dict[str, Any]:
    names = {"name": node.name, "type": node.op_type, "domain": node.domain}
    return {**names, "inputs": node.inputs, "outputs": node.outputs, "attrs": attributes_json(node)}


def node_json(node: Node, hashes: Hashes | None = None) -> dict[str, Any]:
    record = node_fields(node)
    record["subgraphs"] = []
    for name, attribute in node.attributes.items():
        record["subgraphs"] += ({"attribute": name, **graph_json(graph, hashes)} for graph in attribute.graphs)
    if hashes:
        record["sha256"] = _attribute_hashes(node.attributes.values(), hashes)
    if node.ort:
        record["index"] = node.ort.index
        record["since_version"] = node.ort.since_version
        record["execution_provider"] = node.ort.execution_provider
    return record


def graph_json(graph: Graph, hashes: Hashes | None = None) -> dict[str, Any]:
    return {
        "name": graph.name,
        "inputs": list(map(value_json, graph.declared_inputs)),
        "outputs": list(map(value_json, graph.outputs)),
        "initializers": [tensor_json(tensor, hashes) for tensor in graph.initializers],
        "value_info": [value_json(value) for value in graph.value_info if value.name],
        "nodes": [node_json(node, hashes) for node in graph.nodes],
    }


def function_json(function: Function, hashes: Hashes | None = None) -> dict[str, Any]:
    record = {
        **graph_json(function.body, hashes),
        "domain": function.domain,
        "overload": function.overload,
        "attrs": {name: default and attribute_json(default) for name, default in function.attributes.items()},
    }
    if hashes:
        record["sha256"] = _attribute_hashes(function.attributes.values(), hashes)
    return record
