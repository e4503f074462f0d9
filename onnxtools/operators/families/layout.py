"""Operators that rearrange, join, cut or repeat a tensor."""

import itertools
from dataclasses import replace

from onnxtools.operators import limits
from onnxtools.operators.axes import (
    axis_index,
    axis_indices,
    broadcast,
    plus,
    same_extent,
    split_evenly,
    times,
    with_extent,
)
from onnxtools.operators.call import Call, Mismatch, Output, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Fact, Shape, product, shape_text, total
from onnxtools.operators.folding import expanded, joined, moved, taken, tiled
from onnxtools.operators.registry import EVERY_INPUT, MICROSOFT, ONNX, Trait, define
from onnxtools.operators.spans import span_of
from onnxtools.symbolic.formulas import Size, at_least, has_extreme


def _regrouped(fact: Fact, shape: Shape) -> Fact:
    """The same elements under another shape."""
    value = fact.value if all(isinstance(extent, int) for extent in shape) else None
    return Fact(fact.dtype, shape, value, ramp=fact.ramp, margin=fact.margin, span=fact.span)


def _same_span(source: Fact, result: Fact) -> Fact:
    """For a result that holds every element of the source and no other."""
    span = span_of(source) if result.value is None else None
    return result if span is None else replace(result, span=span)


@define("Reshape", traits=Trait.VIEW, moves=(0,))
def reshape(call: Call) -> OutputShapes:
    fact, target = call.fact(0), call.sizes(1, "shape")
    if target is None or len(target) > limits.RANK:
        raise Unknown("its target shape is missing or too long")
    if target.count(-1) > 1 or any(isinstance(extent, int) and extent < -1 for extent in target):
        raise Mismatch(f"its target {shape_text(target)} is not a shape")
    copied = [] if call.flag("allowzero") else [axis for axis, extent in enumerate(target) if extent == 0]
    if fact.shape is None:
        return tuple(None if extent == -1 or axis in copied else extent for axis, extent in enumerate(target))
    problem = f"shape {shape_text(fact.shape)} can't be reshaped to {shape_text(target)}"
    if copied and copied[-1] >= len(fact.shape):
        raise Mismatch(problem)
    shape = [fact.shape[axis] if axis in copied else extent for axis, extent in enumerate(target)]
    # A copied axis cancels out, even if its length is unknown.
    have = product(extent for axis, extent in enumerate(fact.shape) if axis not in copied)
    given = product(extent for axis, extent in enumerate(target) if axis not in copied and extent != -1)
    empty = any(shape[axis] == 0 for axis in copied)
    if -1 in target:
        if given == 0 or (isinstance(have, int) and isinstance(given, int) and have % given):
            raise Unknown(problem) if empty or have == 0 else Mismatch(problem)
        shape[target.index(-1)] = None if have is None or given is None else have // given
    elif isinstance(have, int) and isinstance(given, int) and have != given and not empty:
        raise Mismatch(problem)
    elif shape.count(None) == 1:
        known = product(extent for extent in shape if extent is not None)
        size = fact.size
        shape[shape.index(None)] = None if size is None or known is None or known == 0 else size // known
        if isinstance(size, int) and isinstance(known, int) and known and size % known:
            raise Mismatch(problem)
    elif have is not None and have != given and not copied:
        shape = _unclamped(call, shape, have)
    return _regrouped(fact, tuple(shape))


def _unclamped(call: Call, shape: list[Extent], size: Size) -> list[Extent]:
    """A length such as `min(1024, n)` gives way to the plain one that the number of elements demands."""
    clamped = [axis for axis, extent in enumerate(shape) if extent is not None and has_extreme(extent)]
    others = product(extent for axis, extent in enumerate(shape) if axis not in clamped)
    if len(clamped) != 1 or others is None or not at_least(others, 1) or has_extreme(size) or size % others != 0:
        return shape
    call.order.unclamped = shape[clamped[0]] or 0, size // others
    return [size // others if axis in clamped else extent for axis, extent in enumerate(shape)]


@define("Flatten", traits=Trait.VIEW, moves=(0,))
def flatten(call: Call) -> OutputShapes:
    fact, axis = call.fact(0), call.integer("axis", 1)
    if fact.shape is None:
        return None, None
    if axis != len(fact.shape):
        axis = axis_index(axis, len(fact.shape))
    return _regrouped(fact, (product(fact.shape[:axis]), product(fact.shape[axis:])))


@define("Squeeze", traits=Trait.VIEW, moves=(0,))
def squeeze(call: Call) -> OutputShapes:
    shape, axes = call.shape(0), call.numbers(1, "axes")
    if axes:
        dropped = axis_indices(axes, len(shape))
        for axis in dropped:
            if isinstance(shape[axis], int) and shape[axis] != 1:
                raise Mismatch(f"axis {axis} of {shape_text(shape)} can't be squeezed")
    else:
        if not all(isinstance(each, int) or (each is not None and call.order.at_least(each, 2)) for each in shape):
            raise Unknown("its rank depends on which free dims are 1; bind them with --dim")
        dropped = [axis for axis, extent in enumerate(shape) if extent == 1]
    return _regrouped(call.fact(0), tuple(extent for axis, extent in enumerate(shape) if axis not in dropped))


@define("Unsqueeze", traits=Trait.VIEW, moves=(0,))
@define("ExpandDims", MICROSOFT, traits=Trait.VIEW, moves=(0,))
def unsqueeze(call: Call) -> OutputShapes:
    shape, axes = call.shape(0), call.numbers(1, "axes")
    if axes is None:
        raise Unknown("it has no axes")
    rank = len(shape) + len(axes)
    added, rest = set(axis_indices(axes, rank)), iter(shape)
    if len(added) < len(axes):
        raise Mismatch(f"its axes {list(axes)} repeat")
    return _regrouped(call.fact(0), tuple(1 if axis in added else next(rest) for axis in range(rank)))


@define("Transpose", moves=(0,))
def transpose(call: Call) -> OutputShapes:
    order = call.integers("perm", ())
    shape = call.shape(0, rank=len(order) or None)
    order = order or tuple(reversed(range(len(shape))))
    if sorted(order) != list(range(len(shape))):
        raise Mismatch(f"{list(order)} is not a permutation")
    result = moved(tuple(shape[axis] for axis in order), [call.fact(0)], lambda array: array.transpose(order))
    return _same_span(call.fact(0), result)


@define("Concat", moves=EVERY_INPUT)
def concat(call: Call) -> OutputShapes:
    facts, axis = call.facts(), call.integer("axis", 1 if call.version < 4 else None)
    shape = concatenated([fact.shape for fact in facts], axis)
    dtype = next((fact.dtype for fact in facts if fact.dtype), None)
    if any(fact.value for fact in facts):
        facts = [fact for fact in facts if fact.size != 0]
    return joined(facts, shape, axis, dtype)


def concatenated(shapes: list[Shape | None], axis: int) -> Shape:
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        raise Unknown
    # ONNX Runtime lets an empty tensor disagree on the other axes.
    filled = [shape for shape in ranked if 0 not in shape] or ranked[:1]
    result = with_extent(filled[0], axis, None)
    for shape in filled[1:]:
        if len(shape) != len(result):
            raise Mismatch(f"shapes {shape_text(filled[0])} and {shape_text(shape)} differ in rank")
        pairs = zip(result, with_extent(shape, axis, None), strict=True)
        result = tuple(same_extent(a, b, "the lengths of an axis that is not joined") for a, b in pairs)
    lengths = (shape[axis] if shape and len(shape) == len(result) else None for shape in shapes)
    return with_extent(result, axis, total(lengths))


@define("Split", moves=(0,))
def split(call: Call) -> OutputShapes:
    shape, count = call.shape(0), len(call.node.outputs)
    axis = axis_index(call.integer("axis", 0), len(shape))
    length, parts = shape[axis], call.sizes(1, "split")
    if parts:
        if len(parts) != count:
            raise Mismatch(f"it has {count} outputs for {len(parts)} parts")
        same_extent(length, total(parts), "the axis and the sum of its parts")
    elif length is None or "num_outputs" not in call.node.attributes:
        parts = (split_evenly(length, count, "an axis"),) * count
    else:
        part = (length + count - 1) // count
        parts = (part,) * (count - 1) + (length - part * (count - 1),)
    return list(pieces(call.fact(0), axis, parts))


def pieces(fact: Fact, axis: int, parts: Shape) -> list[Output]:
    shapes = [with_extent(fact.shape or (), axis, part) for part in parts]
    lengths = [part for part in parts if isinstance(part, int)]
    if fact.value is None or len(lengths) < len(parts):
        return list(shapes)
    spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [taken(fact, shape, range(*span), axis) for shape, span in zip(shapes, spans, strict=True)]


@define("Expand", moves=(0,))
def expand(call: Call) -> OutputShapes:
    return _same_span(call.fact(0), expanded(call.fact(0), broadcast(call.shape(0), call.lengths(1))))


@define("Tile", moves=(0,))
def tile(call: Call) -> OutputShapes:
    if len(call.inputs) == 3:
        (axis,) = call.numbers(2) or ()
        return with_extent(call.shape(0), axis, times(call.shape(0)[axis], call.size(1)))
    repeats = call.lengths(1)
    shape = tuple(map(times, call.shape(0, rank=len(repeats)), repeats))
    numbers = [count for count in repeats if isinstance(count, int)]
    if len(numbers) < len(repeats) or 0 in shape:
        return _same_span(call.fact(0), Fact(call.dtype(0), shape))
    return _same_span(call.fact(0), tiled(call.fact(0), shape, numbers))


@define("Pad", ONNX, MICROSOFT, moves=(0, 2))
def pad(call: Call) -> OutputShapes:
    shape = list(call.shape(0))
    axes = axis_indices(call.numbers(3) or range(len(shape)), len(shape))
    try:
        pads = call.sizes(1, "paddings" if "paddings" in call.node.attributes else "pads") or ()
    except Unknown:
        pads = (None,) * (2 * len(axes))
    if len(set(axes)) < len(axes):
        raise Unknown("its axes repeat")
    if len(pads) != 2 * len(axes):
        raise Mismatch(f"it has {len(pads)} pads for {len(axes)} axes")
    for index, axis in enumerate(axes):
        shape[axis] = plus(shape[axis], plus(pads[index], pads[index + len(axes)]))
    return tuple(shape)


@define("CenterCropPad", moves=(0,))
def center_crop_pad(call: Call) -> OutputShapes:
    shape = call.shape(0)
    for axis, extent in zip(call.integers("axes", range(len(shape))), call.lengths(1), strict=True):
        shape = with_extent(shape, axis, extent)
    return shape


@define("DepthToSpace", moves=(0,))
def depth_to_space(call: Call) -> OutputShapes:
    (batch, channels, height, width), block = call.shape(0, rank=4), call.integer("blocksize")
    return batch, split_evenly(channels, block * block, "a depth"), times(height, block), times(width, block)


@define("SpaceToDepth", moves=(0,))
def space_to_depth(call: Call) -> OutputShapes:
    (batch, channels, *sides), block = call.shape(0, rank=4), call.integer("blocksize")
    return (batch, times(channels, block * block), *(split_evenly(side, block, "a side") for side in sides))
