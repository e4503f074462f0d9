"""Changing a model's batch."""
