"""Whatever is done to a file's bytes, every command gives a result or a clear error."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

SAMPLES = Path(__file__).parent / "samples"
MODELS = [
    "compat/shaped.onnx",
    "ort/control_flow.onnx",
    "ort/edge.onnx",
    "ort/zipmap.onnx",
    "ort/control_flow.ort1.32.0.ort",
    "ort/conv.ort1.32.0.with_runtime_opt.ort",
    "ort/edge.ort1.32.0.ort",
]
COMMANDS = [
    "describe damaged",
    "dump damaged",
    "dump --json damaged",
    "ortdump --stdout --verbose damaged",
    "map-version damaged",
    "inspect damaged",
    "inspect damaged *",
    "inspect damaged --graph out.dot",
    "analyze --all --modules --node_csv --html out.html damaged",
    "analyze --json damaged",
    "analyze --shape damaged",
    "analyze --batch 2 --no-verify damaged",
    "check --weights damaged",
    "diff --verbose intact damaged",
]
positions = st.integers(0, 10_000)
changes = st.lists(
    st.tuples(positions, st.sampled_from([0, 1, 2, 3, 7, 0x7F, 0x80, 0xFF]) | st.integers(0, 255)), max_size=3
)


@pytest.mark.parametrize("sample", MODELS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@given(changes=changes, cut=st.sampled_from([False] * 5 + [True]), length=positions)
def test_every_command_survives(run, tmp_path, monkeypatch, sample, changes, cut, length):
    monkeypatch.chdir(tmp_path)
    data = bytearray((SAMPLES / sample).read_bytes())
    Path("intact").write_bytes(data)
    for position, byte in changes:
        data[position % len(data)] = byte
    Path("damaged").write_bytes(data[: length % len(data)] if cut else data)
    for command in COMMANDS:
        outcome = run(*command.split())  # This fails on an internal error.
        assert outcome.status in (0, 1, 2)
        assert outcome.status != 2 or "error: " in outcome.err
