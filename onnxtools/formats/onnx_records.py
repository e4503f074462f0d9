"""A parsed skeleton to the records of `onnxtools.model`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from onnxtools.formats import limits, schema
from onnxtools.formats.digest import Digest, Kinds, LazyGraph, group_by_kind
from onnxtools.formats.encoding import Names, text
from onnxtools.formats.lazy_attribute import LazyAttribute
from onnxtools.formats.onnx_tensors import TensorReader
from onnxtools.formats.value_types import value_type
from onnxtools.model import (
    NOTHING,
    Attribute,
    Function,
    Graph,
    Model,
    Node,
    Value,
    canonical_domain,
    opset_versions,
)
from onnxtools.records import record
from onnxtools.sources.source import Source

ATTRIBUTE_KINDS = {
    1: ("float", "f"),
    2: ("int", "i"),
    3: ("string", "s"),
    4: ("tensor", "t"),
    5: ("graph", "g"),
    6: ("floats", "floats"),
    7: ("ints", "ints"),
    8: ("strings", "strings"),
    9: ("tensors", "tensors"),
    10: ("graphs", "graphs"),
    11: ("sparse_tensor", "sparse_tensor"),
    12: ("sparse_tensors", "sparse_tensors"),
    13: ("type_proto", "tp"),
    14: ("type_protos", "type_protos"),
}
"""For each `AttributeType`, our name for it and the field that holds its value."""
# Layer after layer has the same attributes of these kinds, so each is converted once.
_REPEATING_KINDS = frozenset({"float", "int", "string", "ints"})
_LIST_KINDS = frozenset({"floats", "ints", "strings"})
_LONG_LIST_BYTES = 1 << 16


@record()
class Origin:
    """What a model was read from, for edits that need its own protobuf."""

    skeleton: bytes
    tensors: TensorReader


def read_model(
    source: Source, skeleton: bytes, warnings: tuple[str, ...] = (), tensors: TensorReader | None = None
) -> Model:
    proto = _parse("Model", skeleton)
    _refuse_incomplete(proto)
    tensors = tensors or TensorReader(source)
    builder = _Builder(tensors)
    graph = builder.lazy_graph(proto.graph)
    functions = tuple(map(builder.function, proto.functions))
    return Model(
        path=source.label,
        format="onnx",
        file_size=source.size,
        ir_version=proto.ir_version,
        opset_import=_opset_import(proto),
        producer_name=text(proto.producer_name),
        producer_version=text(proto.producer_version),
        domain=text(proto.domain),
        model_version=proto.model_version,
        doc_string=text(proto.doc_string),
        metadata=builder.metadata(proto.metadata_props),
        graph=graph,
        _source=source,
        functions=functions,
        external_files=tensors.weight_files.records(),
        warnings=warnings,
        _origin=Origin(skeleton, tensors),
    )


def has_annotations(model: Model) -> bool:
    """Whether the file has training information, device configurations or quantization annotations."""
    if not isinstance(model._origin, Origin):
        return False
    pending = [schema.parse("AnnotatedModel", model._origin.skeleton)]
    while pending:
        for _, value in pending.pop().ListFields():
            if isinstance(value, bytes):
                return True
            pending.append(value)
    return False


def _parse(message: str, data: bytes) -> Any:
    try:
        return schema.parse(message, data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise limits.past_limit("the nesting of subgraphs", limits.MAX_GRAPH_DEPTH) from error
        raise limits.damaged("it is not valid protobuf") from error


def _refuse_incomplete(proto: Any) -> None:
    """A file that is cut between two fields still parses. Writers put `opset_import` right after the graph."""
    if not proto.HasField("graph"):
        raise limits.truncated("it ends before the model's graph")
    if proto.ir_version >= 3 and not (proto.opset_import or proto.metadata_props or proto.functions):
        raise limits.truncated("it ends before `opset_import`, unless it was written without one")


def _opset_import(proto: Any) -> tuple[tuple[str | None, int], ...]:
    return tuple((text(each.domain) if each.HasField("domain") else None, each.version) for each in proto.opset_import)


class _Builder:
    """Makes the records of one model, sharing the names and attributes that repeat."""

    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._name = Names().__getitem__
        self._seen: dict[bytes, Attribute] = {}
        self._graphs = 0
        self._depth = 0
        self._converters: dict[str, Callable[[Any], Any]] = {
            "tensor": tensors.dense,
            "sparse_tensor": tensors.sparse,
            "graph": self._subgraph,
            "type_proto": value_type,
        }

    def graph(self, proto: Any) -> Graph:
        number = self._graphs = self._graphs + 1
        return Graph(
            name=text(proto.name),
            nodes=tuple(map(self._node, proto.node)),
            declared_inputs=tuple(map(self._value, proto.input)),
            outputs=tuple(map(self._value, proto.output)),
            initializers=(
                *map(self._tensors.dense, proto.initializer),
                *map(self._tensors.sparse, proto.sparse_initializer),
            ),
            value_info=tuple(map(self._value, proto.value_info)),
            _flat=self._graphs == number,
        )

    def lazy_graph(self, proto: Any) -> Graph:
        """Records are made now only of the first of each kind, which also raises for all that the others would."""
        number = self._graphs = self._graphs + 1
        inputs, outputs = tuple(map(self._value, proto.input)), tuple(map(self._value, proto.output))
        nodes, dense = Kinds(proto.node, self._node), Kinds(proto.initializer, self._tensors.dense)
        is_sorted_ssa = group_by_kind(proto, nodes, dense)
        sparse = tuple(map(self._tensors.sparse, proto.sparse_initializer))
        value_info, flat = tuple(map(self._value, proto.value_info)), self._graphs == number
        graph = Graph(
            text(proto.name), nodes.firsts(), inputs, outputs, dense.firsts() + sparse, value_info, _flat=flat
        )
        return LazyGraph.of(
            Digest(graph, nodes.copies | dense.copies, is_sorted_ssa and flat),
            nodes=nodes.records,
            initializers=lambda: dense.records() + sparse,
        )

    def _subgraph(self, proto: Any) -> Graph:
        self._depth += 1
        if self._depth > limits.MAX_GRAPH_DEPTH:
            raise limits.past_limit("the nesting of subgraphs", limits.MAX_GRAPH_DEPTH)
        graph = self.graph(proto)
        self._depth -= 1
        return graph

    def function(self, proto: Any) -> Function:
        value_info = tuple(map(self._value, proto.value_info))
        types = {value.name: value.type for value in value_info}
        inputs, outputs = (
            tuple(Value(name, types.get(name)) for name in map(self._name, names))
            for names in (proto.input, proto.output)
        )
        return Function(
            name=text(proto.name),
            domain=canonical_domain(text(proto.domain)),
            overload=text(proto.overload),
            body=Graph(text(proto.name), tuple(map(self._node, proto.node)), inputs, outputs, (), value_info),
            attributes={**dict.fromkeys(map(text, proto.attribute)), **self._attributes(proto.attribute_proto)},
            opsets=opset_versions(_opset_import(proto)),
        )

    def metadata(self, entries: Any) -> Mapping[str, str]:
        return {self._name(entry.key): self._name(entry.value) for entry in entries[:]}

    def _value(self, proto: Any) -> Value:
        return Value(self._name(proto.name), value_type(proto.type))

    def _node(self, proto: Any) -> Node:
        # Slicing a repeated field is about twice as fast as iterating over it.
        name, inputs, outputs = proto.name, proto.input[:], proto.output[:]
        try:
            "".join((name, *inputs, *outputs))  # One test for all: a string that is not UTF-8 comes as bytes.
        except TypeError:
            name, inputs, outputs = text(name), map(text, inputs), map(text, outputs)
        attributes, metadata, domain, overload = proto.attribute, proto.metadata_props, proto.domain, proto.overload
        return Node(
            self._name(proto.op_type),
            domain and canonical_domain(self._name(domain)),
            name,
            tuple(inputs),
            tuple(outputs),
            self._attributes(attributes) if attributes else NOTHING,
            self.metadata(metadata) if metadata else NOTHING,
            overload and text(overload),
        )

    def _attributes(self, stored: Any) -> dict[str, Attribute]:
        found = {}
        for data in stored[:]:
            attribute = self._seen.get(data)
            if attribute is None:
                attribute = self._attribute(data)
                if attribute.kind in _REPEATING_KINDS:
                    self._seen[data] = attribute
            found[attribute.name] = attribute
        return found

    def _attribute(self, data: bytes) -> Attribute:
        proto = _parse("Attribute", data)
        name = self._name(proto.name)
        kind, field = ATTRIBUTE_KINDS.get(proto.type) or _kind_by_content(proto)
        if proto.ref_attr_name or not field:
            return Attribute(name, kind, None, text(proto.ref_attr_name))
        if kind in _LIST_KINDS and len(data) >= _LONG_LIST_BYTES:
            return LazyAttribute.of(name, kind, partial(_read_list, data, field))
        value, convert = getattr(proto, field), self._converters.get(kind.removesuffix("s"))
        if kind.endswith("s"):
            return Attribute(name, kind, tuple(map(convert, value) if convert else value[:]))
        return Attribute(name, kind, convert(value) if convert else value)


def _read_list(data: bytes, field: str) -> tuple[Any, ...]:
    return tuple(getattr(schema.parse("Attribute", data), field)[:])


def _kind_by_content(proto: Any) -> tuple[str, str]:
    """IR 1 did not record an attribute's type."""
    present = {field.name for field, _ in proto.ListFields()}
    return next((entry for entry in ATTRIBUTE_KINDS.values() if entry[1] in present), ("undefined", ""))
