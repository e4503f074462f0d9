"""Running one model at a time in onnxruntime. These functions are called in a `Worker`."""

from collections.abc import Mapping
from typing import Any

from onnxtools import extras

_FATAL_ONLY = 4
_sessions: list[Any] = []


def open_model(path: str, file_format: str) -> None:
    _sessions.clear()
    onnxruntime = extras.require("onnxruntime", "running a model")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # The graph is to run as written: fusions depend on the shapes, and would add differences of their own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Packing copies every weight, which pays off only over many runs.
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Without this, the format is taken from the extension.
    options.add_session_config_entry("session.load_model_format", file_format.upper())
    _sessions.append(onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]))


def run_model(feeds: Mapping[str, Any]) -> dict[str, Any]:
    (session,) = _sessions
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))
