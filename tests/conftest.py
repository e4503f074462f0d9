import os
from dataclasses import dataclass

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ONNXTOOLS_OFFLINE"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path_factory, monkeypatch):
    """No test reads or changes the user's refreshed version map, or the user's cache of releases."""
    monkeypatch.setenv("ONNXTOOLS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "no-user-cache"))
    monkeypatch.setenv("ONNXTOOLS_DATA_DIR", str(tmp_path_factory.getbasetemp() / "no-user-data"))


@pytest.fixture
def run(capsys):
    """Run the command line in this process: `run("describe", path).out`."""
    from onnxtools.cli import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        outcome = Outcome(status, *capsys.readouterr())
        assert "internal error" not in outcome.err, outcome.err
        return outcome

    return run


@pytest.fixture
def on_screen(run, monkeypatch):
    """Run as if on a terminal of so many columns, without colour: `on_screen(80, "analyze", path)` is the output."""

    def on_screen(columns, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdout.isatty", lambda: True)
            patch.setenv("COLUMNS", str(columns))
            patch.setenv("NO_COLOR", "1")
            return run(*arguments).out

    return on_screen


@pytest.fixture
def save(tmp_path):
    """Write a ModelProto, or a model in ONNX's text syntax, and return its path.

    Text without a header gets IR 10 and opset 21.
    """
    import onnx

    def save(model, name="model.onnx"):
        if isinstance(model, str):
            header = "" if model.lstrip().startswith("<") else '<ir_version: 10, opset_import: ["" : 21]>'
            model = onnx.parser.parse_model(header + model)
        path = tmp_path / name
        path.write_bytes(model.SerializeToString())
        return path

    return save
