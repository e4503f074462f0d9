from dataclasses import replace
from pathlib import Path

import pytest

from onnxtools.edit.quantize.results import Precise, Quantization, QuantizeResult
from onnxtools.render.quantization import quantization_lines
from onnxtools.verify.results import TargetVerdict, Verification

FOUND = Quantization("weights", 0.05, None, 0.03, 0.02, None, "3.npz", "y", 16, 5, (), (), (400, 100))


def report(**changes):
    passed = Verification("passed", None, targets=(TargetVerdict("1.20.1", "CPUExecutionProvider", True, "passed"),))
    found = replace(FOUND, **changes)
    result = QuantizeResult(Path("small.onnx"), None, None, (), (), None, None, passed, (), quantization=found)
    return "\n".join(quantization_lines(result))


@pytest.mark.parametrize(
    ("method", "latency", "memory", "verdict", "remedy"),
    [
        ("weights", 10, 150, "It is no faster and takes more memory.", "--method dynamic"),
        ("dynamic", 10, 90, "It is no faster.", "--method static"),
        ("static", 20, 100, "It is slower.", "--method dynamic"),
    ],
)
def test_it_says_what_was_not_gained(method, latency, memory, verdict, remedy):
    text = report(method=method, latency_ms=(10, latency), peak_memory_bytes=(100, memory))
    assert remedy in text.partition(verdict)[2]


def test_a_gain_needs_no_advice():
    assert "--method" not in report(method="dynamic", latency_ms=(10, 5), peak_memory_bytes=(100, 50))


def test_many_names_fit_one_screen_and_stay_text():
    text = report(precise=(Precise("w\x1b[2J", "float16", "a reason"),) * 100)
    assert len(text.splitlines()) <= 24
    assert "and 95 more" in text
    assert "\x1b" not in text
