"""The kernels' time, added up by module, operator, node and provider.

The profiler gives each kernel's share, and the runs without it give the latency that is shared out, so that every
table adds up to the median. A kernel's time goes to its core. If it does several products, as a fused Attention does,
they share it by their MACs in the tree of modules.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnxtools.analysis.costs.results import Analysis, ModuleCost
from onnxtools.analysis.profiling.events import Kernel
from onnxtools.analysis.profiling.owners import Owner, may_multiply
from onnxtools.analysis.profiling.real_costs import node_indices
from onnxtools.analysis.profiling.results import Kind, ModuleTime, NodeTime, OperatorTime, ProviderTime
from onnxtools.graph.names import node_name
from onnxtools.model import Node
from onnxtools.runtime.child import CPU

K = TypeVar("K", bound=Hashable)

OUTSIDE_MODULES: Mapping[Kind, str] = {"inserted": "(inserted by the runtime)", "unattributed": "(unattributed)"}
_TimeFields = tuple[float, float, int | None, float | None]


@dataclass(frozen=True, slots=True)
class Entry:
    """A kernel, with what it stands for."""

    kernel: Kernel
    kind: Kind
    share: float
    calls: int
    lead: Node | None
    nodes: tuple[Node, ...]
    products: tuple[Node, ...]
    """The nodes whose MACs it computes."""
    on_weights: bool
    """Whether it gives the same result in every run."""

    @classmethod
    def of(cls, kernel: Kernel, owner: Owner, share: float, calls: int) -> Entry:
        sites = sorted(owner.sites, key=lambda site: site.position)
        nodes = tuple(dict.fromkeys(site.owner for site in sites))
        # The kernels of a branch that can't be told from the other all belong to the If.
        working = [site for site in sites if site.multiplies or site.shapes.nested or not site.shapes.known]
        products = tuple(dict.fromkeys(site.owner for site in working)) if may_multiply(kernel) else ()
        core = owner.core
        return cls(
            kernel,
            owner.kind,
            share,
            calls,
            core.owner if core else None,
            nodes,
            products,
            bool(core and core.constant),
        )

    @property
    def operator(self) -> str:
        if self.lead and self.kind == "node" and len(self.products) < 2:
            return self.lead.operator
        return self.kernel.node.op_type

    @property
    def shown_kind(self) -> Kind:
        return "fused" if len(self.products) > 1 else self.kind


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], K]) -> dict[K, list[Entry]]:
    """The slowest group first."""
    groups: dict[K, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(sorted(groups.items(), key=lambda item: -total_share(item[1])))


def total_share(entries: Iterable[Entry]) -> float:
    return min(sum(entry.share for entry in entries), 1.0)


def _products(entries: Iterable[Entry]) -> set[Node]:
    return {node for entry in entries for node in entry.products}


def _kernel_counts(entries: Iterable[Entry]) -> dict[str, int]:
    groups = _grouped(entries, lambda entry: entry.kernel.node.op_type)
    return {op_type: len(group) for op_type, group in groups.items()}


class Breakdown:
    def __init__(self, entries: Sequence[Entry], analysis: Analysis, latency_ms: float) -> None:
        self._entries, self._analysis, self._latency_ms = entries, analysis, latency_ms
        self._costs = {cost.node: cost for cost in analysis.nodes}
        self._computed = _products(entries)
        self._shares: Counter[Node] = Counter()
        for entry in entries:
            self._shares.update(self._share_out(entry))

    def _share_out(self, entry: Entry) -> dict[Node, float]:
        macs = self.macs(entry.products)
        if macs:
            return {node: entry.share * (self._costs[node].macs or 0) / macs for node in entry.products}
        return {entry.lead: entry.share} if entry.lead else {}

    def macs(self, nodes: Iterable[Node]) -> int | None:
        counts = [self._costs[node].macs for node in nodes]
        return None if None in counts else sum(filter(None, counts))

    def _fields(self, share: float, nodes: Iterable[Node]) -> _TimeFields:
        """Those of `Time`, after the name."""
        nodes, ms = list(nodes), share * self._latency_ms
        computed = self.macs(node for node in nodes if node in self._computed)
        return share, ms, self.macs(nodes), computed / ms / 1e6 if computed and ms else None

    def node_ms(self) -> tuple[float, ...]:
        return tuple(self._shares[cost.node] * self._latency_ms for cost in self._analysis.nodes)

    def modules(self) -> tuple[ModuleTime, ...]:
        modules = [self._module(module) for module in self._analysis.modules]
        for kind, name in OUTSIDE_MODULES.items():
            groups = _grouped((entry for entry in self._entries if entry.kind == kind), lambda entry: entry.operator)
            children = tuple(
                ModuleTime(operator, *self._fields(total_share(group), ()), 1, ()) for operator, group in groups.items()
            )
            if children:
                modules.append(
                    ModuleTime(name, *self._fields(sum(row.time_share for row in children), ()), 1, children)
                )
        return tuple(modules)

    def _module(self, module: ModuleCost) -> ModuleTime:
        nodes = [self._analysis.nodes[index].node for index in node_indices(module)]
        fields = self._fields(min(sum(self._shares[node] for node in nodes), 1.0), nodes)
        return ModuleTime(module.name, *fields, module.repeats, tuple(map(self._module, module.children)))

    def operators(self) -> tuple[OperatorTime, ...]:
        groups = _grouped(self._entries, lambda entry: (entry.operator, entry.shown_kind))
        return tuple(
            OperatorTime(name, *self._fields(total_share(group), _products(group)), kind, _kernel_counts(group))
            for (name, kind), group in groups.items()
        )

    def nodes(self) -> tuple[NodeTime, ...]:
        return tuple(map(self._node, _grouped(self._entries, lambda entry: entry.lead or entry.kernel).values()))

    def _node(self, entries: Sequence[Entry]) -> NodeTime:
        slowest = max(entries, key=lambda entry: entry.share)
        lead = slowest.lead
        return NodeTime(
            node_name(lead or slowest.kernel.node, "%"),
            *self._fields(total_share(entries), _products(entries)),
            kind=slowest.shown_kind,
            node=lead,
            operator=slowest.operator,
            module=self._costs[lead].module if lead else (),
            fused=tuple(dict.fromkeys(node for entry in entries for node in entry.nodes if node is not lead)),
            kernels=tuple(_kernel_counts(entries)),
            providers=tuple(_grouped(entries, lambda entry: entry.kernel.provider)),
            calls=sum(entry.calls for entry in entries),
        )

    def providers(self, asked: str) -> tuple[ProviderTime, ...]:
        groups: dict[str, list[Entry]] = {asked: []}
        groups |= _grouped(self._entries, lambda entry: entry.kernel.provider)
        whole = self._analysis.totals.macs
        macs = {name: self._provider_macs(name, group) for name, group in groups.items()}
        on_cpu = macs.get(CPU, 0)
        if macs[asked] is None and whole is not None and on_cpu is not None:
            # What a provider has compiled has no nodes to count, but it is all that the CPU doesn't run.
            macs[asked] = whole - on_cpu
        rows = []
        for name, group in groups.items():
            share, count = total_share(group), macs[name]
            ms = share * self._latency_ms
            rate = count / ms / 1e6 if count and ms else None
            mac_share = count / whole if whole and count is not None else None
            ran = {node for entry in group for node in entry.nodes}
            nodes = tuple(node for node in self._costs if node in ran)
            rows.append(ProviderTime(name, share, ms, count, rate, mac_share, nodes))
        return tuple(rows)

    def _provider_macs(self, name: str, entries: Sequence[Entry]) -> int | None:
        """Unknown if a kernel without an owner may have some, or if a function's are split between two providers."""
        if any(entry.kind == "unattributed" and may_multiply(entry.kernel) for entry in entries):
            return None
        products = _products(entries)
        if products & _products(entry for entry in self._entries if entry.kernel.provider != name):
            return None
        return self.macs(products)
