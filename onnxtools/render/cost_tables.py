"""The tables of `analyze`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxtools.analysis.costs.modules import OTHER, UNUSED
from onnxtools.analysis.costs.results import Analysis, Cost, ModuleCost, NodeCost, ValueCost
from onnxtools.analysis.summary import add_sizes, named_opsets
from onnxtools.graph.names import node_name
from onnxtools.render import costs
from onnxtools.render.folding import folded
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import NOTES, is_partial, marked, share_cell
from onnxtools.render.tables import Style, tree_lines
from onnxtools.render.text import escape, shape_text, type_name
from onnxtools.render.wrapping import text_width
from onnxtools.wording import counted

_MOST_IDLE_OPERATORS = 8
_LONG_TREE = 60
_READABLE_NAME = 40
_UNKNOWN_WEIGHTS = "unknown: a weight has an element type that this release doesn't know"

_Row = tuple[Sequence[str], Cost]
"""The cells that come before the costs, and the costs."""


class CostTables:
    """With free dims, figures are numbers at the sample sizes, unless `formulas` is set."""

    def __init__(self, analysis: Analysis, style: Style, *, formulas: bool = False) -> None:
        self._analysis, self._style = analysis, style
        self._sampled = Sampled({} if formulas else analysis.sample_dims)
        self._formulas = formulas

    def _title(self, text: str) -> Iterator[str]:
        title = f"{text}, at sample sizes" if self._sampled.sizes else text
        return map(self._style.bold, self._style.paragraph(title, ""))

    def _shown(self, cost: Cost) -> Cost:
        return cost if self._formulas else self._sampled.cost(cost)

    def overview(self) -> Iterator[str]:
        analysis = self._analysis
        model, totals = analysis.model, analysis.totals
        opsets = ", ".join(f"{domain} {version}" for domain, version in named_opsets(model).items())
        rows = [
            ("model", escape(model.path)),
            ("ir_version", str(model.ir_version)),
            ("opsets", escape(opsets) or "-"),
            ("producer", escape(f"{model.producer_name} {model.producer_version}".strip()) or "-"),
        ]
        if analysis.dims:
            rows.append(("dims", costs.dims_text(analysis.dims)))
        if self._sampled.sizes:
            rows.append(("sample_dims", costs.few_dims_text(self._sampled.sizes)))
        weights = _UNKNOWN_WEIGHTS if totals.weight_bytes is None else costs.bytes_text(totals.weight_bytes)
        rows += [
            ("model_MACs", costs.macs_text(self._shown(totals))),
            ("model_params", f"{totals.parameters:,}"),
            ("weight_bytes", weights),
            ("peak_activation_bytes", self._peak_text()),
        ]
        yield from self._title("Model Overview")
        yield from self._style.table((), rows, "<")

    def _peak_text(self) -> str:
        totals, sample_dims = self._analysis.totals, self._analysis.sample_dims
        text = costs.bytes_text(totals.peak_live_bytes)
        if self._formulas and sample_dims and totals.peak_activation_bytes is None:
            text += f" at {costs.few_dims_text(sample_dims)}"
        if totals.unsized_tensors:
            return f"at least {text}, without {counted(totals.unsized_tensors, 'value')} of unknown size"
        return text

    def inputs_and_outputs(self) -> Iterator[str]:
        rows = [*self._value_rows("input", self._analysis.inputs), *self._value_rows("output", self._analysis.outputs)]
        yield from self._title("Model Inputs/outputs Overview")
        yield from self._style.table(("ID", "Name", "Shape", "Type", "ByteSize"), rows, "<<<<>")

    def _value_rows(self, side: str, values: Sequence[ValueCost]) -> Iterator[tuple[str, ...]]:
        rows = folded((value.name, (costs.value_shape(value), type_name(value.type), value.nbytes)) for value in values)
        for name, positions in sorted(rows, key=lambda row: row[1][0]):
            value = self._sampled.value(values[positions[0]])
            label, size = f"{side} {positions[0]}", costs.amount_text(value.nbytes)
            if len(positions) > 1:
                label, size = f"{side}s", f"{size} each"
            yield label, name, costs.value_shape(value), escape(type_name(value.type)), size

    def _cost_table(self, header: Sequence[str], align: str, rows: Sequence[_Row]) -> Iterator[str]:
        coverage = self._analysis.coverage
        cells, shares = [], []
        for start, cost in rows:
            macs = costs.macs_cell(self._shown(cost))
            cells.append((*start, macs, f"{cost.parameters:,}", share_cell(cost, coverage)))
            shares.append(cost.share if coverage == "all" and cost is not self._analysis.totals else None)
        return self._style.table((*header, "MACs", "Params", "Share"), cells, f"{align}>>>", shares)

    def _share_notes(self) -> Iterator[str]:
        for note in NOTES[self._analysis.coverage]:
            yield from self._style.paragraph(note)

    def operators(self) -> Iterator[str]:
        """On a terminal, a long tail of operators that cost nothing is one row, with a list under the table."""
        analysis = self._analysis
        idle = [cost for cost in analysis.operators if cost.macs == 0 and not cost.parameters]
        if self._style.width is None or len(idle) <= _MOST_IDLE_OPERATORS:
            idle = []
        idle_names = {operator.name for operator in idle}
        rows: list[_Row] = []
        # What was not counted may be the costliest.
        for operator in sorted(analysis.operators, key=lambda cost: not is_partial(cost)):
            if operator.name not in idle_names:
                rows.append(((marked(escape(operator.name), operator), f"{operator.count:,}"), operator))
        if idle:
            rows.append(((f"({len(idle):,} others)", f"{sum(operator.count for operator in idle):,}"), _no_macs(0)))
        if unused := analysis.totals.parameters - sum(operator.parameters for operator in analysis.operators):
            rows.append(((UNUSED, ""), _no_macs(unused)))
        rows.append((("Total", f"{sum(operator.count for operator in analysis.operators):,}"), analysis.totals))
        yield from self._title("Model Operators Overview")
        yield from self._cost_table(("Op Name", "#"), "<>", rows)
        if idle:
            counts = ", ".join(f"{escape(operator.name)} ({operator.count:,})" for operator in idle)
            yield from self._style.paragraph(f"The others: {counts}", hanging="    ")
        yield from self._share_notes()

    def modules(self, depth: int) -> Iterator[str]:
        analysis = self._analysis
        yield from self._title("Model Modules Overview")
        rows: list[_Row] = []
        for name, module in _module_rows(analysis.modules, depth, None):
            rows.append(((marked(name, module),), module))
        rows.append((("Total",), analysis.totals))
        yield from self._cost_table(("Module",), "<", rows)
        yield from self._share_notes()
        for note in costs.tied_weight_notes(analysis, depth):
            yield from self._style.paragraph(escape(note))
        if len(rows) > _LONG_TREE and depth > 2:
            yield from self._style.paragraph("--depth 2 gives a shorter tree.")
        if not any(node.module for node in analysis.nodes):
            note = "The model's names and metadata name no modules. --top N lists the costliest nodes."
            yield from self._style.paragraph(note)

    def top(self, count: int) -> Iterator[str]:
        """Counted and uncounted nodes can't be ranked together, so each kind has its own list."""
        analysis = self._analysis
        if analysis.coverage == "all":
            yield from self._title("Costliest Nodes")
        else:
            yield from self._title("Largest of the Uncounted Nodes")
            yield from self._node_table([analysis.nodes[at] for at in analysis._uncounted_ranks[:count]])
            yield ""
            yield from self._title("Costliest of the Counted Nodes")
        yield from self._node_table(costs.costliest([node for node in analysis.nodes if not is_partial(node)], count))
        yield from self._share_notes()

    def _node_table(self, nodes: Sequence[NodeCost]) -> list[str]:
        """The output's shape is left out where it would squeeze the names."""
        rows: list[_Row] = []
        for cost in nodes:
            name = marked(escape(node_name(cost.node, "%")), cost)
            output = shape_text(self._sampled.shape(cost.output_shapes[0])) if cost.output_shapes else ""
            rows.append(((name, escape(cost.node.op_type), output), cost))
        lines = list(self._cost_table(("Name", "Type", "Output"), "<<<", rows))
        longest = max((text_width(cells[0]) for cells, _ in rows), default=0)
        name_width = lines[0].find("Type") - len("    ")
        if self._style.width is None or name_width >= min(longest, _READABLE_NAME):
            return lines
        return list(self._cost_table(("Name", "Type"), "<<", [(cells[:2], cost) for cells, cost in rows]))

    def decoder(self) -> Iterator[str]:
        decoder, weights = self._analysis.decoder, self._analysis.totals.weight_bytes
        if decoder is None:
            return
        facts = [("dims", costs.dims_text(decoder.dims))] if decoder.dims else []
        facts.append(("weight_bytes", _size(weights)))
        facts.append(("kv_bytes", _size(decoder.kv_bytes)))
        facts.append(("kv_bytes_per_token", _size(decoder.kv_bytes_per_token)))
        peaks = decoder.prefill_peak_bytes, decoder.decode_peak_bytes
        header = "", f"Prefill of {counted(decoder.context, 'token')}", f"Step to token {decoder.context:,}"
        runs = [
            ("MACs", _count(decoder.prefill_macs), _count(decoder.decode_macs)),
            ("peak bytes with cache", *map(_size, peaks)),
            ("with the weights too", *(_size(add_sizes(peak, weights)) for peak in peaks)),
        ]
        yield self._style.bold(f"Decoder at a Context of {counted(decoder.context, 'Token')}")
        yield from self._style.table((), facts, "<")
        yield ""
        yield from self._style.table(header, runs, "<>>")


def _no_macs(parameters: int) -> Cost:
    return Cost(parameters, 0, None, None, None)


def _size(count: int | None) -> str:
    return "unknown" if count is None else costs.bytes_text(count)


def _count(macs: int | None) -> str:
    return "unknown" if macs is None else f"{macs:,} ({costs.compact(macs)})"


def _module_rows(modules: Sequence[ModuleCost], depth: int, indent: str | None) -> Iterator[tuple[str, ModuleCost]]:
    """`indent` is None at the top, which has no lines drawn. A wrapper around the whole model takes no level."""
    shown = [each for each in modules if each.macs != 0 or each.parameters] or (modules if indent is None else [])
    if indent is not None and [each.name for each in shown] == [OTHER]:
        return
    for module in shown:
        branch, trunk = tree_lines(indent, last=module is shown[-1])
        yield branch + escape(costs.module_name(module)), module
        below = depth if indent is None and len(shown) == 1 and depth > 1 else depth - 1
        if below > 0:
            yield from _module_rows(module.children, below, trunk)
