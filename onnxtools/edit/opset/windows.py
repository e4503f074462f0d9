"""Versions of the operators that pool, resize and sample."""

from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.site import FLOAT32, NoFormError, Site
from onnxtools.operators.facts import Extent

_POOLS = "AveragePool LpPool MaxPool"
_ROI, _SCALES, _SIZES = 1, 2, 3
_COORDINATES = "coordinate_transformation_mode"
_GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}


@lowers(18, "LpPool")
@lowers(19, "AveragePool")
def _without_dilations(site: Site) -> None:
    if set(site.get("dilations") or ()) <= {1}:
        site.drop("dilations")


@raises(22, _POOLS)
@lowers(22, _POOLS)
def _last_window(site: Site) -> None:
    """From opset 22, `ceil_mode` adds no window that would start past the input. Before, runtimes differ."""
    if not site.get("ceil_mode") or site.get("auto_pad").startswith(b"SAME"):
        return
    kernel = site.get("kernel_shape") or []
    count = len(kernel)
    strides, dilations = (site.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = site.get("pads") or [0] * (2 * count)
    lengths: tuple[Extent, ...] = (site.fact().shape or (None,) * (count + 2))[2:]
    drops = rounds_up = False
    for axis, length in enumerate(lengths[:count]):
        span, stride = (kernel[axis] - 1) * dilations[axis] + 1, strides[axis]
        before, after = pads[axis], pads[count + axis]
        if not isinstance(length, int):
            rounds_up = rounds_up or stride > 1
            if after + stride > span:
                raise NoFormError("has ceil_mode=1, and for some input sizes a last window that starts past the input")
            continue
        room = before + length + after - span
        past_the_input = -(-room // stride) * stride >= before + length
        drops = drops or past_the_input
        rounds_up = rounds_up or (room % stride != 0) != past_the_input
    if drops and (rounds_up or site.opset == 22):
        raise NoFormError("has ceil_mode=1, and a last window that starts past the input")
    if drops:
        site.drop("ceil_mode")


@replaces("Upsample")
def _upsample(site: Site) -> None:
    """Resize-10 is Upsample under another name."""
    if site.opset != 10:
        raise NoFormError("is deprecated")
    site.give(site.add("Resize", *site.node.input, mode=site.get("mode")))


@raises(11, "Resize")
def _resize_with_coordinates(site: Site) -> None:
    """Opset 10 has asymmetric coordinates. Its nearest pixel rounds down on an axis that grows, and else up."""
    data, scales, numbers = site.input(0), site.input(1), site.numbers(1)
    roi = site.constant([], FLOAT32)
    site.set(_COORDINATES, "asymmetric")
    if site.get("mode") == b"nearest":
        if numbers is None or min(numbers, default=1) < 1:
            one = site.constant(1, FLOAT32)
            shrinking = site.add("Min", scales, one)
            data = site.add("Resize", data, roi, shrinking, nearest_mode="ceil", **{_COORDINATES: "asymmetric"})
            scales = site.add("Max", scales, one)
        site.set("nearest_mode", "floor")
    site.node.input[:] = [data, roi, scales]


@raises(13, "Resize")
def _resize_with_omitted_inputs(site: Site) -> None:
    if site.get(_COORDINATES) == b"tf_half_pixel_for_nn":
        raise NoFormError(f"has {_COORDINATES}=tf_half_pixel_for_nn")
    if site.fact(_ROI).size == 0:
        site.set_input(_ROI, "")
    if site.input(_SIZES) and site.fact(_SIZES).size != 0:
        site.set_input(_SCALES, "")


@lowers(13, "Resize")
def _resize_with_empty_inputs(site: Site) -> None:
    for slot in (_ROI, _SCALES):
        if not site.input(slot):
            site.set_input(slot, site.constant([], FLOAT32))


@lowers(18, "Resize")
def _resize_every_axis(site: Site) -> None:
    used = [slot for slot in (_ROI, _SCALES, _SIZES) if site.input(slot) and site.fact(slot).size != 0]
    if _SIZES not in used:
        site.drop("keep_aspect_ratio_policy")
    if not (axes := site.pop("axes")):
        return
    rank = site.rank()
    axes = [axis % rank for axis in axes]
    for slot in used:
        places = axes
        if slot == _ROI:
            whole = site.constant([0] * rank + [1] * rank, site.dtype(slot))
            places = [*axes, *(rank + axis for axis in axes)]
        elif slot == _SIZES:
            whole = site.add("Shape", site.input(0))
        elif scales := site.numbers(slot):
            by_axis = dict(zip(axes, scales, strict=False))
            site.set_input(slot, site.constant([by_axis.get(axis, 1) for axis in range(rank)], FLOAT32))
            continue
        else:
            whole = site.constant([1] * rank, FLOAT32)
        site.set_input(slot, site.add("ScatterElements", whole, site.constant(places), site.input(slot)))


@raises(16, "RoiAlign")
def _roi_align_up(site: Site) -> None:
    site.set(_COORDINATES, "output_half_pixel")


@lowers(16, "RoiAlign")
def _roi_align_down(site: Site) -> None:
    """Shifting the boxes would not do: the older version also widens a box that is narrower than a pixel."""
    if site.pop(_COORDINATES) != b"output_half_pixel":
        raise NoFormError(f"has {_COORDINATES}=half_pixel")


@raises(20, "GridSample")
def _grid_sample_up(site: Site) -> None:
    mode = site.get("mode")
    site.set("mode", _GRID_MODES.get(mode, mode))


@lowers(20, "GridSample")
def _grid_sample_down(site: Site) -> None:
    shape = site.fact(0).shape or site.fact(1).shape
    if shape and len(shape) != 4:
        raise NoFormError(f"samples in {len(shape) - 2} dimensions")
    mode = site.get("mode")
    site.set("mode", {new: old for old, new in _GRID_MODES.items()}.get(mode, mode))


def _rank_of_the_image(site: Site) -> int:
    for rank in (4, 5):
        if site.fact(1).size == rank or (site.fact(0).shape or ())[-1:] == (rank - 1,):
            return rank
    raise NoFormError("needs to know whether the grid has 2 or 3 dimensions")


@replaces("AffineGrid")
def _affine_grid(site: Site) -> None:
    """onnx's own function squeezes a batch of 1 away, and is a nest of Ifs."""
    theta, size, dtype = site.input(0), site.input(1), site.dtype()
    count = _rank_of_the_image(site)
    column = site.add("Concat", site.add("Slice", size, starts=[2], ends=[count]), site.constant([1]), axis=0)
    one, two = site.constant(1, dtype), site.constant(2, dtype)
    coordinates = []
    for axis in reversed(range(2, count)):
        length = site.add("Gather", size, site.constant(axis))
        places = site.cast(site.add("Range", site.constant(0), length, site.constant(1)), dtype)
        doubled, extent = site.add("Mul", places, two), site.cast(length, dtype)
        if site.get("align_corners"):
            ratio = site.add("Div", doubled, site.add("Max", site.add("Sub", extent, one), one))
        else:
            ratio = site.add("Div", site.add("Add", doubled, one), extent)
        coordinates.append(site.add("Reshape", site.add("Sub", ratio, one), shape=[-1] + [1] * (count - axis)))
    points = site.add("Concat", *(site.add("Expand", part, column) for part in (*coordinates, one)), axis=-1)
    rows = site.add("Reshape", points, shape=[-1, count - 1])
    moved = site.add("MatMul", rows, site.add("Transpose", theta, perm=[0, 2, 1]))
    lengths = site.add("Gather", size, site.constant([0, *range(2, count)]))
    site.give(site.add("Reshape", moved, site.add("Concat", lengths, site.constant([count - 2]), axis=0)))
