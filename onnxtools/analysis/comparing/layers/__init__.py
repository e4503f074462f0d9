"""`diff --layers`: where in the graph the results of two models part, and why."""
