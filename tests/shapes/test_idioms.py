"""The shape arithmetic that exporters write, against runs of onnxruntime."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, int64[1] v0 = {0},
    int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] v3 = {3}, int64[1] rest = {-1}, int64[2] pair = {-1, 2},
    int64[1] end = {9223372036854775807}, int64[1] start = {-9223372036854775807},
    float half = {0.5}, float seven = {7}>"""

IDIOMS = {
    "split heads": """
        h = Slice(s, v0, v2)
        d = Slice(s, v2, v3)
        k = Div(d, v2)
        t = Concat<axis=0>(h, v2, k)
        y = Reshape(x, t)
    """,
    "merge axes": """
        h = Slice(s, v0, v2)
        m = ReduceProd(h)
        t = Concat<axis=0>(m, rest)
        y = Reshape(x, t)
    """,
    "expand with -1": """
        t = Concat<axis=0>(v3, rest, nv, rest)
        r = Shape(t)
        o = ConstantOfShape<value=int64[1] {1}>(r)
        m = Mul(o, last)
        e = Equal(t, m)
        w = Where(e, o, t)
        y = Expand(x, w)
    """,
    "expand to a shortened axis": """
        c = Slice(x, v1, rest, v1)
        k = Shape(c)
        d = Sub(s, v1)
        e = Equal(k, rest)
        w = Where(e, d, k)
        y = ConstantOfShape(w)
    """,
    "positions after a cache": """
        q = Shape(p)
        b = Gather(q, one)
        e = Add(b, n)
        r = Range(b, e, one)
        l = Gather(r, last)
        t = Add(l, one)
        y = Range(zero, t, one)
        m = ReduceMax<keepdims=0>(r)
        z = Range(m, zero, last)
    """,
    "a range from NonZero": """
        o = ConstantOfShape<value=int64[1] {1}>(nv)
        z = NonZero(o)
        t = Transpose(z)
        y = Squeeze(t, v1)
    """,
    "the length of a mask of ones": """
        o = ConstantOfShape<value=int64[1] {1}>(nv)
        t = ReduceSum(o)
        y = ConstantOfShape(t)
    """,
    "last token": """
        l = Slice(x, rest, end, v1)
        y = Squeeze(l, v1)
    """,
    "torch's padding": """
        c = Concat<axis=0>(v0, v0, v1, nv, v0, v0)
        r = Reshape(c, pair)
        f = Slice(r, rest, start, v0, rest)
        t = Transpose(f)
        u = Reshape(t, rest)
        y = Pad(x, u)
    """,
    "half the length": """
        f = Cast<to=1>(nv)
        m = Mul(f, half)
        l = Floor(m)
        i = Cast<to=7>(l)
        y = ConstantOfShape(i)
    """,
    "pad to a window": """
        f = Cast<to=1>(nv)
        d = Div(f, seven)
        c = Ceil(d)
        m = Mul(c, seven)
        i = Cast<to=7>(m)
        y = ConstantOfShape(i)
        r = Mod(nv, v3)
        g = Sub(v3, r)
        e = Mod(g, v3)
        z = ConstantOfShape(e)
    """,
    "chunks": """
        a = Add(nv, v1)
        h = Div(a, v2)
        f = Slice(x, v0, h, v1)
        y = Slice(x, h, end, v1)
    """,
    "clamped": """
        c = Clip(nv, two, )
        m = Min(c, v3)
        y = ConstantOfShape(m)
        k = Size(x)
        z = Range(zero, k, two)
    """,
    "shapes in a sequence": """
        q = SequenceConstruct(nv, v3)
        c = ConcatFromSequence<axis=0>(q)
        y = ConstantOfShape(c)
    """,
}


def model(nodes):
    prologue = "s = Shape(x) n = Gather(s, one) nv = Unsqueeze(n, v0)"
    return f"g (float[B,S,8] x, float[B,past,8] p) => (y) {CONSTANTS} {{ {prologue} {nodes} }}"


@pytest.mark.parametrize("length", [1, 6, 301])
@pytest.mark.parametrize("idiom", IDIOMS)
def test_idioms_resolve(agrees, idiom, length):
    agrees(model(IDIOMS[idiom]), {"B": 2, "S": length, "past": 0 if length == 6 else 4})


@given(
    st.sampled_from(["Div", "Mod", "Mod<fmod=1>", "Max", "Min", "Mul"]), st.integers(1, 12), st.sampled_from([-3, 2, 5])
)
def test_integer_arithmetic_keeps_its_sign_rules(agrees, operator, length, operand):
    nodes = f"k = Constant<value_int={operand}>() a = Sub(n, two) b = Sub(a, v3) y = {operator}(b, k) z = Abs(y)"
    result = agrees(model(nodes), {"B": 1, "S": length, "past": 1})
    assert result.graph.facts["z"].value[0] is not None


def test_a_bounded_position_table_leaves_no_trace_in_the_formula(agrees):
    text = """g (float[B,S,8] x, float[1,512,8] table) => (y) <int64[1] v0 = {0}, int64[1] v1 = {1}>
        { n = Shape<start=1, end=2>(x) p = Slice(table, v0, n, v1) y = Add(x, p) }"""
    assert str(agrees(text, {"B": 2, "S": 9}).graph.facts["y"].size) == "8*B*S"


def test_other_operators_are_evaluated_when_a_shape_needs_them(agrees):
    nodes = "c = CumSum(s, zero) i = Unsqueeze(v0, v0) t = ScatterND(c, i, v3) y = ConstantOfShape(t)"
    result = agrees(model(nodes), {"B": 2, "S": 3, "past": 1}, unknown=["free"])
    assert "--dim" in result.graph.facts["y"].cause.reason


def test_an_unknown_axis_spoils_only_itself(shapes):
    facts = shapes("""g (float[?,4,6] x) => (y) <int64[1] v0 = {0}, int64[1] v1 = {1}, int64[2] t = {0, -1}>
        { s = Shape(x) b = Slice(s, v0, v1) c = Concat<axis=0>(b, v1) y = ConstantOfShape(c)
          z = Reshape(x, t) }""").graph.facts
    assert (facts["y"].shape, facts["z"].shape) == ((None, 1), (None, 24))
    assert facts["y"].cause is facts["x"].cause
