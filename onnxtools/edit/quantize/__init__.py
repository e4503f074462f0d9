"""Making a model smaller within an error budget: the step of `quantize`, and its three methods."""
