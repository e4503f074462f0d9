"""Which value of one model is which value of the other, and the nodes that lead from one pair to the next.

Matched nodes don't always give the same value: a quantized product is scaled by nodes after it, and a Conv may have
taken in a Relu. So the evidence is used strongest first: being an output, having the same name, being read in the same
place, and only then being written by the same node. Each must agree with the matching of the nodes upstream.

A *layer* is a pair of values with the nodes, on each side, that compute it from earlier pairs.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from onnxtools.analysis.comparing.contents import is_setting
from onnxtools.analysis.comparing.joining import side_by_side
from onnxtools.analysis.comparing.layers.value_forms import Form, Tap, Values
from onnxtools.analysis.comparing.matching import Matching
from onnxtools.analysis.comparing.operator_forms import holds_sums, same_form
from onnxtools.graph.links import Vertex, Wire, iter_nested

# What ONNX Runtime's quantizers add to the name of a value.
_QUANTIZED = re.compile(r"_quantized$")
_MOST_ANCESTORS = 32
_CLAMPS = ("Relu", "Clip")

Pair = tuple[Form, Form]


@dataclass(eq=False)
class Region:
    """One side of a layer."""

    form: Form
    vertices: list[Vertex] = field(default_factory=list)
    """In order, with those that prepare its weights and with the adapters of its value."""
    sources: dict[Tap, "Layer"] = field(default_factory=dict)
    """What it reads of earlier layers."""

    def iter_constants(self) -> Iterator[Wire]:
        return (wire for vertex in iter_nested(self.vertices) for wire in vertex.needs if wire.constant)


@dataclass(eq=False)
class Layer:
    """A value that both models have, with the nodes that compute it on each side."""

    a: Region
    b: Region
    node: Vertex
    """The node of A that stands for it."""
    readers: list["Layer"] = field(default_factory=list)

    @property
    def sources(self) -> list["Layer"]:
        return list(dict.fromkeys([*self.a.sources.values(), *self.b.sources.values()]))


def pair_values(matching: Matching, a: Values, b: Values) -> list[Pair]:
    """In A's order."""
    pairs: dict[Form, Form] = {}
    taken: set[Form] = set()
    for one, other, is_sure in _iter_candidates(matching, a, b):
        left, right = a.forms.get(one), b.forms.get(other)
        if not left or not right or right in taken:
            continue
        if right.coarsest.grid:
            left = _after_lost_clamp(left, a, matching)
        if left not in pairs and _fit(left, right, a, b) and (is_sure or _are_related(left, right, matching)):
            pairs[left] = right
            taken.add(right)
    return sorted(pairs.items(), key=lambda pair: (a.rank[pair[0].producer], pair[0].root.slot))


def _iter_candidates(matching: Matching, a: Values, b: Values) -> Iterator[tuple[Wire, Wire, bool]]:
    for one, other in matching.output_pairs(a.scope, b.scope):
        yield one, other, True
    by_stem = {_QUANTIZED.sub("", wire.name): wire for wire in b.forms}
    for wire in a.forms:
        if namesake := b.scope.by_name.get(wire.name) or by_stem.get(wire.name):
            yield wire, namesake, False
    nodes = [(one, matching.partner[one]) for one in a.order if one in matching.partner]
    for first, second in nodes:
        if same_form(first, second):
            yield from ((one, other, False) for one, other in matching.input_pairs(first, second))
    for first, second in nodes:
        if first.operator == second.operator and same_form(first, second):
            yield from ((one, other, False) for one, other in side_by_side(first.outputs, second.outputs))


def _after_lost_clamp(form: Form, values: Values, matching: Matching) -> Form:
    """A quantizer drops a Relu or a Clip, since the range of the value before it does the same, and keeps that name."""
    readers = form.root.readers
    if len(readers) != 1 or form.root.returned_by:
        return form
    (reader,) = readers
    result = reader.output()
    if reader.operator not in _CLAMPS or reader in matching.partner or not result:
        return form
    return values.forms.get(result, form)


def _fit(one: Form, other: Form, a: Values, b: Values) -> bool:
    """Whether the two are of one kind and, as far as is known, of one shape."""
    left, right = a.fact(one.root).shape, b.fact(other.root).shape
    if one.is_real != other.is_real or holds_sums(one.root) != holds_sums(other.root):
        return False
    if left is None or right is None:
        return True
    if len(left) != len(right):
        return False
    return all(x == y for x, y in zip(left, right, strict=True) if isinstance(x, int) and isinstance(y, int))


def _are_related(one: Form, other: Form, matching: Matching) -> bool:
    left, right = _matched_ancestors(one, matching), _matched_ancestors(other, matching)
    return not (left or right) or any(matching.partner[vertex] in right for vertex in left)


def _matched_ancestors(form: Form, matching: Matching) -> set[Vertex]:
    """The nearest matched nodes upstream, starting with the producer."""
    found = set()
    pending = [form.producer]
    for vertex in pending:
        if vertex in matching.partner:
            found.add(vertex)
        elif len(pending) < _MOST_ANCESTORS:
            producers = (wire.producer for wire in vertex.needs if not wire.constant)
            pending += [producer for producer in producers if producer and producer not in pending]
    return found


def build_layers(pairs: Collection[Pair], matching: Matching, a: Values, b: Values) -> list[Layer]:
    """A pair is left out if B needs its value earlier than A has it."""
    layers: list[Layer] = []
    earlier: dict[Wire, tuple[Tap, Layer]] = {}
    computed: set[Wire | None] = set()
    for one, other in pairs:
        if other.root in computed:
            continue
        left, right = _region(one, a, earlier), _region(other, b, earlier)
        computed.update(wire for vertex in right.vertices for wire in vertex.needs)
        layer = Layer(left, right, _chief(left, a, matching))
        for source in layer.sources:
            source.readers.append(layer)
        earlier.update((tap.wire, (tap, layer)) for tap in (*one.taps, *other.taps))
        layers.append(layer)
    return layers


def _region(form: Form, values: Values, earlier: Mapping[Wire, tuple[Tap, Layer]]) -> Region:
    region = Region(form)
    found = {form.producer, *form.adapters}
    pending = list(found)
    while pending:
        for wire in pending.pop().needs:
            if wire in earlier:
                tap, layer = earlier[wire]
                region.sources[tap] = layer
            elif wire.producer and wire.producer not in found:
                found.add(wire.producer)
                pending.append(wire.producer)
    region.vertices = sorted(found, key=values.rank.__getitem__)
    region.sources = dict(sorted(region.sources.items(), key=lambda source: source[0].wire.name))
    return region


def _chief(region: Region, values: Values, matching: Matching) -> Vertex:
    """Of several nodes, the last matched one that has weights, or else the last."""
    for vertex in reversed(region.vertices):
        if vertex in matching.partner and vertex not in region.form.adapters and vertex.output() in values.varying:
            constants = (wire.constant for wire in vertex.inputs if wire and wire.constant)
            if not all(map(is_setting, constants)):
                return vertex
    return region.form.producer
