"""Exporters' idioms that need reasoning about free dims, against runs of onnxruntime."""

import numpy as np
import pytest

from onnxtools.symbolic.formulas import series, substitute, symbol

N = symbol("N")
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 five = {5}, int64 back = {-2},
    int64 endless = {9223372036854775807}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v4 = {4},
    int64[1] end = {9223372036854775807}, bool yes = {1}, float[1,1,3] w = {1, 1, 1}>"""


def graph(body, shape="N,3"):
    return (
        f"g (float[{shape}] x) => (y) {CONSTANTS} {{ s = Shape(x) n = Gather(s, zero) nv = Unsqueeze(n, v0) {body} }}"
    )


@pytest.mark.parametrize(
    "condition",
    [
        *(f"k = {test}(n, five)" for test in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")),
        "a = Equal(nv, v4) b = Not(a) c = Squeeze(b) k = Cast<to=9>(c)",
        "a = Less(n, five) b = Greater(n, two) k = And(a, b)",
        "a = Less(n, two) b = Greater(n, five) k = Or(a, b)",
    ],
)
def test_free_dims_pick_a_branch(agrees, condition):
    branches = "then_branch = a () => (t) { t = Transpose(x) }, else_branch = b () => (e) { e = Concat<axis=0>(x, x) }"
    for size in range(1, 8):
        agrees(graph(f"{condition} y = If(k) <{branches}>"), {"N": size})


@pytest.mark.parametrize("size", [1, 4, 1100])
def test_a_list_and_a_cache_grow_with_every_trip(agrees, size):
    body = """e = SequenceEmpty()
        q, cache = Loop(n, yes, e, x) <body = b (int64 i, bool go, seq(float[]) l, float[] h)
            => (bool on, seq(float[]) m, float[] next)
            { on = Identity(go) row = Gather(x, i) m = SequenceInsert(l, row)
              new = Unsqueeze(row, v0) next = Concat<axis=0>(h, new, new) }>
        r = SequenceErase(q) count = SequenceLength(r) y = ConcatFromSequence<axis=1, new_axis=1>(q)"""
    assert agrees(graph(body), {"N": size}).graph.facts["cache"].shape == (3 * N, 3)


def test_growth_that_speeds_up_is_not_taken_for_steady(agrees):
    body = """y = Loop(n, yes, x) <body = b (int64 i, bool go, float[] h) => (bool on, float[] next)
        { on = Identity(go) next = Concat<axis=0>(h, h) }>"""
    assert agrees(graph(body), {"N": 3}, unknown=["free"]).graph.facts["y"].shape == (None, 3)


@pytest.mark.parametrize("limit", ["endless", "two", '""'])
@pytest.mark.parametrize("first", ["zero", "five"])
def test_a_while_loop_up_to_a_dim(agrees, limit, first):
    body = f"""k = Less({first}, n)
        last, y = Loop({limit}, k, {first}, x) <body = b (int64 i, bool go, int64 at, float[] h)
            => (bool on, int64 to, float[] next)
            {{ to = Add(at, two) on = Less(to, n) next = Concat<axis=0>(h, x) }}>"""
    for size in (1, 2, 5, 6, 11):
        agrees(graph(body), {"N": size})


def test_unbind_drops_the_axis(agrees):
    body = """q = SplitToSequence<keepdims=0>(x, one)
        r = SequenceMap(q) <body = c (float[] item) => (float[] out) { out = Relu(item) }>
        y = ConcatFromSequence<axis=0>(r)"""
    assert agrees(graph(body), {"N": 4}).graph.facts["y"].shape == (3 * N,)


@pytest.mark.parametrize("size", [1, 3, 4, 5, 8, 9, 12])
def test_a_slice_whose_start_may_count_from_either_end(agrees, size):
    agrees(graph("a = Sub(v4, nv) h = Slice(x, a, end, v0) t = Transpose(x) y = Slice(t, v0, a, v0)"), {"N": size})


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_roll_keeps_its_length(agrees, size):
    body = "m = Mod(back, nv) a = Slice(x, m, nv, v0) b = Slice(x, v0, m, v0) y = Concat<axis=0>(a, b)"
    assert agrees(graph(body), {"N": size}).graph.facts["y"].shape == (N, 3)


def test_a_later_convolution_settles_the_sign_of_a_size(agrees):
    body = """l = Gather(s, two) a = Add(l, back) b = Sub(a, one) c = Div(b, two) d = Add(c, v1)
        mask = ConstantOfShape(d) y = Conv<strides=[2]>(x, w)"""
    facts = agrees(graph(body, "1,1,N"), {"N": 8}).graph.facts
    assert facts["mask"].shape == facts["y"].shape[2:] == ((N - 1) // 2,)


def test_a_reshape_shows_that_a_clamp_did_not_bite(agrees):
    body = "m = Min(nv, v4) width = Slice(s, v1, end) t = Concat<axis=0>(width, m) y = Reshape(x, t)"
    facts = agrees(graph(f"{body} rest = Neg(v1) u = Concat<axis=0>(m, rest) z = Reshape(x, u)"), {"N": 2}).graph.facts
    assert (facts["y"].shape, facts["z"].shape) == ((3, N), (N, 3))


def test_positions_survive_a_cast_to_float_and_a_slice(agrees):
    body = """r = Range(zero, n, one) f = Cast<to=1>(r) odd = Slice(f, v1, end, v0, v4) top = Gather(odd, back)
        k = Cast<to=7>(top) y = Range(zero, k, one)"""
    agrees(graph(body), {"N": 603})


@pytest.mark.parametrize("scale", [0.1, 0.3, 1 / 3, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 4 / 3, 0.35, 0.57])
def test_a_fractional_scale_rounds_as_float32_does(shapes, scale):
    text = f"g (float[N] x) => (y) <float[1] k = {{{scale}}}> {{ y = Resize(x, , k) }}"
    (length,) = shapes(text).graph.facts["y"].shape
    sizes = np.arange(1, 40_000)
    expected = (sizes.astype(np.float32) * np.float32(scale)).astype(int)
    assert (eval(str(length), {"N": sizes}) == expected).all()


def test_a_scale_that_float32_rounds_down_has_no_formula(agrees):
    text = "g (float[N] x) => (y) <float[1] k = {0.53}> { y = Resize(x, , k) }"
    assert agrees(text, {"N": 100}, unknown=["free"]).graph.facts["y"].shape == (None,)


def test_sizes_pass_through_quantized_arithmetic(agrees):
    text = """g (float[N] x) => (y) <float k = {0.3}, float wide = {0.7}, uint8 z = {3}, uint8[1] c = {8}> {
        s = Shape(x) f = Cast<to=1>(s) q = QuantizeLinear(f, k, z)
        m = com.microsoft.QLinearMul(q, k, z, c, k, z, wide, z)
        a = com.microsoft.QLinearAdd(m, wide, z, c, k, z, wide, z)
        j = com.microsoft.QLinearConcat<axis=0>(wide, z, a, wide, z, q, k, z)
        d = DequantizeLinear(j, wide, z) t = Cast<to=7>(d) y = ConstantOfShape(t) }"""
    for size in (4, 11, 200):
        agrees(text, {"N": size}, unknown=["free"])


def test_padding_to_a_multiple_reads_as_rounding_up():
    assert str(N + -N % 4) == "4*((N + 3)//4)"


@pytest.mark.parametrize("power", range(5))
def test_series_of_a_polynomial(power):
    i = symbol("i")
    closed = series(3 * i**power * N - i + 2, "i", N)
    for size in range(7):
        assert substitute(closed, {"N": size}) == sum(3 * k**power * size - k + 2 for k in range(1, size + 1))
    assert series(i // 2, "i", N) is None
