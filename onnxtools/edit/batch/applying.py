"""Making the fixes of a batch plan in the graph.

An axis of outer * batch * inner elements has row r at the positions (o * batch + r) * inner + i. Repeating an operand
and renumbering indices are arithmetic on that formula.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onnxtools.edit.batch.arithmetic import Arithmetic, Operand, as_type, integers
from onnxtools.edit.batch.fixes import TO_THE_END, Fix, Move, Multiply, Overwrite, Renumber, Repeat, Rescale
from onnxtools.edit.batch.layout import Place
from onnxtools.edit.batch.plan import BatchPlan
from onnxtools.edit.results import Repair
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.names import node_name
from onnxtools.model import Node, node_label
from onnxtools.operators.registry import INT64
from onnxtools.rewrite.editor import Editor

_FIRST_OPSET = {"Range": 11, "Mod": 10}


def apply_fixes(editor: Editor, plan: BatchPlan, batch: int | str) -> tuple[Repair, ...]:
    rewriter = _Rewriter(editor, plan, batch)
    repairs = tuple(
        Repair(node_name(node), node.operator, rewriter.apply(node, slot, fixes))
        for (node, slot), fixes in plan.fixes.items()
    )
    editor.commit()
    return repairs


class _Rewriter:
    """Applies a plan's fixes with the editor."""

    def __init__(self, editor: Editor, plan: BatchPlan, batch: int | str) -> None:
        self._editor, self._plan, self._batch, self._old = editor, plan, batch, plan.baked
        self._ahead = Arithmetic(editor, editor.index.main, "batch")
        self._factors: dict[tuple[int, ...], Operand] = {}

    def apply(self, node: Node, slot: int, fixes: Sequence[Fix]) -> str:
        """Returns what changed, in words."""
        name, last = node.inputs[slot], fixes[-1]
        vertex = self._editor.index.vertex(node)
        if isinstance(last, Overwrite):
            ends = np.array(last.after, np.int64 if TO_THE_END in last.after else np.int32)
            self._editor.set_constant(vertex, slot, ends)
            return f"ends {list(last.before)} now take every row"
        if isinstance(last, Rescale):
            before = [entry for entry in last.target if isinstance(entry, int)]
            after = self._constant_target(node, last, before) if len(before) == len(last.target) else None
            if after is not None:
                self._editor.set_constant(vertex, slot, np.array(after, np.int64))
                return f"{before} -> {after}"
        compute = Arithmetic(self._editor, vertex, name)
        value: Operand = name
        for fix in fixes:
            value = self._fixed(compute, node, value, fix)
        self._check_opset(node, compute)
        self._editor.set_input(vertex, slot, compute.name(value))
        return _in_words(name, last)

    def _fixed(self, compute: Arithmetic, node: Node, value: Operand, fix: Fix) -> Operand:
        if isinstance(fix, Rescale):
            known = all(isinstance(entry, int) for entry in fix.target)
            return self._scaled(compute, integers(fix.target) if known else value, len(fix.target), (fix.index,))
        if isinstance(fix, Multiply):
            scaled = self._scaled(compute, integers(fix.values), len(fix.values), fix.entries)
            return as_type(compute, scaled, fix.operand)
        if isinstance(fix, Repeat):
            return self._repeated(compute, value, fix)
        if isinstance(fix, Renumber):
            data = self._editor.node(self._editor.index.vertex(node)).input[0]
            return self._renumbered(compute, value, data, fix)
        assert isinstance(fix, Move)
        viewed = value if fix.view is None else compute("Reshape", value, integers(fix.view))
        moved = compute("Transpose", viewed, perm=fix.order)
        return moved if fix.back is None else compute("Reshape", moved, integers(fix.back))

    def _check_opset(self, node: Node, compute: Arithmetic) -> None:
        model = self._plan.probe.model
        needed = max((_FIRST_OPSET.get(operator, 0) for operator in compute.operators), default=0)
        if needed > model.opsets.get("", 0):
            raise OnnxToolsError(
                f"{model.path}: the repair of {node_label(node)} needs opset {needed}. "
                f"Raise it first, with `onnxtools convert --opset {needed}`."
            )

    def _constant_target(self, node: Node, fix: Rescale, before: list[int]) -> list[int] | None:
        after = before.copy()
        if isinstance(self._batch, int):
            after[fix.index] = before[fix.index] * self._batch // self._old
            return after if after[fix.index] <= TO_THE_END else None
        if node.operator != "Reshape":
            return None
        # Reshape works out one entry, so that has to be the batch's.
        if -1 in before:
            size = fix.reshaped[before.index(-1)] if fix.reshaped else None
            if not isinstance(size, int):
                after[fix.index] = 0
                return after if fix.keeps_axis else None
            after[before.index(-1)] = size
        after[fix.index] = -1
        return after

    def _scaled(self, compute: Arithmetic, vector: Operand, length: int, entries: tuple[int, ...]) -> Operand:
        if self._old > 1:
            divisors = [self._old if entry in entries else 1 for entry in range(length)]
            vector = compute("Div", vector, integers(divisors))
        return compute("Mul", vector, self._batch_factors(length, entries))

    def _repeated(self, compute: Arithmetic, value: Operand, fix: Repeat) -> Operand:
        place, rank = fix.place, len(fix.operand.shape or ())
        if place.outer == 1 and not fix.counts:
            if self._old > 1:
                _, inner = self._factors_of(compute, place, value, self._old)
                value = compute("Gather", value, compute.count_to(inner), axis=place.axis)
            return compute("Tile", value, self._batch_factors(rank, (place.axis,)))
        outer, inner = self._factors_of(compute, place, value, self._old)
        positions = self._positions(compute, outer, inner)
        in_first_row = self._moved(compute, positions, inner, self._size, self._old)
        first = compute("Gather", value, in_first_row, axis=place.axis)
        if not fix.counts:
            return first
        second = compute("Gather", value, compute("Add", in_first_row, inner), axis=place.axis)
        rows = as_type(compute, self._row_numbers(compute, place, outer, inner, rank), fix.operand)
        return compute("Add", first, compute("Mul", compute("Sub", second, first), rows))

    def _renumbered(self, compute: Arithmetic, indices: Operand, data: str, fix: Renumber) -> Operand:
        shape = fix.operand.shape or ()
        if fix.operand.dtype != INT64:
            indices = compute("Cast", indices, to=INT64.number)
        factors = self._factors_of(compute, fix.place, indices, self._size)
        rows = self._row_numbers(compute, fix.place, *factors, len(shape))
        outer, inner = self._factors_of(compute, fix.data, data, self._size)
        if fix.data.alone:
            in_first_row = compute("Mul", indices, 0)
        elif fix.data.outer == 1:
            in_first_row = compute("Mod", indices, inner)
        else:
            # Mod also turns an index from the end into one from the start.
            old_length = compute("Mul", compute("Mul", outer, inner), self._old)
            in_first_row = self._moved(compute, compute("Mod", indices, old_length), inner, self._old, self._size)
        own = compute("Add", in_first_row, compute("Mul", rows, inner))
        if fix.column is None:
            return own
        assert isinstance(shape[-1], int)
        is_column = integers([entry == fix.column for entry in range(shape[-1])])
        return compute("Add", indices, compute("Mul", compute("Sub", own, indices), is_column))

    def _moved(
        self, compute: Arithmetic, positions: Operand, inner: Operand, batch: Operand | int, other: Operand | int
    ) -> Operand:
        """For positions in an axis that holds `batch` rows: the same ones in row 0 of an axis that holds `other`."""
        block = compute("Div", positions, compute("Mul", inner, batch))
        return compute("Add", compute("Mul", block, compute("Mul", inner, other)), compute("Mod", positions, inner))

    def _positions(self, compute: Arithmetic, outer: Operand, inner: Operand) -> Operand:
        return compute.count_to(compute("Mul", self._size, compute("Mul", outer, inner)))

    def _row_numbers(self, compute: Arithmetic, place: Place, outer: Operand, inner: Operand, rank: int) -> Operand:
        """The row of each position along the axis, shaped to broadcast against a tensor of this rank."""
        rows = compute("Div", self._positions(compute, outer, inner), inner)
        if place.outer != 1:
            rows = compute("Mod", rows, self._size)
        later = rank - place.axis - 1
        return compute("Reshape", rows, integers([-1] + [1] * later)) if later else rows

    def _factors_of(
        self, compute: Arithmetic, place: Place, value: Operand, batch: Operand | int
    ) -> tuple[Operand, Operand]:
        """The outer and the inner factor. One that is no number is taken from `value`, which holds `batch` rows."""
        if isinstance(place.outer, int) and isinstance(place.inner, int):
            return integers(place.outer), integers(place.inner)
        known = integers(place.outer if isinstance(place.outer, int) else place.inner)
        other = compute("Div", compute.length(value, place.axis), compute("Mul", batch, known))
        return (known, other) if isinstance(place.outer, int) else (other, known)

    def _batch_factors(self, length: int, entries: tuple[int, ...]) -> Operand:
        """A vector of ones, with the batch at `entries`."""
        key = (length, *entries)
        if key not in self._factors:
            chosen = integers([entry in entries for entry in range(length)])
            self._factors[key] = self._ahead("Add", self._ahead("Mul", self._size, chosen), 1 - chosen)
        return self._factors[key]

    @cached_property
    def _size(self) -> Operand:
        """The new batch, as a scalar."""
        if isinstance(self._batch, int):
            return integers(self._batch)
        name, axis = min(self._plan.axes.items(), key=lambda item: item[1])
        return self._ahead.length(name, axis)


def _in_words(name: str, fix: Fix) -> str:
    if isinstance(fix, Rescale):
        return f"entry {fix.index} of its target now follows the batch"
    if isinstance(fix, Multiply):
        return f"{list(fix.values)} now follows the batch"
    if isinstance(fix, Repeat):
        return f"{name!r} counts on through the rows" if fix.counts else f"{name!r} is repeated for each row"
    if isinstance(fix, Renumber):
        return "its indices now point to each row's own elements"
    return "a Transpose puts the batch in its place"
