"""Raising the operators of the first opsets, which had Caffe2's attributes and no general broadcasting."""

import onnx

from onnxtools.edit.opset.changes import raises
from onnxtools.edit.opset.site import NoFormError, Site

_IN_PLACE = (
    "Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log "
    "Max Mean Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh"
)


@raises(6, _IN_PLACE)
@raises(7, "GRU LSTM RNN")
def _without_hints(site: Site) -> None:
    """These attributes told a runtime what it can see for itself."""
    site.drop("consumed_inputs", "output_sequence")


@raises(7, "Gemm")
def _always_broadcast(site: Site) -> None:
    site.drop("broadcast")


@raises(6, "Selu")
def _rounder_defaults(site: Site) -> None:
    _without_hints(site)
    for name in ("alpha", "gamma"):
        site.set(name, site.get(name))


@raises(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor")
def _broadcast_from_the_end(site: Site) -> None:
    """`axis` says where the second input's axes start among those of the first."""
    broadcasts, axis = site.pop("broadcast"), site.pop("axis")
    if broadcasts and axis is not None:
        _align(site, axis % site.rank(0))


@raises(7, "PRelu")
def _slope_by_channel(site: Site) -> None:
    if site.rank(1) == 1 and site.rank(0) > 1:
        _align(site, 1)


def _align(site: Site, axis: int) -> None:
    if trailing := list(range(site.rank(1), site.rank(0) - axis)):
        site.set_input(1, site.add("Unsqueeze", site.input(1), axes=trailing))


@raises(7, "BatchNormalization Dropout")
def _test_mode(site: Site) -> None:
    if not site.pop("is_test"):
        raise NoFormError("runs in training mode")


@raises(9, "BatchNormalization")
def _spatial(site: Site) -> None:
    if not site.pop("spatial"):
        raise NoFormError("has spatial=0")


@raises(4, "Concat")
@raises(2, "Split")
def _state_the_axis(site: Site) -> None:
    if site.get("axis") is None:
        site.set("axis", 1 if site.node.op_type == "Concat" else 0)


@raises(5, "Reshape")
def _shape_to_input(site: Site) -> None:
    _without_hints(site)
    site.set_input(1, site.constant(site.pop("shape") or []))


@raises(6, "Cast")
def _type_by_number(site: Site) -> None:
    site.set("to", onnx.TensorProto.DataType.Value(site.get("to").decode().upper()))


@raises(2, "GlobalLpPool LpPool")
def _whole_exponent(site: Site) -> None:
    exponent = site.get("p")
    if exponent != int(exponent):
        raise NoFormError(f"has p={exponent}")
    site.set("p", int(exponent))


@raises(7, "Upsample")
def _scales_for_each_axis(site: Site) -> None:
    site.set("scales", [1.0, 1.0, site.pop("height_scale"), site.pop("width_scale")])
    if site.get("mode") == b"bilinear":
        site.set("mode", "linear")
