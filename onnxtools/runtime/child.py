"""The side of a `Session` that runs in the child process. It imports little, so that the child starts quickly."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from onnxtools import extras

_FATAL_ONLY = 4
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

_sessions: dict[int, Any] = {}


@dataclass(frozen=True, slots=True)
class Options:
    providers: tuple[str, ...] = ("CPUExecutionProvider",)
    optimization: Literal["none", "basic", "extended", "all"] = "none"
    """By default the graph runs as written: fusions depend on the shapes, and would add differences of their own."""
    save_as: Path | None = None
    """Where the runtime writes the graph that it runs. The extension picks ONNX or ORT format."""
    profile_in: Path | None = None
    """A folder for the profiler's file, which turns the profiler on."""


def open_session(key: int, path: str, file_format: str, options: Options) -> None:
    onnxruntime = extras.require("onnxruntime", "running a model")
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
    _sessions[key] = onnxruntime.InferenceSession(path, settings, providers=list(options.providers))


def run(key: int, feeds: Mapping[str, Any]) -> dict[str, Any]:
    session = _sessions[key]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))


def end_profiling(key: int) -> str:
    """The path of the profiler's file."""
    return str(_sessions[key].end_profiling())


def close_session(key: int) -> None:
    _sessions.pop(key, None)
