"""Running a result on its target, with the samples that were held out."""

import math
from dataclasses import dataclass, field, replace

from onnxtools.analysis.summary import total_file_bytes
from onnxtools.edit.quantize.method import percent
from onnxtools.edit.quantize.references import Reference, References
from onnxtools.model import Model
from onnxtools.runtime.child import DEFAULT_OPTIONS
from onnxtools.runtime.session import Runtime, Session
from onnxtools.runtime.target import Target
from onnxtools.verify.differences import Tolerance, compare, worst
from onnxtools.verify.error import Deviation, ErrorTally
from onnxtools.verify.results import OutputDifference
from onnxtools.worker import WorkerError


@dataclass(frozen=True, slots=True)
class Budget:
    """What a result must keep to. Both are shares."""

    max_error: float
    min_top1: float | None

    @property
    def sqnr_db(self) -> float:
        return Deviation(original=1, difference=self.max_error).sqnr_db

    def allows_top1(self, top1: float | None) -> bool:
        return self.min_top1 is None or (top1 is not None and top1 >= self.min_top1)

    def __str__(self) -> str:
        top1 = "" if self.min_top1 is None else f" with a top-1 agreement of {percent(self.min_top1)}"
        return f"{percent(self.max_error)}{top1}"


@dataclass(slots=True)
class Judgement:
    """How a result did on a target."""

    onnxruntime: str
    provider: str
    emulated: bool
    file_bytes: tuple[int, int]
    """The original's and the result's."""
    tally: ErrorTally = field(default_factory=ErrorTally)
    outputs: dict[str, OutputDifference] = field(default_factory=dict)
    """Each on its worst sample."""
    failure: str | None = None
    """The runtime's message, if the result did not load or run."""
    fallback_warning: str | None = None

    @property
    def error(self) -> float:
        return math.inf if self.failure else self.tally.error or 0.0

    @property
    def worst(self) -> tuple[str, str]:
        """The output and the sample that have that error."""
        errors = ((error, output, sample) for output, (error, sample) in self.tally.worst.items())
        return max(errors, default=(0, "", ""))[1:]

    @property
    def is_smaller(self) -> bool:
        return self.file_bytes[1] < self.file_bytes[0]

    def meets(self, budget: Budget) -> bool:
        return self.error <= budget.max_error and budget.allows_top1(self.tally.top1)

    def add(self, reference: Reference, outputs: dict[str, object], budget: Budget) -> None:
        self.tally.add(reference.outputs, outputs, reference.source)
        for name, expected in reference.outputs.items():
            if name in self.tally.worst:
                found = compare(name, expected, outputs[name], Tolerance(least_sqnr_db=budget.sqnr_db))
            else:
                found = compare(name, expected, outputs[name], Tolerance())
                found = replace(found, matches=found.matches or None)
            self.outputs[name] = worst(name, [self.outputs.get(name, found), found])


def judge(original: Model, result: Model, references: References, target: Target, budget: Budget) -> Judgement:
    """With the optimizer on, as an application would run it. The only sample has to serve if none is held out."""
    with Runtime(target) as runtime:
        sizes = total_file_bytes(original), total_file_bytes(result)
        judgement = Judgement(runtime.version, runtime.provider, runtime.emulated, sizes)
        samples = references.held_out or references.fitting
        try:
            with Session(runtime, references.runnable(result), DEFAULT_OPTIONS) as session:
                for reference in references.tracked("judging the result", samples):
                    judgement.add(reference, session.run(reference.feeds), budget)
                judgement.fallback_warning = session.fallback_warning
        except WorkerError as error:
            judgement.failure = str(error)
    return judgement
