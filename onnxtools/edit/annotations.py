"""The parts of a model that refer to its graph from outside, and that no edit keeps up to date.

They are its training graphs, its device configurations with each node's sharding, and its quantization annotations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from onnxtools.formats.onnx_records import has_annotations
from onnxtools.formats.skeleton import Skeleton, device_configurations, iter_graphs
from onnxtools.graph.names import given_names, produced_names
from onnxtools.model import Model


@dataclass(frozen=True, slots=True)
class Annotations:
    training: int
    configurations: int
    configured_nodes: int
    annotations: tuple[tuple[str, ...], ...]
    """For each, the names of its tensor and of that one's parameters."""

    @classmethod
    def of(cls, model: Model) -> Self:
        if not has_annotations(model):
            return cls(0, 0, 0, ())
        proto = Skeleton(model).proto()
        graphs = list(iter_graphs(proto.graph))
        annotations = [
            (note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names))
            for graph in graphs
            for note in graph.quantization_annotation
        ]
        configured = [node for graph in graphs for node in graph.node if device_configurations(node)]
        return cls(len(proto.training_info), len(device_configurations(proto)), len(configured), tuple(annotations))

    def iter_warnings(self, saved: Model, *, changed: bool) -> Iterator[str]:
        """`self` is of the original. `changed` says whether the edit changed any node or declared shape."""
        if self == _NONE:
            return
        kept = Annotations.of(saved)
        if kept.training < self.training:
            yield "training_info was dropped, so the result can't be trained from its own graphs"
        elif kept.training and changed:
            yield "training_info was left as it is, and may no longer fit the edited graph"

        if kept.configurations < self.configurations or kept.configured_nodes < self.configured_nodes:
            lost = self.configured_nodes - kept.configured_nodes
            nodes = f" from {lost:,} of {self.configured_nodes:,} nodes" if lost > 0 else ""
            yield f"device configurations were dropped{nodes}"
        elif kept.configured_nodes and changed:
            yield "device configurations were left as they are, and their sharding may no longer fit the edited graph"

        lost = len(self.annotations) - len(kept.annotations)
        if lost > 0:
            yield f"{lost:,} of {len(self.annotations):,} quantization annotations were dropped"
        names = {name for graph in saved.iter_graphs() for name in given_names(graph) | produced_names(graph)}
        if gone := [name for note in kept.annotations for name in note if name not in names]:
            yield f"quantization annotations name tensors that the result doesn't have, such as {gone[0]!r}"


_NONE = Annotations(0, 0, 0, ())
