"""Running a model in onnxruntime, on a target."""
