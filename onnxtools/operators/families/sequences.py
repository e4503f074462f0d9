"""Sequences and optionals."""

from onnxtools.model import ValueType
from onnxtools.operators import folding, limits
from onnxtools.operators.axes import axis_index, plus, same_extent, times, with_extent
from onnxtools.operators.call import Call, Mismatch, OutputShapes, Unknown
from onnxtools.operators.facts import UNKNOWN, Fact, Shape, join, stored_fact, total
from onnxtools.operators.families.layout import concatenated, pieces
from onnxtools.operators.registry import BOOL, FLOAT, INT64, define
from onnxtools.operators.sequence_facts import as_item, sequence_of


def _item_type(call: Call) -> Fact:
    return call.fact(0).element or UNKNOWN


def _position(call: Call, index: int, count: int, *, past_end: bool = False) -> int | None:
    position = call.size(index)
    if not isinstance(position, int):
        return None
    if not -count <= position < count + past_end:
        raise Mismatch(f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


@define("SequenceEmpty")
def empty(call: Call) -> OutputShapes:
    return sequence_of((), Fact(call.element_type("dtype") or FLOAT))


@define("SequenceConstruct")
def construct(call: Call) -> OutputShapes:
    return sequence_of(call.facts())


@define("SequenceInsert")
def insert(call: Call) -> OutputShapes:
    items, item = call.fact(0).items, as_item(call.fact(1))
    element = item if items == () else join(call.fact(0).element or Fact(item.dtype), item)
    if items is not None and len(items) < limits.SEQUENCE_ITEMS:
        position = _position(call, 2, len(items), past_end=True) if call.has(2) else len(items)
        items = (element,) * (len(items) + 1) if position is None else (*items[:position], item, *items[position:])
        return Fact(kind="sequence", element=element, items=items)
    return Fact(kind="sequence", element=element, length=plus(call.fact(0).count, 1))


@define("SequenceErase")
def erase(call: Call) -> OutputShapes:
    items, element = call.fact(0).items, _item_type(call)
    if not items:
        return Fact(kind="sequence", element=element, length=plus(call.fact(0).length, -1))
    position = _position(call, 1, len(items)) if call.has(1) else len(items) - 1
    kept = (element,) * (len(items) - 1) if position is None else items[:position] + items[position + 1 :]
    return Fact(kind="sequence", element=element, items=kept)


@define("SequenceAt", types=lambda call: _item_type(call).dtype if call.has(0) else None)
def item_at(call: Call) -> OutputShapes:
    items = call.fact(0).items
    position = None if items is None else _position(call, 1, len(items))
    return _item_type(call) if items is None or position is None else items[position]


@define("SequenceLength", types=INT64)
def length(call: Call) -> OutputShapes:
    fact = call.fact(0)
    return Fact(INT64, (), value_cause=fact.cause) if fact.count is None else Fact(INT64, (), (fact.count,))


@define("SplitToSequence")
def split_to_sequence(call: Call) -> OutputShapes:
    fact = call.fact(0)
    if fact.shape is None:
        return Fact(kind="sequence", element=Fact(fact.dtype))
    axis = axis_index(call.integer("axis", 0), len(fact.shape))
    parts = _parts(call, fact.shape[axis:])
    whole, part = fact.shape[axis], _part(call)
    count = None if whole is None or part is None else (whole + part - 1) // part
    # The spec ignores keepdims beside a split. ONNX Runtime heeds it beside a scalar, and `torch.unbind` needs that.
    if not call.flag("keepdims", default=True) and (not call.has(1) or call.fact(1).shape == ()):
        if part != 1:
            raise Unknown("runtimes disagree on keepdims=0 with parts that may be longer than 1")
        element = Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])
        if parts is not None:
            return Fact(kind="sequence", element=element, items=(element,) * len(parts))
        return Fact(kind="sequence", element=element, length=count)
    even = part is not None and times(count, part) == whole
    element = Fact(fact.dtype, with_extent(fact.shape, axis, part if even or part == 1 else None))
    if parts is None:
        return Fact(kind="sequence", element=element, length=count)
    return sequence_of((p if isinstance(p, Fact) else Fact(fact.dtype, p) for p in pieces(fact, axis, parts)), element)


def _part(call: Call) -> int | None:
    """The length of every part but the last, if one number gives it."""
    if not call.has(1):
        return 1
    part = call.size(1) if call.fact(1).shape == () else None
    return part if isinstance(part, int) and part > 0 else None


def _parts(call: Call, shape: Shape) -> Shape | None:
    """The lengths into which the first axis is split."""
    try:
        sizes = call.sizes(1) if call.has(1) else (1,)
    except Unknown:
        return None
    if sizes is not None and call.has(1) and call.fact(1).shape != ():
        same_extent(shape[0], total(sizes), "the axis and the sum of its parts")
        return sizes
    whole, (part,) = shape[0], sizes or (None,)
    if isinstance(whole, int) and isinstance(part, int) and part > 0 and whole <= part * limits.SEQUENCE_ITEMS:
        return (part,) * (whole // part) + ((whole % part,) if whole % part else ())
    call.lose("the length of its sequence is free, or too large to follow")
    return None


@define("ConcatFromSequence", types=lambda call: _item_type(call).dtype if call.has(0) else None)
def concat_from_sequence(call: Call) -> OutputShapes:
    items, axis = call.fact(0).items, call.integer("axis")
    shapes = [item.shape for item in items or (_item_type(call),)]
    if stacked := call.flag("new_axis"):
        for index, shape in enumerate(shapes):
            if shape is not None:
                position = axis_index(axis, len(shape) + 1)
                shapes[index] = (*shape[:position], 1, *shape[position:])
    joined = concatenated(shapes, axis)
    if not items:
        return with_extent(joined, axis, times(joined[axis], call.fact(0).length))
    if any(item.size == 0 for item in items):
        return joined
    return folding.stacked(items, joined, axis) if stacked else folding.joined(items, joined, axis)


@define("Optional")
def optional(call: Call) -> OutputShapes:
    if call.has(0):
        return Fact(kind="optional", element=call.fact(0), items=(call.fact(0),))
    declared = call.node.get("type")
    element = stored_fact(declared, lambda dim: None) if isinstance(declared, ValueType) else None
    return Fact(kind="optional", element=element, items=())


@define("OptionalHasElement", types=BOOL)
def has_element(call: Call) -> OutputShapes:
    fact = call.fact(0) if call.has(0) else Fact(kind="optional", items=())
    if fact.kind not in ("optional", "unknown"):
        return Fact(BOOL, (), (True,))
    return Fact(BOOL, (), None if fact.items is None else (bool(fact.items),))


@define("OptionalGetElement")
def get_element(call: Call) -> OutputShapes:
    return _item_type(call) if call.fact(0).kind == "optional" else call.fact(0)
