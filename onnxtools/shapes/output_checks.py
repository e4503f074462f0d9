"""Turns what a rule returns into facts that keep the pass's promises: within limits, and with a cause if unknown."""

import math
from dataclasses import replace

from onnxtools.operators import limits
from onnxtools.operators.call import Call, Mismatch
from onnxtools.operators.facts import Cause, Extent, Fact, Shape, is_complete, is_constant, shape_text
from onnxtools.operators.folding import foldable_count
from onnxtools.symbolic.formulas import Formula

NOT_FOLDED = "its values were not computed"

_REFERENCE_NAMES = """
    ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Clip Compress CumProd CumSum Exp EyeLike
    GatherElements GatherND Gemm IsInf IsNaN Log MatMul Mean NonZero OneHot Pad ReduceL1 ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare ReverseSequence ScatterElements ScatterND TopK Trilu
"""
_REFERENCE_OPERATORS = frozenset(_REFERENCE_NAMES.split())
"""Deterministic operators whose work is bounded by the sizes of their inputs and outputs."""


def checked(call: Call, fact: Fact) -> Fact:
    """Raises `Mismatch` for a negative length."""
    shape = fact.shape
    if shape is not None:
        for extent in shape:
            if not isinstance(extent, int) or not 0 <= extent <= limits.INT64_MAX:
                shape = _within_limits(call, shape)
                break
        if shape and len(shape) > limits.RANK:
            call.lose(f"its output has more than {limits.RANK} axes")
            shape = None
        if shape is not fact.shape:
            fact = Fact(fact.dtype, shape, kind=fact.kind, cause=fact.cause)
    elif fact.element and _depth(fact) > limits.NESTED_TYPES:
        call.lose("its output's type is nested too deeply")
        fact = Fact(kind="unknown")
    if fact.cause is None and not is_complete(fact):
        return replace(fact, cause=first_cause(call))
    if fact.value_cause is None and (fact.value is None or None in fact.value):
        cause = _value_cause(call, fact)
        return fact if cause is None else replace(fact, value_cause=cause)
    return fact


def first_cause(call: Call) -> Cause:
    """Why the shape of an output is not wholly known."""
    inherited = next((fact.cause for fact in call.inputs if fact and fact.cause), None)
    return inherited or call.cause or Cause(call.node, "its output's shape can't be derived")


def can_evaluate(call: Call) -> bool:
    node = call.node
    return node.op_type in _REFERENCE_OPERATORS and not node.domain and all(map(is_constant, call.facts()))


def _value_cause(call: Call, fact: Fact) -> Cause | None:
    """Values that come from the model's inputs have no cause: the node that needs them is the first."""
    cause = None
    for each in call.inputs:
        if each and (each.value is None or None in each.value):
            if each.value_cause is None:
                return None
            cause = cause or each.value_cause
    if cause is None and can_evaluate(call) and foldable_count(fact.shape) is not None:
        return Cause(call.node, NOT_FOLDED)
    if cause is None and foldable_count(fact.shape) is not None and not all(map(is_constant, call.facts())):
        return Cause(call.node, "its values depend on the sizes of free dims; bind them with --dim")
    return cause


def _within_limits(call: Call, shape: Shape) -> Shape:
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        raise Mismatch(f"its output would have shape {shape_text(shape)}")
    terms = math.prod(len(extent.terms) for extent in shape[: limits.RANK] if isinstance(extent, Formula))

    def fits(extent: Extent) -> bool:
        if isinstance(extent, Formula):
            return terms <= limits.SHAPE_TERMS and limits.is_small(extent)
        return extent is None or extent <= limits.INT64_MAX

    if all(map(fits, shape)):
        return shape
    call.lose("the length of an axis is too large a number or too long a formula")
    return tuple(extent if fits(extent) else None for extent in shape)


def _depth(fact: Fact) -> int:
    return 1 + (_depth(fact.element) if fact.element else 0)
