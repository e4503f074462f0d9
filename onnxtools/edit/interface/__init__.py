"""The edits of what a caller sees: the names, types and layouts of inputs and outputs, and the metadata."""
