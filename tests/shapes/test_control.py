import pytest

from onnxtools.symbolic.formulas import symbol

NUMBERS = (
    "<int64 zero = {0}, int64 one = {1}, int64 four = {4}, bool yes = {1}, int64[1] v0 = {0}, int64[2] six = {2, 3}>"
)


def branches(condition, then, otherwise, inputs="float[N,3] x, bool c"):
    return f"""g ({inputs}) => (y) {NUMBERS} {{ {condition}
        y = If(k) <then_branch = a () => (t) {{ t = {then} }}, else_branch = b () => (e) {{ e = {otherwise} }}> }}"""


def loop(arguments, body, before=""):
    return f"""g (float[N,3] x, int64 m) => (y) {NUMBERS} {{ {before}
        y, all = Loop({arguments}, x) <body = b (int64 i, bool go, float[] h) => (bool on, float[] next, float[] each)
        {{ {body} }}> }}"""


def nested(result):
    return result.graph.nodes[-1].nested


def test_a_known_condition_picks_the_branch_and_its_conflicts(agrees, shapes):
    text = branches("n = Size(x) k = Less(n, four)", "Transpose(x)", "Reshape(x, six)")
    agrees(text, {"N": 1})
    agrees(text, {"N": 2})
    assert nested(shapes(text, dims={"N": 1})).taken == "then_branch"
    assert [conflict.node.op_type for conflict in shapes(text, dims={"N": 5}).conflicts] == ["Reshape"]
    ranks_differ = branches("n = Size(x) k = Less(n, four)", "Transpose(x)", "Unsqueeze(x, v0)")
    assert "--dim" in shapes(ranks_differ).graph.facts["y"].cause.reason


def test_an_unknown_condition_keeps_what_the_branches_share(shapes):
    result = shapes(branches("k = Identity(c)", "Relu(x)", "Concat<axis=1>(x, x)"))
    assert nested(result).taken is None
    assert result.graph.facts["y"].shape == (symbol("N"), None)
    assert result.graph.facts["y"].cause.node.op_type == "If"


def test_a_branch_that_cannot_run_is_not_taken(shapes):
    result = shapes(branches("k = Identity(c)", "Reshape(x, six)", "Relu(x)"), dims={"N": 5})
    assert (nested(result).taken, result.conflicts, result.graph.facts["y"].shape) == ("else_branch", (), (5, 3))
    assert len(shapes(branches("k = Identity(c)", "Reshape(x, six)", "Reshape(x, six)"), dims={"N": 5}).conflicts) == 2


def test_trips_may_be_a_formula(agrees):
    text = loop("n, yes", "on = Identity(go) next = Relu(h) each = Transpose(h)", before="n = Size(x)")
    assert nested(agrees(text, {"N": 2})).trips == 3 * symbol("N")


def test_a_growing_value_is_followed_trip_by_trip(agrees):
    result = agrees(loop("four, ", "on = Identity(go) next = Concat<axis=0>(h, x) each = Relu(x)"), {"N": 2})
    assert nested(result).graphs["body"].facts["next"].shape == (None, 3)
    assert [trip.facts["next"].shape[0] for trip in nested(result).unrolled] == [symbol("N") * n for n in (2, 3, 4, 5)]


def test_a_while_loop_on_its_counter_is_counted(agrees):
    assert nested(agrees(loop('"", yes', "on = Less(i, four) next = Relu(h) each = Relu(h)"), {"N": 2})).trips == 5


@pytest.mark.parametrize(
    ("arguments", "condition"),
    [("m, yes", "on = Identity(go)"), ("four, yes", "on = Less(i, m)"), ('four, ""', "on = Less(i, m)")],
)
def test_trips_that_depend_on_values_are_unknown(agrees, arguments, condition):
    text = loop(arguments, f"{condition} next = Relu(h) each = Relu(h)")
    result = agrees(text, {"N": 2}, feeds={"m": 2}, unknown=["bound", "free"])
    assert (nested(result).trips, nested(result).cause.node.op_type) == (None, "Loop")
    assert result.graph.facts["y"].resolved


def test_no_trips_give_the_initial_value_and_no_conflict(shapes):
    result = shapes(loop("zero, yes", "on = Identity(go) next = Reshape(h, six) each = Relu(h)"), dims={"N": 5})
    assert (nested(result).trips, result.graph.facts["y"].shape, result.conflicts) == (0, (5, 3), ())


def test_an_endless_loop_ends_the_pass(shapes):
    result = shapes(loop('"", yes', "on = Identity(go) next = Concat<axis=0>(h, h) each = Relu(x)"))
    assert (nested(result).trips, result.graph.facts["y"].shape) == (None, (None, 3))


def test_a_list_that_a_loop_fills(agrees):
    text = f"""g (float[N,3] x) => (y) {NUMBERS} {{ e = SequenceEmpty()
        q = Loop(four, yes, e) <body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t)
            {{ on = Identity(go) t = SequenceInsert(s, x) }}>
        r = SequenceMap(q) <body = c (float[] item) => (float[] turned) {{ turned = Transpose(item) }}>
        y = ConcatFromSequence<axis=0>(r) }}"""
    agrees(text, {"N": 2})


def test_scan(agrees):
    text = """g (float[N,S,3] x, float[N,3] h) => (y) { y, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_output_axes = [-1], body = b (float[N,3] s, float[N,3] row) => (float[N,3] t, float[3,N] each)
        { t = Add(s, row) each = Transpose(t) }> }"""
    assert nested(agrees(text, {"N": 2, "S": 5})).trips == symbol("S")


def test_scan_with_a_batch_axis(agrees):
    text = """g (float[N,S,3] x, float[N,3] h) => (y) { y, all = Scan("", h, x) <num_scan_inputs = 1,
        body = b (float[3] s, float[3] row) => (float[3] t, float[3] each) { t = Add(s, row) each = Relu(t) }> }"""
    assert nested(agrees(text, {"N": 2, "S": 5}, opset=8)).trips == symbol("N") * symbol("S")


def function(signature, body):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {signature} {{ {body} }}'


def test_each_call_gets_its_own_shapes_and_attributes(agrees):
    text = (
        "g (float[N,3] x, float top) => (y) { a = local.Outer<along=1>(x, top) y = local.Outer(a) }"
        + function(
            "Outer <along: int = 0> (p, high) => (r)", "c = Clip(p, , high) r = local.Twice<axis: int = @along>(c)"
        )
        + function("Twice <axis> (p) => (r)", "r = Concat<axis: int = @axis>(p, p)")
    )
    result = agrees(text, {"N": 2})
    assert nested(result).graphs["function"].nodes[0].inputs[1:] == (None, None)


def test_a_recursive_function_is_not_expanded(shapes):
    text = "g (float[2] x) => (y) { y = local.A(x) }"
    result = shapes(text + function("A (p) => (r)", "r = local.B(p)") + function("B (p) => (r)", "r = local.A(p)"))
    assert not nested(result).graphs
    assert "calls itself" in result.graph.facts["y"].cause.reason


@pytest.mark.parametrize(
    ("levels", "body", "words"),
    [(30, "q = local.F{0}(p) r = local.F{0}(q)", "expand to more"), (2000, "r = local.F{0}(p)", "nest more")],
)
def test_functions_that_expand_too_far_are_not_expanded(shapes, levels, body, words):
    functions = [function(f"F{level} (p) => (r)", body.format(level + 1)) for level in range(levels)]
    text = "g (float[2] x) => (y) { y = local.F0(x) }" + "".join(functions)
    assert words in nested(shapes(text + function(f"F{levels} (p) => (r)", "r = Relu(p)"))).cause.reason


def test_nested_loops_do_not_multiply_the_work(shapes, monkeypatch):
    monkeypatch.setattr("onnxtools.operators.limits.REPEATED_NODES", 2000)
    body = "next = Concat<axis=0>(h, h)"
    for _ in range(25):
        body = f"next = Loop(four, yes, h) <body = b (i, go, h) => (go, next) {{ {body} }}>"
    visits = []
    result = shapes(
        f"g (float[1] h) => (next) {NUMBERS} {{ {body} }}",
        _rewrite=lambda graph, node, facts: visits.append(node) or facts,
    )
    assert len(visits) < 4000
    assert result.graph.facts["next"].cause
