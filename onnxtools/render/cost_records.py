"""An analysis as JSON and CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from onnxtools.analysis.costs.results import Analysis, Cost, ModuleCost, NodeCost, ValueCost
from onnxtools.analysis.summary import named_opsets
from onnxtools.model import Value
from onnxtools.render.json_output import dumps
from onnxtools.render.records_json import attributes_json, value_json
from onnxtools.render.text import escape, escape_in_json

_CSV_COLUMNS = (
    *("name", "type", "inputs", "output", "params", "macs", "attrs"),
    *("input_shapes", "output_shapes", "output_bytes", "module"),
)


def analysis_json(analysis: Analysis) -> dict[str, Any]:
    model = analysis.model
    totals = asdict(analysis.totals)
    del totals["share"]
    return {
        "model": {
            "path": model.path,
            "format": model.format,
            "ir_version": model.ir_version,
            "opsets": named_opsets(model),
            "producer_name": model.producer_name,
            "producer_version": model.producer_version,
        },
        "dims": dict(analysis.dims),
        "sample_dims": dict(analysis.sample_dims),
        "value_dims": list(map(asdict, analysis.value_dims)),
        "totals": totals,
        "decoder": asdict(analysis.decoder) if analysis.decoder else None,
        "inputs": list(map(_value, analysis.inputs)),
        "outputs": list(map(_value, analysis.outputs)),
        "operators": [{"name": each.name, "count": each.count, **_cost(each)} for each in analysis.operators],
        "uncounted": [
            {
                "node": each.node.name or next(iter(each.node.outputs), ""),
                "type": each.node.op_type,
                "reason": each.reason,
            }
            for each in analysis.uncounted
        ],
        "modules": list(map(_module, analysis.modules)),
        "nodes": list(map(node_json, analysis.nodes)),
    }


def _value(value: ValueCost) -> dict[str, Any]:
    return {**value_json(Value(value.name, value.type)), "bytes": value.nbytes}


def _cost(cost: Cost) -> dict[str, Any]:
    return {"parameters": cost.parameters, "macs": cost.macs, **_beyond_a_number(cost)}


def _beyond_a_number(cost: Cost) -> dict[str, Any]:
    return {
        "macs_formula": cost.macs_formula,
        "macs_at_least": cost.macs_at_least,
        "macs_full_formula": cost.macs_full_formula,
        "share": cost.share,
    }


def _module(module: ModuleCost) -> dict[str, Any]:
    children = list(map(_module, module.children))
    return {"name": module.name, "repeats": module.repeats, **_cost(module), "children": children}


def node_json(cost: NodeCost) -> dict[str, Any]:
    node = cost.node
    return {
        "name": node.name,
        "type": node.op_type,
        "inputs": node.inputs,
        "output": node.outputs,
        "params": cost.parameters,
        "macs": cost.macs,
        "attrs": attributes_json(node),
        "input_shapes": cost.input_shapes,
        "output_shapes": cost.output_shapes,
        "output_bytes": cost.output_bytes,
        "module": "/".join(cost.module),
        "domain": node.domain,
        "live_bytes": cost.live_bytes,
        "unsized_tensors": cost.unsized_tensors,
        "macs_if_taken": cost.macs_if_taken,
        **_beyond_a_number(cost),
    }


def nodes_json(analysis: Analysis) -> str:
    """A JSON array with one node on each line."""
    return "[\n" + ",\n".join(dumps(node_json(cost)) for cost in analysis.nodes) + "\n]\n"


def nodes_csv(analysis: Analysis) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_COLUMNS)
    writer.writerows(map(_csv_cells, analysis.nodes))
    return text.getvalue()


def _csv_cells(cost: NodeCost) -> Iterator[int | str | None]:
    record = node_json(cost) | {"macs": cost.macs_formula or cost.macs}
    for value in map(record.get, _CSV_COLUMNS):
        if isinstance(value, str):
            # A spreadsheet would run such a cell as a formula.
            runs = value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
            yield f"'{escape(value)}" if runs else escape(value)
        elif value is None or isinstance(value, int):
            yield value
        else:
            yield escape_in_json(dumps(value, ensure_ascii=False))
