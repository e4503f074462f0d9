"""The distinct ways in which a model uses operators. A release is asked once about each, not about each node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnxtools.analysis.checking.refusals import Refusal, find_refusals
from onnxtools.graph.index import graph_index
from onnxtools.graph.names import place
from onnxtools.model import Graph, Model, Node, ValueType
from onnxtools.operators.facts import Fact
from onnxtools.shapes.results import GraphShapes, ModelShapes, Nested, NodeShapes

Types = tuple[str | None, ...]
"""By position. "" is an omitted optional, and None an unknown type."""
_GIVE_SEQUENCES = {"SplitToSequence", "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase"}


@dataclass(frozen=True, slots=True)
class Body:
    """The main graph, a subgraph, or a function's body as one call runs it."""

    shapes: GraphShapes
    opsets: Mapping[str, int]
    function: str | None = None
    skipped: bool = False
    """Whether it is in a branch that its If is known not to take."""
    folded: bool = False
    """Whether that is because the condition is a constant, so that the runtime may drop the branch."""
    certain: bool = True
    """Whether every run of the model runs it."""


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    """Nodes of one operator with the same types, attribute names and simple attribute values."""

    first: NodeShapes
    opset: int | None
    """None if the model doesn't import the domain."""
    inputs: Types
    outputs: Types
    folded: bool
    removable: bool = False
    """Whether the nodes hand their input on unchanged, so that the runtime drops them."""
    refusals: tuple[Refusal, ...] = ()
    certain: bool = False
    """Whether every run of the model runs them. Set only if there are refusals."""
    nodes: list[tuple[Node, str | None]] = field(default_factory=list)
    """Each with the name of the function that it is in."""

    @property
    def node(self) -> Node:
        return self.first.node

    @property
    def locations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place(*each) for each in self.nodes))


def type_string(value: ValueType | Fact | None) -> str | None:
    """A type as the kernel table spells it, or None if a part of it is unknown."""
    if value is None:
        return None
    dtype = value.dtype.name if value.dtype and value.dtype.number else None
    if value.kind == "tensor":
        return dtype
    element = type_string(value.element)
    match value.kind:
        case "sparse_tensor":
            return dtype and f"sparse_tensor({dtype})"
        case "map":
            return dtype and element and f"map({dtype},{element})"
        case "sequence":
            return element and f"seq({element})"
        case "optional":
            return element and f"optional({element})"
    return None


def produced_type(node: Node, fact: Fact) -> str | None:
    """Where a shape rule gives up, its outputs are taken for tensors, which is wrong of a sequence."""
    if node.op_type in _GIVE_SEQUENCES and fact.kind != "sequence":
        return None
    return type_string(fact)


def list_bodies(shapes: ModelShapes) -> list[Body]:
    bodies = [Body(shapes.graph, shapes.model.opsets)]
    for body in bodies:
        for each in body.shapes.nodes:
            if each.nested is None:
                continue
            node, opsets, function = each.node, body.opsets, body.function
            if callee := shapes.index.callee(node):
                # The runtime inlines a function, after which the model's opsets apply to its nodes.
                opsets, function = {**callee.opsets, **opsets}, node.op_type
            for key, inner in each.nested.graphs.items():
                skipped = each.nested.taken not in (None, key)
                folded = skipped and all(fact and fact.value and None not in fact.value for fact in each.inputs)
                certain = body.certain and _always_runs(each.nested, key)
                bodies.append(Body(inner, opsets, function, body.skipped or skipped, body.folded or folded, certain))
    return bodies


def _always_runs(nested: Nested, key: str) -> bool:
    return nested.taken == key or (isinstance(nested.trips, int) and nested.trips > 0)


def list_uses(model: Model, bodies: Iterable[Body]) -> list[Use]:
    """Constants need no kernel, and calls of the model's functions are left out since their bodies are there."""
    index = graph_index(model)
    uses: dict[object, Use] = {}
    for body in bodies:
        graph = body.shapes.graph
        needed = _needed_outputs(graph)
        for step in body.shapes.nodes:
            node = step.node
            if (node.op_type == "Constant" and not node.domain) or index.callee(node):
                continue
            inputs, outputs, opset = _types(step.inputs), _output_types(step), body.opsets.get(node.domain)
            removable = _hands_on(node, inputs, outputs) and node.outputs[0] not in needed
            refusals = find_refusals(step, graph, index)
            traits = body.folded, removable, refusals, body.certain and bool(refusals)
            key = node.domain, node.op_type, opset, inputs, outputs, traits, _settings(node)
            if key not in uses:
                uses[key] = Use(step, opset, inputs, outputs, *traits)
            uses[key].nodes.append((node, body.function))
    return list(uses.values())


def _hands_on(node: Node, inputs: Types, outputs: Types) -> bool:
    if node.op_type not in ("Identity", "Dropout", "Cast") or node.domain:
        return False
    return bool(inputs and outputs) and inputs[0] == outputs[0] and not any(node.inputs[2:] + node.outputs[1:])


def _needed_outputs(graph: Graph) -> set[str]:
    """A node that gives a graph's output stays, unless it is an Identity and the node before it can take that name."""
    outputs = {value.name for value in graph.outputs}
    copies = [node for node in graph.nodes if node.op_type == "Identity" and outputs.intersection(node.outputs)]
    if not copies:
        return outputs
    computed = {name for node in graph.nodes if node.op_type not in ("Identity", "Constant") for name in node.outputs}
    renamed = {node.outputs[0] for node in copies if computed.intersection(node.inputs)}
    return outputs - renamed


def _types(facts: Iterable[Fact | None]) -> Types:
    return tuple(["" if fact is None else type_string(fact) for fact in facts])


def _output_types(step: NodeShapes) -> Types:
    return tuple(["" if fact is None else produced_type(step.node, fact) for fact in step.outputs])


def _settings(node: Node) -> tuple[object, ...]:
    if not node.attributes:
        return ()
    simple = ("int", "string")
    return tuple([(name, each.value if each.kind in simple else each.kind) for name, each in node.attributes.items()])
