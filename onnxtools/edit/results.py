"""What an edit reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnxtools.model import Dim
from onnxtools.reprs import short_repr
from onnxtools.sources.source import Source
from onnxtools.verify.results import Verification


@dataclass(frozen=True, slots=True)
class ShapeChange:
    """An input or output of the model, before and after."""

    name: str
    role: Literal["input", "output"]
    before: tuple[Dim, ...] | None
    after: tuple[Dim, ...] | None


@dataclass(frozen=True, slots=True)
class Repair:
    """A node that held the old batch. `node` is its name, or its first output's if it has none."""

    node: str
    operator: str
    change: str


@dataclass(frozen=True, slots=True)
class Simplification:
    """Each figure is a pair: before and after. `file_bytes` includes the weight files."""

    operators: Mapping[str, tuple[int, int]]
    nodes: tuple[int, int]
    file_bytes: tuple[int, int]


@dataclass(frozen=True, slots=True)
class StoredShapes:
    """Of the model's `tensors` (node outputs), `resolved` got a number or a formula for every axis."""

    tensors: int
    resolved: int


@dataclass(frozen=True, slots=True)
class StepSummary:
    step: str
    summary: str
    """What the step did, in one line."""
    details: tuple[str, ...] = ()
    """More lines, such as one for each node that the step treated differently."""

    __repr__ = short_repr


@dataclass(frozen=True, slots=True)
class EditResult:
    path: Path | None
    """The saved model. None if nothing was written: after a mismatch, or runs that left a change in doubt."""
    data_path: Path | None
    batch: int | str | None
    changes: tuple[ShapeChange, ...]
    repairs: tuple[Repair, ...]
    simplification: Simplification | None
    shapes: StoredShapes | None
    verification: Verification
    warnings: tuple[str, ...]
    steps: tuple[StepSummary, ...] = ()
    _saved: Source | None = field(default=None, repr=False, compare=False)
    """The bytes that were saved. `path` may be a pipe, which can't be read back."""

    __repr__ = short_repr

    def free_dims(self, dims: Mapping[str, int]) -> dict[str, int]:
        """Those of the edit's `dims` that the saved model still has as names."""
        return {} if self.shapes else dict(dims)
