"""What `profile` returns. Times are in milliseconds, and shares run from 0 to 1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxtools.analysis.costs.results import Analysis
from onnxtools.model import Node
from onnxtools.reprs import short_repr

Kind = Literal["node", "fused", "inserted", "unattributed"]
"""Whose time it is: of the model's own nodes; of several that ran as one new operator; of the runtime's; not known."""


@dataclass(frozen=True, slots=True)
class Spread:
    """The median of some measurements, with their 10th and 90th percentiles."""

    median: float
    p10: float
    p90: float


@dataclass(frozen=True, slots=True)
class SampleTime:
    """The best of three runs on one of the user's samples."""

    source: str
    ms: float


@dataclass(frozen=True, slots=True)
class Time:
    """A row of a table."""

    name: str
    time_share: float
    """Its part of the time of all kernels."""
    ms: float
    """That part of the median latency."""
    macs: int | None
    """None if some could not be counted."""
    gmacs_per_second: float | None
    """Of the MACs that ran: the runtime works out a product of constants only once."""


@dataclass(frozen=True, slots=True)
class ModuleTime(Time):
    """A module of `analyze`'s tree, or a row for the kernels that were inserted or have no owner."""

    repeats: int
    children: tuple[ModuleTime, ...]

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class OperatorTime(Time):
    kind: Kind
    kernels: Mapping[str, int]
    """The runtime's operators that did the work, the slowest first, each with its number of nodes."""


@dataclass(frozen=True, slots=True)
class NodeTime(Time):
    """A node with those that were fused into it. A Loop or an If has only the time spent outside its subgraphs."""

    kind: Kind
    node: Node | None
    """None for a kernel that was inserted or has no owner, whose `name` is then the runtime's."""
    operator: str
    module: tuple[str, ...]
    fused: tuple[Node, ...]
    kernels: tuple[str, ...]
    providers: tuple[str, ...]
    calls: int
    """How often its kernels are called in a run."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class ProviderTime(Time):
    mac_share: float | None
    nodes: tuple[Node, ...]
    """The model's nodes that are known to have run on it, in execution order."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class ModelProfile:
    path: str
    input_shapes: Mapping[str, tuple[int, ...]]
    latency_ms: Spread
    runs: int
    first_run_ms: float
    session_ms: float
    peak_memory_bytes: int | None
    """Of a process that holds Python, the runtime and this model alone. None where the system doesn't tell."""
    threads: int | None
    macs: int | None
    attributed: float
    """The share of the kernels' time whose kind is not "unattributed"."""
    modules: tuple[ModuleTime, ...]
    operators: tuple[OperatorTime, ...]
    """The slowest first, as are the nodes."""
    nodes: tuple[NodeTime, ...]
    providers: tuple[ProviderTime, ...]
    notes: tuple[str, ...]
    """Known causes of lost time."""
    analysis: Analysis
    """The model's costs at the shapes of the run."""
    node_ms: tuple[float, ...]
    """For each of `analysis.nodes`. A kernel that does several products is shared among them by their MACs."""
    samples: tuple[SampleTime, ...] = ()
    """In the order given. Empty unless there are several."""
    _node_operator_ms: tuple[Mapping[str, float], ...] = field(default=(), repr=False)
    """`node_ms`, by the row of `operators` that counts it."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class TimeChange:
    """An operator or a module in both models."""

    name: str
    a_ms: float
    b_ms: float
    a_kernels: Mapping[str, int]
    """As `OperatorTime.kernels`. Empty for a module."""
    b_kernels: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class SpeedComparison:
    ratio: Spread
    """The first model's time over the second's, round by round."""
    rounds: int
    clear: bool
    """Whether the difference stands out from the spread."""
    operators: tuple[TimeChange, ...]
    """The largest change first, as for the modules. The changes of each add up to that of the latency."""
    modules: tuple[TimeChange, ...]

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Profile:
    models: tuple[ModelProfile, ...]
    speedup: float | None
    """The first model's median latency over the second's. None for one model."""
    comparison: SpeedComparison | None
    onnxruntime: str
    provider: str
    warnings: tuple[str, ...]
    emulated: bool = False
    """The provider ran on an emulator, so the times say nothing about its device."""
    slowest_sample: str | None = None
    """Of several, the one on which the models took longest. All figures but `samples` are measured on it."""

    __repr__ = short_repr
