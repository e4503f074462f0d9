"""What a comparison of two runs reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class OutputDifference:
    name: str
    matches: bool | None
    """None where the two can't be compared, and `problem` says why."""
    max_abs_error: float | None
    """None where there are no numbers to subtract."""
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Verification:
    status: Literal["passed", "mismatch", "not_verified"]
    reason: str | None
    """Why it did not pass, or what weakens a pass."""
    outputs: tuple[OutputDifference, ...] = ()
    runs: tuple[Mapping[str, tuple[int, ...]], ...] = ()
    """The shape of each input, for each run of the second model."""
