"""Each row of the table of refused values, against the installed onnxruntime."""

import subprocess
import sys

import onnxruntime
import pytest

from onnxtools import convert, describe
from onnxtools.analysis.checking.checker import check
from onnxtools.analysis.checking.late_rules import RULES
from onnxtools.analysis.checking.operator_uses import list_bodies, list_uses
from onnxtools.analysis.checking.refusal_rows import ROWS
from onnxtools.formats.loader import load
from onnxtools.shapes.inference import infer
from onnxtools.versions import kernels
from onnxtools.versions.refusals import failing_stage
from onnxtools.versions.runtime_releases import release_of
from scripts.refusal_examples import EXAMPLES, build
from scripts.runtime_probe import session_error

INSTALLED = release_of(onnxruntime.__version__)
CRASHING = {"layer-norm-blank-bias"}


def crashes(path):
    program = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"
    return subprocess.run([sys.executable, "-c", program, path], capture_output=True).returncode != 0


def real_stage(path):
    if session_error(str(path), run=False):
        return "load"
    return "run" if session_error(str(path), run=True) else None


def predicted_stage(path):
    result = check(path, runtime=INSTALLED)
    if not result.loads:
        return "load"
    if any(finding.code == "wrong-values" for finding in result.findings):
        return "values"
    return "run" if any(finding.severity == "error" for finding in result.findings) else None


def rows_for(path):
    model = load(path)
    return [refusal.name for use in list_uses(model, list_bodies(infer(model))) for refusal in use.refusals]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_runtime_does_what_the_table_says(save, name):
    example = EXAMPLES[name]
    refused = save(build(example, example.refused), "refused.onnx")
    taken = save(build(example, example.taken), "taken.onnx")
    stage = "load" if name in CRASHING and crashes(refused) else real_stage(refused)
    if stage == "run" and example.total is not None:
        stage = "values"
    assert failing_stage(name, INSTALLED) == stage
    # A late rule is only about loading.
    missed = stage == "run" and any(rule.name == name for rule in RULES) and predicted_stage(refused) is None
    assert missed or predicted_stage(refused) == stage
    assert real_stage(taken) is None and predicted_stage(taken) is None


@pytest.mark.parametrize("name", [row.name for row in ROWS])
def test_a_row_tells_its_two_examples_apart_and_some_release_refuses_it(save, name):
    example = EXAMPLES[name]
    assert name in rows_for(save(build(example, example.refused)))
    assert name not in rows_for(save(build(example, example.taken)))
    assert any(failing_stage(name, release) for release in kernels.measured_releases())


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_late_rule_spares_the_releases_that_load_its_example(save, rule):
    example = EXAMPLES[rule.name]
    refused, taken = (check(save(build(example, part))).loads_in for part in (example.refused, example.taken))
    assert refused == tuple(release for release in taken if failing_stage(rule.name, release) != "load") != ()


@pytest.mark.parametrize(
    ("batch", "readers", "loads"),
    [
        ("n", "a = Neg(y)  z = Add(a, y)", False),
        ("n", "a = Neg(y)  b = Neg(y)  z = Add(a, b)", True),
        ("n", "size = Shape(y)  z = Reshape(y, size)", False),
        ("2", "size = Shape(y)  z = Reshape(y, size)", True),
    ],
)
def test_readers_are_counted_as_the_optimizer_leaves_them(save, batch, readers, loads):
    """The verdicts are those of onnxruntime 1.16.3."""
    path = save(f"""<ir_version: 8, opset_import: ["": 17]> g (float[{batch},8] x, float[8] s) => (float[{batch},8] z)
        {{ y = LayerNormalization(x, s)  {readers} }}""")
    assert check(path, runtime="1.16").loads == loads
    fitted = convert(path, path.with_name("fitted.onnx"), runtime="1.16")
    assert ("LayerNormalization" in describe(fitted.path).operators) == loads


def test_a_value_that_fails_the_run_is_harmless_in_a_branch_that_may_not_run(save):
    path = save("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] u) { u = Mod(x, x) },
                   else_branch = b () => (float[2] v) { v = Neg(x) }>
    }""")
    assert check(path).findings == ()


def test_the_fix_names_a_release_that_takes_the_value(save):
    example = EXAMPLES["two-bits"]
    (finding, *_) = check(save(build(example, example.refused)), runtime="1.20").findings
    assert "bits=2" in finding.message and finding.fix == "Upgrade to ONNX Runtime 1.24, or quantize to 4 bits."


@pytest.mark.parametrize("node", ["Softmax(x)", "LogSoftmax(x)", "LayerNormalization(x, s)"])
@pytest.mark.parametrize(("opset", "oldest"), [(17, "1.16"), (18, "1.17"), (19, "1.17")])
def test_release_1_16_expands_float16_nodes_by_a_body_that_is_too_old(save, node, opset, oldest):
    """The verdicts are those of onnxruntime 1.16.3 and 1.17."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    path = save(f"{header} g (float16[2,4] x, float16[4] s) => (float16[2,4] y) {{ y = {node} }}")
    assert check(path).loads_in[0] == oldest


@pytest.mark.parametrize(("length", "wrong"), [("6", True), ("7", False), ("n", True)])
def test_wrong_values_depend_on_whether_the_last_window_is_whole(run, save, length, wrong):
    path = save(f"""<ir_version: 8, opset_import: ["": 17]> g (float[1,1,{length}] x) => (float[1,1,m] y) {{
        y = AveragePool<kernel_shape = [3], strides = [2], ceil_mode = 1, count_include_pad = 1>(x) }}""")
    outcome = run("check", path, "--runtime", "1.16")
    assert (outcome.status, "loads" in outcome.out, "[wrong-values]" in outcome.out) == (wrong, not wrong, wrong)
    outcome = run("check", path)
    assert outcome.status == 0 and ("the outputs are wrong in 1.16 to 1.28" in outcome.out) == wrong
