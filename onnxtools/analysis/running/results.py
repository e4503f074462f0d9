"""What `run` reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxtools.reprs import short_repr
from onnxtools.verify.results import OutputDifference


@dataclass(frozen=True, slots=True)
class ClassScore:
    index: int
    label: str | None
    """From the labels, or a map's key."""
    score: float


@dataclass(frozen=True, slots=True)
class TopClasses:
    """The highest scores of one row, best first."""

    row: tuple[int, ...]
    """Its index on every axis but the last."""
    classes: tuple[ClassScore, ...]


@dataclass(frozen=True, slots=True)
class OutputSummary:
    """One output or inner value of one run. The figures of a sequence or a map are over all that it holds."""

    name: str
    dtype: str
    """As in "float32" or "sequence<map<int64, float32>>"."""
    shape: tuple[int, ...] | None
    """A sequence or a map has its length. None for an optional that holds nothing."""
    min: float | None = None
    """Like `max` and `mean`, of the finite elements. None if there are none."""
    max: float | None = None
    mean: float | None = None
    nan: int = 0
    inf: int = 0
    values: Any = None
    """As nested lists and dicts, if they are few."""
    top: tuple[TopClasses, ...] = ()
    """If it looks like class scores: of its first rows and its last."""
    items: tuple["OutputSummary", ...] = ()
    """The first tensors of a sequence."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class SampleRun:
    source: str
    """The sample's file or line, or "generated"."""
    input_shapes: Mapping[str, tuple[int, ...]]
    generated: tuple[str, ...]
    """The inputs that the sample left out."""
    outputs: tuple[OutputSummary, ...]
    values: Mapping[str, Any]
    """Each output by name, as onnxruntime gives it. Empty without `keep_values`."""
    differences: tuple[OutputDifference, ...]
    """From the outputs that were saved with test data."""
    saved: str | None
    """The archive that the outputs were written to."""

    __repr__ = short_repr

    @property
    def matches(self) -> bool | None:
        """None if the sample has no saved outputs."""
        return all(each.matches for each in self.differences) if self.differences else None


@dataclass(frozen=True, slots=True)
class RunResult:
    path: str
    onnxruntime: str
    provider: str
    samples: tuple[SampleRun, ...]
    warnings: tuple[str, ...]

    __repr__ = short_repr

    @property
    def matches(self) -> bool | None:
        """Whether every saved output was met. None if no sample has any."""
        verdicts = [sample.matches for sample in self.samples if sample.matches is not None]
        return all(verdicts) if verdicts else None
