"""A model that is newer than the installed onnx gets no false finding."""

import pytest

from onnxtools.analysis.checking import installed
from onnxtools.analysis.checking.checker import check

HEADER = '<ir_version: 11, opset_import: ["": 23]> g (float[2,4] x, float[4] s) => (float[2,4] y) '


@pytest.fixture
def old_onnx(monkeypatch):
    """As onnx 1.16 is, which ends at opset 21."""
    monkeypatch.setattr("onnx.defs.C.schema_version_map", lambda: {"": (1, 21), "ai.onnx.ml": (1, 5)})
    monkeypatch.setattr(installed, "find_schema", installed.find_schema.__wrapped__)
    monkeypatch.setattr(installed, "is_newer", installed.is_newer.__wrapped__)


@pytest.mark.parametrize("node", ["RMSNormalization(x, s)", "CastLike(x, s)", "Mish(x)", "Gelu(x)"])
def test_a_newer_operator_is_said_to_be_unchecked(save, old_onnx, node):
    result = check(save(f"{HEADER}{{ y = {node} }}"), runtime="1.32")
    assert result.loads and {finding.code for finding in result.findings} == {"not-checked"}
    assert all("pgrade onnx" in finding.fix for finding in result.findings)


def test_an_unchanged_operator_is_still_checked(save, old_onnx):
    assert not check(save(HEADER + "{ y = Relu<a=1>(x) }")).loads
