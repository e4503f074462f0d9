"""A model's costs, worked out from shapes alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxtools.analysis.costs.counting import Count, MacCounter
from onnxtools.analysis.costs.memory import Memory
from onnxtools.analysis.costs.node_costs import NodeCosts
from onnxtools.analysis.costs.results import Analysis, OperatorCost, Totals, Uncounted, ValueCost
from onnxtools.analysis.costs.sample_sizes import SampleSizes
from onnxtools.analysis.costs.tally import Ledger
from onnxtools.analysis.costs.weight_owners import WeightOwners, assign_weights
from onnxtools.model import Model
from onnxtools.operators.facts import Fact
from onnxtools.shapes.decoders import Decoder
from onnxtools.shapes.inference import infer_with_value_dims
from onnxtools.shapes.results import GraphShapes, ModelShapes


def infer_or_refuse(
    model: Model, dims: Mapping[str, int] | None, input_shapes: Mapping[str, Sequence[int | str]] | None
) -> ModelShapes:
    """The shape pass. Raises if the graph fails at sizes that the user gave. One that fails without any is counted."""
    shapes = infer_with_value_dims(model, dims, input_shapes)
    if dims or input_shapes:
        shapes.raise_conflict()
    return shapes


class Measurement:
    """The costs that follow from a finished shape pass. A node that can't run on its shapes is left uncounted."""

    def __init__(self, shapes: ModelShapes, decoder: Decoder | None = None) -> None:
        self.shapes = shapes
        self._sample = SampleSizes(shapes, decoder)
        self._counter = MacCounter()
        self._counts: list[Count] = self._counter.count(shapes.graph)
        self._nodes = [count.shapes.node for count in self._counts]
        self._weights: WeightOwners = assign_weights(shapes.model, self._nodes)
        self._ledger = Ledger(self._counts, self._full_counts(), self._weights, self._sample)
        self._memory = Memory(shapes.index, self._sample)
        self._timeline = self._memory.timeline(shapes.graph)

    def _full_counts(self) -> list[Count]:
        if self.shapes.full_graph is None:
            return self._counts
        by_node = {count.shapes.node: count for count in MacCounter().count(self.shapes.full_graph)}
        return [by_node.get(count.shapes.node, count) for count in self._counts]

    def analysis(self) -> Analysis:
        model, graph = self.shapes.model, self.shapes.graph
        outputs = zip(model.graph.outputs, graph.outputs, strict=True)
        records = NodeCosts(graph, self._ledger, self._memory)
        return Analysis(
            model=model,
            totals=self.totals(),
            inputs=tuple(self._value(each.name, graph.facts[each.name]) for each in model.graph.inputs),
            outputs=tuple(self._value(each.name, fact) for each, fact in outputs),
            operators=self._operators(),
            modules=records.modules,
            nodes=lambda: records.nodes(self._timeline),
            uncounted=_uncounted(self._counts),
            dims=dict(self.shapes.dims),
            sample_dims=dict(self._sample.stated),
            warnings=tuple(dict.fromkeys(self.warnings())),
            value_dims=self.shapes.value_dims,
            _measured=self,
            _shared_weights=self._weights.shared,
            _sample_fits=self._sample.fits,
            _uncounted_ranks=self._ledger.rank_uncounted(),
        )

    def function_body(self, body: GraphShapes) -> Analysis:
        """The MACs of one call, by node and module, with their shares of the model's. Its weights are the call's."""
        counts = MacCounter().count(body)
        no_weights = WeightOwners([0] * len(counts), [0] * len(counts))
        ledger = Ledger(counts, counts, no_weights, self._sample, self._ledger.model_macs)
        records = NodeCosts(body, ledger, self._memory)
        stored = self.shapes.stored_nodes(body)
        nodes = tuple(replace(cost, node=stored[cost.node]) for cost in records.nodes())
        totals = Totals(*ledger.group_fields(range(len(counts))), 0, 0, None, 0, 0)
        return Analysis(
            self.shapes.model,
            totals,
            inputs=(),
            outputs=(),
            operators=(),
            modules=records.modules,
            nodes=nodes,
            uncounted=tuple(replace(entry, node=stored[entry.node]) for entry in _uncounted(counts)),
            dims=self.shapes.dims,
            sample_dims=self._sample.stated,
            warnings=(),
            _measured=self,
        )

    def warnings(self) -> Iterator[str]:
        yield from self.shapes.model.warnings
        yield from self.shapes.warnings
        yield from self._sample.warnings
        for conflict in self.shapes.conflicts[:1]:
            yield f"the graph can't run as it stands. {conflict}."
        for operator in self._counter.assumed_free:
            yield f"operator {operator} is unknown. It has at most one input and no weights, so it counts as 0 MACs."

    def totals(self) -> Totals:
        whole, memory, peak = self._ledger.whole, self._memory, max(self._timeline.live_bytes)
        parameters = whole.parameters + self._weights.unused
        _, macs, formula, at_least, share = self._ledger.fields(parameters, whole.macs, whole.complete)
        full_formula = str(whole.macs) if whole.complete else self._ledger.full_formula(range(len(self._counts)))
        return Totals(
            parameters,
            macs,
            str(macs) if macs is not None and self.shapes.free_dims else formula,
            at_least,
            share,
            macs_full_formula=full_formula,
            macs_counted=sum(each.macs for each in self._counts if isinstance(each.macs, int)),
            weight_bytes=self._weights.nbytes,
            peak_activation_bytes=None if memory.unsized or memory.sampled else peak,
            peak_live_bytes=peak,
            unsized_tensors=memory.unsized,
        )

    def _value(self, name: str, fact: Fact) -> ValueCost:
        nbytes = self._memory.nbytes(fact)
        return ValueCost(name, fact.type, None if nbytes is None else self._ledger.amount(nbytes))

    def _operators(self) -> tuple[OperatorCost, ...]:
        groups: dict[str, list[int]] = {}
        for index, node in enumerate(self._nodes):
            groups.setdefault(node.operator, []).append(index)
        costs = []
        for name, indices in groups.items():
            fields, formula = self._ledger.group_fields(indices), self._ledger.full_formula(indices)
            costs.append(OperatorCost(*fields, name, len(indices), macs_full_formula=formula))
        costs.sort(key=lambda cost: (-(cost.share or 0), cost.macs == 0, -cost.parameters, -cost.count, cost.name))
        return tuple(costs)


def _uncounted(counts: Sequence[Count]) -> tuple[Uncounted, ...]:
    return tuple(Uncounted(count.shapes.node, count.reason) for count in counts if count.reason)
