"""`Editor`: the one way to change the graphs of a draft.

    editor = Editor(draft)
    for vertex in editor.index.vertices:
        if vertex.operator == "Relu":
            halved = editor.insert(Before(vertex), "Mul", [vertex.node.inputs[0], editor.constant("half", half)])
            editor.set_input(vertex, 0, halved)
    editor.commit()

Nodes and values are named by their links, which describe the draft as it was when the editor opened. So a name that
two subgraphs both define is never confused. Operands and attributes change at once. New nodes take their places, and
old ones leave, at `commit`, which ends the edit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from onnxtools.formats.to_proto import array_proto
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft, pair_all_graphs
from onnxtools.rewrite.fresh_names import FreshNames, iter_names
from onnxtools.rewrite.pruning import prune

FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4
"""Below it, every initializer is listed as an input too."""


@dataclass(frozen=True, slots=True)
class Before:
    """Just ahead of a node, or at the start of a graph."""

    anchor: Vertex | Scope


@dataclass(frozen=True, slots=True)
class After:
    """Just behind a node, or at the end of a graph."""

    anchor: Vertex | Scope


class Editor:
    """One edit of a draft, which `commit` ends."""

    def __init__(self, draft: Draft, model: Model | None = None) -> None:
        """`model` saves reading the draft again. It must describe the draft, or the one that it is a copy of."""
        self.draft = draft
        self.model = model or draft.model()
        self.index = graph_index(self.model)
        self._graphs = {self.index.scopes[graph]: proto for proto, graph in pair_all_graphs(draft.proto, self.model)}
        self._initializers = self._find_initializers()
        self._added: dict[Scope, dict[Before | After, list[onnx.NodeProto]]] = {}
        self._removed: set[Vertex] = set()
        self._released: set[str] = set()
        self._read_anew: set[str] = set()
        self._constants: dict[tuple[Scope, str, tuple[int, ...], bytes], str] = {}

    # The messages behind the links

    def graph(self, scope: Scope) -> Any:
        """A `GraphProto`, or the `FunctionProto` for a function's body."""
        return self._graphs[scope]

    def node(self, vertex: Vertex) -> onnx.NodeProto:
        node: onnx.NodeProto = self._graphs[vertex.scope].node[vertex.position]
        return node

    def tensor(self, wire: Wire) -> onnx.TensorProto | None:
        """The initializer, or the tensor of a Constant node. For a sparse one, its values."""
        if wire.constant is None:
            return None
        if wire.producer is None:
            return self._initializers.get(wire)
        for attribute in self.node(wire.producer).attribute:
            if attribute.HasField("t"):
                return attribute.t
            if attribute.HasField("sparse_tensor"):
                return attribute.sparse_tensor.values
        return None

    def _find_initializers(self) -> dict[Wire, onnx.TensorProto]:
        found = {}
        for scope, graph in self._graphs.items():
            if isinstance(graph, onnx.GraphProto):
                tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
                stored = {wire.name: wire for wire in scope.wires if wire.constant and not wire.producer}
                found.update({stored[tensor.name]: tensor for tensor in tensors if tensor.name in stored})
        return found

    # Adding

    @cached_property
    def names(self) -> FreshNames:
        return FreshNames(iter_names(self.model))

    def constant(self, hint: str, values: NDArray[Any], scope: Scope | None = None) -> str:
        """A value that `scope` can read, by default the main graph and its subgraphs. Equal ones are stored once."""
        root = scope.root if scope else self.index.main
        key = root, values.dtype.name, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants[key] = self.store(array_proto(values, self.names.fresh(hint)), root).name
        return self._constants[key]

    def store(self, tensor: onnx.TensorProto, scope: Scope | None = None) -> onnx.TensorProto:
        """Make a copy of a tensor an initializer of the main graph, or in a function a Constant. Returns the copy."""
        if scope and scope.function:
            node = helper.make_node("Constant", [], [tensor.name], value=tensor)
            self.add(Before(scope.root), [node])
            return node.attribute[0].t
        graph = self.draft.proto.graph
        graph.initializer.append(tensor)
        if self.draft.proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        return graph.initializer[-1]

    def insert(
        self, place: Before | After, op_type: str, inputs: Sequence[str], output: str = "", **attributes: Any
    ) -> str:
        """Add a node with one output, which is returned. Its name and metadata put it in its neighbour's module."""
        neighbour = self.node(place.anchor) if isinstance(place.anchor, Vertex) else onnx.NodeProto()
        name = self.names.fresh(f"{neighbour.name or output or next(iter(inputs), '')}_{op_type}")
        node = helper.make_node(op_type, inputs, [output or name], name, **attributes)
        node.metadata_props.extend(neighbour.metadata_props)
        self.add(place, [node])
        return output or name

    def add(self, place: Before | After, nodes: Iterable[onnx.NodeProto]) -> None:
        """Those that are added at one place keep their order."""
        scope = place.anchor.scope if isinstance(place.anchor, Vertex) else place.anchor
        for node in nodes:
            self._added.setdefault(scope, {}).setdefault(place, []).append(node)
            self._read_anew.update(node.input)

    # Changing

    def set_input(self, vertex: Vertex, slot: int, name: str) -> None:
        inputs = self.node(vertex).input
        inputs.extend([""] * (slot + 1 - len(inputs)))
        self._released.add(inputs[slot])
        self._read_anew.add(name)
        inputs[slot] = name

    def set_constant(self, vertex: Vertex, slot: int, values: NDArray[Any]) -> None:
        """Give an operand these values: in place if it is a constant that nothing else reads, else as a new one."""
        wire = vertex.inputs[slot]
        assert wire
        is_sole_reader = len(wire.uses) == 1 and not wire.returned_by and wire.name not in self._read_anew
        tensor = self.tensor(wire) if is_sole_reader and wire.constant and not wire.constant.sparse else None
        new = array_proto(values)
        if tensor is not None and (tensor.data_type, tensor.dims) == (new.data_type, new.dims):
            self.draft.skeleton.clear(tensor)
            tensor.raw_data = new.raw_data
        else:
            self.set_input(vertex, slot, self.constant(f"{wire.name}_changed", values, vertex.scope))

    def redirect(self, wire: Wire, name: str) -> None:
        """Every node that reads a value reads another in its place."""
        for vertex, slot in wire.uses:
            self.set_input(vertex, slot, name)

    def rename(self, names: Mapping[Wire, str]) -> None:
        """All at once, so that two can swap. Call it ahead of the other changes, which must use the new names."""
        if not names:
            return
        for wire, name in names.items():
            for vertex, slot in wire.uses:
                self.node(vertex).input[slot] = name
            if wire.producer:
                self.node(wire.producer).output[wire.slot] = name
        for scope, graph in self._graphs.items():
            _rename_declarations(graph, scope, names)
        self.names.reserve(names.values())

    # Removing

    def replace(self, vertex: Vertex, nodes: Iterable[onnx.NodeProto] = ()) -> None:
        """The nodes must give those of its outputs that are still read. With none, this removes it.

        To change a node that has subgraphs, change `node(vertex)`: later changes in those would not reach a copy.
        """
        self._removed.add(vertex)
        self._released.update(wire.name for wire in vertex.needs)
        self._released.update(self.node(vertex).input)
        self.add(Before(vertex), nodes)

    def release(self, names: Iterable[str]) -> None:
        """`commit` removes these values if nothing reads them. A replaced operand is released by itself."""
        self._released.update(names)

    def commit(self, *, sort: bool = False) -> list[str]:
        """Returns the inputs that were removed, each with its default. `sort` puts the nodes in an order that runs."""
        scopes = self._graphs if sort else {*self._added, *(vertex.scope for vertex in self._removed)}
        for scope in scopes:
            order = self.index.order(scope.graph) if sort else scope.graph.nodes
            self._arrange(scope, [self.index.vertex(node) for node in order])
        return prune(self.draft, self._released - {""})

    def _arrange(self, scope: Scope, order: Sequence[Vertex]) -> None:
        """Sorting moves messages without copying them, so those of nested graphs stay the ones that we hold."""
        field, added = self._graphs[scope].node, self._added.pop(scope, {})
        old, kept = list(field), []

        def take(place: Before | After) -> None:
            for node in added.pop(place, ()):
                kept.append(field.add())
                kept[-1].CopyFrom(node)

        take(Before(scope))
        for vertex in order:
            take(Before(vertex))
            if vertex not in self._removed:
                kept.append(old[vertex.position])
            take(After(vertex))
        take(After(scope))
        positions = {id(node): position for position, node in enumerate(kept)}
        field.sort(key=lambda node: positions.get(id(node), len(kept)))
        del field[len(kept) :]


def _rename_declarations(graph: Any, scope: Scope, names: Mapping[Wire, str]) -> None:
    def renamed(name: str) -> str:
        wire = scope.find(name) or scope.captures.get(name)
        return names.get(wire, name) if wire else name

    entries = list(graph.value_info)
    if isinstance(graph, onnx.FunctionProto):
        graph.input[:], graph.output[:] = list(map(renamed, graph.input)), list(map(renamed, graph.output))
    else:
        entries += (*graph.input, *graph.output, *graph.initializer)
        entries += (sparse.values for sparse in graph.sparse_initializer)
        for annotation in graph.quantization_annotation:
            annotation.tensor_name = renamed(annotation.tensor_name)
            for pair in annotation.quant_parameter_tensor_names:
                pair.value = renamed(pair.value)
    for entry in entries:
        entry.name = renamed(entry.name)
