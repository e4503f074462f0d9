"""The kernels' time, added up by module, operator, node and provider.

The profiler gives each kernel's share, and the runs without it give the latency that is shared out, so that every
table adds up to the median. A kernel's time goes to its core. If it does several products, as a fused Attention does,
they share it by their MACs in the tree of modules.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from onnxtools.analysis.costs.results import Analysis, ModuleCost
from onnxtools.analysis.profiling.events import Kernel
from onnxtools.analysis.profiling.kernel_origins import Owner, may_multiply
from onnxtools.analysis.profiling.measured_costs import node_indices, node_macs
from onnxtools.analysis.profiling.results import Kind, ModuleTime, NodeTime, OperatorTime, ProviderTime
from onnxtools.graph.names import node_name
from onnxtools.model import Node
from onnxtools.runtime.child import CPU

K = TypeVar("K", bound=Hashable)

OUTSIDE_MODULES: Mapping[Kind, str] = {"inserted": "(inserted by the runtime)", "unattributed": "(unattributed)"}
_TimeFields = tuple[float, float, int | None, float | None]


class OwnedKernel:
    """A kernel, with what it stands for."""

    def __init__(self, kernel: Kernel, owner: Owner, share: float, calls: int) -> None:
        self.kernel, self.share, self.calls = kernel, share, calls
        core, sites = owner.core, sorted(owner.sites, key=lambda site: site.position)
        self.lead = core.owner if core else None
        self.nodes = tuple(dict.fromkeys(site.owner for site in sites))
        self.on_weights = bool(core and core.constant)
        """Whether it gives the same result in every run."""
        self.product_sites = [site for site in sites if site.may_have_macs] if may_multiply(kernel) else []
        self.products = tuple(dict.fromkeys(site.owner for site in self.product_sites))
        """The nodes whose MACs it computes."""
        self.kind: Kind = "fused" if len(self.product_sites) > 1 else owner.kind
        self.operator = core.node.operator if core and self.kind == "node" else kernel.node.op_type
        """In a function, that of the node in its body."""


def _grouped(entries: Iterable[OwnedKernel], key: Callable[[OwnedKernel], K]) -> dict[K, list[OwnedKernel]]:
    """The slowest group first."""
    groups: dict[K, list[OwnedKernel]] = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(sorted(groups.items(), key=lambda item: -total_share(item[1])))


def total_share(entries: Iterable[OwnedKernel]) -> float:
    return min(sum(entry.share for entry in entries), 1.0)


def _products(entries: Iterable[OwnedKernel]) -> set[Node]:
    return {node for entry in entries for node in entry.products}


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _rate(macs: int | None, ms: float) -> float | None:
    return macs / ms / 1e6 if macs and ms else None


def _kernel_counts(entries: Iterable[OwnedKernel]) -> dict[str, int]:
    groups = _grouped(entries, lambda entry: entry.kernel.node.op_type)
    return {op_type: len(group) for op_type, group in groups.items()}


class Breakdown:
    """Makes the tables of one model's profile."""

    def __init__(self, entries: Sequence[OwnedKernel], analysis: Analysis, latency_ms: float) -> None:
        self._entries, self._analysis, self._latency_ms = entries, analysis, latency_ms
        self._costs = {cost.node: cost for cost in analysis.nodes}
        self._computed = _products(entries)
        self._shares: Counter[Node] = Counter()
        for entry in entries:
            self._shares.update(self._share_out(entry))

    def _share_out(self, entry: OwnedKernel) -> dict[Node, float]:
        macs = self.macs(entry.products)
        if macs:
            return {node: entry.share * (self._costs[node].macs or 0) / macs for node in entry.products}
        return {entry.lead: entry.share} if entry.lead else {}

    def macs(self, nodes: Iterable[Node]) -> int | None:
        return _total([self._costs[node].macs for node in nodes])

    def _fields(self, share: float, nodes: Iterable[Node]) -> _TimeFields:
        """Those of `Time`, after the name."""
        nodes, ms = list(nodes), share * self._latency_ms
        computed = self.macs(node for node in nodes if node in self._computed)
        return share, ms, self.macs(nodes), _rate(computed, ms)

    def node_ms(self) -> tuple[float, ...]:
        return tuple(self._shares[cost.node] * self._latency_ms for cost in self._analysis.nodes)

    def node_operator_ms(self) -> tuple[dict[str, float], ...]:
        times: dict[Node, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for entry in self._entries:
            for node, share in self._share_out(entry).items():
                times[node][entry.operator] += share * self._latency_ms
        return tuple(dict(times.get(cost.node, ())) for cost in self._analysis.nodes)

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
        groups = _grouped(self._entries, lambda entry: (entry.operator, entry.kind))
        # A product of constants has no kernel, but its MACs are in the model's total.
        folded: dict[tuple[str, Kind], list[Node]] = defaultdict(list)
        for node, cost in self._costs.items():
            if cost.macs and node not in self._computed:
                folded[node.operator, "node"].append(node)
                groups.setdefault((node.operator, "node"), [])
        rows = []
        for (name, kind), group in groups.items():
            share, computed = total_share(group), self._kernel_macs(group)
            ms, macs = share * self._latency_ms, _total([computed, self.macs(folded[name, kind])])
            rows.append(OperatorTime(name, share, ms, macs, _rate(computed, ms), kind, _kernel_counts(group)))
        return tuple(rows)

    def _kernel_macs(self, entries: Sequence[OwnedKernel]) -> int | None:
        """A call's count is of its whole function, so the nodes of a body are counted here."""
        counts = {}
        for entry in entries:
            for site in entry.product_sites:
                if site.owner is site.node:
                    counts[site] = self._costs[site.owner].macs
                else:
                    macs = node_macs(site.shapes)
                    counts[site] = None if macs is None or site.shapes.nested else macs * entry.calls
        return _total(list(counts.values()))

    def nodes(self) -> tuple[NodeTime, ...]:
        return tuple(map(self._node, _grouped(self._entries, lambda entry: entry.lead or entry.kernel).values()))

    def _node(self, entries: Sequence[OwnedKernel]) -> NodeTime:
        slowest = max(entries, key=lambda entry: entry.share)
        lead = slowest.lead
        return NodeTime(
            node_name(lead or slowest.kernel.node, "%"),
            *self._fields(total_share(entries), _products(entries)),
            kind=slowest.kind,
            node=lead,
            operator=lead.operator if lead else slowest.operator,
            module=self._costs[lead].module if lead else (),
            fused=tuple(dict.fromkeys(node for entry in entries for node in entry.nodes if node is not lead)),
            kernels=tuple(_kernel_counts(entries)),
            providers=tuple(_grouped(entries, lambda entry: entry.kernel.provider)),
            calls=sum(entry.calls for entry in entries),
        )

    def providers(self, asked: str) -> tuple[ProviderTime, ...]:
        groups: dict[str, list[OwnedKernel]] = {asked: []}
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
            mac_share = count / whole if whole and count is not None else None
            ran = {node for entry in group for node in entry.nodes}
            nodes = tuple(node for node in self._costs if node in ran)
            rows.append(ProviderTime(name, share, ms, count, _rate(count, ms), mac_share, nodes))
        return tuple(rows)

    def _provider_macs(self, name: str, entries: Sequence[OwnedKernel]) -> int | None:
        """Unknown if a kernel without an owner may have some, or if a function's or an If's may be split."""
        if entries and len(entries) == len(self._entries):
            return self._analysis.totals.macs
        if any(site.shapes.nested for entry in entries for site in entry.product_sites):
            return None
        if any(entry.kind == "unattributed" and may_multiply(entry.kernel) for entry in entries):
            return None
        products = _products(entries)
        if products & _products(entry for entry in self._entries if entry.kernel.provider != name):
            return None
        return self.macs(products)
