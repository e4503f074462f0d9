"""Versions that moved a setting between an attribute and an input, or gave a shape another spelling."""

from onnxtools import dtypes
from onnxtools.edit.opset.changes import lowers, raises
from onnxtools.edit.opset.site import FLOAT32, INT64, NoFormError, Site

_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_LITERALS = {"value_float": FLOAT32, "value_int": INT64, "value_string": dtypes.BY_NAME["string"]}
_END = (1 << 63) - 1


@raises(13, "ReduceSum Squeeze Unsqueeze")
@raises(18, _REDUCTIONS)
def _axes_to_input(site: Site) -> None:
    if axes := site.pop("axes"):
        site.set_input(1, site.constant(axes))


@lowers(13, "Squeeze Unsqueeze")
def _axes_to_attribute(site: Site) -> None:
    if not site.input(1):
        return
    axes = site.fixed(1)
    if not axes:
        raise NoFormError("has an empty list of axes, on whose meaning runtimes differ")
    site.set("axes", axes)
    site.set_input(1, "")


@lowers(13, "ReduceSum")
@lowers(18, _REDUCTIONS)
def _reduction_down(site: Site) -> None:
    axes = site.fixed(1) if site.input(1) else []
    over_nothing = site.pop("noop_with_empty_axes") and not axes
    site.set_input(1, "")
    if over_nothing:
        # ReduceL1 still takes magnitudes, and so on. A new axis of length 1 does the same for all of them.
        site.set_input(0, site.add("Unsqueeze", site.input(0), axes=[0]))
        site.set("keepdims", 0)
        axes = [0]
    if axes:
        site.set("axes", axes)


@raises(13, "Split")
def _split_to_input(site: Site) -> None:
    if sizes := site.pop("split"):
        site.set_input(1, site.constant(sizes))


@lowers(13, "Split")
def _split_to_attribute(site: Site) -> None:
    if not site.input(1):
        return
    if sizes := site.numbers(1):
        site.set("split", sizes)
        site.set_input(1, "")
        return
    start = site.constant([0])
    for slot in range(len(site.node.output)):
        end = site.add("Add", start, site.add("Gather", site.input(1), site.constant([slot])))
        site.give(site.add("Slice", site.input(0), starts=start, ends=end, axes=[site.get("axis")]), slot)
        start = end


@raises(18, "Split")
def _count_outputs(site: Site) -> None:
    if not site.input(1):
        site.set("num_outputs", len(site.node.output))


@lowers(18, "Split")
def _size_outputs(site: Site) -> None:
    """From opset 18 the last part may be shorter."""
    count, axis = site.pop("num_outputs"), site.get("axis")
    if not count or count == 1 or site.input(1):
        return
    shape = site.fact().shape or ()
    length = shape[axis] if -len(shape) <= axis < len(shape) else None
    if length is not None and length % count == 0:
        return
    if isinstance(length, int):
        part = -(-length // count)
        site.set_input(1, site.constant([part] * (count - 1) + [length - part * (count - 1)]))
        return
    total = site.add("Gather", site.add("Shape", site.input(0)), site.constant([axis]))
    full = site.add("Div", site.add("Add", total, site.constant([count - 1])), site.constant([count]))
    last = site.add("Sub", total, site.add("Mul", full, site.constant([count - 1])))
    site.set_input(1, site.add("Concat", *[full] * (count - 1), last, axis=0))


@lowers(15, "Shape")
def _slice_of_shape(site: Site) -> None:
    start, end = site.pop("start"), site.pop("end")
    if start != 0 or end is not None:
        site.give(site.add("Slice", site.keep()[0], starts=[start], ends=[_END if end is None else end]))


@lowers(14, "Reshape")
def _reshape_without_allowzero(site: Site) -> None:
    """Without `allowzero`, a 0 copies the input's length. A -1 in its place works out as 0, if it is the only one."""
    if not site.pop("allowzero"):
        return
    data, target = site.fact(0), site.fact(1).value
    if isinstance(data.size, int) and data.size > 0:
        return
    if target is not None:
        lengths = dict(enumerate(data.shape or ()))
        unlike = [length for axis, length in enumerate(target) if length is None or length != lengths.get(axis)]
        if -1 in target or all(isinstance(length, int) and length > 0 for length in unlike):
            return
        if target.count(0) > 1:
            raise NoFormError("has allowzero=1 and several axes of length 0")
    is_zero = site.add("Equal", site.input(1), site.constant(0))
    site.set_input(1, site.add("Where", is_zero, site.constant(-1), site.input(1)))


@raises(11, "Pad")
def _pads_to_inputs(site: Site) -> None:
    site.set_input(1, site.constant(site.pop("pads") or []))
    if value := site.pop("value"):
        site.set_input(2, site.constant(value, site.dtype()))


@lowers(18, "Pad")
def _pad_every_axis(site: Site) -> None:
    if not site.input(3):
        return
    rank = site.rank()
    axes = [axis % rank for axis in site.fixed(3)]
    # Where each new entry is found among the old ones, with a 0 after those.
    places = [2 * len(axes)] * (2 * rank)
    for position, axis in enumerate(axes):
        places[axis], places[rank + axis] = position, len(axes) + position
    if (pads := site.numbers(1)) is not None:
        site.set_input(1, site.constant([[*pads, 0][place] for place in places]))
    else:
        extended = site.add("Concat", site.input(1), site.constant([0]), axis=0)
        site.set_input(1, site.add("Gather", extended, site.constant(places)))
    site.set_input(3, "")


@lowers(19, "Pad")
def _wrap_by_gathering(site: Site) -> None:
    if site.get("mode") != b"wrap":
        return
    pads = site.numbers(1)
    if pads is None or min(pads, default=0) < 0:
        raise NoFormError("has mode=wrap, with pads that are negative or come at run time")
    count = len(pads) // 2
    value = site.input(0)
    axes = site.fixed(3) if site.input(3) else range(count)
    for axis, before, after in zip(axes, pads[:count], pads[count:], strict=False):
        if before or after:
            length = site.length(value, axis)
            end = site.add("Add", length, site.constant(after))
            places = site.add("Range", site.constant(-before), end, site.constant(1))
            value = site.add("Gather", value, site.add("Mod", places, length), axis=axis)
    site.give(value)


@raises(10, "Slice")
def _bounds_to_inputs(site: Site) -> None:
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        if (numbers := site.pop(name)) is not None:
            site.set_input(slot, site.constant(numbers))


@raises(10, "TopK")
def _k_to_input(site: Site) -> None:
    site.set_input(1, site.constant([site.pop("k")]))


@raises(11, "Clip")
def _limits_to_inputs(site: Site) -> None:
    stated = {attribute.name for attribute in site.node.attribute}
    for slot, name in enumerate(("min", "max"), 1):
        if name in stated:
            site.set_input(slot, site.constant(site.pop(name), site.dtype()))


@raises(9, "Upsample")
def _scales_to_input(site: Site) -> None:
    site.set_input(1, site.constant(site.pop("scales"), FLOAT32))


@raises(20, "DFT")
def _axis_to_input(site: Site) -> None:
    """The default moves too, from 1 to -2."""
    site.set_input(2, site.constant(site.pop("axis")))


@lowers(20, "DFT")
def _axis_to_attribute(site: Site) -> None:
    site.set("axis", site.fixed(2)[0] if site.input(2) else -2)
    site.set_input(2, "")


@lowers(12, "Constant")
def _literal_to_tensor(site: Site) -> None:
    for name, dtype in _LITERALS.items():
        for spelling in (name, f"{name}s"):
            if (value := site.get(spelling)) is not None:
                site.give(site.constant(value, dtype))
