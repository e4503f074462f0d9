"""What the model states about types and shapes, against what follows from its inputs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.kernel_support import bindings
from onnxtools.analysis.checking.operator_uses import Body, produced_type, type_string
from onnxtools.analysis.checking.structure import EXPORT_AGAIN
from onnxtools.graph.names import place
from onnxtools.model import Dim, Graph, ValueType
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.facts import Extent, Fact, shape_text
from onnxtools.operators.registry import Trait
from onnxtools.shapes.results import ModelShapes, NodeShapes
from onnxtools.symbolic import formulas
from onnxtools.versions import kernels

_REFRESH = "Store the inferred shapes, as `onnxtools analyze --shape` does, or remove the stored ones."
# The runtime densifies sparse constants, and control flow may wrap or unwrap an optional.
_COMPARED = {"tensor", "sequence", "map"}
_MOST_OPERANDS = 8


def iter_faults(shapes: ModelShapes, bodies: list[Body]) -> Iterator[Fault]:
    yield from _conflicts(shapes, bodies)
    yield from _defaults(shapes.model.graph)
    for body in bodies:
        if body.skipped:
            continue
        # A function's stored shapes may be those of just one of its calls.
        if body.function is None:
            yield from _stored(body, main=body.shapes is shapes.graph)
        for step in body.shapes.nodes:
            node = step.node
            if node.op_type == "Reshape" and not node.domain and (message := _pinned(step)):
                fix = "Take that size from the input's shape, or use 0 or -1. Otherwise declare the dim as fixed."
                yield fault("pinned-dim", message, place(node, body.function), fix)
            elif has_trait(node, Trait.BROADCASTS) and (message := _pinned_by_broadcast(step)):
                fix = "Compute the fixed operand from the input's shape. Otherwise declare the dim as fixed."
                yield fault("pinned-dim", message, place(node, body.function), fix, "broadcast")


def _conflicts(shapes: ModelShapes, bodies: list[Body]) -> Iterator[Fault]:
    """Each fails the run. Whether the runtime sees it coming, as it loads the model, is for `resolution` to say."""
    if not shapes.conflicts:
        return
    functions = {step.node: body.function for body in bodies for step in body.shapes.nodes}
    fix = "Mend the node, or the input shapes that the model declares."
    for conflict in shapes.conflicts:
        location = place(conflict.node, functions.get(conflict.node))
        yield Fault("shape-conflict", conflict.reason.rstrip("."), (location,), fix, conflict.node.op_type, at_run=True)


def _defaults(graph: Graph) -> Iterator[Fault]:
    declared = {value.name: value.type for value in graph.declared_inputs}
    for tensor in graph.initializers:
        stored = declared.get(tensor.name)
        if stored is None or stored.kind != "tensor" or type_string(stored) is None:
            continue
        if stored.dtype != tensor.dtype or _differ(stored.shape, tensor.shape):
            message = f"the input is declared as {_text(stored)}, but its initializer is {tensor.dtype} "
            yield fault("invalid-value", message + shape_text(tensor.shape), f"input {tensor.name!r}", EXPORT_AGAIN, 1)


def _stored(body: Body, *, main: bool) -> Iterator[Fault]:
    graph, facts = body.shapes.graph, body.shapes.facts
    computed = {name: step for step in body.shapes.nodes for name in step.node.outputs}
    outputs = {value.name for value in graph.outputs}
    for name, stored in {value.name: value.type for value in (*graph.value_info, *graph.outputs)}.items():
        if stored is None or name not in computed or (fact := facts.get(name)) is None:
            continue
        role = "output" if name in outputs else "value"
        step = computed[name]
        stated, inferred = type_string(stored), produced_type(step.node, fact)
        if stored.kind == "tensor" and stated is None and step.node.op_type != "Constant":
            message = f"the {role} is stored as a tensor of no element type"
            yield fault("invalid-value", message, f"{role} {name!r}", "Store its element type, or no type.", "stored")
        elif stated and inferred and stated != inferred and {stored.kind, fact.kind} <= _COMPARED:
            message = f"the {role} is stored as {stated}, but its node produces {inferred}"
            location, fix = f"{role} {name!r}", "Correct the stored type, or add a Cast."
            if step.node.op_type == "Constant" and (main or role == "value"):
                # The runtime makes an initializer of it, and ignores what is stored.
                yield fault("onnx-checker", message, location, fix, "constant")
            elif stated not in _bound_types(step, name):
                yield fault("type-conflict", message, location, fix)
        elif stored.kind == fact.kind == "tensor" and _differ(stored.shape, fact.shape):
            message = f"the {role} is stored as {_text(stored)}, but its shape works out as {shape_text(fact.shape)}"
            yield fault("stale-shape", message, f"{role} {name!r}", _REFRESH, role)


def _bound_types(step: NodeShapes, output: str) -> list[str | None]:
    """The types of the inputs that share an output's type variable, for an operator that the runtime defines."""
    node = step.node
    schema = kernels.newest_schema(node.domain, node.op_type, step.version)
    if schema is None or schema.attributes is None:
        return []
    variables = {variable for variable, name in bindings(schema.outputs, node.outputs) if name == output}
    types = tuple(type_string(fact) if fact else "" for fact in step.inputs)
    return [kind for variable, kind in bindings(schema.inputs, types) if variable in variables]


def _differ(stored: tuple[Dim, ...] | None, inferred: tuple[Extent, ...] | None) -> bool:
    """A stored name may stand for any size, but a stored number contradicts a size that follows a dynamic dim."""
    if stored is None or inferred is None:
        return False
    return len(stored) != len(inferred) or any(
        isinstance(dim, int) and (dim != extent if isinstance(extent, int) else _varies(extent, None))
        for dim, extent in zip(stored, inferred, strict=True)
    )


def _varies(extent: Extent, dims: frozenset[str] | None) -> bool:
    """Whether a size grows with these dims, or with any. One like min(n, 1) only seems to."""
    if extent is None:
        return False
    names = formulas.names(extent)
    small = dict.fromkeys(names, 1 << 10)
    large = {**small, **dict.fromkeys(names if dims is None else dims, 1 << 14)}
    try:
        return formulas.substitute(extent, small) != formulas.substitute(extent, large)
    except ArithmeticError:
        return False


def _pinned(reshape: NodeShapes) -> str | None:
    source, result = (facts[0] if facts else None for facts in (reshape.inputs, reshape.outputs))
    if source is None or result is None or source.shape is None or result.size is None:
        return None
    change = f"{shape_text(source.shape)} is reshaped to {shape_text(result.shape)}"
    if source.size is None:
        return f"{change}, which fits one size of a dynamic dim" if _pins_nameless(source, result) else None
    before, after = formulas.names(source.size), formulas.names(result.size)
    if after < before and _varies(source.size, before - after):
        return f"{change}, which fits one size of {' and '.join(sorted(before - after))}"
    return None


def _pinned_by_broadcast(step: NodeShapes) -> str | None:
    """A dynamic size that meets a fixed one must be that size, or 1."""
    shapes = [fact.shape for fact in step.inputs if fact and fact.shape]
    if len(shapes) > _MOST_OPERANDS:
        return None
    for one, other in permutations(shapes, 2):
        for extent, size in zip(reversed(one), reversed(other), strict=False):
            if isinstance(extent, formulas.Formula) and isinstance(size, int) and size > 1 and _varies(extent, None):
                dims = " and ".join(sorted(formulas.names(extent)))
                return f"{shape_text(one)} is broadcast with {shape_text(other)}, which fits one size of {dims}"
    return None


def _pins_nameless(source: Fact, result: Fact) -> bool:
    return isinstance(result.size, int) and source.cause is not None and source.cause.node is None


def _text(stored: ValueType) -> str:
    return f"{stored.dtype} {shape_text(stored.shape)}"
