"""What the search needs from a method of quantizing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from onnxtools.edit.quantize.references import References
from onnxtools.edit.quantize.results import Precise, WeightFormat
from onnxtools.edit.quantize.simulation import Simulation
from onnxtools.edit.step import Job
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor

Candidate = TypeVar("Candidate", bound=Hashable)

_RUINED = 1e3
"""Stands for an infinite error, so that errors can be subtracted."""


class Method(ABC, Generic[Candidate]):
    """A candidate is one way to spend bytes or time on precision. With none chosen, the result is the coarsest."""

    def __init__(self, job: Job, references: References) -> None:
        self.job, self.references = job, references
        self.editor = Editor(job.draft)
        """For looking things up. Edits go to copies of the draft."""
        self.simulation = Simulation(self.editor, references, job.scratch)

    @abstractmethod
    def simulate(self, precise: frozenset[Candidate]) -> None:
        """Set the simulation's inputs."""

    @abstractmethod
    def rank(self, samples: Sequence[Path]) -> list[Candidate]:
        """All the candidates, by what each does for the error on some of these samples. The least useful is first."""

    @abstractmethod
    def build(self, precise: frozenset[Candidate]) -> Draft:
        """The result."""

    @abstractmethod
    def quantizes_anything(self, precise: frozenset[Candidate]) -> bool: ...

    @abstractmethod
    def summary(self, precise: frozenset[Candidate]) -> str: ...

    @abstractmethod
    def iter_formats(self, precise: frozenset[Candidate]) -> Iterator[WeightFormat]: ...

    @abstractmethod
    def iter_precise(self, precise: frozenset[Candidate]) -> Iterator[Precise]:
        """The most harmful first."""

    def alternatives(self) -> dict[str, frozenset[Candidate]]:
        """The choices whose errors are shown if nothing meets the budget, each with its description."""
        return {"everything in 8 bits": frozenset()}

    def typical_error(self, samples: Sequence[Path]) -> float:
        """The root mean square of the simulation's errors, whose squares add up over independent roundings."""
        errors, _ = self.simulation.run(samples)
        return math.sqrt(sum(min(error, _RUINED) ** 2 for error in errors.values()) / len(errors))


def probes(samples: Sequence[Path], trials: int) -> Sequence[Path]:
    """The first few samples: the more trials have to run on them, the fewer."""
    return samples[: max(2, min(8, 400 // max(trials, 1)))]


def error_text(error: float) -> str:
    return "changes a shape or gives NaN" if error >= _RUINED / 3 else f"gives an error of {percent(error)}"


def percent(share: float) -> str:
    """With two or three digits, as in 0.0042%, 1.9% and 104%."""
    return f"{100 * share:.0f}%" if share >= 0.9995 else f"{100 * share:.{3 if share >= 0.01 else 2}g}%"
