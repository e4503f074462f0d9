"""What onnxsim may see of a model, and what it may fold."""
