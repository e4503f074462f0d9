"""`Cutter`: the one way to make a model of some nodes of another.

    cutter = Cutter(draft)
    start, end = map(cutter.index.main.find, ("hidden", "logits"))
    piece = cutter.cut(cutter.needed([end], {start}), [end], inputs=[start])

Tensors are copied as the skeleton has them, so no weight is read. A cut costs in proportion to the piece.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.to_proto import array_proto
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Model, canonical_domain
from onnxtools.rewrite.draft import Draft, iter_node_protos, pair_all_graphs
from onnxtools.rewrite.editor import FIRST_IR_WITH_CONSTANT_INITIALIZERS
from onnxtools.rewrite.fresh_names import FreshNames
from onnxtools.rewrite.pruning import remove

_FIELDS_BY_VALUE = ("initializer", "sparse_initializer", "input", "output", "value_info", "quantization_annotation")


class Cutter:
    def __init__(self, draft: Draft, model: Model | None = None) -> None:
        """`model` saves reading the draft again, and must describe it. The draft stays as it is."""
        self._draft = draft
        self.model = model or draft.model()
        self.index = graph_index(self.model)
        self._graphs = {self.index.scopes[graph]: proto for proto, graph in pair_all_graphs(draft.proto, self.model)}
        self._header = draft.copy().proto
        self._header.ClearField("graph")
        self._header.ClearField("training_info")
        self._own_names: dict[Wire, str] = {}

    def needed(self, outputs: Iterable[Wire], stops: Container[Wire] = ()) -> list[Vertex]:
        """The nodes that compute `outputs`, back to `stops` or else to the inputs, in an order in which they run."""
        wires = reach(outputs, lambda wire: wire.producer.needs if wire.producer and wire not in stops else ())
        vertices = {wire.producer for wire in wires if wire.producer and wire not in stops}
        return sorted(vertices, key=self._ranks.__getitem__)

    def cut(
        self,
        vertices: Sequence[Vertex],
        outputs: Sequence[Wire],
        *,
        inputs: Sequence[Wire] = (),
        constants: Mapping[Wire, NDArray[Any]] | None = None,
        types: Mapping[Wire, onnx.ValueInfoProto] | None = None,
    ) -> Draft:
        """A model of these nodes, in this order, with the initializers and functions that they need.

        `inputs` are fed and `constants` stored, in place of the model's own values. Any other value that the nodes
        read and don't make is an input too. An end has its type from `types`, or else as it is declared.
        The nodes may lie in a subgraph and in the graphs around it.
        """
        constants, types = constants or {}, types or {}
        given = {*inputs, *constants}
        made = {wire: None for vertex in vertices for wire in vertex.outputs if wire and wire not in given}
        read = dict.fromkeys([*(wire for vertex in vertices for wire in vertex.needs), *outputs])
        sources = [wire for wire in read if wire not in made and wire not in given]
        weights = {wire for wire in sources if wire.constant and not wire.producer}
        inputs = [*inputs, *(wire for wire in sources if wire not in weights)]
        self._refuse_hidden_names([*inputs, *constants, *weights, *made])

        proto = onnx.ModelProto()
        proto.CopyFrom(self._header)
        graph = proto.graph
        graph.name = self.model.graph.name or "piece"
        graph.metadata_props.extend(self._draft.proto.graph.metadata_props)
        graph.input.extend(types.get(wire) or self.declared(wire) for wire in inputs)
        graph.output.extend(types.get(wire) or self.declared(wire) for wire in outputs)
        graph.node.extend(self._node(vertex, given) for vertex in vertices)
        self._add_stored(graph, weights, weights | (made.keys() - set(outputs)))
        graph.initializer.extend(array_proto(array, wire.name) for wire, array in constants.items())
        if proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
            _list_weights_as_inputs(graph)
        drop_unused_functions(proto)
        return Draft(proto, self._draft.skeleton)

    def declared(self, wire: Wire) -> onnx.ValueInfoProto:
        """A value as the file declares it, or else without a type."""
        for field in ("input", "output", "value_info"):
            for value in self._stored(field, [wire]):
                return onnx.ValueInfoProto.FromString(value.SerializeToString())
        return onnx.ValueInfoProto(name=wire.name)

    def own_name(self, wire: Wire) -> str:
        """The name under which a node of a piece writes a value that is fed or stored in its place."""
        if wire not in self._own_names:
            self._own_names[wire] = self._names.fresh(f"{wire.name}_unused")
        return self._own_names[wire]

    @cached_property
    def _names(self) -> FreshNames:
        return FreshNames(wire.name for wire in self.index.wires)

    @cached_property
    def _ranks(self) -> dict[Vertex, int]:
        ordered = (vertex for root in self.index.roots for vertex in iter_in_order(self.index, root))
        return {vertex: rank for rank, vertex in enumerate(ordered)}

    @cached_property
    def _entries(self) -> dict[tuple[str, Scope | None, str], list[tuple[int, Any]]]:
        """By field, graph and the name of a value: what the file stores of it, with its rank in the file."""
        entries = defaultdict(list)
        for field in _FIELDS_BY_VALUE:
            stored = ((scope, entry) for scope, graph in self._graphs.items() for entry in getattr(graph, field, ()))
            for rank, (scope, entry) in enumerate(stored):
                entries[field, scope, _value_name(entry)].append((rank, entry))
        return dict(entries.items())

    def _stored(self, field: str, wires: Iterable[Wire]) -> list[Any]:
        ranked = dict(pair for wire in wires for pair in self._entries.get((field, wire.scope, wire.name), ()))
        return [ranked[rank] for rank in sorted(ranked)]

    def _node(self, vertex: Vertex, given: Collection[Wire]) -> onnx.NodeProto:
        node = onnx.NodeProto()
        node.CopyFrom(self._graphs[vertex.scope].node[vertex.position])
        for wire in vertex.outputs:
            if wire and wire in given:
                node.output[wire.slot] = self.own_name(wire)
        return node

    def _add_stored(self, graph: onnx.GraphProto, weights: Collection[Wire], values: Collection[Wire]) -> None:
        for field in ("initializer", "sparse_initializer", "input"):
            getattr(graph, field).extend(self._stored(field, weights))
        graph.value_info.extend(self._stored("value_info", values))
        names = {wire.name for wire in weights}
        for note in self._stored("quantization_annotation", values):
            if names.issuperset(pair.value for pair in note.quant_parameter_tensor_names):
                graph.quantization_annotation.append(note)

    def _refuse_hidden_names(self, wires: Iterable[Wire]) -> None:
        """A subgraph may use a name of the graphs around it, and a piece has only one graph for both."""
        owners: dict[str, Wire] = {}
        for wire in wires:
            if owners.setdefault(wire.name, wire) is not wire:
                raise OnnxToolsError(f"{self.model.path}: the piece has two values named {wire.name!r}. Cut elsewhere.")


def iter_in_order(index: GraphIndex, scope: Scope) -> Iterator[Vertex]:
    """The nodes in an order in which they can run, each followed by those of its subgraphs."""
    for node in index.order(scope.graph):
        vertex = index.vertex(node)
        yield vertex
        for subgraph in vertex.subgraphs:
            yield from iter_in_order(index, subgraph)


def drop_unused_functions(proto: onnx.ModelProto) -> None:
    """Remove the functions that the main graph doesn't reach, and the imports that no node needs."""
    bodies = {_key(function.domain, function.name, function.overload): function for function in proto.functions}

    def operators(body: Any) -> set[tuple[str, str, str]]:
        return {_key(node.domain, node.op_type, node.overload) for node in iter_node_protos(body)}

    used = reach(operators(proto.graph), lambda key: operators(bodies[key]) if key in bodies else ())
    remove(proto.functions, [_key(each.domain, each.name, each.overload) not in used for each in proto.functions])
    domains = {"", *(domain for domain, _, _ in used)}
    for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
        remove(imports, [canonical_domain(entry.domain) not in domains for entry in imports])


def _key(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return canonical_domain(domain), name, overload


def _value_name(entry: Any) -> Any:
    match entry:
        case str():  # An input or output of a function, which has no type.
            return None
        case onnx.SparseTensorProto():
            return entry.values.name
        case onnx.TensorAnnotation():
            return entry.tensor_name
    return entry.name


def _list_weights_as_inputs(graph: onnx.GraphProto) -> None:
    listed = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if tensor.name not in listed:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
