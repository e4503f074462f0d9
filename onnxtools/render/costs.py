"""The tables of `analyze`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.costs.results import (
    Analysis,
    Cost,
    Coverage,
    ModuleCost,
    NodeCost,
    Uncounted,
    ValueCost,
    awaited_dims,
)
from onnxtools.analysis.summary import named_opsets
from onnxtools.graph.names import node_name
from onnxtools.model import Node
from onnxtools.render.shares import NOTES, is_partial, marked, share_cell
from onnxtools.render.shares import share_text as share_text
from onnxtools.render.tables import Style, table_lines
from onnxtools.render.text import byte_size, escape, plural, shape_text, shorten, type_name
from onnxtools.symbolic.formulas import identifier

_FORMULA_WIDTH = 80
_UNKNOWN_WEIGHTS = "unknown: a weight has an element type that this release doesn't know"
_CAUSES, _EXAMPLES = 10, 3


def macs_text(cost: Cost) -> str:
    """A number, a formula, or either after "at least"."""
    if cost.macs is not None:
        return f"{cost.macs:,}"
    if formula := cost.macs_formula or cost.macs_full_formula:
        return escape(formula)
    return f"at least {amount_text(cost.macs_at_least)}"


def macs_cell(cost: Cost) -> str:
    return "unknown" if cost.macs_at_least == 0 and not cost.macs_full_formula else macs_text(cost)


def amount_text(amount: int | str | None) -> str:
    if amount is None:
        return "?"
    return f"{amount:,}" if isinstance(amount, int) else escape(amount)


def compact(count: int, *, round_down: bool = False) -> str:
    """As in "812" and "1.43 G"."""
    if count < 1000:
        return str(count)
    digits = str(count if round_down else count + 5 * 10 ** (len(str(count)) - 4))
    power, whole = divmod(len(digits) - 1, 3)
    if power > 6:
        return f"{digits[0]}.{digits[1:3]}e{len(digits) - 1}"
    return f"{digits[: whole + 1]}.{digits[whole + 1 : 3]}".rstrip(".") + f" {' kMGTPE'[power]}"


def dims_text(dims: Mapping[str, int]) -> str:
    return escape(", ".join(f"{name}={size}" for name, size in dims.items()))


def repeated(name: str, repeats: int) -> str:
    return name if repeats == 1 else f"{name}, x{repeats}"


def module_name(module: ModuleCost) -> str:
    return repeated(module.name, module.repeats)


def value_shape(value: ValueCost) -> str:
    return shape_text(value.type.shape) if value.type and value.type.kind in ("tensor", "sparse_tensor") else "-"


def overview(analysis: Analysis) -> dict[str, str]:
    model, totals = analysis.model, analysis.totals
    rows = {
        "model": escape(model.path),
        "ir_version": str(model.ir_version),
        "opsets": escape(", ".join(f"{domain} {version}" for domain, version in named_opsets(model).items())),
        "producer": escape(f"{model.producer_name} {model.producer_version}".strip()),
        **({"dims": dims_text(analysis.dims)} if analysis.dims else {}),
        "model_MACs": macs_text(totals),
        "model_params": f"{totals.parameters:,}",
        "weight_bytes": _UNKNOWN_WEIGHTS if totals.weight_bytes is None else _bytes_text(totals.weight_bytes),
        "peak_activation_bytes": peak_text(analysis),
    }
    return {name: text or "-" for name, text in rows.items()}


def _bytes_text(count: int) -> str:
    return f"{count:,} ({byte_size(count)})" if count >= 1024 else f"{count:,}"


def peak_text(analysis: Analysis) -> str:
    totals = analysis.totals
    text = _bytes_text(totals.peak_live_bytes)
    if totals.peak_activation_bytes is None and analysis.sample_dims:
        text += f" at {dims_text(analysis.sample_dims)}"
    if totals.unsized_tensors:
        return f"at least {text}, without {plural(totals.unsized_tensors, 'value')} of unknown size"
    return text


def overview_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    yield style.bold("Model Overview")
    yield from table_lines((), list(overview(analysis).items()), "<")


def decoder_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    decoder, weights = analysis.decoder, analysis.totals.weight_bytes
    if decoder is None:
        return

    def size(count: int | None) -> str:
        return "unknown" if count is None else _bytes_text(count)

    def run(name: str, macs: int | None, peak: int | None) -> tuple[str, ...]:
        whole = None if peak is None or weights is None else peak + weights
        return name, "unknown" if macs is None else f"{macs:,} ({compact(macs)})", size(peak), size(whole)

    rows = [("dims", dims_text(decoder.dims))] if decoder.dims else []
    rows.append(("weight_bytes", size(weights)))
    rows.append(("kv_bytes", size(decoder.kv_bytes)))
    rows.append(("kv_bytes_per_token", size(decoder.kv_bytes_per_token)))
    runs = [
        run(f"prefill of {plural(decoder.context, 'token')}", decoder.prefill_macs, decoder.prefill_peak_bytes),
        run(f"step to token {decoder.context:,}", decoder.decode_macs, decoder.decode_peak_bytes),
    ]
    yield style.bold(f"Decoder at a Context of {plural(decoder.context, 'Token')}")
    yield from table_lines((), rows, "<")
    yield ""
    yield from table_lines(("Run", "MACs", "Peak bytes, with the cache", "With the weights too"), runs, "<>>>")


def io_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    yield style.bold("Model Inputs/outputs Overview")
    yield from table_lines(("ID", "Name", "Shape", "Type", "ByteSize"), io_rows(analysis), "<<<<>")


def io_rows(analysis: Analysis) -> list[tuple[str, ...]]:
    return [
        (f"{side} {n}", escape(each.name), value_shape(each), escape(type_name(each.type)), amount_text(each.nbytes))
        for side, values in (("input", analysis.inputs), ("output", analysis.outputs))
        for n, each in enumerate(values)
    ]


def _cost_cells(cost: Cost, coverage: Coverage, style: Style) -> tuple[str, ...]:
    macs = shorten(macs_cell(cost), _FORMULA_WIDTH)
    bar = style.bar(cost.share) if coverage == "all" else ""
    return macs, f"{cost.parameters:,}", share_cell(cost, coverage), bar


def _note_lines(coverage: Coverage) -> Iterator[str]:
    return (f"  {line}" for line in NOTES[coverage])


def operator_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    coverage = analysis.coverage
    rows = []
    # What was not counted may be the costliest.
    for operator in sorted(analysis.operators, key=lambda cost: not is_partial(cost)):
        name = marked(escape(operator.name), operator)
        rows.append((name, f"{operator.count:,}", *_cost_cells(operator, coverage, style)))
    if unused := analysis.totals.parameters - sum(each.parameters for each in analysis.operators):
        rows.append(("(unused weights)", "", "0", f"{unused:,}", ""))
    rows.append(("Total", f"{len(analysis.nodes):,}", *_cost_cells(analysis.totals, coverage, Style())))
    yield style.bold("Model Operators Overview")
    yield from table_lines(("Op Name", "#", "MACs", "Params", "Share"), rows, "<>>>>")
    yield from _note_lines(coverage)


def module_lines(analysis: Analysis, style: Style, depth: int) -> Iterator[str]:
    coverage = analysis.coverage
    rows = []
    for name, module in _module_rows(analysis.modules, depth, None):
        rows.append((marked(name, module), *_cost_cells(module, coverage, style)))
    rows.append(("Total", *_cost_cells(analysis.totals, coverage, Style())))
    yield style.bold("Model Modules Overview")
    yield from table_lines(("Module", "MACs", "Params", "Share"), rows, "<>>>")
    yield from _note_lines(coverage)
    if not any(node.module for node in analysis.nodes):
        yield "  The model's names and metadata tell of no modules. --top N lists the costliest nodes."


def _module_rows(modules: Sequence[ModuleCost], depth: int, indent: str | None) -> Iterator[tuple[str, ModuleCost]]:
    """`indent` is None at the top, which has no lines drawn. A wrapper around the whole model takes no level."""
    shown = [each for each in modules if each.macs != 0 or each.parameters] or (modules if indent is None else [])
    if indent is not None and [each.name for each in shown] == [OTHER]:
        return
    for module in shown:
        last = module is shown[-1]
        branch, trunk = ("", "") if indent is None else (f"{indent}└─ ", f"{indent}   ")
        if indent is not None and not last:
            branch, trunk = f"{indent}├─ ", f"{indent}│  "
        yield branch + escape(module_name(module)), module
        below = depth if indent is None and len(shown) == 1 and depth > 1 else depth - 1
        if below > 0:
            yield from _module_rows(module.children, below, trunk)


def costliest(nodes: Sequence[NodeCost], count: int) -> list[NodeCost]:
    """By MACs, then by parameters."""
    return sorted(nodes, key=lambda each: (-(each.share or 0), each.macs == 0, -each.parameters))[:count]


def top_lines(analysis: Analysis, style: Style, count: int) -> Iterator[str]:
    """Counted and uncounted nodes can't be ranked together, so each kind has its own list."""
    coverage = analysis.coverage
    counted = costliest([node for node in analysis.nodes if not is_partial(node)], count)
    if coverage == "all":
        yield style.bold("Costliest Nodes")
    else:
        uncounted = [analysis.nodes[at] for at in analysis._uncounted_ranks[:count]]
        yield style.bold("Largest of the Uncounted Nodes")
        yield from _node_table(uncounted, coverage, style)
        yield ""
        yield style.bold("Costliest of the Counted Nodes")
    yield from _node_table(counted, coverage, style)
    yield from _note_lines(coverage)


def _node_table(nodes: Sequence[NodeCost], coverage: Coverage, style: Style) -> Iterator[str]:
    rows = []
    for cost in nodes:
        name = marked(escape(node_name(cost.node, "%")), cost)
        output = shape_text(cost.output_shapes[0]) if cost.output_shapes else ""
        rows.append((name, escape(cost.node.op_type), output, *_cost_cells(cost, coverage, style)))
    return table_lines(("Name", "Type", "Output", "MACs", "Params", "Share"), rows, "<<<>>>")


def value_dim_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    """Those that are not bound. If the MACs depend on some, the others are only counted."""
    unbound = [dim for dim in analysis.value_dims if dim.name not in analysis.dims]
    if not unbound:
        return
    needed = awaited_dims(analysis)
    shown = (needed or unbound)[:_CAUSES]
    yield style.bold("Value Dims: lengths that the values of the inputs decide")
    for dim in shown:
        yield f"  {escape(dim.name)} is the length of axis {dim.axis} of {escape(dim.value)}"
        yield f"    {escape(dim.reason)}"
    if len(unbound) > len(shown):
        only_memory = ", on which only memory depends" if len(needed) <= len(shown) else ""
        yield f"  and {len(unbound) - len(shown):,} more{only_memory}; --json lists them"
    yield f"  Give one a size as in --dim {escape(shown[0].name)}=N. `onnxtools profile` measures them in a real run."


def by_cause(uncounted: Sequence[Uncounted]) -> dict[str, list[Node]]:
    causes: dict[str, list[Node]] = {}
    for each in uncounted:
        causes.setdefault(each.reason, []).append(each.node)
    return causes


def uncounted_lines(analysis: Analysis, style: Style) -> Iterator[str]:
    """Without the nodes that have a formula in the value dims."""
    explained = {cost.node for cost in analysis.nodes if cost.macs_full_formula}
    uncounted = [entry for entry in analysis.uncounted if entry.node not in explained]
    causes = by_cause(uncounted)
    if not causes:
        return
    yield style.bold(f"Not Counted: {plural(len(uncounted), 'node')}")
    for reason, nodes in list(causes.items())[:_CAUSES]:
        yield f"  First cause: {escape(reason)}"
        yield from (f"    {escape(node_name(node, '%'))} ({escape(node.op_type)})" for node in nodes[:_EXAMPLES])
        if len(nodes) > _EXAMPLES:
            yield f"    and {len(nodes) - _EXAMPLES:,} more; --json lists them"
    if len(causes) > _CAUSES:
        yield f"  and {plural(len(causes) - _CAUSES, 'more cause')}; --json lists them"


def free_dims_lines(analysis: Analysis) -> Iterator[str]:
    """Suggests the dims that the MACs depend on, or if there are none, those that memory does."""
    totals, free = analysis.totals, analysis.sample_dims
    if free and not analysis._sample_fits:
        yield f"Some dims are free. Shares and ranks are for {dims_text(free)}."
        return
    words = set(re.findall(r"\w+", str(totals.macs_full_formula or totals.macs_at_least)))
    needed = [name for name in free if identifier(name) in words]
    if free:
        flags = " ".join(f"--dim {shlex.quote(f'{name}={free[name]}')}" for name in needed or free)
        yield f"Some dims are free. To turn formulas into numbers, add sizes such as: {escape(flags)}"
    if needed:
        yield f"{'Ranks' if analysis.coverage == 'unbound' else 'Shares and ranks'} are for those sizes."
