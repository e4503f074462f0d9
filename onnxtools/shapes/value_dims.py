"""Lengths that the values of a tensor decide, such as a count of detections, as named dims.

Where a node of the main graph leaves an axis open for that reason, the axis gets a name and the pass goes on. A value
dim is always the length of one axis of one tensor, so a run of the model can measure it. A length inside a subgraph or
a function may differ from one trip or call to the next, and gets a name only once it comes out.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxtools.model import Model, Node
from onnxtools.operators.call import Call
from onnxtools.operators.facts import Cause, Extent, Fact, is_constant, length_of
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.output_checks import first_cause
from onnxtools.shapes.results import GraphShapes, ValueDim
from onnxtools.symbolic.formulas import Formula, ZeroOrMore, identifier, names, solve_linear, symbol

_Place = tuple[str, int]
"""A value and one of its axes."""

_ONE_LENGTH = {"TopK": 2, "Unique": 4, "com.microsoft.GroupQueryAttention": 3}
"""How many outputs of an operator, from the first, share the one length that is open."""
_SELECTING = frozenset({"Compress", "NonZero", "Slice", "TopK", "Unique"})
"""Operators whose open length can't exceed their first input."""
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_TORCH_SYMBOL = re.compile(r"u\d+")
"""PyTorch gives two lengths such a name only if they are equal. Other writers reuse names for unrelated axes."""


@dataclass(slots=True, eq=False)
class _Length:
    name: str
    place: _Place
    cause: Cause
    from_file: bool
    spellings: list[str] = field(default_factory=list)
    """The names that bind it, the most specific first."""
    most: Extent = None


class ValueDims:
    """Names lengths as the walker meets them. Later passes over the same model keep the names."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self._graph, self._inputs = model.graph, inputs
        self._lengths: dict[_Place, _Length] = {}
        self._by_origin: dict[Hashable, _Length] = {}
        self._taken = set(map(identifier, inputs.dim_names))
        self._sizes: dict[str, int] = {}
        self._met: dict[_Length, None] = {}
        self.naming = True
        """If false, a length that is not bound stays unknown."""

    def start_pass(self) -> None:
        if self.naming:
            self._met = {}

    def fill(self, call: Call, outputs: Sequence[Fact]) -> list[Fact]:
        """The outputs of a node of the main graph, with a number or a name for each length that values decide."""
        filled = list(outputs)
        for index, fact in enumerate(outputs[: len(call.node.outputs)]):
            if fact.shape is None or fact.resolved or not call.node.outputs[index]:
                continue
            cause = fact.cause or first_cause(call)
            shape = list(fact.shape)
            for axis, extent in enumerate(fact.shape):
                if extent is None:
                    shape[axis] = self.extent(call, index, axis, cause, alone=fact.shape.count(None) == 1)
            filled[index] = replace(fact, shape=tuple(shape), cause=fact.cause if None in shape else None)
        return filled

    def extent(self, call: Call, output: int, axis: int, cause: Cause, *, alone: bool = True) -> Extent:
        """What stands for an axis that is unknown for that cause. `alone` says that its tensor has no other."""
        place = call.node.outputs[output], axis
        if self.naming and place not in self._lengths and (cause.by_values or _follows_value_dim(call)):
            self._lengths[place] = self._find_or_add(call, output, axis, cause, alone)
        length = self._lengths.get(place)
        if length is None:
            return None
        size = self._size(length)
        if not self.naming:
            return size
        self._met[length] = None
        return symbol(ZeroOrMore(length.name)) if size is None else size

    def _find_or_add(self, call: Call, output: int, axis: int, cause: Cause, alone: bool) -> _Length:
        node = call.node
        place = node.outputs[output], axis
        stored = self._stored_names.get(place)
        shared = output < _ONE_LENGTH.get(node.operator, 0) and alone
        origins: list[Hashable] = []
        if stored and _TORCH_SYMBOL.fullmatch(stored):
            origins.append(stored)
        if cause.node is node and not any(node.iter_subgraphs()):
            origins.append((_computation(call), None if shared else (output, axis)))
        length = next((self._by_origin[origin] for origin in origins if origin in self._by_origin), None)
        if length is None:
            made_up = f"{node.op_type.lower()}_{self._ordinals[node]}"
            if len(node.outputs) > 1 and not shared:
                made_up += f"_output{output}"
            made_up = self._unused(made_up if alone else f"{made_up}_axis{axis}")
            length = _Length(made_up, place, cause, False, [made_up], _most(call, axis))
        if stored:
            self._rename(length, stored)
        self._by_origin.update(dict.fromkeys(origins, length))
        return length

    def _rename(self, length: _Length, stored: str) -> None:
        if not length.from_file:
            length.name, length.from_file = self._unused(stored), True
            length.spellings.insert(0, length.name)
        length.spellings.append(stored)

    def _unused(self, wish: str) -> str:
        name, number = identifier(wish), 1
        while name in self._taken:
            number += 1
            name = f"{identifier(wish)}_{number}"
        self._taken.add(name)
        return name

    def _size(self, length: _Length) -> int | None:
        return next((self._sizes[name] for name in length.spellings if name in self._sizes), None)

    @cached_property
    def _ordinals(self) -> dict[Node, int]:
        """A node's number among those of its operator, which doesn't depend on the sizes that are given."""
        seen: Counter[str] = Counter()
        ordinals = {}
        for node in self._graph.nodes:
            seen[node.op_type] += 1
            ordinals[node] = seen[node.op_type]
        return ordinals

    @cached_property
    def _stored_names(self) -> dict[_Place, str]:
        found: dict[_Place, str] = {}
        for value in (*self._graph.outputs, *self._graph.value_info):
            for axis, dim in enumerate(value.type.shape or () if value.type else ()):
                if isinstance(dim, str) and _PLAIN_NAME.fullmatch(dim) and dim not in self._inputs.dim_names:
                    found.setdefault((value.name, axis), dim)
        return found

    def bind(self, graph: GraphShapes) -> bool:
        """After a first pass: take the names that the file has further on, and the sizes that the caller gave.

        Returns whether another pass would differ.
        """
        by_name = {length.name: length for length in self._met}
        given = self._inputs.other_dims
        self._sizes = dict(given)
        renamed = False
        for place, stored in self._stored_names.items():
            extent = _extent_at(graph, place)
            if not isinstance(extent, Formula):
                continue
            if extent.label in by_name:
                length = by_name[extent.label]
                renamed |= not length.from_file
                self._rename(length, stored)
            elif stored in given and (solved := solve_linear(extent, given[stored])) and solved[0] in by_name:
                # The length of an output, such as 600*frames, tells the dim's.
                self._sizes.setdefault(by_name[solved[0]].name, solved[1])
                by_name[solved[0]].spellings.append(stored)
        return renamed or (bool(given) and bool(self._met))

    @property
    def spellings(self) -> set[str]:
        return {name for length in self._lengths.values() for name in length.spellings}

    @property
    def bound(self) -> dict[str, int]:
        sizes = {length.name: self._size(length) for length in self._met}
        return {name: size for name, size in sizes.items() if size is not None}

    def listed(self, graph: GraphShapes) -> tuple[ValueDim, ...]:
        """Those of the last pass that named lengths, whose result is `graph`."""
        shown: dict[str, str] = {}
        for value, fact in zip(self._graph.outputs, graph.outputs, strict=True):
            for axis, extent in enumerate(fact.shape or ()):
                for name in names(extent or 0):
                    shown.setdefault(name, f"; axis {axis} of output {value.name!r} is {extent}")
        return tuple(
            ValueDim(length.name, *length.place, f"{length.cause}{shown.get(length.name, '')}") for length in self._met
        )

    def iter_warnings(self, graph: GraphShapes) -> Iterator[str]:
        """Of sizes that no run can give."""
        for length in dict.fromkeys(self._lengths.values()):
            size, found = self._size(length), _extent_at(graph, length.place)
            if size is None:
                continue
            if isinstance(found, int) and found != size:
                yield f"dim {length.name!r} is given as {size}, but the other sizes make it {found}."
            elif isinstance(length.most, int) and size > length.most:
                yield f"dim {length.name!r} is given as {size}, but at these sizes it is at most {length.most}."


def _follows_value_dim(call: Call) -> bool:
    """Whether the node gets a value dim and no unknown shape. What no formula in that dim gives needs its own name."""
    if any(fact.cause for fact in call.facts()):
        return False
    extents = [extent for fact in call.facts() for extent in fact.shape or () if isinstance(extent, Formula)]
    return any(isinstance(name, ZeroOrMore) for extent in extents for name in names(extent))


def _computation(call: Call) -> Hashable:
    """Equal for two nodes that compute the same. Exporters repeat a NonZero for each use of a mask."""
    node = call.node
    operands: list[Hashable] = []
    for name, fact in zip(node.inputs, call.inputs, strict=True):
        operands.append(fact if fact and is_constant(fact) else name)
    return node.operator, node.overload, *operands, *node.attributes.values()


def _most(call: Call, axis: int) -> Extent:
    if call.node.operator not in _SELECTING or not call.has(0):
        return None
    source = call.fact(0)
    keeps_axes = call.node.op_type in ("Slice", "TopK")
    return source.shape[axis] if keeps_axes and source.shape else source.size


def _extent_at(graph: GraphShapes, place: _Place) -> Extent:
    value, axis = place
    return length_of(graph.facts[value], axis) if value in graph.facts else None
