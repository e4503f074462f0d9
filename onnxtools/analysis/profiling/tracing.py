"""Runs with the profiler on. The profile and the graph that the runtime saves go to a temporary folder."""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from onnxtools.analysis.profiling.events import Trace
from onnxtools.analysis.profiling.latency import blaming, open_session
from onnxtools.formats.loader import load
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import Feeds
from onnxtools.runtime.session import RUN_SECONDS, Runtime, Session
from onnxtools.runtime.target import Target
from onnxtools.worker import WorkerError

_MOST_RUNS = 15
_IDLE_NODES = 20


@dataclass(frozen=True, slots=True)
class Tracer:
    """A session with the profiler on, and the optimized graph that it saved."""

    session: Session
    saved: Model | None
    """The graph that the runtime runs, without its weights."""
    unsaved: str | None
    """Why there is none."""

    def trace(self, feeds: Feeds, seconds: float) -> Trace:
        """Of two runs or more after the first, since the runtime's second run still allocates memory."""
        self.session.hold(feeds)
        runs = len(self.session.time_runs(1))
        runs += len(self.session.time_runs(_MOST_RUNS - 1, min(seconds, RUN_SECONDS / 10)))
        return self.finish(runs)

    def finish(self, runs: int) -> Trace:
        return Trace(self.session.iter_profile(), self.saved.graph if self.saved else None, runs, self.session.model)


@contextmanager
def open_tracer(model: Model, target: Target, options: Options) -> Iterator[Tracer]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onnxtools-")))
        runtime = cleanup.enter_context(Runtime(target))
        options = replace(options, profile_in=folder)
        saving = replace(options, save_as=folder / "graph.onnx", weights_as="graph.data")
        try:
            session = cleanup.enter_context(Session(runtime, model, saving))
            tracer = Tracer(session, load(folder / "graph.onnx"), None)
        except WorkerError as error:
            # Nodes that a provider has compiled can't be saved.
            tracer = Tracer(cleanup.enter_context(open_session(runtime, model, options)), None, str(error))
        with blaming(model):
            yield tracer


@functools.cache
def profiler_overhead(release: str | None, python: str | None, threads: int | None) -> float:
    """The microseconds that the profiler adds to each kernel: what it reports for one that does next to nothing.

    That is 20 on some virtual machines, where it would make a graph of small nodes seem twice as slow.
    """
    nodes = " ".join(f"v{step + 1} = Sin(v{step})" for step in range(_IDLE_NODES))
    text = f'<ir_version: 7, opset_import: ["" : 13]> g (float v0) => (float v{_IDLE_NODES}) {{ {nodes} }}'
    with open_tracer(load(onnx.parser.parse_model(text)), Target(release, python), Options(threads=threads)) as tracer:
        trace = tracer.trace({"v0": np.zeros((), np.float32)}, 1)
    return statistics.median(map(trace.micros, trace.kernels)) if trace.kernels else 0.0
