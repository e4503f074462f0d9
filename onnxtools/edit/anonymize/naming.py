"""Neutral names for all that the model's author named. Equal names stay equal, so every scope resolves as before."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from onnxtools.edit.anonymize.fields import strip
from onnxtools.edit.anonymize.standard_names import is_public, is_public_attribute, is_public_domain
from onnxtools.graph.links import Wire
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.editor import Editor
from onnxtools.rewrite.pruning import remove

_WORD = re.compile(r"[^\W\d]\w*")
_ARITHMETIC = re.compile(r"[\w +\-*/%(),]+")


class Namer:
    """Hands out a neutral name for each original one."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.values: dict[str, str] = {"": ""}
        self.operators: dict[str, str] = {}
        self._domains: dict[str, str] = {}
        self._attributes: dict[str, str] = {"": ""}
        self._overloads: dict[str, str] = {"": ""}
        self._dims: dict[str, str] = {"": "", "?": "?"}

    def rename(self, draft: Draft) -> None:
        """It also strips the model of its metadata."""
        self._rename_values(Editor(draft))
        model = draft.proto
        messages = strip(model)
        self._name_dims([message for message in messages if isinstance(message, onnx.TensorShapeProto.Dimension)])
        for attribute in _iter_attributes(model.graph):
            attribute.ClearField("ref_attr_name")
        for function in model.functions:
            self._new(self.operators, function.name, "Function")
        for message in messages:
            self._rename(message)

    def _new(self, names: dict[str, str], old: str, prefix: str) -> str:
        if old not in names:
            names[old] = self._next(prefix)
        return names[old]

    def _next(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def _rename_values(self, editor: Editor) -> None:
        main, wires = editor.index.main, editor.index.wires
        undefined = [wire for root in editor.index.roots for wire in root.captures.values()]
        weights = [wire for wire in wires if wire.constant and not wire.producer]
        names: dict[Wire, str] = {}
        for prefix, group in (
            ("input", main.inputs),
            ("output", main.outputs),
            ("w", weights),
            ("v", wires + undefined),
        ):
            names.update((wire, self._new(self.values, wire.name, prefix)) for wire in group)
        for scope in editor.index.scopes.values():
            stored = editor.graph(scope).value_info
            remove(stored, [scope.find(value.name) is None for value in stored])
        editor.rename(names)

    def _name_dims(self, dims: list[onnx.TensorShapeProto.Dimension]) -> None:
        """A formula in other dims, such as "past + new", stays one."""
        named = [dim for dim in dims if dim.dim_param]
        for dim in named:
            if isinstance(dim.dim_param, str) and _WORD.fullmatch(dim.dim_param):
                self._new(self._dims, dim.dim_param, "d")
        words = {"max": "max", "min": "min"} | self._dims
        for dim in named:
            text = dim.dim_param
            found = _WORD.findall(text) if isinstance(text, str) and _ARITHMETIC.fullmatch(text) else []
            if found and all(word in words for word in found):
                dim.dim_param = _WORD.sub(lambda match: words[match[0]], text)
            else:
                dim.dim_param = self._new(self._dims, text, "d")

    def _rename(self, message: Any) -> None:
        match message:
            case onnx.NodeProto():
                self._rename_call(message, "op_type", message.attribute)
                message.name = self._next("n")
            case onnx.FunctionProto():
                for attribute in _iter_attributes(message):
                    if attribute.ref_attr_name:
                        attribute.ref_attr_name = self._attribute(message, message.name, attribute.ref_attr_name)
                message.attribute[:] = [self._attribute(message, message.name, name) for name in message.attribute]
                self._rename_call(message, "name", message.attribute_proto)
            case onnx.GraphProto():
                message.name = self._next("graph")
            case onnx.AttributeProto():
                sparse = [message.sparse_tensor, *message.sparse_tensors]
                for tensor in (message.t, *message.tensors, *(each.values for each in sparse)):
                    if tensor.name:
                        tensor.ClearField("name")
            case onnx.SparseTensorProto():
                message.indices.ClearField("name")
            case onnx.OperatorSetIdProto():
                message.domain = self._domain(message.domain)

    def _rename_call(self, call: onnx.NodeProto | onnx.FunctionProto, field: str, attributes: Iterable[Any]) -> None:
        """A node, or the function that it calls. `field` holds the operator's name."""
        op_type = getattr(call, field)
        for attribute in attributes:
            attribute.name = self._attribute(call, op_type, attribute.name)
        if not is_public(call.domain, op_type):
            setattr(call, field, self._new(self.operators, op_type, "Custom"))
        if call.domain:
            call.domain = self._domain(call.domain)
        if call.overload:
            call.overload = self._new(self._overloads, call.overload, "overload")

    def _attribute(self, call: onnx.NodeProto | onnx.FunctionProto, op_type: str, name: str) -> str:
        if is_public_attribute(call.domain, op_type, name):
            return name
        # Checkers skip an attribute whose name starts so.
        return self._new(self._attributes, name, "__a" if name[:2] == "__" else "a")

    def _domain(self, domain: str) -> str:
        return domain if is_public_domain(domain) else self._new(self._domains, domain, "domain")


def _iter_attributes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.AttributeProto]:
    for node in iter_node_protos(body):
        yield from node.attribute
