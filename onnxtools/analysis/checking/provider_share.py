"""`--provider`: how much of a model an execution provider takes, and why the rest falls back to the CPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from onnxtools.analysis.analyzer import analyze
from onnxtools.analysis.checking.findings import Fallback, Fault, ProviderPlacement, ShareBasis, convert_command, fault
from onnxtools.analysis.costs.results import Analysis
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex
from onnxtools.graph.names import node_name, place
from onnxtools.graph.reaching import reach
from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.generated import FeedMaker, Recipe
from onnxtools.inputs.sizing import PreferredSizes
from onnxtools.model import Model, Node
from onnxtools.runtime.feeds import FeedError, feed_shapes
from onnxtools.runtime.placement import Placement
from onnxtools.verify.settings import Settings

Shapes = Mapping[str, tuple[int, ...]]

_EXAMPLE_SIZE = 128
_BLAMES_SHAPE = re.compile(r"cannot get shape|dynamic (input )?shape|unknown shape|no fixed shape", re.IGNORECASE)
_FREE_DIM = "their shapes depend on a free dim"


def judge_placement(
    model: Model, settings: Settings, placement: Placement, provider: str, *, tried: bool
) -> tuple[ProviderPlacement, list[Fault]]:
    """`tried` is False for an estimate."""
    shapes = _free_input_shapes(model, settings)
    try:
        analysis = analyze(model, input_shapes=shapes)
    except OnnxToolsError:
        shapes, analysis = {}, analyze(model)
    reasons = _reasons(placement, analysis, has_free_dims=bool(shapes))
    share, basis = _share(model, analysis, placement)
    fallback = tuple(Fallback(node_name(vertex.node), vertex.operator, reason) for vertex, reason in reasons.items())
    result = ProviderPlacement(
        provider, tried, placement.partitions, share, basis, len(placement.taken), fallback, shapes
    )
    return result, list(_iter_faults(model, result, reasons))


def _reasons(placement: Placement, analysis: Analysis, *, has_free_dims: bool) -> dict[Vertex, str]:
    """Of each node that falls back. `analysis` is at fixed input sizes."""
    # Fixed inputs don't help a node whose shapes depend on values.
    unsized = {cost.node for cost in analysis.nodes if not all(map(_is_fixed, cost.output_shapes))}
    reasons = {}
    for vertex in placement.fallback:
        reason = placement.reasons.get(vertex) or f"it doesn't take this {vertex.operator}, and gives no reason"
        is_free = has_free_dims and _BLAMES_SHAPE.search(reason) and vertex.node not in unsized
        reasons[vertex] = _FREE_DIM if is_free else reason
    return reasons


def _iter_faults(model: Model, placement: ProviderPlacement, reasons: Mapping[Vertex, str]) -> Iterator[Fault]:
    fix = "Replace these nodes with ones that it takes, or accept the copies to and from the CPU."
    fix_sizes = ""
    if _FREE_DIM in reasons.values():
        command = convert_command(model.path, "fixed", *_iter_size_flags(model, placement.input_shapes))
        fix_sizes = f"Run `{command}`, with the sizes that you will use."
    if fix_sizes and placement.tried:
        fix = "Fix the sizes first, and check again: it may then take these nodes as part of a fusion."
    leaves = "leaves" if placement.tried else "would leave"
    for vertex, reason in reasons.items():
        function = vertex.scope.function
        location = place(vertex.node, function.name if function else None)
        message = f"{placement.provider} {leaves} nodes to the CPU: {reason}"
        cause = reason.replace(vertex.label, "")
        yield fault("cpu-fallback", message, location, fix_sizes if reason == _FREE_DIM else fix, cause)


def _free_input_shapes(model: Model, settings: Settings) -> Shapes:
    """Sizes for the inputs that have a free dim: the user's, or else one row of sizes that the graph takes."""
    free = [value.name for value in model.graph.inputs if not _is_fixed(value.type.shape if value.type else None)]
    batch = find_batch(model)
    with suppress(FeedError):
        axes = batch.likeliest if batch else {}
        maker = FeedMaker([model], axes, settings.given, settings.dims, settings.input_shapes)
        shapes = feed_shapes(maker.make(Recipe(PreferredSizes(_EXAMPLE_SIZE, batch=1)), None)) if free else {}
        return {name: shapes[name] for name in free}
    return {}


def _is_fixed(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)


def _iter_size_flags(model: Model, shapes: Shapes) -> Iterator[str]:
    """`--dim` serves the inputs whose free dims all have a name."""
    dims: dict[str, int] = {}
    for value in model.graph.inputs:
        if value.name not in shapes:
            continue
        declared = value.type.shape if value.type else None
        if declared is None or None in declared:
            yield from ("--input-shape", f"{value.name}={','.join(map(str, shapes[value.name]))}")
        else:
            dims |= {dim: size for dim, size in zip(declared, shapes[value.name], strict=True) if isinstance(dim, str)}
    for name, size in dims.items():
        yield from ("--dim", f"{name}={size}")


def _share(model: Model, analysis: Analysis, placement: Placement) -> tuple[float, ShareBasis]:
    """Of the MACs that are left to run. Those of nodes that the runtime folds at load are on neither side."""
    taken, fallback = set(placement.taken), set(placement.fallback)
    on_provider = on_cpu = 0.0
    basis: ShareBasis = "macs"
    for cost in analysis.nodes:
        vertices = _with_callees(model, cost.node)
        is_taken, falls_back = bool(vertices & taken), bool(vertices & fallback)
        if (cost.macs_at_least is not None and (is_taken or falls_back)) or (cost.share and is_taken and falls_back):
            basis = "counted_macs"
        if is_taken and not falls_back:
            on_provider += cost.share or 0
        elif falls_back and not is_taken:
            on_cpu += cost.share or 0
    if on_provider + on_cpu:
        return on_provider / (on_provider + on_cpu), basis if taken and fallback else "macs"
    return len(taken) / max(len(taken) + len(fallback), 1), "nodes"


def _with_callees(model: Model, node: Node) -> set[Vertex]:
    """A function's MACs are counted at its call, while the provider sees the nodes of its body."""
    index = graph_index(model)

    def body(vertex: Vertex) -> Iterator[Vertex]:
        if function := index.callee(vertex.node):
            yield from index.scopes[function.body].iter_vertices()

    return set(reach([index.vertex(node)], body))
