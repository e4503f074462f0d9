"""What the model states about types and shapes, against what follows from its inputs."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.structure import EXPORT_AGAIN
from onnxtools.analysis.checking.uses import Body, type_string
from onnxtools.graph.names import place
from onnxtools.model import Dim, Graph, ValueType
from onnxtools.operators.facts import Extent, Fact, shape_text
from onnxtools.shapes.results import ModelShapes, NodeShapes
from onnxtools.symbolic import formulas

_REFRESH = "Store the inferred shapes, as `onnxtools analyze --shape` does, or remove the stored ones."
# The runtime densifies sparse constants, and control flow may wrap or unwrap an optional.
_COMPARED = {"tensor", "sequence", "map"}


def iter_faults(shapes: ModelShapes, bodies: list[Body]) -> Iterator[Fault]:
    for conflict in shapes.conflicts:
        fix = "Mend the node, or the input shapes that the model declares."
        yield fault("shape-conflict", conflict.reason.rstrip("."), place(conflict.node), fix, conflict.node.op_type)
    yield from _defaults(shapes.model.graph)
    for body in bodies:
        if body.skipped:
            continue
        # A function's stored shapes may be those of just one of its calls.
        if body.function is None:
            yield from _stored(body)
        for each in body.shapes.nodes:
            if each.node.op_type == "Reshape" and not each.node.domain and (message := _pinned(each)):
                fix = "Take that size from the input's shape, or use 0 or -1. Otherwise declare the dim as fixed."
                yield fault("pinned-dim", message, place(each.node, body.function), fix)


def _defaults(graph: Graph) -> Iterator[Fault]:
    declared = {value.name: value.type for value in graph.declared_inputs}
    for tensor in graph.initializers:
        stored = declared.get(tensor.name)
        if stored is None or stored.kind != "tensor" or type_string(stored) is None:
            continue
        if stored.dtype != tensor.dtype or _differ(stored.shape, tensor.shape):
            message = f"the input is declared as {_text(stored)}, but its initializer is {tensor.dtype} "
            yield fault("invalid-value", message + shape_text(tensor.shape), f"input {tensor.name!r}", EXPORT_AGAIN, 1)


def _stored(body: Body) -> Iterator[Fault]:
    graph, facts = body.shapes.graph, body.shapes.facts
    computed = {name for node in graph.nodes for name in node.outputs}
    outputs = {value.name for value in graph.outputs}
    for name, stored in {value.name: value.type for value in (*graph.value_info, *graph.outputs)}.items():
        if stored is None or name not in computed or (fact := facts.get(name)) is None:
            continue
        role = "output" if name in outputs else "value"
        stated, inferred = type_string(stored), type_string(fact)
        if stated and inferred and stated != inferred and {stored.kind, fact.kind} <= _COMPARED:
            message = f"the {role} is stored as {stated}, but its node produces {inferred}"
            yield fault("type-conflict", message, f"{role} {name!r}", "Correct the stored type, or add a Cast.")
        elif stored.kind == fact.kind == "tensor" and _differ(stored.shape, fact.shape):
            message = f"the {role} is stored as {_text(stored)}, but its shape works out as {shape_text(fact.shape)}"
            yield fault("stale-shape", message, f"{role} {name!r}", _REFRESH, role)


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


def _pins_nameless(source: Fact, result: Fact) -> bool:
    return isinstance(result.size, int) and source.cause is not None and source.cause.node is None


def _text(stored: ValueType) -> str:
    return f"{stored.dtype} {shape_text(stored.shape)}"
