"""What is written in a picture's boxes, on its arrows and under it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from onnxtools.analysis.costs.results import ModuleCost, NodeCost
from onnxtools.analysis.inspecting.pictures import Box, Picture
from onnxtools.graph.names import node_name
from onnxtools.model import Tensor, Value, ValueType
from onnxtools.render.costs import compact, few_dims_text, module_name, repeated
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import MARK, NOTES, covered_share, is_partial
from onnxtools.render.text import escape, shape_text, shorten, shorten_start, type_name, type_text
from onnxtools.render.values import tensor_text
from onnxtools.wording import counted

_WIDTH, _LISTED = 44, 3
_LONGEST_DIM = 40
SHOWN_ELEMENTS = 4


class Labels:
    """The texts of one picture, cut to a width."""

    def __init__(self, picture: Picture, *, width: int = _WIDTH, numbers: Sampled | None = None) -> None:
        """With `numbers`, shapes are at the sample sizes. Without, they are only if a formula is too long to read."""
        self._picture, self._width = picture, width
        self._numbers = numbers or Sampled(picture.sample_dims)
        self._sampled_shapes = numbers is not None
        if numbers is None and picture.sample_dims:
            types = {value.type for values in picture.arrows.values() for value in values}
            dims = {dim for kind in types if kind for dim in kind.shape or ()}
            self._sampled_shapes = any(len(str(dim)) > _LONGEST_DIM for dim in dims)

    def box(self, box: Box) -> list[str]:
        """The title comes first."""
        if box.value:
            kind = type_text(self.type(box.value))
            return [self._tail(repeated(box.value.name, box.repeats)), shorten(kind, 2 * self._width)]
        first = box.nodes[0]
        if box.kind == "node":
            details = [] if box.inside or len(box.costs) > 1 else self._node_details(box)
            title = repeated(shorten(escape(first.op_type), self._width), box.repeats)
            return [title, *details, *self.costs(box.costs)]
        operators = list(dict.fromkeys(node.op_type for node in box.nodes))
        operators = [shorten(escape(name), self._width) for name in operators]
        fitting = max(sum(length <= self._width for length in accumulate(len(name) + 2 for name in operators)), 1)
        if fitting < len(operators):
            operators[fitting:] = ["..."]
        title = self.module(box.module) if box.module else self.group(box)
        return [title, ", ".join(operators), *self.costs(box.costs)]

    def module(self, module: ModuleCost) -> str:
        return self._tail(module_name(module))

    def group(self, box: Box) -> str:
        count = counted(len(box.costs), "node")
        return count if box.inside else f"{count} from {self._tail(node_name(box.nodes[0], '%'))}"

    def arrow(self, values: Sequence[Value]) -> list[str]:
        return _few(list(dict.fromkeys(map(self._shape, values))))

    def caption(self) -> list[str]:
        picture = self._picture
        lines = []
        if picture.title:
            sums = f". The figures are the sums over {picture.copies:,} copies" if picture.copies > 1 else ""
            lines.append(f"Module {self._tail(picture.title)}{sums}")
        lines += (line.replace("`", "") for line in NOTES[picture.coverage])
        if picture.value_dims:
            lines.append(f"Value dims: {escape(', '.join(picture.value_dims))}")
        if picture.dropped_arrows:
            lines.append(f"Not drawn: the {counted(picture.dropped_arrows, 'longest arrow')}")
        sampled = ["shapes"] if self._sampled_shapes else []
        if any(cost.macs is None for box in picture.boxes for cost in box.costs):
            sampled.append("MACs")
        if sampled and picture.sample_dims:
            lines.append(f"The {' and '.join(sampled)} are for {few_dims_text(picture.sample_dims)}")
        return [shorten(line, 4 * self._width) for line in lines]

    def _tail(self, name: str) -> str:
        return shorten_start(escape(name), self._width)

    def _node_details(self, box: Box) -> list[str]:
        node = box.nodes[0]
        name = node.name.rpartition("/")[2] if self._picture.is_in_module else node.name
        names = [] if name in ("", node.op_type) else [self._tail(name)]
        return names + _few([self._weight(name, tensor) for name, tensor in box.weights.items()])

    def _weight(self, name: str, tensor: Tensor) -> str:
        """An axis or a scale says more by its value than by its name."""
        if tensor.size <= SHOWN_ELEMENTS:
            return f"= {shorten(tensor_text(tensor), self._width)}"
        shape = shorten(shape_text(tensor.shape), self._width)
        return f"{shorten_start(escape(name), max(self._width - len(shape), 12))} {shape}"

    def costs(self, costs: Sequence[NodeCost]) -> list[str]:
        parts = []
        counts = [self._numbers.macs(cost) for cost in costs]
        share = covered_share(sum(cost.share or 0 for cost in costs), self._picture.coverage)
        if any(map(is_partial, costs)):
            parts.append(f"MACs unknown {MARK}")
        elif None in counts:
            parts.append("MACs depend on dims")
        elif macs := sum(filter(None, counts)):
            parts.append(f"{compact(macs)} MACs ({share})" if share else f"{compact(macs)} MACs")
        if (parameters := sum(cost.parameters for cost in costs)) > 2 * SHOWN_ELEMENTS:
            parts.append(f"{compact(parameters)} params")
        line = ", ".join(parts)
        return [line] if 0 < len(line) <= self._width else parts

    def type(self, value: Value) -> ValueType | None:
        if value.type is None or not self._sampled_shapes:
            return value.type
        return replace(value.type, shape=self._numbers.shape(value.type.shape))

    def _shape(self, value: Value) -> str:
        kind = self.type(value)
        text = shape_text(kind.shape) if kind and kind.kind == "tensor" else escape(type_name(kind))
        return shorten(text, 2 * self._width)


def _few(items: list[str]) -> list[str]:
    return items if len(items) <= _LISTED + 1 else [*items[:_LISTED], f"and {len(items) - _LISTED} more"]
