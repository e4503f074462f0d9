"""Convolutions and pools, in every layout."""

from collections.abc import Sequence
from functools import partial

from onnxtools.model import Node
from onnxtools.operators.axes import plus, same_extent, split_evenly, times
from onnxtools.operators.call import Call, Mismatch, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Shape, product
from onnxtools.operators.registry import INT32, INT64, MICROSOFT, NCHWC, NHWC, ONNX, Codes, define
from onnxtools.symbolic.formulas import Size, minimum

_NCHWC_BLOCKS = 16
"""Every block size that ONNX Runtime pads channels to divides this."""


def _conv_macs(call: Call) -> Size:
    """In every layout, a weight's axes after the first are one filter."""
    return call.output.size * call[call.slot(1)][1:]


def _qlinear_codes(node: Node) -> list[Codes]:
    return [Codes(3, 4, 5), Codes(8, 4, axis=-1, input_scale=1)]


_define_conv = partial(define, macs=_conv_macs, plain="Conv")


@_define_conv("Conv")
@_define_conv("ConvInteger", types=INT32, operands=(0, 1), quantized=lambda _: [Codes(1, "later", 3)])
@_define_conv("QLinearConv", ONNX, MICROSOFT, types=7, operands=(0, 3, 8), quantized=_qlinear_codes)
@_define_conv("FusedConv", MICROSOFT, operands=(0, 1, 2))
@define("DeformConv", macs=_conv_macs)
@define("NhwcConv NhwcFusedConv", MICROSOFT, macs=_conv_macs)
@define("Conv", NCHWC, NHWC, macs=_conv_macs)
@define("QLinearConv", NHWC, types=7, macs=_conv_macs, operands=(0, 3, 8))
def convolution(call: Call) -> OutputShapes:
    data, weight = _operands(call)
    if call.node.op_type == "NhwcConv":
        weight = (weight[0], weight[-1], *weight[1:-1])
    if call.node.domain != NCHWC and call.node.op_type != "NhwcFusedConv":
        same_extent(data[1], times(weight[1], call.integer("group", 1)), "the input's channels and the weight's")
    kernel = call.integers("kernel_shape", ()) or weight[2:]
    return _in_layout(call, (data[0], weight[0], *_windows(call, data[2:], kernel)))


def _transposed_macs(call: Call) -> Size:
    return call[0].size * call[call.slot(1)][1:]


@define("ConvTranspose", ONNX, NHWC, macs=_transposed_macs)
@define("QLinearConvTranspose", NHWC, types=7, macs=_transposed_macs, operands=(0, 3, 8))
@define("ConvTransposeWithDynamicPads", MICROSOFT, macs=_transposed_macs)
def transposed_convolution(call: Call) -> OutputShapes:
    data, weight = _operands(call)
    same_extent(data[1], weight[0], "the input's channels and the weight's")
    count = len(data) - 2
    sides: Sequence[Extent] = call.integers("output_shape", ())[-count:]
    if not sides:
        strides, extra = _each(call, "strides", count, 1), _each(call, "output_padding", count, 0)
        reach = _reach(call, call.integers("kernel_shape", ()) or weight[2:], count)
        pads = (call.sizes(2) if call.node.domain == MICROSOFT else None) or _pads(call, count)
        sides = [
            _spread_length(call, data[2 + i], strides[i], plus(reach[i], extra[i]), plus(pads[i], pads[count + i]))
            for i in range(count)
        ]
    return _in_layout(call, (data[0], times(weight[1], call.integer("group", 1)), *sides))


def _spread_length(call: Call, side: Extent, stride: int, reach: Extent, padding: Extent) -> Extent:
    if side is None or reach is None or padding is None:
        return None
    if call.text("auto_pad", "NOTSET").startswith("SAME"):
        # The spec says side * stride, but ONNX Runtime adds no negative padding to get there.
        call.lose("runtimes disagree on automatic padding for a stride that may be longer than the kernel")
        return side * stride if call.order.at_least(reach, stride) else None
    return (side - 1) * stride + reach - padding


def _word_embedding_macs(call: Call) -> Size:
    characters, weight = call[0], call[1]
    return characters.rows * (characters[-1] - weight[2] + 1) * weight.size


@define("WordConvEmbedding", MICROSOFT, types=1, macs=_word_embedding_macs)
def word_embedding(call: Call) -> OutputShapes:
    return call.shape(0)[0], call.shape(1)[0]


@define("AveragePool LpPool")
@define("MaxPool", types=(0, INT64))
@define("MaxpoolWithMask NhwcMaxPool", MICROSOFT)
@define("QLinearAveragePool", MICROSOFT, plain="AveragePool", operands=(0,))
@define("AveragePool MaxPool", NCHWC)
@define("AveragePool LpPool MaxPool QLinearAveragePool", NHWC)
def pool(call: Call) -> OutputShapes:
    kernel = call.integers("kernel_shape")
    data = _channels_first(call, call.shape(0, rank=len(kernel) + 2))
    return [_in_layout(call, (*data[:2], *_windows(call, data[2:], kernel)))] * 2


@define("GlobalAveragePool GlobalLpPool GlobalMaxPool", ONNX, NHWC)
@define("QLinearGlobalAveragePool", MICROSOFT, plain="GlobalAveragePool", operands=(0,))
@define("GlobalAveragePool GlobalMaxPool", NCHWC)
def global_pool(call: Call) -> OutputShapes:
    data = _channels_first(call, call.shape(0))
    return _in_layout(call, (*data[:2], *[1] * (len(data) - 2)))


@define("MaxUnpool")
def unpool(call: Call) -> OutputShapes:
    if call.has(2):
        return call.sizes(2)
    kernel = call.integers("kernel_shape")
    count = len(kernel)
    data, strides, pads = call.shape(0, rank=count + 2), _each(call, "strides", count, 1), _pads(call, count)
    sides = (_spread_length(call, data[2 + i], strides[i], kernel[i], pads[i] + pads[count + i]) for i in range(count))
    return (*data[:2], *sides)


@define("RoiAlign", float32_operands=(1,))
def roi_align(call: Call) -> OutputShapes:
    sides = call.integer("output_height", 1), call.integer("output_width", 1)
    return (call.shape(1, rank=2)[0], call.shape(0, rank=4)[1], *sides)


@define("MaxRoiPool", float32_operands=(1,))
def roi_pool(call: Call) -> OutputShapes:
    return (call.shape(1, rank=2)[0], call.shape(0)[1], *call.integers("pooled_shape"))


@define("Col2Im")
def columns_to_image(call: Call) -> OutputShapes:
    batch, rows, _ = call.shape(0, rank=3)
    return (batch, split_evenly(rows, product((call.sizes(2) or ())[:8]), "an axis"), *(call.sizes(1) or ()))


@define("ReorderInput", NCHWC)
def reorder_input(call: Call) -> OutputShapes:
    batch, channels, *sides = _channels_first(call, call.shape(0))
    if not isinstance(channels, int) or channels % _NCHWC_BLOCKS:
        # The padding depends on the processor that the file was optimized for, and only the file tells which.
        call.lose("its channels are padded to a block size that the file doesn't record")
        stored = call.stored(call.node.outputs[0]).shape
        channels = stored[1] if stored and len(stored) > 1 and isinstance(stored[1], int) else None
    return (batch, channels, *sides)


@define("ReorderOutput", NCHWC)
def reorder_output(call: Call) -> OutputShapes:
    batch, _, *sides = call.shape(0)
    return _in_layout(call, (batch, call.integer("channels"), *sides))


def _operands(call: Call) -> tuple[Shape, Shape]:
    """The data with its channels first, and the weight."""
    index = call.slot(1)
    rank = len(call.fact(index).shape or call.shape(0))
    if rank < 3:
        raise Mismatch(f"a convolution needs rank 3 or more, not {rank}")
    return _channels_first(call, call.shape(0, rank)), call.shape(index, rank)


def _channels_last(call: Call) -> bool:
    return call.node.domain == NHWC or call.node.op_type.startswith("Nhwc") or call.flag("channels_last")


def _channels_first(call: Call, shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1]) if _channels_last(call) else shape


def _in_layout(call: Call, shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if _channels_last(call) else shape


def _each(call: Call, name: str, count: int, default: int) -> tuple[int, ...]:
    values = call.integers(name, ()) or (default,) * count
    if len(values) != count or (default == 1 and min(values, default=1) < 1):
        raise Unknown(f"its {name} {list(values[:8])} don't suit its input")
    return values


def _pads(call: Call, count: int) -> tuple[int, ...]:
    return (0,) * (2 * count) if call.text("auto_pad", "NOTSET") == "VALID" else _each(call, "pads", 2 * count, 0)


def _reach(call: Call, kernel: Shape, count: int) -> list[Extent]:
    """How far each dilated window spans."""
    pairs = zip(kernel, _each(call, "dilations", count, 1), strict=True)
    return [None if size is None else (size - 1) * dilation + 1 for size, dilation in pairs]


def _windows(call: Call, sides: Shape, kernel: Shape) -> list[Extent]:
    """How many windows fit along each side."""
    count = len(sides)
    strides, pads, reaches = _each(call, "strides", count, 1), _pads(call, count), _reach(call, kernel, count)
    same = call.text("auto_pad", "NOTSET").startswith("SAME")
    if same and "Pool" in call.node.op_type and list(kernel) != reaches:
        raise Unknown("runtimes disagree on a dilated pool with automatic padding")
    counts: list[Extent] = []
    for index, (side, stride, reach) in enumerate(zip(sides, strides, reaches, strict=True)):
        if side is not None and same:
            counts.append((side + stride - 1) // stride)
        elif side is None or reach is None:
            counts.append(None)
        else:
            counts.append(_window_count(call, side + pads[index], pads[count + index], reach, stride))
    return counts


def _window_count(call: Call, start_padded: Size, end_pad: int, reach: Size, stride: int) -> Extent:
    slack = start_padded + end_pad - reach
    if isinstance(slack, int) and slack < 0:
        problem = f"its window of {reach} is longer than the padded input of {start_padded + end_pad}"
        if slack <= -stride and ("Pool" not in call.node.op_type or slack <= -2 * stride):
            raise Mismatch(problem)
        if slack <= -stride or not call.flag("ceil_mode"):
            # The spec rounds down to no window at all, where ONNX Runtime may round toward zero and run.
            call.lose(problem)
            return None
    if call.flag("ceil_mode"):
        # A window may not start in the padding at the end.
        return minimum((slack + stride - 1) // stride + 1, (start_padded + stride - 1) // stride)
    call.order.note_length(slack)
    return slack // stride + 1
