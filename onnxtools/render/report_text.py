"""The parts of the report that need no script: headlines, notes and the small tables. Backticks mark code."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxtools.analysis.costs.modules import UNUSED
from onnxtools.analysis.costs.results import Analysis, Cost, awaited_dims
from onnxtools.analysis.summary import named_opsets
from onnxtools.graph.names import node_name
from onnxtools.render.costs import MOST_DIMS, by_cause, compact, dims_text, few_dims_text
from onnxtools.render.folding import folded
from onnxtools.render.sampled import Sampled
from onnxtools.render.shares import NOTES, is_partial, marked, share_cell
from onnxtools.render.text import byte_size, escape, type_text
from onnxtools.wording import counted

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModelProfile

_LISTED = 12


@dataclass(frozen=True, slots=True)
class OperatorRow:
    name: str
    operator: str | None
    """What a click on the row lists the nodes of."""
    count: str = ""
    macs: str = ""
    share: str = ""
    parameters: str = ""
    time: str = ""


@dataclass(frozen=True, slots=True)
class CauseRow:
    reason: str
    count: int
    first_nodes: list[tuple[int, str]]
    """Positions and names."""


class ReportText:
    """What report.html asks for."""

    def __init__(self, analysis: Analysis, numbers: Sampled, profile: ModelProfile | None) -> None:
        self._analysis, self._totals, self._numbers, self._profile = analysis, analysis.totals, numbers, profile
        self.has_macs = self._totals.macs != 0
        self.has_shares = self.has_macs and analysis.coverage != "unbound"
        self.has_parameters = self._totals.parameters > 0
        self.has_memory = self._totals.peak_live_bytes > 0 and any(cost.live_bytes for cost in analysis.nodes)
        self.unsized = self._totals.unsized_tensors
        self.uncounted = len(analysis.uncounted)

    def headlines(self) -> Iterator[tuple[str, str]]:
        totals = self._totals
        if self._profile:
            yield "latency", _ms(self._profile.latency_ms.median)
        if self.has_macs:
            yield "MACs", self._macs(totals)
        if self.has_parameters:
            yield "parameters", compact(totals.parameters)
            yield "weights", "unknown" if totals.weight_bytes is None else byte_size(totals.weight_bytes)
        else:
            yield "file", byte_size(self._analysis.model.file_size)
        if self.has_memory:
            yield "peak activations", ("≥ " if self.unsized else "") + byte_size(totals.peak_live_bytes)
        yield "nodes", f"{len(self._analysis.nodes):,}"

    def _macs(self, cost: Cost) -> str:
        count = self._numbers.macs(cost)
        if is_partial(cost):
            return f"≥ {compact(count, round_down=True)}" if count else "unknown"
        return "unknown" if count is None else compact(count)

    def notes(self) -> Iterator[str]:
        """What the figures are for, and why some are missing."""
        analysis = self._analysis
        if self._profile and self._profile.input_shapes:
            shapes = [f"{name} {list(shape)}" for name, shape in self._profile.input_shapes.items()]
            more = f" and {len(shapes) - 4:,} more" if len(shapes) > 4 else ""
            yield f"The figures are for a run on {', '.join(shapes[:4])}{more}."
        if analysis.sample_dims:
            sizes = few_dims_text(analysis.sample_dims)
            yield f"The figures are for {sizes}. Choose other sizes with `--dim NAME=N`."
        if not self.has_macs:
            yield "No node has MACs, the work of convolutions, matrix products, recurrent layers and attention."
        if not self.has_parameters:
            trees = any("TreeEnsemble" in operator.name for operator in analysis.operators)
            where = ": a tree ensemble keeps its trees in attributes. Click its node, or run `onnxtools dump`"
            yield f"The model has no weights to count as parameters{where if trees else ''}."
        if not self.has_memory and self.unsized:
            yield f"There is no chart of memory, since the sizes of the values are unknown. {self.size_advice()}"
        if not any(cost.module for cost in analysis.nodes):
            yield "The model's names and metadata name no modules, so it is shown by its nodes."

    def _shape_advice(self) -> str:
        for value in self._analysis.inputs:
            shape = value.type.shape if value.type and value.type.kind == "tensor" else ()
            if shape is None or None in shape:
                sizes = ",".join(str(self._numbers.number(dim) or "N") for dim in shape) if shape else "SHAPE"
                return f"Give an input its sizes with `--input-shape {shlex.quote(f'{value.name}={sizes}')}`."
        return ""

    def size_advice(self) -> str:
        if advice := self._shape_advice():
            return advice
        for dim in awaited_dims(self._analysis) or self._analysis.value_dims:
            if dim.name not in self._analysis.dims:
                return f"Give a size with `--dim {shlex.quote(f'{dim.name}=N')}`."
        return ""

    def coverage_note(self) -> str:
        sentences = list(NOTES[self._analysis.coverage])
        for dim in awaited_dims(self._analysis)[:3]:
            sentences.append(f"`{dim.name}` is the length of axis {dim.axis} of {dim.value}.")
        return " ".join([*sentences, self._shape_advice()])

    def overview(self) -> Iterator[tuple[str, str]]:
        analysis, totals, model = self._analysis, self._totals, self._analysis.model
        yield "File", f"{model.path} ({byte_size(model.file_size)})"
        yield "IR version", str(model.ir_version)
        yield "Opsets", ", ".join(f"{domain} {version}" for domain, version in named_opsets(model).items()) or "-"
        yield "Producer", f"{model.producer_name} {model.producer_version}".strip() or "-"
        if analysis.dims:
            yield "Given dims", dims_text(analysis.dims)
        if len(analysis.sample_dims) > MOST_DIMS:
            yield "Sample dims", dims_text(analysis.sample_dims)
        if self.has_macs:
            count = self._numbers.macs(totals)
            if is_partial(totals):
                yield "MACs", f"at least {count:,}" if count else "unknown"
            else:
                yield "MACs", _exact(count)
        if totals.macs is None and (formula := totals.macs_formula or totals.macs_full_formula):
            yield "MACs as a formula", formula
        if self.has_parameters:
            yield "Parameters", f"{totals.parameters:,}"
            yield "Weight bytes", _exact(totals.weight_bytes)
        if self.has_memory:
            yield "Peak activation bytes", ("at least " if self.unsized else "") + _exact(totals.peak_live_bytes)
        if decoder := analysis.decoder:
            yield f"Cache bytes at {counted(decoder.context, 'token')}", _exact(decoder.kv_bytes)
            yield "MACs of the prefill", _exact(decoder.prefill_macs)
            yield "MACs of the last step", _exact(decoder.decode_macs)

    def operators(self) -> list[OperatorRow]:
        """What was not counted comes first, since it may be the costliest. With times, the slowest does."""
        analysis = self._analysis
        times: dict[str, float] = {}
        for time in self._profile.operators if self._profile else ():
            times[time.name] = times.get(time.name, 0) + time.ms
        rows = []
        for cost in sorted(analysis.operators, key=lambda cost: not is_partial(cost)):
            cells = self._cells(cost, cost.count, times.get(cost.name, 0))
            rows.append(OperatorRow(marked(cost.name, cost), cost.name, *cells))
        named = {cost.name for cost in analysis.operators}
        of_nodes = {name for times in self._profile._node_operator_ms for name in times} if self._profile else set()
        rows += (
            OperatorRow(name, name if name in of_nodes else None, time=_ms(ms))
            for name, ms in times.items()
            if name not in named
        )
        rows.sort(key=lambda row: -times.get(row.operator or row.name, 0))
        if unused := self._totals.parameters - sum(cost.parameters for cost in analysis.operators):
            rows.append(OperatorRow(UNUSED, None, parameters=compact(unused)))
        return rows

    def total(self) -> OperatorRow:
        ms = self._profile.latency_ms.median if self._profile else 0
        return OperatorRow("Total", None, *self._cells(self._totals, len(self._analysis.nodes), ms))

    def _cells(self, cost: Cost, count: int, ms: float) -> tuple[str, str, str, str, str]:
        macs = "" if cost.macs == 0 else self._macs(cost)
        parameters = compact(cost.parameters) if cost.parameters else ""
        return f"{count:,}", macs, share_cell(cost, self._analysis.coverage), parameters, _ms(ms)

    def values(self) -> Iterator[tuple[str, str, str, str]]:
        """The side, name, type and bytes of the inputs and outputs. Numbered ones share a row."""
        for side, costs in (("input", self._analysis.inputs), ("output", self._analysis.outputs)):
            kinds = [type_text(cost.type) for cost in costs]
            for name, (first, *_) in folded(zip((cost.name for cost in costs), kinds, strict=True)):
                count = self._numbers.number(costs[first].nbytes)
                yield side, name, kinds[first], "?" if count is None else byte_size(count)

    def causes(self) -> list[CauseRow]:
        """The commonest few."""
        positions = {cost.node: position for position, cost in enumerate(self._analysis.nodes)}
        rows = []
        for reason, nodes in by_cause(self._analysis.uncounted).items():
            first_nodes = [(positions[node], escape(node_name(node, "%"))) for node in nodes[:_LISTED]]
            rows.append(CauseRow(reason, len(nodes), first_nodes))
        return sorted(rows, key=lambda row: -row.count)[:_LISTED]


def _exact(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def _ms(ms: float) -> str:
    if not ms:
        return ""
    from onnxtools.render.profile import ms_text

    return f"{ms_text(ms)} ms"
