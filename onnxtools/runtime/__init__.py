"""Running models in onnxruntime, in a child process."""
