"""The report of an edit, and of a verification."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from onnxtools.edit.results import EditResult, Simplification
from onnxtools.render.tables import table_lines
from onnxtools.render.text import escape, plural, shape_text
from onnxtools.runtime.results import OutputDifference, Verification

_MOST_LINES = 12


def edit_lines(edit: EditResult) -> Iterator[str]:
    if edit.changes:
        yield "Inputs and outputs"
        rows = [
            (each.role, escape(each.name), f"{shape_text(each.before)} -> {shape_text(each.after)}")
            for each in edit.changes
        ]
        yield from _first(_columns(rows))
    if edit.batch is not None:
        yield f"Batch {escape(str(edit.batch))}: " + (
            f"repaired {plural(len({each.node for each in edit.repairs}), 'node')}"
            if edit.repairs
            else "no node needed repair"
        )
        yield from _first(_columns([(each.operator, escape(each.node), escape(each.change)) for each in edit.repairs]))
    if edit.simplification:
        yield from _simplification_lines(edit.simplification)
    if edit.shapes:
        yield f"Shapes: {edit.shapes.resolved:,} of {plural(edit.shapes.tensors, 'tensor')} have every dim"
    yield from verification_lines(edit.verification)
    if edit.path is None:
        yield "Nothing was saved."
    else:
        yield f"Saved {escape(str(edit.path))}" + (f" and {escape(str(edit.data_path))}" if edit.data_path else "")


def _simplification_lines(change: Simplification) -> Iterator[str]:
    rows = [("", "before", "after")]
    rows += ((escape(name), f"{old:,}", f"{new:,}") for name, (old, new) in change.operators.items())
    rows += (
        ("nodes", f"{change.nodes[0]:,}", f"{change.nodes[1]:,}"),
        ("bytes", f"{change.file_bytes[0]:,}", f"{change.file_bytes[1]:,}"),
    )
    yield "Simplified"
    yield from table_lines((), rows, "<>>")


def verification_lines(verification: Verification) -> Iterator[str]:
    verdict = {"passed": "passed", "mismatch": "mismatch", "not_verified": "not verified"}[verification.status]
    yield f"Verification: {verdict}" + (f" ({escape(verification.reason)})" if verification.reason else "")
    for run in verification.runs:
        inputs = [f"{escape(name)} {shape_text(shape)}" for name, shape in run.items()]
        more = f" and {len(inputs) - 4} more" if len(inputs) > 4 else ""
        yield f"  ran on {', '.join(inputs[:4]) or 'no inputs'}{more}"
    yield from _columns([(escape(each.name), _difference_text(each)) for each in verification.outputs])


def _difference_text(output: OutputDifference) -> str:
    error = None if output.max_abs_error is None else f"largest difference {output.max_abs_error:.3g}"
    return "; ".join(filter(None, (error, output.problem))) or "equal"


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    return list(table_lines((), rows, "<" * len(rows[0]))) if rows else []


def _first(lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= _MOST_LINES + 1:
        return lines
    return [*lines[:_MOST_LINES], f"  and {len(lines) - _MOST_LINES:,} more, which --json lists"]


def edit_json(edit: EditResult) -> dict[str, Any]:
    return {
        "path": None if edit.path is None else str(edit.path),
        "data_path": None if edit.data_path is None else str(edit.data_path),
        "batch": edit.batch,
        "changes": [asdict(each) for each in edit.changes],
        "repairs": [asdict(each) for each in edit.repairs],
        "simplification": None if edit.simplification is None else asdict(edit.simplification),
        "shapes": None if edit.shapes is None else asdict(edit.shapes),
        "verification": verification_json(edit.verification),
    }


def verification_json(verification: Verification) -> dict[str, Any]:
    return asdict(verification)
