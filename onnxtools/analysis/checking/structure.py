"""How the graphs are wired: names, dangling values, cycles and unused initializers."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.graph.names import place
from onnxtools.model import Model, Tensor

EXPORT_AGAIN = "Export the model again, or mend the edit that did this."
REDEFINED = "redefined"
"""The kind of the fault that a value is defined twice."""

_Item = TypeVar("_Item")


def iter_faults(model: Model) -> Iterator[Fault]:
    index = graph_index(model)
    # ORT format lists nodes by index, not in execution order.
    ordered = model.format == "onnx"
    for graph in (model.graph, *(function.body for function in index.called_functions)):
        yield from _graph_faults(index, index.scopes[graph], ordered)
    if cycle := _find_cycle({function: index.callees(function.body) for function in index.called_functions}):
        names = [function.name for function in reversed(cycle)]
        yield fault("cycle", f"functions call themselves: {_chain(names)}", f"function {names[0]!r}", EXPORT_AGAIN)


def unused_initializers(scope: Scope) -> list[Tensor]:
    """One whose name is repeated counts as used if that name is."""
    read = {wire.name for wire in scope.wires if wire.uses or wire.returned_by}
    return [tensor for tensor in scope.graph.initializers if tensor.name not in read]


def _graph_faults(index: GraphIndex, scope: Scope, ordered: bool) -> Iterator[Fault]:
    yield from _repeated_node_names(scope)
    yield from _repeated_values(scope, ordered)
    for vertex in scope.vertices:
        for wire in vertex.inputs:
            if wire and wire.scope is None:
                message = f"the input {wire.name!r} is no graph input, initializer or output of a node"
                yield fault("dangling-input", message, _place(vertex), EXPORT_AGAIN)
        for subgraph in vertex.subgraphs:
            yield from _graph_faults(index, subgraph, ordered)
    if index.order(scope.graph) is not scope.graph.nodes:
        yield from _disorder(scope, ordered)
    yield from _dangling_outputs(scope)
    for tensor in unused_initializers(scope):
        fix = "Remove it; `onnxtools analyze --simplify` does."
        yield fault("unused-initializer", "no node reads this initializer", f"tensor {tensor.name!r}", fix)


def _place(vertex: Vertex) -> str:
    function = vertex.scope.function
    return place(vertex.node, function.name if function else None)


def _repeated_node_names(scope: Scope) -> Iterator[Fault]:
    counts = Counter(node.name for node in scope.graph.nodes)
    # The runtime turns Constants into initializers, which drops their names.
    kept = Counter(node.name for node in scope.graph.nodes if node.op_type != "Constant")
    for vertex in scope.vertices:
        name = vertex.node.name
        if name and counts[name] > 1:
            message = f"{counts[name]:,} nodes of one graph are named {name!r}"
            location = f"{_place(vertex)} (index {vertex.position})"
            code = "duplicate-node-name" if kept[name] > 1 else "onnx-checker"
            yield fault(code, message, location, "Give each node a name of its own, or none.", "names")


def _repeated_values(scope: Scope, ordered: bool) -> Iterator[Fault]:
    seen = set()
    for value in scope.graph.declared_inputs:
        if value.name and value.name in seen:
            yield fault("duplicate-value", "the input is listed twice", f"input {value.name!r}", "List it once.")
        seen.add(value.name)
    earlier: dict[str, Wire] = {}
    for wire in scope.wires:
        if wire.producer and (wire.name in earlier or (ordered and scope.owner and _is_taken(wire.name, scope))):
            message = f"the value {wire.name!r} is defined twice"
            tolerated = not scope.path and _overrides(wire, earlier[wire.name])
            code = "onnx-checker" if tolerated else "duplicate-value"
            yield fault(code, message, _place(wire.producer), "Rename one of the two.", REDEFINED)
        earlier.setdefault(wire.name, wire)


def _overrides(wire: Wire, earlier: Wire) -> bool:
    """A Constant of the main graph becomes an initializer, which may replace one of the same type and shape."""
    if wire.constant is None:
        return False
    if earlier.constant is None:
        return earlier.producer is None
    return (wire.constant.dtype, wire.constant.shape) == (earlier.constant.dtype, earlier.constant.shape)


def _is_taken(name: str, scope: Scope) -> bool:
    """Whether an outer graph defines the name ahead of the node that holds this one."""
    if scope.owner is None:
        return False
    outer = scope.owner.scope.by_name.get(name)
    if outer and (outer.producer is None or outer.producer.position < scope.owner.position):
        return True
    return _is_taken(name, scope.owner.scope)


def _disorder(scope: Scope, ordered: bool) -> Iterator[Fault]:
    needs = {}
    for vertex in scope.vertices:
        needs[vertex] = [wire.producer for wire in vertex.needs if wire.producer and wire.scope is scope]
    if cycle := _find_cycle(needs):
        names = [vertex.label for vertex in cycle]
        yield fault("cycle", f"nodes feed themselves: {_chain(names)}", _place(cycle[0]), EXPORT_AGAIN)
    elif ordered:
        # ONNX Runtime sorts the main graph, but gives subgraphs and functions to onnx's checker as they are.
        code = "invalid-node" if scope.path else "onnx-checker"
        for vertex, producers in needs.items():
            if any(producer.position > vertex.position for producer in producers):
                message, fix = "the node comes before one that it depends on", "Sort the nodes topologically."
                yield fault(code, message, _place(vertex), fix, "unsorted")


def _dangling_outputs(scope: Scope) -> Iterator[Fault]:
    where = f" of graph {scope.graph.name!r}" if scope.path else ""
    for wire in scope.outputs:
        location = f"output {wire.name!r}{where}"
        if wire.scope is None:
            yield fault("dangling-output", "nothing produces this output", location, EXPORT_AGAIN)
        elif wire.scope is not scope:
            message = "a subgraph returns a value of an outer graph directly"
            yield fault("dangling-output", message, location, "Pass it through an Identity node.", "outer")


def _find_cycle(needs: Mapping[_Item, Iterable[_Item]]) -> list[_Item]:
    """One cycle, each member followed by one that needs it, or an empty list."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1][:-1])
    return []


def _chain(names: list[str]) -> str:
    shown = [repr(name) for name in names[:6]]
    if len(names) > len(shown):
        shown.append("...")
    return " -> ".join([*shown, repr(names[0])])
