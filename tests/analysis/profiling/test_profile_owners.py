"""Kernels are traced back to the model's nodes, whatever the runtime makes of them."""

import platform

import numpy as np
import onnx
import pytest

import onnxtools


def owners(found):
    """Each timed node of the model, by its first output, with those of the nodes that were fused into it."""
    assert found.attributed == 1
    return {row.node.outputs[0]: {node.outputs[0] for node in row.fused} for row in found.nodes if row.node}


def by_name(rows):
    return {row.name: row for row in rows}


RESIDUAL = """
    a = Conv(x, w1)  r = Relu(a)
    b = Conv<pads = [1, 1, 1, 1]>(r, w3)  skip = Conv(x, w2)  sum = Add(b, skip)  out = Relu(sum)
    twice = Add(out, x)  gate = Sigmoid(twice)  y = Mul(twice, gate)
"""
FILTERS = {"w1": (32, 32, 1, 1), "w2": (32, 32, 1, 1), "w3": (32, 32, 3, 3)}
POINTWISE = 32 * 32 * 64


@pytest.mark.parametrize("named", [False, True])
def test_convolutions_keep_their_macs_where_every_tensor_is_renamed(build, measure, named):
    model = build(f"g (float[1,32,8,8] x) => (float[1,32,8,8] y) {{ {RESIDUAL} }}", **FILTERS)
    for node in model.graph.node if named else ():
        node.name = f"/block/{node.output[0]}/{node.op_type}"
    found = measure(model)
    assert owners(found)["a"] == {"r"}
    assert owners(found)["y"] == {"gate"}
    macs = {row.node.outputs[0]: row.macs for row in found.nodes if row.macs}
    assert macs == {"a": POINTWISE, "skip": POINTWISE, "b": 9 * POINTWISE}
    assert by_name(found.operators)["Conv"].macs == found.macs == 11 * POINTWISE
    assert by_name(found.operators)["QuickGelu"].kind == "fused"
    if platform.machine() in ("x86_64", "AMD64"):
        inserted = by_name(found.modules)["(inserted by the runtime)"]
        assert {row.name for row in inserted.children} == {"ReorderInput", "ReorderOutput"}


def test_each_call_gets_the_kernels_of_its_function(build, measure):
    text = f"""g (float[1,32,8,8] x) => (float[1,32,4,4] y) {{
        [first] h = local.Block(x, w1, w2, w3)
        [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(h)
        [second] y = local.Block(p, w1, w2, w3)
    }}
    <domain: "local", opset_import: ["" : 21]> Block (x, w1, w2, w3) => (y) {{ {RESIDUAL} }}"""
    found = measure(build(text, **FILTERS))
    first, second = by_name(found.nodes)["first"], by_name(found.nodes)["second"]
    assert found.attributed == 1
    assert (first.macs, second.macs) == (11 * POINTWISE, 11 * POINTWISE // 4)
    assert first.calls == second.calls >= 5
    assert first.operator == "local.Block"
    assert by_name(found.operators)["Conv"].macs == found.macs


def test_an_operator_without_a_kernel_gets_those_of_its_definition(build, measure):
    text = """g (float[1,32,8,8] x) => (float[1,32,8,8] y) {
        c = Conv(x, w1)  d = Conv(c, w2)  e = Conv(c, w2)  s = Mul(d, e)  h = HardSwish(s)  y = Mish(h) }"""
    found = measure(build(text, **FILTERS))
    operators = by_name(found.operators)
    assert found.attributed == 1
    assert operators["Mish"].kernels == {"Softplus": 1, "Tanh": 1, "Mul": 1}
    assert operators["HardSwish"].kernels == {"HardSigmoid": 1, "Mul": 1}


def test_inserted_casts_are_told_from_the_models_own(build, measure):
    text = """g (float16[4,8] x) => (int32[4,8] y) {
        s = Softsign(x)  t = Transpose(s)  u = Transpose(x)  y = Cast<to = 6>(x) }"""
    model = build(text)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "tu")
    found = measure(model)
    casts = {row.kind: row for row in found.operators if row.name == "Cast"}
    assert casts["inserted"].kernels["Cast"] >= 2
    assert casts["node"].kernels == {"Cast": 1}
    assert "s" in owners(found)


def test_a_product_that_never_runs_has_macs_but_no_time_and_no_part_in_the_rate(build, measure):
    text = "g (float[1,16] x) => (float[1,16] y) { merged = MatMul(a, b)  y = MatMul(x, merged) }"
    found = measure(build(text, a=(16, 4), b=(4, 16)))
    (row,) = found.operators
    assert owners(found) == {"y": set()}
    assert found.macs == row.macs == 16 * 4 * 16 + 16 * 16
    assert row.gmacs_per_second == pytest.approx(16 * 16 / row.ms / 1e6)


def test_a_dropped_duplicate_is_not_taken_for_part_of_its_reader(build, measure):
    text = "g (float[4,4] x) => (float[4,4] y) { a = MatMul(x, w)  b = MatMul(x, w)  y = Max(a, b) }"
    operators = by_name(measure(build(text, w=(4, 4))).operators)
    assert operators["Max"].macs == 0
    assert operators["MatMul"].kernels == {"MatMul": 1}


LOOP = """g (int64 trips, float[8,8] x) => (float[8,8] y) {
    [same] start = Sin(x)
    [loop] y = Loop(trips, , start) <body = b (int64 i, bool go, float[8,8] v) => (bool on, float[8,8] next) {
        on = Identity(go)  [same] product = MatMul(v, w)  next = Sin(product) }>
}"""


def test_a_loop_is_counted_by_its_real_trips_and_apart_from_its_body(build, measure):
    found = measure(build(LOOP, w=(8, 8)), inputs={"trips": np.int64(7)})
    calls = {row.node.outputs[0]: (row.calls, row.macs) for row in found.nodes}
    assert calls == {"start": (1, 0), "y": (1, 0), "on": (7, 0), "product": (7, 7 * 512), "next": (7, 0)}
    assert found.macs == 7 * 512
    assert found.analysis.uncounted == ()


@pytest.mark.parametrize("extra", ["", "k = Constant<value = float {2}>()  unused = Sin(k)"], ids=["kept", "rewritten"])
def test_unnamed_twins_in_a_subgraph_are_not_swapped(build, measure, extra):
    text = f"""g (int64 trips, float[2,8] x) => (float[?,2,32] y, float[?,2,4] z) {{
        y, z = Loop(trips, "") <body = b (int64 i, bool go) => (bool on, float[2,32] large, float[2,4] small) {{
            {extra}  large = MatMul(x, wide)  on = Identity(go)  small = MatMul(x, slim) }}>
    }}"""
    found = measure(build(text, wide=(8, 32), slim=(8, 4)), inputs={"trips": np.int64(3)})
    assert {row.node.outputs[0]: row.macs for row in found.nodes if row.macs} == {"large": 3 * 512, "small": 3 * 64}


BRANCHES = """g (bool c, float[2,8] x) => (float[2,?] y) {
    y = If(c) <
        then_branch = t () => (float[2,32] large) { large = MatMul(x, wide) },
        else_branch = e () => (float[2,4] small) { %s }>
}"""


@pytest.mark.parametrize(
    ("other", "owner"), [("n = Neg(x)  small = MatMul(n, slim)", "small"), ("small = MatMul(x, slim)", "y")]
)
def test_the_branch_that_ran_is_counted_and_not_the_larger(build, measure, other, owner):
    found = measure(build(BRANCHES % other, wide=(8, 32), slim=(8, 4)), inputs={"c": np.bool_(False)})
    assert found.macs == 2 * 8 * 4
    assert {row.node.outputs[0]: row.macs for row in found.nodes if row.macs} == {owner: 2 * 8 * 4}
    assert "large" not in owners(found)


def test_a_branch_that_the_runtime_inlines_keeps_its_nodes(build, measure):
    text = (BRANCHES % "n = Neg(x)  small = MatMul(n, slim)").replace("bool c, ", "")
    text = text.replace("y = If", "c = Constant<value = bool {0}>()  y = If")
    found = measure(build(text, wide=(8, 32), slim=(8, 4)))
    assert {"n", "small"} <= owners(found).keys()
    assert by_name(found.operators)["MatMul"].macs == found.macs == 2 * 8 * 4


def test_a_length_that_values_decide_comes_from_the_run(build, measure):
    text = (
        "g (float[6,8] x, bool[6] keep) => (float[?,8] y) { rows = Compress<axis = 0>(x, keep)  y = MatMul(rows, w) }"
    )
    found = measure(build(text, w=(8, 8)), inputs={"keep": np.array([1, 0, 1, 1, 0, 1], bool)})
    assert found.macs == 4 * 8 * 8


def test_an_ort_file_is_profiled_in_its_own_names(tmp_path, measure):
    onnxtools.create(tmp_path / "model.ort", 21)
    found = measure(tmp_path / "model.ort", dims={"N": 2})
    assert found.attributed == 1
    assert found.macs == onnxtools.analyze(tmp_path / "model.ort", dims={"N": 2}).totals.macs
    assert by_name(found.nodes)["/features/conv/Conv"].module == ("features", "conv")


def test_a_quantized_product_that_runs_in_float_gets_a_note(build, measure):
    text = """g (float[1,256] x) => (float[1,256] y) <float scale = {0.5}> {
        w = DequantizeLinear(codes, scale)  y = Einsum<equation = "ij,jk->ik">(x, w) }"""
    found = measure(build(text, np.int8, codes=(256, 256)))
    assert any(note.startswith("100% of the MACs are quantized but run in float") for note in found.notes)
