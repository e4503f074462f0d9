"""Versions of the layers of a network whose meaning or defaults changed, and the layers that older opsets lack."""

import math

from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.node_rewrite import BOOL, FLOAT32, NodeRewrite, NoFormError
from onnxtools.operators.facts import total

_SOFTMAXES = "Hardmax LogSoftmax Softmax"
_BEFORE_THE_START = -(1 << 63)
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


def _is_last_axis(rewrite: NodeRewrite, axis: int) -> bool:
    shape = rewrite.fact().shape
    return axis == -1 or (shape is not None and axis == len(shape) - 1)


@raises(13, _SOFTMAXES)
def _over_all_later_axes(rewrite: NodeRewrite) -> None:
    """Up to opset 12 these work on `axis` and all the axes after it, as one. The default was 1, and becomes -1."""
    data, axis = rewrite.input(0), rewrite.get("axis")
    if _is_last_axis(rewrite, axis):
        rewrite.set("axis", axis)
        return
    lengths = rewrite.fact().shape
    rewrite.set_input(0, rewrite.add("Flatten", data, axis=axis))
    rewrite.set("axis", 1)
    rewrite.give(rewrite.reshape(rewrite.keep()[0], rewrite.add("Shape", data), lengths))


@lowers(13, _SOFTMAXES)
def _over_one_axis(rewrite: NodeRewrite) -> None:
    axis = rewrite.get("axis")
    if _is_last_axis(rewrite, axis):
        rewrite.set("axis", axis)
        return
    order = list(range(rewrite.rank()))
    order[axis], order[-1] = order[-1], order[axis]
    rewrite.set_input(0, rewrite.add("Transpose", rewrite.input(0), perm=order))
    rewrite.set("axis", len(order) - 1)
    rewrite.give(rewrite.add("Transpose", rewrite.keep()[0], perm=order))


@lowers(12, "ArgMax ArgMin")
def _last_of_equals(rewrite: NodeRewrite) -> None:
    if not rewrite.pop("select_last_index"):
        return
    data, axis = rewrite.input(0), rewrite.get("axis")
    rewrite.set_input(0, rewrite.add("Slice", data, starts=[-1], ends=[_BEFORE_THE_START], axes=[axis], steps=[-1]))
    last = rewrite.add("Sub", rewrite.length(data, axis), rewrite.constant(1))
    rewrite.give(rewrite.add("Sub", last, rewrite.keep()[0]))


@raises(11, "OneHot")
def _negative_indices(rewrite: NodeRewrite) -> None:
    indices = rewrite.numbers(0)
    if indices is None or min(indices, default=0) < 0:
        rewrite.warnings.append(
            "from opset 11, OneHot counts a negative index from the end. ONNX Runtime always did; others gave no 1"
        )


@raises(11, "ConvTranspose")
def _odd_padding(rewrite: NodeRewrite) -> None:
    if rewrite.get("output_shape") or rewrite.get("auto_pad").startswith(b"SAME"):
        rewrite.warnings.append(
            "opset 11 moved ConvTranspose's odd unit of automatic padding to the other side. "
            "ONNX Runtime follows the new rule in every opset; others may not"
        )


@raises(4, "LabelEncoder")
@lowers(4, "LabelEncoder")
def _nan_key(rewrite: NodeRewrite) -> None:
    """ONNX Runtime finds a NaN key only from version 4 on."""
    if any(map(math.isnan, rewrite.get("keys_floats") or ())):
        raise NoFormError("has a NaN key, which matches only from version 4 on")


@replaces("Scatter")
def _scatter(rewrite: NodeRewrite) -> None:
    rewrite.give(rewrite.add("ScatterElements", *rewrite.node.input, axis=rewrite.get("axis")))


@raises(10, "Dropout")
@raises(12, "Dropout")
@lowers(12, "Dropout")
def _dropout(rewrite: NodeRewrite) -> None:
    """Outside training it passes its input on, and its mask keeps everything."""
    if rewrite.input(2) and rewrite.numbers(2) != [False]:
        raise NoFormError("may run in training mode")
    data = rewrite.input(0)
    if rewrite.output(1):
        kept = rewrite.constant(1, BOOL if rewrite.source.since >= 10 else rewrite.dtype())
        rewrite.give(data)
        rewrite.give(rewrite.add("Expand", kept, rewrite.add("Shape", data)), 1)
        rewrite.spare.append(rewrite.output(1))
    elif rewrite.opset == 12:
        rewrite.set_input(1, rewrite.constant(rewrite.pop("ratio"), FLOAT32))
    elif rewrite.opset == 11:
        rewrite.drop("seed")
        if rewrite.input(1) and (ratio := rewrite.numbers(1)):
            rewrite.set("ratio", float(ratio[0]))
        del rewrite.node.input[1:]


@raises(14, "BatchNormalization")
@lowers(14, "BatchNormalization")
def _inference_only(rewrite: NodeRewrite) -> None:
    if rewrite.pop("training_mode") or any(rewrite.node.output[1:]):
        raise NoFormError("runs in training mode")
    del rewrite.node.output[1:]


@lowers(14, "GRU LSTM RNN")
def _time_first(rewrite: NodeRewrite) -> None:
    if not rewrite.pop("layout"):
        return
    for slot in (0, 5, 6):
        if rewrite.input(slot):
            rewrite.set_input(slot, rewrite.add("Transpose", rewrite.input(slot), perm=[1, 0, 2]))
    for slot, value in enumerate(rewrite.keep()):
        if value:
            rewrite.give(rewrite.add("Transpose", value, perm=[1, 0, 2] if slot else [2, 0, 1, 3]), slot)


@lowers(29, "Gemm")
def _matrices_only(rewrite: NodeRewrite) -> None:
    if rewrite.rank() != 2:
        raise NoFormError(f"has an input of rank {rewrite.rank()}")
    if rewrite.get("beta") == 0:
        rewrite.set_input(2, "")


@raises(29, "HammingWindow")
def _old_coefficients(rewrite: NodeRewrite) -> None:
    for name, value in _OLD_HAMMING.items():
        rewrite.set(name, value)


@lowers(29, "HammingWindow")
def _fixed_coefficients(rewrite: NodeRewrite) -> None:
    for name, value in _OLD_HAMMING.items():
        if not math.isclose(rewrite.pop(name), value, rel_tol=1e-6):
            raise NoFormError("has other coefficients than the older version")


@lowers(29, "MeanVarianceNormalization")
def _centered_variance(rewrite: NodeRewrite) -> None:
    """Its function then stands in. The older formula can give a negative variance, and NaN."""
    raise NoFormError("takes the variance by another formula")


@raises(24, "Attention")
@lowers(24, "Attention")
def _short_mask(rewrite: NodeRewrite) -> None:
    """A mask that is shorter than the keys is broadcast in opset 23, and padded with "masked" from 24."""
    mask, shape = rewrite.input(3), rewrite.fact(3).shape
    keys = [slot for slot in (1, 4) if rewrite.input(slot)]
    lengths = [(rewrite.fact(slot).shape or (None, None))[-2] for slot in keys]
    if not mask or (shape and shape[-1] is not None and shape[-1] == total(lengths)):
        return
    count = rewrite.length(rewrite.input(1), -2)
    if rewrite.input(4):
        count = rewrite.add("Add", count, rewrite.length(rewrite.input(4), -2))
    count = rewrite.add("Unsqueeze", count, axes=[0])
    if rewrite.opset == 24:
        rewrite.set_input(3, rewrite.add("Expand", mask, count))
        return
    dtype = rewrite.dtype(3)
    if dtype.kind not in ("bool", "float"):
        raise NoFormError("has a mask of integers that may be shorter than the keys")
    pads = rewrite.add("Concat", rewrite.constant([0]), rewrite.add("Sub", count, rewrite.length(mask, -1)), axis=0)
    masked = rewrite.constant(False if dtype == BOOL else -math.inf, dtype)
    rewrite.set_input(3, rewrite.add("Pad", mask, pads, masked, axes=[-1]))


@replaces("Trilu")
def _triangle(rewrite: NodeRewrite) -> None:
    data, dtype = rewrite.input(0), rewrite.dtype()
    zero, one = rewrite.constant(0), rewrite.constant(1)
    rows, columns = (rewrite.add("Range", zero, rewrite.length(data, axis), one) for axis in (-2, -1))
    diagonal = rewrite.add("Unsqueeze", rows, axes=[1])
    if rewrite.input(1):
        diagonal = rewrite.add("Add", diagonal, rewrite.input(1))
    outside = rewrite.add("Less" if rewrite.get("upper") else "Greater", columns, diagonal)
    if dtype == BOOL:  # ONNX Runtime has no Where for booleans.
        rewrite.give(rewrite.add("And", rewrite.add("Not", outside), data))
    else:
        rewrite.give(rewrite.add("Where", outside, rewrite.constant("" if dtype.kind == "string" else 0, dtype), data))


@replaces("Gelu")
def _gelu(rewrite: NodeRewrite) -> None:
    """In the order that exporters wrote before opset 20, which runtimes recognise and fuse."""
    data, dtype = rewrite.input(0), rewrite.dtype()
    if rewrite.get("approximate") == b"tanh":
        cubed = rewrite.add("Pow", data, rewrite.constant(3, dtype))
        inner = rewrite.add("Add", data, rewrite.add("Mul", cubed, rewrite.constant(0.044715, dtype)))
        curve = rewrite.add("Tanh", rewrite.add("Mul", inner, rewrite.constant(math.sqrt(2 / math.pi), dtype)))
    else:
        curve = rewrite.add("Erf", rewrite.add("Div", data, rewrite.constant(math.sqrt(2), dtype)))
    doubled = rewrite.add("Mul", data, rewrite.add("Add", curve, rewrite.constant(1, dtype)))
    rewrite.give(rewrite.add("Mul", doubled, rewrite.constant(0.5, dtype)))
