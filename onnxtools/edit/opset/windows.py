"""Versions of the operators that pool, resize and sample."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.node_rewrite import FLOAT32, NodeRewrite, NoFormError
from onnxtools.operators.facts import Extent

_POOLS = "AveragePool LpPool MaxPool"
_ROI, _SCALES, _SIZES = 1, 2, 3
_COORDINATES = "coordinate_transformation_mode"
_GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}


class _WindowAxis(NamedTuple):
    """One spatial axis of a pooling with `ceil_mode`."""

    length: Extent
    span: int
    stride: int
    before: int
    after: int

    @property
    def may_start_past_the_input(self) -> bool:
        """Whether the last window does, for some length."""
        return self.after + self.stride > self.span

    @property
    def overhang(self) -> int:
        """How far the last window that starts within the input reaches beyond the padding. The length must be fixed."""
        assert isinstance(self.length, int)
        room = self.before + self.length + self.after - self.span
        steps = min(-(-room // self.stride), (self.before + self.length - 1) // self.stride)
        return max(steps * self.stride - room, 0)


def _iter_window_axes(rewrite: NodeRewrite) -> Iterator[_WindowAxis]:
    kernel = rewrite.get("kernel_shape") or []
    count = len(kernel)
    strides, dilations = (rewrite.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = rewrite.get("pads") or [0] * (2 * count)
    lengths: tuple[Extent, ...] = (rewrite.fact().shape or (None,) * (count + 2))[2:]
    for axis, length in enumerate(lengths[:count]):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        yield _WindowAxis(length, span, strides[axis], pads[axis], pads[count + axis])


@lowers(18, "LpPool")
@lowers(19, "AveragePool")
def _without_dilations(rewrite: NodeRewrite) -> None:
    if set(rewrite.get("dilations") or ()) <= {1}:
        rewrite.drop("dilations")


@raises(22, _POOLS)
@lowers(22, _POOLS)
def _last_window(rewrite: NodeRewrite) -> None:
    """From opset 22, `ceil_mode` adds no window that would start past the input. Before, runtimes differ."""
    if not rewrite.get("ceil_mode") or rewrite.get("auto_pad").startswith(b"SAME"):
        return
    drops = rounds_up = False
    for axis in _iter_window_axes(rewrite):
        length, span, stride, before, after = axis
        if not isinstance(length, int):
            rounds_up = rounds_up or stride > 1
            if axis.may_start_past_the_input:
                raise NoFormError("has ceil_mode=1, and for some input sizes a last window that starts past the input")
            continue
        room = before + length + after - span
        past_the_input = -(-room // stride) * stride >= before + length
        drops = drops or past_the_input
        rounds_up = rounds_up or (room % stride != 0) != past_the_input
    if drops and (rounds_up or rewrite.opset == 22):
        raise NoFormError("has ceil_mode=1, and a last window that starts past the input")
    if drops:
        rewrite.drop("ceil_mode")


@replaces(_POOLS)
def _without_ceil_mode(rewrite: NodeRewrite) -> None:
    """Older releases of ONNX Runtime count an overhanging window as whole, or add one that starts past the input.

    Zeros that count toward an average come from a Pad. At fixed sizes, more padding then stands for `ceil_mode`.
    """
    rises_to_22 = rewrite.source.since < 22 <= rewrite.opset
    if rises_to_22 or not rewrite.get("ceil_mode") or rewrite.get("auto_pad") != b"NOTSET":
        raise NoFormError
    axes = list(_iter_window_axes(rewrite))
    is_fixed = all(isinstance(axis.length, int) for axis in axes)
    if not is_fixed and any(axis.may_start_past_the_input for axis in axes):
        raise NoFormError
    before, after = [axis.before for axis in axes], [axis.after for axis in axes]
    if rewrite.pop("count_include_pad"):
        if any(before + after):
            rewrite.set_input(0, rewrite.add("Pad", rewrite.input(0), pads=[0, 0, *before, 0, 0, *after]))
        before = after = [0] * len(axes)
    if is_fixed:
        rewrite.drop("ceil_mode")
        after = [pad + axis.overhang for pad, axis in zip(after, axes, strict=True)]
    rewrite.set("pads", before + after)


@replaces("Upsample")
def _upsample(rewrite: NodeRewrite) -> None:
    """Resize-10 is Upsample under another name."""
    if rewrite.opset != 10:
        raise NoFormError("is deprecated")
    rewrite.give(rewrite.add("Resize", *rewrite.node.input, mode=rewrite.get("mode")))


@raises(11, "Resize")
def _resize_with_coordinates(rewrite: NodeRewrite) -> None:
    """Opset 10 has asymmetric coordinates. Its nearest pixel rounds down on an axis that grows, and else up."""
    data, scales, numbers = rewrite.input(0), rewrite.input(1), rewrite.numbers(1)
    roi = rewrite.constant([], FLOAT32)
    rewrite.set(_COORDINATES, "asymmetric")
    if rewrite.get("mode") == b"nearest":
        if numbers is None or min(numbers, default=1) < 1:
            one = rewrite.constant(1, FLOAT32)
            shrinking = rewrite.add("Min", scales, one)
            data = rewrite.add("Resize", data, roi, shrinking, nearest_mode="ceil", **{_COORDINATES: "asymmetric"})
            scales = rewrite.add("Max", scales, one)
        rewrite.set("nearest_mode", "floor")
    rewrite.node.input[:] = [data, roi, scales]


@raises(13, "Resize")
def _resize_with_omitted_inputs(rewrite: NodeRewrite) -> None:
    if rewrite.get(_COORDINATES) == b"tf_half_pixel_for_nn":
        raise NoFormError(f"has {_COORDINATES}=tf_half_pixel_for_nn")
    if rewrite.fact(_ROI).size == 0:
        rewrite.set_input(_ROI, "")
    if rewrite.input(_SIZES) and rewrite.fact(_SIZES).size != 0:
        rewrite.set_input(_SCALES, "")


@lowers(13, "Resize")
def _resize_with_empty_inputs(rewrite: NodeRewrite) -> None:
    for slot in (_ROI, _SCALES):
        if not rewrite.input(slot):
            rewrite.set_input(slot, rewrite.constant([], FLOAT32))


@lowers(18, "Resize")
def _resize_every_axis(rewrite: NodeRewrite) -> None:
    used = [slot for slot in (_ROI, _SCALES, _SIZES) if rewrite.input(slot) and rewrite.fact(slot).size != 0]
    if _SIZES not in used:
        rewrite.drop("keep_aspect_ratio_policy")
    if not (axes := rewrite.pop("axes")):
        return
    rank = rewrite.rank()
    axes = [axis % rank for axis in axes]
    for slot in used:
        places = axes
        if slot == _ROI:
            whole = rewrite.constant([0] * rank + [1] * rank, rewrite.dtype(slot))
            places = [*axes, *(rank + axis for axis in axes)]
        elif slot == _SIZES:
            whole = rewrite.add("Shape", rewrite.input(0))
        elif scales := rewrite.numbers(slot):
            by_axis = dict(zip(axes, scales, strict=False))
            rewrite.set_input(slot, rewrite.constant([by_axis.get(axis, 1) for axis in range(rank)], FLOAT32))
            continue
        else:
            whole = rewrite.constant([1] * rank, FLOAT32)
        rewrite.set_input(slot, rewrite.add("ScatterElements", whole, rewrite.constant(places), rewrite.input(slot)))


@raises(16, "RoiAlign")
def _roi_align_up(rewrite: NodeRewrite) -> None:
    rewrite.set(_COORDINATES, "output_half_pixel")


@lowers(16, "RoiAlign")
def _roi_align_down(rewrite: NodeRewrite) -> None:
    """Shifting the boxes would not do: the older version also widens a box that is narrower than a pixel."""
    if rewrite.pop(_COORDINATES) != b"output_half_pixel":
        raise NoFormError(f"has {_COORDINATES}=half_pixel")


@raises(20, "GridSample")
def _grid_sample_up(rewrite: NodeRewrite) -> None:
    mode = rewrite.get("mode")
    rewrite.set("mode", _GRID_MODES.get(mode, mode))


@lowers(20, "GridSample")
def _grid_sample_down(rewrite: NodeRewrite) -> None:
    shape = rewrite.fact(0).shape or rewrite.fact(1).shape
    if shape and len(shape) != 4:
        raise NoFormError(f"samples in {len(shape) - 2} dimensions")
    mode = rewrite.get("mode")
    rewrite.set("mode", {new: old for old, new in _GRID_MODES.items()}.get(mode, mode))


def _rank_of_the_image(rewrite: NodeRewrite) -> int:
    for rank in (4, 5):
        if rewrite.fact(1).size == rank or (rewrite.fact(0).shape or ())[-1:] == (rank - 1,):
            return rank
    raise NoFormError("needs to know whether the grid has 2 or 3 dimensions")


@replaces("AffineGrid")
def _affine_grid(rewrite: NodeRewrite) -> None:
    """onnx's own function squeezes a batch of 1 away, and is a nest of Ifs."""
    theta, size, dtype = rewrite.input(0), rewrite.input(1), rewrite.dtype()
    count = _rank_of_the_image(rewrite)
    column = rewrite.add("Concat", rewrite.add("Slice", size, starts=[2], ends=[count]), rewrite.constant([1]), axis=0)
    one, two = rewrite.constant(1, dtype), rewrite.constant(2, dtype)
    coordinates = []
    for axis in reversed(range(2, count)):
        length = rewrite.add("Gather", size, rewrite.constant(axis))
        places = rewrite.cast(rewrite.add("Range", rewrite.constant(0), length, rewrite.constant(1)), dtype)
        doubled, extent = rewrite.add("Mul", places, two), rewrite.cast(length, dtype)
        if rewrite.get("align_corners"):
            ratio = rewrite.add("Div", doubled, rewrite.add("Max", rewrite.add("Sub", extent, one), one))
        else:
            ratio = rewrite.add("Div", rewrite.add("Add", doubled, one), extent)
        coordinates.append(rewrite.add("Reshape", rewrite.add("Sub", ratio, one), shape=[-1] + [1] * (count - axis)))
    points = rewrite.add("Concat", *(rewrite.add("Expand", part, column) for part in (*coordinates, one)), axis=-1)
    rows = rewrite.add("Reshape", points, shape=[-1, count - 1])
    moved = rewrite.add("MatMul", rows, rewrite.add("Transpose", theta, perm=[0, 2, 1]))
    lengths = rewrite.add("Gather", size, rewrite.constant([0, *range(2, count)]))
    rewrite.give(rewrite.add("Reshape", moved, rewrite.add("Concat", lengths, rewrite.constant([count - 2]), axis=0)))
