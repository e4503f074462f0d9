"""Operators that resample an image or a signal."""

import math
from fractions import Fraction

from onnxtools.operators import elements as el
from onnxtools.operators.axes import axis_index, axis_indices, times, with_extent
from onnxtools.operators.call import Call, Mismatch, OutputShapes, Unknown
from onnxtools.operators.facts import Element, Extent, Shape
from onnxtools.operators.registry import FLOAT, MICROSOFT, NCHWC, NHWC, ONNX, define
from onnxtools.symbolic.formulas import Formula


@define("Resize Upsample", float32_operands=(1, 2))
@define("Resize", NHWC)
def resize(call: Call) -> OutputShapes:
    shape = list(call.shape(0))
    axes = axis_indices(call.integers("axes", ()) or range(len(shape)), len(shape))
    old = tuple(shape[axis] for axis in axes)
    try:
        new = _to_sizes(call, old) if call.has(3) and call.fact(3).size != 0 else _by_scales(call, old)
    except Unknown:
        new = (None,) * len(axes)
    for axis, extent in zip(axes, new, strict=True):
        shape[axis] = extent
    return tuple(shape)


def _by_scales(call: Call, old: Shape) -> Shape:
    scales: tuple[Element, ...]
    if "height_scale" in call.node.attributes:
        given = call.node.get("height_scale"), call.node.get("width_scale")
        scales = (1.0, 1.0, *(each if isinstance(each, float) else None for each in given))
    else:
        scales = call.floats("scales", ()) or call.elements(2 if len(call.inputs) > 2 else 1)
    if len(scales) != len(old):
        raise Mismatch(f"it has {len(scales)} scales for {len(old)} axes")
    if call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        call.lose("runtimes disagree on whether the crop shrinks a scaled output")
        return (None,) * len(old)
    return tuple(_scaled(call, extent, scale) for extent, scale in zip(old, scales, strict=True))


def _scaled(call: Call, extent: Extent, scale: Element) -> Extent:
    # ONNX Runtime multiplies in float32, where 10 * 0.7 is 7 although 0.7 is stored as a little less.
    scaled = el.as_size(el.floor(call.order, el.fit(el.multiply(call.order, extent, scale), FLOAT)))
    fraction = _intended_fraction(scale) if scaled is None else None
    # With a larger denominator, a product that is not whole comes too near to one that is.
    if fraction and isinstance(extent, Formula) and (fraction.denominator <= 100 or extent % fraction.denominator == 0):
        return extent * fraction.numerator // fraction.denominator
    if scaled is None and scale is not None:
        call.lose("it rounds a free dim times a fraction; bind the dim with --dim")
    return scaled


def _intended_fraction(scale: Element) -> Fraction | None:
    """The fraction that a scale stands for, if a float32 product with either rounds down alike."""
    if not isinstance(scale, float) or not 0 < scale < 1024:
        return None
    fraction = Fraction(scale).limit_denominator(1024)
    # A product that should be whole may come out a little above, or so little below that it is rounded back.
    return fraction if -fraction / 2**25 < Fraction(scale) - fraction <= fraction / 2**24 else None


def _to_sizes(call: Call, old: Shape) -> Shape:
    sizes, policy = call.sizes(3) or (), call.text("keep_aspect_ratio_policy", "stretch")
    if len(sizes) != len(old):
        raise Mismatch(f"it has {len(sizes)} sizes for {len(old)} axes")
    if policy == "stretch":
        return sizes
    pairs = [(a, b) for a, b in zip(old, sizes, strict=True) if isinstance(a, int) and isinstance(b, int)]
    if len(pairs) < len(old):
        call.lose("it keeps the aspect ratio of free dims; bind them with --dim")
        return (None,) * len(old)
    scale = (min if policy == "not_larger" else max)(new / length for length, new in pairs)
    lengths = [el.fit(el.multiply(call.order, el.fit(scale, FLOAT), length), FLOAT) for length, _ in pairs]
    return tuple(math.floor(length + 0.5) if isinstance(length, float) else None for length in lengths)


@define("Upsample", NCHWC)
def blocked_upsample(call: Call) -> OutputShapes:
    scales = call.integers("scales")
    return tuple(map(times, call.shape(0, rank=len(scales)), scales))


@define("GridSample", ONNX, MICROSOFT, float32_operands=(1,))
def grid_sample(call: Call) -> OutputShapes:
    grid = call.shape(1)
    return (*call.shape(0, rank=len(grid))[:2], *grid[1:-1])


@define("AffineGrid", float32_operands=(0,))
def affine_grid(call: Call) -> OutputShapes:
    batch, _, *sides = call.sizes(1) or ()
    return (batch, *sides, len(sides))


@define("CropAndResize", MICROSOFT)
def crop_and_resize(call: Call) -> OutputShapes:
    return (call.shape(1, rank=2)[0], call.shape(0, rank=4)[1], *(call.sizes(3) or ()))


@define("STFT")
def short_time_fourier(call: Call) -> OutputShapes:
    batch, samples = call.shape(0)[:2]
    step, length = call.size(1), call.size(3) if call.has(3) else call.shape(2, rank=1)[0]
    frames = None if samples is None or step is None or length is None else (samples - length) // step + 1
    return batch, frames, _half(length) if call.flag("onesided", default=True) else length, 2


@define("DFT")
def fourier(call: Call) -> OutputShapes:
    shape = call.shape(0)
    (axis,) = call.numbers(2) or (call.integer("axis", 1 if call.version < 20 else -2),)
    given = shape[axis_index(axis, len(shape))]
    length = call.size(1) if call.has(1) else given
    if not call.flag("onesided"):
        return (*with_extent(shape, axis, length)[:-1], 2)
    if not call.flag("inverse"):
        return (*with_extent(shape, axis, _half(length))[:-1], 2)
    if not call.has(1):
        length = None if given is None else 2 * (given - 1)
    return (*with_extent(shape, axis, length)[:-1], 1)


def _half(length: Extent) -> Extent:
    """The bins of a real signal's spectrum."""
    return None if length is None else length // 2 + 1
