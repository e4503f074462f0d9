"""Shape rules, one module for each family of operators. Importing a module registers its rules."""

from onnxtools.operators.families import (
    attention,
    convolution,
    elementwise,
    generators,
    indexing,
    layout,
    ml,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
)

__all__ = [
    "attention",
    "convolution",
    "elementwise",
    "generators",
    "indexing",
    "layout",
    "ml",
    "normalization",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resizing",
    "sequences",
]
