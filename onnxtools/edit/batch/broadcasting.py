"""Operators whose operands have to agree on the batch. One that lacks it, and doesn't broadcast, is repeated."""

from onnxtools.edit.batch.concat_split import concat_rows
from onnxtools.edit.batch.layout import PROBE, Place, holds_batch
from onnxtools.edit.batch.visit import Visit
from onnxtools.inputs.batch_axes import recurrent_slots

_CROSSED = "the rows of its inputs don't line up"

# The inputs that have the batch on their first axis, then those that may also have 1 there, with their rank.
BATCH_FIRST: dict[str, tuple[tuple[int, ...], dict[int, int]]] = {
    "Attention": ((0, 1, 2, 4, 5, 6), {3: 4}),
    "DeformConv": ((0, 2, 4), {}),
    "GridSample": ((0, 1), {}),
    "NonMaxSuppression": ((0, 1), {}),
    "TensorScatter": ((0, 1, 2), {}),
    "com.microsoft.Attention": ((0, 3), {5: 4}),
    "com.microsoft.EmbedLayerNormalization": ((0, 1, 7), {8: 2}),
    "com.microsoft.GroupQueryAttention": ((0, 1, 2, 3, 4, 5, 9), {10: 4}),
    "com.microsoft.MultiHeadAttention": ((0, 1, 2, 4, 6, 7), {5: 4}),
    "com.microsoft.RotaryEmbedding": ((0,), {}),
    "com.microsoft.SkipLayerNormalization": ((0,), {1: 3}),
    "com.microsoft.SkipSimplifiedLayerNormalization": ((0,), {1: 3}),
}


def broadcast(visit: Visit) -> None:
    if not visit.places:
        return
    leader = max(visit.places, key=lambda slot: len(visit.shape(slot)) - visit.places[slot].axis)
    place = visit.places[leader]
    from_end = len(visit.shape(leader)) - place.axis
    axes = {slot: len(visit.shape(slot)) - from_end for slot in range(len(visit.inputs))}
    _line_up(visit, place, axes, optional=set(axes))


def matmul(visit: Visit) -> None:
    from_end = [len(visit.shape(slot)) - place.axis for slot, place in visit.places.items()]
    if from_end and max(from_end) > 2:
        broadcast(visit)


def gemm(visit: Visit) -> None:
    """The rows of A have to agree with those of C, if that is a matrix."""
    if len(visit.shape(2)) != 2:
        return
    row_axis = 1 if visit.node.get("transA") else 0
    if 0 in visit.places and visit.places[0].axis == row_axis:
        _line_up(visit, visit.places[0], {2: 0}, optional={2})
    elif 2 in visit.places and 1 not in visit.places and visit.places[2].axis == 0:
        _line_up(visit, visit.places[2], {0: row_axis})


def einsum(visit: Visit) -> None:
    equation = visit.node.get("equation")
    if not visit.places or not isinstance(equation, bytes):
        return
    terms = equation.decode("ascii", "replace").replace(" ", "").partition("->")[0].split(",")
    if len(terms) != len(visit.inputs):
        return
    letters = []
    for slot, term in enumerate(terms):
        head, dots, tail = term.partition("...")
        unnamed = range(len(head) + len(tail) - len(visit.shape(slot)), 0) if dots else ()
        letters.append([*head, *map(str, unnamed), *tail])
    leader, place = next(iter(visit.places.items()))
    for letter in letters[leader][place.axis : place.axis + 1]:
        _line_up(visit, place, {slot: term.index(letter) for slot, term in enumerate(letters) if letter in term})


def concat(visit: Visit) -> None:
    if not visit.places:
        return
    leader = min(visit.places, key=lambda slot: visit.places[slot].axis)
    place = visit.places[leader]
    if visit.axis(1, len(visit.shape(leader))) == place.axis:
        concat_rows(visit, place)
    else:
        _line_up(visit, place, dict.fromkeys(range(len(visit.inputs)), place.axis))


def recurrent(visit: Visit) -> None:
    axes = recurrent_slots(visit.node)
    if 0 in visit.places and visit.places[0].axis != axes[0] and not visit.places[0].alone:
        visit.regroup(0, axes[0], 1)
    if place := next((visit.places[slot] for slot in axes if slot in visit.places), None):
        _line_up(visit, place, axes)


def batch_first(visit: Visit) -> None:
    required, optional = BATCH_FIRST[visit.node.operator]
    slots = [*required, *(slot for slot, rank in optional.items() if len(visit.shape(slot)) == rank)]
    if place := next((visit.places[slot] for slot in slots if slot in visit.places), None):
        _line_up(visit, place, dict.fromkeys(slots, 0), optional=set(optional))


def rotary_embedding(visit: Visit) -> None:
    """Without positions, its tables have a row for each row of the input."""
    if 0 in visit.places:
        _line_up(visit, visit.places[0], dict.fromkeys((0, 3) if visit.fact(3) else (0, 1, 2), 0))


def expand_constant(visit: Visit) -> None:
    """A tracer records `zeros(batch, n)` as a constant of the old batch, expanded to a shape that follows it."""
    target = visit.values(1)
    for index, extent in enumerate(target):
        if isinstance(extent, int) and holds_batch(extent) and extent > PROBE:
            axis = len(visit.shape(0)) - len(target) + index
            visit.widen(0, visit.place_in(extent, axis, visit.marks[1]))


def loop(visit: Visit, reads_rows: bool) -> None:
    """A state that starts as a constant of the old batch, and that the body changes, most likely takes the rows in."""
    body = visit.node.get("body")
    # A Loop's body takes the trip's number and a condition ahead of the states, and gives a condition.
    first, first_output = (2, 1) if visit.node.operator == "Loop" else (0, 0)
    scanned = visit.node.get("num_scan_inputs", 0)
    if not reads_rows or not hasattr(body, "nodes") or not isinstance(scanned, int):
        return
    sources = {node.outputs[0]: node.inputs[0] for node in body.nodes if node.operator == "Identity" and node.inputs}
    pairs = zip(body.declared_inputs[first:], body.outputs[first_output:], strict=False)
    for slot, (entering, leaving) in zip(range(first, len(visit.inputs) - scanned), pairs, strict=False):
        shape = visit.shape(slot)
        if slot in visit.places or len(shape) < 2 or entering.name in (leaving.name, sources.get(leaving.name)):
            continue
        axes: list[int | None] = [axis for axis, size in enumerate(shape[:2]) if size == visit.batch]
        if axes and (axis := visit.choose(("state", *shape), [*axes, None])) is not None:
            visit.widen(slot, Place(axis))


def _line_up(visit: Visit, place: Place, axes: dict[int, int], optional: set[int] | None = None) -> None:
    """Each operand in `axes` is to have the batch on that axis, as `place` has it. `optional` ones may broadcast."""
    for slot, axis in axes.items():
        own = visit.places.get(slot)
        if own is None:
            if place.length(visit.batch) != 1 or slot not in (optional or ()):
                visit.widen(slot, place.on(axis))
        elif own.axis != axis:
            if not visit.swap(slot, axis):
                visit.doubt = _CROSSED
        elif (
            own.outer != place.outer
            and own.length(1) == place.length(1)
            and _has_known_order(visit, slot)
            and not visit.regroup(slot, axis, place.outer)
        ):
            visit.doubt = _CROSSED


def _has_known_order(visit: Visit, slot: int) -> bool:
    """False for a product such as batch*heads that came from a shape, not from the rows."""
    extent = visit.shape(slot)[visit.places[slot].axis]
    return all(extent in visit.marks[other].outer for other in visit.places)
