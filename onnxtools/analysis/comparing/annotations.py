"""The fields of onnx.proto that the records leave out: training, devices and quantization annotations.

Few models have any, so `diff` imports this module, and with it onnx, only after `has_annotations`.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
from google.protobuf import text_format

from onnxtools.analysis.comparing.contents import Contents
from onnxtools.analysis.comparing.headers import differing
from onnxtools.analysis.comparing.matching import Matching
from onnxtools.analysis.comparing.results import Change
from onnxtools.formats.encoding import text
from onnxtools.formats.onnx_records import has_annotations
from onnxtools.formats.skeleton import Skeleton, device_configurations, subgraph_protos
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Scope, Vertex
from onnxtools.model import Model

_REMARKS = ("doc_string", "metadata_props", "value_info", "denotation")
_HASH_DIGITS = 12


@dataclass
class _Annotations:
    """Each as text."""

    of_model: dict[str, str] = field(default_factory=dict)
    of_nodes: dict[Vertex, str] = field(default_factory=dict)


def annotation_changes(models: tuple[Model, Model], matching: Matching, contents: Contents) -> Iterator[Change]:
    """Those of a node that was added or removed come and go with it."""
    one, other = _read(models[0], matching.a, contents), _read(models[1], matching.b, contents)
    yield from differing("", one.of_model, other.of_model)
    for a, b in matching.pairs:
        if one.of_nodes.get(a) != other.of_nodes.get(b):
            yield Change(f"devices of node {a.label}", one.of_nodes.get(a), other.of_nodes.get(b))


def _read(model: Model, index: GraphIndex, contents: Contents) -> _Annotations:
    found = _Annotations()
    if not has_annotations(model):
        return found
    skeleton = Skeleton(model)
    proto = skeleton.proto()
    for configuration in device_configurations(proto):
        name = text(configuration.name)
        configuration.ClearField("name")
        _add(found.of_model, f"device configuration {name}", _one_line(configuration))
    for position, training in enumerate(proto.training_info):
        for part in ("initialization", "algorithm"):
            if training.HasField(part):
                graph_text = _graph_text(getattr(training, part), skeleton, contents)
                found.of_model[f"training_info[{position}] {part}"] = graph_text
        for part in ("initialization_binding", "update_binding"):
            found.of_model[f"training_info[{position}] {part}"] = _entries(getattr(training, part))
    for body, scope in zip([proto.graph, *proto.functions], index.roots, strict=True):
        _read_graph(body, scope, found)
    return found


def _read_graph(proto: Any, scope: Scope, found: _Annotations) -> None:
    """`proto` is a graph or a function, which has no quantization annotations."""
    place = f" in {scope.path}" if scope.path else ""
    for annotation in getattr(proto, "quantization_annotation", ()):
        what = f"quantization annotation of {text(annotation.tensor_name)}{place}"
        _add(found.of_model, what, _entries(annotation.quant_parameter_tensor_names))
    for node, vertex in zip(proto.node, scope.vertices, strict=True):
        if devices := device_configurations(node):
            found.of_nodes[vertex] = "; ".join(sorted(map(_one_line, devices)))
        attributes = {attribute.name: attribute for attribute in node.attribute}
        graphs = [graph for attribute in attributes.values() for graph in subgraph_protos(attribute)]
        for graph, inner in zip(graphs, vertex.subgraphs, strict=False):
            if len(graph.node) == len(inner.vertices):  # Not so for an attribute that misstates its type.
                _read_graph(graph, inner, found)


def _add(texts: dict[str, str], what: str, more: str) -> None:
    texts[what] = f"{texts[what]}; {more}" if what in texts else more


def _one_line(message: Any) -> str:
    return text_format.MessageToString(message, as_one_line=True)


def _entries(entries: Any) -> str:
    return ", ".join(sorted(f"{text(entry.key)}={text(entry.value)}" for entry in entries))


def _graph_text(graph: onnx.GraphProto, skeleton: Skeleton, contents: Contents) -> str:
    """A graph for training is compared as a whole, by a hash. This changes `graph`."""
    _normalize(graph, skeleton, contents)
    digest = hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest()
    return f"a graph with hash {digest[:_HASH_DIGITS]}"


def _normalize(message: Any, skeleton: Skeleton, contents: Contents) -> None:
    """Drop the remarks, and put a hash in the place of each tensor's elements, however they are stored."""
    if isinstance(message, onnx.TensorProto):
        digest = contents.digest(skeleton.tensor(message))
        message.CopyFrom(onnx.TensorProto(name=text(message.name), dims=message.dims, data_type=message.data_type))
        message.raw_data = digest.encode()
        return
    for described, value in message.ListFields():
        if described.name in _REMARKS:
            message.ClearField(described.name)
        elif described.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                _normalize(item, skeleton, contents)
