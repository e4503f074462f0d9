"""Totals through control flow, free dims and fusion, and peak memory."""

import numpy as np
import onnx
import pytest

from onnxtools.analysis.analyzer import analyze
from onnxtools.errors import OnnxToolsError

BRANCHES = """
g (float[{rows}, 4] x, float[{other}, 4] z, float[4, 3] small, float[4, 9] large {input}) => (float y) {{
    {constant}
    y = If (c) <
        then_branch = a () => (float t) {{ t = MatMul (x, small) }},
        else_branch = b () => (float e) {{ e = MatMul (z, large) }}
    >
}}"""
LOOP = """
g (float[2, 4] x, float[4, 4] w {input}) => (float y) {{
    {constant}
    y = Loop (n, "", x) <body = b (int64 i, bool go, float[?, 4] h) => (bool on, float[?, 4] out) {{
        on = Identity (go)
        {body}
    }}>
}}"""
FIVE = {"input": "", "constant": "n = Constant <value_int = 5> ()"}
FED = {"input": ", int64 n", "constant": ""}


def evaluate(formula, **dims):
    return eval(formula, {"__builtins__": {}, "max": max, "min": min, **dims})


def test_if_takes_the_larger_branch_and_nodes_add_up(save):
    analysis = analyze(save(BRANCHES.format(rows=2, other=2, input=", bool c", constant="")))
    assert analysis.totals.macs == 2 * 4 * 9
    assert {each.node.outputs[0]: each.macs for each in analysis.nodes} == {"y": 0, "t": 0, "e": 72}


def test_if_takes_the_known_branch_and_ignores_what_is_unknown_in_the_other(save):
    constant = "c = Constant <value = bool {1}> ()"
    analysis = analyze(save(BRANCHES.format(rows=2, other="?", input="", constant=constant)))
    assert (analysis.totals.macs, analysis.uncounted) == (2 * 4 * 3, ())


def test_if_is_unknown_when_a_branch_that_may_run_is(save):
    totals = analyze(save(BRANCHES.format(rows=2, other="?", input=", bool c", constant=""))).totals
    assert (totals.macs, totals.macs_at_least, totals.macs_counted) == (None, 24, 24)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (10, 1)])
def test_if_whose_larger_branch_depends_on_dims(save, a, b):
    totals = analyze(save(BRANCHES.format(rows="A", other="B", input=", bool c", constant=""))).totals
    assert evaluate(totals.macs_formula, A=a, B=b) == max(a * 12, b * 36)


def test_loop_is_body_times_trips(save):
    assert analyze(save(LOOP.format(**FIVE, body="out = MatMul (h, w)"))).totals.macs == 5 * 32


def test_loop_whose_shapes_grow_is_summed_trip_by_trip(save):
    body = "m = MatMul (h, w) out = Concat <axis = 0> (m, x)"
    assert analyze(save(LOOP.format(**FIVE, body=body))).totals.macs == (2 + 4 + 6 + 8 + 10) * 16


def test_unknown_trips_matter_only_if_the_body_multiplies(save):
    assert analyze(save(LOOP.format(**FED, body="out = Relu (h)"))).totals.macs == 0
    analysis = analyze(save(LOOP.format(**FED, body="out = MatMul (h, w)")))
    assert (analysis.totals.macs, analysis.totals.macs_at_least) == (None, 0)
    assert [each.node.op_type for each in analysis.uncounted] == ["Loop", "MatMul"]


def test_scan_over_a_free_dim(save):
    model = """g (float[T, 2, 4] x, float[4, 3] w) => (float y) {
        y = Scan <num_scan_inputs = 1, body = b (float[2, 4] row) => (float[2, 3] out) { out = MatMul (row, w) }> (x)
    }"""
    assert evaluate(analyze(save(model)).totals.macs_formula, T=7) == 7 * 24


def test_a_call_costs_its_body_and_owns_its_constants(save):
    analysis = analyze(
        save("""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[2, 2] x, float[5, 2] z) => (float a, float b) { a = local.F (x) b = local.F (z) }
        <domain: "local", opset_import: ["" : 21]>
        F (v) => (out) { w = Constant <value = float[2, 3] {1, 2, 3, 4, 5, 6}> () out = MatMul (v, w) }""")
    )
    assert [each.macs for each in analysis.nodes] == [12, 30]
    assert [each.parameters for each in analysis.nodes] == [analysis.totals.parameters, 0]


def test_the_first_cause_is_named_and_the_rest_is_counted(save):
    analysis = analyze(
        save("""g (float[2, 4] x, float[4, 3] w, bool[2] keep) => (float a, float b) {
            a = MatMul (x, w)
            [picker] some = Compress <axis = 0> (x, keep)
            r = Relu (some)
            [late] b = MatMul (r, w)
        }""")
    )
    (uncounted,) = analysis.uncounted
    assert uncounted.node.name == "late" and "picker" in uncounted.reason
    assert (analysis.totals.macs, analysis.totals.macs_counted, analysis.totals.peak_activation_bytes) == (
        None,
        24,
        None,
    )


def test_a_conflict_is_an_error_for_given_sizes_and_uncounted_for_the_model_s_own(save):
    path = save("g (float[N, 5] x, float[4, 3] w) => (float y) { [product] y = MatMul (x, w) }")
    with pytest.raises(OnnxToolsError, match="product"):
        analyze(path, dims={"N": 1})
    analysis = analyze(path)
    assert analysis.totals.macs_formula is None and "product" in analysis.uncounted[0].reason


def test_a_shared_weight_goes_to_its_first_user_and_an_unused_one_to_none(save):
    analysis = analyze(
        save("""g (float[1, 2] x) => (float y) <float[2, 2] w = {1, 2, 3, 4}, float[3] idle = {1, 2, 3}> {
            t = MatMul (x, w)
            y = MatMul (t, w)
        }""")
    )
    assert [each.parameters for each in analysis.nodes] == [4, 0]
    assert analysis.totals.parameters == sum(each.parameters for each in analysis.modules) == 7
    assert analysis.totals.weight_bytes == 28


def test_peak_memory_follows_lifetimes(save):
    analysis = analyze(
        save("""g (float[10] x) => (float y, float early) {
            early = Relu (x)
            c = Constant <value = float[10] {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}> ()
            wide = Concat <axis = 0> (x, c, x)
            narrow = Cast <to = 3> (wide)
            y = Neg (narrow)
        }""")
    )
    assert [each.live_bytes for each in analysis.nodes] == [80, 80, 200, 40 + 120 + 30, 40 + 30 + 30]
    assert analysis.totals.peak_activation_bytes == 200


def test_a_subgraph_keeps_outer_values_alive_and_adds_its_own_peak(save):
    analysis = analyze(
        save("""g (float[10] x, bool c) => (float y) {
            a = Relu (x)
            y = If (c) <
                then_branch = t () => (float o) { wide = Concat <axis = 0> (a, a, a) o = ReduceSum (wide) },
                else_branch = e () => (float o) { o = ReduceSum (a) }
            >
        }""")
    )
    assert analysis.totals.peak_activation_bytes == 1 + 40 + 120 + 4


def test_free_dims_give_no_peak_but_a_stated_sample(save):
    analysis = analyze(save("g (float[B, S] x) => (float y) { y = Relu (x) }"))
    assert analysis.sample_dims == {"B": 1, "S": 128}
    assert (analysis.totals.peak_activation_bytes, analysis.totals.peak_live_bytes) == (None, 2 * 128 * 4)
    assert (analysis.totals.macs, analysis.totals.macs_formula) == (0, "0")


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("suffix", ["onnx", "ort"])
def test_fusion_by_onnx_runtime_keeps_the_macs(save, tmp_path, level, suffix):
    runtime = pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 16, 6, 6] x) => (float[N, ?] y) <float scale = {0.5}, int64[3] rows = {0, 32, 16}> {
            c = Conv (x, filters)
            r = Relu (c)
            m = Reshape (r, rows)
            t = Transpose <perm = [0, 2, 1]> (m)
            s = MatMul (m, t)
            h = Mul (s, scale)
            f = Flatten (h)
            d = Gemm (f, dense)
            y = Relu (d)
        }""")
    for name, shape in {"filters": (32, 16, 3, 3), "dense": (1024, 5)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(tmp_path / f"fused.{suffix}")
    runtime.InferenceSession(str(save(model)), options)
    analysis = analyze(options.optimized_model_filepath, dims={"N": 3})
    assert any(each.node.domain.startswith("com.microsoft") for each in analysis.nodes)
    assert analysis.totals.macs == 3 * (32 * 16 * 144 + 32 * 32 * 16 + 1024 * 5)


def test_a_chain_longer_than_the_recursion_limit(save):
    nodes = " ".join(f"v{step + 1} = MatMul (v{step}, w)" for step in range(3000))
    assert analyze(save(f"g (float[1, 2] v0, float[2, 2] w) => (float v3000) {{ {nodes} }}")).totals.macs == 3000 * 4


def test_weight_bytes_are_unknown_rather_than_short(save):
    model = onnx.load(save("g () => (float w) <float[2] w = {1, 2}> {}"))
    model.graph.initializer.add(name="novel", data_type=200, dims=[5], int32_data=[1] * 5)
    assert analyze(save(model)).totals.weight_bytes is None


def test_a_branch_that_free_dims_pick_is_counted_only_where_it_runs(save):
    constant = "n = Size (x) k = Constant <value_int = 12> () c = Greater (n, k)"
    totals = analyze(save(BRANCHES.format(rows="N", other=2, input="", constant=constant))).totals
    for rows in range(1, 9):
        assert evaluate(totals.macs_formula, N=rows) == (rows * 4 * 3 if rows * 4 > 12 else 2 * 4 * 9)


def test_a_loop_over_a_growing_cache_has_a_closed_sum(save):
    body = "t = Transpose (h) scores = MatMul (h, t) out = Concat <axis = 0> (h, x)"
    path = save(LOOP.format(input=", float[N] z", constant="n = Size (z)", body=body))
    formula = analyze(path).totals.macs_formula
    for trips in (1, 2, 7, 3000):
        expected = sum(4 * (2 * trip) ** 2 for trip in range(1, trips + 1))
        assert evaluate(formula, N=trips) == analyze(path, dims={"N": trips}).totals.macs == expected


@pytest.mark.parametrize(("decoding", "weight_bytes"), [("Cast <to = 1> (q)", 0), ("DequantizeLinear (q, s)", 24)])
def test_a_value_made_from_constants_is_an_activation_only_if_each_run_makes_it(save, decoding, weight_bytes):
    stored = "int8[2, 3] q = {1, 2, 3, 4, 5, 6}, float s = {1}"
    model = save(f"g (float[1, 2] x) => (float y) <{stored}> {{ w = {decoding} y = MatMul (x, w) }}")
    assert analyze(model).totals.peak_activation_bytes == (2 + 3) * 4 + weight_bytes
