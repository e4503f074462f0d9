"""The tensors that a model stores, as initializers or in Constant nodes, and the nodes that read them."""

import struct
from collections import ChainMap
from collections.abc import Iterator

from onnxtools import dtypes
from onnxtools.graph.names import produced_names
from onnxtools.model import Graph, InMemory, Node, Tensor

Holder = Tensor | Node
"""An initializer or a Constant node."""

_LITERALS = {"float": ("float32", "f"), "int": ("int64", "q"), "string": ("string", "")}
"""By the kind of a Constant's attribute, its element type and that type's code for `struct`."""
# Through these, a node still reads the stored tensor: a tied embedding is a Reshape of the output head.
_VIEWS = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})


def constant_tensor(node: Node) -> Tensor | None:
    """The value of a Constant node, whichever attribute holds it. None for any other node."""
    if node.op_type != "Constant" or node.domain:
        return None
    for attribute in node.attributes.values():
        if attribute.value is None:
            continue
        if attribute.kind in ("tensor", "sparse_tensor"):
            return attribute.tensors[0]
        if literal := _LITERALS.get(attribute.kind.removesuffix("s")):
            dtype, code = literal
            is_list = attribute.kind.endswith("s")
            items = attribute.value if is_list else (attribute.value,)
            pieces = (struct.pack(f"<{len(items)}{code}", *items),) if code else items
            return Tensor("", dtypes.BY_NAME[dtype], (len(items),) if is_list else (), InMemory(pieces))
    return None


def iter_stored_reads(
    graph: Graph, outer: ChainMap[str, Holder | None] | None = None
) -> Iterator[tuple[Node, int, Holder]]:
    """Each input of a node that is a stored tensor or a view of one, with its slot, in the order of `iter_nodes`.

    Counting parameters needs no more than this, and it keeps no record of any node, unlike the index's links.
    """
    local: dict[str, Holder | None] = dict.fromkeys(value.name for value in graph.declared_inputs)
    if outer is not None:
        local.update(dict.fromkeys(produced_names(graph)))
    local.update((tensor.name, tensor) for tensor in graph.initializers)
    local.update((node.outputs[0], node) for node in graph.nodes if node.op_type == "Constant" and node.outputs)
    local.pop("", None)
    visible = ChainMap(local) if outer is None else outer.new_child(local)
    find = local.get if outer is None else visible.get
    for node in graph.nodes:
        for slot, name in enumerate(node.inputs):
            if holder := find(name):
                yield node, slot, holder
                if slot == 0 and node.op_type in _VIEWS and any(node.outputs[:1]):
                    local[node.outputs[0]] = holder
        if node.attributes and not graph._flat:
            for subgraph in node.iter_subgraphs():
                yield from iter_stored_reads(subgraph, visible)
