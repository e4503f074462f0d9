"""`analyze`: where a model's compute and memory go, worked out from shapes alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from onnxtools.analysis.costs.counting import Count, MacCounter
from onnxtools.analysis.costs.decoder_costs import decoder_cost
from onnxtools.analysis.costs.memory import Memory
from onnxtools.analysis.costs.module_names import ModulePath, module_paths
from onnxtools.analysis.costs.modules import module_tree
from onnxtools.analysis.costs.results import Analysis, NodeCost, OperatorCost, Totals, Uncounted, ValueCost
from onnxtools.analysis.costs.sample_sizes import Sample
from onnxtools.analysis.costs.tally import Ledger
from onnxtools.analysis.costs.weight_owners import WeightOwners, assign_weights
from onnxtools.arguments import checked
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Dim, Model
from onnxtools.operators.facts import Fact, Shape, total
from onnxtools.shapes.decoders import Decoder, find_decoder
from onnxtools.shapes.inference import infer_with_value_dims
from onnxtools.shapes.results import ModelShapes


@checked
def analyze(
    model: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    context: int | None = None,
) -> Analysis:
    """Count MACs, parameters and memory, without running the model and without its weights.

    `dims` binds named dims and value dims, and `input_shapes` sets inputs. Raises `OnnxToolsError` for a name that the
    model lacks, and for sizes that its graph can't take.

    `context` adds `Analysis.decoder`: the costs of a decoder with a cache at that many tokens. Any other model is
    refused.
    """
    shapes = infer_or_refuse(as_model(model), dims, input_shapes)
    if context is None:
        return Measurement(shapes).analysis()
    decoder = find_decoder(shapes)
    cost, warnings = decoder_cost(shapes, decoder, context, lambda run: Measurement(run, decoder).totals())
    analysis = Measurement(shapes, decoder).analysis()
    return replace(analysis, decoder=cost, warnings=(*analysis.warnings, *warnings))


def infer_or_refuse(
    model: Model, dims: Mapping[str, int] | None, input_shapes: Mapping[str, Sequence[int | str]] | None
) -> ModelShapes:
    """A graph that can't run as it stands is still counted, but not one that can't take the sizes that were given."""
    shapes = infer_with_value_dims(model, dims, input_shapes)
    if dims or input_shapes:
        shapes.raise_conflict()
    return shapes


class Measurement:
    """The costs that follow from a finished shape pass. A node that can't run on its shapes is left uncounted."""

    def __init__(self, shapes: ModelShapes, decoder: Decoder | None = None) -> None:
        self._shapes = shapes
        self._sample = Sample(shapes, decoder)
        self._counter = MacCounter()
        self._counts: list[Count] = self._counter.count(shapes.graph)
        self._nodes = [count.shapes.node for count in self._counts]
        self._weights: WeightOwners = assign_weights(shapes.model, self._nodes)
        self._ledger = Ledger(self._counts, self._full_counts(), self._weights, self._sample)
        self._memory = Memory(shapes.index, self._sample)
        self._timeline = self._memory.timeline(shapes.graph)
        self._shown_shapes: dict[Shape | None, tuple[Dim, ...] | None] = {None: None}

    def _full_counts(self) -> list[Count]:
        if self._shapes.full_graph is None:
            return self._counts
        by_node = {count.shapes.node: count for count in MacCounter().count(self._shapes.full_graph)}
        return [by_node.get(count.shapes.node, count) for count in self._counts]

    def analysis(self) -> Analysis:
        model, graph = self._shapes.model, self._shapes.graph
        outputs = zip(model.graph.outputs, graph.outputs, strict=True)
        return Analysis(
            model=model,
            totals=self.totals(),
            inputs=tuple(self._value(each.name, graph.facts[each.name]) for each in model.graph.inputs),
            outputs=tuple(self._value(each.name, fact) for each, fact in outputs),
            operators=self._operators(),
            modules=lambda: module_tree(self._paths, self._ledger, self._weights.unused),
            nodes=lambda: tuple(self._node_costs()),
            uncounted=tuple(Uncounted(each.shapes.node, each.reason) for each in self._counts if each.reason),
            dims=dict(self._shapes.dims),
            sample_dims=dict(self._sample.stated),
            warnings=tuple(dict.fromkeys(self.warnings())),
            value_dims=self._shapes.value_dims,
            _sample_fits=self._sample.fits,
            _uncounted_ranks=self._ledger.rank_uncounted(),
        )

    def warnings(self) -> Iterator[str]:
        yield from self._shapes.model.warnings
        yield from self._shapes.warnings
        yield from self._sample.warnings
        for conflict in self._shapes.conflicts[:1]:
            yield f"the graph can't run as it stands. {conflict}."
        for operator in self._counter.assumed_free:
            yield f"operator {operator} is unknown. It has at most one input and no weights, so it counts as 0 MACs."

    def totals(self) -> Totals:
        whole, memory, peak = self._ledger.whole, self._memory, max(self._timeline)
        parameters = whole.parameters + self._weights.unused
        _, macs, formula, at_least, share = self._ledger.fields(parameters, whole.macs, whole.complete)
        full_formula = str(whole.macs) if whole.complete else self._ledger.full_formula(range(len(self._counts)))
        return Totals(
            parameters,
            macs,
            str(macs) if macs is not None and self._shapes.free_dims else formula,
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

    @cached_property
    def _paths(self) -> list[ModulePath]:
        by_node = module_paths(self._shapes.graph)
        return [by_node.get(node, ()) for node in self._nodes]

    def _node_costs(self) -> Iterator[NodeCost]:
        live = {each.node: size for each, size in zip(self._shapes.graph.nodes, self._timeline[1:], strict=True)}
        rows = zip(self._counts, self._weights.by_node, self._paths, strict=True)
        for index, (count, parameters, path) in enumerate(rows):
            shapes = count.shapes
            nbytes = total([self._memory.nbytes(fact) for fact in shapes.outputs if fact])
            yield NodeCost(
                *self._ledger.fields(parameters, count.macs, count.reason is None),
                shapes.node,
                path,
                tuple(map(self._shown_shape, shapes.inputs)),
                tuple(map(self._shown_shape, shapes.outputs)),
                None if nbytes is None else self._ledger.amount(nbytes),
                live.get(shapes.node),
                macs_full_formula=self._ledger.full_formula((index,)) if count.reason else None,
            )

    def _shown_shape(self, fact: Fact | None) -> tuple[Dim, ...] | None:
        if fact is None:
            return None
        if fact.shape not in self._shown_shapes:
            value_type = fact.type
            self._shown_shapes[fact.shape] = value_type.shape if value_type else None
        return self._shown_shapes[fact.shape]
