"""Which module of the source network each node came from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from onnxtools.model import Node
from onnxtools.shapes.results import GraphShapes

ModulePath = tuple[str, ...]

_DEEPEST = 24
_QUOTED = re.compile(r"'([^']*)'")
_WEIGHT = re.compile(r"(\w+(?:\.\w+)*?)\.(?:weight|bias)\w*")
_DOTTED = re.compile(r"(\w+(?:\.\w+)+)\.[A-Za-z]\w*")
# What ONNX Runtime's optimizer appends to a name, as in "MatMul/MatMulAddFusion", and its LLM builder to an output's.
_APPENDED = re.compile(r"|\w*Fusion\w*|_token_\d+|output_\d+")


def module_paths(graph: GraphShapes, outer: ModulePath = ()) -> dict[Node, ModulePath]:
    """The module of every node of a graph and its subgraphs."""
    nodes = [each.node for each in graph.nodes]
    stated = _with_their_biases(nodes, [_stated_path(node) for node in nodes])
    paths = _fill_gaps(nodes, stated, {value.name for value in graph.graph.inputs})
    found = {node: outer if path is None else path[:_DEEPEST] for node, path in zip(nodes, paths, strict=True)}
    for each in graph.nodes:
        for attribute, inner in each.nested.graphs.items() if each.nested else ():
            if attribute != "function":
                found |= module_paths(inner, (*found[each.node], f"{each.node.op_type}.{attribute}")[:_DEEPEST])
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
    return _split_dotted(scopes[-2]) if len(scopes) > 1 else None


def _slashed_path(name: str) -> ModulePath:
    # Converters join the names of fused nodes with ";". ONNX Runtime puts words such as "fused" before a name.
    parts = re.sub(r"^[\w ]* (?=/)", "", name.partition(";")[0]).split("/")
    while parts and _APPENDED.fullmatch(parts[-1][:1000]):
        parts.pop()
    return tuple(filter(None, parts[:-1]))


def _weight_path(operands: Sequence[str]) -> ModulePath | None:
    for name in operands:
        if "." in name and (match := _WEIGHT.fullmatch(name[:1000])):
            return _split_dotted(match[1])
    return None


def _with_their_biases(nodes: Sequence[Node], paths: list[ModulePath | None]) -> list[ModulePath | None]:
    """A weight that the exporter transposed has lost its name, so its MatMul goes with the bias that is added next."""
    if () not in paths:
        return paths
    biased: dict[str, ModulePath] = {}
    for node, path in zip(nodes, paths, strict=True):
        if node.op_type == "Add" and path and not _slashed_path(node.name) and path == _weight_path(node.inputs):
            biased.update(dict.fromkeys(node.inputs, path))
    for index, node in enumerate(nodes):
        if paths[index] == () and node.op_type == "MatMul" and node.outputs:
            paths[index] = biased.get(node.outputs[0], ())
    return paths


@lru_cache(maxsize=256)
def _split_dotted(name: str) -> ModulePath:
    """An index stays with its list, as in "layer.0"."""
    return tuple(filter(None, re.split(r"\.(?!\d+(?:\.|$))", name)))


def _fill_gaps(nodes: Sequence[Node], paths: list[ModulePath | None], inputs: set[str]) -> list[ModulePath | None]:
    """Optimizers add nodes that name no module. Each goes to the module that holds both its source and its reader."""
    if None not in paths or not any(paths):
        return paths
    made_in: dict[str, ModulePath | None] = dict.fromkeys(inputs, ())
    sources: list[ModulePath | None] = []
    for node, path in zip(nodes, paths, strict=True):
        if path is None:
            path = next((made_in[name] for name in node.inputs if made_in.get(name) is not None), None)
        sources.append(path)
        made_in.update(dict.fromkeys(node.outputs, path))
    read_in: dict[str, ModulePath | None] = {}
    filled = []
    for node, path, source in reversed(list(zip(nodes, paths, sources, strict=True))):
        reader = path
        if path is None:
            reader = next((read_in[name] for name in node.outputs if name in read_in), None)
            path = reader if source is None or reader is None else _common_path(source, reader)
        read_in.update((name, reader) for name in node.inputs if name)
        filled.append(path)
    return filled[::-1]


def _common_path(one: ModulePath, other: ModulePath) -> ModulePath:
    shared = next((depth for depth, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))
    return one[:shared]
