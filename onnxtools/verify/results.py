"""What a comparison of two runs reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxtools.model import Node
from onnxtools.reprs import short_repr

Status = Literal["passed", "mismatch", "not_verified"]


@dataclass(frozen=True, slots=True)
class OutputDifference:
    name: str
    matches: bool | None
    """None where the two can't be compared, and `problem` says why."""
    max_abs_error: float | None
    """None where there are no numbers to subtract."""
    problem: str | None = None
    cosine: float | None = None
    """Of the angle between the two, as flat vectors. None where there are no numbers, or one is all zeros."""
    sqnr_db: float | None = None
    """The power of the first over that of the difference, in decibels. Infinite if they are equal."""


@dataclass(frozen=True, slots=True)
class TargetVerdict:
    """How the result did in one release of onnxruntime, on one provider, with the optimizer on or off."""

    onnxruntime: str | None
    """The full version. For a release that could not be had, the one that was asked for."""
    provider: str
    optimized: bool
    status: Status
    reason: str | None = None

    @property
    def place(self) -> str:
        release = f"onnxruntime {self.onnxruntime}" if self.onnxruntime else "your onnxruntime"
        provider = self.provider.removesuffix("ExecutionProvider")
        return f"{release} on {provider}"


@dataclass(frozen=True, slots=True)
class Culprit:
    """The node of the original at which the result goes wrong on a target."""

    node: str
    operator: str
    command: str
    """The `extract` command that cuts it out."""


@dataclass(frozen=True, slots=True)
class Verification:
    status: Status
    reason: str | None
    """Why it did not pass, or what weakens a pass."""
    outputs: tuple[OutputDifference, ...] = ()
    runs: tuple[Mapping[str, tuple[int, ...]], ...] = ()
    """The shape of each input, for each run of the second model."""
    warnings: tuple[str, ...] = ()
    """What the runs showed about the model, such as that it mixes its rows."""
    targets: tuple[TargetVerdict, ...] = ()
    inconclusive: bool = False
    """Whether the status is "not_verified" because the runs took place, but could not have shown a fault."""
    samples: int = 0
    """How many the user gave."""
    worst_sample: str | None = None
    """The one with the largest error. None if that was on generated inputs."""
    culprit: Culprit | None = None
    _failing_node: Node | None = field(default=None, repr=False, compare=False)
    """The node of the result at which it goes wrong."""

    __repr__ = short_repr
