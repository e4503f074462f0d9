"""Warnings about a model that opens all the same. They are cheap to find; `check` does the full job."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

from onnxtools import bundled
from onnxtools.formats import external
from onnxtools.formats.digest import digest_of
from onnxtools.graph.names import given_names
from onnxtools.model import Graph, Model, node_label

_MOST_FILES = 3
_RUNTIME = "onnxruntime"
_OPSET_COLUMNS = {"": "opset_version_ai_onnx", "ai.onnx.ml": "opset_version_ai_onnx_ml"}


def iter_load_warnings(model: Model) -> Iterator[str]:
    newer = list(_newer(model))
    yield from newer
    problems = [problem for problem in map(external.problem, model.external_files) if problem]
    yield from map(str, problems[:_MOST_FILES])
    if len(problems) > _MOST_FILES:
        yield f"{len(problems) - _MOST_FILES:,} more weight files are missing, short or refused."
    brief, digest = digest_of(model)
    unknown = sorted({tensor.dtype.number for tensor in brief.iter_tensors() if tensor.dtype.kind == "unknown"})
    if unknown:
        yield f"some tensors have an unknown element type ({', '.join(map(str, unknown[:5]))}) and can't be decoded."
    wiring = () if digest.is_sorted_ssa else _wiring_faults(model.graph, ())
    faults = chain(_faults(brief), wiring, () if newer else _undefined_operators(brief))
    if model.format == "onnx" and (fault := next(faults, None)):
        yield f"onnx's checker would reject this model: {fault}. `onnxtools check` tells more."


@cache
def _newest_release() -> dict[str, str]:
    newest: dict[str, str] = json.loads(bundled.read_text("onnx-versions.json"))[-1]
    return newest


def _newer(model: Model) -> Iterator[str]:
    newest, opsets = _newest_release(), model.opsets
    newer = [f"IR {model.ir_version}"] if model.ir_version > int(newest["ir_version"]) else []
    for domain, column in _OPSET_COLUMNS.items():
        if opsets.get(domain, 0) > int(newest[column]):
            newer.append(f"{domain} opset {opsets[domain]}".lstrip())
    if newer:
        yield f"the model is newer than ONNX {newest['onnx_version']} ({', '.join(newer)}); new fields are not shown."


@cache
def _first_opsets() -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = json.loads(bundled.read_text("onnx-operators.json"))
    return table


def is_runtime_operator(domain: str, op_type: str, opset: int) -> bool:
    """Whether it is one that ONNX Runtime adds to the default domain, in an opset in which ONNX lacks it."""
    table = _first_opsets()
    return not domain and op_type in table[_RUNTIME] and table[""].get(op_type, math.inf) > opset


def _undefined_operators(model: Model) -> Iterator[str]:
    local = {(function.domain, function.name) for function in model.functions}
    opsets, table = model.opsets, _first_opsets()
    for domain, op_type in sorted({(node.domain, node.op_type) for node in model.graph.iter_nodes()} - local):
        if domain not in _OPSET_COLUMNS or domain not in opsets or is_runtime_operator(domain, op_type, opsets[domain]):
            continue
        if table[domain].get(op_type, math.inf) > opsets[domain]:
            yield f"{domain or 'ai.onnx'} opset {opsets[domain]} has no operator {op_type!r}"


def _faults(model: Model) -> Iterator[str]:
    if model.ir_version < 1:
        yield "it has no IR version"
    if not model.graph.name:
        yield "its graph has no name"
    for value in chain(model.graph.declared_inputs, model.graph.outputs):
        if value.type is None or (value.type.kind == "tensor" and value.type.shape is None):
            yield f"{value.name!r} has no {'shape' if value.type else 'type'}"
    for graph in model.graph.iter_graphs():
        yield from _graph_faults(graph, model.opsets)


def _graph_faults(graph: Graph, opsets: Mapping[str, int]) -> Iterator[str]:
    for tensor in graph.initializers:
        stored = tensor._payload.nbytes if tensor._payload else None
        if stored is not None and stored < (tensor.nbytes or 0):
            yield f"tensor {tensor.name!r} holds too few bytes for its shape"
    for node in graph.nodes:
        if node.domain not in opsets:
            yield f"{node_label(node)} is of a domain that the model does not import"


def _wiring_faults(graph: Graph, outer: tuple[set[str], ...]) -> Iterator[str]:
    """One pass with a set of names, where the graph index would make records."""
    known = given_names(graph)
    for node in graph.nodes:
        if not known.issuperset(node.inputs):
            for name in node.inputs:
                if not any(name in scope for scope in (known, *outer)):
                    later = any(name in other.outputs for other in graph.nodes)
                    yield f"{node_label(node)} reads {name!r}, which {'a later node' if later else 'nothing'} produces"
        if node.attributes and not graph._flat:
            for subgraph in node.iter_subgraphs():
                yield from _wiring_faults(subgraph, (known, *outer))
        for name in node.outputs:
            if name and name in known:
                yield f"{name!r} is defined twice"
            known.add(name)
    for value in graph.outputs:
        if not any(value.name in scope for scope in (known, *outer)):
            yield f"nothing produces the output {value.name!r}"
