"""Which nodes become float16, and why each of the others stays in float32.

A node is converted only if it is a layer or lies between two, all its values are of an ordinary magnitude, nothing
needs its result to be exact, and the runtime has a kernel for it. Measurements can only take nodes out of that plan.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxtools.edit.float16.constants import Constants
from onnxtools.edit.float16.exactness import exact_nodes
from onnxtools.edit.float16.float_graph import FloatGraph, iter_readers
from onnxtools.edit.float16.layers import Layers, is_product
from onnxtools.edit.float16.magnitudes import Magnitudes
from onnxtools.edit.float16.masks import Masks
from onnxtools.edit.float16.operands import Slots, half_slots, lacking_kernels
from onnxtools.graph.links import Vertex
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.versions.runtime_releases import RuntimeRelease

_OUTSIDE = "it is not between two layers with weights"
_ISLAND = "its neighbours stay in float32"


@dataclass(frozen=True, slots=True)
class Plan:
    """The nodes to convert, and the reason for each that stays in float32."""

    graph: FloatGraph
    layers: Layers
    masks: Masks
    converted: dict[Vertex, Slots]
    kept: dict[Vertex, str]
    """Each with its reason."""

    def keeping(self, reasons: Mapping[Vertex, str]) -> "Plan":
        """The plan without these nodes, and without those whose conversion would then only add casts."""
        converted = {vertex: slots for vertex, slots in self.converted.items() if vertex not in reasons}
        kept = {vertex: reason for vertex, reason in reasons.items() if vertex in self.converted} | self.kept
        for vertex in reversed(list(converted)):
            if vertex not in self.layers.nodes and self._only_adds_casts(vertex, converted):
                del converted[vertex]
                kept[vertex] = _ISLAND
        return Plan(self.graph, self.layers, self.masks, converted, kept)

    def _only_adds_casts(self, vertex: Vertex, converted: Mapping[Vertex, Slots]) -> bool:
        results = self.graph.float_outputs(vertex)
        readers = [reader in converted for wire in results for reader in iter_readers(wire)]
        if not self.layers.follows_layer(vertex):
            # It prepares a weight or a mask.
            return not readers or not all(readers) or any(wire.returned_by for wire in results)
        sources = (wire.producer for wire in self.graph.float_inputs(vertex))
        return not any(readers) and not is_product(vertex) and not any(source in converted for source in sources)


def make_plan(graph: FloatGraph, constants: Constants, release: RuntimeRelease) -> Plan:
    """From the graph and its constants alone. Layers that stay come first in `kept`, since they matter most."""
    layers = Layers(graph, constants)
    masks = Masks(graph, constants, layers)
    unsafe = exact_nodes(graph, constants, layers) | Magnitudes(graph, constants, layers, masks).unsafe
    converted, kept = {}, {}
    for vertex in graph.vertices:
        if not _computes_with_floats(graph, vertex):
            continue
        visit = graph.visits.get(vertex.node)
        slots = half_slots(visit) if visit else "its types are unknown"
        if vertex not in layers.nodes and not layers.leads_to_layer(vertex):
            kept[vertex] = _OUTSIDE
        elif isinstance(slots, str):
            kept[vertex] = slots
        elif vertex in unsafe:
            kept[vertex] = unsafe[vertex]
        else:
            converted[vertex] = slots
    kept = dict(sorted(kept.items(), key=lambda entry: (entry[0] not in layers.nodes, entry[1] == _OUTSIDE)))

    planned = {graph.visits[vertex.node]: slots for vertex, slots in converted.items()}
    lacking = lacking_kernels(graph.shapes, planned, release)
    reason = f"ONNX Runtime {release.release} can't run it in float16"
    plan = Plan(graph, layers, masks, converted, kept)
    return plan.keeping({vertex: reason for vertex in converted if vertex.node in lacking})


def _computes_with_floats(graph: FloatGraph, vertex: Vertex) -> bool:
    if vertex.operator == "Constant" or has_trait(vertex.node, Trait.READS_SHAPE):
        return False
    return bool(graph.float_inputs(vertex) or graph.float_outputs(vertex))
