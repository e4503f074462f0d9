"""What a model costs: MACs, parameters and memory."""
