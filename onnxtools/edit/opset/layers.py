"""Versions of the layers of a network whose meaning or defaults changed, and the layers that older opsets lack."""

import math

from onnxtools.edit.opset.changes import lowers, raises, replaces
from onnxtools.edit.opset.site import BOOL, FLOAT32, NoFormError, Site
from onnxtools.operators.facts import total

_SOFTMAXES = "Hardmax LogSoftmax Softmax"
_BEFORE_THE_START = -(1 << 63)
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


def _is_last_axis(site: Site, axis: int) -> bool:
    shape = site.fact().shape
    return axis == -1 or (shape is not None and axis == len(shape) - 1)


@raises(13, _SOFTMAXES)
def _over_all_later_axes(site: Site) -> None:
    """Up to opset 12 these work on `axis` and all the axes after it, as one. The default was 1, and becomes -1."""
    data, axis = site.input(0), site.get("axis")
    if _is_last_axis(site, axis):
        site.set("axis", axis)
        return
    site.set_input(0, site.add("Flatten", data, axis=axis))
    site.set("axis", 1)
    site.give(site.add("Reshape", site.keep()[0], site.add("Shape", data)))


@lowers(13, _SOFTMAXES)
def _over_one_axis(site: Site) -> None:
    axis = site.get("axis")
    if _is_last_axis(site, axis):
        site.set("axis", axis)
        return
    order = list(range(site.rank()))
    order[axis], order[-1] = order[-1], order[axis]
    site.set_input(0, site.add("Transpose", site.input(0), perm=order))
    site.set("axis", len(order) - 1)
    site.give(site.add("Transpose", site.keep()[0], perm=order))


@lowers(12, "ArgMax ArgMin")
def _last_of_equals(site: Site) -> None:
    if not site.pop("select_last_index"):
        return
    data, axis = site.input(0), site.get("axis")
    site.set_input(0, site.add("Slice", data, starts=[-1], ends=[_BEFORE_THE_START], axes=[axis], steps=[-1]))
    last = site.add("Sub", site.length(data, axis), site.constant(1))
    site.give(site.add("Sub", last, site.keep()[0]))


@raises(11, "OneHot")
def _negative_indices(site: Site) -> None:
    indices = site.numbers(0)
    if indices is None or min(indices, default=0) < 0:
        site.warnings.append(
            "from opset 11, OneHot counts a negative index from the end. ONNX Runtime always did; others gave no 1"
        )


@raises(11, "ConvTranspose")
def _odd_padding(site: Site) -> None:
    if site.get("output_shape") or site.get("auto_pad").startswith(b"SAME"):
        site.warnings.append(
            "opset 11 moved ConvTranspose's odd unit of automatic padding to the other side. "
            "ONNX Runtime follows the new rule in every opset; others may not"
        )


@replaces("Scatter")
def _scatter(site: Site) -> None:
    site.give(site.add("ScatterElements", *site.node.input, axis=site.get("axis")))


@raises(10, "Dropout")
@raises(12, "Dropout")
@lowers(12, "Dropout")
def _dropout(site: Site) -> None:
    """Outside training it passes its input on, and its mask keeps everything."""
    if site.input(2) and site.numbers(2) != [False]:
        raise NoFormError("may run in training mode")
    data = site.input(0)
    if site.output(1):
        kept = site.constant(1, BOOL if site.source.since >= 10 else site.dtype())
        site.give(data)
        site.give(site.add("Expand", kept, site.add("Shape", data)), 1)
        site.spare.append(site.output(1))
    elif site.opset == 12:
        site.set_input(1, site.constant(site.pop("ratio"), FLOAT32))
    elif site.opset == 11:
        site.drop("seed")
        if site.input(1) and (ratio := site.numbers(1)):
            site.set("ratio", float(ratio[0]))
        del site.node.input[1:]


@raises(14, "BatchNormalization")
@lowers(14, "BatchNormalization")
def _inference_only(site: Site) -> None:
    if site.pop("training_mode") or any(site.node.output[1:]):
        raise NoFormError("runs in training mode")
    del site.node.output[1:]


@lowers(14, "GRU LSTM RNN")
def _time_first(site: Site) -> None:
    if not site.pop("layout"):
        return
    for slot in (0, 5, 6):
        if site.input(slot):
            site.set_input(slot, site.add("Transpose", site.input(slot), perm=[1, 0, 2]))
    for slot, value in enumerate(site.keep()):
        if value:
            site.give(site.add("Transpose", value, perm=[1, 0, 2] if slot else [2, 0, 1, 3]), slot)


@lowers(29, "Gemm")
def _matrices_only(site: Site) -> None:
    if site.rank() != 2:
        raise NoFormError(f"has an input of rank {site.rank()}")
    if site.get("beta") == 0:
        site.set_input(2, "")


@raises(29, "HammingWindow")
def _old_coefficients(site: Site) -> None:
    for name, value in _OLD_HAMMING.items():
        site.set(name, value)


@lowers(29, "HammingWindow")
def _fixed_coefficients(site: Site) -> None:
    for name, value in _OLD_HAMMING.items():
        if not math.isclose(site.pop(name), value, rel_tol=1e-6):
            raise NoFormError("has other coefficients than the older version")


@lowers(29, "MeanVarianceNormalization")
def _centered_variance(site: Site) -> None:
    """Its function then stands in. The older formula can give a negative variance, and NaN."""
    raise NoFormError("takes the variance by another formula")


@raises(24, "Attention")
@lowers(24, "Attention")
def _short_mask(site: Site) -> None:
    """A mask that is shorter than the keys is broadcast in opset 23, and padded with "masked" from 24."""
    mask, shape = site.input(3), site.fact(3).shape
    keys = [slot for slot in (1, 4) if site.input(slot)]
    lengths = [(site.fact(slot).shape or (None, None))[-2] for slot in keys]
    if not mask or (shape and shape[-1] is not None and shape[-1] == total(lengths)):
        return
    count = site.length(site.input(1), -2)
    if site.input(4):
        count = site.add("Add", count, site.length(site.input(4), -2))
    count = site.add("Unsqueeze", count, axes=[0])
    if site.opset == 24:
        site.set_input(3, site.add("Expand", mask, count))
        return
    dtype = site.dtype(3)
    if dtype.kind not in ("bool", "float"):
        raise NoFormError("has a mask of integers that may be shorter than the keys")
    pads = site.add("Concat", site.constant([0]), site.add("Sub", count, site.length(mask, -1)), axis=0)
    masked = site.constant(False if dtype == BOOL else -math.inf, dtype)
    site.set_input(3, site.add("Pad", mask, pads, masked, axes=[-1]))


@replaces("Trilu")
def _triangle(site: Site) -> None:
    data, dtype = site.input(0), site.dtype()
    zero, one = site.constant(0), site.constant(1)
    rows, columns = (site.add("Range", zero, site.length(data, axis), one) for axis in (-2, -1))
    diagonal = site.add("Unsqueeze", rows, axes=[1])
    if site.input(1):
        diagonal = site.add("Add", diagonal, site.input(1))
    outside = site.add("Less" if site.get("upper") else "Greater", columns, diagonal)
    if dtype == BOOL:  # ONNX Runtime has no Where for booleans.
        site.give(site.add("And", site.add("Not", outside), data))
    else:
        site.give(site.add("Where", outside, site.constant("" if dtype.kind == "string" else 0, dtype), data))


@replaces("Gelu")
def _gelu(site: Site) -> None:
    """In the order that exporters wrote before opset 20, which runtimes recognise and fuse."""
    data, dtype = site.input(0), site.dtype()
    if site.get("approximate") == b"tanh":
        cubed = site.add("Pow", data, site.constant(3, dtype))
        inner = site.add("Add", data, site.add("Mul", cubed, site.constant(0.044715, dtype)))
        curve = site.add("Tanh", site.add("Mul", inner, site.constant(math.sqrt(2 / math.pi), dtype)))
    else:
        curve = site.add("Erf", site.add("Div", data, site.constant(math.sqrt(2), dtype)))
    doubled = site.add("Mul", data, site.add("Add", curve, site.constant(1, dtype)))
    site.give(site.add("Mul", doubled, site.constant(0.5, dtype)))
