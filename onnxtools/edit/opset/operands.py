"""Versions that moved a setting between an attribute and an input, or gave a shape another spelling."""

from onnxtools import dtypes
from onnxtools.edit.opset.changes import lowers, raises
from onnxtools.edit.opset.node_rewrite import FLOAT32, INT64, NodeRewrite, NoFormError

_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_LITERALS = {"value_float": FLOAT32, "value_int": INT64, "value_string": dtypes.BY_NAME["string"]}
_END = (1 << 63) - 1


@raises(13, "ReduceSum Squeeze Unsqueeze")
@raises(18, _REDUCTIONS)
def _axes_to_input(rewrite: NodeRewrite) -> None:
    if axes := rewrite.pop("axes"):
        rewrite.set_input(1, rewrite.constant(axes))


@lowers(13, "Squeeze Unsqueeze")
def _axes_to_attribute(rewrite: NodeRewrite) -> None:
    if not rewrite.input(1):
        return
    axes = rewrite.fixed(1)
    if not axes:
        raise NoFormError("has an empty list of axes, on whose meaning runtimes differ")
    rewrite.set("axes", axes)
    rewrite.set_input(1, "")


@lowers(13, "ReduceSum")
@lowers(18, _REDUCTIONS)
def _reduction_down(rewrite: NodeRewrite) -> None:
    axes = rewrite.fixed(1) if rewrite.input(1) else []
    over_nothing = rewrite.pop("noop_with_empty_axes") and not axes
    rewrite.set_input(1, "")
    if over_nothing:
        # ReduceL1 still takes magnitudes, and so on. A new axis of length 1 does the same for all of them.
        rewrite.set_input(0, rewrite.add("Unsqueeze", rewrite.input(0), axes=[0]))
        rewrite.set("keepdims", 0)
        axes = [0]
    if axes:
        rewrite.set("axes", axes)


@raises(13, "Split")
def _split_to_input(rewrite: NodeRewrite) -> None:
    if sizes := rewrite.pop("split"):
        rewrite.set_input(1, rewrite.constant(sizes))


@lowers(13, "Split")
def _split_to_attribute(rewrite: NodeRewrite) -> None:
    if not rewrite.input(1):
        return
    if sizes := rewrite.numbers(1):
        rewrite.set("split", sizes)
        rewrite.set_input(1, "")
        return
    start = rewrite.constant([0])
    for slot in range(len(rewrite.node.output)):
        end = rewrite.add("Add", start, rewrite.add("Gather", rewrite.input(1), rewrite.constant([slot])))
        rewrite.give(rewrite.add("Slice", rewrite.input(0), starts=start, ends=end, axes=[rewrite.get("axis")]), slot)
        start = end


@raises(18, "Split")
def _count_outputs(rewrite: NodeRewrite) -> None:
    if not rewrite.input(1):
        rewrite.set("num_outputs", len(rewrite.node.output))


@lowers(18, "Split")
def _size_outputs(rewrite: NodeRewrite) -> None:
    """From opset 18 the last part may be shorter."""
    count, axis = rewrite.pop("num_outputs"), rewrite.get("axis")
    if not count or count == 1 or rewrite.input(1):
        return
    shape = rewrite.fact().shape or ()
    length = shape[axis] if -len(shape) <= axis < len(shape) else None
    if length is not None and length % count == 0:
        return
    if isinstance(length, int):
        part = -(-length // count)
        rewrite.set_input(1, rewrite.constant([part] * (count - 1) + [length - part * (count - 1)]))
        return
    total = rewrite.add("Gather", rewrite.add("Shape", rewrite.input(0)), rewrite.constant([axis]))
    full = rewrite.add("Div", rewrite.add("Add", total, rewrite.constant([count - 1])), rewrite.constant([count]))
    last = rewrite.add("Sub", total, rewrite.add("Mul", full, rewrite.constant([count - 1])))
    rewrite.set_input(1, rewrite.add("Concat", *[full] * (count - 1), last, axis=0))


@lowers(15, "Shape")
def _slice_of_shape(rewrite: NodeRewrite) -> None:
    start, end = rewrite.pop("start"), rewrite.pop("end")
    if start != 0 or end is not None:
        rewrite.give(rewrite.add("Slice", rewrite.keep()[0], starts=[start], ends=[_END if end is None else end]))


@lowers(14, "Reshape")
def _reshape_without_allowzero(rewrite: NodeRewrite) -> None:
    """Without `allowzero`, a 0 copies the input's length. A -1 in its place works out as 0, if it is the only one."""
    if not rewrite.pop("allowzero"):
        return
    data, target = rewrite.fact(0), rewrite.fact(1).value
    if isinstance(data.size, int) and data.size > 0:
        return
    if target is not None:
        lengths = dict(enumerate(data.shape or ()))
        unlike = [length for axis, length in enumerate(target) if length is None or length != lengths.get(axis)]
        if -1 in target or all(isinstance(length, int) and length > 0 for length in unlike):
            return
        if target.count(0) > 1:
            raise NoFormError("has allowzero=1 and several axes of length 0")
    is_zero = rewrite.add("Equal", rewrite.input(1), rewrite.constant(0))
    rewrite.set_input(1, rewrite.add("Where", is_zero, rewrite.constant(-1), rewrite.input(1)))


@raises(11, "Pad")
def _pads_to_inputs(rewrite: NodeRewrite) -> None:
    rewrite.set_input(1, rewrite.constant(rewrite.pop("pads") or []))
    if value := rewrite.pop("value"):
        rewrite.set_input(2, rewrite.constant(value, rewrite.dtype()))


@lowers(18, "Pad")
def _pad_every_axis(rewrite: NodeRewrite) -> None:
    if not rewrite.input(3):
        return
    rank = rewrite.rank()
    axes = [axis % rank for axis in rewrite.fixed(3)]
    # Where each new entry is found among the old ones, with a 0 after those.
    places = [2 * len(axes)] * (2 * rank)
    for position, axis in enumerate(axes):
        places[axis], places[rank + axis] = position, len(axes) + position
    if (pads := rewrite.numbers(1)) is not None:
        rewrite.set_input(1, rewrite.constant([[*pads, 0][place] for place in places]))
    else:
        extended = rewrite.add("Concat", rewrite.input(1), rewrite.constant([0]), axis=0)
        rewrite.set_input(1, rewrite.add("Gather", extended, rewrite.constant(places)))
    rewrite.set_input(3, "")


@lowers(19, "Pad")
def _wrap_by_gathering(rewrite: NodeRewrite) -> None:
    if rewrite.get("mode") != b"wrap":
        return
    pads = rewrite.numbers(1)
    if pads is None or min(pads, default=0) < 0:
        raise NoFormError("has mode=wrap, with pads that are negative or come at run time")
    count = len(pads) // 2
    value = rewrite.input(0)
    axes = rewrite.fixed(3) if rewrite.input(3) else range(count)
    for axis, before, after in zip(axes, pads[:count], pads[count:], strict=False):
        if before or after:
            length = rewrite.length(value, axis)
            end = rewrite.add("Add", length, rewrite.constant(after))
            places = rewrite.add("Range", rewrite.constant(-before), end, rewrite.constant(1))
            value = rewrite.add("Gather", value, rewrite.add("Mod", places, length), axis=axis)
    rewrite.give(value)


@raises(10, "Slice")
def _bounds_to_inputs(rewrite: NodeRewrite) -> None:
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        if (numbers := rewrite.pop(name)) is not None:
            rewrite.set_input(slot, rewrite.constant(numbers))


@raises(10, "TopK")
def _k_to_input(rewrite: NodeRewrite) -> None:
    rewrite.set_input(1, rewrite.constant([rewrite.pop("k")]))


@raises(11, "Clip")
def _limits_to_inputs(rewrite: NodeRewrite) -> None:
    stated = {attribute.name for attribute in rewrite.node.attribute}
    for slot, name in enumerate(("min", "max"), 1):
        if name in stated:
            rewrite.set_input(slot, rewrite.constant(rewrite.pop(name), rewrite.dtype()))


@raises(9, "Upsample")
def _scales_to_input(rewrite: NodeRewrite) -> None:
    rewrite.set_input(1, rewrite.constant(rewrite.pop("scales"), FLOAT32))


@raises(20, "DFT")
def _axis_to_input(rewrite: NodeRewrite) -> None:
    """The default moves too, from 1 to -2."""
    rewrite.set_input(2, rewrite.constant(rewrite.pop("axis")))


@lowers(20, "DFT")
def _axis_to_attribute(rewrite: NodeRewrite) -> None:
    rewrite.set("axis", rewrite.fixed(2)[0] if rewrite.input(2) else -2)
    rewrite.set_input(2, "")


@lowers(12, "Constant")
def _literal_to_tensor(rewrite: NodeRewrite) -> None:
    for name, dtype in _LITERALS.items():
        for spelling in (name, f"{name}s"):
            if (value := rewrite.get(spelling)) is not None:
                rewrite.give(rewrite.constant(value, dtype))
