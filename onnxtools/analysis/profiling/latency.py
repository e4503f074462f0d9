"""Timing whole runs, with the profiler off.

Each model has a process of its own, so that its peak memory is its own. The models take turns, in the order AB BA AB,
so that a change in the machine's load or clock falls on both alike.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from onnxtools.analysis.profiling.results import Spread
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model, node_label
from onnxtools.progress import Progress
from onnxtools.runtime import child
from onnxtools.runtime.faults import locate
from onnxtools.runtime.feeds import FeedError, Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.runtime.target import Target
from onnxtools.worker import WorkerError

DEFAULT_SECONDS = 3.0
_FEWEST_RUNS, _MOST_RUNS = 3, 1000
_WARM_UP_RUNS = 5
_TURN_SECONDS = 0.02
"""A turn of several quick runs keeps a model's weights in the processor's cache, as they are in a server."""
_FEWEST_ROUNDS = 10
_UNSTEADY, _BUSY = 2, 0.1
_LONG_ENOUGH = 0.2
"""Seconds. In a shorter timing, the waits between the turns would count for too much."""


@dataclass(frozen=True, slots=True)
class Budget:
    """How many timed runs a model gets. They end at whichever limit comes first."""

    runs: int
    seconds: float
    fewest_runs: int

    @classmethod
    def of(cls, runs: int | None, seconds: float | None) -> "Budget":
        if runs is None:
            return cls(_MOST_RUNS, seconds or DEFAULT_SECONDS, _FEWEST_RUNS)
        return cls(runs, seconds or math.inf, min(runs, _FEWEST_RUNS))

    def part(self, share: float) -> float:
        """Seconds for the runs that are not timed."""
        return share * (DEFAULT_SECONDS if self.seconds == math.inf else self.seconds)


@dataclass(slots=True)
class Timing:
    session_seconds: float
    warm_up: list[float]
    turns: list[list[float]] = field(default_factory=list)
    """The seconds of each run, round by round."""
    peak_memory: int | None = None
    waited_seconds: float = 0.0
    """For a core, during the turns."""

    @property
    def run_ms(self) -> list[float]:
        return [1000 * seconds for turn in self.turns for seconds in turn]


def iter_disturbances(timing: Timing) -> Iterator[str]:
    """Warnings that the times say more about the machine than about the model."""
    latency, seconds = spread(timing.run_ms), sum(timing.run_ms) / 1000
    if seconds >= _LONG_ENOUGH and timing.waited_seconds >= _BUSY * seconds:
        yield (
            f"it waited for a free core {min(timing.waited_seconds / seconds, 1):.0%} of the time, so its times are "
            "too long and its shares rough. Time it on an idle machine, or with fewer --threads."
        )
    elif latency.p90 > _UNSTEADY * latency.p10:
        yield "its latency is unsteady: p90 is over twice p10. Time it on an idle machine, or with fewer --threads."


def spread(samples: Sequence[float]) -> Spread:
    return Spread(*np.percentile(samples, (50, 10, 90)).tolist())


@contextmanager
def blaming(model: Model, action: str = "run it") -> Iterator[None]:
    """Turn the failures of a session into errors that name the model."""
    try:
        yield
    except FeedError as error:
        raise OnnxToolsError(f"{model.path}: can't make inputs to run on: {error}.") from error
    except WorkerError as error:
        raise OnnxToolsError(f"{model.path}: onnxruntime can't {action}: {error}.") from error


@contextmanager
def open_session(runtime: Runtime, model: Model, options: child.Options) -> Iterator[Session]:
    """If the model doesn't load, the error names the node at fault."""
    with ExitStack() as cleanup:
        try:
            session = cleanup.enter_context(Session(runtime, model, options))
        except WorkerError as error:
            message = f"{model.path}: {runtime.label} can't load it: {error}."
            if fault := locate(runtime, model, child.Options(options.optimization, options.on_cpu)):
                message += f" It fails at {node_label(fault.vertex.node)}, which `{fault.command}` cuts out."
            raise OnnxToolsError(message) from error
        yield session


def time_models(
    models: Sequence[Model],
    feeds: Sequence[Feeds],
    target: Target,
    options: child.Options,
    budget: Budget,
    progress: Progress,
) -> list[Timing]:
    with ExitStack() as cleanup:
        runtimes = [cleanup.enter_context(Runtime(target)) for _ in models]
        sessions, timings, waited_before = [], [], []
        for model, arrays, runtime in zip(models, feeds, runtimes, strict=True):
            progress(f"Warming up {model.path}", 0, None)
            with blaming(model):
                session = cleanup.enter_context(Session(runtime, model, options))
                session.hold(arrays)
                timings.append(Timing(session.load_seconds, session.time_runs(_WARM_UP_RUNS, budget.part(0.1))))
                waited_before.append(runtime.call(child.waited_seconds))
            sessions.append(session)
        _take_turns(sessions, timings, budget, progress)
        for model, timing, runtime, before in zip(models, timings, runtimes, waited_before, strict=True):
            with blaming(model):
                timing.peak_memory = runtime.call(child.peak_memory)
                timing.waited_seconds = runtime.call(child.waited_seconds) - before
    return timings


def _take_turns(sessions: Sequence[Session], timings: Sequence[Timing], budget: Budget, progress: Progress) -> None:
    slowest = max(min(timing.warm_up) for timing in timings)
    turn_runs = max(1, min(int(_TURN_SECONDS / slowest), budget.runs // _FEWEST_ROUNDS))
    players = list(zip(sessions, timings, strict=True))
    done, spent, start = 0, 0.0, time.monotonic()
    while done < budget.fewest_runs or (done < budget.runs and spent < 1):
        progress("Timing", int(100 * min(max(done / budget.runs, spent), 1)), 100)
        runs = min(turn_runs, budget.runs - done)
        for session, timing in players:
            with blaming(session.model):
                timing.turns.append(session.time_runs(runs))
        players.reverse()
        done += runs
        spent = (time.monotonic() - start) / (budget.seconds * len(players))
