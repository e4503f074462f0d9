"""Wrong changes of batch, each of which runs and gives the right shapes. The verifier has to catch every one."""

import numpy as np
import pytest

from onnxtools.verify.verification import verify

INPUTS = {
    "ids": "int64[B,6]",
    "attention": "int64[B,6]",
    "skip": "bool[B,6]",
    "kinds": "int64[B,6]",
    "places": "int64[B,6]",
    "n": "int64[B]",
    "labels": "int64[B,6]",
    "pick": "int64[B,1]",
    "state": "float[B,6]",
    "grid": "float[B,6,6]",
}
TABLE = "{" + ", ".join(f"{value:.3f}" for value in np.random.default_rng(0).normal(size=20)) + "}"
# No input's name tells what it is, and each changes `y`. `_` after a name is what a fault may change.
BODY = f"""<float[20] words = {TABLE}, float[2] types = {{0.5, -1}}, float[6] spots = {{1, 2, 3, 4, 5, 6}},
    int64[6] ramp = {{0, 1, 2, 3, 4, 5}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64 none = {{-10}},
    float low = {{-1e30}}, float zero = {{0}}, float weak = {{WEAK}}, int64[ROWS] first = {{FIRST}},
    int64[ROWS] last = {{LAST}}, int64[ROWS] turned = {{TURNED}}, int64[1] rows = {{0}}> {{
    CHANGES
    w = Gather(words, ids_)  t = Gather(types, kinds_)  p = Gather(spots, places_)
    column = Unsqueeze(n_, one)  within = Less(ramp, column)  kept = Where(within, w, zero)
    absent = Equal(labels_, none)  labelled = Where(absent, zero, p)
    chosen = GatherElements<axis=1>(state_, pick_)  lines = ReduceMax<keepdims=0>(grid_, two)
    attends = Cast<to=9>(attention_)  a = Where(attends, state_, low)  b = Where(skip_, low, state_)
    sa = Softmax(a)  sb = Softmax(b)  faint = Mul(sa, weak)
    sum = Sum(kept, t, labelled, chosen, lines, faint, sb)
    ENDING }}"""


def model(rows, change=None, ending="y = Identity(sum)", weak=1.0):
    changes = {name: f"Identity({name})" for name in INPUTS} | (change or {})
    text = BODY.replace("CHANGES", "  ".join(f"{name}_ = {node}" for name, node in changes.items()))
    orders = {"FIRST": [0] * rows, "LAST": [rows - 1] * rows, "TURNED": [*range(1, rows), 0]}
    for word, value in {"ENDING": ending, "WEAK": weak, "ROWS": rows, **orders}.items():
        text = text.replace(word, str(value).strip("[]"))
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items())
    return f"g ({inputs}) => (float[B,6] y) {text}".replace("[B", f"[{rows}")


FAULTS = {f"row 0's {name} for all": {"change": {name: f"Gather({name}, first)"}} for name in INPUTS}
FAULTS |= {
    "the last row's mask for all": {"change": {"attention": "Gather(attention, last)"}},
    "each row gets the next one's mask": {"change": {"skip": "Gather(skip, turned)"}},
    "each row gets the next one's length": {"change": {"n": "Gather(n, turned)"}},
    "swapped rows": {"ending": "y = Gather(sum, turned)"},
    "row 0's result for all": {"ending": "y = Gather(sum, first)"},
    "a swapped axis": {"change": {"grid": "Transpose<perm=[0,2,1]>(grid)"}},
    "a Transpose in place of a Reshape": {"ending": "s = Shape(sum)  u = Transpose(sum)  y = Reshape(u, s)"},
    "a sum over the rows": {"ending": "axis = Constant<value_int=0>()  y = CumSum(sum, axis)"},
    "the mask is left out": {"change": {"attention": "Max(attention, one)"}},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, save):
    assert verify(save(model(1)), save(model(3, **FAULTS[fault]), "wrong.onnx")).status == "mismatch"


@pytest.mark.parametrize(("old", "new"), [(1, 3), (2, 3), (1, 2), (3, 1), (4, 2)])
def test_the_right_edit_passes_with_nothing_to_add(old, new, save):
    verdict = verify(save(model(old)), save(model(new), "right.onnx"))
    assert (verdict.status, verdict.reason, verdict.warnings) == ("passed", None, ())


@pytest.mark.parametrize(("old", "new"), [(2, 3), (1, 2), (4, 2)])
def test_a_fault_is_caught_from_and_to_other_batches(old, new, save):
    wrong = model(new, **FAULTS["row 0's attention for all"])
    assert verify(save(model(old)), save(wrong, "wrong.onnx")).status == "mismatch"


@pytest.mark.parametrize("source", ["first", "last"])
def test_a_fault_whose_effect_is_within_the_tolerance_is_caught(source, save):
    original = save(model(1, weak=5e-4))
    wrong = save(model(3, {"attention": f"Gather(attention, {source})"}, weak=5e-4), "wrong.onnx")
    (output,) = verify(original, wrong).outputs
    assert output.max_abs_error < 5e-4
    assert (output.matches, "changes with the other rows" in output.problem) == (False, True)


def test_a_wrong_mask_is_caught_where_the_output_sees_only_the_first_tokens(save):
    def causal(rows, mask):
        return f"""g (float[{rows},7] x, int64[{rows},7] mask) => (float[{rows},2] y) <int64[1] start = {{0}},
            int64[1] end = {{2}}, int64[1] axis = {{1}}, int64[3] first = {{0, 0, 0}}> {{
            used = {mask}  weights = Cast<to=1>(used)  kept = Mul(x, weights)  y = Slice(kept, start, end, axis) }}"""

    original = save(causal(1, "Identity(mask)"))
    assert verify(original, save(causal(3, "Identity(mask)"), "right.onnx")).status == "passed"
    assert verify(original, save(causal(3, "Gather(mask, first)"), "wrong.onnx")).status == "mismatch"


def test_given_inputs_whose_rows_are_alike_do_not_hide_a_fault(save):
    wrong = save(model(3, **FAULTS["row 0's attention for all"]), "wrong.onnx")
    assert verify(save(model(1)), wrong, inputs={"attention": np.ones((1, 6), np.int64)}).status == "mismatch"
