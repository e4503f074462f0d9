"""The report of an edit, and of a verification."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from onnxtools.edit.results import EditResult, Simplification
from onnxtools.render.tables import table_lines
from onnxtools.render.text import escape, shape_text
from onnxtools.verify.results import OutputDifference, TargetVerdict, Verification
from onnxtools.wording import counted

_MOST_LINES = 12
_MOST_RUNS = 4


def edit_lines(edit: EditResult) -> Iterator[str]:
    if edit.changes:
        yield "Inputs and outputs"
        rows = [
            (each.role, escape(each.name), f"{shape_text(each.before)} -> {shape_text(each.after)}")
            for each in edit.changes
        ]
        yield from _first(_columns(rows))
    # The table compares the original with the saved file, so it waits for the last step that may change nodes.
    last_change = next((step for step in reversed(edit.steps) if step.step != "shape"), None)
    repairing = [step for step in edit.steps if step.step in ("batch", "free")]
    for step in edit.steps:
        yield escape(step.summary)
        yield from (f"  {escape(detail)}" for detail in step.details)
        if repairing and step is repairing[-1]:
            if edit.repairs and len(repairing) > 1:
                yield "Repairs of both steps"
            repairs = [(each.operator, escape(each.node), escape(each.change)) for each in edit.repairs]
            yield from _first(_columns(repairs))
        elif step is last_change and edit.simplification:
            if step.step != "simplify":
                yield "All steps together"
            yield from _simplification_lines(edit.simplification)
    yield from verification_lines(edit.verification)
    if edit.path is None:
        in_doubt = edit.verification.status != "mismatch"
        yield "Nothing was saved. To save it unproven, give --no-verify." if in_doubt else "Nothing was saved."
    else:
        yield f"Saved {escape(str(edit.path))}" + (f" and {escape(str(edit.data_path))}" if edit.data_path else "")


def _simplification_lines(change: Simplification) -> Iterator[str]:
    rows = [("", "before", "after")]
    rows += ((escape(name), f"{old:,}", f"{new:,}") for name, (old, new) in change.operators.items())
    rows += (
        ("nodes", f"{change.nodes[0]:,}", f"{change.nodes[1]:,}"),
        ("bytes", f"{change.file_bytes[0]:,}", f"{change.file_bytes[1]:,}"),
    )
    yield from table_lines((), rows, "<>>")


def verification_lines(verification: Verification) -> Iterator[str]:
    verdict = _status_text(verification.status)
    yield f"Verification: {verdict}" + (f" ({escape(verification.reason)})" if verification.reason else "")
    if culprit := verification.culprit:
        yield f"  at {escape(culprit.operator)} node {escape(culprit.node)}. To cut it out: {escape(culprit.command)}"
    yield from _target_lines(verification.targets)
    for run in verification.runs[:_MOST_RUNS]:
        inputs = [f"{escape(name)} {shape_text(shape)}" for name, shape in run.items()]
        more = f" and {len(inputs) - 4} more" if len(inputs) > 4 else ""
        yield f"  ran on {', '.join(inputs[:4]) or 'no inputs'}{more}"
    if len(verification.runs) > _MOST_RUNS:
        yield f"  and on {counted(len(verification.runs) - _MOST_RUNS, 'other shape')}"
    if verification.samples > 1:
        differs = any(output.max_abs_error or output.problem for output in verification.outputs)
        worst = f"; the worst is {escape(verification.worst_sample or 'a generated one')}" if differs else ""
        yield f"  ran {verification.samples:,} samples{worst}"
    yield from _columns([(escape(each.name), _difference_text(each)) for each in verification.outputs])


def _target_lines(targets: Sequence[TargetVerdict]) -> Iterator[str]:
    """One line serves a target that did the same with the optimizer off and on."""
    for (place, status), group in groupby(targets, lambda target: (target.place, target.status)):
        modes = " and ".join(dict.fromkeys("on" if target.optimized else "off" for target in group))
        yield f"  {escape(place)}, optimizer {modes}: {_status_text(status)}"


def _status_text(status: str) -> str:
    return status.replace("_", " ")


def _difference_text(output: OutputDifference) -> str:
    figures = []
    if output.max_abs_error is not None:
        figures.append(f"largest difference {output.max_abs_error:.3g}")
    if output.cosine is not None:
        figures.append(f"cosine {output.cosine:.6f}")
    if output.sqnr_db is not None:
        figures.append(f"SQNR {output.sqnr_db:.1f} dB")
    return "; ".join(filter(None, (", ".join(figures), output.problem))) or "equal"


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
        "steps": [asdict(step) for step in edit.steps],
    }


def verification_json(verification: Verification) -> dict[str, Any]:
    document = asdict(replace(verification, _failing_node=None))
    del document["_failing_node"]
    return document
