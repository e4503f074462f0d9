"""The output of `describe`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

from onnxtools.analysis.summary import Summary
from onnxtools.model import Value
from onnxtools.render.folding import folded
from onnxtools.render.tables import table_lines
from onnxtools.render.text import argument_text, byte_size, escape, shorten, type_text
from onnxtools.render.wrapping import screen_width

_MOST_VALUES, _MOST_METADATA, _MOST_FILES = 8, 5, 3
_WIDTH = 100


@cache
def onnx_library_version() -> str:
    """Read from the name of onnx's dist-info folder if possible: importing onnx or importlib.metadata is slow."""
    spec = find_spec("onnx")
    if spec is None or spec.origin is None:
        return "not installed"
    site = os.path.dirname(os.path.dirname(spec.origin))
    found = [match[1] for name in os.listdir(site) if (match := re.fullmatch(r"onnx-(.+)\.dist-info", name))]
    if len(found) == 1:
        return found[0]
    import onnx

    return onnx.__version__


def summary_json(summary: Summary) -> dict[str, Any]:
    from onnxtools.render.records_json import value_json

    model = summary.model
    # `properties` is what the script that `describe` replaces printed, down to protobuf's text form of the opsets.
    opsets = (
        ("" if domain is None else f"domain: {json.dumps(domain, ensure_ascii=False)}\n") + f"version: {version}\n"
        for domain, version in model.opset_import
    )
    return {
        "properties": {
            "ONNX_file": argument_text(model.path),
            "file_size_KB": round(model.file_size / 1024),
            "described-with-onnx-library-version": onnx_library_version(),
            "domain": model.domain,
            "ir_version": model.ir_version,
            "opset_import": f"[{', '.join(opsets)}]",
            "producer_name": model.producer_name,
            "producer_version": model.producer_version,
            "IR_VERSION_FIELD_NUMBER": 1,
            "OPSET_IMPORT_FIELD_NUMBER": 8,
            "PRODUCER_VERSION_FIELD_NUMBER": 3,
            "MODEL_VERSION_FIELD_NUMBER": 5,
            "model_version": model.model_version,
        },
        "model": {
            "format": model.format,
            "ort_format_version": model.ort_format_version,
            "ir_version": model.ir_version,
            "opsets": dict(summary.opsets),
            "onnx_release": summary.onnx_release,
            "inputs": list(map(value_json, model.graph.inputs)),
            "outputs": list(map(value_json, model.graph.outputs)),
            "nodes": summary.nodes,
            "operators": dict(summary.operators),
            "functions": len(model.functions),
            "parameters": summary.parameters,
            "weight_bytes": summary.weight_bytes,
            "weight_bytes_by_type": dict(summary.weight_bytes_by_type),
            "doc_string": model.doc_string,
            "metadata": dict(model.metadata),
            "external_data": [
                {"location": file.location, "bytes": file.nbytes, "status": file.status}
                for file in model.external_files
            ],
        },
    }


def summary_lines(summary: Summary) -> Iterator[str]:
    model = summary.model
    yield from _facts(
        ("ONNX file", model.path),
        ("file size (KB)", round(model.file_size / 1024)),
        ("described-with-onnx-library-version", onnx_library_version()),
        ("domain", model.domain),
        ("ir_version", model.ir_version),
        ("opset_import", ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())),
        ("producer_name", model.producer_name),
        ("producer_version", model.producer_version),
        ("model_version", model.model_version),
        ("ORT format version", model.ort_format_version),
        ("ONNX release", summary.onnx_release or "none has this IR version and opset"),
    )
    yield from _block("inputs", len(model.graph.inputs), _folded(model.graph.inputs), _MOST_VALUES)
    yield from _block("outputs", len(model.graph.outputs), _folded(model.graph.outputs), _MOST_VALUES)
    yield from _facts(
        ("nodes", f"{summary.nodes:,}"),
        ("operators", _operators(summary)),
        ("functions", len(model.functions) or None),
        ("parameters", f"{summary.parameters:,}"),
        ("weight bytes", _weight_bytes(summary)),
        ("doc_string", _brief(model.doc_string) or None),
    )
    if model.metadata:
        rows = [(escape(shorten(key, 40)), escape(_brief(value))) for key, value in model.metadata.items()]
        yield from _block("metadata", len(rows), rows, _MOST_METADATA)
    if model.external_files:
        files = sorted(model.external_files, key=lambda file: file.status == "ok")
        rows = [(escape(file.location), f"{byte_size(file.nbytes)}, {file.status}") for file in files]
        yield from _block("external files", len(rows), rows, _MOST_FILES)


def _facts(*facts: tuple[str, object]) -> Iterator[str]:
    return (f"{key}: {escape(str(value))}" for key, value in facts if value is not None)


def _block(title: str, count: int, rows: Sequence[tuple[str, str]], most: int) -> Iterator[str]:
    yield f"{title}: {count:,}"
    shown = rows if len(rows) <= most + 1 else rows[:most]
    yield from table_lines((), shown, "<")
    if len(shown) < len(rows):
        yield f"  ... {len(rows) - len(shown):,} more lines; --json lists everything"


def _brief(text: str) -> str:
    return shorten(" ".join(text[:1000].split()), 72)


def _operators(summary: Summary) -> str:
    parts: list[str] = []
    width = min(screen_width() or _WIDTH, _WIDTH)
    for name, count in sorted(summary.operators.items(), key=lambda entry: -entry[1]):
        name = name.rpartition(".")[2]
        if parts and len(", ".join(parts)) + len(name) > width - 28:
            parts.append("...")
            break
        parts.append(f"{name} {count:,}")
    return f"{len(summary.operators):,} ({', '.join(parts)})" if parts else "0"


def _weight_bytes(summary: Summary) -> str:
    by_type = summary.weight_bytes_by_type
    known = sum(filter(None, by_type.values()))
    parts = ", ".join(
        f"{name} {'size not stated' if size is None else byte_size(size)}" for name, size in by_type.items()
    )
    return f"{'at least ' if summary.weight_bytes is None else ''}{known:,}" + (f" ({parts})" if parts else "")


def _folded(values: Sequence[Value]) -> list[tuple[str, str]]:
    kinds = [type_text(value.type) for value in values]
    rows = folded(zip((value.name for value in values), kinds, strict=True))
    return [(name, kinds[positions[0]]) for name, positions in rows]
