"""The JSON of `diff`."""

from dataclasses import asdict
from typing import Any

from onnxtools.analysis.comparing.results import Change, ModelDiff, NodeRef, Setting, WeightChange, WeightRef
from onnxtools.model import Attribute, Tensor
from onnxtools.render.edits import verification_json
from onnxtools.render.records_json import value_json
from onnxtools.render.values import attribute_json

_TOTALS = "parameters", "weight_bytes", "macs", "macs_counted", "macs_formula"


def diff_json(result: ModelDiff) -> dict[str, Any]:
    nodes, weights = result.nodes, result.weights
    return {
        "identical": result.identical,
        "equivalent": result.equivalent,
        "paths": result.paths,
        "properties": list(map(_change, result.properties)),
        "inputs": [{"a": a and value_json(a), "b": b and value_json(b)} for a, b in result.inputs],
        "outputs": [{"a": a and value_json(a), "b": b and value_json(b)} for a, b in result.outputs],
        "totals": {
            "nodes": result.node_counts,
            "file_bytes": result.file_bytes,
            **{key: [getattr(totals, key) for totals in result.totals] for key in _TOTALS},
        },
        "operators": dict(result.operators),
        "nodes": {
            "unchanged": nodes.unchanged,
            "changed": [
                {"a": _node(each.a), "b": _node(each.b), "changes": list(map(_change, each.changes))}
                for each in nodes.changed
            ],
            "added": list(map(_node, nodes.added)),
            "removed": list(map(_node, nodes.removed)),
            "replaced": [{"a": a, "b": b, "count": count} for (a, b), count in nodes.replaced.items()],
        },
        "renamed": [{"kind": each.kind, "a": each.a, "b": each.b} for each in result.renamed],
        "weights_compared": bool(weights and not weights.unread),
        "weights_unchanged": weights and weights.unchanged,
        "weights": list(map(_weight_change, weights.changed if weights else ())),
        "weights_added": list(map(_weight, weights.added if weights else ())),
        "weights_removed": list(map(_weight, weights.removed if weights else ())),
        "weights_unread": list(map(_weight_change, weights.unread if weights else ())),
        "verification": result.verification and verification_json(result.verification),
        "accuracy": result.accuracy and asdict(result.accuracy),
        "ran_in": result.ran_in,
        "layers": result.layers and asdict(result.layers),
        "gates": list(map(asdict, result.gates)),
        "passed": result.passed,
    }


def _change(change: Change) -> dict[str, Any]:
    return {"what": change.what, "a": _setting(change.a), "b": _setting(change.b)}


def _setting(setting: Setting) -> Any:
    if isinstance(setting, Tensor):
        return attribute_json(Attribute(setting.name, "sparse_tensor" if setting.sparse else "tensor", setting))
    return attribute_json(setting) if isinstance(setting, Attribute) else setting


def _node(node: NodeRef) -> dict[str, Any]:
    return {"name": node.name, "operator": node.operator, "graph": node.graph}


def _weight(weight: WeightRef) -> dict[str, Any]:
    return {"name": weight.name, "type": weight.type, "shape": weight.shape, "module": weight.module}


def _weight_change(change: WeightChange) -> dict[str, Any]:
    return {
        "name": change.a.name,
        "module": change.a.module,
        "max_abs_error": change.max_abs_error,
        "relative_error": change.relative_error,
        "a": _weight(change.a),
        "b": _weight(change.b),
        "note": change.note,
    }
