"""The layers to keep in float, in the terms of the tool that made B."""

from collections.abc import Collection

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.layers.value_forms import Values
from onnxtools.graph.links import Vertex


def find_nodes(kept: Collection[Layer], values: Values) -> list[Vertex]:
    """A's nodes, in order."""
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


def find_aliases(kept: Collection[Layer]) -> tuple[str, ...]:
    """`quantize_dynamic` turns a Gemm into a MatMul of another name before it looks at the names to exclude."""
    aliases = set()
    for layer in kept:
        for vertex in layer.a.vertices:
            alias = f"{vertex.node.name}_MatMul"
            if vertex.operator == "Gemm" and any(other.node.name.startswith(alias) for other in layer.b.vertices):
                aliases.add(alias)
    return tuple(sorted(aliases))


def argument_for(kept: Collection[Layer]) -> str:
    """What ONNX Runtime's float16 converter, or else its quantizers, call the list."""
    return "node_block_list" if kept and all(layer.b.form.halves for layer in kept) else "nodes_to_exclude"
