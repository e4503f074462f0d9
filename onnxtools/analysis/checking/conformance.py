"""onnx's checker, on the model without its weights.

The checker stops at its first complaint, so it is asked about each node and each input and output on its own. ONNX
Runtime runs only the check of nodes: the other complaints are warnings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from onnx import checker

from onnxtools.analysis.checking import installed
from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.isolation import Crashed, Guard
from onnxtools.analysis.checking.storage import damage
from onnxtools.analysis.checking.structure import EXPORT_AGAIN
from onnxtools.formats.encoding import text
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.formats.skeleton import Skeleton, iter_tensor_protos, subgraph_protos
from onnxtools.graph.constants import constant_tensor
from onnxtools.graph.index import graph_index
from onnxtools.graph.names import place
from onnxtools.model import Graph, Model, Node
from onnxtools.versions import kernels

_TOLERATED = "Correct it for the tools that run onnx's checker; ONNX Runtime skips this check."
_CHECKER_SECONDS = 60
_STUB_GRAPH = onnx.GraphProto(name="subgraph")


def iter_faults(model: Model, guard: Guard, *, whole: bool, damaged: bool) -> Iterator[Fault]:
    """`whole` also checks the model as one, which would only repeat a fault of the wiring if there is one.

    `damaged` says that tensors of the wrong size have been reported, which hides them from the checker.
    """
    skeleton = Skeleton(model)
    proto = skeleton.proto()
    _empty_absent_tensors(model, proto, skeleton, damaged)
    found = [*_header(proto), *_nodes(model, proto, guard), *_interface(model, proto, guard)]
    yield from found
    if not whole or any(each.kind != "shape" for each in found):
        return
    if newer := _newer_than_onnx(model):
        yield installed.newer_fault(f"the model's {newer}", "model")
    else:
        yield from _whole(proto, guard)


def _header(proto: onnx.ModelProto) -> Iterator[Fault]:
    if not proto.HasField("ir_version"):
        yield fault("invalid-value", "the model has no IR version", "ir_version", "Set `ir_version`.", "ir")


def _newer_than_onnx(model: Model) -> str | None:
    if model.ir_version > onnx.IR_VERSION:
        return f"IR version, {model.ir_version},"
    for domain in installed.DOMAINS:
        if model.opsets.get(domain, 0) > newest_opset(domain):
            return f"opset of {domain or 'ai.onnx'}, {model.opsets[domain]},"
    return None


def _complaint(guard: Guard, check: Callable[..., None], *arguments: Any) -> str | None:
    """Raises `Crashed`."""
    try:
        guard.call(check, *arguments, seconds=_CHECKER_SECONDS)
    except installed.COMPLAINTS as error:
        return installed.complaint_text(error)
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


def _nodes(model: Model, proto: onnx.ModelProto, guard: Guard) -> Iterator[Fault]:
    yield from _NodeChecker(model.opsets, None, guard).faults(model.graph, proto.graph, main=True)
    protos = dict(zip(model.functions, proto.functions, strict=True))
    for function in graph_index(model).called_functions:
        opsets = {**model.opsets, **function.opsets}
        yield from _NodeChecker(opsets, function.name, guard).faults(function.body, protos[function])


class _NodeChecker:
    """Runs onnx's checker on single nodes."""

    def __init__(self, opsets: Mapping[str, int], function: str | None, guard: Guard) -> None:
        self._opsets, self._function, self._guard = opsets, function, guard
        self._context = checker.C.CheckerContext()
        # The runtime doesn't mind a type that is newer than the model's IR version. The check of the whole does.
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = {domain: max(0, min(opset, 1 << 30)) for domain, opset in opsets.items()}
        self._passed: set[object] = set()

    def faults(
        self, graph: Graph, proto: onnx.GraphProto | onnx.FunctionProto, *, main: bool = False
    ) -> Iterator[Fault]:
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
            found = self._fault(node, alone)
            if found is None:
                self._passed.add(form)
            elif main and found.code == "invalid-node" and _is_usable_constant(node):
                yield replace(found, code="onnx-checker", fix=_TOLERATED)
            else:
                yield found

    def _fault(self, node: Node, stored: onnx.NodeProto) -> Fault | None:
        """Operators that onnx doesn't define at this opset are judged by the runtime's own schemas instead."""
        opset, location = self._opsets[node.domain], place(node, self._function)
        if installed.is_newer(node.domain, node.op_type, opset) or _holds_newer_type(node):
            return installed.newer_fault(f"{node.operator} in opset {opset}", location)
        schema = installed.find_schema(node.domain, node.op_type, opset)
        if schema is None or schema.deprecated:
            return None
        if stored.domain != node.domain:
            stored = onnx.NodeProto.FromString(stored.SerializeToString())
            stored.domain = node.domain
        try:
            message = _complaint(self._guard, checker.check_node, stored, self._context)
        except Crashed:
            return installed.crash_fault(location)
        if node.op_type == "Constant" and not node.attributes:
            message = "the Constant has no value"
        if message is None:
            return None
        kind = node.op_type, re.sub(r"\(.*\)", "", message)
        return fault("invalid-node", message, location, EXPORT_AGAIN, kind)

    @staticmethod
    def _not_imported(domain: str, location: str) -> Fault:
        # ONNX Runtime assumes its newest opset for the domains that it knows.
        code = "onnx-checker" if domain in kernels.domains() else "invalid-node"
        message = f"the model imports no opset of the domain {domain or 'ai.onnx'!r}"
        return fault(code, message, location, "Add the domain to `opset_import`.", domain)


def _holds_newer_type(node: Node) -> bool:
    tensors = (tensor for attribute in node.attributes.values() for tensor in attribute.tensors)
    return any(t.dtype.kind != "unknown" and t.dtype.number not in installed.TYPE_NUMBERS for t in tensors)


def _is_usable_constant(node: Node) -> bool:
    """The runtime turns a Constant of the main graph into an initializer ahead of its check of nodes."""
    return len(node.outputs) == 1 and constant_tensor(node) is not None


def _without_subgraphs(node: onnx.NodeProto) -> onnx.NodeProto:
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    for attribute in alone.attribute:
        for graph in subgraph_protos(attribute):
            graph.CopyFrom(_STUB_GRAPH)
    return alone


def _interface(model: Model, proto: onnx.ModelProto, guard: Guard) -> Iterator[Fault]:
    fed = {value.name for value in model.graph.inputs}
    for role, values in (("input", proto.graph.input), ("output", proto.graph.output)):
        for value in values:
            try:
                message = _complaint(guard, checker.check_value_info, value)
            except Crashed:
                message = None
            if message is None:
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


def _whole(proto: onnx.ModelProto, guard: Guard) -> Iterator[Fault]:
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    try:
        message = _complaint(guard, checker.check_model, proto)
    except Crashed:
        yield installed.crash_fault("model")
        return
    # An operator that onnx lacks is either the runtime's own or reported as unknown.
    if message and not message.startswith("No Op registered"):
        yield fault("onnx-checker", message, "model", _TOLERATED, message)
