"""Shape and small-value inference."""
