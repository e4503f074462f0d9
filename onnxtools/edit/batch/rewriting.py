"""Making the fixes of a batch plan in the graph."""

from functools import cached_property

import numpy as np

from onnxtools.edit.batch.plan import BatchPlan
from onnxtools.edit.batch.repairs import TO_THE_END, Fix, Overwrite, Repeat, Rescale
from onnxtools.edit.graph_editor import GraphEditor
from onnxtools.edit.results import Repair
from onnxtools.graph.names import node_name
from onnxtools.model import Node


def apply_fixes(editor: GraphEditor, plan: BatchPlan, batch: int | str) -> tuple[Repair, ...]:
    rewriter = _Rewriter(editor, plan, batch)
    repairs = tuple(
        Repair(node_name(node), node.operator, rewriter.apply(node, slot, fix))
        for (node, slot), fix in plan.fixes.items()
    )
    editor.finish()
    return repairs


class _Rewriter:
    def __init__(self, editor: GraphEditor, plan: BatchPlan, batch: int | str) -> None:
        self._editor, self._plan, self._batch = editor, plan, batch
        self._factors: dict[tuple[int, int], str] = {}

    def apply(self, node: Node, slot: int, fix: Fix) -> str:
        """Returns what changed, in words."""
        if isinstance(fix, Overwrite):
            self._editor.set_constant(node, slot, fix.after, np.int64 if TO_THE_END in fix.after else np.int32)
            return f"ends {list(fix.before)} now take every row"
        if isinstance(fix, Repeat):
            self._repeat(node, slot, fix)
            return f"{node.inputs[slot]!r} is repeated for each row"
        before = [each for each in fix.target if isinstance(each, int)]
        after = self._constant_target(node, fix, before) if len(before) == len(fix.target) else None
        if after is not None:
            self._editor.set_constant(node, slot, after)
            return f"{before} -> {after}"
        self._scale_at_run_time(node, slot, fix)
        return f"entry {fix.index} of its target now follows the batch"

    def _constant_target(self, node: Node, fix: Rescale, before: list[int]) -> list[int] | None:
        after = before.copy()
        if isinstance(self._batch, int):
            after[fix.index] = before[fix.index] * self._batch // self._plan.baked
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

    def _scale_at_run_time(self, node: Node, slot: int, fix: Rescale) -> None:
        editor, name, rank = self._editor, node.inputs[slot], len(fix.target)
        if self._plan.baked > 1:
            divisor = editor.constant("old_batch", _ones_but(rank, fix.index, self._plan.baked))
            name = editor.add_node(node, "Div", [name, divisor], f"{node.inputs[slot]}_per_row")
        factors = self._batch_factors(rank, fix.index)
        editor.set_input(node, slot, editor.add_node(node, "Mul", [name, factors], f"{node.inputs[slot]}_rebatched"))

    def _repeat(self, node: Node, slot: int, fix: Repeat) -> None:
        editor, name = self._editor, node.inputs[slot]
        if self._plan.baked > 1:
            first = editor.constant("first_row", range(fix.per_row))
            name = editor.add_node(node, "Gather", [name, first], f"{node.inputs[slot]}_per_row", axis=fix.axis)
        repeats = self._batch_factors(fix.rank, fix.axis)
        editor.set_input(node, slot, editor.add_node(node, "Tile", [name, repeats], f"{node.inputs[slot]}_rebatched"))

    def _batch_factors(self, rank: int, axis: int) -> str:
        """A vector of ones, with the batch at `axis`."""
        if (rank, axis) not in self._factors:
            if isinstance(self._batch, int):
                name = self._editor.constant("batch_factors", _ones_but(rank, axis, self._batch))
            else:
                one = self._editor.constant("one", [1])
                parts = [self._batch_size if index == axis else one for index in range(rank)]
                name = self._editor.add_node(None, "Concat", parts, "batch_factors", axis=0)
            self._factors[rank, axis] = name
        return self._factors[rank, axis]

    @cached_property
    def _batch_size(self) -> str:
        name, axis = min(self._plan.axes.items(), key=lambda item: item[1])
        shape = self._editor.add_node(None, "Shape", [name], f"{name}_shape")
        return self._editor.add_node(None, "Gather", [shape, self._editor.constant("batch_axis", [axis])], "batch_size")


def _ones_but(rank: int, axis: int, value: int) -> list[int]:
    return [value if index == axis else 1 for index in range(rank)]
