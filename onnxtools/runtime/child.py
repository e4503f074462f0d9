"""The side of a `Session` that runs in the child process.

That may be the target's own interpreter. So this module, and those of ours that it imports, need only Python 3.8, numpy
and onnxruntime.
"""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from onnxtools.runtime import ort_values, providers
from onnxtools.runtime.providers import CPU as CPU

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

Level = Literal["none", "basic", "extended", "all"]
LEVELS: tuple[Level, ...] = ("none", "basic", "extended", "all")
"""The levels of the graph optimizer, from off to onnxruntime's default."""

_VERBOSE, _FATAL_ONLY = 0, 4
_ORT_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

_sessions: dict[int, Any] = {}
_kept_feeds: dict[int, dict[str, Any]] = {}
_held_runners: dict[int, ort_values.Runner] = {}


@dataclass(frozen=True)
class Options:
    """How a session is created."""

    optimization: Level = "none"
    """By default the graph runs as written: fusions depend on the shapes, and would add differences of their own."""
    on_cpu: bool = False
    """Leaves the target's provider out."""
    save_as: Path | str | None = None
    """Where the runtime writes the graph that it runs. The extension picks ONNX or ORT format."""
    profile_in: Path | str | None = None
    """A folder for the profiler's file, which turns the profiler on."""
    log_to: Path | str | None = None
    """A file for the runtime's most verbose log of the load."""
    weights_as: str | None = None
    """The name of a file beside `save_as` for the weights, without which a graph over 2 GB can't be saved."""
    threads: int | None = None
    """How many threads share the work of a node. The runtime's default is one for each physical core."""
    rests: bool = False
    """Stops the threads from spinning after a run, which would slow another session that runs next."""


DEFAULT_OPTIONS = Options(optimization="all")
"""What an application gets from `InferenceSession(path)`."""


class Partition(NamedTuple):
    """Nodes that one provider runs."""

    provider: str
    nodes: list[tuple[str, str]]
    """Each with its name and operator."""


class Opened(NamedTuple):
    """What a new session tells of itself."""

    seconds: float
    output_types: dict[str, str]
    partitions: list[Partition]


def open_session(key: int, path: str, file_format: str, options: Options, provider: providers.Provider) -> Opened:
    import onnxruntime

    settings = _settings(onnxruntime, key, file_format, options)
    keywords = providers.select(provider, settings)
    with _stderr_to(options.log_to) if options.log_to else nullcontext():
        start = time.perf_counter()
        session = onnxruntime.InferenceSession(path, settings, **keywords)
        seconds = time.perf_counter() - start
    session.disable_fallback()
    # Its C++ side drops a provider that fails, whatever it is told.
    if provider.name not in session.get_providers():
        raise RuntimeError("onnxruntime went on without the provider")
    _sessions[key] = session
    output_types = {output.name: output.type for output in session.get_outputs()}
    return Opened(seconds, output_types, [] if provider.name == CPU else _partitions(session))


@contextmanager
def _stderr_to(path: Path | str) -> Iterator[None]:
    """Also what native code writes."""
    usual = os.dup(2)
    with open(path, "wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(usual, 2)
        os.close(usual)


def _partitions(session: Any) -> list[Partition]:
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return []
    found = []
    for partition in session.get_provider_graph_assignment_info():
        found.append(Partition(partition.ep_name, [(node.name, node.op_type) for node in partition.get_nodes()]))
    return found


def _settings(onnxruntime: Any, key: int, file_format: str, options: Options) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _VERBOSE if options.log_to else _FATAL_ONLY
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _ORT_LEVELS[options.optimization])
    if options.optimization == "none":
        # Packing copies every weight, which pays off only over many runs.
        settings.add_session_config_entry("session.disable_prepacking", "1")
    # Without this, the format is taken from the extension.
    settings.add_session_config_entry("session.load_model_format", file_format.upper())
    if options.save_as:
        settings.optimized_model_filepath = options.save_as
    if options.profile_in:
        settings.enable_profiling = True
        settings.profile_file_prefix = str(Path(options.profile_in, f"session{key}"))
    if options.weights_as:
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", options.weights_as)
    if options.threads:
        settings.intra_op_num_threads = options.threads
    if options.rests:
        settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def run(key: int, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Feeds and outputs are packed."""
    runner = ort_values.Runner(_sessions[key], feeds, _kept_feeds.get(key, {}))
    return runner.packed(runner.run())


def keep_feeds(key: int, files: Mapping[str, str]) -> None:
    kept = _kept_feeds.setdefault(key, {})
    for name, path in files.items():
        kept.pop(name, None)
        kept[name] = np.load(path)


def hold_feeds(key: int, feeds: Mapping[str, Any]) -> None:
    _held_runners[key] = ort_values.Runner(_sessions[key], feeds, _kept_feeds.get(key, {}))


def time_runs(key: int, runs: int, seconds: float) -> list[float]:
    runner = _held_runners[key]
    times = []
    deadline = time.perf_counter() + seconds
    for _ in range(runs):
        start = time.perf_counter()
        runner.run()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            break
    return times


def peak_memory() -> int | None:
    """The most resident bytes that this process has had. None on Windows."""
    if sys.platform == "linux":
        # There, getrusage starts from the peak of the parent.
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def waited_seconds() -> float:
    """How long this thread has been ready to run but without a core. Only Linux tells, and elsewhere it is 0."""
    try:
        return int(Path("/proc/self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0


def end_profiling(key: int) -> str:
    """The path of the profiler's file."""
    return str(_sessions[key].end_profiling())


def close_session(key: int) -> None:
    _sessions.pop(key, None)
    _kept_feeds.pop(key, None)
    _held_runners.pop(key, None)
