"""Raising the operators of the first opsets, which had Caffe2's attributes and no general broadcasting."""

import onnx

from onnxtools.edit.opset.changes import raises
from onnxtools.edit.opset.node_rewrite import NodeRewrite, NoFormError

_IN_PLACE = (
    "Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log "
    "Max Mean Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh"
)


@raises(6, _IN_PLACE)
@raises(7, "GRU LSTM RNN")
def _without_hints(rewrite: NodeRewrite) -> None:
    """These attributes told a runtime what it can see for itself."""
    rewrite.drop("consumed_inputs", "output_sequence")


@raises(7, "Gemm")
def _always_broadcast(rewrite: NodeRewrite) -> None:
    rewrite.drop("broadcast")


@raises(6, "Selu")
def _rounder_defaults(rewrite: NodeRewrite) -> None:
    _without_hints(rewrite)
    for name in ("alpha", "gamma"):
        rewrite.set(name, rewrite.get(name))


@raises(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor")
def _broadcast_from_the_end(rewrite: NodeRewrite) -> None:
    """`axis` says where the second input's axes start among those of the first."""
    broadcasts, axis = rewrite.pop("broadcast"), rewrite.pop("axis")
    if broadcasts and axis is not None:
        _align(rewrite, axis % rewrite.rank(0))


@raises(7, "PRelu")
def _slope_by_channel(rewrite: NodeRewrite) -> None:
    if rewrite.rank(1) == 1 and rewrite.rank(0) > 1:
        _align(rewrite, 1)


def _align(rewrite: NodeRewrite, axis: int) -> None:
    if trailing := list(range(rewrite.rank(1), rewrite.rank(0) - axis)):
        rewrite.set_input(1, rewrite.add("Unsqueeze", rewrite.input(1), axes=trailing))


@raises(7, "BatchNormalization Dropout")
def _test_mode(rewrite: NodeRewrite) -> None:
    if not rewrite.pop("is_test"):
        raise NoFormError("runs in training mode")


@raises(9, "BatchNormalization")
def _spatial(rewrite: NodeRewrite) -> None:
    if not rewrite.pop("spatial"):
        raise NoFormError("has spatial=0")


@raises(4, "Concat")
@raises(2, "Split")
def _state_the_axis(rewrite: NodeRewrite) -> None:
    if rewrite.get("axis") is None:
        rewrite.set("axis", 1 if rewrite.node.op_type == "Concat" else 0)


@raises(5, "Reshape")
def _shape_to_input(rewrite: NodeRewrite) -> None:
    _without_hints(rewrite)
    rewrite.set_input(1, rewrite.constant(rewrite.pop("shape") or []))


@raises(6, "Cast")
def _type_by_number(rewrite: NodeRewrite) -> None:
    rewrite.set("to", onnx.TensorProto.DataType.Value(rewrite.get("to").decode().upper()))


@raises(2, "GlobalLpPool LpPool")
def _whole_exponent(rewrite: NodeRewrite) -> None:
    exponent = rewrite.get("p")
    if exponent != int(exponent):
        raise NoFormError(f"has p={exponent}")
    rewrite.set("p", int(exponent))


@raises(7, "Upsample")
def _scales_for_each_axis(rewrite: NodeRewrite) -> None:
    rewrite.set("scales", [1.0, 1.0, rewrite.pop("height_scale"), rewrite.pop("width_scale")])
    if rewrite.get("mode") == b"bilinear":
        rewrite.set("mode", "linear")
