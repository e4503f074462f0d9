"""What `quantize` reports."""

from dataclasses import dataclass

from onnxtools.edit.results import EditResult
from onnxtools.reprs import short_repr


@dataclass(frozen=True, slots=True)
class WeightFormat:
    """How one weight is stored in the result."""

    name: str
    format: str
    elements: int


@dataclass(frozen=True, slots=True)
class Precise:
    """A weight or a node that did not get the method's coarsest form."""

    name: str
    format: str
    reason: str


@dataclass(frozen=True, slots=True)
class Alternative:
    """A result that was tried and is past the budget."""

    description: str
    error: float
    top1: float | None
    file_bytes: int


@dataclass(frozen=True, slots=True)
class Quantization:
    """Errors are shares, so 0.02 is 2%. A pair is before and after. If nothing was saved, it is the last one tried."""

    method: str
    max_error: float
    min_top1: float | None
    error: float
    """Of the worst float output on the worst held-out sample."""
    pooled_error: float
    """Of the worst float output over the held-out samples together."""
    top1: float | None
    worst_sample: str
    worst_output: str
    samples: int
    """How many different ones were given."""
    held_out: int
    """With 0, the errors are those of the only sample, to which the result was fitted."""
    weights: tuple[WeightFormat, ...]
    precise: tuple[Precise, ...]
    """The most harmful comes first."""
    file_bytes: tuple[int, int]
    latency_ms: tuple[float, float] | None = None
    """None if nothing was saved, or if the target can't be timed here."""
    peak_memory_bytes: tuple[int, int] | None = None
    alternatives: tuple[Alternative, ...] = ()
    """What could be had, if nothing met the budget."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantizeResult(EditResult):
    """An `EditResult` with the figures of `quantize`."""

    quantization: Quantization

    __repr__ = short_repr
