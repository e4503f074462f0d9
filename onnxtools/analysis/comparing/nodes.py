"""What differs between matched nodes."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest

from onnxtools.analysis.comparing.contents import Contents, is_setting
from onnxtools.analysis.comparing.learned import find_size_constants
from onnxtools.analysis.comparing.matching import Matching
from onnxtools.analysis.comparing.results import Change, NodeChange, NodeComparison, NodeRef, Rename, Setting
from onnxtools.errors import WeightsError
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.model import Attribute, Model, Tensor

_LONGEST_DETOUR = 4


class NodeComparer:
    def __init__(self, models: tuple[Model, Model], matching: Matching, contents: Contents) -> None:
        self._matching, self._contents = matching, contents
        self._opsets = models[0].opsets, models[1].opsets
        self._size_constants = find_size_constants(matching.a)

    def compare(self) -> NodeComparison:
        matching = self._matching
        changed = []
        for a, b in matching.pairs:
            if changes := tuple(self._changes(a, b)):
                changed.append(NodeChange(_ref(a), _ref(b), changes))
        replaced = Counter((each.a.operator, each.b.operator) for each in changed if each.a.operator != each.b.operator)
        return NodeComparison(
            unchanged=len(matching.pairs) - len(changed),
            changed=tuple(changed),
            added=tuple(map(_ref, matching.unmatched(matching.b.vertices))),
            removed=tuple(map(_ref, matching.unmatched(matching.a.vertices))),
            replaced=dict(replaced.most_common()),
        )

    def iter_renames(self) -> Iterator[Rename]:
        """Those of nodes, of their outputs and of subgraphs' inputs. A node that became another has no old name."""
        matching = self._matching
        for a, b in matching.pairs:
            if a.operator == b.operator:
                if a.node.name != b.node.name:
                    yield Rename("node", a.node.name, b.node.name)
                if a.node.outputs != b.node.outputs:
                    yield from self._output_renames(a, b)
        for scope in matching.scopes:
            for wire in scope.inputs:
                if wire in matching.ports and wire.name != matching.ports[wire].name:
                    yield Rename("value", wire.name, matching.ports[wire].name)

    def _output_renames(self, a: Vertex, b: Vertex) -> Iterator[Rename]:
        for old, new in zip(a.node.outputs, b.node.outputs, strict=False):
            if not old or not new or old == new:
                continue
            if not self._is_handed_on(old, b.scope) and not self._is_handed_on(new, a.scope):
                yield Rename("value", old, new)

    def boundary_changes(self, one: Scope, other: Scope) -> Iterator[Change]:
        """Where a graph's outputs come from and, if it is not the main graph, how many inputs and outputs it has."""
        prefix = f"{one.key} " if one.key else ""
        if one is not self._matching.a.main:
            for role, left, right in (("inputs", one.inputs, other.inputs), ("outputs", one.outputs, other.outputs)):
                if len(left) != len(right):
                    yield Change(f"{prefix}{role}", len(left), len(right))
        for a, b in self._matching.output_pairs(one, other):
            if difference := self._wire_difference(a, b):
                if isinstance(difference[0], str):
                    difference = _source(a), _source(b)
                yield Change(f"source of {prefix}output {a.name}", *difference)

    def _changes(self, a: Vertex, b: Vertex) -> Iterator[Change]:
        if self._matching.scopes.get(a.scope) is not b.scope:
            yield Change("graph", a.scope.path or "main", b.scope.path or "main")
        if a.operator != b.operator:
            yield Change("operator", a.operator, b.operator)
            return
        if a.node.overload != b.node.overload:
            yield Change("overload", a.node.overload, b.node.overload)
        if a.node.attributes or b.node.attributes:
            yield from self._attribute_changes(a, b)
        for slot, (one, other) in enumerate(zip_longest(a.inputs, self._matching.inputs_like(a, b))):
            if difference := self._wire_difference(one, other):
                yield Change(f"input {slot}", *difference)
        if a.node.outputs != b.node.outputs:
            for slot, (one, other) in enumerate(zip_longest(a.outputs, b.outputs)):
                if (one is None) != (other is None):
                    yield Change(f"output {slot}", _name(one), _name(other))
        for scope in a.subgraphs:
            if scope in self._matching.scopes:
                yield from self.boundary_changes(scope, self._matching.scopes[scope])

    def _attribute_changes(self, a: Vertex, b: Vertex) -> Iterator[Change]:
        first, second = a.output(), b.output()
        if first and first.constant and second and second.constant:
            # Two Constants. A large value is compared with the weights.
            if self._structure_differs(first.constant, second.constant):
                yield Change("attribute value", first.constant, second.constant)
            return
        for name in {**a.node.attributes, **b.node.attributes}:
            one, other = a.node.attributes.get(name), b.node.attributes.get(name)
            if name == "allowzero" and _has_no_zero_target(a) and _has_no_zero_target(b):
                continue
            # ONNX Runtime and some exporters write out the defaults that others leave implicit.
            old = one or _default(a.node.domain, a.node.op_type, self._opsets[0].get(a.node.domain, 1), name)
            new = other or _default(b.node.domain, b.node.op_type, self._opsets[1].get(b.node.domain, 1), name)
            if not (old and new and self._contents.same_attribute(old, new)):
                yield Change(f"attribute {name}", old, new)

    def _wire_difference(self, one: Wire | None, other: Wire | None) -> tuple[Setting, Setting] | None:
        """What to show for each side, if two inputs differ."""
        if one is None or other is None:
            return None if one is other else (_name(one), _name(other))
        if one.constant and other.constant:
            reported_by_constant = one.producer and self._matching.corresponds(one, other)
            if not reported_by_constant and self._structure_differs(one.constant, other.constant):
                return one.constant, other.constant
            return None
        if self._matching.corresponds(one, other) or self._is_detour(one, other):
            return None
        if one.name != other.name:
            return one.name, other.name
        # If the name stays and its producer was added or removed, that says it all.
        if self._matching.unmatched(filter(None, (one.producer, other.producer))):
            return None
        return f"{one.name} from {_source(one)}", f"{other.name} from {_source(other)}"

    def _structure_differs(self, one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape:
            return True
        sets_a_size = one in self._size_constants
        if not (sets_a_size or is_setting(one) or is_setting(other)):
            return False
        return not self._contents.same_tensor(one, other, always=True)

    def _is_detour(self, one: Wire, other: Wire) -> bool:
        """Whether the same value still arrives, through nodes that are reported as added or removed."""
        a, b = self._before_detour(one), self._before_detour(other)
        return bool(a.constant and b.constant) or self._matching.corresponds(a, b)

    def _before_detour(self, wire: Wire) -> Wire:
        for _ in range(_LONGEST_DETOUR):
            if wire.producer and wire.producer not in self._matching.partner:
                wire = wire.producer.input(0) or wire
        return wire

    def _is_handed_on(self, name: str, scope: Scope) -> bool:
        """Whether a name that a node lost went to a node that was put after it."""
        producer = scope.by_name[name].producer if name in scope.by_name else None
        return producer is not None and producer not in self._matching.partner


def _has_no_zero_target(vertex: Vertex) -> bool:
    """A computed target may hold a zero, as the length of an empty cache is."""
    target = vertex.input(1) if vertex.operator == "Reshape" else None
    if not target or not target.constant or not is_setting(target.constant) or target.constant.dtype.name != "int64":
        return False
    try:
        return 0 not in memoryview(b"".join(target.constant.iter_bytes())).cast("q")
    except WeightsError:
        return False


def _ref(vertex: Vertex) -> NodeRef:
    return NodeRef(vertex.label, vertex.operator, vertex.scope.path)


def _name(wire: Wire | None) -> str | None:
    return wire.name if wire else None


def _source(wire: Wire) -> str:
    if wire.producer:
        return f"{wire.producer.operator} {wire.producer.label}" + (f" output {wire.slot}" if wire.slot else "")
    return f"{'initializer' if wire.constant else 'input'} {wire.name}"


@cache
def _default(domain: str, op_type: str, opset: int, name: str) -> Attribute | None:
    import onnx

    try:
        declared = onnx.defs.get_schema(op_type, opset, domain).attributes.get(name)
    except (onnx.defs.SchemaError, TypeError):
        return None
    if declared is None or not declared.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(declared.default_value)
    kind = onnx.AttributeProto.AttributeType.Name(declared.default_value.type).lower()
    return Attribute(name, kind, tuple(value) if isinstance(value, list) else value)
