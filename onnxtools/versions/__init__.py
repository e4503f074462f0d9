"""ONNX and ONNX Runtime release tables, and their refresh."""
