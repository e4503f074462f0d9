"""The copy of a model that onnxsim gets, and the way back from its result.

onnxsim believes every stored shape, merges equal nodes even if they are random, and insists on onnx's checker, which
refuses some models that run. So the copy stores only shapes that the shape pass derived from the inputs. Whatever
onnxsim must not touch becomes a placeholder: a node of a private domain, with an operator of its own.
"""

from collections import Counter
from collections.abc import Iterator

import onnx
from onnx import defs, helper

from onnxtools.edit.opset.ir_versions import newest_feature
from onnxtools.edit.simplify.growth import costly_folds
from onnxtools.edit.stored_shapes import storable_type
from onnxtools.formats.skeleton import iter_graphs, iter_tensor_protos
from onnxtools.formats.to_proto import type_proto
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.operators.facts import UNKNOWN, Fact
from onnxtools.rewrite.dims import iter_dims
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.editor import FIRST_IR_WITH_CONSTANT_INITIALIZERS, After, Before, Editor
from onnxtools.rewrite.pruning import remove, remove_named
from onnxtools.shapes.inference import infer
from onnxtools.verify.random_draws import random_nodes

_DOMAIN = "onnxtools.placeholder"


class Screen:
    """Makes the draft for onnxsim, with placeholders for what it must not touch, and puts those back."""

    def __init__(self, draft: Draft, spare_bytes: int) -> None:
        """`spare_bytes` is how much folding may add to the file."""
        draft = _without_redefined_constants(draft)
        self._original, self._skeleton = draft.proto, draft.skeleton
        self.draft = draft.copy()
        self._hidden: dict[str, tuple[onnx.NodeProto, list[str]]] = {}
        """By the operator of its placeholder: a node, and the values that must keep their names for it."""
        self._optional = _optional_inputs(draft.proto)
        graph = self.draft.proto.graph
        remove_named(graph.initializer, self._optional)
        _forget_shapes(graph)
        shapes = infer(self.draft.model())
        self._facts = {found.graph: found.facts for found in shapes.graph.iter_graphs()}
        self._editor = Editor(self.draft, shapes.model)

        vertices = list(shapes.index.main.iter_vertices())
        hidden = {vertex for vertex in vertices if not self._is_standard(vertex, shapes.model)}
        hidden.update(random_nodes(shapes.model))
        hidden |= costly_folds(shapes, hidden, spare_bytes)
        for vertex, node in zip(vertices, iter_node_protos(draft.proto.graph), strict=False):
            if vertex in hidden:
                self._hide(vertex, node)
            elif node.domain != vertex.node.domain:  # onnxsim doesn't know "ai.onnx" for the default domain.
                self._editor.node(vertex).domain = vertex.node.domain
        self._hide_sources()
        self._type_outputs(shapes.graph.outputs)
        self._editor.commit(sort=True)
        self._write_header(shapes.model)

    def restore(self, result: Draft) -> Draft:
        """The original with onnxsim's nodes and weights, so that its metadata and its ends stay as they are."""
        merged, simplified = onnx.ModelProto(), result.proto
        merged.CopyFrom(self._original)
        graph, original = merged.graph, self._original.graph
        for part in ("node", "initializer"):
            graph.ClearField(part)
        graph.initializer.extend(tensor for tensor in original.initializer if tensor.name in self._optional)
        self._read_in(merged)
        graph.node.extend(simplified.graph.node)
        graph.initializer.extend(simplified.graph.initializer)
        remove_named(graph.input, {tensor.name for tensor in original.initializer} - self._optional)
        if graph.initializer:
            merged.ir_version = max(merged.ir_version, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        for each in reversed(list(iter_graphs(graph))):
            self._reveal(each)

        # onnxsim stores a type for every value, which can take more bytes than the nodes do.
        declared = {value.name for each in iter_graphs(original) for value in each.value_info}
        graph.ClearField("value_info")
        graph.value_info.extend(simplified.graph.value_info)
        for each in iter_graphs(graph):
            remove(each.value_info, [value.name not in declared for value in each.value_info])
        remove_named(graph.value_info, {value.name for value in (*graph.input, *graph.output)})
        imported = {_DOMAIN, "", *(opset.domain for opset in merged.opset_import)}
        merged.opset_import.extend(opset for opset in simplified.opset_import if opset.domain not in imported)
        _restore_notes(original, graph)
        return Draft(merged, result.skeleton)

    def _read_in(self, proto: onnx.ModelProto) -> None:
        """The large tensors that onnxsim never saw are in the original's files, and not in those of its result."""
        for tensor in filter(self._skeleton.is_elsewhere, iter_tensor_protos(proto)):
            data = b"".join(self._skeleton.tensor(tensor).iter_bytes())
            self._skeleton.clear(tensor)
            tensor.raw_data = data

    def _is_standard(self, vertex: Vertex, model: Model) -> bool:
        """Whether ONNX defines it, with these attributes, in the model's opset."""
        node = vertex.node
        if node.domain not in model.opsets or self._editor.index.callee(node):
            return False
        try:
            schema = defs.get_schema(node.op_type, model.opsets[node.domain], node.domain)
        except defs.SchemaError:
            return False
        required = {name for name, attribute in schema.attributes.items() if attribute.required}
        is_sparse = any(attribute.kind == "sparse_tensor" for attribute in node.attributes.values())
        return required <= node.attributes.keys() <= schema.attributes.keys() and not (schema.deprecated or is_sparse)

    def _placeholder(self, node: onnx.NodeProto, captures: list[str]) -> onnx.NodeProto:
        operator = f"Node{len(self._hidden)}"
        self._hidden[operator] = node, captures
        return helper.make_node(operator, [*node.input, *captures], node.output, domain=_DOMAIN)

    def _hide(self, vertex: Vertex, original: onnx.NodeProto) -> None:
        captures = [name for scope in vertex.subgraphs for name in scope.captures]
        self._editor.replace(vertex, [self._placeholder(original, captures)])
        graph, facts = self._editor.graph(vertex.scope), self._facts.get(vertex.scope.graph, {})
        for wire in filter(None, vertex.outputs):
            if not wire.is_output and (derived := storable_type(facts.get(wire.name, UNKNOWN))):
                graph.value_info.add(name=wire.name, type=type_proto(derived))

    def _hide_sources(self) -> None:
        """onnxsim can't take a sparse weight, or an input of unknown rank."""
        graph = self.draft.proto.graph
        weights = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if _lacks_rank(value) and value.name not in weights]
        names += (sparse.values.name for sparse in graph.sparse_initializer)
        remove_named(graph.input, {*names, *weights})
        graph.ClearField("sparse_initializer")
        if names:
            source = self._placeholder(onnx.NodeProto(output=dict.fromkeys(names)), [])
            self._editor.add(Before(self._editor.index.main), [source])

    def _type_outputs(self, facts: tuple[Fact, ...]) -> None:
        """The checker wants a rank. An output without one goes into a placeholder, whose own type is arbitrary."""
        for value, fact in zip(self.draft.proto.graph.output, facts, strict=True):
            if derived := storable_type(fact):
                value.type.CopyFrom(type_proto(derived))
            if _lacks_rank(value):
                name = self._editor.names.fresh("output")
                sink = self._placeholder(onnx.NodeProto(output=[name]), [value.name])
                self._editor.add(After(self._editor.index.main), [sink])
                value.CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []))

    def _write_header(self, model: Model) -> None:
        proto = self.draft.proto
        for field in ("functions", "metadata_props", "opset_import"):
            proto.ClearField(field)
        proto.opset_import.extend(helper.make_opsetid(*pair) for pair in {**model.opsets, _DOMAIN: 1}.items())
        proto.ir_version = min(proto.ir_version, onnx.IR_VERSION)
        needed, _ = newest_feature(self.draft.model(), model.path)
        proto.ir_version = max(proto.ir_version, needed, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        for graph in iter_graphs(proto.graph):
            graph.name = graph.name or "graph"

    def _reveal(self, graph: onnx.GraphProto) -> None:
        """Put each hidden node in its placeholder's place. A value that it captures may need its name back."""
        nodes = onnx.GraphProto().node
        made: set[str] = set()
        for node in graph.node:
            original, captures = self._hidden[node.op_type] if node.domain == _DOMAIN else (None, [])
            made.update(node.output)
            if original is None:
                nodes.append(node)
                continue
            count = len(original.input)
            for old, new in zip(captures, node.input[count:], strict=True):
                if old != new and old not in made:
                    nodes.append(helper.make_node("Identity", [new], [old]))
                    made.add(old)
            if original.op_type:
                own = onnx.ModelProto(graph=onnx.GraphProto(node=[original]))
                self._read_in(own)
                nodes.extend(own.graph.node)
                nodes[-1].input[:], nodes[-1].output[:] = node.input[:count], node.output
        graph.ClearField("node")
        graph.node.extend(nodes)


def _without_redefined_constants(draft: Draft) -> Draft:
    """onnxruntime lets two Constant nodes have one output, and gives every reader the later one."""
    draft = draft.copy()
    nodes = draft.proto.graph.node
    last = {tuple(node.output): position for position, node in enumerate(nodes) if node.op_type == "Constant"}
    remove(nodes, [position < last.get(tuple(node.output), 0) for position, node in enumerate(nodes)])
    return draft


def _optional_inputs(model: onnx.ModelProto) -> set[str]:
    """The inputs with a default. Where every weight is one, that is the exporter's habit and not an interface."""
    weights = {tensor.name for tensor in model.graph.initializer}
    listed = weights.intersection(value.name for value in model.graph.input)
    return set() if listed == weights or model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS else listed


def _forget_shapes(main: onnx.GraphProto) -> None:
    """Of all stored shapes, a runtime enforces only the sizes of the inputs."""
    for value in main.input:
        dims = list(iter_dims(value.type))
        names = Counter(dim.dim_param for dim in dims)
        for dim in dims:
            # Exporters write -1, "?" or one name for axes that have nothing to do with each other.
            if dim.dim_value < 0 or dim.dim_param == "?" or (dim.dim_param and names[dim.dim_param] > 1):
                dim.Clear()
    for graph in iter_graphs(main):
        # onnxruntime needs the ranks of a loop's inputs.
        for value in graph.input if graph is not main else ():
            for dim in iter_dims(value.type):
                dim.Clear()
        for value in (*graph.value_info, *graph.output):
            for tensor in _iter_tensor_types(value.type):
                tensor.ClearField("shape")


def _iter_tensor_types(value_type: onnx.TypeProto) -> Iterator[onnx.TypeProto.Tensor]:
    match value_type.WhichOneof("value"):
        case "tensor_type":
            yield value_type.tensor_type
        case "sequence_type" | "optional_type" as kind:
            yield from _iter_tensor_types(getattr(value_type, kind).elem_type)


def _lacks_rank(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.WhichOneof("value")
    return kind is None or (kind == "tensor_type" and not value.type.tensor_type.HasField("shape"))


def _restore_notes(original: onnx.GraphProto, merged: onnx.GraphProto) -> None:
    """Exporters record a node's module and source line in its metadata."""
    nodes = iter_node_protos(original)
    noted = {(node.op_type, *node.output): node for node in nodes if node.metadata_props or node.doc_string}
    for node in iter_node_protos(merged) if noted else ():
        if before := noted.get((node.op_type, *node.output)):
            del node.metadata_props[:]
            node.MergeFrom(onnx.NodeProto(metadata_props=before.metadata_props))
            if isinstance(before.doc_string, str) and before.doc_string:
                node.doc_string = before.doc_string
