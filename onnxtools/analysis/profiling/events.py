"""The runtime's profile, as a tree of kernels that are nodes of the graph which the same session saved.

An event is written when its work ends, so the kernels of a graph come before that graph's "Execute" event, which comes
before the event of the Loop or If that ran it. The runtime saves a graph in the order in which it runs it, except
for a subgraph that it has not changed, whose nodes stay in the order of their numbers. That joins events to nodes by
position, also where names are missing or repeat in several subgraphs. Where neither order fits, or no graph was saved,
the names are all that there is.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from onnxtools.model import NOTHING, Graph, Model, Node
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.registry import MICROSOFT

Operands = tuple[tuple[str, tuple[int, ...]], ...]
"""The element type and shape of each tensor. Omitted operands, sequences and prepacked weights are not listed."""

_KERNEL_SUFFIX = "_kernel_time"


@dataclass(slots=True)
class _Span:
    start: int
    micros: int


@dataclass(slots=True)
class _Event(_Span):
    name: str
    op_type: str
    provider: str
    number: int
    shapes: tuple[Operands, Operands]
    passes: list[_Pass]


@dataclass(slots=True)
class _Pass(_Span):
    """One execution of a graph."""

    events: list[_Event]


S = TypeVar("S", bound=_Span)


@dataclass(slots=True, eq=False)
class Kernel:
    """A node of the optimized graph, with its time and shapes in each run."""

    node: Node
    """In the saved graph. If it is not found there, a node with only a name and an operator."""
    provider: str
    attribute: str | None
    """Which subgraph of its parent it is in, if that is known."""
    micros: Counter[int] = field(default_factory=Counter)
    """For each run, without the time of its subgraphs."""
    records: Counter[int] = field(default_factory=Counter)
    """For each run, how many of the profiler's records were made within that time."""
    shapes: dict[int, Counter[tuple[Operands, Operands]]] = field(default_factory=dict)
    """For each run, the inputs and outputs of its calls."""
    children: dict[object, Kernel] = field(default_factory=dict)

    def is_steady(self, runs: int) -> bool:
        return all(self.shapes.get(run) == self.shapes.get(0) for run in range(runs))

    def iter_kernels(self) -> Iterator[Kernel]:
        """Those within it, each followed by its own."""
        for child in self.children.values():
            yield child
            yield from child.iter_kernels()


class Trace:
    """The kernels of the last `runs` whole runs. The profiler stops at a million events, so there may be none."""

    def __init__(
        self, events: Iterable[dict[str, Any]], graph: Graph | None, runs: int, model: Model | None = None
    ) -> None:
        """`graph` is what the runtime saved of `model`."""
        self.threads: int | None = None
        self.root = Kernel(_bare_node("", ""), "", None)
        passes = list(self._iter_runs(events))[-runs:]
        self.runs = len(passes)
        joiner = _Joiner(graph, model)
        for run, main in enumerate(passes):
            joiner.add_pass(self.root, {"": graph} if graph else {}, main.events, run)
        self.kernels = list(self.root.iter_kernels())
        self.varies = not all(kernel.is_steady(self.runs) for kernel in self.kernels)
        """Whether the same inputs led to other shapes or branches in some run."""

    def micros(self, kernel: Kernel, overhead: float = 0) -> float:
        """Its time in a run, less the profiler's `overhead` for each record, of which a tenth always stays.

        Other processes only ever add time, so this is its best run, unless its work changes from run to run.
        """
        times = []
        for run in range(self.runs):
            times.append(max(kernel.micros[run] - overhead * kernel.records[run], kernel.micros[run] / 10))
        return min(times) if kernel.is_steady(self.runs) else statistics.mean(times)

    def calls(self, kernel: Kernel) -> Counter[tuple[Operands, Operands]]:
        """In the last run."""
        return kernel.shapes.get(self.runs - 1, Counter())

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the main graph's tensors in the last run, by name."""
        shapes: dict[str, tuple[int, ...]] = {}
        for kernel in self.root.children.values():
            names = list(filter(None, kernel.node.outputs))
            for _, outputs in self.calls(kernel):
                if len(names) == len(outputs):
                    shapes.update(zip(names, (shape for _, shape in outputs), strict=True))
        return shapes

    def _iter_runs(self, records: Iterable[dict[str, Any]]) -> Iterator[_Pass]:
        events: list[_Event] = []
        passes: list[_Pass] = []
        shared: dict[Any, Any] = {}
        for record in records:
            name, start, micros, args = record["name"], record["ts"], record["dur"], record.get("args", {})
            if record["cat"] == "Node" and name.endswith(_KERNEL_SUFFIX):
                shapes = _operands(args.get("input_type_shape")), _operands(args.get("output_type_shape"))
                call = name.removesuffix(_KERNEL_SUFFIX), args["op_name"], args["provider"], shapes
                name, op_type, provider, shapes = shared.setdefault(call, call)
                number, inner = int(args.get("node_index", -1)), _take_since(passes, start)
                events.append(_Event(start, micros, name, op_type, provider, number, shapes, inner))
                self.threads = self.threads or _threads(args.get("thread_scheduling_stats"))
            elif name == "SequentialExecutor::Execute":
                passes.append(_Pass(start, micros, _take_since(events, start)))
            elif name == "model_run":
                yield passes[-1] if passes else _Pass(start, micros, events)
                events, passes = [], []


def _take_since(pending: list[S], start: int) -> list[S]:
    first = len(pending)
    while first and pending[first - 1].start >= start:
        first -= 1
    taken = pending[first:]
    del pending[first:]
    return taken


def _operands(listed: Any) -> Operands:
    if not isinstance(listed, list):
        return ()
    return tuple((dtype, tuple(shape)) for operand in listed for dtype, shape in operand.items())


def _threads(pool: Any) -> int | None:
    return 1 + len(pool["sub_threads"]) if isinstance(pool, dict) and "sub_threads" in pool else None


def _bare_node(op_type: str, name: str) -> Node:
    """An event states no domain."""
    node = Node(op_type, "", name, (), (), NOTHING, NOTHING)
    return node if find_operator(node) else replace(node, domain=MICROSOFT)


def _signature(graph: Graph) -> tuple[tuple[str, ...], ...]:
    """The runtime turns Constant nodes into initializers before it numbers the others."""
    return tuple(node.outputs for node in graph.nodes if node.operator != "Constant")


class _Joiner:
    """Joins the profiler's events with the nodes of the optimized graph."""

    def __init__(self, saved: Graph | None, model: Model | None) -> None:
        written = set(map(_signature, model.iter_graphs())) if model else set()
        self._as_written = {graph for graph in saved.iter_graphs() if _signature(graph) in written} if saved else set()

    def add_pass(self, parent: Kernel, graphs: dict[str, Graph], events: Sequence[_Event], run: int) -> None:
        attribute, nodes = self._join(events, graphs)
        for event, node in zip(events, nodes, strict=True):
            key = node or event.name
            if key not in parent.children:
                parent.children[key] = Kernel(node or _bare_node(event.op_type, event.name), event.provider, attribute)
            kernel = parent.children[key]
            kernel.micros[run] += max(event.micros - sum(inner.micros for inner in event.passes), 0)
            kernel.records[run] += 1 + len(event.passes)
            kernel.shapes.setdefault(run, Counter())[event.shapes] += 1
            for inner in event.passes:
                subgraphs = {name: held.graphs[0] for name, held in kernel.node.attributes.items() if held.graphs}
                self.add_pass(kernel, subgraphs, inner.events, run)

    def _join(self, events: Sequence[_Event], graphs: dict[str, Graph]) -> tuple[str | None, Sequence[Node | None]]:
        """Which of the graphs ran, and its node for each event. Two branches of unnamed nodes may look the same."""
        alike = {}
        for name, graph in graphs.items():
            if (nodes := self._line_up(events, graph)) is not None:
                alike[name] = nodes
        if alike:
            return _only_key(alike), next(iter(alike.values()))
        named = {node.name: node for graph in graphs.values() for node in graph.nodes}
        return _only_key(graphs), [named.get(event.name) for event in events]

    def _line_up(self, events: Sequence[_Event], graph: Graph) -> Sequence[Node] | None:
        orders: list[Sequence[Node]] = [graph.nodes]
        if sorted(event.number for event in events) == list(range(len(graph.nodes))):
            orders.insert(0 if graph in self._as_written else 1, [graph.nodes[event.number] for event in events])
        return next((nodes for nodes in orders if _same_order(events, nodes)), None)


def _only_key(by_attribute: Mapping[str, object]) -> str | None:
    return next(iter(by_attribute)) if len(by_attribute) == 1 else None


def _same_order(events: Sequence[_Event], nodes: Sequence[Node]) -> bool:
    if len(events) != len(nodes):
        return False
    for event, node in zip(events, nodes, strict=True):
        # A name that is not UTF-8 is spelled differently in the two files.
        if event.op_type != node.op_type or (node.name not in ("", event.name) and "\ufffd" not in event.name):
            return False
    return True
