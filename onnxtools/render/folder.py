"""The table of `describe` for a folder: a row for each model, to choose among variants."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from onnxtools.analysis.checking.findings import CheckResult
from onnxtools.analysis.summary import Summary, total_file_bytes
from onnxtools.analysis.weights import Weight, find_weights
from onnxtools.render.tables import Style
from onnxtools.render.text import byte_size, escape

_HEADER = "Model", "Size", "Parameters", "Weight types", "Opset", "Runtime"
_SMALLEST_SHARE = 0.01
_OR_OLDER = "≤"


def folder_row(summary: Summary, verdict: CheckResult) -> tuple[str, ...]:
    model = summary.model
    size, opset = byte_size(total_file_bytes(model)), str(model.opsets.get("", "-"))
    return model.path, size, f"{summary.parameters:,}", _weight_types(summary), opset, _runtime(verdict)


def folder_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Files of one folder go by their own names."""
    together = len({os.path.dirname(row[0]) for row in rows}) == 1
    named = [(escape(os.path.basename(path) if together else path), *cells) for path, *cells in rows]
    style = Style()
    yield from style.table(_HEADER, named, "<>><>>")
    yield from style.paragraph("Runtime is the oldest ONNX Runtime that loads the model. `onnxtools check` tells why.")
    if any(row[-1].startswith(_OR_OLDER) for row in rows):
        yield from style.paragraph(f"{_OR_OLDER}: older releases may load it too, but their kernels are not checked.")


def _runtime(verdict: CheckResult) -> str:
    if not verdict.loads_in:
        return "none"
    return verdict.loads_in[0] if verdict.kernels_checked else _OR_OLDER + verdict.loads_in[0]


def _weight_types(summary: Summary) -> str:
    """By their share of the parameters."""
    counts: Counter[str] = Counter()
    for weight in find_weights(summary.model).values():
        counts[_type_name(weight)] += weight.parameters
    total = counts.total()
    if not total:
        return "-"
    shown = [(name, count / total) for name, count in counts.most_common() if count / total >= _SMALLEST_SHARE]
    if len(shown) == 1:
        return shown[0][0]
    return ", ".join(f"{name} {share:.0%}" for name, share in shown)


def _type_name(weight: Weight) -> str:
    """Codes that are packed several to an element go by their own width, which padding can only raise a little."""
    tensor = weight.tensor
    if tensor.dtype.bits and weight.parameters > tensor.size:
        return f"{tensor.dtype.bits * tensor.size // weight.parameters}-bit"
    return tensor.dtype.name
