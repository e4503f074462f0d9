"""Which node of one model is which node of the other.

Names give the first pairs. Each pair then spreads to its neighbours, and weaker evidence is used only where that
stops. Every step is a hash join or a bounded search, so the time is linear. A wrong pair makes the report longer but
hides nothing, since every pair is compared in full afterwards.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain

from onnxtools.analysis.comparing.contents import Contents, attribute_key, is_setting
from onnxtools.analysis.comparing.joining import join, pair_ports, side_by_side
from onnxtools.analysis.comparing.operator_forms import commutes, is_adapter, operands, plain_form, same_form
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Scope, Vertex, Wire

_Key = Callable[[Vertex], Hashable]
# What ONNX Runtime's quantizers add to the name of a node.
QUANTIZED_NODE_SUFFIX = re.compile(r"_(quant|Q[248]|Bnb4)$")
_QUANTIZED = re.compile(f"(_MatMul)?{QUANTIZED_NODE_SUFFIX.pattern}")
_SEARCH_DEPTH, _SEARCH_NODES = 4, 12
_MOST_REORDERED = 16


def match(a: GraphIndex, b: GraphIndex, contents: Contents) -> "Matching":
    """Exporters that number their nodes give old names to other nodes, so names that cross wires get a rival."""
    by_name = Matching(a, b, contents, names=True)
    kept, crossed, broken = by_name.agreement()
    # A broken connection is no reason for doubt if a node was added or removed there.
    if not crossed and not (broken and _operators(a) == _operators(b)):
        return by_name
    by_structure = Matching(a, b, contents, names=False)
    wins = by_structure.agreement()[0] + by_structure.equal_tensors() > kept + by_name.equal_tensors()
    return by_structure if wins else by_name


def _operators(index: GraphIndex) -> Counter[str]:
    return Counter(vertex.operator for vertex in index.vertices)


class Matching:
    """The pairs of nodes, graphs and inputs of two models, found with or without the help of their names."""

    def __init__(self, a: GraphIndex, b: GraphIndex, contents: Contents, *, names: bool) -> None:
        self.a, self.b = a, b
        self.partner: dict[Vertex, Vertex] = {}
        """In both directions."""
        self.scopes: dict[Scope, Scope] = {}
        self.ports: dict[Wire, Wire] = {}
        """The inputs of graphs, in both directions."""
        self._most = 2 * min(len(a.vertices), len(b.vertices))
        self._left = a.vertices, b.vertices
        self._contents, self._names = contents, names
        self._pending: deque[tuple[Wire, Wire]] = deque()
        self._stalled: deque[tuple[Wire, Wire]] = deque()
        self._spread_from: set[Wire] = set()
        self._contexts: dict[Vertex, int] = {}

        self._pair_scopes(a.main, b.main)
        for one, other in join(a.roots[1:], b.roots[1:], lambda body: body.key):
            self._pair_scopes(one, other)
        if names:
            self._join_names()
        self._join_all(self._weights_key, unique=True)
        self._spread()
        self._join_all(self._dead_end_key)
        self._bridge_gaps()
        self._join_all(self._context, unique=True)
        self._bridge_gaps()
        if names:
            self._join_all(_name_alone, unique=True)

    @cached_property
    def pairs(self) -> list[tuple[Vertex, Vertex]]:
        """In the order of the first model's nodes."""
        return [(vertex, self.partner[vertex]) for vertex in self.a.vertices if vertex in self.partner]

    def unmatched(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return [vertex for vertex in vertices if vertex not in self.partner]

    def corresponds(self, one: Wire, other: Wire) -> bool:
        """Whether two values come from the same place."""
        if one.producer:
            return one.slot == other.slot and self.partner.get(one.producer, one) is other.producer
        if other.producer:
            return False
        if one in self.ports or other in self.ports:
            return self.ports.get(one) is other
        return one.name == other.name and (one.constant is None) == (other.constant is None)

    def input_pairs(self, a: Vertex, b: Vertex) -> list[tuple[Wire, Wire]]:
        """The inputs of two nodes that play the same part."""
        if a.operator == b.operator:
            return side_by_side(a.inputs, self.inputs_like(a, b))
        return side_by_side(operands(a), operands(b))

    def inputs_like(self, a: Vertex, b: Vertex) -> Sequence[Wire | None]:
        """The inputs of `b`. Where their order means nothing, they come in that of their counterparts in `a`."""
        if self._names and a.node.inputs == b.node.inputs:
            return b.inputs
        count = len(a.inputs)
        if not commutes(a) or not commutes(b) or count != len(b.inputs) or count > _MOST_REORDERED:
            return b.inputs
        if None in a.inputs or None in b.inputs:
            return b.inputs
        likeness = {
            (slot, place): (self._likeness(one, other), slot == place)
            for slot, one in enumerate(filter(None, a.inputs))
            for place, other in enumerate(filter(None, b.inputs))
        }
        places: dict[int, int] = {}
        for slot, place in sorted(likeness, key=likeness.__getitem__, reverse=True):
            if slot not in places and place not in places.values():
                places[slot] = place
        return [b.inputs[places[slot]] for slot in range(count)]

    def _likeness(self, one: Wire, other: Wire) -> int:
        """How sure it is that two operands are the same, from 0 to 4."""
        if one.constant and other.constant:
            sample = self._contents.sample(one.constant)
            if sample is not None and sample == self._contents.sample(other.constant):
                return 4
            return 3 if one.name == other.name else 1
        if self.corresponds(one, other):
            return 4
        producers = self._unmatched_producers(one, other)
        if not producers or not same_form(*producers):
            return 0
        a, b = producers
        return 2 if self._context(a) == self._context(b) else 1

    def _unmatched_producers(self, one: Wire, other: Wire) -> tuple[Vertex, Vertex] | None:
        a, b = one.producer, other.producer
        if a and b and a not in self.partner and b not in self.partner:
            return a, b
        return None

    def output_pairs(self, one: Scope, other: Scope) -> list[tuple[Wire, Wire]]:
        return self._port_pairs(one, one.outputs, other.outputs)

    def _port_pairs(self, scope: Scope, one: list[Wire], other: list[Wire]) -> list[tuple[Wire, Wire]]:
        """Callers feed the main graph by name, and any other graph by position."""
        return pair_ports(one, other) if scope is self.a.main else side_by_side(one, other)

    def agreement(self) -> tuple[int, int, int]:
        """How many operators and connections the pairs keep, contradict, and lose in another way.

        An operator that was replaced where it stands contradicts nothing.
        """
        kept = crossed = broken = 0
        wires = [pair for scopes in self.scopes.items() for pair in self.output_pairs(*scopes)]
        for a, b in self.pairs:
            if same_form(a, b):
                kept += 1
            elif not self._in_same_place(a, b):
                crossed += 1
            wires += self.input_pairs(a, b)
        for one, other in wires:
            if one.constant and other.constant and not one.producer:
                continue
            if self.corresponds(one, other):
                kept += 1
            elif one.producer in self.partner and other.producer in self.partner:
                crossed += 1
            else:
                broken += 1
        return kept, crossed, broken

    def equal_tensors(self) -> int:
        """How many stored inputs of the pairs look the same. Those that are not read go by name."""

        def identity(wire: Wire) -> Hashable:
            return (wire.constant and self._contents.sample(wire.constant)) or wire.name

        wires = (pair for a, b in self.pairs for pair in self.input_pairs(a, b))
        return sum(identity(one) == identity(other) for one, other in wires if one.constant and other.constant)

    def _pair(self, a: Vertex, b: Vertex) -> None:
        self.partner[a], self.partner[b] = b, a
        self._follow(a, b)

    def _follow(self, a: Vertex, b: Vertex) -> None:
        """Note the values and the subgraphs to which a pair may spread."""
        self._pending += self.input_pairs(a, b)
        self._pending += side_by_side(a.outputs, b.outputs)
        if a.subgraphs:
            for one, other in join(a.subgraphs, b.subgraphs, lambda scope: scope.key):
                self._pair_scopes(one, other)

    def _pair_scopes(self, one: Scope, other: Scope) -> None:
        self.scopes[one] = other
        self._pending += self.output_pairs(one, other)
        for a, b in self._port_pairs(one, one.inputs, other.inputs):
            self.ports[a], self.ports[b] = b, a
            self._pending.append((a, b))

    def _join(
        self, one: Iterable[Vertex], other: Iterable[Vertex], key: _Key, *, unique: bool = False
    ) -> list[tuple[Vertex, Vertex]]:
        """The pairs that a key suggests among the unmatched nodes."""
        left = self.unmatched(one)
        right = self.unmatched(other) if left else []
        return list(join(left, right, key, unique=unique)) if right else []

    def _join_all(self, key: _Key, *, unique: bool = False) -> None:
        for a, b in self._join(*self._leftovers(), key, unique=unique):
            self._pair(a, b)

    def _leftovers(self) -> tuple[list[Vertex], list[Vertex]]:
        self._left = self.unmatched(self._left[0]), self.unmatched(self._left[1])
        return self._left

    def _join_names(self) -> None:
        named: list[tuple[Vertex, Vertex]] = []
        for key, unique in ((_all_names, False), (_plain_name, True), (_output_names, False)):
            pairs = self._join(*self._leftovers(), key, unique=unique)
            for a, b in pairs:
                self.partner[a], self.partner[b] = b, a
            named += pairs
        # Names often pair nearly all nodes, and then few pairs have anywhere to spread.
        border = _neighbours(chain(*self._leftovers()))
        for a, b in named:
            if a in border or b in border or a.subgraphs:
                self._follow(a, b)

    def _spread(self) -> None:
        """Pair the producers of paired values, and those of their users that can be told apart."""
        while self._pending and len(self.partner) < self._most:
            one, other = self._pending.popleft()
            if not self._pair_producers(one, other):
                self._pair_producers(self._before_adapters(one), self._before_adapters(other))
            # A value with many users is expanded once, however many values it is paired with.
            if one.constant or other.constant or one in self._spread_from or other in self._spread_from:
                continue
            self._spread_from.update((one, other))
            self._stalled.append((one, other))
            # Users that look alike are left to the walk back from the outputs, which has input slots to go by.
            for a, b in self._join(one.readers, other.readers, _form_in_scope, unique=True):
                self._pair(a, b)

    def _pair_producers(self, one: Wire, other: Wire) -> bool:
        producers = self._unmatched_producers(one, other)
        if not producers or not same_form(*producers):
            return False
        self._pair(*producers)
        return True

    def _before_adapters(self, wire: Wire) -> Wire:
        for _ in range(_SEARCH_DEPTH):
            if not wire.producer or wire.producer in self.partner or not is_adapter(wire.producer):
                break
            wire = wire.producer.input(0) or wire
        return wire

    def _bridge_gaps(self) -> None:
        """Step over nodes that were added, removed or replaced."""
        self._spread()
        # Upstream comes first: a value has one producer, but may have many users that look alike.
        later: deque[tuple[Wire, Wire]] = deque()
        while (self._stalled or later) and len(self.partner) < self._most:
            if self._stalled:
                wires = self._stalled.popleft()
                later.append(wires)
                found = self._nearest(*wires, _upstream) or self._replaced(*wires)
            else:
                wires = later.popleft()
                found = self._replaced(*wires) or self._nearest(*wires, _downstream)
            if found:
                self._pair(*found)
                self._spread()

    def _nearest(self, one: Wire, other: Wire, step: "_Step") -> tuple[Vertex, Vertex] | None:
        left = self._reach(one, step)
        right = self._reach(other, step) if left else {}

        def distance(pair: tuple[Vertex, Vertex]) -> tuple[int, int, bool]:
            a, b = pair
            # Quantizers surround a layer with common operators, which must not win over the layer itself.
            layer = 2 * (plain_form(a) in ("MatMul", "Conv"))
            return left[a] + right[b] - layer, abs(left[a] - right[b]), self._context(a) != self._context(b)

        alike = ((a, b) for a in left for b in right if same_form(a, b) and a.operator != "Constant")
        best = sorted(alike, key=distance)[:2]
        tied = step is _downstream and len(best) == 2 and distance(best[0]) == distance(best[1])
        return best[0] if best and not tied else None

    def _reach(self, start: Wire, step: "_Step") -> dict[Vertex, int]:
        """The unmatched nodes near a value, with their distances."""
        found: dict[Vertex, int] = {}
        queue = deque([(start, 0)])
        while queue and len(found) < _SEARCH_NODES:
            wire, depth = queue.popleft()
            for vertex, beyond in step(wire):
                if vertex not in self.partner and vertex not in found:
                    found[vertex] = depth
                    if depth < _SEARCH_DEPTH:
                        queue += [(each, depth + 1) for each in beyond[:_SEARCH_NODES] if each]
        return found

    def _replaced(self, one: Wire, other: Wire) -> tuple[Vertex, Vertex] | None:
        """Two different operators in the same place."""
        producers = self._unmatched_producers(one, other)
        return producers if producers and self._in_same_place(*producers) else None

    def _in_same_place(self, a: Vertex, b: Vertex) -> bool:
        left, right = _computed_operands(a), _computed_operands(b)
        return bool(left) and len(left) == len(right) and all(map(self.corresponds, left, right))

    def _weights_key(self, vertex: Vertex) -> Hashable:
        tensors = [wire.constant for wire in vertex.inputs if wire and wire.constant and not is_setting(wire.constant)]
        samples = tuple(map(self._contents.sample, tensors))
        return (plain_form(vertex), samples) if samples and None not in samples else None

    def _dead_end_key(self, vertex: Vertex) -> Hashable:
        """The walk back from the outputs never comes to a node whose results are unused."""
        if any(wire and wire.uses for wire in vertex.outputs):
            return None
        places = tuple(wire and self._place(wire) for wire in vertex.inputs)
        return self._context(vertex), places, vertex.scope.key

    def _place(self, wire: Wire) -> Hashable:
        """The same for two values whose producers are a pair, or that are paired inputs. None for any other."""
        twin = self.partner.get(wire.producer) if wire.producer else self.ports.get(wire)
        return twin and frozenset((wire.producer or wire, twin))

    def _context(self, vertex: Vertex) -> int:
        """A hash of a node's operator, attributes and tensors, and of the operators around it."""
        if vertex not in self._contexts:
            wires = [wire for wire in (*vertex.inputs, *vertex.outputs) if wire]
            tensors = [(wire.constant.shape, self._contents.sample(wire.constant)) for wire in wires if wire.constant]
            before = [wire.producer and wire.producer.operator for wire in wires if not wire.constant]
            after = [user.operator for wire in vertex.outputs if wire for user, _ in wire.uses]
            attributes = frozenset(map(attribute_key, vertex.node.attributes.values()))
            self._contexts[vertex] = hash((vertex.operator, attributes, *tensors, *before, frozenset(after)))
        return self._contexts[vertex]


def _all_names(vertex: Vertex) -> Hashable:
    return vertex.scope.path, vertex.node.name, vertex.operator, vertex.node.outputs


def _plain_name(vertex: Vertex) -> Hashable:
    if not vertex.node.name:
        return None
    return vertex.scope.path, _QUANTIZED.sub("", vertex.node.name), plain_form(vertex)


def _output_names(vertex: Vertex) -> Hashable:
    return vertex.scope.path, vertex.node.outputs, plain_form(vertex)


def _name_alone(vertex: Vertex) -> Hashable:
    return (vertex.scope.path, vertex.node.name) if vertex.node.name else None


def _form_in_scope(vertex: Vertex) -> Hashable:
    return plain_form(vertex), vertex.scope.key


def _computed_operands(vertex: Vertex) -> list[Wire]:
    return [wire for wire in operands(vertex)[:_SEARCH_NODES] if wire and not wire.constant]


def _neighbours(vertices: Iterable[Vertex]) -> set[Vertex]:
    """The nodes that produce or read any value that these produce or read."""
    found: set[Vertex] = set()
    for wire in {wire for vertex in vertices for wire in (*vertex.inputs, *vertex.outputs) if wire}:
        found.update(wire.readers)
        if wire.producer:
            found.add(wire.producer)
    return found


_Step = Callable[[Wire], Iterable[tuple[Vertex, Sequence[Wire | None]]]]


def _upstream(wire: Wire) -> Iterable[tuple[Vertex, Sequence[Wire | None]]]:
    return [(wire.producer, wire.producer.inputs)] if wire.producer else []


def _downstream(wire: Wire) -> Iterable[tuple[Vertex, Sequence[Wire | None]]]:
    return ((user, user.outputs) for user, _ in wire.uses[:_SEARCH_NODES])
