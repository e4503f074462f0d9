"""The costs of a model as it ran.

The shape pass counts most models from the shapes of their inputs, and from the lengths that the trace shows for its
value dims. That leaves what else the values decide, such as a branch or the trips of a loop. Those nodes are counted in
a run without optimizations, where every node is a kernel and each call of it states its shapes, by `analyze`'s rules.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from onnxtools.analysis.costs.analysis import Measurement
from onnxtools.analysis.costs.counting import MacCounter
from onnxtools.analysis.costs.results import Analysis, Cost, ModuleCost, NodeCost
from onnxtools.analysis.profiling.events import Kernel, Operands, Trace
from onnxtools.analysis.profiling.kernel_origins import find_owners, may_multiply
from onnxtools.analysis.profiling.tracing import open_tracer
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Graph, Model, Node
from onnxtools.operators.facts import Fact
from onnxtools.runtime.child import Options
from onnxtools.runtime.feeds import Feeds, feed_shapes
from onnxtools.runtime.target import Target
from onnxtools.shapes.inference import infer_with_value_dims
from onnxtools.shapes.results import GraphShapes, ModelShapes, NodeShapes

C = TypeVar("C", bound=Cost)

_NO_GRAPH = Graph("", (), (), (), (), ())


def real_costs(model: Model, feeds: Feeds, traced: Trace, target: Target) -> tuple[ModelShapes, Analysis]:
    shapes = _real_shapes(model, feeds, traced)
    analysis = Measurement(shapes).analysis()
    doubtful = {cost.node for cost in analysis.nodes if cost.macs is None}
    doubtful.update(_iter_undecided(shapes.graph))
    if not doubtful:
        return shapes, analysis
    counted = _count_in_a_run(model, feeds, shapes.graph, target)
    macs = [cost.macs for cost in analysis.nodes]
    for position, cost in enumerate(analysis.nodes):
        if cost.node in doubtful:
            macs[position] = None if counted is None else counted.get(cost.node, 0)
    return shapes, _with_macs(analysis, macs)


def _real_shapes(model: Model, feeds: Feeds, trace: Trace) -> ModelShapes:
    input_shapes = feed_shapes(feeds)
    shapes = infer_with_value_dims(model, None, input_shapes)
    seen = trace.output_shapes()
    lengths = {
        dim.name: seen[dim.value][dim.axis] for dim in shapes.value_dims if dim.axis < len(seen.get(dim.value, ()))
    }
    return infer_with_value_dims(model, lengths, input_shapes) if lengths else shapes


def _iter_undecided(graph: GraphShapes) -> Iterator[Node]:
    """The nodes in and around an If whose branch the shape pass doesn't know, of which it counts the larger."""
    for shapes in graph.nodes:
        if not shapes.nested:
            continue
        within = [shapes]
        for held in shapes.nested.graphs.values():
            for inner in held.iter_graphs():
                within += inner.nodes
        if any(map(_is_undecided, within)):
            yield from (member.node for member in within)


def _is_undecided(shapes: NodeShapes) -> bool:
    return shapes.node.operator == "If" and shapes.nested is not None and shapes.nested.taken is None


def _count_in_a_run(model: Model, feeds: Feeds, graph: GraphShapes, target: Target) -> dict[Node, int | None] | None:
    """The MACs of each node that ran. None if some belong to no known node, or if it doesn't run so on the CPU."""
    try:
        with open_tracer(model, target, Options(optimization="none", on_cpu=True)) as tracer:
            tracer.session.hold(feeds)
            tracer.session.time_runs(1)
            trace, saved = tracer.finish(1), tracer.saved
    except OnnxToolsError:
        return None
    if saved is None or not trace.runs:
        return None
    counted: dict[Node, int | None] = {}
    for kernel, owner in find_owners(trace.root, graph).items():
        macs = _kernel_macs(kernel, trace, saved)
        if owner.core:
            before = counted.get(owner.core.owner, 0)
            counted[owner.core.owner] = None if macs is None or before is None else before + macs
        elif macs != 0:
            return None
    return counted


def _kernel_macs(kernel: Kernel, trace: Trace, saved: Model) -> int | None:
    node = kernel.node
    if not may_multiply(kernel) or any(node.iter_subgraphs()):
        return 0
    total = 0
    for (inputs, outputs), calls in trace.calls(kernel).items():
        facts = _facts(node.inputs, inputs), _facts(node.outputs, outputs)
        shapes = NodeShapes(node, *facts, saved.opsets.get(node.domain, 1))
        macs = node_macs(shapes)
        if macs is None:
            return None
        total += macs * calls
    return total


def node_macs(shapes: NodeShapes) -> int | None:
    """Of one call of a node, without its subgraphs."""
    count = MacCounter().count(GraphShapes(_NO_GRAPH, (shapes,), {}, (), ()))[0]
    return count.macs if isinstance(count.macs, int) and not count.reason else None


def _facts(names: Sequence[str], operands: Operands) -> tuple[Fact | None, ...]:
    """If some operand is not listed, none can be told from another."""
    if sum(map(bool, names)) != len(operands):
        return tuple(Fact() if name else None for name in names)
    shapes = (shape for _, shape in operands)
    return tuple(Fact(shape=next(shapes)) if name else None for name in names)


def node_indices(module: ModuleCost) -> list[int]:
    """Its positions in `Analysis.nodes`, with those of its children."""
    return [*module.node_indices, *(index for child in module.children for index in node_indices(child))]


def _with_macs(analysis: Analysis, macs: Sequence[int | None]) -> Analysis:
    whole = sum(filter(None, macs))

    def recount(cost: C, indices: Sequence[int]) -> C:
        known = sum(macs[index] or 0 for index in indices)
        cost = replace(cost, macs=known, macs_formula=None, macs_at_least=None, macs_full_formula=None)
        cost = replace(cost, share=known / whole if whole else None)
        if any(macs[index] is None for index in indices):
            return replace(cost, macs=None, macs_at_least=known)
        return cost

    def recount_module(module: ModuleCost) -> ModuleCost:
        return replace(recount(module, node_indices(module)), children=tuple(map(recount_module, module.children)))

    nodes: list[NodeCost] = []
    by_operator: Mapping[str, list[int]] = defaultdict(list)
    for index, cost in enumerate(analysis.nodes):
        nodes.append(recount(cost, [index]))
        by_operator[cost.node.operator].append(index)
    unknown = {cost.node for cost in nodes if cost.macs is None}
    operators = [recount(operator, by_operator[operator.name]) for operator in analysis.operators]
    return replace(
        analysis,
        totals=replace(recount(analysis.totals, range(len(macs))), macs_counted=whole),
        operators=tuple(sorted(operators, key=lambda operator: -(operator.share or 0))),
        modules=tuple(map(recount_module, analysis.modules)),
        nodes=tuple(nodes),
        uncounted=tuple(entry for entry in analysis.uncounted if entry.node in unknown),
    )
