"""A profile as JSON."""

from dataclasses import asdict
from typing import Any

from onnxtools.analysis.profiling.results import ModelProfile, NodeTime, Profile, ProviderTime
from onnxtools.graph.names import node_name


def profile_json(profile: Profile) -> dict[str, Any]:
    return {
        "models": list(map(_model, profile.models)),
        "speedup": profile.speedup,
        "comparison": asdict(profile.comparison) if profile.comparison else None,
        "onnxruntime": profile.onnxruntime,
        "provider": profile.provider,
        "emulated": profile.emulated,
        "slowest_sample": profile.slowest_sample,
    }


def _model(model: ModelProfile) -> dict[str, Any]:
    return {
        "path": model.path,
        "input_shapes": model.input_shapes,
        "latency_ms": asdict(model.latency_ms),
        "runs": model.runs,
        "first_run_ms": model.first_run_ms,
        "session_ms": model.session_ms,
        "peak_memory_bytes": model.peak_memory_bytes,
        "threads": model.threads,
        "macs": model.macs,
        "attributed": model.attributed,
        "modules": list(map(asdict, model.modules)),
        "operators": list(map(asdict, model.operators)),
        "nodes": list(map(_node, model.nodes)),
        "providers": list(map(_provider, model.providers)),
        "notes": model.notes,
        "samples": list(map(asdict, model.samples)),
    }


def _time(row: NodeTime | ProviderTime) -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("name", "time_share", "ms", "macs", "gmacs_per_second")}


def _node(row: NodeTime) -> dict[str, Any]:
    return {
        **_time(row),
        "kind": row.kind,
        "operator": row.operator,
        "module": "/".join(row.module),
        "fused": [node_name(node, "%") for node in row.fused],
        "kernels": row.kernels,
        "providers": row.providers,
        "calls": row.calls,
    }


def _provider(row: ProviderTime) -> dict[str, Any]:
    return {**_time(row), "mac_share": row.mac_share, "nodes": [node_name(node, "%") for node in row.nodes]}
