"""Each rule against a run of onnxruntime, with dims bound and free."""

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.shapes.conftest import parse

DIMS = {"B": 2, "S": 5, "H": 11, "W": 14, "past": 3, "T": 8}
END = 2**63 - 1


def graph(inputs, nodes, constants=""):
    return f"g ({inputs}) => (y) {f'<{constants}>' if constants else ''} {{ {nodes} }}"


def case_graph(case):
    """A case has its inputs, its constants on the rest of that line, and then its nodes."""
    inputs, _, rest = case.strip()[1:].partition(")")
    constants, _, nodes = rest.partition("\n")
    return graph(inputs, nodes, constants.strip(" <>"))


def ints(name, *values):
    return f"int64[{len(values)}] {name} = {{{', '.join(map(str, values))}}}"


STANDARD = {
    "broadcast": """
        (float[B,1,S] x, float[T,1] b, bool[S] c)
        a = Add(x, b)
        m = Max(x, b, a)
        e = Less(a, b)
        y = Where(c, x, b)
    """,
    "unary": """
        (float[B,S,8] x)
        a = Relu(x)
        b = Softmax(a)
        n = IsNaN(b)
        c = Cast<to=6>(b)
        d = CastLike(x, c)
        y, m = Dropout(x)
    """,
    "prelu": """
        (float[B,4,H,W] x, float[4,1,1] s)
        y = PRelu(x, s)
    """,
    "matmul": """
        (float[B,1,S,8] x, float[3,8,T] w, float[8] v)
        a = MatMul(x, w)
        b = MatMul(x, v)
        c = MatMul(v, w)
        y = MatMul(v, v)
    """,
    "gemm": """
        (float[8,B] x, float[6,8] w, float[6] c)
        y = Gemm<transA=1, transB=1>(x, w, c)
    """,
    "einsum": """
        (float[B,S,8] x, float[8,T] w)
        a = Einsum<equation="...i,ij->...j">(x, w)
        b = Einsum<equation="bsd, btd -> bst">(x, x)
        y = Einsum<equation="zsd,da">(x, w)
    """,
    "reshape": """
        (float[B,S,8] x) <int64[3] s = {0, -1, 2}, int64[1] t = {-1}>
        a = Reshape(x, s)
        b = Reshape(x, t)
        y = Flatten<axis=-1>(a)
    """,
    "axes": """
        (float[B,S,8] x) <int64[2] s = {-1, 1}>
        a = Unsqueeze(x, s)
        b = Squeeze(a, s)
        y = Transpose<perm=[2,0,1]>(b)
    """,
    "concat and split": """
        (float[B,S,8] x, float[B,past,8] p) <int64[2] s = {3, 5}>
        c = Concat<axis=1>(p, x)
        a, b, d = Split<axis=-1, num_outputs=3>(c)
        e, f = Split<axis=1, num_outputs=2>(x)
        y, z = Split<axis=2>(x, s)
    """,
    "tile, pad, expand": """
        (float[B,S,8] x) <int64[3] r = {1, 2, 3}, int64[2] p = {2, -1}, int64[1] k = {1}, int64[4] e = {3, 1, 1, 1}>
        a = Tile(x, r)
        b = Pad(x, p, , k)
        y = Expand(x, e)
    """,
    "depth": """
        (float[B,8,T,W] x)
        a = DepthToSpace<blocksize=2>(x)
        y = SpaceToDepth<blocksize=2>(x)
    """,
    "gather": """
        (float[B,S,8] x, int64[T,2] i, int64[B,S,3] j) <int64[1] k = {3}>
        a = Gather<axis=1>(x, i)
        b = GatherND(x, i)
        c = GatherElements<axis=2>(x, j)
        d = ScatterND(x, i, b)
        y, n = TopK(x, k)
    """,
    "reduce": """
        (float[B,S,8] x) <int64[1] k = {-1}>
        a = ReduceMean(x, k)
        b = ReduceSum<keepdims=0>(x)
        c = ReduceMax<noop_with_empty_axes=1>(x)
        y = ArgMax<axis=1, keepdims=0>(x)
    """,
    "conv transpose": """
        (float[B,4,H,W] x, float[4,3,3,2] w)
        a = ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,0], group=2, dilations=[2,1]>(x, w)
        y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)
    """,
    "pools": """
        (float[B,4,T,W] x)
        a = GlobalAveragePool(x)
        b, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(b, i)
    """,
    "resize": """
        (float[B,4,H,W] x) <float[4] s = {1, 1, 0.5, 2.5}, int64[2] t = {7, 9}>
        a = Resize(x, , s)
        y = Resize<axes=[2,3]>(x, , , t)
    """,
    "sampling": """
        (float[B,4,H,W] x, float[B,S,T,2] g, float[3,4] r, int64[3] i)
        a = GridSample(x, g)
        y = RoiAlign<output_height=2, output_width=3>(x, r, i)
    """,
    "normalization": """
        (float[B,4,H,W] x, float[4] c, float[W] w)
        a = BatchNormalization(x, c, c, c, c)
        b = InstanceNormalization(x, c, c)
        y, m, d = LayerNormalization(x, w)
    """,
    "lstm": """
        (float[S,B,8] x, float[2,12,8] w, float[2,12,3] r)
        y, h, c = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)
    """,
    "gru": """
        (float[S,B,8] x, float[1,9,8] w, float[1,9,3] r)
        y, h = GRU<hidden_size=3>(x, w, r)
    """,
    "quantized": """
        (float[B,S,8] x, int8[8,3] w, int8 t)
        q, s, z = DynamicQuantizeLinear(x)
        a = MatMulInteger(q, w)
        b = QuantizeLinear(x, s, t)
        c = QLinearMatMul(q, s, z, w, s, t, s, z)
        y = DequantizeLinear(b, s)
    """,
    "quantized conv": """
        (uint8[B,4,H,W] x, float s, uint8 z, uint8[6,4,3,3] w)
        a = ConvInteger(x, w)
        y = QLinearConv<strides=[2,2]>(x, s, z, w, s, z, s, z)
    """,
    "signal": """
        (float[B,W,1] x) <int64 n = {4}, int64 h = {2}>
        w = HannWindow(n)
        a = STFT(x, h, w)
        y = DFT<onesided=1>(x)
    """,
    "one hot": """
        (int64[B,S] x, float[2] v) <int64 n = {4}>
        y = OneHot<axis=1>(x, n, v)
    """,
    "sequences": """
        (float[B,S,8] x) <int64 n = {3}, int64 i = {1}>
        q = SplitToSequence<axis=2>(x, n)
        r = SequenceInsert(q, x, i)
        e = SequenceErase(r)
        a = SequenceAt(e, i)
        l = SequenceLength(e)
        u = SplitToSequence<axis=2, keepdims=0>(x)
        b = ConcatFromSequence<axis=0, new_axis=1>(u)
        y = ConcatFromSequence<axis=2>(e)
    """,
}

FUSED = {
    "conv": """
        (float[B,4,H,W] x, float[6,2,3,3] w)
        y = com.microsoft.FusedConv<activation="Relu", group=2, strides=[2,1]>(x, w)
    """,
    "gemm": """
        (float[B,8] x, float[6,8] w)
        y = com.microsoft.FusedGemm<activation="Relu", transB=1>(x, w)
    """,
    "matmul": """
        (float[B,S,8] x, float[S,B,8] t)
        a = com.microsoft.FusedMatMul<transA=1>(x, x)
        y = com.microsoft.FusedMatMul<transBatchB=1, transB=1>(x, t)
    """,
    "gelu": """
        (float[B,S,8] x, float[8] b)
        a = com.microsoft.Gelu(x)
        c = com.microsoft.BiasGelu(x, b)
        d = com.microsoft.FastGelu(x, b)
        y = com.microsoft.QuickGelu(x)
    """,
    "layer norms": """
        (float[B,S,8] x, float[8] g)
        a, "", "", s = com.microsoft.SkipLayerNormalization(x, x, g)
        b = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)
        y = SimplifiedLayerNormalization(x, g)
    """,
    "embedding": """
        (int32[B,S] i, float[9,8] w, float[8] g)
        y, m, s = com.microsoft.EmbedLayerNormalization(i, i, w, w, w, g, g, i)
    """,
    "attention": """
        (float[B,S,8] x, float[8,24] w, float[24] b, float[2,B,2,past,4] p)
        y, n = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , p)
    """,
    "attention with a narrow value": """
        (float[B,S,8] x, float[8,20] w, float[20] b)
        y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[8,8,4]>(x, w, b)
    """,
    "quantized attention": """
        (uint8[B,S,8] x, int8[8,24] w, float[24] b, float s)
        y = com.microsoft.QAttention<num_heads=2>(x, w, b, s, s)
    """,
    "multi-head": """
        (float[B,S,8] x, float[B,T,8] k, float[B,T,4] v, float[B,2,T,4] h)
        a = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v)
        y = com.microsoft.MultiHeadAttention<num_heads=2>(x, h, h)
    """,
    "multi-head with a cache": """
        (float[B,S,8] x, float[B,2,past,4] p)
        y, k, v = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , , p, p)
    """,
    "rotary": """
        (float[B,S,8] x, int64[B,S] i, float[16,2] c)
        y = com.microsoft.RotaryEmbedding(x, i, c, c)
    """,
    "4-bit": """
        (float[B,S,32] x, uint8[6,2,8] w, float[12] s, uint8[96] p)
        a = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=16>(x, w, s)
        y = com.microsoft.MatMulBnb4<K=32, N=6, block_size=16, quant_type=1>(x, p, s)
    """,
    "4-bit gather": """
        (uint8[9,16] w, int64[B,S] i, float[9,2] s)
        y = com.microsoft.GatherBlockQuantized<block_size=16, bits=4>(w, i, s)
    """,
    "dynamic quantization": """
        (float[B,S,8] x, uint8[B,S,8] q, int8[8,3] w, float s)
        a = com.microsoft.DynamicQuantizeMatMul(x, w, s)
        y = com.microsoft.MatMulIntegerToFloat(q, w, s, s)
    """,
    "quantized lstm": """
        (float[S,B,8] x, uint8[1,8,12] w, uint8[1,3,12] r, float[1] s, uint8[1] z)
        y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, w, r, , , , , , s, z, s, z)
    """,
    "qgemm": """
        (uint8[B,8] x, uint8[6,8] w, float s, uint8 z)
        a = com.microsoft.QGemm<transB=1>(x, s, z, w, s, z)
        y = com.microsoft.QGemm<transB=1>(x, s, z, w, s, z, , s, z)
    """,
    "qlinear": """
        (uint8[B,4,H,W] x, float s, uint8 z, uint8[4,1,1] b, bool[W] c)
        a = com.microsoft.QLinearAdd(b, s, z, x, s, z, s, z)
        m = com.microsoft.QLinearMul(x, s, z, b, s, z, s, z)
        g = com.microsoft.QLinearSigmoid(x, s, z, s, z)
        l = com.microsoft.QLinearLeakyRelu(x, s, z, s, z)
        o = com.microsoft.QLinearSoftmax<opset=13>(x, s, z, s, z)
        w = com.microsoft.QLinearWhere(c, b, s, z, x, s, z, s, z)
        y = com.microsoft.QLinearConcat<axis=2>(s, z, x, s, z, x, s, z)
    """,
    "channels last": """
        (uint8[B,H,W,4] x, float s, uint8 z, uint8[6,4,3,3] w)
        a = com.microsoft.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)
        b = com.microsoft.NhwcMaxPool<kernel_shape=[2,3]>(x)
        c = com.microsoft.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], channels_last=1>(x, s, z, s, z)
        y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)
    """,
    "linear attention": """
        (float[B,S,8] x, float[B,S,4] k, float[B,S,6] v)
        y, s = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=1, update_rule="linear">(x, k, v)
    """,
    "causal conv": """
        (float[B,4,S] x, float[4,1,3] w)
        y, s = com.microsoft.CausalConvWithState(x, w)
    """,
    "distances": """
        (float[B,8] x, float[S,8] c)
        y = com.microsoft.CDist<metric="euclidean">(x, c)
    """,
    "lstm with attention": """
        (float[S,B,4] x, float[2,12,10] w, float[2,12,3] r, float[2,3,7] q, float[2,6,7] k, float[2,7] v,
            float[B,T,6] m, int32[B] n)
        y, h, c = com.microsoft.AttnLSTM<hidden_size=3, direction="bidirectional">(x, w, r, , , , , , q, k, v, m, n)
    """,
    "word embedding": """
        (int32[S,7] x, float[6,1,2,4] w, float[6] b, float[9,4] c)
        y = com.microsoft.WordConvEmbedding(x, w, b, c)
    """,
    "masked cross attention": """
        (float[B,1,8] x, float[B,2,T,4] k)
        y = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2>(x, k, k)
    """,
    "masked self attention": """
        (float[B,1,8] x, float[B,2,T,4] p) <int32[1] n = {3}, float[B,2,1,?] s>
        y, k, v, s = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1,
            output_qk=1>(x, x, x, , , p, p, n)
    """,
    "packed gather": """
        (uint8[9,68] w, int64[B,S] i)
        y = com.microsoft.GatherPacked<K=64, packed_type=8, output_dtype=1>(w, i)
    """,
    "delta net": """
        (float[B,S,2,4] q, float[B,S,4,6] v, float[B,S,4] g)
        y, s = com.microsoft.GatedDeltaNet(q, q, v, , g, g)
    """,
    "packed delta net": """
        (float[B,S,40] x, float[B,S,4] g, float[B,4,6,4] p)
        y, s = com.microsoft.GatedDeltaNet(x, , , , g, g, p)
    """,
    "delta net without padding": """
        (float[5,2,4] q, float[5,4,6] v, float[5,4] g, int32[2] c) <int32[3] n = {0, 2, 5}>
        y, s, u = com.microsoft.GatedDeltaNet<state_update_capacity=2>(q, q, v, n, g, g, , , , c)
    """,
    "causal conv without padding": """
        (float[5,4] x, float[4,1,3] w, float[2,4,2] p, int32[2] c) <int32[3] n = {0, 2, 5}>
        y, s, u = com.microsoft.VarlenCausalConvWithState<state_update_capacity=3>(x, w, n, , p, c)
    """,
    "quantized experts": """
        (float[S,8] x, float[S,3] r, uint8[3,32,4] a, float[3,32] s, uint8[3,8,8] b, float[3,8] t)
        y = com.microsoft.QMoE<k=2, activation_type="swiglu", swiglu_fusion=1>(x, r, a, s, , b, t)
    """,
}

CLASSICAL = {
    "preprocessing": """
        (int64[B,3] x) <int64[2] i = {0, 2}>
        a = ai.onnx.ml.Scaler<offset=[0.0], scale=[2.0]>(x)
        b = ai.onnx.ml.Normalizer<norm="MAX">(a)
        c = ai.onnx.ml.OneHotEncoder<cats_int64s=[1,2]>(x)
        d = ai.onnx.ml.ArrayFeatureExtractor(a, i)
        e = ai.onnx.ml.FeatureVectorizer<inputdimensions=[3,2]>(a, d)
        y = ai.onnx.ml.LabelEncoder<keys_int64s=[1], values_strings=["a"]>(x)
    """,
    "linear": """
        (float[B,2] x)
        l, s = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0], intercepts=[0.5], classlabels_strings=["a","b"]>(x)
        y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.0,0.0], targets=2>(x)
    """,
    "svm": """
        (float[B,1] x)
        y, s = ai.onnx.ml.SVMClassifier<classlabels_ints=[0,1,2,3], vectors_per_class=[1,1,1,1],
            support_vectors=[1.0,2.0,3.0,4.0], kernel_params=[1.0,0.0,3.0], coefficients=[1.0, 1.0, 1.0, 1.0, 1.0,
            1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], rho=[0.0, 0.0, 0.0, 0.0, 0.0, 0.0]>(x)
    """,
    "tree": """
        (float[B,2] x)
        y, s = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s=[0,1,2], class_ids=[1], class_nodeids=[0],
            class_treeids=[0], class_weights=[1.0], nodes_falsenodeids=[0], nodes_truenodeids=[0],
            nodes_featureids=[0], nodes_modes=["LEAF"], nodes_nodeids=[0], nodes_treeids=[0], nodes_values=[0.0]>(x)
    """,
}


@pytest.mark.parametrize("case", STANDARD)
def test_standard_operators(agrees, case):
    agrees(case_graph(STANDARD[case]), DIMS)


@pytest.mark.parametrize("case", FUSED)
def test_onnxruntime_operators(agrees, case):
    agrees(case_graph(FUSED[case]), DIMS)


@pytest.mark.parametrize("case", CLASSICAL)
def test_classical_operators(agrees, case):
    agrees(case_graph(CLASSICAL[case]), DIMS)


def test_attributes_that_later_became_inputs(agrees):
    nodes = """a = Unsqueeze<axes=[0]>(x) b = Squeeze<axes=[0]>(a) c = Slice<starts=[1], ends=[-1], axes=[2]>(x)
        d = Pad<pads=[0,0,1,2,0,0,3,4]>(x) e, f = Split<axis=1, split=[1,3]>(x) g, i = TopK<k=2>(x)
        h = ReduceSum<axes=[1,2]>(x) y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"""
    agrees(graph("float[B,4,H,W] x", nodes), DIMS, opset=8)


def test_onnx_attention_with_a_cache(agrees):
    inputs = "float[B,S,16] q, float[B,S,8] k, float[B,S,6] v, float[B,2,past,4] p, float[B,2,past,3] r"
    nodes = "y, a, b, c = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, , p, r)"
    agrees(graph(inputs, nodes), DIMS, opset=23)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("past", "total"), [(None, 5), (0, 5), (3, 8), (20, 5)])
def test_group_query_attention(agrees, packed, past, total):
    inputs = f"float[1,S,{64 if packed else 32}] q, float[1,S,16] k, int32[1] n, int64[1,T] mask"
    operands = ("q, , " if packed else "q, k, k") + (", , " if past is None else ", p, p")
    nodes = f"""s = Shape<start=1>(mask) t = Cast<to=6>(s)
        y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>({operands}, n, t)"""
    inputs += "" if past is None else ", float[1,2,past,8] p"
    agrees(graph(inputs, nodes), {"S": 5, "T": total, "past": past}, feeds={"n": total - 1})


def test_sparse_attention_writes_into_its_cache(shapes):
    inputs = "float[1,3,64] q, float[1,2,32,8] p, float[1,2,32,8] r"
    constants = "int32[1,3] a = {0, 1, 3}, int32[1,3] b = {0, 0, 1}, int32[1] n = {3}"
    node = "com.microsoft.SparseAttention<num_heads=4, kv_num_heads=2, sparse_block_size=16>(q, , , p, r, a, b, n, n)"
    model = parse(f"g ({inputs}) => (y, k, v) <{constants}> {{ y, k, v = {node} }}")
    session = ort.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("q", np.ones((1, 3, 64), "f"))
    binding.bind_output("y")
    caches = [ort.OrtValue.ortvalue_from_numpy(np.ones((1, 2, 32, 8), "f")) for _ in range(2)]
    for past, present, cache in zip("pr", "kv", caches, strict=True):
        binding.bind_ortvalue_input(past, cache)
        binding.bind_ortvalue_output(present, cache)
    session.run_with_iobinding(binding)
    assert [list(fact.shape) for fact in shapes(model).graph.outputs] == [y.shape() for y in binding.get_outputs()]


def test_product_of_a_sparse_matrix(shapes):
    model = parse(graph("sparse_tensor(float[3,4]) x, float[4,5] w", "y = com.microsoft.SparseToDenseMatMul(x, w)"))
    values, places = np.ones(2, "f"), np.array([[0, 0], [1, 2]])
    sparse = ort.SparseTensor.sparse_coo_from_numpy(np.array([3, 4]), values, places, ort.OrtDevice.make("cpu", 0))
    feeds = {
        "x": ort.OrtValue.ort_value_from_sparse_tensor(sparse),
        "w": ort.OrtValue.ortvalue_from_numpy(np.ones((4, 5), "f")),
    }
    (real,) = ort.InferenceSession(model.SerializeToString()).run_with_ort_values(None, feeds)
    assert list(shapes(model).graph.outputs[0].shape) == real.shape()


BOUNDS = st.integers(-9, 9) | st.sampled_from([END, -END, 2**31 - 1])


@given(st.integers(1, 7), BOUNDS, BOUNDS, st.sampled_from([1, 1, 2, 3, -1, -2]))
def test_slice(agrees, length, start, end, step):
    assume(step > 0 or end < 100)
    constants = ", ".join([ints("a", start), ints("b", end), ints("c", -1), ints("d", step), ints("v", *range(length))])
    agrees(graph("float[2,S] x", "y = Slice(x, a, b, c, d) z = Slice(v, a, b, c, d)", constants), {"S": length})


@given(
    operator=st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    length=st.integers(7, 20),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 4),
    dilation=st.integers(1, 2),
    padding=st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]) | st.tuples(st.integers(0, 3), st.integers(0, 3)),
    ceil=st.booleans(),
)
def test_windows(agrees, operator, length, kernel, stride, dilation, padding, ceil):
    if isinstance(padding, str):
        pads, dilation, stride = f'auto_pad="{padding}"', 1, min(stride, kernel)
    else:
        pads = f"pads={[min(pad, kernel - 1) for pad in padding]}"
    attributes = f"kernel_shape=[{kernel}], strides=[{stride}], dilations=[{dilation}], {pads}"
    node = f"Conv<{attributes}>(x, w)" if operator == "Conv" else f"{operator}<{attributes}, ceil_mode={ceil:d}>(x)"
    agrees(graph(f"float[B,2,W] x, float[3,2,{kernel}] w", f"y = {node}"), {"B": 1, "W": length}, opset=22)


@given(st.integers(1, 60), st.integers(1, 30))
def test_resize_rounds_as_onnxruntime_does(agrees, length, tenths):
    text = graph("float[1,W] x", "y = Resize(x, , s)", f"float[2] s = {{1, {np.float32(tenths / 10)}}}")
    agrees(text, {"W": length}, unknown=["free"])


@pytest.mark.parametrize(
    ("inputs", "nodes", "constants", "words"),
    [
        ("float[4,3] x", "y = Reshape(x, s)", ints("s", 1, 3), "can't be reshaped"),
        ("float[4,3] x", "y = Reshape(x, s)", ints("s", -1, 5), "can't be reshaped"),
        ("float[4,3] x, float[2] b", "y = Add(x, b)", "", "don't broadcast"),
        ("float[B,3] x, float[4,2] w", "y = MatMul(x, w)", "", "can't be multiplied"),
        ("float[1,3,8] x, float[2,4,3] w", "y = Conv(x, w)", "", "channels"),
        ("float[1,3,2] x, float[2,3,5] w", "y = Conv(x, w)", "", "window of 5"),
        ("float[4,3] x, float[5,2] b", "y = Concat<axis=0>(x, b)", "", "3 and 2"),
        ("float[4,3] x", "y = Squeeze(x, s)", ints("s", 0), "can't be squeezed"),
        ("float[4,3] x", "y, z = Split(x, s)", ints("s", 1, 2), "4 and 3"),
        ("float[4,3] x", "y = Gather(x, s)", ints("s", 4), "out of range"),
        ("float[4,3] x", "y = Pad(x, s)", ints("s", -5, 0, 0, 0), "[-1, 3]"),
    ],
)
def test_shapes_that_cannot_run_are_conflicts(shapes, inputs, nodes, constants, words):
    result = shapes(graph(inputs, nodes, constants))
    (conflict,) = result.conflicts
    assert conflict.node is result.model.graph.nodes[0]
    assert words in conflict.reason
    assert (str(result.graph.facts["y"].dtype), result.graph.facts["y"].shape) == ("float32", None)
