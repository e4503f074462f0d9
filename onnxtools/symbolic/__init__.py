"""Integer formulas in a model's free dims."""
