"""What kind of values an input takes, told from how the graph uses it. Its name is only a hint.

An input is followed through the operators that pass its elements on, to those that read a meaning into them: a Gather
shows ids and their range, a Cast to bool shows a mask, a comparison with a range shows lengths.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.inputs.batch_axes import RECURRENT
from onnxtools.model import Model, Value
from onnxtools.operators.catalog import has_trait, moves_data
from onnxtools.operators.facts import Extent, Shape
from onnxtools.operators.registry import Trait

Kind = Literal["any", "index", "position", "mask", "length", "positive", "rate"]
ShapeOf = Callable[[Wire], Shape]

_LONGEST_TRACE = 400
_BOOL = 9
_MASKED_OUT = -1e4
_NEEDS_POSITIVE = {"Div": 1, "Reciprocal": 0, "Sqrt": 0, "Log": 0}
_MASK_SLOT = {"Attention": 3, "MultiHeadAttention": 4, "EmbedLayerNormalization": 7, "QAttention": 5}
# For operators that look ids up: by the slot of the ids, the slot of the table.
_TABLE_SLOT = {
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "com.microsoft.RotaryEmbedding": {1: 2},
    "RotaryEmbedding": {3: 1},
}
_NAME_HINTS: dict[Kind, str] = {
    "rate": r"^sr$|sampl\w*rate",
    "mask": r"mask",
    "length": r"len(gth)?s?($|_)",
    "position": r"position|(^|_)pos($|_)",
}


@dataclass(slots=True)
class Role:
    """What an input's values mean to the graph."""

    kind: Kind = "any"
    ranges: list[tuple[int, Extent]] = field(default_factory=list)
    """For each table or sequence that limits it: what is added to it first, and the length."""
    marks: list[int] = field(default_factory=list)
    """The numbers that it is compared with, such as a padding id."""
    ignores: bool = False
    """For a mask: whether 1 means "leave out"."""


@dataclass(frozen=True, slots=True)
class _Path:
    """A value that holds the input's elements."""

    wire: Wire
    offset: int = 0
    inverted: bool = False
    boolean: bool = False


def find_role(model: Model, value: Value, shape_of: ShapeOf) -> Role:
    dtype = value.type.dtype if value.type else None
    wire = graph_index(model).main.find(value.name)
    name = value.name.lower()
    hint = _hinted_kind(name)
    reader = _RoleFinder(model, shape_of, Role(ignores=bool(re.search("pad|ignore", name))))
    if wire and dtype:
        reader.follow(_Path(wire, boolean=dtype.kind == "bool"))
    role, uses = reader.role, reader.uses
    rank = len(value.type.shape or ()) if value.type else 0
    if dtype is None or dtype.kind == "float":
        if "gate" in uses or (hint == "mask" and rank == 2):
            role.kind = "mask"
        elif "positive" in uses:
            role.kind = "positive"
    elif "index" in uses:
        role.kind = hint if hint in ("position", "length") else "index"
    elif "length" in uses and rank < 3 and hint not in ("mask", "position"):
        role.kind = "length"
    elif hint != "any":
        role.kind = "any" if dtype.kind == "bool" and hint != "mask" else hint
    elif uses & {"gate", "complement"} or (dtype.kind == "bool" and "weight" in uses):
        role.kind = "mask" if set(role.marks) <= {0, 1} else "any"
    elif re.search("type_id|segment", name):
        role.kind, role.ranges = "index", [(0, 2)]
    return role


def _hinted_kind(name: str) -> Kind:
    for kind, pattern in _NAME_HINTS.items():
        if re.search(pattern, name):
            return kind
    return "any"


class _RoleFinder:
    """Follows one input through the graph, and notes each use that gives its values a meaning."""

    def __init__(self, model: Model, shape_of: ShapeOf, role: Role) -> None:
        self._index, self._shape_of = graph_index(model), shape_of
        self.role = role
        self.uses: set[str] = set()

    def follow(self, start: _Path) -> None:
        paths, seen = [start], {start.wire}
        for path in paths:
            for vertex, slot in path.wire.uses:
                self._read(path, vertex, slot)
                for later in self._iter_next(path, vertex, slot):
                    if later.wire not in seen and len(paths) < _LONGEST_TRACE:
                        seen.add(later.wire)
                        paths.append(later)

    def _iter_next(self, path: _Path, vertex: Vertex, slot: int) -> Iterator[_Path]:
        operator = vertex.operator
        offset, inverted, boolean = path.offset, path.inverted, path.boolean
        other = _scalar(vertex.input(1 - slot)) if slot < 2 else None
        outputs = vertex.outputs[:1] if operator == "TopK" else vertex.outputs
        if function := self._index.callee(vertex.node):
            outputs = tuple(self._index.scopes[function.body].inputs[slot : slot + 1])
        elif operator == "Not" or (operator == "Sub" and slot == 1 and other == 1):
            inverted = not inverted
        elif operator == "Equal" and other in (0, 1) and not offset:
            inverted, boolean = inverted != (other == 0), True
        elif operator in ("Add", "Sub") and isinstance(other, int) and (operator, slot) != ("Sub", 1):
            offset += other if operator == "Add" else -other
        elif not moves_data(vertex.node, slot) and operator not in ("And", "Or") and (operator, slot) != ("TopK", 0):
            return
        if operator == "Cast":
            boolean = boolean or vertex.node.get("to") == _BOOL
        yield from (_Path(output, offset, inverted, boolean) for output in outputs if output)

    def _read(self, path: _Path, vertex: Vertex, slot: int) -> None:
        operator, op_type = vertex.operator, vertex.node.op_type
        other = vertex.input(1 - slot) if slot < 2 else None
        if path.boolean:
            self._read_boolean(path, vertex, slot)
        elif (length := self._table_length(vertex, slot)) is not False:
            self._limit("index", path.offset, length)
        elif operator in RECURRENT and slot == 4:
            self._limit("length", path.offset - 1, self._extent(vertex.input(0), vertex.node.get("layout", 0)))
        elif operator == "ReverseSequence" and slot == 1:
            self._limit("length", path.offset - 1, self._extent(vertex.input(0), vertex.node.get("time_axis", 0)))
        elif _is_ordering(vertex) and other and _scalar(other) is None and _is_range(other):
            lengths = [extent for extent in self._shape(other) if extent != 1]
            self._limit("length", -1, lengths[0] if len(lengths) == 1 else None)
        elif operator == "Equal" and isinstance(mark := _scalar(other), int):
            if mark - path.offset not in self.role.marks:
                self.role.marks.append(mark - path.offset)
        elif operator == "Cast" and vertex.node.get("to") == _BOOL:
            self.uses.add("gate")
        elif vertex.node.domain and _MASK_SLOT.get(op_type) == slot:
            # ONNX's own Attention adds a mask that is not boolean to its scores.
            self.uses.add("gate")
        elif operator == "Sub" and slot == 1 and _scalar(other) == 1:
            self.uses.add("complement")
        elif _NEEDS_POSITIVE.get(operator) == slot:
            self.uses.add("positive")

    def _read_boolean(self, path: _Path, vertex: Vertex, slot: int) -> None:
        if vertex.operator == "Where" and slot == 0:
            for branch in (1, 2):
                fill = _scalar(vertex.input(branch))
                if fill is not None and fill <= _MASKED_OUT:
                    self.uses.add("gate")
                    self.role.ignores = (branch == 1) != path.inverted
        elif _MASK_SLOT.get(vertex.node.op_type) == slot:
            self.uses.add("gate")
            self.role.ignores = path.inverted
        elif vertex.operator == "Mul":
            self.uses.add("weight")

    def _limit(self, use: str, offset: int, length: Extent) -> None:
        self.uses.add(use)
        if length is not None:
            self.role.ranges.append((offset, length))

    def _table_length(self, vertex: Vertex, slot: int) -> Extent | Literal[False]:
        """The length of the axis that this input of the node indexes. False if it indexes none."""
        op_type = vertex.node.op_type
        tables = _TABLE_SLOT.get(vertex.operator) or _TABLE_SLOT.get(op_type, {})
        if slot in tables:
            return self._extent(vertex.input(tables[slot]), 0)
        if slot == 1 and op_type in ("Gather", "GatherElements", "ScatterElements", "GatherBlockQuantized"):
            return self._extent(vertex.input(0), vertex.node.get("axis", vertex.node.get("gather_axis", 0)))
        if slot == 0 and op_type == "OneHot":
            depth = _scalar(vertex.input(1))
            return int(depth) if depth and 0 < depth < 1 << 31 else None
        return False

    def _shape(self, wire: Wire | None) -> Shape:
        if wire is None:
            return ()
        return wire.constant.shape if wire.constant else self._shape_of(wire)

    def _extent(self, wire: Wire | None, axis: object) -> Extent:
        shape = self._shape(wire)
        return shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None


def _scalar(wire: Wire | None) -> int | float | None:
    """A stored number, also through a Cast."""
    if wire and wire.producer and wire.producer.operator in ("Cast", "CastLike"):
        wire = wire.producer.input(0)
    tensor = wire.constant if wire else None
    if tensor is None or tensor.size != 1 or tensor.dtype.kind not in ("int", "uint", "float"):
        return None
    try:
        number = tensor.numpy().reshape(())
    except OnnxToolsError:
        return None
    return float(number) if tensor.dtype.kind == "float" else int(number)


def _is_ordering(vertex: Vertex) -> bool:
    return has_trait(vertex.node, Trait.COMPARES) and vertex.operator != "Equal"


def _is_range(wire: Wire | None) -> bool:
    """Whether a value is a range, or a constant that may be a folded one."""
    for _ in range(_LONGEST_TRACE):
        if wire is None or wire.constant:
            return wire is not None
        if wire.producer is None or not moves_data(wire.producer.node, 0):
            return wire.producer is not None and wire.producer.operator == "Range"
        wire = wire.producer.input(0)
    return False
