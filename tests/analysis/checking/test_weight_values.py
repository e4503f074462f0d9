import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools.analysis.checking.checker import check

INF, NAN = np.inf, np.nan
VALUE_CODES = {"nan-weight", "inf-weight", "float16-overflow", "inf-mask"}
CAUSAL = np.triu(np.full((3, 3), -INF), 1)
BIASED = CAUSAL + np.arange(3) / 4


@pytest.fixture
def findings(save):
    def findings(array, body="y = MatMul(x, w)", **options):
        header = '<ir_version: 10, opset_import: ["": 21]>'
        model = onnx.parser.parse_model(f"{header} g (float[] x, bool[] c) => (float[] y) {{ {body} }}")
        model.graph.initializer.append(numpy_helper.from_array(array, "w"))
        result = check(save(model), **{"weights": True, **options})
        return {each.code: each for each in result.findings if each.code in VALUE_CODES}

    return findings


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.complex64]
)
def test_nan_and_inf_are_counted_in_every_chunk(findings, dtype):
    array = np.ones(300_000, dtype)
    assert findings(array) == {}
    array[[0, -1]], array[[1, 150_000, -2]] = NAN, [INF, -INF, INF]
    found = findings(array)
    assert found["nan-weight"].message.startswith("2 of 300,000") and found["nan-weight"].location == "tensor 'w'"
    assert found["inf-weight"].message.startswith("3 of 300,000")
    assert findings(array, weights=False) == {}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("value", [65280, 65504, 65519.99, 65520, -65520, 65536, -3e38])
def test_overflow_is_what_numpy_rounds_to_inf(findings, dtype, value):
    array = np.array([1, value], dtype)
    with np.errstate(over="ignore"):
        overflows = np.isinf(array.astype(np.float32).astype(np.float16)).any()
    assert set(findings(array)) == ({"float16-overflow"} if overflows else set())


@pytest.mark.parametrize(
    ("values", "body", "expected"),
    [
        (CAUSAL, "t = Add(x, w) y = Softmax(t)", "inf-mask"),
        (BIASED, "u = Identity(w) t = Add(x, u) y = Softmax(t)", "inf-mask"),
        (-INF, "y = Where(c, w, x)", "inf-mask"),
        (INF, "y = Min(x, w)", "inf-mask"),
        (CAUSAL, "u = Transpose(w) y = MatMul(x, u)", "inf-weight"),
        (BIASED, "t = Add(x, w) y = Relu(t)", "inf-weight"),
        ([0.5, -INF], "t = Add(x, w) y = Softmax(t)", "inf-weight"),
        (-CAUSAL, "t = Add(x, w) y = Softmax(t)", "inf-weight"),
    ],
)
def test_masks(findings, values, body, expected):
    assert set(findings(np.array(values, np.float32), body)) == {expected}


@pytest.mark.parametrize(
    "move",
    [
        "m = Slice(w, i, i)",
        "m, rest = Split<num_outputs = 2>(w)",
        "m = GatherND(w, i)",
        "m = GatherElements(w, i)",
        "m = Pad(w, i)",
        "m = Compress(w, c)",
        "m = Concat<axis = 0>(x, w)",
    ],
)
def test_an_attention_bias_is_judged_by_its_reader_behind_any_node_that_moves_it(findings, move):
    start, bias = f"i = Cast<to = 7>(x) {move}", BIASED.astype(np.float32)
    assert set(findings(bias, f"{start} s = Add(x, m) y = Softmax(s)")) == {"inf-mask"}
    assert set(findings(bias, f"{start} y = MatMul(x, m)")) == {"inf-weight"}


def test_a_mask_is_not_judged_by_the_readers_of_its_namesake_in_the_other_branch(save):
    path = save("""g (bool c, float[2,2] x) => (float[2,2] y) { y = If(c) <
        then_branch = a () => (float[2,2] t) <float[2,2] k = {0, -inf, 0, 0}> { s = Add(x, k) t = Softmax(s) },
        else_branch = b () => (float[2,2] e) <float[2,2] k = {1, 2, 3, 4}> { e = MatMul(x, k) }> }""")
    assert [finding.code for finding in check(path, weights=True).findings] == ["inf-mask"]


@pytest.mark.parametrize("attribute", ["value_float = nan", "value_floats = [1.0, nan]", "value = float[1] {nan}"])
def test_constants_are_read_too(findings, attribute):
    found = findings(np.ones(1, np.float32), f"k = Constant<{attribute}>() y = Add(x, k)")
    assert found["nan-weight"].location == "tensor 'k'"


def test_progress_counts_bytes(findings):
    steps = []
    findings(np.ones(300_000, np.float32), progress=lambda step, done, total: steps.append((done, total)))
    assert len(steps) > 1 and steps == sorted(steps) and steps[-1] == (1_200_000, 1_200_000)
