"""onnx's checker, on the model without its weights.

The checker stops at its first complaint, so it is asked about each node and each input and output on its own. ONNX
Runtime runs only the check of nodes: the other complaints are warnings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx
from onnx import checker, defs

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.storage import damage
from onnxtools.analysis.checking.structure import EXPORT_AGAIN
from onnxtools.formats.encoding import text
from onnxtools.formats.skeleton import Skeleton, iter_tensor_protos, subgraph_protos
from onnxtools.graph.index import graph_index
from onnxtools.graph.names import place
from onnxtools.model import Graph, Model
from onnxtools.versions import kernels

_TOLERATED = "Correct it for the tools that run onnx's checker; ONNX Runtime skips this check."
_STUB_GRAPH = onnx.GraphProto(name="subgraph")


def iter_faults(model: Model, *, whole: bool, damaged: bool) -> Iterator[Fault]:
    """`whole` also checks the model as one, which would only repeat a fault of the wiring if there is one.

    `damaged` says that tensors of the wrong size have been reported, which hides them from the checker.
    """
    skeleton = Skeleton(model)
    proto = skeleton.proto()
    _empty_absent_tensors(model, proto, skeleton, damaged)
    found = [*_nodes(model, proto), *_interface(model, proto)]
    yield from found
    known = model.ir_version <= onnx.IR_VERSION and model.opsets.get("", 0) <= defs.onnx_opset_version()
    if whole and known and all(each.kind == "shape" for each in found):
        yield from _whole(proto)


def _complaint(check: Callable[..., None], *arguments: Any) -> str | None:
    try:
        check(*arguments)
    except (checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        # A complaint that quotes a name that isn't UTF-8 fails to become a Python string.
        message = text(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
        return " ".join(message.split("==> Context")[0].split()).rstrip(".")
    return None


def _empty_absent_tensors(model: Model, proto: onnx.ModelProto, skeleton: Skeleton, damaged: bool) -> None:
    """Make tensors of no elements out of those whose bytes are elsewhere. Their sizes are checked from the records."""

    def absent(tensor: onnx.TensorProto) -> bool:
        return skeleton.is_elsewhere(tensor) or (damaged and damage(skeleton.tensor(tensor)) is not None)

    def empty(tensor: onnx.TensorProto) -> None:
        for field, _ in tensor.ListFields():
            if field.name not in ("name", "data_type"):
                tensor.ClearField(field.name)
        tensor.dims.append(0)

    # The records are far quicker to search than the proto.
    has_sparse = any(tensor.sparse for tensor in model.iter_tensors())
    for sparse in _iter_sparse(proto) if has_sparse else ():
        if absent(sparse.values) or absent(sparse.indices):
            empty(sparse.values)
            sparse.ClearField("indices")
    for tensor in filter(absent, iter_tensor_protos(proto)):
        empty(tensor)


def _iter_sparse(proto: onnx.ModelProto) -> Iterator[onnx.SparseTensorProto]:
    holders: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    for holder in holders:
        yield from getattr(holder, "sparse_initializer", ())
        for node in holder.node:
            for attribute in node.attribute:
                holders += subgraph_protos(attribute)
                yield from attribute.sparse_tensors
                if attribute.HasField("sparse_tensor"):
                    yield attribute.sparse_tensor


def _nodes(model: Model, proto: onnx.ModelProto) -> Iterator[Fault]:
    yield from _NodeChecker(model, model.opsets, None).faults(model.graph, proto.graph)
    protos = dict(zip(model.functions, proto.functions, strict=True))
    for function in graph_index(model).called_functions:
        opsets = {**model.opsets, **function.opsets}
        yield from _NodeChecker(model, opsets, function.name).faults(function.body, protos[function])


class _NodeChecker:
    def __init__(self, model: Model, opsets: Mapping[str, int], function: str | None) -> None:
        self._opsets, self._function = opsets, function
        self._context = checker.C.CheckerContext()
        self._context.ir_version = max(0, min(model.ir_version, onnx.IR_VERSION))
        self._context.opset_imports = {domain: max(0, min(opset, 1 << 30)) for domain, opset in opsets.items()}
        self._passed: set[object] = set()

    def faults(self, graph: Graph, proto: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Fault]:
        for node, stored in zip(graph.nodes, proto.node, strict=True):
            if node.domain not in self._opsets:
                yield self._not_imported(node.domain, place(node, self._function))
                continue
            alone, inner = stored, list(node.iter_subgraphs()) if node.attributes else []
            if inner:
                alone = _without_subgraphs(stored)
                by_name = {text(attribute.name): attribute for attribute in stored.attribute}
                for name, attribute in node.attributes.items():
                    for pair in zip(attribute.graphs, subgraph_protos(by_name[name]), strict=False):
                        yield from self.faults(*pair)
            # Large graphs repeat a few kinds of node, and a call to the checker is slow.
            attributes = tuple(each.SerializeToString() for each in alone.attribute) if node.attributes else ()
            form = node.domain, node.op_type, tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs)), attributes
            if form in self._passed:
                continue
            if message := self._complaint(alone, node.domain, node.op_type):
                kind = node.op_type, re.sub(r"\(.*\)", "", message)
                yield fault("invalid-node", message, place(node, self._function), EXPORT_AGAIN, kind)
            else:
                self._passed.add(form)

    def _complaint(self, stored: onnx.NodeProto, domain: str, op_type: str) -> str | None:
        """Operators that onnx doesn't define at this opset are judged by the runtime's own schemas instead."""
        newest = defs.C.schema_version_map().get(domain, (0, 0))[1]
        opset = self._opsets[domain]
        if not 1 <= opset <= newest or not defs.has(op_type, opset, domain):
            return None
        if defs.get_schema(op_type, opset, domain).deprecated:
            return None
        if stored.domain != domain:
            stored = onnx.NodeProto.FromString(stored.SerializeToString())
            stored.domain = domain
        return _complaint(checker.check_node, stored, self._context)

    @staticmethod
    def _not_imported(domain: str, location: str) -> Fault:
        # ONNX Runtime assumes its newest opset for the domains that it knows.
        code = "onnx-checker" if domain in kernels.domains() else "invalid-node"
        message = f"the model imports no opset of the domain {domain or 'ai.onnx'!r}"
        return fault(code, message, location, "Add the domain to `opset_import`.", domain)


def _without_subgraphs(node: onnx.NodeProto) -> onnx.NodeProto:
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    for attribute in alone.attribute:
        for graph in subgraph_protos(attribute):
            graph.CopyFrom(_STUB_GRAPH)
    return alone


def _interface(model: Model, proto: onnx.ModelProto) -> Iterator[Fault]:
    fed = {value.name for value in model.graph.inputs}
    for role, values in (("input", proto.graph.input), ("output", proto.graph.output)):
        for value in values:
            if not (message := _complaint(checker.check_value_info, value)):
                continue
            location = f"{role} {text(value.name)!r}"
            if role == "input" and text(value.name) in fed and not _is_typed(value.type):
                yield fault("invalid-value", "the input has no element type", location, "Declare its type.")
            elif _is_typed(value.type) and "'shape'" in message:
                yield fault("onnx-checker", f"the {role} has no shape, not even a rank", location, _TOLERATED, "shape")
            else:
                yield fault("onnx-checker", message, location, _TOLERATED, message)


def _is_typed(proto: onnx.TypeProto) -> bool:
    kind = proto.WhichOneof("value")
    return bool(proto.tensor_type.elem_type if kind == "tensor_type" else kind)


def _whole(proto: onnx.ModelProto) -> Iterator[Fault]:
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    message = _complaint(checker.check_model, proto)
    # An operator that onnx lacks is either the runtime's own or reported as unknown.
    if message and not message.startswith("No Op registered"):
        yield fault("onnx-checker", message, "model", _TOLERATED, message)
