"""Running both models on every sample, one sample at a time, and adding up how far B's outputs are from A's."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from onnxtools.analysis.comparing.headers import renamed_ports
from onnxtools.analysis.comparing.results import Accuracy, OutputError
from onnxtools.inputs.samples import Sample
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import FeedError, Feeds, feed_shapes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import compare, is_ordinary, worst
from onnxtools.verify.error import ErrorTally, iter_tensors
from onnxtools.verify.input_search import first_run
from onnxtools.verify.interface import Interface
from onnxtools.verify.results import OutputDifference, Verification
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError


@dataclass(frozen=True, slots=True)
class Side:
    """A model, with where and how it runs."""

    model: Model
    runtime: Runtime
    options: Options

    @property
    def label(self) -> str:
        return f"{self.runtime.label} with the optimizer {'off' if self.options.optimization == 'none' else 'on'}"

    def session(self) -> Session:
        return Session(self.runtime, self.model, self.options)


class SampleRuns:
    """What the runs of two sides showed. Creating it runs them."""

    def __init__(self, a: Side, b: Side, settings: Settings) -> None:
        self._a, self._b, self._settings = a, b, settings
        self._renamed = renamed_ports(a.model, b.model)
        self._tally = ErrorTally()
        self._differences: dict[str, OutputDifference] = {}
        self._added: dict[str, None] = {}
        self._removed: dict[str, None] = {}
        self._shapes: dict[tuple[tuple[str, tuple[int, ...]], ...], None] = {}
        self._has_content = False
        self._failure: str | None = None
        self._problem: str | None = None
        self._worst_rank = False, -1.0
        self.worst: Sample | None = None
        """With all its feeds: the sample on which B failed, or else differed most. None if A did not run."""
        self._run_all()

    @property
    def accuracy(self) -> Accuracy:
        tally, count = self._tally, len(self._settings.samples)
        if self._failure or self._problem:
            return Accuracy(count, failure=self._failure, problem=self._problem, removed=tuple(self._removed))
        outputs = []
        for name, (error, sample) in tally.worst.items():
            agreeing, rows = tally.rows[name]
            outputs.append(OutputError(name, error, sample or None, agreeing / rows if rows else None, rows))
        outputs.sort(key=lambda output: -output.error)
        others = [each.name for each in self._differences.values() if not each.matches and each.name not in tally.worst]
        return Accuracy(
            samples=count,
            error=tally.error,
            top1=tally.top1,
            worst_sample=outputs[0].worst_sample if outputs else None,
            outputs=tuple(outputs),
            others_changed=tuple(others),
            added=tuple(self._added),
            removed=tuple(self._removed),
        )

    @property
    def verification(self) -> Verification:
        """The verdict by the tolerance."""
        if self._problem:
            return Verification("not_verified", self._problem)
        outputs = tuple(self._differences.values())
        changed = [repr(output.name) for output in outputs if not output.matches]
        reason = self._failure or (f"output {', '.join(changed)} changed" if changed else None)
        return Verification(
            "mismatch" if reason else "passed",
            reason,
            outputs,
            tuple(map(dict, self._shapes)),
            samples=len(self._settings.samples),
            worst_sample=(self.worst and self.worst.source) or None,
        )

    def _run_all(self) -> None:
        settings = self._settings
        samples: Iterable[Sample] = [Sample("", {}, {})]
        if settings.samples:
            samples = settings.samples.tracked("comparing outputs", settings.progress)
        place = ""
        try:
            with self._a.session() as first, ExitStack() as sessions:
                second: Session | None = None
                for sample in samples:
                    place = f" on {sample.source}" if sample.source else ""
                    given = replace(settings, given=sample.feeds)
                    feeds, expected = first_run(first, given, [self._b.model], self._renamed)
                    sample = replace(sample, feeds=feeds)
                    try:
                        second = second or sessions.enter_context(self._b.session())
                        got = self._run_b(second, feeds)
                    except (FeedError, WorkerError) as error:
                        self.worst, self._failure = sample, f"B fails{place if second else ' to load'}: {error}"
                        return
                    if second.fallback_warning:
                        self._problem = second.fallback_warning
                        return
                    self._add(sample, expected, got)
        except (FeedError, WorkerError) as error:
            self._problem = f"A can't run{place}: {error}"
            return
        if not self._has_content:
            self._problem = "both give only empty outputs, zeros or NaN; give other inputs with --inputs"

    def _run_b(self, session: Session, feeds: Feeds) -> dict[str, Any]:
        interface = Interface.of_names(self._renamed)
        own = interface.result_feeds(feeds)
        for value in session.model.graph.inputs:
            if value.name not in own:
                raise FeedError(f"nothing is given for its input {value.name!r}")
        return interface.original_outputs(session.run(own))

    def _add(self, sample: Sample, expected: Mapping[str, Any], got: Mapping[str, Any]) -> None:
        self._added.update((name, None) for name in got if name not in expected)
        self._removed.update((name, None) for name in expected if name not in got)
        self._shapes[tuple(feed_shapes(sample.feeds).items())] = None
        shared = {name: value for name, value in expected.items() if name in got}
        self._tally.add(shared, got, sample.source)
        found = [compare(name, value, got[name], self._settings.tolerance) for name, value in shared.items()]
        for each in found:
            self._differences[each.name] = worst(each.name, [self._differences.get(each.name, each), each])
        differs = not all(each.matches for each in found)
        self._has_content = self._has_content or differs or _has_content(shared.values())
        if (rank := (differs, self._tally.latest_error)) > self._worst_rank:
            self._worst_rank, self.worst = rank, sample


def _has_content(outputs: Iterable[Any]) -> bool:
    for tensor in iter_tensors(list(outputs)):
        if tensor[is_ordinary(tensor)].any() if tensor.dtype.kind == "f" else tensor.size:
            return True
    return False
