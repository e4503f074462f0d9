"""Two models on trial: running each in its turn, and the verdict on their outputs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from onnxtools.inputs.generated import FeedMaker
from onnxtools.model import Model, node_label
from onnxtools.runtime.feeds import Feeds, feed_shapes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import Tolerance, compare, worst
from onnxtools.verify.evidence import RANDOM_OPERATORS, Evidence, Outputs, live_conditions
from onnxtools.verify.input_search import Run
from onnxtools.verify.interface import Interface
from onnxtools.verify.reference import Reference, Runner
from onnxtools.verify.results import OutputDifference, Verification
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

Answer = Callable[[Feeds], Outputs]

OTHER_INPUTS = "give other inputs with --inputs"

# Below this, an output near 0 is within the tolerance only because all of it is.
_LEAST_FAINT_SQNR_DB = 40
_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)\((\d+)\) node")


class SecondFailsError(Exception):
    """The original ran, but the second model did not."""


@dataclass(frozen=True, slots=True)
class ModelPair:
    """The two models are open one after the other, so that only one is in memory."""

    reference: Reference
    result: Model
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    settings: Settings
    runtime: Runtime
    interface: Interface
    suspect: bool
    """Whether a node seems to mix the rows."""

    @property
    def original(self) -> Model:
        return self.reference.model

    def maker(self, settings: Settings | None = None) -> FeedMaker:
        settings = settings or self.settings
        models = self.original, self.interface.with_original_inputs(self.result)
        return FeedMaker(models, self.axes, settings.given, settings.dims, settings.input_shapes)

    def first(self) -> AbstractContextManager[Runner]:
        self.settings.progress("running the original", 0, None)
        return self.reference.open(self.runtime, self.interface)

    @contextmanager
    def second(self) -> Iterator[Answer]:
        """Runs the second model, with the original's names for its inputs and outputs."""
        self.settings.progress("running the result", 0, None)
        try:
            with Session(self.runtime, self.result) as session:
                yield lambda feeds: self.interface.original_outputs(session.run(self.interface.result_feeds(feeds)))
        except WorkerError as error:
            raise SecondFailsError(str(error)) from error

    def judge_runs(self, runs: Sequence[Run], evidence: Evidence) -> Verification:
        """The second model has to give what the original gave in `runs`."""
        tried = [run.feeds for run in runs]
        shapes = run_shapes(tried)
        try:
            with self.second() as answer:
                answers = [answer(feeds) for feeds in tried]
        except SecondFailsError as error:
            return self.failure(error, shapes)
        outputs = unpaired(runs[0].outputs, answers[0])
        tolerance = self.settings.tolerance
        for name in runs[0].outputs.keys() & answers[0].keys():
            pairs = zip(runs, answers, strict=True)
            outputs[name] = worst(name, [compare(name, run.outputs[name], got[name], tolerance) for run, got in pairs])
        verdict = self.verdict(list(outputs.values()), evidence, tried, "for all the inputs tried")
        return replace(verdict, runs=shapes)

    def verdict(
        self, outputs: Sequence[OutputDifference], evidence: Evidence, tried: Sequence[Feeds], scope: str
    ) -> Verification:
        """`tried` are the feeds that the original ran on. `scope` ends the sentence "the output is the same"."""
        outputs = tuple(outputs)
        differing = [output.name for output in outputs if output.matches is False]
        if chance := self._randomness(tried[0], rerun=bool(differing)):
            return Verification("not_verified", f"the original is random: {chance}")
        if differing:
            return Verification("mismatch", f"{outputs_text(differing)} changed", outputs)
        if skipped := [output.name for output in outputs if output.matches is None]:
            return Verification("not_verified", f"{outputs_text(skipped)} can't be compared row by row", outputs)
        if blindness := self._blindness(outputs, evidence, scope):
            return Verification("not_verified", f"{blindness}; {OTHER_INPUTS}", outputs)
        if weakness := _weak_outputs(evidence, scope) or self._untaken_branch(tried):
            return Verification("passed", f"{weakness}; {OTHER_INPUTS}", outputs)
        return Verification("passed", None, outputs)

    def _blindness(self, outputs: Sequence[OutputDifference], evidence: Evidence, scope: str) -> str | None:
        """Why outputs that match prove nothing."""
        if not evidence.has_numbers:
            return "the original gives only empty outputs, NaN or infinity"
        if evidence.blank:
            return f"the original gives the same outputs {scope}, each with one value throughout"
        if self.settings.tolerance != Tolerance():
            return None
        for output in outputs:
            is_weak = output.name in (*evidence.constant, *evidence.faint)
            if is_weak and output.sqnr_db is not None and output.sqnr_db < _LEAST_FAINT_SQNR_DB:
                return f"output {output.name!r} differs, but is so close to 0 that rounding may be the cause"
        return None

    def _untaken_branch(self, tried: Sequence[Feeds]) -> str | None:
        conditions = live_conditions(self.original, list(tried[0]))
        if not conditions:
            return None
        try:
            with Session(self.runtime, self.original, extra_outputs=list(conditions)) as session:
                taken: set[tuple[str, bool]] = set()
                for feeds in tried:
                    outputs = session.run(feeds)
                    taken.update((name, bool(outputs[name].all())) for name in conditions)
        except WorkerError:
            return "the branches of If nodes may not all have run"
        for name, vertex in conditions.items():
            for value, branch in ((True, "then"), (False, "else")):
                if (name, value) not in taken:
                    return f"the {branch} branch of {node_label(vertex.node)} did not run"
        return None

    def failure(self, error: SecondFailsError, runs: tuple[Mapping[str, tuple[int, ...]], ...]) -> Verification:
        """A runtime looks for kernels only once the graph has passed its checks of types and shapes.

        If it then lacks one for an operator that the original has too, in a version that is newer than the original's
        opset, the cause is the opset and no node of ours.
        """
        missing = _NO_KERNEL.search(str(error))
        if missing and int(missing[2]) > self.original.opsets.get("", 0) and missing[1] in self.operators():
            kernel = f"version {missing[2]} of {missing[1]}"
            return Verification("not_verified", f"the installed onnxruntime has no kernel for {kernel}")
        return Verification("mismatch", f"the original runs, but the second model fails: {error}", (), runs)

    def operators(self) -> list[str]:
        """Of the original."""
        return [node.op_type for graph in self.original.iter_graphs() for node in graph.nodes]

    def _randomness(self, feeds: Feeds, *, rerun: bool) -> str | None:
        for operator in self.operators():
            if operator in RANDOM_OPERATORS:
                return f"it has a {operator} node"
        return self._differs_from_itself(feeds) if rerun else None

    def _differs_from_itself(self, feeds: Feeds) -> str | None:
        """Dropout in training mode and custom operators are random too, which only a second run shows."""
        try:
            with self.first() as session:
                first = session.run(feeds)
                second = session.run(feeds)
        except WorkerError:
            return None
        same = all(compare(name, first[name], second[name], Tolerance()).matches for name in first)
        return None if same else "two runs on the same inputs differ"


def _weak_outputs(evidence: Evidence, scope: str) -> str | None:
    if evidence.constant:
        return f"this shows little of {outputs_text(evidence.constant)}: the same {scope}"
    if evidence.faint:
        return f"this shows little of {outputs_text(evidence.faint)}: close to 0 {scope}"
    return None


def unpaired(first: Outputs, second: Outputs) -> dict[str, OutputDifference]:
    """A mismatch for every output of either run, in order. Comparing those that both have replaces theirs."""
    problem = "only one of the models has this output"
    return {name: OutputDifference(name, False, None, problem) for name in {**first, **second}}


def run_shapes(runs: Sequence[Feeds]) -> tuple[Mapping[str, tuple[int, ...]], ...]:
    """Runs on other values of the same shapes are listed once."""
    distinct = dict.fromkeys(tuple(feed_shapes(feeds).items()) for feeds in runs)
    return tuple(map(dict, distinct))


def outputs_text(names: Sequence[str]) -> str:
    return f"output {names[0]!r}" if len(names) == 1 else f"{len(names)} outputs"
