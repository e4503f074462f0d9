"""Making the repairs of freed axes in the graph."""

from collections.abc import Mapping

import numpy as np

from onnxtools.edit.batch.arithmetic import Arithmetic, Operand, as_type, integers
from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.free_axes.fixes import Broadcast, Count, Entries, Fix
from onnxtools.edit.free_axes.sizes import Factors, FreedSizes, length_of
from onnxtools.edit.results import Repair
from onnxtools.graph.links import Vertex
from onnxtools.graph.names import node_name
from onnxtools.operators.facts import shape_text
from onnxtools.operators.registry import INT64
from onnxtools.rewrite.editor import Editor


def apply_fixes(editor: Editor, fixes: Mapping[NodeInput, Fix], sizes: FreedSizes) -> tuple[Repair, ...]:
    repairs = []
    for (node, slot), fix in fixes.items():
        vertex = editor.index.vertex(node)
        if isinstance(fix, Broadcast):
            change = _keep_one_slice(editor, vertex, slot, fix)
        elif isinstance(fix, Count):
            change = _count(editor, vertex, slot, fix, sizes)
        else:
            change = _set_entries(editor, vertex, slot, fix, sizes)
        repairs.append(Repair(node_name(node), node.operator, change))
    editor.commit()
    return tuple(repairs)


def _keep_one_slice(editor: Editor, vertex: Vertex, slot: int, fix: Broadcast) -> str:
    wire = vertex.inputs[slot]
    assert wire and wire.constant
    array = wire.constant.numpy()
    for axis in fix.axes:
        array = array.take([0], axis)
    editor.set_constant(vertex, slot, array)
    return f"{wire.name!r} {shape_text(wire.constant.shape)} -> {shape_text(array.shape)}, which broadcasts"


def _count(editor: Editor, vertex: Vertex, slot: int, fix: Count, sizes: FreedSizes) -> str:
    name = vertex.node.inputs[slot]
    compute = Arithmetic(editor, vertex, name)
    value = compute("Add", compute.count_to(_length(compute, (fix.length,), sizes)), fix.start)
    if (rank := len(fix.operand.shape or ())) > 1:
        value = compute("Reshape", value, integers([-1 if axis == fix.axis else 1 for axis in range(rank)]))
    editor.set_input(vertex, slot, compute.name(as_type(compute, value, fix.operand)))
    return f"{name!r} now counts to {fix.length}"


def _set_entries(editor: Editor, vertex: Vertex, slot: int, fix: Entries, sizes: FreedSizes) -> str:
    before, dtype = fix.operand.value or (), fix.operand.dtype or INT64
    after = [length_of(fix.factors[index]) if index in fix.factors else entry for index, entry in enumerate(before)]
    is_stored = all(isinstance(entry, int) for entry in before)
    change = f"{list(before)} -> [{', '.join(map(str, after))}]" if is_stored else "its sizes follow the freed axes"
    if is_stored and vertex.operator == "Reshape" and len(fix.factors) == 1 and -1 not in before:
        # Reshape works out one entry itself.
        target = [-1 if index in fix.factors else entry for index, entry in enumerate(before)]
        editor.set_constant(vertex, slot, integers(target))
        return f"{list(before)} -> {target}"

    name, shape = vertex.node.inputs[slot], fix.operand.shape or ()
    compute = Arithmetic(editor, vertex, name)
    value: Operand = name if dtype == INT64 else compute("Cast", name, to=INT64.number)
    if is_stored:
        value = integers(before).reshape(-1 if shape else ())
    places = np.arange(len(before)).reshape(-1 if shape else ())
    value = compute("Mul", value, integers(~np.isin(places, list(fix.factors))))
    for index, factors in fix.factors.items():
        value = compute("Add", value, compute("Mul", _length(compute, factors, sizes), integers(places == index)))
    editor.set_input(vertex, slot, compute.name(as_type(compute, value, fix.operand)))
    return change


def _length(compute: Arithmetic, factors: Factors, sizes: FreedSizes) -> Operand:
    length: Operand = integers(1)
    for factor in factors:
        if isinstance(factor, int):
            length = compute("Mul", length, factor)
        else:
            wire, axis = sizes.sources[factor]
            length = compute("Mul", compute.length(wire.name, axis), length)
    return length
