"""`run` as text and as JSON. One sample is shown in full, and several get a row for each output."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from onnxtools.analysis.running.results import ClassScore, OutputSummary, RunResult, SampleRun
from onnxtools.render.tables import Style
from onnxtools.render.text import escape, separated, shape_text, shorten
from onnxtools.wording import counted, listing

_HEADER = ("Output", "Type", "Shape", "Min", "Max", "Mean", "NaN", "Inf")
_ALIGN = "<<<>>>>>"
_LISTED = 5
_LONGEST_TEXT = 200
_LONGEST_NOTE = 48


def json_body(result: RunResult) -> dict[str, Any]:
    samples = [
        {
            "source": sample.source,
            "input_shapes": sample.input_shapes,
            "generated": sample.generated,
            "outputs": [asdict(output) for output in sample.outputs],
            "matches": sample.matches,
            "differences": [asdict(difference) for difference in sample.differences],
            "saved": sample.saved,
        }
        for sample in result.samples
    ]
    return {
        "path": result.path,
        "onnxruntime": result.onnxruntime,
        "provider": result.provider,
        "matches": result.matches,
        "samples": samples,
    }


def run_lines(result: RunResult, style: Style) -> list[str]:
    samples = result.samples
    if len(samples) == 1:
        outputs = list(_with_items(samples[0].outputs))
        body = [style.table(_HEADER, [_row(output) for output in outputs], _ALIGN)]
        body += (_iter_details(output, style) for output in outputs)
    else:
        body = [_samples_table(samples, style)]
    return separated([_iter_heading(result, style), *body, _iter_verdict(samples, style), _iter_saved(samples)])


def _iter_heading(result: RunResult, style: Style) -> Iterator[str]:
    first = result.samples[0]
    inputs = "generated inputs" if first.source == "generated" else first.source
    if len(result.samples) > 1:
        inputs = counted(len(result.samples), "sample")
    elif not first.input_shapes:
        inputs = "no inputs"
    provider = result.provider.removesuffix("ExecutionProvider")
    yield from style.paragraph(escape(f"{result.path} on {inputs} (onnxruntime {result.onnxruntime}, {provider})"), "")
    if len(result.samples) == 1 and first.input_shapes:
        shapes = [f"{name} {shape_text(shape)}" for name, shape in first.input_shapes.items()]
        more = f" and {len(shapes) - _LISTED:,} more" if len(shapes) > _LISTED else ""
        yield from style.paragraph(escape(f"Inputs: {', '.join(shapes[:_LISTED])}{more}"))
    generated = dict.fromkeys(name for sample in result.samples for name in sample.generated)
    if generated:
        yield from style.paragraph(
            escape(f"Values were generated for {listing(generated)}. Give real ones with --inputs.")
        )


def _with_items(outputs: Sequence[OutputSummary]) -> Iterator[OutputSummary]:
    for output in outputs:
        yield output
        yield from output.items


def _row(output: OutputSummary) -> list[str]:
    figures = ["" if figure is None else _number(figure) for figure in (output.min, output.max, output.mean)]
    shape = "none" if output.shape is None else shape_text(output.shape)
    return [escape(output.name), output.dtype, shape, *figures, f"{output.nan:,}", f"{output.inf:,}"]


def _iter_details(output: OutputSummary, style: Style) -> Iterator[str]:
    name = escape(output.name)
    if output.values is not None:
        yield from style.paragraph(f"{name} = {_values_text(output.values)}", "", "  ")
    if len(output.top) == 1:
        yield style.bold(f"Top classes of {name}")
        classes = output.top[0].classes
        rows = [[str(each.index), escape(each.label or ""), _number(each.score)] for each in classes]
        yield from style.table((), rows, "><>")
    elif output.top:
        yield style.bold(f"Top classes of {name}")
        rows = [[shape_text(top.row), ", ".join(map(_class_text, top.classes))] for top in output.top]
        yield from style.table((), rows, "<<")


def _samples_table(samples: Sequence[SampleRun], style: Style) -> Iterator[str]:
    rows = []
    for sample in samples:
        for number, output in enumerate(sample.outputs):
            rows.append([escape(sample.source) if number == 0 else "", *_row(output), _note(output)])
    has_notes = any(row[-1] for row in rows)
    return style.table(("Sample", *_HEADER, "Top class or values" if has_notes else ""), rows, f"<{_ALIGN}<")


def _note(output: OutputSummary) -> str:
    if len(output.top) == 1:
        return _class_text(output.top[0].classes[0])
    return "" if output.values is None else shorten(_values_text(output.values), _LONGEST_NOTE)


def _iter_verdict(samples: Sequence[SampleRun], style: Style) -> Iterator[str]:
    compared = [sample for sample in samples if sample.matches is not None]
    differing = [sample for sample in compared if not sample.matches]
    if not compared:
        return
    if not differing:
        yield style.bold(f"The outputs match the saved ones in {counted(len(compared), 'sample')}.")
        return
    yield style.bold(
        f"The outputs differ from the saved ones in {len(differing):,} of {counted(len(compared), 'sample')}."
    )
    for sample in differing:
        for each in sample.differences:
            if not each.matches:
                error = "" if each.max_abs_error is None else f" (largest error {_number(each.max_abs_error)})"
                yield from style.paragraph(escape(f"{sample.source}: {each.name}: {each.problem}{error}"), "  ", "    ")


def _iter_saved(samples: Sequence[SampleRun]) -> Iterator[str]:
    saved = samples[0].saved
    if saved and len(samples) == 1:
        yield f"Saved {escape(saved)}"
    elif saved:
        yield f"Saved {counted(len(samples), 'archive')} in {escape(os.path.dirname(saved))}"


def _class_text(score: ClassScore) -> str:
    return f"{escape(score.label or str(score.index))} ({_number(score.score)})"


def _values_text(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_values_text, values))}]"
    if isinstance(values, dict):
        pairs = (f"{_values_text(key)}: {_values_text(value)}" for key, value in values.items())
        return f"{{{', '.join(pairs)}}}"
    return escape(repr(shorten(values, _LONGEST_TEXT))) if isinstance(values, str) else _number(values)


def _number(number: float) -> str:
    return f"{number:.5g}" if isinstance(number, float) else str(number)
