"""The optional dependencies, imported on use."""

import importlib
import os
from types import ModuleType

from onnxtools.errors import OnnxToolsError


class MissingExtraError(OnnxToolsError):
    """An optional dependency is not installed."""


def require(package: str, purpose: str) -> ModuleType:
    """Import `onnxruntime` or `onnxsim`. `purpose` starts the error, as in "writing ORT format"."""
    # onnxruntime's official builds send telemetry by default, and onnxsim imports onnxruntime.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs {package} ({error}). Run `pip install {package}`.") from error
