"""Whether a fault stops the load, the run or neither. The installed onnxruntime has the right answer."""

import onnx
import onnxruntime
import pytest

from onnxtools.analysis.checking.checker import check
from scripts.runtime_probe import session_error

IF = """g (float[2] x, bool c) => (float[2] y) {{
    y = If(c) <then_branch = {}, else_branch = b () => (float[2] v) {{ v = Neg(x) }}> }}"""

CASES = {
    "rank": ("g (float x) => (float[1] y, int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }", "load"),
    "count of strides": (
        "g (float[1,1,4,4] x, float[1,1,2,2] w) => (float[a,b,c,d] y) { y = Conv<strides=[1]>(x, w) }",
        "load",
    ),
    "neither scales nor sizes": ("g (float[1,1,2,2] x) => (float[a,b,c,d] y) { y = Resize(x) }", "load"),
    "branch with an input": (IF.format("a (float[2] z) => (float[2] u) { u = Relu(z) }"), "load"),
    "branch with two outputs": (IF.format("a () => (float[2] u, float[2] t) { u = Relu(x) t = Abs(x) }"), "load"),
    "a reshape that can't fit": ("g (float[5] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }", "run"),
    "a condition that follows an input's length": (
        """g (seq(float[2]) s, float[2] x) => (float[2] y) <int64 zero = {0}> {
            n = SequenceLength(s) c = Greater(n, zero)
            y, z = If(c) <then_branch = a () => (float[2] u) { u = Abs(x) },
                          else_branch = b () => (float[2] v) { v = Neg(x) }> }""",
        "load",
    ),
    "the last of two constants counts": (
        "g (float[2] x) => (float[n] y) "
        "{ s = Constant<value=int64[1] {3}>() y = Reshape(x, s) s = Constant<value=int64[1] {2}>() }",
        None,
    ),
    "a sequence whose shapes are unknown": (
        "g (float[3,6] x) => (seq(float[]) y) <int64[2] s = {1, 2}> { y = SplitToSequence<keepdims=2>(x, s) }",
        None,
    ),
    "an operator of another provider": (
        '<ir_version: 10, opset_import: ["": 21, "com.ms.internal.nhwc": 21]> '
        "g (float[1,4,4,1] x, float[1,1,2,2] w) => (float[a,b,c,d] y) { y = com.ms.internal.nhwc.Conv(x, w) }",
        "load",
    ),
    "a constant twice": (
        "g (float x) => (float y) { c = Constant<value=float {1}>() c = Constant<value=float {1}>() y = Add(x, c) }",
        None,
    ),
    "a constant output of another type": ("g () => (int64 y) { y = Constant<value=float {1}>() }", None),
    "a type newer than the IR version": (
        '<ir_version: 8, opset_import: ["": 19]> g (float[2] x) => (float[2] y) '
        "{ t = Cast<to=17>(x) y = Cast<to=1>(t) }",
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_stage_that_fails(save, name):
    text, stage = CASES[name]
    path = save(text)
    result = check(path, runtime=onnxruntime.__version__)
    errors = [finding for finding in result.findings if finding.severity == "error"]
    assert result.loads == (session_error(str(path), run=False) is None) == (stage != "load")
    assert bool(errors) == bool(session_error(str(path), run=True)) == bool(stage)


def test_a_constant_pins_a_dim_by_broadcasting(save):
    text = "g (float[n] x) => (float[m] y) <float[{}] c = {}> {{ y = Add(x, c) }}"
    (finding,) = check(save(text.format(3, "{1, 2, 3}"))).findings
    assert finding.code == "pinned-dim" and "one size of n" in finding.message
    assert check(save(text.format(1, "{1}"))).findings == ()


@pytest.mark.parametrize("key", ["checksum", "colour"])
def test_keys_of_external_data(save, tmp_path, key):
    model = onnx.load(save("g (float[2] x) => (float[2] y) { y = Add(x, w) }"))
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="w.data")
    weight.external_data.add(key=key, value="0")
    (tmp_path / "w.data").write_bytes(bytes(8))
    path = save(model)
    assert check(path).loads == (session_error(str(path), run=False) is None) == (key == "checksum")
