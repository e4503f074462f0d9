"""A model while it is being edited."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import onnx

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.skeleton import Skeleton, iter_graphs, subgraph_protos
from onnxtools.model import Graph, Model
from onnxtools.worker import Worker, WorkerError

Body = TypeVar("Body", onnx.GraphProto, onnx.FunctionProto)

_SECONDS_TO_INLINE = 60


@dataclass(frozen=True, slots=True)
class Draft:
    """`proto` is changed in place. Its large tensors stay on disk, where `skeleton` finds them."""

    proto: onnx.ModelProto
    skeleton: Skeleton

    @classmethod
    def of(cls, model: Model) -> Self:
        skeleton = Skeleton(model)
        draft = cls(skeleton.proto(), skeleton)
        for graph in iter_graphs(draft.proto.graph):
            names: list[str | bytes] = [value.name for value in (*graph.input, *graph.output)]
            names += (tensor.name for tensor in graph.initializer)
            names += (name for node in graph.node for name in (*node.input, *node.output))
            # protobuf reads such a name as bytes, and refuses to write it.
            if odd := next((name for name in names if isinstance(name, bytes)), None):
                raise OnnxToolsError(
                    f"{model.path}: the name {odd!r} is not UTF-8. The model is damaged: export it again."
                )
        return draft

    def model(self) -> Model:
        """The records of the proto as it is now."""
        return self.skeleton.model(self.proto)

    def copy(self) -> "Draft":
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return Draft(proto, self.skeleton)

    def inline_functions(self, label: str) -> None:
        """Put the body of each of the model's functions in place of its calls. `label` names the model in an error."""
        from onnx.inliner import inline_local_functions

        self._state_defaults()
        try:
            # A damaged function can crash onnx's inliner, and nested calls can expand without end.
            with Worker(_SECONDS_TO_INLINE) as worker:
                self.proto.CopyFrom(worker.call(inline_local_functions, self.proto))
        except WorkerError as error:
            raise OnnxToolsError(f"{label}: its functions have to be inlined, which failed: {error}") from error

    def _state_defaults(self) -> None:
        """onnx's inliner drops an attribute that a call leaves out, even if the function has a default for it."""
        functions = {(each.domain, each.name, each.overload): each for each in self.proto.functions}
        for body in (self.proto.graph, *self.proto.functions):
            for node in iter_node_protos(body):
                if function := functions.get((node.domain, node.op_type, node.overload)):
                    given = {attribute.name for attribute in node.attribute}
                    node.attribute.extend(default for default in function.attribute_proto if default.name not in given)


def iter_node_protos(body: Any) -> Iterator[onnx.NodeProto]:
    """The nodes of a graph or a function, each followed by those of its subgraphs."""
    for node in body.node:
        yield node
        for attribute in node.attribute:
            for inner in subgraph_protos(attribute):
                yield from iter_node_protos(inner)


def pair_graphs(proto: Body, graph: Graph) -> Iterator[tuple[Body | onnx.GraphProto, Graph]]:
    """Each graph of a proto with its record. Their nodes, inputs and outputs then pair up by position."""
    yield proto, graph
    for node_proto, node in zip(proto.node, graph.nodes, strict=True):
        if any(attribute.graphs for attribute in node.attributes.values()):
            for name, attribute in {each.name: each for each in node_proto.attribute}.items():
                records = node.attributes[name].graphs if name in node.attributes else ()
                for pair in zip(subgraph_protos(attribute), records, strict=False):
                    yield from pair_graphs(*pair)


def pair_all_graphs(proto: onnx.ModelProto, model: Model) -> Iterator[tuple[Any, Graph]]:
    """Those of the functions too. A graph comes ahead of those nested in it."""
    yield from pair_graphs(proto.graph, model.graph)
    for message, function in zip(proto.functions, model.functions, strict=True):
        yield from pair_graphs(message, function.body)
