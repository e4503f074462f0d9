"""Which of the model's nodes each kernel stands for.

The optimizer fuses, renames, drops and inserts nodes, but most tensors between the kernels that it leaves keep their
names. Each graph is lined up with the model's in three steps:

1. A kernel that has the name of a node like it, or is named after a tensor, takes that node as its core.
2. From the last kernel to the first, each walks back from the tensors that it must produce, its goals, to its core or
   to the nearest free node like it. It never crosses a tensor that another kernel produces. The inputs of what it took
   become the goals of the kernels before it, which carries the walk through stretches where every tensor is renamed.
   A kernel that finds no core is a fusion of all that it reached, or, if it only moves data, was inserted.
3. A fused kernel takes the free nodes that lead to it, such as the Transpose before a FusedMatMul.
"""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from onnxtools.analysis.profiling.events import Kernel
from onnxtools.analysis.profiling.inlined_graph import InlinedGraph, NodeUse
from onnxtools.analysis.profiling.results import Kind
from onnxtools.model import Node
from onnxtools.operators.catalog import find_operator
from onnxtools.shapes.results import GraphShapes

_ALWAYS_INSERTED = frozenset({"ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost"})
_INSERTABLE = _ALWAYS_INSERTED.union(
    ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
)
# What the optimizer puts around the name of a node or a tensor that it replaces.
_NODE_AFFIXES = re.compile(r"^fused |^_if_(then|else)_branch_|(/\w*Fusion\w*/?|/duplicated|_quant|_token_\d+)+$")
_TENSOR_AFFIXES = re.compile(r"^InsertedPrecisionFreeCast_|/duplicated(_token_\d+)?$")
_NAMED_AFTER_TENSOR = re.compile(r"(.+?)(_bn|_mul)?_nchwc(?:_token_\d+)?", re.DOTALL)
_AS_CONVOLUTIONS = {"_bn": "BatchNormalization", "_mul": "Mul"}
_LONGEST_NAME = 1000
"""The patterns see no more of a kernel's name."""


@dataclass(slots=True, eq=False)
class Owner:
    """The model's nodes that a kernel stands for."""

    kind: Kind = "unattributed"
    core: NodeUse | None = None
    sites: list[NodeUse] = field(default_factory=list)
    """All that the kernel does the work of, the core among them."""


def find_owners(root: Kernel, graph: GraphShapes) -> dict[Kernel, Owner]:
    owners: dict[Kernel, Owner] = {}
    _own_graph(list(root.children.values()), graph, None, owners)
    return owners


def may_multiply(kernel: Kernel) -> bool:
    operator = find_operator(kernel.node)
    return not kernel.children and (operator is None or operator.macs is not None)


def _own_graph(kernels: Sequence[Kernel], graph: GraphShapes, call: Node | None, owners: dict[Kernel, Owner]) -> None:
    owners |= _Alignment(kernels, graph, call).owners()
    for parent in kernels:
        owner = owners[parent]
        nested = owner.core.shapes.nested if owner.core else None
        branches: dict[str | None, list[Kernel]] = defaultdict(list)
        for child in parent.children.values():
            branches[child.attribute].append(child)
        for attribute, children in branches.items():
            if nested and attribute is None:
                attribute = next(iter(nested.graphs)) if len(nested.graphs) == 1 else nested.taken
            if owner.core and nested and attribute and attribute in nested.graphs:
                in_function = owner.core.owner is not owner.core.node
                _own_graph(children, nested.graphs[attribute], owner.core.owner if in_function else None, owners)
                continue
            for child in children:
                owners |= dict.fromkeys((child, *child.iter_kernels()), owner)


class _Alignment:
    """Pairs the kernels of one graph with the model's nodes."""

    def __init__(self, kernels: Sequence[Kernel], graph: GraphShapes, call: Node | None) -> None:
        self._kernels = kernels
        branching = [kernel.node for kernel in kernels if kernel.node.op_type == "If"]
        self._sites = InlinedGraph(graph, {name for node in branching for name in (node.name, *node.outputs)}, call)
        self._owners = {kernel: Owner() for kernel in kernels}
        self._taken: set[NodeUse] = set()
        self._surviving: dict[str, str] = {}
        """The model's name for each tensor of the runtime that has kept it."""
        for kernel in kernels:
            for name in kernel.node.outputs:
                original = name if name in self._sites.producers else _TENSOR_AFFIXES.sub("", name)
                if original in self._sites.producers:
                    self._surviving[name] = original
        self._borders = set(self._surviving.values())
        relaid = [kernel.node for kernel in kernels if kernel.node.op_type in ("Transpose", "ReorderOutput")]
        self._relaid = {name for node in relaid for name in node.outputs}
        """A kernel may read such a tensor in its other layout, through a DequantizeLinear that it has taken in."""
        self._goals: dict[str, dict[str, None]] = defaultdict(dict)
        self._fusions: dict[str, Owner] = {}
        """The fusion that reads each tensor."""
        self._made = {name: kernel.node for kernel in kernels for name in kernel.node.outputs if name}

    def owners(self) -> dict[Kernel, Owner]:
        for kernel in self._kernels:
            self._take_named(kernel, kernel.node.name)
        for kernel in self._kernels:
            if not self._owners[kernel].core:
                self._take_hinted(kernel)
        for kernel in reversed(self._kernels):
            self._walk_back(kernel)
        for kernel in self._kernels:
            self._take_leftovers(kernel)
        return self._owners

    def _take(self, kernel: Kernel, path: Sequence[NodeUse]) -> None:
        """The path starts with the core."""
        owner = self._owners[kernel]
        if owner.core is None:
            owner.kind, owner.core = "node", path[0]
        owner.sites += [site for site in path if site not in owner.sites]
        self._taken.update(path)

    def _take_named(self, kernel: Kernel, name: str) -> None:
        site = self._sites.named.get(name)
        if site and self._is_free(site) and _is_like(kernel, site):
            self._take(kernel, [site])

    def _take_hinted(self, kernel: Kernel) -> None:
        name = kernel.node.name[:_LONGEST_NAME]
        hint = _NAMED_AFTER_TENSOR.fullmatch(_TENSOR_AFFIXES.sub("", name))
        if hint and (producer := self._sites.producers.get(hint[1])):
            self._take(kernel, self._path_to_core(kernel, [hint[1]]) or [producer])
        elif kernel.node.op_type not in _INSERTABLE:
            self._take_named(kernel, _NODE_AFFIXES.sub("", name))

    def _walk_back(self, kernel: Kernel) -> None:
        node, owner = kernel.node, self._owners[kernel]
        goals: list[str] = []
        for name in node.outputs:
            goals += [self._surviving[name]] if name in self._surviving else self._goals.get(name, ())
        if self._take_expanded(kernel, goals):
            return
        permutes = owner.core is None and self._permutes_a_shape(kernel, goals)
        if not permutes and (path := self._path_to_core(kernel, goals)):
            self._take(kernel, path)
        # Without its tensors, a Cast of the runtime's can't be told from an unnamed one of the model's.
        insertable = _INSERTABLE if node.outputs else _ALWAYS_INSERTED
        if permutes or (owner.core is None and node.op_type in insertable):
            owner.kind = "inserted"
        elif owner.core is None:
            self._take_fusion(kernel, goals)
        self._hand_down(kernel, goals)

    def _permutes_a_shape(self, kernel: Kernel, goals: Sequence[str]) -> bool:
        """Where the runtime moves a Transpose past a Shape, it puts a Gather after it."""
        producers = filter(None, map(self._sites.producers.get, goals))
        return kernel.node.op_type == "Gather" and any(site.node.op_type == "Shape" for site in producers)

    def _take_expanded(self, kernel: Kernel, goals: Sequence[str]) -> bool:
        """An operator that has no kernel, such as Mish, runs as the nodes of its definition, which all belong to it."""
        node = kernel.node
        if self._owners[kernel].core:
            return False
        for site in filter(None, map(self._sites.producers.get, goals)):
            inner = {name for name in (*node.inputs, *node.outputs) if self._is_inner_value(name, site)}
            if inner:
                self._take(kernel, [site])
                for name in node.inputs:
                    self._goals[name] |= dict.fromkeys(goals if name in inner else site.inputs)
                return True
        return False

    def _is_inner_value(self, name: str, site: NodeUse) -> bool:
        """HardSwish's also goes into the blocked layout, where it loses its name."""
        if site.node.op_type == "HardSwish" and name in self._made and self._made[name].op_type == "HardSigmoid":
            return True
        return f"_inlfunc_{site.node.op_type}_" in name

    def _take_fusion(self, kernel: Kernel, goals: Sequence[str]) -> None:
        """Inputs that have kept their names bound it. Otherwise it ends once it needs no more inputs than it has."""
        inputs = [name for name in kernel.node.inputs if name in self._made]
        bounded = all(name in self._surviving for name in inputs)

        def absorbs(site: NodeUse) -> bool:
            return self._can_absorb(kernel, site) and (bounded or not site.multiplies)

        taken: list[NodeUse] = []
        needed: set[str] = set()
        working = 0
        for site, _ in self._iter_upstream(goals, absorbs):
            taken.append(site)
            working += not site.adapter
            needed = needed.union(self._sites.variable(site.inputs)).difference(site.outputs)
            if not bounded and working > 1 and len(needed) <= len(inputs):
                break
        if working:
            self._take(kernel, sorted(taken, key=lambda site: site.adapter))
            self._owners[kernel].kind = "fused" if working > 1 else "node"
        if working > 1:
            self._fusions.update((name, self._owners[kernel]) for name in inputs if name not in self._surviving)
        elif not working and (reader := self._fusions.get(kernel.node.outputs[0] if kernel.node.outputs else "")):
            # The first of two kernels that replace a pattern together.
            self._owners[kernel] = Owner("fused", reader.core, reader.sites.copy())

    def _hand_down(self, kernel: Kernel, goals: Sequence[str]) -> None:
        """Tell the producers of its renamed inputs which of the model's tensors those stand for."""
        owner = self._owners[kernel]
        by_slot = dict(zip(_slots(kernel, owner.core), owner.core.inputs, strict=False)) if owner.core else {}
        known = {*by_slot.values(), *(name for site in owner.sites for name in site.outputs)}
        others = [name for site in owner.sites for name in self._sites.variable(site.inputs) if name not in known]
        for slot, name in enumerate(kernel.node.inputs):
            if slot in by_slot:
                self._goals[name][by_slot[slot]] = None
            elif owner.kind != "unattributed":
                self._goals[name] |= dict.fromkeys(others if owner.core else goals)

    def _take_leftovers(self, kernel: Kernel) -> None:
        owner = self._owners[kernel]
        if owner.core is None or (owner.core.node.op_type == kernel.node.op_type and not owner.core.multiplies):
            return
        inputs = [name for site in owner.sites for name in site.inputs if name not in self._borders]
        # A product that is left before a plain one is a duplicate, which the runtime has dropped.
        plain = owner.core.node.op_type == kernel.node.op_type

        def absorbs(site: NodeUse) -> bool:
            return self._can_absorb(kernel, site) and not (plain and site.multiplies)

        self._take(kernel, [site for site, _ in self._iter_upstream(inputs, absorbs)])

    def _path_to_core(self, kernel: Kernel, goals: Sequence[str]) -> list[NodeUse]:
        """From the kernel's core, or else the nearest node that could be its core, to a goal."""
        owner = self._owners[kernel]
        moves_data = kernel.node.op_type in _INSERTABLE
        if moves_data and any(self._surviving.get(name) in goals for name in kernel.node.inputs):
            return []

        def is_core(site: NodeUse) -> bool:
            return site in owner.sites if owner.core else self._is_free(site) and _is_like(kernel, site)

        def passes(site: NodeUse) -> bool:
            if is_core(site) or site.adapter:
                return True
            return not moves_data and self._can_absorb(kernel, site) and not site.multiplies

        # In a function, the tensor that a kernel is named after tells which of an Add's two convolutions it is.
        hint = _NAMED_AFTER_TENSOR.fullmatch(kernel.node.name[:_LONGEST_NAME])
        paths = []
        readers: dict[NodeUse, NodeUse | None] = {}
        for site, reader in self._iter_upstream(goals, passes, to_core=True):
            readers[site] = reader
            if not is_core(site):
                continue
            path = [site]
            while following := readers[path[-1]]:
                path.append(following)
            if owner.core or not hint or any(step.gives(hint[1]) for step in path):
                return path
            paths.append(path)
            if len(paths) > 2:
                break
        return paths[0] if paths else []

    def _iter_upstream(
        self, tensors: Iterable[str], passes: Callable[[NodeUse], bool], *, to_core: bool = False
    ) -> Iterator[tuple[NodeUse, NodeUse | None]]:
        """The nodes that lead to the tensors, the last first, each with the one that it was reached from."""
        readers: dict[NodeUse, NodeUse | None] = {}
        pending: list[int] = []

        def reach(name: str, reader: NodeUse | None) -> None:
            site = self._sites.producers.get(name)
            if site and site not in readers and passes(site):
                readers[site] = reader
                heapq.heappush(pending, -site.position)

        for name in tensors:
            reach(name, None)
        while pending:
            site = self._sites.all[-heapq.heappop(pending)]
            yield site, readers[site]
            for name in site.inputs:
                if name not in self._borders or (to_core and site.adapter and name in self._relaid):
                    reach(name, site)

    def _is_free(self, site: NodeUse) -> bool:
        """The runtime gives each reader of a DequantizeLinear a copy of its own."""
        return site.adapter or site not in self._taken

    def _can_absorb(self, kernel: Kernel, site: NodeUse) -> bool:
        return self._is_free(site) and not site.constant and (may_multiply(kernel) or not site.multiplies)


def _is_like(kernel: Kernel, site: NodeUse) -> bool:
    """Whether the kernel is the node's operator, or a form of it such as QLinearAdd or SkipLayerNormalization."""
    op_type, operator = kernel.node.op_type, find_operator(kernel.node)
    hint = _NAMED_AFTER_TENSOR.fullmatch(kernel.node.name[:_LONGEST_NAME]) if op_type == "Conv" else None
    if hint and hint[2] and not site.multiplies:
        return site.node.op_type == _AS_CONVOLUTIONS[hint[2]]
    if op_type == site.node.op_type or (op_type, site.node.op_type) == ("Upsample", "Resize"):
        return True
    if operator and operator.macs:
        return site.multiplies
    return site.node.op_type not in _INSERTABLE and op_type.endswith(site.node.op_type)


def _slots(kernel: Kernel, core: NodeUse) -> Sequence[int]:
    """Where the kernel has the inputs of its core, as far as that is known."""
    operator = find_operator(kernel.node)
    if kernel.node.op_type == core.node.op_type:
        return range(len(core.inputs))
    if operator and operator.operands and operator.plain == core.node.op_type:
        return operator.operands
    return ()
