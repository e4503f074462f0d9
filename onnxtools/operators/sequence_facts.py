"""Facts of sequences, which both the sequence operators and SequenceMap make."""

import functools
from collections.abc import Iterable

from onnxtools.operators import limits
from onnxtools.operators.call import Unknown
from onnxtools.operators.facts import Fact, join


def sequence_of(items: Iterable[Fact], empty: Fact | None = None) -> Fact:
    """`empty` is the type of the items if there are none."""
    listed = tuple(map(as_item, items))
    element = functools.reduce(join, listed) if listed else empty
    if len(listed) > limits.SEQUENCE_ITEMS:
        return Fact(kind="sequence", element=element, length=len(listed))
    return Fact(kind="sequence", element=element, items=listed)


def as_item(fact: Fact) -> Fact:
    if fact.element:
        raise Unknown("only sequences of tensors are followed")
    return fact
