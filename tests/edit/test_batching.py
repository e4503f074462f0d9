from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def floats(*shape):
    return "{" + ", ".join(f"{each:.3f}" for each in np.random.default_rng(shape).normal(size=shape).ravel()) + "}"


def shapes(path):
    graph = load(path).graph
    return {value.name: value.type.shape for value in (*graph.inputs, *graph.outputs)}


def constants(path):
    return {each.name: numpy_helper.to_array(each).tolist() for each in onnx.load(path).graph.initializer}


FLATTEN = f"""g (float[1,3,2,2] x) => (float[1,5] y)
    <int64[2] t = {{1,12}}, float[12,5] w = {floats(60)}, float[1,12] f>
    {{ f = Reshape(x, t)  y = MatMul(f, w) }}"""

# Each takes x and gives y, with the batch first in both.
BAKED = {
    "flatten": FLATTEN,
    "stale shapes only": FLATTEN.replace("{1,12}", "{-1,12}"),
    "-1 on another axis": "g (float[1,4,6] x) => (float[1,4,2,3] y) <int64[4] t = {1,4,-1,3}> { y = Reshape(x, t) }",
    "0 copies the batch": "g (float[2,4,6] x) => (float[2,24] y) <int64[2] t = {0,24}> { y = Reshape(x, t) }",
    "batch equals other dims": """g (float[2,2,2] x) => (float[2,2,2] y) <int64[3] t = {2,2,2}>
        { a = Transpose<perm=[1,0,2]>(x)  b = Reshape(a, t)  c = Softmax<axis=0>(b)
        y = Transpose<perm=[1,0,2]>(c) }""",
    "batch times heads": """g (float[1,4,6] x) => (float[1,4,6] y) <int64[3] a = {4,2,3}, int64[3] b = {4,1,6}> {
        s = Transpose<perm=[1,0,2]>(x)  h = Reshape(s, a)  q = Transpose<perm=[1,0,2]>(h)
        k = Transpose<perm=[1,2,0]>(h)
        p = MatMul(q, k)  v = MatMul(p, q)  u = Transpose<perm=[1,0,2]>(v)  r = Reshape(u, b)
        y = Transpose<perm=[1,0,2]>(r) }""",
    "steps times batch": f"""g (float[1,4,6] x) => (float[1,4,6] y)
        <int64[2] a = {{4,6}}, int64[3] b = {{4,1,6}}, float[6,6] w = {floats(36)}> {{
        s = Transpose<perm=[1,0,2]>(x)  f = Reshape(s, a)  g = Gemm(f, w)  r = Reshape(g, b)
        y = Transpose<perm=[1,0,2]>(r) }}""",
    "a likely axis that is wrong": """g (float[1,6] x) => (float[1,6] y) <int64[3] t = {1,1,6}, int64[1] zero = {0}>
        { r = Reshape(x, t)  y = Squeeze(r, zero) }""",
    "Constant node": """g (float[1,2,3] x) => (float[1,6] y) { t = Constant<value = int64[2] {1,6}>()
        y = Reshape(x, t) }""",
    "value_ints": "g (float[1,2,3] x) => (float[1,6] y) { t = Constant<value_ints = [1,6]>()  y = Reshape(x, t) }",
    "Concat of constants": """g (float[2,2,3] x) => (float[2,6] y) <int64[1] b = {2}, int64[1] n = {6}>
        { t = Concat<axis=0>(b, n)  y = Reshape(x, t) }""",
    "Concat with a free dim": """g (float[2,n,6] x) => (float[2,n,2,3] y) <int64[1] b = {2}, int64[2] rest = {2,3}>
        { n = Shape<start=1, end=2>(x)  t = Concat<axis=0>(b, n, rest)  y = Reshape(x, t) }""",
    "-1 for a free dim": "g (float[1,n,6] x) => (float[1,m,3] y) <int64[3] t = {1,-1,3}> { y = Reshape(x, t) }",
    "constant shared with a weight": f"""g (float[1,2,3] x) => (float[1,6] y)
        <int64[2] t = {{1,6}}, float[6] w = {floats(6)}>
        {{ a = Reshape(x, t)  b = Reshape(w, t)  y = Add(a, b) }}""",
    "Expand of the batch": "g (float[2,1] x) => (float[2,2,2] y) <int64[3] t = {2,2,2}, int64[1] one = {1}>"
    " { u = Unsqueeze(x, one)  y = Expand(u, t) }",
    "Expand of a class token": f"""g (float[2,3,4] x) => (float[2,4,4] y)
        <int64[3] t = {{2,1,4}}, float[1,1,4] c = {floats(4)}>
        {{ e = Expand(c, t)  y = Concat<axis=1>(e, x) }}""",
    "folded class token": f"""g (float[1,3,4] x) => (float[1,4,4] y) <float[1,1,4] c = {floats(4)}>
        {{ y = Concat<axis=1>(c, x) }}""",
    "traced zeros": """g (float[2,2] x) => (float[2,2] y) <float[2,2] c = {0,0,0,0}>
        { s = Shape(x)  e = Expand(c, s)  y = Add(x, e) }""",
    "ConstantOfShape": """g (float[2,3] x) => (float[2,3] y) <int64[2] t = {2,3}>
        { c = ConstantOfShape<value = float[1] {2}>(t)  n = Neg(c)  y = Mul(x, n) }""",
    "constant with equal rows": "g (float[2,2] x) => (float[2,2] y) <float[2,2] c = {1,5,1,5}> { y = Add(x, c) }",
    "bias for each head": f"""g (float[1,6] x) => (float[1,6] y) <int64[2] a = {{2,3}},
        int64[2] b = {{1,6}}, float[2,3] w = {floats(6)}>
        {{ h = Reshape(x, a)  s = Add(h, w)  y = Reshape(s, b) }}""",
    "Resize": 'g (float[1,1,2,2] x) => (float[1,1,4,4] y) <int64[4] s = {1,1,4,4}> { y = Resize(x, "", "", s) }',
    "Resize of some axes": """g (float[2,1,2,2] x) => (float[2,1,2,4] y) <int64[2] s = {2,4}>
        { y = Resize<axes=[2,3]>(x, "", "", s) }""",
    "Slice of every row": """g (float[1,4] x) => (float[1,2] y) <int64[2] s = {0,1}, int64[2] e = {1,3}>
        { y = Slice(x, s, e) }""",
    "If": """g (float[1,2,3] x) => (float[1,6] y) <int64[2] t = {1,6}, bool c = {1}> { y = If(c) <
        then_branch = a () => (float[1,6] p) <int64[2] u = {1,6}> { r = Reshape(x, u)  p = Neg(r) },
        else_branch = b () => (float[1,6] q) { q = Reshape(x, t) }> }""",
    "Loop": """g (float[1,6] x) => (float[1,6] y) <int64 n = {3}, int64[3] a = {1,2,3}, int64[2] b = {1,6}> {
        y = Loop(n, "", x) <body = l (int64 i, bool go, float[1,6] v) => (bool more, float[1,6] w) {
            more = Identity(go)  r = Reshape(v, a)  s = Softmax(r)  w = Reshape(s, b) }> }""",
    "LSTM with a constant state": f"""g (float[1,4,2] x) => (float[1,3] y)
        <float[1,12,2] w = {floats(24)}, float[1,12,3] r = {floats(36)}, float[1,1,3] h = {floats(3)},
        int64[2] t = {{1,3}}> {{
        s = Transpose<perm=[1,0,2]>(x)  all, last = LSTM<hidden_size=3>(s, w, r, "", "", h, h)
        y = Reshape(last, t) }}""",
    "function": """<ir_version: 10, opset_import: ["" : 21, "own" : 1]> g (float[1,2,3] x) => (float[1,6] y)
    { y = own.Flat(x) }
        <domain: "own", opset_import: ["" : 21]> Flat (a) => (b) { t = Constant<value = int64[2] {1,6}>()
        b = Reshape(a, t) }""",
    "IR 3": """<ir_version: 3, opset_import: ["" : 8]> g (float[1,2,3] x, int64[2] t, float[1,6] w) => (float[1,6] y)
        <int64[2] t = {1,6}, float[1,6] w = {1,2,3,4,5,6}> { a = Reshape(x, t)  b = Reshape(w, t)  y = Add(a, b) }""",
    "declared dynamic": FLATTEN.replace("[1,3,2,2]", "[B,3,2,2]").replace("[1,5]", "[B,5]"),
    "declared dynamic, with -1": "g (float[B,2,3] x) => (float[B,6] y) <int64[2] t = {1,-1}> { y = Reshape(x, t) }",
}
BAKED |= {
    "a mask read through GatherND": """g (float[1,3] x) => (float[1,1,3] y) <int64[1,1,3,2] i = {0,2, 0,0, 0,-1}>
        { y = GatherND(x, i) }""",
    "GatherND of two rows": """g (float[2,3] x) => (float[2,2] y) <int64[2,2,2] i = {0,2, 0,0, 1,2, 1,0}>
        { y = GatherND(x, i) }""",
    "flat indices that are computed": """g (float[2,3] x) => (float[2,2] y)
        <int64[2,1] rows = {0,1}, int64 three = {3}, int64[2] at = {2,0}, int64[1] flat = {-1}>
        { f = Reshape(x, flat)  o = Mul(rows, three)  i = Add(o, at)  y = Gather(f, i) }""",
    "flat indices whose arange is gone": """g (float[1,4,2] x) => (float[1,2] y) <int64[2] flat = {4,2}, int64 z = {0}>
        { f = Reshape(x, flat)  s = Gather<axis=2>(x, z)  i = ArgMax<axis=1, keepdims=0>(s)  y = Gather(f, i) }""",
    "flat indices with a free dim": """g (float[1,n] x) => (float[1] y) <int64[1] flat = {-1}>
        { f = Reshape(x, flat)  i = ArgMax<axis=1, keepdims=0>(x)  y = Gather(f, i) }""",
    "int32 indices into steps times batch": """g (float[2,3] x) => (float[2,2] y)
        <int64[1] flat = {6}, int32[2,2] i = {4,0,-1,1}>
        { t = Transpose(x)  f = Reshape(t, flat)  y = Gather(f, i) }""",
    "arange beside an ArgMax": """g (float[2,4] x) => (float[2] y) <int64[2,1] rows = {0,1}>
        { a = ArgMin<axis=1>(x)  i = Concat<axis=1>(rows, a)  y = GatherND(x, i) }""",
    "a range that follows the batch": """g (float[1,4] x) => (float[1] y) <int64 z = {0}, int64 one = {1},
        int64 four = {4}, int64[1] flat = {-1}> { s = Shape(x)  n = Gather(s, z)  r = Range(z, n, one)
        o = Mul(r, four)  a = ArgMax<axis=1, keepdims=0>(x)  i = Add(o, a)  f = Reshape(x, flat)  y = Gather(f, i) }""",
    "GatherElements": """g (float[1,3] x) => (float[1,2] y) <int64[1,2] i = {2,0}>
        { y = GatherElements<axis=1>(x, i) }""",
    "GatherElements by row": """g (float[2,2] x) => (float[2,2] y) <int64[2,2] i = {0,0,1,1}>
        { y = GatherElements<axis=0>(x, i) }""",
    "ScatterND": """g (float[2,3] x) => (float[2,3] y) <int64[2,2] i = {0,1,1,1}, float[2] u = {7,7}>
        { y = ScatterND(x, i, u) }""",
    "ScatterND into zeros": """g (float[1,2] x) => (float[1,3] y) <int64[1,2,2] i = {0,2,0,0}, float[1,3] z = {0,0,0}>
        { y = ScatterND(z, i, x) }""",
    "ScatterElements into zeros": """g (float[1,3] x) => (float[1,3] y) <float[1,3] z = {0,0,0}, int64[1] k = {2}>
        { v, i = TopK(x, k)  y = ScatterElements<axis=1>(z, i, v) }""",
    "a sort of the rows that is undone": """g (float[2,3] x) => (float[2,3] y) <int64[2] z = {0,0},
        int64[2] rows = {0,1}, int64 first = {0}> { c = Gather<axis=1>(x, first)  n = Shape(c)  v, order = TopK(c, n)
        s = Gather(x, order)  back = ScatterElements(z, order, rows)  t = Tanh(s)  y = Gather(t, back) }""",
    "RoiAlign": """g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[1,4] box = {0,0,3,2}, int64[1] i = {0}>
        { y = RoiAlign<output_height=2, output_width=2>(x, box, i) }""",
    "equal rows that are computed": """g (float[2,3] x) => (float[2,3] y) <float[2,3] c = {1,1,1,1,1,1}, int64 a = {1}>
        { p = CumSum(c, a)  s = Softmax(p)  y = Add(x, s) }""",
    "equal rows with a free dim": """g (float[2,n] x) => (float[2,n] y) <int64[1] b = {2}, int64 a = {1}> {
        n = Shape<start=1>(x)  t = Concat<axis=0>(b, n)  c = ConstantOfShape<value = float[1] {1}>(t)
        p = CumSum(c, a)  y = Mul(x, p) }""",
    "a bias for steps times batch": """g (float[2,3] x) => (float[2,3] y) <int64[1] flat = {6}, int64[2] b = {3,2},
        float[6] c = {1,1,2,2,3,3}> { t = Transpose(x)  f = Reshape(t, flat)  s = Mul(f, c)  r = Reshape(s, b)
        y = Transpose(r) }""",
    "a Transpose written as a Reshape": f"""g (float[1,4,2] x) => (float[1,3] y) <int64[3] steps = {{4,1,2}},
        float[1,9,2] w = {floats(18)}, float[1,9,3] r = {floats(27)}, int64[2] t = {{1,3}}>
        {{ s = Reshape(x, steps)  all, last = GRU<hidden_size=3>(s, w, r)  y = Reshape(last, t) }}""",
    "a Transpose merged into a Reshape": """g (float[1,6] x) => (float[1,6] y) <int64[2] a = {3,2}, int64[2] b = {1,6}>
        { r = Reshape(x, a)  s = Softmax<axis=0>(r)  y = Reshape(s, b) }""",
    "a Transpose that was left out": f"""g (float[1,1,2] x) => (float[1,3] y) <int64[1] z = {{0}},
        float[1,9,2] w = {floats(18)}, float[1,9,3] r = {floats(27)}, float[1,1,2] c = {{1,2}}>
        {{ s = Mul(x, c)  all, last = GRU<hidden_size=3>(s, w, r)  y = Squeeze(last, z) }}""",
    "two inputs through one network": """g (float[2,3] x) => (float[2,3] y) <int64[2] sizes = {2,2}>
        { n = Neg(x)  c = Concat<axis=0>(x, n)  e = Exp(c)  a, b = Split(e, sizes)  y = Sub(a, b) }""",
    "a Slice of the second of two": """g (float[1,3] x) => (float[1,3] y) <int64[1] s = {1}, int64[1] e = {2}>
        { n = Neg(x)  c = Concat<axis=0>(x, n)  y = Slice(c, s, e) }""",
    "a Slice within each row": """g (float[1,3,2] x) => (float[1,4] y) <int64[2] a = {3,2}, int64[1] s = {1},
        int64[1] e = {3}, int64[2] b = {1,4}> { r = Reshape(x, a)  p = Slice(r, s, e)  y = Reshape(p, b) }""",
    "Einsum with a constant of two rows": """g (float[2,2] x) => (float[2] y) <float[2,2] c = {1,5,1,5}>
        { y = Einsum<equation="bi,bi->b">(c, x) }""",
    "a Loop's constant state": """g (float[2,2] x) => (float[2,2] y) <int64 n = {3}, float[2,2] h = {1,2,1,2}> {
        y = Loop(n, "", h) <body = l (int64 i, bool go, float[2,2] v) => (bool more, float[2,2] w) {
            more = Identity(go)  w = Mul(v, x) }> }""",
    "declared dynamic, with mixed rows": """g (float[B,2,3] x) => (float[B,2,3] y) <int64[3] t = {1,2,-1}>
        { r = Reshape(x, t)  n = Softmax(r)  s = Shape(x)  y = Reshape(n, s) }""",
}


@pytest.mark.parametrize("batch", [6, "N"])
@pytest.mark.parametrize("name", BAKED)
def test_each_row_gets_the_result_that_the_original_gives_it(name, batch, save, edit, outputs_of):
    path = save(BAKED[name])
    old, *rest = (dim if isinstance(dim, int) else 1 if dim == "B" else 5 for dim in shapes(path)["x"])
    x = np.random.default_rng(0).normal(size=(6, *rest)).astype(np.float32)
    expected = np.concatenate([outputs_of(path, x=x[row : row + old])[0] for row in range(0, 6, old)])

    saved = edit(path, batch=batch).path

    onnx.checker.check_model(saved, full_check=True)
    assert shapes(saved)["x"][0] == shapes(saved)["y"][0] == batch
    for rows in (6,) if batch == 6 else (1, 5):
        np.testing.assert_allclose(outputs_of(saved, x=x[:rows])[0], expected[:rows], rtol=1e-4, atol=1e-5)


def test_a_constant_is_changed_in_place_unless_it_is_shared(save, edit):
    assert constants(edit(save(FLATTEN), batch=4).path)["t"] == [4, 12]
    copied = constants(edit(save(BAKED["constant shared with a weight"], "shared.onnx"), batch=4).path)
    assert (copied["t"], copied["t_changed"]) == ([1, 6], [4, 6])


def test_nodes_that_built_only_the_old_target_go(save, edit):
    saved = edit(save(BAKED["Concat of constants"]), batch=4).path
    assert [node.op_type for node in load(saved).graph.nodes] == ["Reshape"]
    assert list(constants(saved).values()) == [[4, 6]]


def test_stale_shapes_are_replaced(save, edit):
    (value,) = load(edit(save(BAKED["stale shapes only"]), batch="N").path).graph.value_info
    assert (value.name, value.type.shape) == ("f", ("N", 12))


def test_a_model_whose_inputs_alone_were_changed_is_mended(save, edit, outputs_of):
    saved = edit(save(FLATTEN.replace("[1,3,2,2]", "[4,3,2,2]")), batch=4).path
    assert outputs_of(saved, x=np.ones((4, 3, 2, 2), np.float32))[0].shape == shapes(saved)["y"] == (4, 5)


GRU = f"""g (float[1,4,2] x, float[1,1,3] first) => (float[1,1,3] last) <float[1,9,2] w = {floats(18)},
    float[1,9,3] r = {floats(27)}>
    {{ s = Transpose<perm=[1,0,2]>(x)  all, last = GRU<hidden_size=3>(s, w, r, "", "", first) }}"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "g (float[1,4] x, float s, float[1] scale, int64[1] lengths) => (float[1,4] y, int64[1] n, float t)"
            " { a = Mul(x, s)  y = Mul(a, scale)  n = Neg(lengths)  t = Neg(s) }",
            {"x": (5, 4), "s": (), "scale": (1,), "lengths": (5,), "y": (5, 4), "n": (5,), "t": ()},
        ),
        (
            """g (float[2,1,8] state, float[1,4] x) => (float[1,4] y, float[2,1,8] next) { y = Neg(x)
                next = Neg(state) }""",
            {"state": (2, 1, 8), "x": (5, 4), "y": (5, 4), "next": (2, 1, 8)},
        ),
        (
            "g (float[1,8] x, float[2,1,8] state) => (float[2,1,8] next) { next = Add(state, x) }",
            {"x": (5, 8), "state": (2, 5, 8), "next": (2, 5, 8)},
        ),
        (
            "g (float[?,8] x, float[2,?,8] state) => (float[2,?,8] next) { next = Add(state, x) }",
            {"x": (5, 8), "state": (2, None, 8), "next": (2, None, 8)},
        ),
        (
            "g (float[0,4] empty, float[N,4] x) => (float[0,4] e, float[N,4] y) { e = Neg(empty)  y = Neg(x) }",
            {"empty": (0, 4), "x": (5, 4), "e": (0, 4), "y": (5, 4)},
        ),
        (GRU, {"x": (5, 4, 2), "first": (1, 5, 3), "last": (1, 5, 3)}),
        (
            "g (float[steps,batch,3] x) => (float[steps,batch,3] y) { y = Neg(x) }",
            {"x": ("steps", 5, 3), "y": ("steps", 5, 3)},
        ),
        (
            "g (float[N,4] x, float[boxes,4] b) => (float[N,boxes] y) { y = Gemm<transB=1>(x, b) }",
            {"x": (5, 4), "b": ("boxes", 4), "y": (5, "boxes")},
        ),
        (
            "g (float[4,4] x, float[4,3] w) => (float[4,3] y) { y = MatMul(x, w) }",
            {"x": (5, 4), "w": (4, 3), "y": (5, 3)},
        ),
        (
            "g (float[1,2,3] x) => (float[2,3] y) <int64[2] t = {2,3}> { y = Reshape(x, t) }",
            {"x": (5, 2, 3), "y": (10, 3)},
        ),
    ],
)
def test_only_what_carries_the_batch_changes(text, expected, save, edit):
    saved = edit(save(text), batch=5).path
    assert shapes(saved) == expected
    onnx.checker.check_model(saved, full_check=True)


def test_weights_listed_as_inputs_keep_their_shape(save, edit):
    declared = {
        value.name: value.type.shape for value in load(edit(save(BAKED["IR 3"]), batch=4).path).graph.declared_inputs
    }
    assert (declared["x"], declared["w"]) == ((4, 2, 3), (1, 6))


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2,2] x) => (float[2,2] y) <float[2,2] c = {1,2,3,4}> { [culprit] y = Add(x, c) }",
        "g (float[1,4] x) => (float[4] y) <int64[1] a = {0}> { [culprit] y = Squeeze(x, a) }",
        "g (float[1,4] x) => (float[4] y) { [culprit] y = Squeeze(x) }",
        "g (float[1,4] x) => (float[4] y) <int64 i = {0}> { [culprit] r = Gather(x, i)  y = Neg(r) }",
        "g (float[4,6] x) => (float[3,8] y) <int64[2] t = {3,8}> { [culprit] y = Reshape(x, t) }",
        "g (float[1,4] x) => (float[1,1] y) { [culprit] y = Gemm<transB=1>(x, x) }",
    ],
)
@pytest.mark.parametrize("batch", [5, "N"])
def test_what_cannot_be_repaired_names_the_node(text, batch, save, edit, tmp_path):
    with pytest.raises(OnnxToolsError, match="node 'culprit'") as caught:
        edit(save(text), batch=batch)
    assert "0003" not in str(caught.value).replace(str(tmp_path), "")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "text",
    [
        "<float[2,2] c = {1,2,3,4}> { [culprit] e = Exp(c)  n = Neg(e)  y = Add(x, n) }",
        "<int64[2] i = {1,0}> { [culprit] g = Gather(x, i)  n = Neg(g)  y = Add(x, n) }",
        "<int64[2,1] i = {0,1}, float[2,2] table = {1,2,3,4}, int64[1] one = {1}>"
        " { [culprit] s = Squeeze(i, one)  g = Gather(table, s)  y = Add(x, g) }",
    ],
)
def test_a_refusal_names_the_node_that_holds_the_old_batch(text, save, edit):
    with pytest.raises(OnnxToolsError, match="node 'culprit'"):
        edit(save(f"g (float[2,2] x) => (float[2,2] y) {text}"), batch=3)


def test_an_input_of_rows_is_not_left_at_the_old_batch_to_get_past_a_node(save, edit):
    text = """g (float[2,3] x, float[2,3] other) => (float[2,3] y, float[2,3] z) <float[2,3] c = {1,2,3,4,5,6}>
        { y = Neg(x)  n = Neg(other)  [culprit] z = Add(n, c) }"""
    with pytest.raises(OnnxToolsError, match="node 'culprit'"):
        edit(save(text), batch=3)


def test_indices_that_the_caller_gives_for_the_rows_are_left_alone(save, edit, outputs_of):
    saved = edit(save("g (float[B,2] x, int64[B] order) => (float[B,2] y) { y = Gather(x, order) }"), batch=3).path
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.testing.assert_array_equal(outputs_of(saved, x=x, order=np.array([2, 0, 0]))[0], x[[2, 0, 0]])


def test_a_repair_that_needs_a_newer_opset_says_so(save, edit):
    text = """<ir_version: 4, opset_import: ["" : 9]> g (float[1,3] x) => (float[1,2] y)
        <int64[1] flat = {3}, int64[1,2] i = {2,0}> { f = Reshape(x, flat)  y = Gather(f, i) }"""
    with pytest.raises(OnnxToolsError, match="convert --opset 11"):
        edit(save(text), batch="N")


def test_the_batch_is_taken_to_pass_through_an_unknown_operator(save, edit):
    path = save("""<ir_version: 10, opset_import: ["" : 21, "own" : 1]> g (float[1,2,3] x) => (float[1,6] y)
        <int64[2] t = {1,6}, float[1,2,3] m> { m = own.Magic(x)  y = Reshape(m, t) }""")
    result = edit(path, batch=4)
    assert (constants(result.path)["t"], shapes(result.path)["y"]) == ([4, 6], (4, 6))
    assert "own.Magic" in result.warnings[0]


@pytest.mark.parametrize("batch", [0, -1, 1 << 40, "", "2x", "n"])
def test_a_batch_that_cannot_be_is_refused(batch, save, edit):
    with pytest.raises(OnnxToolsError, match=r"the batch can't be|names axis 1"):
        edit(save(BAKED["-1 for a free dim"]), batch=batch)


@pytest.mark.parametrize("name", ["light_resnet50", "light_shufflenet"])
def test_the_light_models_run_at_batch_3(name, edit, outputs_of):
    saved = edit(LIGHT / f"{name}.onnx", batch=3).path
    assert outputs_of(saved, **{"gpu_0/data_0": np.ones((3, 3, 224, 224), np.float32)})[0].shape == (3, 1000)


STEPS_FIRST = """g (float[5,2,4] query, float[7,2,4] memory) => (float[5,2,4] y) <int64[1] steps = {0}>
    { m = ReduceMean(memory, steps)  y = Add(query, m) }"""


def test_where_the_first_axes_disagree_the_batch_axis_is_asked_for(save, edit):
    with pytest.raises(OnnxToolsError, match="--batch-axis query=1 --batch-axis memory=1"):
        edit(save(STEPS_FIRST), batch=3)


def test_a_mask_without_the_batch_does_not_hide_that_the_first_axes_disagree(save, edit):
    path = save(STEPS_FIRST.replace("memory)", "memory, float[5,7] mask)", 1))
    with pytest.raises(OnnxToolsError, match="memory=1, or --batch-axis query=0"):
        edit(path, batch=3)
    saved = edit(path, batch=3, batch_axes={"query": 1}).path
    assert shapes(saved) == {"query": (5, 3, 4), "memory": (7, 3, 4), "mask": (5, 7), "y": (5, 3, 4)}


def test_a_refusal_on_a_guessed_axis_tells_how_to_name_another(save, edit):
    text = """g (float[5,2,4] x) => (float[2,5,5] y)
        { q = Transpose<perm=[1,0,2]>(x)  k = Transpose<perm=[1,2,0]>(x)  y = MatMul(q, k) }"""
    with pytest.raises(OnnxToolsError, match="--batch-axis"):
        edit(save(text), batch=3)
    assert shapes(edit(save(text), batch=3, batch_axes={"x": 1}).path)["y"] == (3, 5, 5)


@pytest.mark.parametrize("flags", [["query=1", "memory=-2"], ["query=1, memory=1"], ["memory=1"]])
def test_the_batch_axis_can_be_named(flags, save, run, tmp_path):
    named = [f"--batch-axis={flag}" for flag in flags]
    assert run("analyze", save(STEPS_FIRST), "--batch", 3, *named, "-o", tmp_path / "out.onnx").status == 0
    assert shapes(tmp_path / "out.onnx") == {"query": (5, 3, 4), "memory": (7, 3, 4), "y": (5, 3, 4)}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("query", "INPUT=AXIS"),
        ("key=1", "'query', 'memory'"),
        ("query=3", "from 0 to 2"),
        ("query=0,query=1", "two axes"),
        ("query=0,memory=0", "different sizes"),
    ],
)
def test_a_batch_axis_that_cannot_be_is_refused(flag, message, save, run, tmp_path):
    outcome = run("analyze", save(STEPS_FIRST), "--batch", 3, "--batch-axis", flag, "--output-dir", tmp_path)
    assert (outcome.status, message in outcome.err) == (2, True)
