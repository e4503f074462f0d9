"""Where a model's bytes are."""
