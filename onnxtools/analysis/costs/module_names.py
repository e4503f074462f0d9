"""Which module of the source network each node came from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from onnxtools.model import Node
from onnxtools.operators.catalog import QUANTIZERS, has_trait, plain_op_type
from onnxtools.operators.registry import Trait
from onnxtools.shapes.results import GraphShapes

ModulePath = tuple[str, ...]

_DEEPEST = 24
_QUOTED = re.compile(r"'([^']*)'")
_WEIGHT = re.compile(r"(\w+(?:\.\w+)*?)\.(?:weight|bias)\w*")
_DOTTED = re.compile(r"(\w+(?:\.\w+)+)\.[A-Za-z]\w*")
# ONNX Runtime puts words such as "fused" before a name.
_PREPENDED = re.compile(r"^[\w ]* (?=/)")
# What ONNX Runtime's optimizer appends to a name, as in "MatMul/MatMulAddFusion", and its LLM builder to an output's.
_APPENDED = re.compile(r"|\w*Fusion\w*|_token_\d+|output_\d+")
# The scope that PyTorch's dynamo exporter gives the nodes that its own passes add.
_NO_SCOPE = "_empty_nn_module_stack_from_metadata_hook"


def module_paths(graph: GraphShapes, outer: ModulePath = ()) -> dict[Node, ModulePath]:
    """The module of every node of a graph and its subgraphs."""
    nodes = [each.node for each in graph.nodes]
    stated = _with_their_biases(nodes, [_stated_path(node) for node in nodes])
    paths = _fill_gaps(nodes, stated, {value.name for value in graph.graph.inputs})
    found = {}
    for node, path in zip(nodes, paths, strict=True):
        found[node] = outer if path is None else path[:_DEEPEST]
    for each in graph.nodes:
        if not each.nested:
            continue
        for attribute, inner in each.nested.graphs.items():
            if attribute != "function":
                place = (*found[each.node], f"{each.node.op_type}.{attribute}")
                found |= module_paths(inner, place[:_DEEPEST])
    return found


def _stated_path(node: Node) -> ModulePath | None:
    if node.metadata and (scope := _exporter_scope(node)) is not None:
        # A Conv that took in a BatchNorm has the BatchNorm's scope, but its own weight.
        weight = _weight_path(node.inputs[1:]) if node.op_type == "Conv" else None
        return weight if weight and weight[:-1] == scope[:-1] else scope
    output = node.outputs[0] if node.outputs else ""
    if "/" in node.name or output.startswith("/") or ("/" in output and not node.name):
        # A scripted model's nodes have no scope, only names such as "/Conv".
        return _slashed_path(node.name if "/" in node.name else output) or _weight_path(node.inputs) or ()
    dotted = _DOTTED.fullmatch(node.name[:1000]) if "." in node.name else None
    return _weight_path(node.inputs[1:]) or (_split_dotted(dotted[1]) if dotted else None)


def _exporter_scope(node: Node) -> ModulePath | None:
    """PyTorch's dynamo exporter lists the enclosing modules, each by its full name, and then the operation."""
    scopes = _QUOTED.findall(node.metadata.get("pkg.torch.onnx.name_scopes", "")) or [
        scope.partition(": ")[0] for scope in node.metadata.get("namespace", "").split("/")
    ]
    return _split_dotted(scopes[-2]) if len(scopes) > 1 and scopes[-2] != _NO_SCOPE else None


def _slashed_path(name: str) -> ModulePath:
    name = name.partition(";")[0]  # Converters join the names of fused nodes so.
    if " /" in name:
        name = _PREPENDED.sub("", name)
    parts = name.split("/")
    while parts and _APPENDED.fullmatch(parts[-1][:1000]):
        parts.pop()
    return tuple(filter(None, parts[:-1]))


def _weight_path(operands: Sequence[str]) -> ModulePath | None:
    for name in operands:
        if "." in name and (match := _WEIGHT.fullmatch(name[:1000])):
            return _split_dotted(match[1])
    return None


def _with_their_biases(nodes: Sequence[Node], paths: list[ModulePath | None]) -> list[ModulePath | None]:
    """Put a product that names no module in the module of the bias that is added to it.

    An exporter drops the name of a weight that it transposes, and a quantizer drops the metadata of the node that it
    replaces. The nodes that quantize the product's operands and rescale its result go with it.
    """
    if all(paths) or not any(paths):
        return paths
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name and not paths[at]}
    readers: dict[int, set[int]] = {}
    for at, node in enumerate(nodes):
        for source in _sources(node, producers):
            readers.setdefault(source, set()).add(at)
    for at, (node, path) in enumerate(zip(nodes, list(paths), strict=True)):
        if path and plain_op_type(node) == "Add" and path == _weight_path(node.inputs):
            for member in _product_before(at, nodes, producers, readers):
                paths[member] = path
    return paths


def _product_before(
    add: int, nodes: Sequence[Node], producers: dict[str, int], readers: dict[int, set[int]]
) -> set[int]:
    """The product that feeds only this Add, with the nodes that serve only it. Empty if there is no such product."""
    members = {add}
    has_product = False
    pending = [(add, False)]
    for reader, is_before_product in pending:
        for at in _sources(nodes[reader], producers):
            node = nodes[at]
            if at in members or not readers[at] <= members:
                continue
            is_product = not is_before_product and plain_op_type(node) == "MatMul"
            if is_product or node.op_type in QUANTIZERS or (not is_before_product and _rescales(node)):
                members.add(at)
                pending.append((at, is_before_product or is_product))
                has_product |= is_product
    return members if has_product else set()


def _sources(node: Node, producers: dict[str, int]) -> list[int]:
    return [producers[name] for name in node.inputs if name in producers]


def _rescales(node: Node) -> bool:
    return node.op_type in ("Cast", "Mul") or has_trait(node, Trait.VIEW)


@lru_cache(maxsize=256)
def _split_dotted(name: str) -> ModulePath:
    """An index stays with its list, as in "layer.0"."""
    return tuple(filter(None, re.split(r"\.(?!\d+(?:\.|$))", name)))


def _fill_gaps(nodes: Sequence[Node], paths: list[ModulePath | None], inputs: set[str]) -> list[ModulePath | None]:
    """Put each node without a module in the innermost module that holds both its source and its reader."""
    if None not in paths or not any(paths):
        return paths
    made_in: dict[str, ModulePath | None] = dict.fromkeys(inputs, ())
    sources: list[ModulePath | None] = []
    for node, path in zip(nodes, paths, strict=True):
        if path is None:
            path = next((made_in[name] for name in node.inputs if made_in.get(name) is not None), None)
        sources.append(path)
        for name in node.outputs:
            made_in[name] = path
    read_in: dict[str, ModulePath | None] = {}
    filled = []
    for node, path, source in zip(reversed(nodes), reversed(paths), reversed(sources), strict=True):
        reader = path
        if path is None:
            reader = next((read_in[name] for name in node.outputs if name in read_in), None)
            path = reader if source is None or reader is None else _common_path(source, reader)
        for name in node.inputs:
            if name:
                read_in[name] = reader
        filled.append(path)
    return filled[::-1]


def _common_path(one: ModulePath, other: ModulePath) -> ModulePath:
    shared = 0
    while shared < min(len(one), len(other)) and one[shared] == other[shared]:
        shared += 1
    return one[:shared]
