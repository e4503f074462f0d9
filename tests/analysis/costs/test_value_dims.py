"""Lengths that values decide: named, bound, and compared with what onnxruntime computes."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxtools import OnnxToolsError, analyze, inspect

GRAPH = """
g (float[rows, 4] x, bool[rows] keep, int64[1] n) => ({output} y) <float[4, 3] w = {{{weights}}} {stored}> {{
    zero = Constant <value_ints = [0]> ()
    {body}
    y = MatMul (picked, w)
}}"""
RANGE = """
    start = Constant <value_int = 0> ()
    step = Constant <value_int = 1> ()
    limit = Squeeze (n)
    at = Range (start, limit, step)
    picked = Gather (x, at)"""
NONZERO = "found = NonZero (keep)  at = Transpose (found)  picked = GatherND (x, at)"
BODIES = {
    "Range": RANGE,
    "NonZero": NONZERO,
    "Compress": "picked = Compress <axis = 0> (x, keep)",
    "Unique": "picked, first, back, counts = Unique <axis = 0> (x)",
    "TopK": "picked, at = TopK <axis = 0> (x, n)",
    "Slice": "picked = Slice (x, zero, n, zero)",
    "Tile": "one = Constant <value_ints = [1]> ()  times = Concat <axis = 0> (n, one)  picked = Tile (x, times)",
    "If": """
        more = Greater (n, zero)
        picked = If (more) <
            then_branch = a () => (float[?, 4] t) { t = Concat <axis = 0> (x, x) },
            else_branch = b () => (float[?, 4] e) { e = Identity (x) }
        >""",
}
X = np.repeat(np.arange(3, dtype=np.float32), 8).reshape(6, 4)
FEEDS = [
    {"x": X, "keep": np.array([1, 0, 1, 1, 0, 1], bool), "n": np.array([5])},
    {"x": X, "keep": np.zeros(6, bool), "n": np.array([0])},
]


def graph(body, output="float[?, 3]", stored=""):
    return GRAPH.format(body=body, output=output, stored=stored, weights=", ".join("1" * 12))


def real_shapes(path, feeds, names):
    model, names = onnx.load(path), list(dict.fromkeys(names))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feeds)
    return {name: array.shape for name, array in zip(names, arrays, strict=True)}


def evaluate(formula, **dims):
    return eval(formula, {"__builtins__": {}, "max": max, "min": min, **dims})


@pytest.mark.parametrize("feeds", FEEDS, ids=["some", "none"])
@pytest.mark.parametrize("operator", BODIES)
def test_a_run_binds_the_dim_and_the_count_is_exact(save, operator, feeds):
    path = save(graph(BODIES[operator]))
    unbound = analyze(path)
    (dim,) = unbound.value_dims
    assert f"{operator} node" in dim.reason
    real = real_shapes(path, feeds, [dim.value, "y"])
    sizes = {"rows": 6, dim.name: real[dim.value][dim.axis]}
    macs = real["y"][0] * 4 * 3
    assert evaluate(unbound.totals.macs_full_formula, **sizes) == macs
    bound = analyze(path, dims=sizes)
    assert (bound.totals.macs, bound.uncounted, bound.dims, bound.warnings) == (macs, (), sizes, ())
    assert bound.outputs[0].type.shape == real["y"]
    assert bound.totals.peak_activation_bytes is not None


def test_until_it_is_bound_the_other_figures_leave_it_out(save):
    analysis = analyze(save(graph(f"before = MatMul (x, w)  {NONZERO}")))
    totals = analysis.totals
    assert (totals.macs, totals.macs_formula, totals.macs_at_least) == (None, None, "12*rows")
    assert [each.node.outputs for each in analysis.uncounted] == [("y",)]
    assert (analysis.sample_dims, analysis.outputs[0].type.shape) == ({"rows": 1}, (None, 3))
    assert evaluate(totals.macs_full_formula, rows=7, nonzero_1=2) == 12 * 9
    assert analysis.nodes[-1].macs_full_formula == "12*nonzero_1"
    assert analysis.operators[0].macs_full_formula == analysis.modules[0].macs_full_formula == totals.macs_full_formula
    assert pickle.loads(pickle.dumps(analysis.value_dims)) == analysis.value_dims


def test_a_value_dim_may_be_0_where_an_input_dim_of_that_name_may_not(save):
    at_least_one = """
        size = Shape <end = 1> ({})
        one = Constant <value_ints = [1]> ()
        four = Constant <value_ints = [4]> ()
        some = Max (size, one)
        shape = Concat <axis = 0> (some, four)
        picked = ConstantOfShape (shape)"""
    assert analyze(save(graph(at_least_one.format("x")))).totals.macs_formula == "12*rows"
    counted = graph(f"kept = Compress <axis = 0> (x, keep) {at_least_one.format('kept')}", stored=", float[k, 4] kept")
    formula = analyze(save(counted.replace("rows", "other").replace("[k,", "[rows,"))).totals.macs_full_formula
    assert [evaluate(formula, rows=rows) for rows in (0, 1, 2)] == [12, 12, 24]


@pytest.mark.parametrize("where", [{"stored": ", int64[1, hits] found"}, {"output": "float[hits, 3]"}])
def test_the_name_comes_from_the_file(save, where):
    path = save(graph(NONZERO, **where))
    assert [(dim.name, dim.value, dim.axis) for dim in analyze(path).value_dims] == [("hits", "found", 1)]
    assert analyze(path).totals.macs_full_formula == "12*hits"
    for name in ("hits", "nonzero_1"):
        bound = analyze(path, dims={name: 2})
        assert (bound.totals.macs, bound.warnings) == (24, ())


def test_the_name_of_an_input_dim_is_not_taken(save):
    assert analyze(save(graph(NONZERO, output="float[rows, 3]"))).totals.macs_full_formula == "12*nonzero_1"


def test_the_length_of_an_output_binds_the_dim_that_it_follows_from(save):
    doubled = "kept = Compress <axis = 0> (x, keep)  picked = Concat <axis = 0> (kept, kept)"
    path = save(graph(doubled, output="float[samples, 3]"))
    assert analyze(path).value_dims[0].reason.endswith("axis 0 of output 'y' is 2*compress_1")
    bound = analyze(path, dims={"samples": 10})
    assert (bound.totals.macs, bound.dims) == (120, {"compress_1": 5})


TWO = "a = Compress <axis = 0> (x, keep)  drop = Not (keep)  b = Compress <axis = 0> (x, {})"
TWO += "  picked = Concat <axis = 0> (a, b)"


def test_equal_computations_share_a_dim(save):
    assert analyze(save(graph(TWO.format("keep")))).totals.macs_full_formula == "24*compress_1"


def test_a_name_that_the_file_uses_twice_stands_for_two_lengths(save):
    path = save(graph(TWO.format("drop"), stored=", float[k, 4] a, float[k, 4] b"))
    assert [dim.name for dim in analyze(path).value_dims] == ["k", "k_2"]
    assert analyze(path, dims={"k": 4, "k_2": 2}).totals.macs == 12 * 6
    assert analyze(path, dims={"k": 4}).totals.macs == 12 * 8


def test_binding_one_of_two_leaves_the_other_in_the_formula(save):
    analysis = analyze(save(graph(TWO.format("drop"))), dims={"compress_2": 2})
    assert (analysis.totals.macs, analysis.totals.macs_full_formula) == (None, "12*compress_1 + 24")
    assert [dim.name for dim in analysis.value_dims] == ["compress_1", "compress_2"]


def test_a_length_that_no_formula_gives_gets_its_own_name(save):
    shrunk = """
        kept = Compress <axis = 0> (x, keep)
        scales = Constant <value_floats = [0.7071, 1.0]> ()
        picked = Resize (kept, "", scales)"""
    path = save(graph(shrunk))
    assert analyze(path).totals.macs_full_formula == "12*resize_1"
    assert analyze(path, dims={"compress_1": 4}).totals.macs == 12 * 2
    assert analyze(path, dims={"compress_1": 4, "resize_1": 2}).warnings == ()
    assert "make it 2" in analyze(path, dims={"compress_1": 4, "resize_1": 3}).warnings[0]


def test_the_trips_of_a_loop_that_stacks_an_output(save):
    loop = """
        limit = Squeeze (n)
        picked = Loop (limit, "") <body = b (int64 i, bool go) => (bool on, float[?, 4] row) {
            on = Identity (go)
            narrow = MatMul (x, w)
            row = Gemm <transB = 1> (narrow, w)
        }>"""
    path = save(graph(loop, output="float[?, ?, 3]"))
    (dim,) = analyze(path).value_dims
    trips = real_shapes(path, FEEDS[0], [dim.value])[dim.value][dim.axis]
    assert evaluate(analyze(path).totals.macs_full_formula, rows=6, loop_1=trips) == 5 * 3 * 6 * 12
    assert analyze(path, dims={"rows": 6, "loop_1": trips}).totals.macs == 5 * 3 * 6 * 12


def test_a_length_inside_a_loop_gets_no_name(save):
    loop = """
        three = Constant <value_int = 3> ()
        picked = Loop (three, "", x) <body = b (int64 i, bool go, float[?, 4] h) => (bool on, float[?, 4] out) {
            on = Identity (go)
            kept = Compress <axis = 0> (h, keep)
            unused = MatMul (kept, w)
            out = Identity (h)
        }>"""
    analysis = analyze(save(graph(loop)))
    assert (analysis.value_dims, analysis.totals.macs_full_formula) == ((), None)


def test_a_wrong_name_lists_the_value_dims_and_too_many_are_warned_of(save):
    path = save(graph(NONZERO))
    with pytest.raises(OnnxToolsError, match="Its dims are 'rows', 'nonzero_1'"):
        analyze(path, dims={"hits": 2})
    assert "it is at most 6" in analyze(path, dims={"rows": 6, "nonzero_1": 7}).warnings[0]


def test_inspect_shows_a_value_dim_only_once_it_is_bound(save):
    path = save(graph(NONZERO))
    for dims, shape in (({}, (None, 3)), ({"rows": 6}, (None, 3)), ({"nonzero_1": 2}, (2, 3))):
        assert inspect(path, names=["y"], dims=dims).matches[0].type.shape == shape
