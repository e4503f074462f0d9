"""Cutting a piece out of a model."""
