"""The parts of a model that refer to its graph from outside, and that no edit keeps up to date.

They are its training graphs, its device configurations with each node's sharding, and its quantization annotations.
Those that an edit outdates are dropped from its result, with a warning.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import onnx

from onnxtools.formats.onnx_records import has_annotations
from onnxtools.formats.skeleton import Skeleton, device_configurations, iter_graphs
from onnxtools.graph.index import graph_index
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.pruning import remove


@dataclass(frozen=True, slots=True)
class Annotations:
    """How many of each such part a model has."""

    training: int
    configurations: int
    configured_nodes: int
    annotations: int

    @classmethod
    def of(cls, model: Model) -> Self:
        if not has_annotations(model):
            return cls(0, 0, 0, 0)
        proto = Skeleton(model).proto()
        graphs = list(iter_graphs(proto.graph))
        annotations = sum(len(graph.quantization_annotation) for graph in graphs)
        configured = [node for graph in graphs for node in graph.node if device_configurations(node)]
        return cls(len(proto.training_info), len(device_configurations(proto)), len(configured), annotations)

    def iter_warnings(self, saved: Model) -> Iterator[str]:
        """`self` is of the original."""
        if self == Annotations(0, 0, 0, 0):
            return
        kept = Annotations.of(saved)
        if kept.training < self.training:
            yield "training_info was dropped, so the result can't be trained from its own graphs"
        if kept.configurations < self.configurations or kept.configured_nodes < self.configured_nodes:
            lost = self.configured_nodes - kept.configured_nodes
            nodes = f" from {lost:,} of {self.configured_nodes:,} nodes" if lost > 0 else ""
            yield f"device configurations were dropped{nodes}"
        lost = self.annotations - kept.annotations
        if lost > 0:
            yield f"{lost:,} of {self.annotations:,} quantization annotations were dropped"


def drop_outdated(draft: Draft, original: Model) -> None:
    if not has_annotations(original):
        return
    proto = draft.proto
    names = {wire.name for wire in graph_index(draft.model()).wires}
    for graph in iter_graphs(proto.graph):
        notes = graph.quantization_annotation
        named = ({note.tensor_name, *(pair.value for pair in note.quant_parameter_tensor_names)} for note in notes)
        remove(notes, [not tensors <= names for tensors in named])
    if _outline(proto) == _outline(Skeleton(original).proto()):
        return
    proto.ClearField("training_info")
    if hasattr(proto, "configuration"):
        proto.ClearField("configuration")
        for node in iter_node_protos(proto.graph):
            node.ClearField("device_configurations")
    elif device_configurations(proto):
        proto.DiscardUnknownFields()  # That is what they are to an onnx before 1.18.


def _outline(model: onnx.ModelProto) -> list[Any]:
    """What training graphs and sharding rely on."""
    nodes = [(node.op_type, *node.input, *node.output) for node in iter_node_protos(model.graph)]
    weights = [(tensor.name, tensor.data_type, *tensor.dims) for tensor in model.graph.initializer]
    return [*model.opset_import, *model.graph.input, *nodes, *weights]
