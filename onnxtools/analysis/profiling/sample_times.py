"""A short timing of each of the user's samples, which finds the one to look at closely."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from onnxtools.analysis.profiling.input_sizes import choose_feeds, own_settings
from onnxtools.analysis.profiling.latency import blaming, open_session
from onnxtools.analysis.profiling.results import SampleTime
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.session import Runtime
from onnxtools.verify.settings import Settings

_RUNS = 3
"""The best one counts: the first run at new shapes allocates memory, and other processes only ever add time."""


def time_samples(models: Sequence[Model], settings: Settings, options: Options) -> list[list[SampleTime]]:
    """For each model, the time of each sample."""
    times: list[list[SampleTime]] = [[] for _ in models]
    with Runtime(settings.target) as runtime, ExitStack() as cleanup:
        sessions = [cleanup.enter_context(open_session(runtime, model, options)) for model in models]
        for sample in settings.samples.tracked("Timing each sample", settings.progress):
            own = own_settings(models, replace(settings, given=sample.feeds), sample.source)
            for session, its_settings, its_times in zip(sessions, own, times, strict=True):
                feeds = its_settings.given
                with blaming(session.model, f"run {sample.source}"):
                    if len(feeds) < len(session.model.graph.inputs):
                        feeds = choose_feeds(session, its_settings, {}, {}).feeds
                    session.hold(feeds)
                    its_times.append(SampleTime(sample.source, 1000 * min(session.time_runs(_RUNS))))
    return times
