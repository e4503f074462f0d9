"""An analysis as one HTML page that loads nothing."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from onnxtools import __version__
from onnxtools.analysis.costs.results import Analysis, ModuleCost, NodeCost
from onnxtools.graph.names import node_name
from onnxtools.render import costs
from onnxtools.render.text import byte_size, escape, shape_text

if TYPE_CHECKING:
    from onnxtools.analysis.profiling.results import ModuleTime, Profile


def report_html(analysis: Analysis) -> str:
    data = {"modules": list(map(_module, analysis.modules)), "nodes": list(map(_node, analysis.nodes))}
    return _page(analysis, _headlines(analysis), analysis.warnings, data)


def profile_html(profile: Profile) -> str:
    """The report of the first model, with a time for each module and node, and the text of `profile` as a section."""
    from onnxtools.render.profile import ms_text, profile_lines
    from onnxtools.render.tables import Style

    model = profile.models[0]
    analysis = model.analysis
    data = {
        "modules": _timed_modules(model.modules, analysis.modules),
        "nodes": [(*_node(cost), round(ms, 6)) for cost, ms in zip(analysis.nodes, model.node_ms, strict=True)],
        "latency": model.latency_ms.median,
    }
    headlines = {"latency": f"{ms_text(model.latency_ms.median)} ms", **_headlines(analysis)}
    return _page(analysis, headlines, profile.warnings, data, "\n".join(profile_lines(profile, Style(), 10, 2)))


def _page(
    analysis: Analysis, headlines: dict[str, str], warnings: Sequence[str], data: dict[str, Any], timing: str = ""
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnxtools.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(name=escape, node_name=node_name, macs=costs.macs_cell, share=costs.share_text)
    return environment.get_template("report.html").render(
        title=escape(Path(analysis.model.path).name),
        version=__version__,
        analysis=analysis,
        headlines=headlines,
        warnings=warnings,
        timing=timing,
        overview=costs.overview(analysis),
        values=costs.io_rows(analysis),
        causes=costs.by_cause(analysis.uncounted),
        sample_dims=costs.dims_text(analysis.sample_dims),
        data=data,
    )


def _headlines(analysis: Analysis) -> dict[str, str]:
    totals = analysis.totals
    if totals.macs is not None:
        macs = costs.compact(totals.macs)
    elif isinstance(totals.macs_at_least, int):
        macs = f"≥ {costs.compact(totals.macs_at_least, round_down=True)}"
    else:
        macs = "depend on dims"
    return {
        "MACs": macs,
        "parameters": costs.compact(totals.parameters),
        "weights": "unknown" if totals.weight_bytes is None else byte_size(totals.weight_bytes),
        "peak activations": ("≥ " if totals.unsized_tensors else "") + byte_size(totals.peak_live_bytes),
        "nodes": f"{len(analysis.nodes):,}",
    }


def _module(module: ModuleCost) -> dict[str, Any]:
    return {
        "name": escape(costs.module_name(module)),
        "macs": costs.macs_cell(module),
        "share": module.share or 0,
        "parameters": module.parameters,
        "children": list(map(_module, module.children)),
        "nodes": module.node_indices,
    }


def _timed_modules(times: Sequence[ModuleTime], modules: Sequence[ModuleCost]) -> list[dict[str, Any]]:
    """The times follow the modules in order, and go on with the rows for kernels that are in no module."""
    rows = []
    for position, time in enumerate(times):
        row = {"name": escape(time.name), "macs": "0", "share": 0, "parameters": 0, "nodes": ()}
        children: Sequence[ModuleCost] = ()
        if position < len(modules):
            row, children = _module(modules[position]), modules[position].children
        rows.append({**row, "ms": time.ms, "children": _timed_modules(time.children, children)})
    return rows


def _node(cost: NodeCost) -> tuple[Any, ...]:
    """A row, not an object, since the keys would double the page. report.js names the columns."""
    return (
        escape(node_name(cost.node, "%")),
        escape(cost.node.op_type),
        escape("/".join(cost.module)),
        " ".join(map(shape_text, cost.output_shapes)),
        costs.macs_cell(cost),
        cost.share or 0,
        cost.parameters,
        cost.output_bytes,
        cost.live_bytes,
    )
