"""Validity, runtime fit and weight checks."""
