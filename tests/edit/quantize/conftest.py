import pytest

from onnxtools.edit.quantizing import quantize


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """Timing takes two more processes. The tests of the command cover it."""
    monkeypatch.setattr("onnxtools.edit.quantize.step.measure_costs", lambda *arguments: (None, None))


@pytest.fixture
def quantized(save, tmp_path):
    """Quantize a ModelProto. Returns the original's path and the result."""

    def quantized(model, samples, **options):
        source = save(model)
        return source, quantize(source, tmp_path / "small.onnx", inputs=samples, **options)

    return quantized
