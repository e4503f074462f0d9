"""One model for each change of meaning. It is right if it computes what the original does in another implementation."""

# A case reads best as one row of its table.
# ruff: noqa: E501

import numpy as np
import pytest

import onnxtools

X = "float[n, 4, 6] x"
IMAGE = "float[2, 4, 5, 6] x"
HEADS = "float[2, 4, n, 8] q, float[2, 2, m, 8] k, float[2, 2, m, 8] v"


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()\n"


def floats(name, *values):
    return ints(name, *values).replace("int64", "float")


# Source opset, target opsets, inputs, the rank and type of y, and nodes.
CASES = {
    "softmax over a middle axis": (13, [11], X, "float3", "y = Softmax<axis = 1>(x)"),
    "softmax's new default": (13, [12], X, "float3", "y = LogSoftmax(x)"),
    "softmax's old default": (11, [13], X, "float3", "y = Softmax(x)"),
    "hardmax's old default": (11, [13], X, "float3", "y = Hardmax(x)"),
    "axes as attributes": (11, [18], X, "float3", "a = Unsqueeze<axes = [0]>(x) y = ReduceMean<axes = [-1], keepdims = 0>(a)"),
    "axes as inputs": (18, [11], X, "float2", ints("a", 1) + "b = ReduceMax(x, a) y = Squeeze(b, a)"),
    "reduction over no axis": (18, [13], X, "float3", "y = ReduceSumSquare<noop_with_empty_axes = 1>(x)"),
    "axes at run time": (18, [13], X + ", int64[1] a", "float3", "y = ReduceL2(x, a)"),
    "uneven split": (18, [13, 11], "float[7] x", "float1", "a, b, y = Split<num_outputs = 3>(x)"),
    "uneven split of a free dim": (18, [13, 11], X, "float3", "a, y = Split<num_outputs = 2>(x)"),
    "even split": (11, [18], X, "float3", "a, y = Split<axis = 2>(x)"),
    "part of a shape": (15, [11], X, "int641", "y = Shape<start = -2>(x)"),
    "pads for some axes": (18, [11], X, "float3", ints("p", 1, 2) + ints("a", -1) + 'y = Pad(x, p, "", a)'),
    "pads at run time": (18, [13], X + ", int64[4] p", "float3", ints("a", 2, 0) + 'y = Pad(x, p, "", a)'),
    "wrapping": (19, [18, 11], X, "float3", ints("p", 0, 1, 2, 1, 0, 3) + 'y = Pad<mode = "wrap">(x, p)'),
    "old pads": (10, [13], X, "float3", "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)"),
    "old slice and clip": (9, [13], X, "float3", "a = Slice<starts = [1], ends = [3], axes = [2]>(x) y = Clip<max = 0.5>(a)"),
    "old top k": (9, [11], X, "float3", "y, i = TopK<k = 2>(x)"),
    "old scatter": (9, [13], "float[3, 3] x, int64[1, 3] i, float[1, 3] u", "float2", "y = Scatter(x, i, u)"),
    "upsample": (7, [9, 10, 19], IMAGE, "float4", "y = Upsample<scales = [1.0, 1.0, 1.5, 2.7]>(x)"),
    "linear upsample": (9, [13], IMAGE, "float4", floats("s", 1, 1, 2, 2) + 'y = Upsample<mode = "linear">(x, s)'),
    "old resize both ways": (10, [11, 13], IMAGE, "float4", floats("s", 1, 1, 0.7, 1.7) + "y = Resize(x, s)"),
    "resize by scales": (18, [11], IMAGE, "float4", floats("s", 2, 0.5) + 'y = Resize<axes = [3, 2]>(x, "", s)'),
    "resize by sizes": (18, [11], IMAGE, "float4", ints("s", 9) + 'y = Resize<axes = [2]>(x, "", "", s)'),
    "old roi align": (10, [16], IMAGE, "float4", floats("r", 1, 1, 3, 4) + ints("s", 1, 4) + ints("b", 1) + "q = Reshape(r, s) y = RoiAlign(x, q, b)"),
    "cubic grid": (20, [16], IMAGE + ", float[2, 3, 3, 2] g", "float4", 'y = GridSample<mode = "cubic">(x, g)'),
    "old grid": (16, [20], IMAGE + ", float[2, 3, 3, 2] g", "float4", 'y = GridSample<mode = "bicubic">(x, g)'),
    "affine grid of one image": (20, [11], "float[1, 2, 3] t", "float4", ints("s", 1, 3, 4, 5) + "y = AffineGrid(t, s)"),
    "affine grid in 3-D": (20, [13], "float[2, 3, 4] t", "float5", ints("s", 2, 1, 3, 4, 5) + "y = AffineGrid<align_corners = 1>(t, s)"),
    "dropped last window": (22, [19], "float[1, 1, 6] x", "float3", "y = MaxPool<kernel_shape = [1], strides = [3], ceil_mode = 1>(x)"),
    "usual ceil_mode": (22, [11], "float[1, 1, n] x", "float3", "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)"),
    "new default of DFT": (20, [17], "float[2, 4, 8, 1] x", "float4", "y = DFT(x)"),
    "old default of DFT": (17, [20], "float[2, 4, 8, 1] x", "float4", "y = DFT(x)"),
    "last of equals": (12, [11], "int32[6, n] x", "int642", "y = ArgMax<axis = -1, select_last_index = 1>(x)"),
    "dropout's mask": (13, [11], X, "bool3", "a, y = Dropout(x)"),
    "dropout's ratio": (10, [13], X, "float3", "y = Dropout<ratio = 0.2>(x)"),
    "integer limits": (13, [11], "int64[9] x, int64[9] z", "int641", "one = Constant<value_int = 1>() a = Clip(x, one) y = Min(a, z)"),
    "integer exponent": (13, [11], X, "float3", ints("e", 3) + "y = Pow(x, e)"),
    "overflow": (14, [13], "uint8[9] x, uint8[9] z", "uint81", "y = Sub(x, z)"),
    "any": (20, [11], "bool[n, 2] x", "bool2", ints("a", 1) + "y = ReduceMin(x, a)"),
    "triangle": (14, [11], X, "float3", "k = Constant<value_int = 1>() y = Trilu(x, k)"),
    "triangle of booleans": (14, [13], "bool[n, 4] x", "bool2", "y = Trilu<upper = 0>(x)"),
    "layer norm": (17, [11], X + ", float[6] s, float[4, 6] b", "float3", "y = LayerNormalization<axis = 1>(x, s, b)"),
    "layer norm's deviation": (17, [13], X + ", float[6] s", "float3", "a, m, y = LayerNormalization(x, s)"),
    "half layer norm": (17, [13], "float16[n, 6] x, float16[6] s", "float162", "y = LayerNormalization(x, s)"),
    "rms norm": (23, [11], X + ", float[6] s", "float3", "y = RMSNormalization(x, s)"),
    "group norm": (21, [18, 11], IMAGE + ", float[4] s, float[4] b", "float4", "y = GroupNormalization<num_groups = 2>(x, s, b)"),
    "group norm by group": (18, [21, 13], IMAGE + ", float[2] s, float[2] b", "float4", "y = GroupNormalization<num_groups = 2>(x, s, b)"),
    "gelu": (20, [11], X, "float3", 'a = Gelu(x) y = Gelu<approximate = "tanh">(a)'),
    "functions of onnx": (24, [11], X, "bool3", "a = Swish(x) b = HardSwish(a) c = Mish(x) y = LessOrEqual(b, c)"),
    "attention": (23, [19, 11], HEADS + ", bool[n, m] a", "float4", "y = Attention<is_causal = 1>(q, k, v, a)"),
    "int8 by attribute": (21, [13], X, "int83", "s = Constant<value_float = 0.1>() y = QuantizeLinear<output_dtype = 3>(x, s)"),
}  # fmt: skip

# onnxruntime doesn't run these originals.
REFERENCE_CASES = {
    "batch first": (14, [13], X + ", float[1, 9, 6] w, float[1, 9, 3] r", "float4", "y = GRU<hidden_size = 3, layout = 1>(x, w, r)"),
    "new Hamming window": (29, [17], "", "float1", "n = Constant<value_int = 9>() y = HammingWindow(n)"),
    "old Hamming window": (17, [29], "", "float1", "n = Constant<value_int = 9>() y = HammingWindow(n)"),
    "batched Gemm": (29, [13], X + ", float[3, 6] w, float[3] c", "float3", "y = Gemm<transB = 1>(x, w, c)"),
    "short mask": (24, [23], HEADS + ", float[n, 1] a", "float4", "y = Attention(q, k, v, a)"),
}  # fmt: skip


def graph(inputs, output, nodes):
    return f"g ({inputs}) => ({output[:-1]}[{', '.join('?' * int(output[-1]))}] y) {{ {nodes} }}"


@pytest.mark.parametrize("name", CASES | REFERENCE_CASES)
def test_outputs_stay_the_same(name, parse, converted, compute, assert_same):
    source, targets, *parts = (CASES | REFERENCE_CASES)[name]
    model = parse(graph(*parts), source)
    wanted = compute(model, reference=name in REFERENCE_CASES, m=7)
    for target in targets:
        result = converted(model, opset=target)
        assert result.opset_import[0].version == target
        assert_same(compute(result, reference=target == 29, m=7), wanted)


# onnxruntime runs no Attention, and no Pad that wraps, on an empty tensor.
WITH_BATCH = [name for name, case in CASES.items() if "[n, " in case[2] and name not in ("attention", "wrapping")]


@pytest.mark.parametrize("name", WITH_BATCH)
def test_outputs_stay_the_same_for_an_empty_batch(name, parse, converted, compute, assert_same):
    source, targets, *parts = CASES[name]
    model = parse(graph(*parts), source)
    wanted = compute(model, n=0)
    assert_same(compute(converted(model, opset=targets[-1]), n=0), wanted)


@pytest.mark.parametrize("shape", ["1, k, 4, 5", "n, k, 4, m"])
@pytest.mark.parametrize("sizes", [{}, {"k": 0}, {"k": 0, "n": 0, "m": 0}])
def test_a_raised_softmax_takes_empty_axes(shape, sizes, parse, converted, compute, assert_same):
    model = parse(graph(f"float[{shape}] x", "float4", "y = Softmax<axis = 2>(x)"), 11)
    assert_same(compute(converted(model, opset=17), **sizes), compute(model, **sizes))


@pytest.mark.parametrize("opset", [13, 17])
def test_an_expanded_group_norm_takes_an_empty_batch(opset, parse, converted, compute):
    nodes = "y = GroupNormalization<num_groups = 2>(x, s, b)"
    model = parse(graph("float[n, 4, m] x, float[4] s, float[4] b", "float3", nodes), 21)
    assert compute(converted(model, opset=opset), n=0)[0].shape == (0, 4, 5)


def test_a_mask_that_was_broadcast_is_not_padded(parse, converted, compute, assert_same):
    model = parse(graph(HEADS + ", float[n, 1] a", "float4", "y = Attention(q, k, v, a)"), 23)
    unmasked = parse(graph(HEADS, "float4", "y = Attention(q, k, v)"), 23)
    assert_same(compute(converted(model, opset=24), reference=True), compute(unmasked))


@pytest.mark.parametrize("past", [0, 3])
def test_allowzero_holds_for_an_empty_cache(parse, converted, compute, past):
    nodes = (
        ints("h", 8) + "p = Shape<start = 2, end = 3>(x) s = Concat<axis = 0>(h, p, h) y = Reshape<allowzero = 1>(x, s)"
    )
    result = converted(parse(graph("float[2, 4, past, 8] x", "float3", nodes), 15), opset=13)
    assert compute(result, past=past)[0].shape == (8, past, 8)


def test_layer_norm_keeps_its_digits_far_from_zero(parse, converted, compute):
    model = parse("g (float[4] x) => (float[4] y) <float[4] s = {1, 1, 1, 1}> { y = LayerNormalization(x, s) }", 17)
    (y,) = compute(converted(model, opset=13), given={"x": np.array([-1, 1, -1, 1], "f") + 10_000})
    np.testing.assert_allclose(y, [-1, 1, -1, 1], atol=1e-4)


def test_caffe2_broadcasting_and_attributes(parse, converted, compute):
    nodes = "a = Add<broadcast = 1, axis = 1>(x, b) c = PRelu(a, b) y = Reshape<shape = [3, 9]>(c)"
    model = parse(graph("float[3, 3, 3] x, float[3] b", "float2", nodes), 4, ir_version=3)
    x, b = np.linspace(-9, 3, 27, dtype="f").reshape(3, 3, 3), np.array([1, 2, 3], "f")
    (y,) = compute(converted(model, opset=13), given={"x": x, "b": b})
    total = x + b[:, None]
    np.testing.assert_allclose(y, np.where(total < 0, total * b[:, None], total).reshape(3, 9), rtol=1e-6)


REFUSALS = {
    "RoiAlign has coordinate_transformation_mode=half_pixel": (16, 13, IMAGE + ", float[1, 4] r, int64[1] b", "y = RoiAlign(x, r, b)"),
    "MaxPool has ceil_mode=1": (22, 21, "float[1, 1, n] x", "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)"),
    "AveragePool has dilations": (19, 18, X, "y = AveragePool<kernel_shape = [2], dilations = [2]>(x)"),
    "ScatterND has reduction=max": (18, 16, X + ", int64[1, 3] i, float[1] u", 'y = ScatterND<reduction = "max">(x, i, u)'),
    "Resize has antialias=1": (18, 13, X + ", float[3] s", 'y = Resize<antialias = 1, mode = "linear">(x, "", s)'),
    "Resize has .*half_pixel_symmetric": (19, 18, X + ", float[3] s", 'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, "", s)'),
    "Resize has .*tf_half_pixel_for_nn": (11, 13, X + ", float[0] r, float[3] s", 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, r, s)'),
    "Unsqueeze gets its axes at run time": (13, 11, X + ", int64[1] a", "y = Unsqueeze(x, a)"),
    "DequantizeLinear has a scale for each channel": (13, 11, "int8[2, 3, 4] x, float[3] s", "y = DequantizeLinear(x, s)"),
    r"Sin works on tensor\(bfloat16\)": (22, 21, "bfloat16[2] x", "y = Sin(x)"),
    "Mod has fmod=0": (28, 13, X, "y = Mod(x, x)"),
    "Cast saturates": (24, 21, X, "y = Cast<to = 18>(x)"),
    "CastLike saturates": (24, 21, X + ", float8e4m3fnuz[1] z", "y = CastLike(x, z)"),
    "Dropout may run in training mode": (13, 11, X + ", bool t", 'y = Dropout(x, "", t)'),
    "BatchNormalization runs in training mode": (15, 13, X + ", float[4] s", "y, m, v = BatchNormalization<training_mode = 1>(x, s, s, s, s)"),
    "Tile changed in opset 6": (1, 13, X + ", float t, float a", "y = Tile(x, t, a)"),
    "Softmax has attributes or inputs that don't suit": (13, 11, X, "y = Softmax<axis = 9>(x)"),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_has_no_form_is_refused(cause, parse, converted):
    source, target, inputs, nodes = REFUSALS[cause]
    with pytest.raises(onnxtools.OnnxToolsError, match=cause):
        converted(parse(graph(inputs, "float3", nodes), source), opset=target)
