"""Making the repairs of freed axes in the graph."""

from collections.abc import Mapping

import numpy as np

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.batch.arithmetic import Arithmetic, Operand, integers
from onnxtools.edit.batch.fixes import NodeInput
from onnxtools.edit.free_axes.fixes import Broadcast, Entries
from onnxtools.edit.free_axes.sizes import Factors, FreedSizes, length_of
from onnxtools.edit.results import Repair
from onnxtools.graph.links import Vertex
from onnxtools.graph.names import node_name
from onnxtools.operators.facts import shape_text
from onnxtools.operators.registry import INT64
from onnxtools.rewrite.editor import Editor


def apply_fixes(
    editor: Editor, fixes: Mapping[NodeInput, Entries | Broadcast], sizes: FreedSizes
) -> tuple[Repair, ...]:
    repairs = []
    for (node, slot), fix in fixes.items():
        vertex = editor.index.vertex(node)
        if isinstance(fix, Broadcast):
            change = _keep_one_slice(editor, vertex, slot, fix)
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
    if dtype != INT64:
        value = compute("Cast", value, to=dtype.number) if isinstance(value, str) else value.astype(numpy_dtype(dtype))
    editor.set_input(vertex, slot, compute.name(value))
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
