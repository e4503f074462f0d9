"""Sizes for free dims: each answer is run in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxtools import OnnxToolsError, analyze, load
from onnxtools.shapes.inference import infer
from onnxtools.shapes.sizes import choose_sizes
from tests.shapes.decoders import COUNTED_POSITIONS, STACKED, decoder, fused_decoder, with_weights


def run(path, shapes):
    types = {value.name: value.type.tensor_type.elem_type for value in onnx.load(path).graph.input}
    feeds = {name: np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, shape in shapes.items()}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    onnxruntime.InferenceSession(path, options).run(None, feeds)


def graph(inputs, body, **weights):
    return with_weights(f"g ({inputs}) => (y) {{ {body} }}", weights)


PATCHES = "p = Conv <strides = [16, 16]> (x, w)  flat = Flatten (p)  y = MatMul (flat, m)"
BRANCH = """
    y = If (c) <
        then_branch = a () => (float[?, ?] t) { t = MatMul (x, w) },
        else_branch = b () => (float[?, ?] e) { e = MatMul (x, w) }
    >"""
CASES = {
    "a weight fixes it": (graph("float[n, d] x", "y = MatMul (x, w)", w=(768, 2)), {}, {"n": 1, "d": 768}),
    "a given dim fixes it": (
        graph("float[1, a] x, float[1, b] z", "y = Add (x, z)"),
        {"a": 20},
        {"b": 20},
    ),
    "it is a sum": (
        graph("float[1, a] x, float[1, b] z, float[1, c] u", "j = Concat <axis = 1> (x, z)  y = Add (j, u)"),
        {"a": 20, "b": 5},
        {"c": 25},
    ),
    "a square image": (
        graph("float[n, 1, h, w_] x", PATCHES, w=(1, 1, 16, 16), m=(196, 2)),
        {},
        {"n": 1, "h": 224, "w_": 224},
    ),
    "the other side is given": (
        graph("float[1, 1, h, w_] x", PATCHES, w=(1, 1, 16, 16), m=(196, 2)),
        {"h": 112},
        {"w_": 448},
    ),
    "a multiple": (
        graph("float[1, n] x", "s = Constant <value_ints = [-1, 7]> ()  y = Reshape (x, s)"),
        {},
        {"n": 133},
    ),
    "in a branch": (graph("float[1, d] x, bool c", BRANCH, w=(40, 2)), {}, {"d": 40}),
    "behind an unknown rank": (
        graph("float[1, d] x", "s = Squeeze (x)  y = MatMul (s, w)", w=(256, 2)),
        {},
        {"d": 256},
    ),
    "a mask": (decoder(), {}, {"batch": 1, "seq": 128, "total": 256, "past": 128}),
    "a mask of given length": (decoder(STACKED), {"total": 50}, {"batch": 1, "seq": 50, "past": 0}),
    "a step": (decoder(), {"seq": 1, "total": 300}, {"batch": 1, "past": 299}),
    "a table of positions": (decoder(COUNTED_POSITIONS), {}, {"batch": 1, "seq": 32, "total": 64, "past": 32}),
    "the head size of a cache": (
        fused_decoder(),
        {},
        {"batch": 1, "seq": 128, "total": 128, "past_length": 0, "width": 8},
    ),
}


@pytest.mark.parametrize(("model", "given", "chosen"), CASES.values(), ids=CASES)
def test_the_sizes_run_and_analyze_takes_its_own(save, model, given, chosen):
    path = save(model)
    sizes = choose_sizes(load(path), dims=given)
    assert (sizes.dims, sizes.conflict, sizes.warnings) == (chosen, None, ())
    run(path, sizes.shapes)
    assert analyze(path, dims=given).sample_dims == chosen
    assert analyze(path, dims=given | chosen).totals.macs is not None


def test_a_signal_grows_until_every_window_fits(save):
    body = "a = Conv <strides = [40]> (x, w)  b = Conv <strides = [40]> (a, w)  y = Conv (b, v)"
    path = save(graph("float[1, 1, samples] x", body, w=(1, 1, 50), v=(1, 1, 3)))
    run(path, choose_sizes(load(path)).shapes)


def test_axes_without_names_and_preferred_sizes(save):
    path = save(graph("float[?, ?, ?] x, float[rows, 1] z", "y = MatMul (x, w)", w=(6, 2)))
    wishes = {"x": (2, 9, 9), "z": (3, 1)}
    sizes = choose_sizes(load(path), preferred=lambda free: wishes[free.input][free.axis])
    assert sizes.shapes == {"x": (2, 9, 6), "z": (3, 1)}
    assert choose_sizes(load(path), input_shapes={"x": (4, 5, 6)}).shapes == {"x": (4, 5, 6), "z": (1, 1)}


def test_no_sizes_are_stated_where_none_fit(save, run):
    path = save(graph("float[1, d] x", "a = MatMul (x, w)  b = MatMul (x, v)  y = Add (a, b)", w=(6, 2), v=(7, 2)))
    assert "MatMul" in str(choose_sizes(load(path)).conflict)
    analysis = analyze(path)
    assert (analysis.sample_dims, analysis.totals.peak_activation_bytes) == ({}, None)
    outcome = run("analyze", path)
    assert "d=" not in outcome.out
    assert "no sizes that the graph takes were found for 'd'" in outcome.err


@pytest.mark.parametrize(
    ("dims", "warning"),
    [
        ({"seq": 16, "total": 4}, "its length is 4, and the new tokens alone are 16"),
        ({"seq": 2, "past_length": 3, "total": 9}, "its length is 9, and those are 3 + 2"),
        ({"seq": 2, "past_length": 7, "total": 9}, None),
        ({"seq": 2, "past_length": 512, "total": 9}, None),
    ],
)
def test_lengths_that_cannot_belong_together_are_warned_of(save, dims, warning):
    warnings = analyze(save(fused_decoder()), dims=dims).warnings
    assert [warning in each for each in warnings] == ([True] if warning else [])


RANGE = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    first = Constant <value_ints = [0]> ()
    second = Constant <value_ints = [1]> ()
    n = Size (x)
    steps = Range (zero, n, one)
"""
LOOKUPS = {
    "y = Gather (table, steps)": 300,
    "at = Add (steps, one)  y = Gather (table, at)": 299,
    "at = Sub (zero, steps)  y = Gather (table, at)": 301,
    "at = Add (steps, steps)  y = Gather (other, at)": None,
    "two = Add (one, one)  at = Mul (steps, two)  y = Gather (table, at)": 150,
    "at = Unsqueeze (steps, second)  y = GatherND (table, at)": 300,
    "row = Unsqueeze (steps, first)  s = Constant <value_ints = [3, 1]> ()  wide = Expand (row, s)"
    "  turned = Transpose (wide)  at = Cast <to = 6> (turned)  y = Gather (table, at)": 300,
    "row = Unsqueeze (steps, first)  column = Unsqueeze (steps, second)  apart = Sub (column, row)"
    "  at = Add (apart, n)  y = Gather (table, at)": 150,
    "back = Sub (zero, steps)  less = Sub (back, n)  turned = Abs (less)  at = Sub (turned, n)"
    "  y = Gather (other, at)": None,
}


@pytest.mark.parametrize(("body", "longest"), LOOKUPS.items())
def test_an_index_past_its_table_is_refused_where_onnxruntime_fails(save, body, longest):
    path = save(graph("float[seq] x", RANGE + body, table=(300, 2), other=(500, 2)))
    for length in (longest or 250, (longest or 200) + 1):
        if longest is None or length <= longest:
            run(path, {"x": (length,)})
            analyze(path, dims={"seq": length})
            continue
        with pytest.raises(Exception, match=r"[Ii]nd(ex|ices)"):
            run(path, {"x": (length,)})
        with pytest.raises(OnnxToolsError, match=r"Gather(ND)? node .* out of range for an axis of 300"):
            analyze(path, dims={"seq": length})


@pytest.mark.parametrize(("index", "fits"), [(2**32 + 1, True), (5, False)])
def test_an_index_wraps_around_in_a_cast_to_int32(save, index, fits):
    path = save(f"""g (float[4,2] x) => (float[10000,2] y) <int64[1] index = {{{index}}}, int64[1] size = {{10000}}>
        {{ wide = Expand(index, size)  narrow = Cast<to = 6>(wide)  y = Gather(x, narrow) }}""")
    assert bool(infer(load(path)).conflicts) != fits
