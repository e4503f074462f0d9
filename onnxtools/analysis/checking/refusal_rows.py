"""Values that a CPU kernel refuses or computes wrongly, although onnx's checker and rules let them pass.

A row says only which nodes it is about. Which releases fail on them, and whether in the load, the first run or its
values, is measured: `scripts/refusal_examples.py` has a pair of models for each name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxtools.operators.call import Call, Unknown

ANY_OPERATOR = "*"
"""For a row about attributes that any node may have."""
_CONVOLUTIONS = "Conv ConvTranspose ConvInteger QLinearConv com.microsoft.FusedConv"
_POOLS = "MaxPool AveragePool LpPool"
_RECURRENT = "RNN GRU LSTM"
_RESIZING = "Resize Upsample"
_QUANTIZING = "QuantizeLinear DequantizeLinear"
_COORDINATES = (
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize "
    "tf_half_pixel_for_nn"
)
_PAST_END = "ceil_mode=1, count_include_pad=1 and a last window that can reach past the end"
_PAD_APART = "pad with a Pad node and set count_include_pad=0"
_ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil"
_ACTIVATIONS = "affine relu leakyrelu thresholdedrelu tanh scaledtanh sigmoid hardsigmoid elu softsign softplus"


@dataclass(frozen=True, slots=True)
class Row:
    """One kind of node that some release fails on."""

    name: str
    operators: str
    applies: Callable[[Call], object]
    what: str
    """It follows "can't run Conv with". `{name}` stands for the value of an attribute."""
    fix: str
    stored: int | None = None
    """An input that must be an initializer for the row to apply, since the kernel reads it as it is created."""
    reads: range | None = None
    """How often other nodes must read the output for the row to apply, since a fusion looks only at such nodes."""
    between: str = ""
    """Operators, of which the node's first source and all its readers must be one for the row to apply."""


def _spelling(name: str, operators: str, attribute: str, words: str, when: Callable[[Call], bool] | None = None) -> Row:
    def applies(call: Call) -> bool:
        # An empty string means the default to some kernels.
        return call.text(attribute, "") not in ("", *words.split()) and (when is None or when(call))

    return Row(name, operators, applies, f"{attribute}={{{attribute}}}", f"use one of {', '.join(words.split())}")


def _number(name: str, operators: str, attribute: str, refused: Callable[[float], bool], fix: str) -> Row:
    def applies(call: Call) -> bool:
        value = call.node.get(attribute)
        return isinstance(value, int | float) and refused(value)

    return Row(name, operators, applies, f"{attribute}={{{attribute}}}", fix)


def _switch(name: str, operators: str, attribute: str) -> Row:
    return _number(name, operators, attribute, lambda value: value not in (0, 1), "use 0 or 1")


def _ranks(name: str, operators: str, allowed: dict[int, tuple[int, ...]], fix: str) -> Row:
    """`allowed` has the ranks of some inputs, by position."""

    def applies(call: Call) -> bool:
        shapes = {slot: call.fact(slot).shape for slot in allowed if call.has(slot)}
        return any(shape is not None and len(shape) not in allowed[slot] for slot, shape in shapes.items())

    return Row(name, operators, applies, "inputs of these ranks", fix)


def _idle_cast_like(name: str, between: str) -> Row:
    """Where its neighbours have no float16 kernel, the runtime retypes the Cast that it expands to, but not `to`."""

    def applies(call: Call) -> bool:
        return str(call.dtype(0)) == str(call.dtype(1)) == "float16"

    what = "float16 on both sides, between arithmetic nodes"
    return Row(name, "CastLike", applies, what, "remove the node, which changes nothing", between=between)


def _pads_reach_kernel(call: Call) -> bool:
    return any(pad >= size for pad, size in zip(call.integers("pads"), call.integers("kernel_shape") * 2, strict=True))


def _has_empty_list(call: Call) -> bool:
    return any(each.kind in ("ints", "floats", "strings") and not each.value for each in call.node.attributes.values())


def _iter_partial_windows(call: Call) -> Iterator[bool]:
    """For each last window that `ceil_mode` adds to a pool, whether it starts in the input and not in the padding."""
    if not call.integer("ceil_mode") or call.text("auto_pad", "").startswith("SAME"):
        return
    kernel = call.integers("kernel_shape")
    count = len(kernel)
    strides, dilations = (call.integers(name, (1,) * count) for name in ("strides", "dilations"))
    pads = call.integers("pads", (0,) * 2 * count)
    for axis, extent in enumerate(call.shape(0, rank=count + 2)[2:]):
        width, stride = (kernel[axis] - 1) * dilations[axis] + 1, max(strides[axis], 1)
        # A free length stands for any, and only its remainder by the stride matters.
        for length in [extent] if isinstance(extent, int) else range(width, width + min(stride, 64)):
            travel = length + pads[axis] + pads[axis + count] - width
            if travel % stride:
                yield (travel // stride + 1) * stride < length + pads[axis]


def _averages_past_end(call: Call) -> bool:
    return bool(call.integer("count_include_pad")) and any(_iter_partial_windows(call))


def _misses_columns(call: Call, weight: int, slots: tuple[int, ...]) -> bool:
    """A matrix takes one scale or zero point, or one for each column."""
    matrix = call.shape(weight)
    for shape in (call.shape(slot) for slot in slots if call.has(slot)):
        known = all(isinstance(size, int) for size in (*shape, *matrix[-2:]))
        if known and len(matrix) == 2 and shape not in ((), (1,), matrix[1:], (1, matrix[1])):
            return True
    return False


def _misses_filters(call: Call) -> bool:
    filters = call.shape(3)[0]
    return isinstance(filters, int) and any(_has_several(call, n) and call.fact(n).size != filters for n in (4, 5))


def _statistics_miss_input(call: Call) -> bool:
    rank = 1 if call.flag("spatial", default=True) else len(call.shape(0)) - 1
    return any(len(call.shape(slot)) != rank for slot in range(1, 5))


def _pads_twice(call: Call) -> bool:
    return call.text("auto_pad") not in ("", "NOTSET") and bool(call.integers("pads"))


def _same_and_dilated(call: Call) -> bool:
    return call.text("auto_pad").startswith("SAME") and max(call.integers("dilations")) > 1


def _scales(call: Call) -> list[float]:
    """Those of a Resize or an Upsample, for every axis."""
    if "scales" in call.node.attributes:
        return list(call.floats("scales"))
    elements = call.fact(1 if call.version < 11 else 2).value or ()
    given = [element for element in elements if isinstance(element, float)]
    if not given or len(given) != len(elements):
        raise Unknown
    if not call.integers("axes", ()):
        return given
    scales = [1.0] * len(call.shape(0))
    for axis, scale in zip(call.integers("axes"), given, strict=True):
        scales[axis] = scale
    return scales


def _is_channels_last(scales: list[float]) -> bool:
    return len(scales) == 4 and scales[0] == scales[3] == 1


def _linear_on_other_axes(call: Call) -> bool:
    scales = _scales(call)
    planes = len(scales) in (2, 3) or (len(scales) in (4, 5) and scales[:2] == [1, 1])
    return call.text("mode") == "linear" and not planes and not _is_channels_last(scales)


def _cubic_on_other_axes(call: Call) -> bool:
    scales = _scales(call)
    planes = len(scales) == 2 or (len(scales) == 4 and scales[:2] == [1, 1])
    return call.text("mode") == "cubic" and not planes and not _is_channels_last(scales)


def _cubic_channels_last(call: Call) -> bool:
    scales = _scales(call)
    return call.text("mode") == "cubic" and _is_channels_last(scales) and scales[1] != 1


def _is_nearest(call: Call) -> bool:
    return call.text("mode", "nearest") == "nearest"


def _excludes_without_filter(call: Call) -> bool:
    filters = call.text("mode", "nearest") == "cubic" or call.integer("antialias", 0)
    return bool(call.integer("exclude_outside")) and not filters


def _activations(call: Call) -> list[str]:
    names = call.node.attributes.get("activations")
    return [name.decode(errors="replace") for name in names.value] if names and names.kind == "strings" else []


def _miscounts_activations(call: Call) -> bool:
    directions = 2 if call.text("direction", "") == "bidirectional" else 1
    wanted = {"RNN": 1, "GRU": 2, "LSTM": 3}[call.node.op_type] * directions
    # RNN's default lists two, so its kernel takes two for one direction as well.
    return len(_activations(call)) not in (0, wanted, 2 if call.node.op_type == "RNN" else 0)


def _scale_misses_axis(call: Call) -> bool:
    data, scale, axis = call.shape(0), call.shape(1), call.integer("axis", 1)
    if call.integer("block_size", 0) or len(scale) != 1 or not isinstance(scale[0], int) or scale[0] == 1:
        return False
    return not -len(data) <= axis < len(data) or (isinstance(data[axis], int) and data[axis] != scale[0])


def _has_several(call: Call, slot: int) -> bool:
    size = call.fact(slot).size
    return isinstance(size, int) and size > 1


def _is_of_kind(call: Call, slot: int, *kinds: str) -> bool:
    dtype = call.dtype(slot)
    return dtype is not None and dtype.kind in kinds


def _saturates_other_type(call: Call) -> bool:
    target = call.element_type("to")
    return call.integer("saturate") == 0 and target is not None and not (target.kind == "float" and target.bits == 8)


def _weight_misses_heads(call: Call) -> bool:
    columns, heads = call.shape(1, rank=2)[1], call.count("num_heads", least=1)
    sizes = call.integers("qkv_hidden_sizes", ()) or ((columns // 3,) if isinstance(columns, int) else ())
    return any(size % heads for size in sizes)


def _miscounts_directions(call: Call) -> bool:
    scanned = call.integer("num_scan_inputs")
    counts = {
        "directions": scanned,
        "scan_input_directions": scanned,
        "scan_output_directions": len(call.node.outputs) - (len(call.inputs) - scanned),
    }
    return any(len(call.integers(name)) != count for name, count in counts.items() if name in call.node.attributes)


def _has_odd_direction(call: Call) -> bool:
    directions = {*call.integers("scan_input_directions", ()), *call.integers("scan_output_directions", ())}
    return not directions <= {0, 1}


def _labels_miss_scores(call: Call) -> bool:
    scores, labels = call.shape(0), call.shape(1)
    fixed = all(isinstance(size, int) for size in (*scores, *labels))
    return fixed and scores[:1] + scores[2:] != labels


def _has_blank_bias(call: Call) -> bool:
    dtype = call.dtype(0)
    return call.node.inputs[2] == "" and dtype is not None and dtype.name in ("float32", "float16")


def _input_misses_k(call: Call) -> bool:
    width = call.shape(0)[-1]
    return isinstance(width, int) and width != call.integer("K", width)


# fmt: off
ROWS = (
    _spelling("auto-pad", f"{_CONVOLUTIONS} {_POOLS}", "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"),
    Row("pads-twice", _CONVOLUTIONS, _pads_twice, "both pads and auto_pad={auto_pad}", "remove one of the two"),
    Row("same-dilated", "Conv ConvInteger QLinearConv com.microsoft.FusedConv", _same_and_dilated,
        "auto_pad={auto_pad} and dilations={dilations}", "state the padding in `pads`"),
    Row("pool-pads", f"{_POOLS} MaxUnpool", _pads_reach_kernel,
        "pads={pads} for kernel_shape={kernel_shape}", "keep each pad below the kernel's size, and add a Pad node"),
    Row("average-past-end-7", "AveragePool", lambda call: call.version < 19 and _averages_past_end(call),
        _PAST_END, _PAD_APART),
    Row("average-past-end-19", "AveragePool", lambda call: call.version >= 19 and _averages_past_end(call),
        _PAST_END, _PAD_APART),
    Row("window-in-padding", _POOLS, lambda call: not all(_iter_partial_windows(call)),
        "ceil_mode=1 and a last window that can start past the input", "use ceil_mode=0, with `pads` to suit"),
    Row("empty-list", ANY_OPERATOR, _has_empty_list, "an attribute that is an empty list", "remove that attribute"),
    _switch("storage-order", "MaxPool", "storage_order"),

    _spelling("resize-mode", _RESIZING, "mode", "nearest linear cubic"),
    _spelling("resize-coordinates", "Resize", "coordinate_transformation_mode", _COORDINATES),
    _spelling("resize-rounding", "Resize", "nearest_mode", _ROUNDINGS, _is_nearest),
    _spelling("resize-policy", "Resize", "keep_aspect_ratio_policy", "stretch not_larger not_smaller"),
    Row("resize-linear-axes", _RESIZING, _linear_on_other_axes,
        "linear scaling of these axes", "scale only the last two axes of four, or the last three of five"),
    Row("resize-cubic-axes", _RESIZING, _cubic_on_other_axes,
        "cubic scaling of these axes", "scale only the last two axes of four"),
    Row("resize-cubic-channels-last", "Resize", _cubic_channels_last,
        "cubic scaling of channels-last data", "transpose the channels to axis 1"),
    Row("resize-antialias", "Resize", lambda call: call.integer("antialias") and _is_nearest(call),
        "antialias in the mode nearest", "remove `antialias`"),
    Row("resize-exclude", "Resize", _excludes_without_filter,
        "exclude_outside in this mode", "remove `exclude_outside`"),
    Row("resize-scales", "Resize", lambda call: min(_scales(call)) <= 0, "a scale of 0 or less", "use positive scales"),
    Row("upsample-scales", "Upsample", lambda call: min(_scales(call)) < 1, "a scale below 1", "use Resize"),
    _spelling("grid-mode-16", "GridSample", "mode", "bilinear nearest bicubic", lambda call: call.version < 20),
    _spelling("grid-mode-20", "GridSample", "mode", "linear nearest cubic", lambda call: call.version >= 20),
    _spelling("grid-padding", "GridSample", "padding_mode", "zeros border reflection"),
    Row("grid-cubic-volume", "GridSample", lambda call: call.text("mode") == "cubic" and len(call.shape(0)) == 5,
        "cubic sampling of a volume", "use the mode linear"),
    _spelling("roi-mode", "RoiAlign", "mode", "avg max", lambda call: call.text("mode").lower() not in ("avg", "max")),
    _number("roi-sampling", "RoiAlign", "sampling_ratio", lambda ratio: ratio < 0, "use 0 for an adaptive ratio"),
    _switch("box-format", "NonMaxSuppression", "center_point_box"),

    _number("recurrent-layout", _RECURRENT, "layout", lambda layout: layout != 0, "transpose the data to layout 0"),
    _number("recurrent-clip", "GRU LSTM", "clip", lambda clip: clip <= 0, "remove `clip` to clip nothing"),
    Row("recurrent-size", _RECURRENT, lambda call: "hidden_size" not in call.node.attributes,
        "no hidden_size", "state `hidden_size`"),
    _spelling("recurrent-direction", _RECURRENT, "direction", "forward reverse bidirectional"),
    Row("activation-count", _RECURRENT, _miscounts_activations,
        "that number of activations", "list each activation once for each direction"),
    Row("activation-name", _RECURRENT,
        lambda call: any(name.lower() not in _ACTIVATIONS.split() for name in _activations(call)),
        "activations={activations}", "use those that ONNX lists for the operator"),
    Row("scan-directions", "Scan", _miscounts_directions,
        "that number of directions", "give one for each scanned input or output"),
    Row("scan-direction", "Scan", _has_odd_direction, "a direction other than 0 or 1", "use 0 or 1"),

    Row("scale-axis", _QUANTIZING, _scale_misses_axis,
        "a scale whose length is not that of its axis", "set `axis`, whose default is 1, to the scale's axis"),
    Row("integer-conv-zero-point", "ConvInteger", lambda call: _has_several(call, 3),
        "a zero point for each channel", "quantize the weight per tensor"),
    Row("integer-matmul-zero-point", "MatMulInteger", lambda call: _has_several(call, 2),
        "a zero point for each row", "quantize the first input per tensor"),
    Row("integer-matmul-columns", "MatMulInteger", lambda call: _misses_columns(call, 1, (3,)),
        "zero points that are not one for each column", "quantize the weight along its last axis"),
    Row("linear-matmul-columns", "QLinearMatMul", lambda call: _misses_columns(call, 3, (4, 5)),
        "scales or zero points that are not one for each column", "quantize the weight along its last axis"),
    Row("linear-conv-filters", "QLinearConv", _misses_filters,
        "scales or zero points that are not one for each filter", "quantize the weight along axis 0"),
    Row("linear-activations", "QLinearConv QLinearMatMul",
        lambda call: any(_has_several(call, slot) for slot in (1, 2, 6, 7)),
        "several scales or zero points for its input or output", "quantize activations per tensor"),
    _number("two-bits", "com.microsoft.MatMulNBits", "bits", lambda bits: bits == 2, "quantize to 4 bits"),
    Row("eight-bits", "com.microsoft.MatMulNBits",
        lambda call: call.integer("bits") == 8 and call.integer("accuracy_level", 0) != 4,
        "bits=8", "quantize to 4 bits"),
    Row("eight-bits-in-int8", "com.microsoft.MatMulNBits",
        lambda call: call.integer("bits") == 8 and call.integer("accuracy_level") == 4, "bits=8", "quantize to 4 bits"),
    _number("odd-bits", "com.microsoft.MatMulNBits", "bits", lambda bits: bits not in (2, 4, 8), "quantize to 4 bits"),
    _number("block-size", "com.microsoft.MatMulNBits", "block_size",
            lambda size: size < 16 or int(size).bit_count() > 1, "use a power of two from 16 on"),
    Row("packed-inner-size", "com.microsoft.MatMulNBits", _input_misses_k,
        "K={K} for an input of another width", "correct `K`"),
    _number("negative-block", _QUANTIZING, "block_size", lambda size: size < 0, "use 0 for no blocks"),
    _number("cast-target", "Cast", "to", lambda to: to == 0, "name an element type"),
    _idle_cast_like("cast-like-float16", "Add Conv Div Mul Sub"),
    _idle_cast_like("cast-like-float16-product", "Add Conv Div Mul Sub Gemm MatMul"),
    _spelling("cast-rounding", "Cast", "round_mode", "up down nearest"),
    Row("cast-saturate", "Cast", _saturates_other_type, "saturate=0 for a type other than float8", "remove `saturate`"),

    Row("batch-norm-statistics", "BatchNormalization", _statistics_miss_input, "statistics of this rank",
        "give one number for each channel, and remove any `spatial`"),
    _number("lrn-size", "LRN", "size", lambda size: size <= 0 or size % 2 == 0, "use an odd size"),
    _number("lrn-alpha", "LRN", "alpha", lambda alpha: alpha <= 0, "use a positive alpha"),
    _number("lrn-beta", "LRN", "beta", lambda beta: beta <= 0, "use a positive beta"),
    _ranks("lrn-rank", "LRN", {0: (4,)}, "reshape its input to four axes"),
    _number("norm-order", "LpNormalization", "p", lambda p: p not in (1, 2), "use 1 or 2"),
    _number("no-heads", "com.microsoft.Attention com.microsoft.MultiHeadAttention com.microsoft.GroupQueryAttention",
            "num_heads", lambda heads: heads <= 0, "state the number of heads"),
    Row("attention-weight", "com.microsoft.Attention", _weight_misses_heads,
        "a weight that num_heads={num_heads} doesn't divide", "correct `num_heads`", stored=1),
    _ranks("attention-ranks", "com.microsoft.Attention", {0: (3,), 2: (1,)},
           "give it an input of three axes, and a bias of one"),
    _ranks("query-rank", "com.microsoft.MultiHeadAttention com.microsoft.GroupQueryAttention", {0: (3, 5)},
           "give it a query of three axes"),
    _ranks("value-rank", "com.microsoft.MultiHeadAttention", {2: (3, 4)}, "give it values of three or four axes"),
    Row("layer-norm-blank-bias", "LayerNormalization", _has_blank_bias,
        "an empty name for its bias", "give it a bias of zeros"),
    # The runtime's search for attention blocks reads the bias without asking whether there is one.
    Row("layer-norm-shared", "LayerNormalization", lambda call: len(call.node.inputs) == 2,
        "no bias and several readers", "give it a bias of zeros", reads=range(2, 7)),
    _ranks("embedding-ranks", "com.microsoft.EmbedLayerNormalization", {0: (2,), 2: (2,), 3: (2,), 5: (1,), 6: (1,)},
           "give it ids and tables of two axes, and a gamma and a beta of one"),
    _number("skip-norm-epsilon", "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
            "epsilon", lambda epsilon: epsilon < 0, "use a small positive epsilon"),
    Row("loss-shapes", "SoftmaxCrossEntropyLoss", _labels_miss_scores,
        "labels of this shape", "give the labels the shape of the scores without axis 1"),
    Row("rotary-heads", "RotaryEmbedding",
        lambda call: call.integer("rotary_embedding_dim") > 0 and not call.integer("num_heads", 0),
        "rotary_embedding_dim but no num_heads", "state `num_heads`"),
    _spelling("gelu-form", "Gelu", "approximate", "none tanh"),

    Row("float-mod", "Mod",
        lambda call: call.version < 28 and _is_of_kind(call, 0, "float") and not call.integer("fmod", 0),
        "floats and fmod=0", "set fmod=1, which takes the sign of the dividend"),
    _switch("mod-switch", "Mod", "fmod"),
    Row("integer-zero-divisor", "Div",
        lambda call: _is_of_kind(call, 1, "int", "uint") and 0 in (call.fact(1).value or ()),
        "a constant integer divisor of 0", "mend the constant", stored=1),
    Row("transpose-order", "Transpose",
        lambda call: sorted(call.integers("perm")) != list(range(len(call.integers("perm")))),
        "perm={perm}", "list each axis once, counting from 0"),
    _spelling("shift-direction", "BitShift", "direction", "LEFT RIGHT"),
    _spelling("pad-mode", "Pad", "mode", "constant reflect edge wrap"),
    _spelling("depth-mode", "DepthToSpace", "mode", "DCR CRD"),
    _spelling("scatter-mode", "TensorScatter", "mode", "linear circular"),
    _switch("sum-exclusive", "CumSum CumProd", "exclusive"),
    _switch("sum-reverse", "CumSum CumProd", "reverse"),
    Row("reversal-axes", "ReverseSequence",
        lambda call: sorted([call.integer("batch_axis", 1), call.integer("time_axis", 0)])[1] > 1
        or call.integer("batch_axis", 1) == call.integer("time_axis", 0),
        "these axes", "make one of `batch_axis` and `time_axis` 0, and the other 1"),
    Row("one-sided-inverse", "DFT", lambda call: call.integer("inverse") and call.integer("onesided"),
        "inverse=1 and onesided=1", "give it the whole spectrum"),
)
# fmt: on
