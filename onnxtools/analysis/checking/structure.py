"""How the graphs are wired: names, dangling values, cycles and unused initializers."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.model import Function, Graph, Model, Node, node_label

EXPORT_AGAIN = "Export the model again, or mend the edit that did this."
_BEFORE_ALL_NODES = -1

Scope = tuple[Mapping[str, int], int]
"""An outer graph: the position of the node that defines each value, and of the node that holds the inner graph."""


def iter_faults(model: Model) -> Iterator[Fault]:
    yield from _Wiring(model, None).faults(model.graph, ())
    functions, calls = called_functions(model)
    for function in functions:
        yield from _Wiring(model, function).faults(function.body, ())
    if cycle := _find_cycle(calls):
        names = [functions[index].name for index in reversed(cycle)]
        yield fault("cycle", f"functions call themselves: {_chain(names)}", f"function {names[0]!r}", EXPORT_AGAIN)


def called_functions(model: Model) -> tuple[list[Function], list[set[int]]]:
    """The functions that the main graph reaches, and the positions of those that each of them calls."""
    defined = {(each.domain, each.name, each.overload): each for each in model.functions}
    positions: dict[Function, int] = {}
    graphs, calls = [model.graph] if defined else [], []
    for graph in graphs:
        callees = [defined.get((node.domain, node.op_type, node.overload)) for node in graph.iter_nodes()]
        for callee in filter(None, callees):
            if callee not in positions:
                positions[callee] = len(positions)
                graphs.append(callee.body)
        calls.append({positions[callee] for callee in callees if callee})
    return list(positions), calls[1:]


def place(node: Node, function: str | None) -> str:
    return node_label(node) if function is None else f"{node_label(node)} in function {function!r}"


class _Wiring:
    def __init__(self, model: Model, function: Function | None) -> None:
        # ORT format lists nodes by index, not in execution order.
        self._ordered = model.format == "onnx"
        self._function = function.name if function else None

    def faults(self, graph: Graph, outer: tuple[Scope, ...]) -> Generator[Fault, None, set[str]]:
        """Returns the names that the graph reads from outer graphs."""
        yield from self._repeated_names(graph)
        defined = yield from self._definitions(graph, outer)
        read: set[str] = set()
        needs: list[set[int]] = []
        for position, node in enumerate(graph.nodes):
            names = set(node.inputs)
            for name in node.inputs:
                if name and name not in defined and not any(name in scope for scope, _ in outer):
                    message = f"the input {name!r} is no graph input, initializer or output of a node"
                    yield fault("dangling-input", message, place(node, self._function), EXPORT_AGAIN)
            for subgraph in node.iter_subgraphs() if node.attributes else ():
                names |= yield from self.faults(subgraph, (*outer, (defined, position)))
            read |= names
            needs.append({defined.get(name, _BEFORE_ALL_NODES) for name in names} - {_BEFORE_ALL_NODES})
        yield from self._order(graph, needs)
        yield from self._outputs(graph, defined, outer)
        read.update(value.name for value in graph.outputs)
        for tensor in graph.initializers:
            if tensor.name not in read:
                fix = "Remove it; `onnxtools analyze --simplify` does."
                yield fault("unused-initializer", "no node reads this initializer", f"tensor {tensor.name!r}", fix)
        return read - defined.keys()

    def _repeated_names(self, graph: Graph) -> Iterator[Fault]:
        counts = Counter(node.name for node in graph.nodes)
        for position, node in enumerate(graph.nodes):
            if node.name and counts[node.name] > 1:
                message = f"{counts[node.name]:,} nodes of one graph are named {node.name!r}"
                fix = "Give each node a name of its own, or none."
                location = f"{place(node, self._function)} (index {position})"
                yield fault("duplicate-node-name", message, location, fix)

    def _definitions(self, graph: Graph, outer: tuple[Scope, ...]) -> Generator[Fault, None, dict[str, int]]:
        """Returns the position of the node that defines each value."""
        defined: dict[str, int] = {}
        for value in graph.declared_inputs:
            if value.name and value.name in defined:
                yield fault("duplicate-value", "the input is listed twice", f"input {value.name!r}", "List it once.")
            defined[value.name] = _BEFORE_ALL_NODES
        defined.update((tensor.name, _BEFORE_ALL_NODES) for tensor in graph.initializers)
        visible = outer if self._ordered else ()
        for position, node in enumerate(graph.nodes):
            for name in filter(None, node.outputs):
                if name in defined or any(scope.get(name, holder) < holder for scope, holder in visible):
                    message, fix = f"the value {name!r} is defined twice", "Rename one of the two."
                    yield fault("duplicate-value", message, place(node, self._function), fix)
                defined.setdefault(name, position)
        return defined

    def _order(self, graph: Graph, needs: list[set[int]]) -> Iterator[Fault]:
        early = [graph.nodes[position] for position, need in enumerate(needs) if need and max(need) >= position]
        if early and (cycle := _find_cycle(needs)):
            nodes = [graph.nodes[position] for position in cycle]
            names = [node.name or next(filter(None, node.outputs)) for node in nodes]
            yield fault(
                "cycle", f"nodes feed themselves: {_chain(names)}", place(nodes[0], self._function), EXPORT_AGAIN
            )
        elif self._ordered:
            # ONNX Runtime sorts graphs, but not the bodies of functions.
            code = "onnx-checker" if self._function is None else "invalid-node"
            for node in early:
                message, fix = "the node comes before one that it depends on", "Sort the nodes topologically."
                yield fault(code, message, place(node, self._function), fix, "unsorted")

    def _outputs(self, graph: Graph, defined: Mapping[str, int], outer: tuple[Scope, ...]) -> Iterator[Fault]:
        for value in graph.outputs:
            if value.name in defined:
                continue
            location = f"output {value.name!r}" + (f" of graph {graph.name!r}" if outer or self._function else "")
            if any(value.name in scope for scope, _ in outer):
                message = "a subgraph returns a value of an outer graph directly"
                yield fault("dangling-output", message, location, "Pass it through an Identity node.", "outer")
            else:
                yield fault("dangling-output", "nothing produces this output", location, EXPORT_AGAIN)


def _find_cycle(needs: Sequence[set[int]]) -> list[int]:
    """One cycle, each member followed by one that needs it, or an empty list."""
    try:
        graphlib.TopologicalSorter(dict(enumerate(needs))).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1][:-1])
    return []


def _chain(names: list[str]) -> str:
    shown = [repr(name) for name in names[:6]] + ["..."] * (len(names) > 6)
    return " -> ".join([*shown, repr(names[0])])
