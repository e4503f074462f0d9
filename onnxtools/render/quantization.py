"""The report of `quantize`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

from onnxtools.edit.quantize.method import percent
from onnxtools.edit.quantize.results import Quantization, QuantizeResult
from onnxtools.render.edits import edit_json
from onnxtools.render.tables import Style, table_lines
from onnxtools.render.text import byte_size, escape
from onnxtools.verify.results import Verification
from onnxtools.wording import counted

Figure = TypeVar("Figure", int, float)

_MOST_PRECISE = 5
_FASTER, _SLOWER, _MORE_MEMORY = 0.85, 1.15, 1.05
_VERDICTS = {"passed": "passed", "mismatch": "mismatch", "not_verified": "not verified"}
_WHAT_HELPS = {
    "weights": "--method weights only shrinks the file. For speed and memory on a CPU, try --method {}.",
    "dynamic": "--method dynamic helps where large MatMuls take the time. For convolutions, try --method static.",
    "static": "--method static is made for NPUs. For MatMuls on a CPU, try --method dynamic.",
}


def quantization_json(result: QuantizeResult) -> dict[str, Any]:
    return {"edit": edit_json(result), "quantization": asdict(result.quantization)}


def quantization_lines(result: QuantizeResult) -> Iterator[str]:
    found, style = result.quantization, Style()
    if result.path is None:
        yield from _refusal_lines(result, style)
        return
    for step in result.steps:
        yield from style.paragraph(escape(step.summary), "", "  ")
        for detail in step.details:
            yield from style.paragraph(escape(detail))
    yield from table_lines((), [("", "before", "after", ""), *_iter_costs(found)], "<>>>")
    yield from _error_lines(found, style)
    yield from _precise_lines(found)
    if advice := _advice(found):
        yield from style.paragraph(advice, "")
    yield from style.paragraph(_verdict(result.verification), "", "  ")
    yield f"Saved {escape(str(result.path))}" + (f" and {escape(str(result.data_path))}" if result.data_path else "")


def _refusal_lines(result: QuantizeResult, style: Style) -> Iterator[str]:
    found = result.quantization
    yield from style.paragraph(_verdict(result.verification), "", "  ")
    if found.alternatives:
        yield f"What could be had, on {_samples_text(found)}"
        rows = []
        for each in found.alternatives:
            top1 = "" if found.min_top1 is None or each.top1 is None else f"top-1 agreement {percent(each.top1)}"
            size = f"{each.file_bytes / found.file_bytes[0]:.0%} of the size"
            rows.append((each.description, f"error {percent(each.error)}", size, top1))
        yield from table_lines((), rows, "<<<<")
    yield "Nothing was saved."


def _iter_costs(found: Quantization) -> Iterator[tuple[str, ...]]:
    yield _cost_row("size", found.file_bytes, byte_size)
    if found.latency_ms:
        yield _cost_row("latency", found.latency_ms, lambda ms: f"{ms:.3g} ms" if ms < 100 else f"{ms:,.0f} ms")
    if found.peak_memory_bytes:
        yield _cost_row("peak memory", found.peak_memory_bytes, byte_size)


def _cost_row(name: str, pair: tuple[Figure, Figure], text: Callable[[Figure], str]) -> tuple[str, ...]:
    before, after = pair
    return name, text(before), text(after), f"{after / before:.0%}"


def _samples_text(found: Quantization) -> str:
    if not found.held_out:
        return "the only sample, to which it was fitted"
    return f"{counted(found.held_out, 'held-out sample')} of {found.samples:,}"


def _error_lines(found: Quantization, style: Style) -> Iterator[str]:
    yield f"Error on {_samples_text(found)}"
    place = f"{escape(found.worst_output)} on {escape(found.worst_sample)}"
    rows = [
        ("worst", percent(found.error), f"budget {percent(found.max_error)}; {place}"),
        ("all together", percent(found.pooled_error), ""),
    ]
    if found.min_top1 is not None and found.top1 is not None:
        rows.append(("top-1 agreement", percent(found.top1), f"at least {percent(found.min_top1)}"))
    yield from style.table((), rows, "<><")


def _precise_lines(found: Quantization) -> Iterator[str]:
    if not found.precise:
        return
    left = len(found.precise) - _MOST_PRECISE
    shown = found.precise if left < 2 else found.precise[:_MOST_PRECISE]
    yield "Kept more precise"
    yield from table_lines((), [(escape(each.name), each.format, each.reason) for each in shown], "<<<")
    if left >= 2:
        yield f"  and {left:,} more, which --json lists"


def _advice(found: Quantization) -> str | None:
    """What the result did not gain, and the method that would."""
    faults = []
    if found.latency_ms and found.latency_ms[1] > _FASTER * found.latency_ms[0]:
        faults.append("is slower" if found.latency_ms[1] > _SLOWER * found.latency_ms[0] else "is no faster")
    if found.peak_memory_bytes and found.peak_memory_bytes[1] > _MORE_MEMORY * found.peak_memory_bytes[0]:
        faults.append("takes more memory")
    if not faults:
        return None
    helps = _WHAT_HELPS[found.method].format("dynamic (MatMuls) or --method static (convolutions)")
    return f"It {' and '.join(faults)}. {helps}"


def _verdict(verification: Verification) -> str:
    target = verification.targets[0]
    reason = f" ({escape(verification.reason)})" if verification.reason else ""
    place = f" in onnxruntime {target.onnxruntime} on {target.provider}" if verification.status == "passed" else ""
    return f"Verification: {_VERDICTS[verification.status]}{place}{reason}"
