"""Read, measure, check and compare ONNX and ORT-format models."""

__version__ = "0.1.0"
