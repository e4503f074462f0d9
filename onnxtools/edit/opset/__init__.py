"""Bringing a model to another opset or IR version, or within reach of a release of ONNX Runtime."""
