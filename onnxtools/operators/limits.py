"""Bounds on the work that a model can ask of the shape pass. Past one, the answer is unknown, with the reason."""

from onnxtools.symbolic.formulas import Formula

RANK = 64
INT64_MAX = 2**63 - 1

READ_INDICES = 1024
"""The most elements that are read of an int32, int64 or bool constant."""
READ_OTHERS = 16
"""The most elements that are read of any other constant. Scales and regions are shorter, and weights are longer."""
FOLDED = 128
"""The most elements of a value that is computed."""

SEQUENCE_ITEMS = 1024
NESTED_TYPES = 4
FUNCTION_DEPTH = 32
NESTED_GRAPHS = 80
"""Subgraphs and function bodies within each other."""
FUNCTION_NODES = 500_000
"""The most nodes that function calls expand to, over the whole model."""
REPEATED_NODES = 100_000
"""The most nodes that are visited again for the sake of loops, over the whole model."""
UNROLLED_TRIPS = 1024
SHAPE_TERMS = 512
"""The most terms that the product of a shape's formulas may have."""


def is_small(formula: Formula) -> bool:
    return len(formula.terms) <= 24 and formula.degree <= 16 and len(str(formula)) <= 1000
