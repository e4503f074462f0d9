"""The normalizations in terms of older operators.

onnx's own functions take the variance as the mean square less the squared mean, which loses every digit where the mean
is large. These center the values first, in the order that runtimes recognise and fuse.
"""

from onnxtools import dtypes
from onnxtools.dtypes import DType
from onnxtools.edit.opset.changes import raises, replaces
from onnxtools.edit.opset.node_rewrite import FLOAT32, NodeRewrite


def _working_type(rewrite: NodeRewrite) -> DType:
    """`stash_type` asks for float32 even where the input is more precise, which no runtime takes as a limit."""
    stash = dtypes.from_number(rewrite.get("stash_type") or FLOAT32.number)
    return rewrite.dtype() if rewrite.dtype().name == "float64" else stash


def _trailing_axes(rewrite: NodeRewrite) -> list[int]:
    axis = rewrite.get("axis")
    return list(range(axis if axis < 0 else axis - rewrite.rank(), 0))


def _root_mean_square(rewrite: NodeRewrite, value: str, axes: list[int]) -> str:
    dtype = _working_type(rewrite)
    mean_square = rewrite.add("ReduceMean", rewrite.add("Pow", value, rewrite.constant(2, dtype)), axes=axes)
    return rewrite.add("Sqrt", rewrite.add("Add", mean_square, rewrite.constant(rewrite.get("epsilon"), dtype)))


def _standardize(rewrite: NodeRewrite, value: str, axes: list[int]) -> tuple[str, str, str]:
    """The standardized value in the input's type, with its mean and its standard deviation."""
    value = rewrite.cast(value, _working_type(rewrite))
    mean = rewrite.add("ReduceMean", value, axes=axes)
    centered = rewrite.add("Sub", value, mean)
    deviation = _root_mean_square(rewrite, centered, axes)
    return rewrite.cast(rewrite.add("Div", centered, deviation), rewrite.dtype()), mean, deviation


@replaces("LayerNormalization")
def _layer_normalization(rewrite: NodeRewrite) -> None:
    standard, mean, deviation = _standardize(rewrite, rewrite.input(0), _trailing_axes(rewrite))
    scaled = rewrite.add("Mul", standard, rewrite.input(1))
    rewrite.give(rewrite.add("Add", scaled, rewrite.input(2)) if rewrite.input(2) else scaled)
    stash = dtypes.from_number(rewrite.get("stash_type"))
    if rewrite.output(1):
        rewrite.give(rewrite.cast(mean, stash), 1)
    if rewrite.output(2):
        rewrite.give(rewrite.cast(rewrite.add("Reciprocal", deviation), stash), 2)
    rewrite.spare += rewrite.node.output[1:]


@replaces("RMSNormalization")
def _rms_normalization(rewrite: NodeRewrite) -> None:
    value = rewrite.cast(rewrite.input(0), _working_type(rewrite))
    normalized = rewrite.add("Div", value, _root_mean_square(rewrite, value, _trailing_axes(rewrite)))
    rewrite.give(rewrite.add("Mul", rewrite.cast(normalized, rewrite.dtype(1)), rewrite.input(1)))


@raises(21, "GroupNormalization")
def _weights_for_each_channel(rewrite: NodeRewrite) -> None:
    """Opset 18 has one scale and one bias for each group."""
    channels = rewrite.add("Gather", rewrite.add("Shape", rewrite.input(0)), rewrite.constant([1]))
    members = rewrite.add("Div", channels, rewrite.constant([rewrite.get("num_groups")]))
    for slot in (1, 2):
        repeated = rewrite.add("Expand", rewrite.add("Reshape", rewrite.input(slot), shape=[-1, 1]), members)
        rewrite.set_input(slot, rewrite.add("Reshape", repeated, shape=[-1]))


@replaces("GroupNormalization")
def _group_normalization(rewrite: NodeRewrite) -> None:
    """No Reshape may leave a length to a -1 beside the batch, which can be 0."""
    data, count = rewrite.input(0), rewrite.get("num_groups")
    shape = rewrite.add("Shape", data)
    batch = rewrite.add("Slice", shape, starts=[0], ends=[1])
    row = rewrite.add("ReduceProd", rewrite.add("Slice", shape, starts=[1], ends=[rewrite.rank()]))
    members = rewrite.add("Div", row, rewrite.constant([count]))
    groups = rewrite.add("Reshape", data, rewrite.add("Concat", batch, rewrite.constant([count]), members, axis=0))
    value, _, _ = _standardize(rewrite, groups, [2])
    is_by_channel = rewrite.source.since >= 21
    if is_by_channel:
        value = rewrite.reshape(value, shape, rewrite.fact().shape)
    column = [-1, *[1] * (rewrite.rank() - 2 if is_by_channel else 1)]
    scale, bias = (rewrite.add("Reshape", rewrite.input(slot), shape=column) for slot in (1, 2))
    value = rewrite.add("Add", rewrite.add("Mul", value, scale), bias)
    rewrite.give(value if is_by_channel else rewrite.reshape(value, shape, rewrite.fact().shape))
