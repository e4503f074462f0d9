"""What `analyze` says under its tables: what the figures depend on, and what they leave out."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from onnxtools.analysis.costs.results import Analysis, awaited_dims
from onnxtools.graph.names import node_name
from onnxtools.render.costs import MOST_DIMS, by_cause, few_dims_text
from onnxtools.render.sampled import Sampled
from onnxtools.render.tables import Style
from onnxtools.render.text import escape
from onnxtools.render.wrapping import text_width
from onnxtools.shapes.sizes import FreeAxis, ordinary_size
from onnxtools.symbolic.formulas import identifier
from onnxtools.wording import counted

_CAUSES, _EXAMPLES = 10, 3
_LONGEST_FORMULA = 1000
_DEEPER = "    "


def note_sections(analysis: Analysis, style: Style, *, formulas: bool) -> Iterator[list[str]]:
    """`formulas` says that the tables show formulas in place of numbers."""
    yield list(_no_macs_lines(analysis, style))
    yield list(_value_dim_lines(analysis, style))
    yield list(_uncounted_lines(analysis, style))
    yield list(_unnamed_axis_lines(analysis, style))
    yield list(_free_dim_lines(analysis, style, formulas))
    if not formulas:
        yield list(_formula_lines(analysis, style))


def _no_macs_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    if analysis.totals.macs != 0:
        return
    text = "No node has MACs, which count matrix products and convolutions."
    if any(operator.name.startswith("ai.onnx.ml.") for operator in analysis.operators):
        text += " The numbers of an ai.onnx.ml operator are attributes, and don't count as parameters."
    yield from style.paragraph(f"{text} `onnxtools profile` times a real run.", "")


def _value_dim_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    """Lists the unbound value dims that the MACs depend on, or else a few of the others."""
    unbound = [dim for dim in analysis.value_dims if dim.name not in analysis.dims]
    if not unbound:
        return
    needed = awaited_dims(analysis)
    shown = needed[:_CAUSES] or unbound[:_EXAMPLES]
    yield from map(style.bold, style.paragraph("Value Dims: lengths that the values of the inputs decide", ""))
    for dim in shown:
        yield from style.paragraph(f"{escape(dim.name)} is the length of axis {dim.axis} of {escape(dim.value)}")
        yield from style.paragraph(escape(dim.reason), _DEEPER)
    if len(unbound) > len(shown):
        only_memory = ", on which only memory depends" if len(needed) <= len(shown) else ""
        yield from style.paragraph(f"and {len(unbound) - len(shown):,} more{only_memory}; --json lists them")
    advice = (
        f"--inputs FILE measures them in a run on your sample. Or give a size, as in --dim {escape(shown[0].name)}=N."
    )
    yield from style.paragraph(advice)


def _uncounted_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    """Without the nodes that have a formula in the value dims."""
    if not analysis.uncounted:  # The nodes' records are made on first use.
        return
    explained = {cost.node for cost in analysis.nodes if cost.macs_full_formula}
    uncounted = [entry for entry in analysis.uncounted if entry.node not in explained]
    causes = by_cause(uncounted)
    if not causes:
        return
    yield style.bold(f"Not Counted: {counted(len(uncounted), 'node')}")
    for reason, nodes in list(causes.items())[:_CAUSES]:
        yield from style.paragraph(f"First cause: {escape(reason)}")
        for node in nodes[:_EXAMPLES]:
            yield from style.paragraph(f"{escape(node_name(node, '%'))} ({escape(node.op_type)})", _DEEPER)
        if len(nodes) > _EXAMPLES:
            yield f"{_DEEPER}and {len(nodes) - _EXAMPLES:,} more; --json lists them"
    if len(causes) > _CAUSES:
        yield f"  and {counted(len(causes) - _CAUSES, 'more cause')}; --json lists them"


def _free_dim_lines(analysis: Analysis, style: Style, formulas: bool) -> Iterator[str]:
    """Suggests the dims that the MACs depend on, or if there are none, those that memory does."""
    totals, free = analysis.totals, analysis.sample_dims
    if not free:
        return
    figures = "Shares, ranks and memory are" if formulas else "The figures above are"
    if not analysis._sample_fits:
        yield from style.paragraph(f"Some dims are free. {figures} for {few_dims_text(free)}.", "")
        return
    yield style.bold("Free Dims")
    places = _first_places(analysis)
    rows = [(escape(name), f"{free[name]:,}", places.get(name, "")) for name in list(free)[:MOST_DIMS]]
    yield from style.table(("Dim", "Sample size", "First on"), rows, "<><")
    if len(free) > MOST_DIMS:
        yield f"  and {len(free) - MOST_DIMS:,} more; --json lists them"
    words = set(re.findall(r"\w+", str(totals.macs_full_formula or totals.macs_at_least)))
    needed = [name for name in free if identifier(name) in words] or list(free)
    yield from style.paragraph(f"{figures} for these sample sizes. Give your own as in:")
    yield from _flag_lines("--dim", [f"{name}={free[name]}" for name in needed], style)


def _unnamed_axis_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    shapes, sampled = [], Sampled(analysis.sample_dims)
    for value in analysis.inputs:
        shape = sampled.shape(value.type.shape) if value.type else None
        if shape and None in shape:
            sizes = []
            for axis, dim in enumerate(shape):
                ordinary = ordinary_size(FreeAxis(value.name, axis, "", is_batch=axis == 0))
                sizes.append(dim if isinstance(dim, int) else ordinary)
            shapes.append(f"{value.name}={','.join(map(str, sizes))}")
    if shapes:
        yield style.bold("Unnamed Axes")
        yield from style.paragraph(
            "An axis shown as ? has no name, and so no sample size. Give its input a shape, as in:"
        )
        yield from _flag_lines("--input-shape", shapes, style)


def _flag_lines(flag: str, values: list[str], style: Style) -> Iterator[str]:
    """Backslashes let the lines be pasted into a shell together."""
    line = ""
    for value in values[:MOST_DIMS]:
        option = escape(f"{flag} {shlex.quote(value)}")
        if line and style.width and text_width(f"{_DEEPER}{line}{option} \\") > style.width:
            yield f"{_DEEPER}{line}\\"
            line = ""
        line += f"{option} "
    yield _DEEPER + line.rstrip()


def _first_places(analysis: Analysis) -> dict[object, str]:
    places: dict[object, str] = {}
    for value in analysis.inputs:
        shape = value.type.shape if value.type else None
        for axis, dim in enumerate(shape or ()):
            places.setdefault(dim, f"{escape(value.name)}, axis {axis}")
    return places


def _formula_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    totals = analysis.totals
    formula, relation = totals.macs_formula or totals.macs_full_formula, "="
    if formula is None:
        formula, relation = str(totals.macs_at_least), ">="
    if formula.isdecimal():
        return
    if len(formula) > _LONGEST_FORMULA and style.width:
        yield from style.paragraph("The formula of the MACs is long. --formulas gives it, and one for every row.", "")
        return
    yield style.bold("MACs as a Formula")
    yield from style.paragraph(f"MACs {relation} {escape(formula)}", hanging=_DEEPER)
    yield from style.paragraph("--formulas gives a formula for every row.")
