"""The names that a graph defines, and what nodes are called in messages and tables."""

from onnxtools.model import Function, Graph, Node, node_label


def given_names(graph: Graph) -> set[str]:
    """What a graph has before its first node runs. "" is among them, since an omitted input needs nothing."""
    return {"", *(value.name for value in graph.declared_inputs), *(tensor.name for tensor in graph.initializers)}


def produced_names(graph: Graph) -> set[str]:
    return {name for node in graph.nodes for name in node.outputs}


def node_name(node: Node, mark: str = "") -> str:
    """A node's name. One that has none goes by its first output, after `mark`."""
    return node.name or mark + next(filter(None, node.outputs), "")


def function_name(function: Function) -> str:
    return ".".join(filter(None, (function.domain, function.name, function.overload)))


def call_name(domain: str, name: str, overload: str) -> str:
    """An operator or a function as ONNX's text syntax spells it."""
    operator = f"{domain}.{name}" if domain else name
    return f"{operator}:{overload}" if overload else operator


def place(node: Node, function: str | None = None) -> str:
    """`node_label`, with the function that the node is in."""
    return node_label(node) if function is None else f"{node_label(node)} in function {function!r}"
