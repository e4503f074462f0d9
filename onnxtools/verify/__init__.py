"""Comparing what two models give: the error measure, rows, and verdicts."""
