"""Complaints of onnx's inference rules that some releases of the runtime don't make, as their own onnx is older.

Which releases stop at each is measured: `scripts/refusal_examples.py` has a pair of models for each name.
"""

import re
from typing import NamedTuple

from onnxtools.versions import kernels
from onnxtools.versions.refusals import failing_stage


class LateRule(NamedTuple):
    """One complaint of onnx's, under its name in the table of refusals."""

    name: str
    operators: str
    complaint: str
    """A regular expression. An empty one stands for the whole rule."""


RULES = (
    LateRule("stft-rule", "STFT", ""),
    LateRule("group-norm-rule", "GroupNormalization", ""),
    LateRule("one-sided-complex", "DFT", "one-sided DFT requires real input"),
    # The other way round: an older onnx makes this one, and newer releases don't.
    LateRule("one-sided-inverse", "DFT", "cannot be enabled at the same time"),
    LateRule("dft-axis", "DFT", "axis attribute value"),
    LateRule("gemm-inner-size", "Gemm", "mismatch in unification"),
    LateRule("layer-norm-axis", "LayerNormalization", "Unexpected axis value"),
    LateRule("einsum-output", "Einsum", "label missing from the inputs"),
    LateRule("comparison-broadcast", "GreaterOrEqual LessOrEqual", "Incompatible dimensions"),
    LateRule("range-step", "Range", "must not be zero"),
    LateRule("gather-batch", "GatherND", "must not be negative|must be greater than 0"),
    LateRule("tile-repeats", "Tile", "must not contain negative"),
    LateRule("zero-dilation", "Conv ConvInteger QLinearConv", "(dilations|kernel_shape) must only contain positive"),
    LateRule("negative-pads", "Conv ConvInteger QLinearConv MaxPool AveragePool LpPool", "pads must not contain"),
    LateRule("conv-rank", "Conv ConvInteger QLinearConv", "at least 3 dimensions"),
    LateRule("transposed-negative-pads", "ConvTranspose", "must not contain negative"),
    LateRule("transposed-output-shape", "ConvTranspose", "output_(shape|padding) has incorrect size"),
    LateRule("transposed-groups", "ConvTranspose", "divisible by group"),
    LateRule("one-hot-depth", "OneHot", "'depth' must be non-negative"),
    LateRule("grid-shape", "GridSample", "grid tensor"),
    LateRule("column-blocks", "Col2Im", "only positive values"),
)


def find_rule(op_type: str, complaint: str) -> LateRule | None:
    for rule in RULES:
        if op_type in rule.operators.split() and re.search(rule.complaint, complaint):
            return rule
    return None


def sparing(op_type: str, complaint: str) -> frozenset[str]:
    """The measured releases that load the node in spite of the complaint."""
    rule = find_rule(op_type, complaint)
    if rule is None:
        return frozenset()
    return frozenset(release for release in kernels.measured_releases() if failing_stage(rule.name, release) != "load")
