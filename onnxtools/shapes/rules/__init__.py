"""Shape rules, one file for each operator family."""
