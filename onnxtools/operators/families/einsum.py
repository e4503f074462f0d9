"""Einsum. Each axis has a label: its letter, or within an ellipsis its distance from the ellipsis's end."""

import re
from collections import Counter
from collections.abc import Callable

from onnxtools.operators.axes import broadcast
from onnxtools.operators.call import Call, Mismatch, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Shape, product, shape_text
from onnxtools.operators.registry import define
from onnxtools.symbolic.formulas import Size

_Label = str | int
_Labels = list[_Label]
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _macs(call: Call) -> Size:
    """Operands are multiplied in pairs from the left, as ONNX Runtime does. A pair costs the product of its indices."""
    if len(_split(call)[0]) == 1:
        return 0
    operands, lengths, output = _labelled(call, lambda index: call[index].axes)
    last_use = {label: position for position, labels in enumerate(operands) for label in labels}
    macs: Size = 0
    held = set(operands[0])
    for position in range(1, len(operands)):
        held.update(operands[position])
        pair = product(lengths[label] for label in held)
        if pair is None:
            raise Unknown("its count is too long a formula")
        macs = macs + pair
        held = {label for label in held if isinstance(label, int) or label in output or last_use[label] > position}
    return macs


@define("Einsum", macs=_macs)
def einsum(call: Call) -> OutputShapes:
    _, lengths, output = _labelled(call, call.shape)
    if not lengths.keys() >= set(output):
        raise Unknown("its equation has an output label that no input has")
    return tuple(lengths[label] for label in output)


def _split(call: Call) -> tuple[list[str], str]:
    """The terms of the operands, and that of the output, which an equation may leave implicit."""
    left, arrow, right = call.text("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(call.inputs):
        raise Unknown(f"its equation has {len(terms)} operands for {len(call.inputs)} inputs")
    single = [letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha()]
    return terms, right if arrow else "..." + "".join(sorted(single))


def _labelled(call: Call, shape_of: Callable[[int], Shape]) -> tuple[list[_Labels], dict[_Label, Extent], _Labels]:
    """The labels of each operand, the length of each label, and the labels of the output."""
    terms, result = _split(call)
    operands = []
    lengths: dict[_Label, Extent] = {}
    for index, term in enumerate(terms):
        operands.append(_labels(term, shape_of(index)))
        for label, extent in zip(operands[-1], shape_of(index), strict=True):
            (lengths[label],) = broadcast((lengths.get(label, 1),), (extent,))
    before, ellipsis, after = result.partition("...")
    hidden = sum(isinstance(label, int) for label in lengths) if ellipsis else 0
    return operands, lengths, [*before, *range(hidden, 0, -1), *after]


def _labels(term: str, shape: Shape) -> _Labels:
    match = _TERM.fullmatch(term) if len(term) < 100 else None
    if match is None:
        raise Unknown(f"{term[:20]!r} is not an Einsum term")
    before, ellipsis, after = match.groups()
    hidden = len(shape) - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise Mismatch(f"term {term!r} doesn't suit shape {shape_text(shape)}")
    return [*before, *range(hidden, 0, -1), *after]
