"""The layers to keep in float, by the names that the tool that made B will see."""

from collections.abc import Collection, Iterator

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.layers.value_forms import Values
from onnxtools.analysis.comparing.matching import QUANTIZED_NODE_SUFFIX
from onnxtools.analysis.comparing.operator_forms import is_adapter
from onnxtools.graph.links import Vertex, iter_nested


def find_nodes(kept: Collection[Layer], values: Values) -> list[Vertex]:
    """Those of A's main graph, in order."""
    found = {vertex for layer in kept for vertex in _narrowed_nodes(layer, values)}
    return sorted(found, key=values.rank.__getitem__)


def _narrowed_nodes(layer: Layer, values: Values) -> list[Vertex]:
    """Where a result stays in float32, only weights lost bits. The nodes that were fused with theirs did not."""
    vertices = [vertex for vertex in layer.a.vertices if _computes_floats(vertex, values)]
    if layer.b.form.coarsest.grid or layer.b.form.halves:
        return vertices
    return [vertex for vertex in vertices if _reads_a_matrix(vertex, values)] or vertices


def _computes_floats(vertex: Vertex, values: Values) -> bool:
    return any(
        wire and wire in values.varying and values.type_name(wire).startswith("float") for wire in vertex.outputs
    )


def _reads_a_matrix(vertex: Vertex, values: Values) -> bool:
    shapes = [values.fact(wire).shape for wire in vertex.needs if wire not in values.varying]
    return any(shape and len(shape) > 1 for shape in shapes)


def find_other_names(kept: Collection[Layer], values: Values) -> list[str]:
    """Names that A's main graph lacks, read off B: those of nodes in subgraphs, and of nodes made on the way to B.

    `quant_pre_process` fuses nodes under new names, and `quantize_dynamic` renames a Gemm before it reads its list.
    """
    names = {name for layer in kept for name in _iter_quantized_names(layer)}
    return sorted(names - {vertex.node.name for vertex in values.order} - {""})


def _iter_quantized_names(layer: Layer) -> Iterator[str]:
    for vertex in iter_nested(layer.b.vertices):
        name = vertex.node.name
        if QUANTIZED_NODE_SUFFIX.search(name):
            yield QUANTIZED_NODE_SUFFIX.sub("", name)
        elif not is_adapter(vertex) and (
            _reads_dequantized(vertex) or layer.b.form.halves.intersection(vertex.outputs)
        ):
            yield name


def _reads_dequantized(vertex: Vertex) -> bool:
    return any(wire.producer and wire.producer.node.op_type == "DequantizeLinear" for wire in vertex.inputs if wire)


def argument_for(kept: Collection[Layer]) -> str:
    """What ONNX Runtime's float16 converter, or else its quantizers, call the list."""
    return "node_block_list" if kept and all(layer.b.form.halves for layer in kept) else "nodes_to_exclude"
