"""`provider=`: the share that it takes, and the causes of the fallbacks."""

import importlib.util
import json
import re
import shlex
import sys

import pytest

from onnxtools import check, load
from onnxtools.analysis.checking.provider_share import judge_placement
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import graph_index
from onnxtools.runtime.placement import Placement
from onnxtools.verify.settings import read_settings

# The products have 2*4*8 = 64 and 2*8*12 = 192 MACs, for two rows.
CHAIN = """g (float[{rows},4] x, float[4,8] v, float[8,12] w) => (float[{rows},12] y) {{
    [first] a = MatMul(x, v)  b = Hardmax(a)  [second] y = MatMul(b, w) }}"""
needs_qnn = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="needs the QNN plugin")
needs_no_coreml = pytest.mark.skipif(sys.platform == "darwin", reason="CoreML runs here")


def judged(path, reasons):
    """`reasons` has the positions of the nodes that fall back."""
    model = load(path)
    vertices = [vertex for vertex in graph_index(model).vertices if not graph_index(model).callee(vertex.node)]
    fallback = {vertices[position]: reason for position, reason in reasons.items()}
    taken = tuple(vertex for vertex in vertices if vertex not in fallback)
    placement = Placement(1, taken, tuple(fallback), fallback, ())
    return judge_placement(model, read_settings([model]), placement, "Provider", tried=True)


def fixing_command(result):
    (fix,) = [finding.fix for finding in result.findings if "free dim" in finding.message]
    return shlex.split(re.search("`onnxtools (.*)`", fix)[1])


@pytest.mark.parametrize("rows", ["2", "n", "?"])
def test_the_share_is_of_macs_and_not_of_nodes(save, rows):
    placement, _ = judged(save(CHAIN.format(rows=rows)), {1: "no", 2: "no"})
    assert (placement.mac_share, placement.share_of) == (pytest.approx(64 / (64 + 192)), "macs")
    assert [(each.node, each.operator) for each in placement.fallback] == [("b", "Hardmax"), ("second", "MatMul")]


def test_the_macs_of_a_function_go_where_its_body_goes(save):
    path = save("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[2,4] x, float[4,8] v, float[8,12] w) => (float[2,12] y) { a = MatMul(x, v)  y = own.Product(a, w) }
        <domain: "own", opset_import: ["": 21]> Product (a, b) => (c) { c = MatMul(a, b) }""")
    assert judged(path, {0: "no"})[0].mac_share == pytest.approx(192 / (64 + 192))


def test_a_shape_that_values_decide_is_not_blamed_on_a_free_dim(save):
    path = save("g (float[n] x) => (int64[1,m] y) { a = Neg(x)  y = NonZero(a) }")
    placement, _ = judged(path, {0: "Cannot get shape", 1: "Cannot get shape"})
    assert ["free dim" in each.reason for each in placement.fallback] == [True, False]
    assert (placement.mac_share, placement.share_of) == (0, "nodes")


def test_the_cpu_takes_everything(save):
    result = check(save(CHAIN.format(rows=2)), provider="cpu")
    assert (result.placement.mac_share, result.placement.fallback, result.session.runs) == (1, (), True)


def test_a_missing_provider_is_no_verdict(run, save):
    outcome = run("check", save(CHAIN.format(rows=2)), "--provider", "cann")
    assert (outcome.status, outcome.out) == (2, "") and "pip install" in outcome.err


@pytest.mark.parametrize("provider", ["nnapi", pytest.param("coreml", marks=needs_no_coreml)])
def test_a_mobile_provider_is_estimated(run, save, provider):
    path = save(CHAIN.format(rows=2))
    found = json.loads(run("check", path, "--provider", provider, "--json").out)
    placement = found["placement"]
    assert (placement["tried"], placement["partitions"], placement["mac_share"]) == (False, 2, 1)
    assert [each["node"] for each in placement["fallback"]] == ["b"] and found["session"] is None
    outcome = run("check", path, "--provider", provider, "--run")
    assert outcome.status == 0 and "estimate" in outcome.out.splitlines()[0] and "[not-verified]" in outcome.out


def test_an_omitted_input_and_a_plain_transpose_do_not_upset_the_estimate(save):
    path = save('g (float[2,3] x) => (float[3,2] y) <float top = {6}> { t = Transpose(x)  y = Clip(t, "", top) }')
    assert check(path, provider="nnapi").placement.fallback == ()


@needs_no_coreml
def test_coremls_format_chooses_the_table(save):
    path = save("g (float[2,3] x) => (float[2,3] y) { y = Erf(x) }")
    assert check(path, provider="coreml").placement.taken == 0
    assert check(path, provider="coreml", provider_options={"ModelFormat": "MLProgram"}).placement.taken == 1
    with pytest.raises(OnnxToolsError, match="NeuralNetwork or MLProgram"):
        check(path, provider="coreml", provider_options={"ModelFormat": "program"})


@pytest.mark.parametrize("provider", ["nnapi", pytest.param("qnn", marks=needs_qnn)])
@pytest.mark.parametrize("rows", ["n", "?"])
def test_the_command_for_a_free_dim_removes_that_cause(run, save, provider, rows):
    result = check(save(CHAIN.format(rows=rows)), provider=provider)
    assert result.placement.mac_share == 0 and {finding.severity for finding in result.findings} == {"warning"}
    command = fixing_command(result)
    assert run(*command).status == 0
    fixed = check(command[-1], provider=provider).placement
    assert (fixed.tried, fixed.mac_share, [each.node for each in fixed.fallback]) == (provider == "qnn", 1, ["b"])


@needs_qnn
def test_an_emulator_runs_the_model_only_on_request(save):
    path = save("g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }")
    assert [check(path, provider="qnn", run=run).session.runs for run in (False, True)] == [None, True]
