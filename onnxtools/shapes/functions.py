"""A model's own functions: sizing their expansion, and binding a call's attributes."""

from collections.abc import Mapping
from dataclasses import replace

from onnxtools.graph.index import GraphIndex
from onnxtools.model import Attribute, Function, Node
from onnxtools.operators import limits


class Expansions:
    """Keeps the nodes that calls expand to within the limits."""

    def __init__(self, index: GraphIndex) -> None:
        self._index = index
        self._measures: dict[Function, tuple[int, int] | str] = {}
        self._spare = limits.FUNCTION_NODES

    def refusal(self, function: Function) -> str | None:
        """Why an outermost call can't be expanded. If it can, its whole expansion is taken from the allowance."""
        measure = self._measure(function, ())
        if isinstance(measure, str):
            return measure
        if measure[0] > self._spare:
            return f"the model's function calls expand to more than {limits.FUNCTION_NODES:,} nodes"
        self._spare -= measure[0]
        return None

    def _measure(self, function: Function, callers: tuple[Function, ...]) -> tuple[int, int] | str:
        """The nodes and the depth of a function's expansion, or why it has none."""
        if function in callers:
            return f"function {function.name!r} calls itself"
        too_deep = f"function calls nest more than {limits.FUNCTION_DEPTH} deep"
        if function not in self._measures:
            if len(callers) >= limits.FUNCTION_DEPTH:
                return too_deep
            nodes, depth = 1, 1
            for node in function.body.iter_nodes():
                callee = self._index.callee(node)
                inner = self._measure(callee, (*callers, function)) if callee else (1, 0)
                if isinstance(inner, str):
                    self._measures[function] = inner
                    return inner
                nodes, depth = nodes + inner[0], max(depth, inner[1] + 1)
            self._measures[function] = (nodes, depth) if depth <= limits.FUNCTION_DEPTH else too_deep
        return self._measures[function]


def arguments(function: Function, call: Node) -> dict[str, Attribute]:
    defaults = {name: default for name, default in function.attributes.items() if default}
    return {**defaults, **call.attributes}


def bound(node: Node, given: Mapping[str, Attribute]) -> Node:
    """The node with the call's attributes in place of its references. One that the call lacks is left out."""
    if not any(attribute.reference for attribute in node.attributes.values()):
        return node
    attributes = {}
    for name, attribute in node.attributes.items():
        if not attribute.reference:
            attributes[name] = attribute
        # A graph that is passed in reads the caller's names, and can be made to contain itself.
        elif attribute.reference in given and not given[attribute.reference].graphs:
            attributes[name] = replace(given[attribute.reference], name=name)
    return replace(node, attributes=attributes)
