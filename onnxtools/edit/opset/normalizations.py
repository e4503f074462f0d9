"""The normalizations in terms of older operators.

onnx's own functions take the variance as the mean square less the squared mean, which loses every digit where the mean
is large. These center the values first, in the order that runtimes recognise and fuse.
"""

from onnxtools import dtypes
from onnxtools.dtypes import DType
from onnxtools.edit.opset.changes import raises, replaces
from onnxtools.edit.opset.site import FLOAT32, Site


def _working_type(site: Site) -> DType:
    """`stash_type` asks for float32 even where the input is more precise, which no runtime takes as a limit."""
    stash = dtypes.from_number(site.get("stash_type") or FLOAT32.number)
    return site.dtype() if site.dtype().name == "float64" else stash


def _trailing_axes(site: Site) -> list[int]:
    axis = site.get("axis")
    return list(range(axis if axis < 0 else axis - site.rank(), 0))


def _root_mean_square(site: Site, value: str, axes: list[int]) -> str:
    dtype = _working_type(site)
    mean_square = site.add("ReduceMean", site.add("Pow", value, site.constant(2, dtype)), axes=axes)
    return site.add("Sqrt", site.add("Add", mean_square, site.constant(site.get("epsilon"), dtype)))


def _standardize(site: Site, value: str, axes: list[int]) -> tuple[str, str, str]:
    """The standardized value in the input's type, with its mean and its standard deviation."""
    value = site.cast(value, _working_type(site))
    mean = site.add("ReduceMean", value, axes=axes)
    centered = site.add("Sub", value, mean)
    deviation = _root_mean_square(site, centered, axes)
    return site.cast(site.add("Div", centered, deviation), site.dtype()), mean, deviation


@replaces("LayerNormalization")
def _layer_normalization(site: Site) -> None:
    standard, mean, deviation = _standardize(site, site.input(0), _trailing_axes(site))
    scaled = site.add("Mul", standard, site.input(1))
    site.give(site.add("Add", scaled, site.input(2)) if site.input(2) else scaled)
    stash = dtypes.from_number(site.get("stash_type"))
    if site.output(1):
        site.give(site.cast(mean, stash), 1)
    if site.output(2):
        site.give(site.cast(site.add("Reciprocal", deviation), stash), 2)
    site.spare += site.node.output[1:]


@replaces("RMSNormalization")
def _rms_normalization(site: Site) -> None:
    value = site.cast(site.input(0), _working_type(site))
    normalized = site.add("Div", value, _root_mean_square(site, value, _trailing_axes(site)))
    site.give(site.add("Mul", site.cast(normalized, site.dtype(1)), site.input(1)))


@raises(21, "GroupNormalization")
def _weights_for_each_channel(site: Site) -> None:
    """Opset 18 has one scale and one bias for each group."""
    channels = site.add("Gather", site.add("Shape", site.input(0)), site.constant([1]))
    members = site.add("Div", channels, site.constant([site.get("num_groups")]))
    for slot in (1, 2):
        repeated = site.add("Expand", site.add("Reshape", site.input(slot), shape=[-1, 1]), members)
        site.set_input(slot, site.add("Reshape", repeated, shape=[-1]))


@replaces("GroupNormalization")
def _group_normalization(site: Site) -> None:
    data = site.input(0)
    groups = site.add("Reshape", data, shape=[0, site.get("num_groups"), -1])
    value, _, _ = _standardize(site, groups, [2])
    shape = site.add("Shape", data)
    if site.source.since >= 21:
        by_channel = site.add("Concat", site.add("Slice", shape, starts=[0], ends=[2]), site.constant([-1]), axis=0)
        value = site.add("Reshape", value, by_channel)
    scale, bias = (site.add("Reshape", site.input(slot), shape=[-1, 1]) for slot in (1, 2))
    site.give(site.add("Reshape", site.add("Add", site.add("Mul", value, scale), bias), shape))
