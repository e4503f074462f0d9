"""Read, measure, check, compare and convert ONNX and ORT-format models.

`__all__` is the whole public API. Each name is imported on first use, so that `import onnxtools` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

_MODULES = {
    "analysis.checking.findings": ("CheckResult", "Finding"),
    "analysis.checking.checker": ("check",),
    "analysis.comparing.comparison": ("diff",),
    "analysis.comparing.results": ("ModelDiff",),
    "analysis.analyzer": ("analyze",),
    "analysis.costs.results": ("Analysis",),
    "analysis.inspecting.inspection": ("Inspection", "inspect"),
    "analysis.profiling.profiler": ("profile",),
    "analysis.profiling.results": ("Profile",),
    "analysis.running.results": ("RunResult",),
    "analysis.running.runner": ("run",),
    "analysis.summary": ("Summary", "describe"),
    "dtypes": ("DType",),
    "edit.converting": ("convert", "edit_model"),
    "edit.extracting": ("extract",),
    "edit.merging": ("merge",),
    "edit.quantize.results": ("QuantizeResult",),
    "edit.quantizing": ("quantize",),
    "edit.results": ("EditResult",),
    "errors": ("LoadError", "OnnxToolsError", "WeightsError"),
    "example.creation": ("CreatedModel", "create"),
    "formats.loader": ("load",),
    "model": ("Attribute", "Function", "Graph", "Model", "Node", "Tensor", "Value", "ValueType"),
    "versions.lookup": ("VersionMatch", "map_version"),
}
__all__ = [
    "Analysis",
    "Attribute",
    "CheckResult",
    "CreatedModel",
    "DType",
    "EditResult",
    "Finding",
    "Function",
    "Graph",
    "Inspection",
    "LoadError",
    "Model",
    "ModelDiff",
    "Node",
    "OnnxToolsError",
    "Profile",
    "QuantizeResult",
    "RunResult",
    "Summary",
    "Tensor",
    "Value",
    "ValueType",
    "VersionMatch",
    "WeightsError",
    "analyze",
    "check",
    "convert",
    "create",
    "describe",
    "diff",
    "edit_model",
    "extract",
    "inspect",
    "load",
    "map_version",
    "merge",
    "profile",
    "quantize",
    "run",
]

if TYPE_CHECKING:
    from onnxtools.analysis.analyzer import analyze
    from onnxtools.analysis.checking.checker import check
    from onnxtools.analysis.checking.findings import CheckResult, Finding
    from onnxtools.analysis.comparing.comparison import diff
    from onnxtools.analysis.comparing.results import ModelDiff
    from onnxtools.analysis.costs.results import Analysis
    from onnxtools.analysis.inspecting.inspection import Inspection, inspect
    from onnxtools.analysis.profiling.profiler import profile
    from onnxtools.analysis.profiling.results import Profile
    from onnxtools.analysis.running.results import RunResult
    from onnxtools.analysis.running.runner import run
    from onnxtools.analysis.summary import Summary, describe
    from onnxtools.dtypes import DType
    from onnxtools.edit.converting import convert, edit_model
    from onnxtools.edit.extracting import extract
    from onnxtools.edit.merging import merge
    from onnxtools.edit.quantize.results import QuantizeResult
    from onnxtools.edit.quantizing import quantize
    from onnxtools.edit.results import EditResult
    from onnxtools.errors import LoadError, OnnxToolsError, WeightsError
    from onnxtools.example.creation import CreatedModel, create
    from onnxtools.formats.loader import load
    from onnxtools.model import Attribute, Function, Graph, Model, Node, Tensor, Value, ValueType
    from onnxtools.versions.lookup import VersionMatch, map_version
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
