"""The envelope of every `--json` output."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

SCHEMA_VERSION = 1


def document(body: Mapping[str, Any], warnings: Iterable[str]) -> str:
    """One line of strict JSON, with `schema_version` and `warnings` added."""
    return dumps({**body, "schema_version": SCHEMA_VERSION, "warnings": list(warnings)})


def dumps(value: Any, *, ensure_ascii: bool = True) -> str:
    """Strict JSON. NaN and the infinities become the strings "NaN", "Infinity" and "-Infinity"."""
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=ensure_ascii)
    except ValueError:
        return json.dumps(_finite(value), allow_nan=False, ensure_ascii=ensure_ascii)


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
