"""What the installed onnx knows. It may be older than the model, and must then be asked about less."""

from functools import lru_cache
from typing import Any

import onnx
from onnx import defs

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.formats.encoding import text
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.versions import kernels

COMPLAINTS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError, IndexError)
"""What onnx's C++ code raises."""
DOMAINS = ("", "ai.onnx.ml")
TYPE_NUMBERS = frozenset(onnx.TensorProto.DataType.values())


def load_schemas() -> None:
    """onnx builds them on first use, which each forked child would repeat."""
    defs.has("Identity")


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """onnx's definition of the operator in that opset. None if it has none, or only an outdated one."""
    if opset < 1 or is_newer(domain, op_type, opset):
        return None
    opset = min(opset, newest_opset(domain))
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


@lru_cache(maxsize=4096)
def is_newer(domain: str, op_type: str, opset: int) -> bool:
    """Whether that opset's version of a standard operator came after the installed onnx, or may have."""
    known = newest_opset(domain)
    if domain not in DOMAINS or opset <= known:
        return False
    # Most operators don't change with each opset, and the kernel table tells which.
    schema = kernels.newest_schema(domain, op_type, opset)
    return schema is not None and schema.since > known


def may_lack_function(domain: str, op_type: str, opset: int) -> bool:
    """Whether a function may define the operator in that opset, although the installed onnx can't give its body."""
    if domain not in DOMAINS or opset <= newest_opset(domain):
        return False
    # onnx's stub for `OpSchema` lacks everything about functions.
    schema: Any = find_schema(domain, op_type, opset)
    if schema is None:
        return is_newer(domain, op_type, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)


def newer_fault(what: str, location: str) -> Fault:
    message = f"not checked by onnx's checker and rules: {what} is newer than the installed onnx {onnx.__version__}"
    return fault("not-checked", message, location, "Upgrade onnx, or add --run.", "newer")


def crash_fault(location: str) -> Fault:
    message = (
        f"not checked: onnx {onnx.__version__} crashes or hangs on it, and so may the runtime, which uses onnx's code"
    )
    return fault("not-checked", message, location, "Add --run to ask the runtime itself.", "crash")


def complaint_text(error: Exception) -> str:
    # A complaint that quotes a name that isn't UTF-8 fails to become a Python string.
    message = text(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
    return " ".join(message.split("==> Context")[0].split()).rstrip(".")
