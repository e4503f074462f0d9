"""What `diff` reports. Wherever there is a pair, it is the first model's value and then the second's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxtools.analysis.costs.results import Totals
from onnxtools.model import Attribute, Tensor, Value
from onnxtools.reprs import short_repr
from onnxtools.verify.results import OutputDifference, Verification

Setting = str | int | Attribute | Tensor | None
"""One side of a `Change`. None where the model has no such thing."""


@dataclass(frozen=True, slots=True)
class Change:
    """A property that has another value in each model."""

    what: str
    a: Setting
    b: Setting


@dataclass(frozen=True, slots=True)
class NodeRef:
    name: str
    """The node's name, or its first output's if it has none."""
    operator: str
    graph: str
    """The subgraph or function that holds it, or "" for the main graph."""


@dataclass(frozen=True, slots=True)
class NodeChange:
    a: NodeRef
    b: NodeRef
    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class Rename:
    kind: Literal["node", "value"]
    a: str
    b: str


@dataclass(frozen=True, slots=True)
class NodeComparison:
    unchanged: int
    """Matched nodes that differ at most in their names and in the values of their weights."""
    changed: tuple[NodeChange, ...]
    added: tuple[NodeRef, ...]
    removed: tuple[NodeRef, ...]
    replaced: Mapping[tuple[str, str], int]
    """How many of the changed nodes went from one operator to another, most first."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class WeightRef:
    name: str
    type: str
    """How it is stored, as in "float16" and "int8 per channel"."""
    shape: tuple[int, ...]
    """For a packed weight, the shape that it encodes."""
    module: str = field(default="", compare=False)
    """That of the first node that reads it, as in "encoder/layer.0/output/dense". Empty if the model names none."""


@dataclass(frozen=True, slots=True)
class WeightChange:
    """The errors are those of the dequantized values. They are None where `note` says why there are none."""

    a: WeightRef
    b: WeightRef
    max_abs_error: float | None = None
    relative_error: float | None = None
    """norm(a - b) / norm(a), in the Euclidean norm."""
    note: str | None = None


@dataclass(frozen=True, slots=True)
class WeightComparison:
    unchanged: int
    changed: tuple[WeightChange, ...]
    """Worst first, by relative error; then those that have none."""
    added: tuple[WeightRef, ...]
    removed: tuple[WeightRef, ...]
    unread: tuple[WeightChange, ...]
    """Pairs whose bytes are missing or damaged."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Culprit:
    """A node of A whose counterpart in B adds an error. The ratios are of signal to noise, so lower is worse."""

    node: str
    operator: str
    module: str
    own_sqnr_db: float
    """On A's own inputs for it. Minus infinity if it makes NaN or infinity."""
    total_sqnr_db: float | None
    """With all that it inherits. None once the shapes of the two runs differ."""
    cause: str | None
    group: int
    """The same node of a repeated module has the same number, if its error is about as large."""


@dataclass(frozen=True, slots=True)
class LayerComparison:
    compared: int
    """How many of `values` were measured."""
    values: int
    """The values of A's main graph that depend on an input."""
    inputs: Mapping[str, tuple[int, ...]]
    """The shapes that both ran on."""
    outputs: tuple[OutputDifference, ...]
    first_non_finite: str | None
    """The first node at which B alone has NaN or infinity or, failing that, at which A has."""
    non_finite_in: str | None
    """One of "A", "B" and "both"."""
    culprits: tuple[Culprit, ...]
    """Worst first."""
    keep_in_float: tuple[str, ...]
    """The names to give the quantizer."""
    keep_aliases: tuple[str, ...]
    """Those of the names that no node of A has, since they were made on the way to B."""
    keep_argument: str
    """The argument of ONNX Runtime's quantizer or converter that takes the names."""
    outputs_if_kept: tuple[OutputDifference, ...] | None
    """From a run of B with A's nodes in their place. None if there was no such run."""
    notes: tuple[str, ...]
    sample: str | None = None
    """The user's sample that both ran on. Of several, it is the worst."""
    first_difference: str | None = None
    """For one model on a target: the first node whose result differs there. It leads `culprits`."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class OutputError:
    """How far one float output of B is from A's."""

    name: str
    error: float
    """norm(b - a) / norm(a), on the worst sample."""
    worst_sample: str | None
    """None for generated inputs."""
    top1: float | None
    """The share of its rows whose largest element stays the same. None if it has no rows."""
    rows: int


@dataclass(frozen=True, slots=True)
class Accuracy:
    """B's outputs against A's, over all samples."""

    samples: int
    """How many the user gave. With none, the models ran once on generated inputs."""
    error: float | None = None
    top1: float | None = None
    worst_sample: str | None = None
    """These three are of the worst output, and None if no output has the figure."""
    outputs: tuple[OutputError, ...] = ()
    """Worst first."""
    others_changed: tuple[str, ...] = ()
    """The outputs of integers, booleans or text that differ."""
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    failure: str | None = None
    """Why B did not run, although A did."""
    problem: str | None = None
    """Why nothing could be measured."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class Gate:
    """The verdict on one condition of `fail_on`, `max_growth`, `max_error` or `min_top1`."""

    name: str
    """One of "interface", "graph", "weights", "outputs", "size", "parameters", "macs", "error" and "top1"."""
    status: Literal["passed", "failed", "not_evaluated"]
    reason: str


@dataclass(frozen=True, slots=True)
class ModelDiff:
    """All that `diff` found."""

    paths: tuple[str, str]
    identical: bool
    """No difference was found. Weights that were skipped or can't be read don't count against it."""
    equivalent: bool
    """They differ at most in names, metadata, IR version and file format."""
    properties: tuple[Change, ...]
    inputs: tuple[tuple[Value | None, Value | None], ...]
    """Those that were added, removed, renamed or given another type."""
    outputs: tuple[tuple[Value | None, Value | None], ...]
    file_bytes: tuple[int, int]
    """With the weight files."""
    node_counts: tuple[int, int]
    totals: tuple[Totals, Totals]
    operators: Mapping[str, tuple[int, int]]
    """The counts that differ."""
    nodes: NodeComparison
    renamed: tuple[Rename, ...]
    weights: WeightComparison | None
    """None if they were skipped."""
    verification: Verification | None
    warnings: tuple[str, ...]
    gates: tuple[Gate, ...] = ()
    layers: LayerComparison | None = None
    accuracy: Accuracy | None = None
    ran_in: tuple[str, str] | None = None
    """Where each side ran, if that differs."""
    one_model: bool = False
    """Whether A was compared with itself on a target."""

    __repr__ = short_repr

    @property
    def passed(self) -> bool:
        """Whether the command exits with 0: every gate passed or, if there are none, the models are identical."""
        return all(gate.status == "passed" for gate in self.gates) if self.gates else self.identical
