"""The arithmetic on times, with events and timings that are made up, so that nothing here is timed."""

import pickle
from dataclasses import replace

import pytest

import onnxtools
from onnxtools.analysis.profiling.advice import iter_notes
from onnxtools.analysis.profiling.breakdown import Breakdown, OwnedKernel
from onnxtools.analysis.profiling.comparison import compare
from onnxtools.analysis.profiling.events import Trace
from onnxtools.analysis.profiling.kernel_origins import find_owners
from onnxtools.analysis.profiling.latency import Timing, iter_disturbances, spread
from onnxtools.analysis.profiling.profiler import profile
from onnxtools.shapes.inference import infer


def kernel(name, op_type, start, micros):
    args = {"op_name": op_type, "provider": "CPUExecutionProvider"}
    return {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": micros, "args": args}


def graph_pass(start, micros):
    return {"cat": "Session", "name": "SequentialExecutor::Execute", "ts": start, "dur": micros}


def run(*events):
    return [*events, graph_pass(0, 9999), {"cat": "Session", "name": "model_run", "ts": 0, "dur": 9999}]


def test_a_loop_keeps_only_the_time_outside_its_body():
    trips = [
        kernel("body", "Sin", 110, 300),
        graph_pass(105, 310),
        kernel("body", "Sin", 430, 400),
        graph_pass(425, 410),
    ]
    trace = Trace(run(kernel("before", "Sin", 10, 50), *trips, kernel("loop", "Loop", 100, 800)), None, 1)
    assert {each.node.name: trace.micros(each) for each in trace.kernels} == {"before": 50, "loop": 80, "body": 700}
    assert [trace.micros(each, overhead=20) for each in trace.kernels] == [30, 20, 660]


def test_only_the_last_whole_runs_count_and_each_kernel_at_its_best():
    runs = [event for micros in (1, 70, 40, 90) for event in run(kernel("a", "Sin", 10, micros))]
    trace = Trace([*runs, kernel("a", "Sin", 10, 2)], None, 3)
    assert [trace.micros(each) for each in trace.kernels] == [40]
    assert Trace([kernel("a", "Sin", 10, 2)], None, 3).runs == 0


def breakdown(model, optimized, micros):
    """Of a run of 10 ms, in which the nodes of `optimized` took those times."""
    model, graph = onnxtools.load(model), onnxtools.load(optimized).graph
    events = [kernel(node.name or "n", node.op_type, 10, time) for node, time in zip(graph.nodes, micros, strict=True)]
    trace = Trace(run(*events), graph, 1)
    owners = find_owners(trace.root, infer(model).graph)
    entries = [OwnedKernel(each, owners[each], trace.micros(each) / sum(micros), 1) for each in trace.kernels]
    return entries, Breakdown(entries, onnxtools.analyze(model), 10)


def test_the_products_of_one_kernel_share_it_by_macs_and_a_stranger_is_shown(build):
    model = build(
        """g (float[1,4] x) => (float[1,2] y) { ["/up/M"] h = MatMul(x, a)  ["/down/M"] y = MatMul(h, b) }""",
        a=(4, 8),
        b=(8, 2),
    )
    optimized = build("g (float[1,4] x) => (float[1,2] y) { y = local.TwoLayers(x)  z = Sin(x) }")
    _, found = breakdown(model, optimized, [90, 10])
    assert {row.name: row.ms for row in found.modules()} == pytest.approx({"up": 6, "down": 3, "(unattributed)": 1})
    assert [(row.name, row.kind, row.macs) for row in found.operators()] == [
        ("TwoLayers", "fused", 48),
        ("Sin", "unattributed", 0),
    ]


def test_notes_give_the_share_of_quantizers_and_name_the_weight(build):
    text = """g (int64[1] ids) => (int8[1,4] y) <float s = {0.5}, int8[2,4] table = {1,2,3,4,5,6,7,8}, int8 z = {0}> {
        floats = DequantizeLinear(table, s)  rows = Gather(floats, ids)  y = QuantizeLinear(rows, s, z) }"""
    entries, found = breakdown(build(text), build(text), [60, 30, 10])
    quantizers, weights = iter_notes(entries, found, 0)
    assert "70% of the time, in 2 kernels" in quantizers
    assert "60% to 'table' alone" in weights


def test_a_busy_machine_and_an_unsteady_latency_are_warnings():
    assert list(iter_disturbances(Timing(0, [], [[1, 1.1, 1.2]], waited_seconds=0.1))) == []
    assert "free core 50% of the time" in next(iter_disturbances(Timing(0, [], [[1, 1]], waited_seconds=1)))
    assert "unsteady" in next(iter_disturbances(Timing(0, [], [[1, 1, 5, 5]])))


@pytest.fixture
def pair(build):
    plain = 'g (uint8[2,4] x) => (float[2,4] y) { f = Cast<to = 1>(x)  ["/layer.0/M"] y = MatMul(f, w) }'
    quantized = 'g (uint8[2,4] x) => (float[2,4] y) { ["/layer.0/M"] i = MatMulInteger(x, w)  y = Cast<to = 1>(i) }'
    return profile(build(plain, w=(4, 4)), build(quantized, "uint8", w=(4, 4)), runs=4, threads=1)


def test_the_modules_of_both_exporters_line_up(build):
    text = 'g (float[2,4] x) => (float[2,4] y) {{ ["{}/Sin"] s = Sin(x)  ["/head/Cos"] y = Cos(s) }}'
    models = (build(text.format(path)) for path in ("/blocks.0/blocks.0.1", "/blocks.0.1"))
    changes = profile(*models, runs=3, threads=1).comparison.modules
    assert {change.name for change in changes} == {"blocks.*.*", "head"}


def test_the_changes_add_up_and_a_difference_is_clear_only_beyond_the_spread(pair):
    a, b = pair.models
    assert pair.speedup == a.latency_ms.median / b.latency_ms.median
    for changes in (pair.comparison.operators, pair.comparison.modules):
        assert sum(change.a_ms for change in changes) == pytest.approx(a.latency_ms.median)
        assert sum(change.b_ms for change in changes) == pytest.approx(b.latency_ms.median)
    (product,) = (change for change in pair.comparison.operators if change.name == "MatMul")
    assert (product.a_kernels, product.b_kernels) == ({"MatMul": 1}, {"MatMulInteger": 1})
    assert pickle.loads(pickle.dumps(pair)).speedup == pair.speedup
    assert len(repr(pair)) < 500

    def clear(ours, theirs):
        timings = [Timing(0, [], [[seconds] for seconds in side]) for side in (ours, theirs)]
        sides = [replace(a, latency_ms=spread(timing.run_ms)) for timing in timings]
        return compare(*sides, *timings).clear

    assert clear([10, 11, 10], [20, 21, 22])
    assert not clear([10, 10], [20, 20])
    assert not clear([10, 14, 9, 12], [12, 11, 13, 12])
    assert not clear([10] * 100, [10.1] * 100)
    assert clear([10, 11] * 50, [12, 11.5] * 50)
