"""The side of a `Session` that runs in the child process. It imports little, so that the child starts quickly."""

import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from onnxtools import extras

CPU = "CPUExecutionProvider"

_FATAL_ONLY = 4
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

_sessions: dict[int, Any] = {}
_held_feeds: dict[int, dict[str, Any]] = {}


@dataclass(frozen=True, slots=True)
class Options:
    providers: tuple[str, ...] = (CPU,)
    """Opening fails if one of them does not start."""
    optimization: Literal["none", "basic", "extended", "all"] = "none"
    """By default the graph runs as written: fusions depend on the shapes, and would add differences of their own."""
    save_as: Path | None = None
    """Where the runtime writes the graph that it runs. The extension picks ONNX or ORT format."""
    profile_in: Path | None = None
    """A folder for the profiler's file, which turns the profiler on."""
    weights_as: str | None = None
    """The name of a file beside `save_as` for the weights, without which a graph over 2 GB can't be saved."""
    threads: int | None = None
    """How many threads share the work of a node. The runtime's default is one for each physical core."""
    rests: bool = False
    """Stops the threads from spinning after a run, which would slow another session that runs next."""


def installed() -> tuple[str, list[str]]:
    """The runtime's version and execution providers."""
    onnxruntime = extras.require("onnxruntime", "running a model")
    return onnxruntime.__version__, onnxruntime.get_available_providers()


def open_session(key: int, path: str, file_format: str, options: Options) -> float:
    """Returns the seconds that the runtime took."""
    onnxruntime = extras.require("onnxruntime", "running a model")
    settings = _settings(onnxruntime, key, file_format, options)
    start = time.perf_counter()
    # When a provider fails, the runtime goes on without it: in Python unless told not to, and in C++ regardless.
    session = onnxruntime.InferenceSession(path, settings, providers=list(options.providers), enable_fallback=False)
    seconds = time.perf_counter() - start
    session.disable_fallback()
    for provider in options.providers:
        if provider not in session.get_providers():
            raise RuntimeError(f"{provider} is installed, but did not start. Check its drivers and libraries")
    _sessions[key] = session
    return seconds


def _settings(onnxruntime: Any, key: int, file_format: str, options: Options) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[options.optimization])
    if options.optimization == "none":
        # Packing copies every weight, which pays off only over many runs.
        settings.add_session_config_entry("session.disable_prepacking", "1")
    # Without this, the format is taken from the extension.
    settings.add_session_config_entry("session.load_model_format", file_format.upper())
    if options.save_as:
        settings.optimized_model_filepath = str(options.save_as)
    if options.profile_in:
        settings.enable_profiling = True
        settings.profile_file_prefix = str(options.profile_in / f"session{key}")
    if options.weights_as:
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", options.weights_as)
    if options.threads:
        settings.intra_op_num_threads = options.threads
    if options.rests:
        settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def run(key: int, feeds: Mapping[str, Any]) -> dict[str, Any]:
    session = _sessions[key]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))


def hold_feeds(key: int, feeds: Mapping[str, Any]) -> None:
    _held_feeds[key] = dict(feeds)


def time_runs(key: int, runs: int, seconds: float) -> list[float]:
    session, feeds = _sessions[key], _held_feeds[key]
    times = []
    deadline = time.perf_counter() + seconds
    for _ in range(runs):
        start = time.perf_counter()
        session.run(None, feeds)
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
    _held_feeds.pop(key, None)
