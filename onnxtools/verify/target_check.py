"""Running the result on one target, and keeping the worst of how it compares with the original."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnxtools.model import Model
from onnxtools.runtime.child import DEFAULT_OPTIONS
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.providers import CPU
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.baselines import Baseline
from onnxtools.verify.cases import Case, RowCase
from onnxtools.verify.differences import Tolerance, worst
from onnxtools.verify.evidence import Outputs
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import AS_WRITTEN, ModelPair
from onnxtools.verify.reference import Answer
from onnxtools.verify.results import OutputDifference, Status, TargetVerdict
from onnxtools.verify.rows import RowMatch
from onnxtools.worker import WorkerError

_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)\((\d+)\) node")
# The optimizer may move the result's output 4 times as far as the original's. Below the least, that is no rounding.
_DRIFT_MARGIN_DB, _LEAST_DRIFT_SQNR_DB = 12, 15

_Judged = tuple[str | None, Case, dict[str, OutputDifference]]
"""A case, with the sample that it comes from and how the result's outputs compare."""


class TargetCheck:
    """The runs of a result in one runtime, with the optimizer on or off."""

    def __init__(self, pair: ModelPair, saved: Model, runtime: Runtime, *, optimized: bool) -> None:
        """`saved` is the result itself, of which the pair may have a copy with fixed draws."""
        self._pair, self._saved = pair, saved
        self.runtime, self.optimized = runtime, optimized
        self.options = DEFAULT_OPTIONS if optimized else AS_WRITTEN
        self.outputs: dict[str, OutputDifference] = {}
        self.interleaved: dict[str, None] = {}
        """The outputs in which a row's elements are not in one piece."""
        self.random: dict[str, None] = {}
        """The outputs that differ between two runs of the original."""
        self.warnings: list[str] = []
        self.error: str | None = None
        """The runtime's message, if the result fails."""
        self.feeds: Feeds = {}
        """Of the run that failed, or else of the worst."""
        self.worst_sample: str | None = None
        self._worst: tuple[bool, float] = (False, -math.inf)
        self.obstacle: str | None = None
        """Why this target can't tell."""
        self._version, self._provider = runtime.target.release, runtime.target.provider or CPU

    @property
    def differing(self) -> list[str]:
        return [name for name, output in self.outputs.items() if output.matches is False]

    @property
    def tolerance(self) -> Tolerance:
        return self._pair.settings.tolerance.on(self._provider)

    @property
    def status(self) -> Status:
        if self.obstacle:
            return "not_verified"
        return "mismatch" if self.error or self.differing else "passed"

    @property
    def verdict(self) -> TargetVerdict:
        reason = self.obstacle or self.error
        if not reason and self.differing:
            reason = f"{outputs_text(self.differing)} changed"
        return TargetVerdict(self._version, self._provider, self.optimized, self.status, reason)

    def run(self, baselines: Sequence[Baseline]) -> None:
        if self.error or self.obstacle:
            return
        try:
            self._version, self._provider = self.runtime.version, self.runtime.provider
        except WorkerError as error:
            self.obstacle = str(error).rstrip(".")
            return
        try:
            judged = self._judge(baselines)
        except WorkerError as error:
            self.error = str(error)
            self.obstacle = self._excuse_error(baselines)
            return
        if any(each.matches is False for _, _, outputs in judged for each in outputs.values()):
            judged = self._excuse_differences(baselines, judged)
        for source, case, outputs in judged:
            self._note(source, case, outputs)

    def _judge(self, baselines: Sequence[Baseline]) -> list[_Judged]:
        pair, judged = self._pair, []
        previous, self.feeds = self.feeds, baselines[0].cases[0].feeds
        if self._saved is not pair.result:
            with Session(self.runtime, self._saved, self.options) as session:
                session.run(pair.interface.result_feeds(self.feeds))
        pair.settings.progress("running the result", 0, None)
        with Session(self.runtime, pair.result, self.options) as session:
            self.warnings += filter(None, [session.fallback_warning])
            answer = partial(_run_as_original, session, pair.interface)
            for baseline in baselines:
                for case in baseline.cases:
                    self.feeds = case.feeds
                    matches = self._judge_case(case, answer)
                    self.interleaved.update(dict.fromkeys(interleaved_outputs(matches)))
                    judged.append((baseline.source, case, {name: each.difference for name, each in matches.items()}))
        self.feeds = previous
        return judged

    def _judge_case(self, case: Case, answer: Answer) -> dict[str, RowMatch]:
        # Whether the graph mixes rows is settled with the optimizer off.
        if isinstance(case, RowCase) and not self.optimized:
            return case.judge_rows(answer, self.tolerance, suspect=self._pair.rows.suspect)
        return case.judge(answer(case.feeds), self.tolerance)

    def _note(self, source: str | None, case: Case, outputs: Mapping[str, OutputDifference]) -> None:
        for name, output in outputs.items():
            self.outputs[name] = worst(name, [self.outputs.get(name, output), output])
        noise = max((-each.sqnr_db for each in outputs.values() if each.sqnr_db is not None), default=-math.inf)
        rank = any(each.matches is False for each in outputs.values()), noise
        if rank > self._worst or not self.feeds:
            self._worst, self.worst_sample, self.feeds = rank, source, case.feeds

    def _excuse_error(self, baselines: Sequence[Baseline]) -> str | None:
        """Why the result's failure is no fault of the edit.

        A runtime looks for kernels only once the graph has passed its checks of types and shapes. If it then lacks one
        for an operator that the original has too, in a version that is newer than the original's opset, the cause is
        the opset and no node of ours.
        """
        if self.runtime is not self._pair.runtime:
            return None
        original, missing = self._pair.original, _NO_KERNEL.search(self.error or "")
        operators = {node.op_type for node in original.graph.iter_nodes()}
        if missing and int(missing[2]) > original.opsets.get("", 0) and missing[1] in operators:
            return f"the installed onnxruntime has no kernel for version {missing[2]} of {missing[1]}"
        if self.optimized:
            try:
                self._rerun_original(baselines)
            except WorkerError as error:
                return f"with the optimizer on, the original fails too: {error}"
        return None

    def _excuse_differences(self, baselines: Sequence[Baseline], judged: list[_Judged]) -> list[_Judged]:
        """The original may differ from itself as well: by chance, as with a custom operator, or by the optimizer."""
        try:
            drifts = self._rerun_original(baselines)
        except WorkerError as error:
            if self.optimized and self.runtime is self._pair.runtime:
                self.obstacle = f"with the optimizer on, the original fails: {error}"
            return judged
        excuse = self._excuse_drift if self.optimized else self._excuse_chance
        for _, _, outputs in judged:
            for name, output in outputs.items():
                if output.matches is False and name in drifts:
                    outputs[name] = excuse(output, drifts[name])
        return judged

    def _excuse_chance(self, output: OutputDifference, drift: OutputDifference) -> OutputDifference:
        has_other_shape = output.max_abs_error is None and drift.max_abs_error is not None
        if drift.matches or has_other_shape:
            return output
        self.random[output.name] = None
        return OutputDifference(output.name, None, None, "two runs of the original differ")

    def _excuse_drift(self, output: OutputDifference, drift: OutputDifference) -> OutputDifference:
        name = outputs_text([output.name])
        is_rounding = drift.sqnr_db is not None and drift.sqnr_db >= _LEAST_DRIFT_SQNR_DB
        if not drift.matches and not is_rounding and self.runtime is self._pair.runtime:
            self.obstacle = f"with the optimizer on, the original changes in {name} too"
        if not is_rounding or output.sqnr_db is None or output.sqnr_db < (drift.sqnr_db or 0) - _DRIFT_MARGIN_DB:
            return output
        if not drift.matches:
            self.warnings.append(f"the optimizer moves {name} beyond the tolerance, in the original too")
        return replace(output, matches=True, problem=None)

    def _rerun_original(self, baselines: Sequence[Baseline]) -> dict[str, OutputDifference]:
        """How the original, in the installed release with this check's options, compares with its first runs."""
        runs = (run for baseline in baselines for run in baseline.runs)
        with self._pair.open_original(self.options) as session:
            judged = [run.judge(session.run(run.feeds), Tolerance()) for run in runs]
        return {name: worst(name, [matches[name].difference for matches in judged]) for name in judged[0]}


def _run_as_original(session: Session, interface: Interface, feeds: Feeds) -> Outputs:
    """Runs the result, with the original's names and layouts."""
    return interface.original_outputs(session.run(interface.result_feeds(feeds)))


def interleaved_outputs(matches: Mapping[str, RowMatch]) -> list[str]:
    return [name for name, match in matches.items() if match.layout and match.layout.outer > 1]


def outputs_text(names: Sequence[str]) -> str:
    return f"output {names[0]!r}" if len(names) == 1 else f"{len(names)} outputs"
