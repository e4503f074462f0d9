"""What `analyze` returns."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from onnxtools.analysis.costs.deferred import Deferred
from onnxtools.model import Dim, Model, Node, ValueType
from onnxtools.reprs import short_repr
from onnxtools.shapes.results import GraphShapes, ModelShapes, ValueDim

Coverage = Literal["all", "part", "unbound"]


@dataclass(frozen=True, slots=True)
class Cost:
    """Parameters and MACs. A formula is a Python integer expression in the names of the free dims."""

    parameters: int
    macs: int | None
    """None if the MACs depend on free dims, or if some could not be counted."""
    macs_formula: str | None
    """Set if the MACs depend on free dims and all were counted."""
    macs_at_least: int | str | None
    """Set if some could not be counted: the rest, as a number or a formula."""
    share: float | None
    """The part of the model's counted MACs, from 0 to 1, at `Analysis.sample_dims`. None if the model has none."""
    macs_full_formula: str | None = field(default=None, kw_only=True)
    """Beside `macs_at_least`: all the MACs, in the free dims and the value dims, if those account for the rest."""


@dataclass(frozen=True, slots=True)
class Totals(Cost):
    """The whole model. While any dim is free, even MACs that don't depend on it are also given as a formula.

    `macs_full_formula` is set whenever everything can be counted, with value dims or without.
    """

    macs_counted: int
    """The sum over the nodes whose MACs are a known number."""
    weight_bytes: int | None
    """None if a weight has an unknown element type and the file doesn't state its size."""
    peak_activation_bytes: int | None
    """None if a tensor's size is unknown or depends on free dims."""
    peak_live_bytes: int
    """The largest `NodeCost.live_bytes`: the peak over the tensors of known size, at `Analysis.sample_dims`."""
    unsized_tensors: int
    """How many tensors `peak_live_bytes` leaves out because their size is unknown."""


@dataclass(frozen=True, slots=True)
class ValueCost:
    """An input or an output, with its inferred type."""

    name: str
    type: ValueType | None
    nbytes: int | str | None


@dataclass(frozen=True, slots=True)
class OperatorCost(Cost):
    """The sums over all nodes of an operator."""

    name: str
    count: int


@dataclass(frozen=True, slots=True)
class NodeCost(Cost):
    """What a node adds to the totals: nothing in a branch that isn't counted, and every trip in a loop's body."""

    node: Node
    module: tuple[str, ...]
    input_shapes: tuple[tuple[Dim, ...] | None, ...]
    output_shapes: tuple[tuple[Dim, ...] | None, ...]
    output_bytes: int | str | None
    live_bytes: int | None
    """The activations of known size that are alive while it runs, at `Analysis.sample_dims`. None in a subgraph."""
    unsized_tensors: int = 0
    """How many live tensors `live_bytes` leaves out because their size is unknown."""
    macs_if_taken: int | str | None = None
    """In a branch that the totals leave out: its MACs each time that the branch runs, as a number or a formula."""


@dataclass(frozen=True, slots=True)
class ModuleCost(Cost):
    """A module, or several alike that are folded into one. Its figures are the sums over all of them."""

    name: str
    repeats: int
    children: tuple[ModuleCost, ...]
    """Their figures add up to this module's. The nodes that are in none of its submodules form a last child."""
    node_indices: tuple[int, ...]
    """For a module without children, its positions in `Analysis.nodes`."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Uncounted:
    """A node whose MACs are unknown."""

    node: Node
    reason: str
    """The first cause, which may lie at an earlier node or an input."""


@dataclass(frozen=True, slots=True)
class DecoderCost:
    """A decoder at `context` tokens, for its whole batch. What can't be told is None, and a warning says why."""

    context: int
    kv_bytes: int | None
    """The cache once it has seen all the tokens."""
    kv_bytes_per_token: int | None
    prefill_macs: int | None
    """Of one run over all the tokens, from an empty cache."""
    decode_macs: int | None
    """Of the step that adds the last token."""
    prefill_peak_bytes: int | None
    """Peak activation bytes, with the cache and without the weights."""
    decode_peak_bytes: int | None
    dims: Mapping[str, int]
    """The sizes of the dims that are no lengths, such as the batch."""


class Measured(Protocol):
    """What an analysis was worked out from."""

    shapes: ModelShapes

    def function_body(self, body: GraphShapes) -> Analysis: ...


@dataclass(frozen=True)
class Analysis:
    """A model's costs: in total, and by operator, module and node."""

    model: Model
    totals: Totals
    inputs: tuple[ValueCost, ...]
    outputs: tuple[ValueCost, ...]
    operators: tuple[OperatorCost, ...]
    """The costliest first."""
    # On a large graph these two take a quarter of the time, and the usual tables need neither.
    modules: Deferred[tuple[ModuleCost, ...]] = Deferred()  # noqa: RUF009
    nodes: Deferred[tuple[NodeCost, ...]] = Deferred()  # noqa: RUF009
    """In execution order, each followed by the nodes of its subgraphs."""
    _: KW_ONLY
    uncounted: tuple[Uncounted, ...]
    dims: Mapping[str, int]
    """The named dims that are bound, by name or through an input's shape."""
    sample_dims: Mapping[str, int]
    """The dims that are free, each with the size at which shares and live bytes are worked out."""
    warnings: tuple[str, ...]
    value_dims: tuple[ValueDim, ...] = ()
    """The lengths that values decide, in the order of their nodes. Those that are bound are in `dims` too."""
    decoder: DecoderCost | None = None
    """Set if a context was given."""
    _measured: Measured | None = field(default=None, repr=False, compare=False)
    """For pictures and the report. A pickled copy has none."""
    _shared_weights: Mapping[tuple[int, int], int] = field(default_factory=dict, repr=False)
    """By the positions in `nodes` of a reader and an owner: the parameters that one reads and the other counts."""
    _sample_fits: bool = field(default=True, repr=False)
    """False for a graph that fails at any size, for which no sizes are advised."""
    _uncounted_ranks: tuple[int, ...] = field(default=(), repr=False)
    """The positions in `nodes` of those that are uncounted, the likely costliest first."""

    __repr__ = short_repr

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in vars(self)} | {"_measured": None}

    @cached_property
    def coverage(self) -> Coverage:
        """What the shares cover: "all" of the MACs, or only the "part" that was counted.

        It is "unbound" if some of the rest waits for the size of a value dim, and may be most of the whole.
        """
        if not self.uncounted:
            return "all"
        return "unbound" if any(self.nodes[at].macs_full_formula for at in self._uncounted_ranks) else "part"


def awaited_dims(analysis: Analysis) -> list[ValueDim]:
    """The value dims that are not bound and that MACs depend on."""
    formulas = {analysis.nodes[at].macs_full_formula or "" for at in analysis._uncounted_ranks}
    words = {word for formula in formulas for word in re.findall(r"\w+", formula)}
    return [dim for dim in analysis.value_dims if dim.name in words]
