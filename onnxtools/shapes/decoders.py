"""Recognises a decoder with a cache, and the part that each of its inputs plays.

Exporters name inputs and dims as they like, so a cache is found by its shape: an input that comes back as an output
with one axis changed. Names only help to tell the tokens, the mask and the positions apart.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from onnxtools.operators.axes import plus
from onnxtools.operators.facts import Extent, Fact, Shape, length_of
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ModelShapes
from onnxtools.symbolic.formulas import Formula, evaluate, names

_MASK = re.compile("mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position|(^|[\W_])pos($|[\W_])", re.IGNORECASE)
_NOT_TOKENS = re.compile(f"{_MASK.pattern}|{_POSITIONS.pattern}|type|encoder|cross", re.IGNORECASE)
_OTHER_SEQUENCE = re.compile("encoder|cross|image|pixel|audio", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Cache:
    """An input that comes back as an output, grown along an axis."""

    input: str
    output: int
    """The position of the output that holds it after a run."""
    axis: int
    """The one that counts tokens."""


@dataclass(frozen=True, slots=True)
class Decoder:
    """The roles of a language model's inputs: tokens, mask, positions and caches."""

    tokens: str
    token_axis: int
    caches: tuple[Cache, ...]
    mask: str | None
    """An input whose last axis covers the cached and the new tokens."""
    positions: tuple[str, ...]
    """Inputs that number the new tokens."""
    token_dims: frozenset[str]
    """The dims by which the cache grows. Inputs that go along with the tokens may each have their own."""
    appends: bool
    """Whether every cache holds just the tokens so far. If not, it may be a longer buffer or a shorter window."""

    def lengths(self, inputs: Mapping[str, Fact]) -> tuple[Extent, Extent, Extent]:
        """The cached tokens, the new ones, and the length of the mask."""
        past = length_of(inputs[self.caches[0].input], self.caches[0].axis)
        total = length_of(inputs[self.mask], -1) if self.mask else None
        return past, length_of(inputs[self.tokens], self.token_axis), total

    def mismatch(self, inputs: Mapping[str, Fact]) -> str | None:
        """Why the lengths that are numbers can't belong to one run."""
        past, new, total = self.lengths(inputs)
        if not isinstance(total, int):
            return None
        start = f"input {self.mask!r} covers the cached and the new tokens, but its length is {total}"
        if isinstance(new, int) and total < new:
            return f"{start}, and the new tokens alone are {new}."
        if not isinstance(past, int):
            return None
        if not isinstance(new, int):
            return f"{start}, and the cached tokens alone are {past}." if self.appends and total <= past else None
        if total > past + new or (self.appends and total < past + new):
            return f"{start}, and those are {past} + {new}."
        return None


def find_decoder(shapes: ModelShapes) -> Decoder | None:
    """`shapes` may be for any sizes. If some are given, a model that may be a decoder takes a pass with all free."""
    model = shapes.model
    if len(model.graph.inputs) < 2 or len(model.graph.outputs) < 2:
        return None
    free = Inputs(model, {}, {}).with_named_axes()
    ranks = {len(fact.shape) for fact in shapes.graph.outputs if fact.shape}
    if not any(_may_be_cache(fact) and len(fact.shape or ()) in ranks for fact in free.facts.values()):
        return None
    if free.facts != shapes.inputs.facts:
        shapes = infer_from(model, free)
    return _recognise(shapes)


def _recognise(shapes: ModelShapes) -> Decoder | None:
    nodes = [node for graph in shapes.model.iter_graphs() for node in graph.nodes]
    fused = {name for node in nodes if "Attention" in node.op_type for name in node.inputs}
    if not fused and not any("Softmax" in node.op_type for node in nodes):
        return None
    inputs, outputs = shapes.inputs.facts, shapes.graph.outputs
    caches = _find_caches(inputs, outputs, fused)
    cached = {cache.input for cache in caches}
    others = {name: fact for name, fact in inputs.items() if name not in cached and fact.shape}
    candidates = [name for name in others if not _NOT_TOKENS.search(name)]
    if not caches or not candidates:
        return None
    first = caches[0]
    past = length_of(inputs[first.input], first.axis)
    present = length_of(outputs[first.output], first.axis)
    added = names(present or 0) - names(past or 0)
    # The tokens' length shows in the growth of the cache, unless an operator takes the total from the mask.
    tokens = max(candidates, key=lambda name: (bool(_axes_among(others[name], added)), _holds_integers(others[name])))
    shape = others.pop(tokens).shape or ()
    axis = max(_axes_among(inputs[tokens], added), default=min(1, len(shape) - 1))
    new = shape[axis]
    if first.input not in fused and _small_case(present, past) != _small_case(plus(past, new), past):
        return None
    positions = tuple(name for name, fact in others.items() if _POSITIONS.search(name) and _holds_integers(fact))
    appends = all(_appends(inputs[cache.input], outputs[cache.output], cache.axis) for cache in caches)
    return Decoder(tokens, axis, caches, _find_mask(others, past, new, added), positions, added, appends)


def _find_caches(inputs: Mapping[str, Fact], outputs: tuple[Fact, ...], fused: set[str]) -> tuple[Cache, ...]:
    """Inputs and outputs that are alike pair up in their order. `fused` are the inputs of attention operators."""
    waiting: dict[Shape, deque[int]] = {}
    for position, output in enumerate(outputs):
        if output.shape:
            waiting.setdefault(output.shape, deque()).append(position)
    caches = []
    for name, fact in inputs.items():
        if not _may_be_cache(fact) or _MASK.search(name):
            continue
        for shape, positions in waiting.items():
            axis = _growing_axis(fact.shape or (), shape, name in fused) if positions else None
            if axis is not None:
                caches.append(Cache(name, positions.popleft(), axis))
                break
    return tuple(caches)


def _may_be_cache(fact: Fact) -> bool:
    return fact.shape is not None and len(fact.shape) >= 3 and any(isinstance(axis, Formula) for axis in fact.shape)


def _growing_axis(before: Shape, after: Shape, fused: bool) -> int | None:
    """The axis whose new length builds on the old one, if the other axes may be the same."""
    if len(before) != len(after):
        return None
    found = None
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        if isinstance(old, int) and isinstance(new, int) and old != new:
            return None
        if not isinstance(old, Formula) or old == new or (new is not None and not names(old) <= names(new)):
            continue
        # An attention operator may write into a longer buffer, and may take its length from values.
        in_operator = fused and len(before) > 3 and axis == len(before) - 2
        if in_operator or _small_case(new, old) > _small_case(old, old):
            found = axis
    return found


def _small_case(length: Extent, past: Extent) -> int:
    """A length for two cached tokens and 1 for every other dim, which no sliding window cuts off. -1 if unknown."""
    if length is None:
        return -1
    sizes = dict.fromkeys(names(length), 1) | dict.fromkeys(names(past or 0), 2)
    number = evaluate(length, sizes)
    return -1 if number is None else number


def _appends(before: Fact, after: Fact, axis: int) -> bool:
    past, present = length_of(before, axis), length_of(after, axis)
    return past is not None and present is not None and names(present - past).isdisjoint(names(past))


def _find_mask(others: Mapping[str, Fact], past: Extent, new: Extent, added: frozenset[str]) -> str | None:
    own = {name: fact for name, fact in others.items() if not _OTHER_SEQUENCE.search(name)}
    named = [name for name in own if _MASK.search(name)]
    for name in named or own:
        length = length_of(own[name], -1)
        if not isinstance(length, Formula):
            continue
        if named:
            # A mask that has the tokens' own dim covers just those, unless one name was given to every length.
            return name if length != new or past == new else None
        elsewhere = any(length in (fact.shape or ()) for other, fact in others.items() if other != name)
        is_own_length = length != new and names(length).isdisjoint(added) and not elsewhere
        if length == plus(past, new) or (is_own_length and len(own[name].shape or ()) in (2, 4)):
            return name
    return None


def _axes_among(fact: Fact, dims: frozenset[str]) -> list[int]:
    """Of the first two, since tokens may come before the batch or after it."""
    shape = fact.shape or ()
    return [axis for axis, extent in enumerate(shape[:2]) if isinstance(extent, Formula) and extent.label in dims]


def _holds_integers(fact: Fact) -> bool:
    return fact.dtype is not None and fact.dtype.kind in ("int", "uint")
