"""Sizes for the free dims that the graph takes, as near to the preferred ones as it allows.

The preferred sizes are tried first. At the first node that fails, one dim or several equal ones move to a size that
mends it, and the search goes on from there. If it gets stuck, it starts again from other ordinary sizes. The mask of a
decoder is kept as long as the cached and the new tokens together, which a graph needs without always showing it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxtools.model import Model
from onnxtools.operators.facts import Extent, innermost, length_of
from onnxtools.shapes.decoders import Decoder, find_decoder
from onnxtools.shapes.equations import iter_solutions
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import Conflict, ModelShapes, NodeShapes
from onnxtools.shapes.size_check import Failure, SizeCheck, node_dims, refusal
from onnxtools.symbolic.formulas import Formula, evaluate, names

_Sizes = dict[str, int]

_ORDINARY = (64, 224, 256, 32, 512, 16, 8, 1024, 16000, 1)
_MOVES_TRIED = 4
_MOST_WORK = 50_000
"""How many nodes are tried, after the first trial, before the search gives up."""


@dataclass(frozen=True, slots=True)
class FreeAxis:
    """Where a free dim first occurs."""

    input: str
    axis: int
    dim: str
    """An axis without a name goes by "INPUT[AXIS]"."""
    is_batch: bool
    """Whether it is the first axis of any input, or the first free one of a stack of caches."""


@dataclass(frozen=True, slots=True)
class Sizes:
    """The chosen size of each free dim, and the input shapes that follow."""

    dims: Mapping[str, int]
    """A size for each dim that was free."""
    shapes: Mapping[str, tuple[int, ...]]
    """Of every input that is a tensor of known rank."""
    conflict: Conflict | None
    """Set if no sizes were found that the graph takes. The sizes are then the preferred ones, which give this."""
    warnings: tuple[str, ...]
    """Of given sizes that can't belong together."""


def ordinary_size(free: FreeAxis) -> int:
    """1 for a batch, 0 for a cache, which lets a language model's total length equal its sequence length, or 128."""
    if free.is_batch:
        return 1
    return 0 if free.dim.lower().startswith("past_") and free.dim.isidentifier() else 128


def choose_sizes(
    model: Model,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    preferred: Callable[[FreeAxis], int] = ordinary_size,
) -> Sizes:
    """A shape for every input, also where axes have no names. The given `dims` and `input_shapes` are kept.

    Raises `ShapeError` if those don't fit the inputs.
    """
    inputs = Inputs(model, dims or {}, input_shapes or {}).with_named_axes()
    shapes = infer_from(model, inputs)
    return solve_sizes(shapes, find_decoder(shapes), preferred)


def solve_sizes(
    shapes: ModelShapes, decoder: Decoder | None, preferred: Callable[[FreeAxis], int] = ordinary_size
) -> Sizes:
    """As `choose_sizes`, for the dims that a finished pass left free."""
    axes = _free_axes(shapes, decoder)
    search = _Search(shapes, decoder, {free.dim for free in axes if free.is_batch})
    sizes = search.tied({free.dim: preferred(free) for free in axes})
    conflict = next(iter(shapes.conflicts), None)
    if sizes and conflict is None:
        sizes, conflict = search.run(sizes)
    input_shapes = {}
    for name, fact in shapes.inputs.facts.items():
        numbers = [None if extent is None else evaluate(extent, sizes) for extent in fact.shape or ()]
        if fact.shape is not None and None not in numbers:
            input_shapes[name] = tuple(max(number or 0, 0) for number in numbers)
    mismatch = decoder.mismatch(shapes.inputs.facts) if decoder else None
    return Sizes(sizes, input_shapes, conflict, (mismatch,) if mismatch else ())


def _free_axes(shapes: ModelShapes, decoder: Decoder | None) -> list[FreeAxis]:
    facts = shapes.inputs.facts
    batches = {dim for fact in facts.values() if fact.shape for dim in names(fact.shape[0] or 0)}
    for cache in decoder.caches if decoder else ():
        ahead = [extent for extent in (facts[cache.input].shape or ())[: cache.axis] if isinstance(extent, Formula)]
        batches.update(*map(names, ahead[:1]))
    found: dict[str, FreeAxis] = {}
    for name, fact in facts.items():
        for axis, extent in enumerate(innermost(fact).shape or ()):
            for dim in sorted(names(extent or 0)):
                found.setdefault(dim, FreeAxis(name, axis, dim, dim in batches))
    return list(found.values())


class _Search:
    """Moves the dims that reach a failing node to the nearest sizes that it takes."""

    def __init__(self, shapes: ModelShapes, decoder: Decoder | None, batches: set[str]) -> None:
        self._shapes, self._batches = shapes, batches
        self._past: Extent = None
        self._new: Extent = None
        self._total: Extent = None
        if decoder:
            self._past, self._new, self._total = decoder.lengths(shapes.inputs.facts)
        self._gap = (self._total or 0) - (self._past or 0) - (self._new or 0)
        self._caches = _cache_dims(shapes, decoder)

    def run(self, preferred: _Sizes) -> tuple[_Sizes, Conflict | None]:
        trial = SizeCheck(self._shapes)
        first = trial.first_failure(preferred)
        if first is None:
            return preferred, None
        limit = trial.work + _MOST_WORK + 2 * len(self._shapes.graph.nodes)
        found = self._mend(trial, preferred, first, limit)
        for size in _ORDINARY:
            if found is None and trial.work < limit:
                sizes = self.tied({dim: size if old > 1 else old for dim, old in preferred.items()})
                found = self._mend(trial, sizes, trial.first_failure(sizes), limit)
        return (preferred, first.conflict) if found is None else (found, None)

    def _mend(self, trial: SizeCheck, sizes: _Sizes, failure: Failure | None, limit: int) -> _Sizes | None:
        while failure:
            if failure.shapes is None or trial.work > limit:
                return None
            for moved in self._best_moves(failure.shapes, sizes):
                later = trial.first_failure(moved)
                if later is None or later.progress > failure.progress:
                    sizes, failure = moved, later
                    break
            else:
                return None
        return sizes

    def _best_moves(self, node: NodeShapes, sizes: _Sizes) -> Iterator[_Sizes]:
        """Sizes at which the node doesn't fail."""
        ranked: dict[tuple[int, ...], tuple[tuple[float, ...], _Sizes]] = {}
        for group in _iter_groups(node_dims(node), sizes):
            now = sizes[group[0]]
            move = functools.cache(functools.partial(self._moved, sizes, group))
            moves_batch = not self._batches.isdisjoint(group)
            for size in set(iter_solutions(node, move, now)):
                if size == 0 and not self._caches.issuperset(group):
                    continue
                change = max(size + 1, now + 1) / min(size + 1, now + 1)
                # A length of 1 gets through by broadcasting, which is seldom what was meant.
                rank = moves_batch, size <= 1, change, len(group)
                ranked.setdefault(tuple(move(size).values()), (rank, move(size)))
        moves = [moved for _, moved in sorted(ranked.values(), key=lambda entry: entry[0])]
        return itertools.islice((moved for moved in moves if refusal(node, moved) is None), _MOVES_TRIED)

    def _moved(self, sizes: _Sizes, group: tuple[str, ...], size: int) -> _Sizes:
        if not self._caches.isdisjoint(group):
            group = (*group, *self._caches)
        return self.tied(sizes | dict.fromkeys(group, size), kept=group)

    def tied(self, sizes: _Sizes, kept: Sequence[str] = ()) -> _Sizes:
        """The sizes with a decoder's lengths adjusted to each other, without a change to those that are `kept`."""
        past, new, total = self._past, self._new, self._total
        if past is None or new is None:
            return sizes
        sizes = self._with_past(sizes, evaluate(past, sizes))
        if total is None:
            return sizes
        for dim in (*sorted(names(total)), *sorted(names(past)), *sorted(names(new))):
            gap = evaluate(self._gap, sizes)
            if not gap:
                return sizes
            slope = (evaluate(self._gap, sizes | {dim: sizes[dim] + 1}) or 0) - gap
            if dim in kept or abs(slope) != 1:
                continue
            solved = sizes[dim] - gap * slope
            if dim in self._caches:
                # If the new tokens alone are too many, the cache is emptied and they are next.
                sizes = self._with_past(sizes, max(solved, 0))
            elif solved > 0:
                sizes = sizes | {dim: solved}
            elif dim in names(new):
                sizes = sizes | {dim: max(min(sizes[dim], evaluate(total, sizes) or 1), 1)}
        return sizes

    def _with_past(self, sizes: _Sizes, past: int | None) -> _Sizes:
        """An exporter may give each layer's cache a dim of its own."""
        return sizes if past is None else sizes | dict.fromkeys(self._caches, past)


def _cache_dims(shapes: ModelShapes, decoder: Decoder | None) -> frozenset[str]:
    """The free dims that count cached tokens and nothing else."""
    if decoder is None:
        return frozenset()
    facts = shapes.inputs.facts
    extents = [length_of(facts[cache.input], cache.axis) for cache in decoder.caches]
    dims = {extent.label for extent in extents if isinstance(extent, Formula)} & set(shapes.free_dims)
    return frozenset(dims - names(decoder.lengths(facts)[1] or 0))


def _iter_groups(dims: set[str], sizes: _Sizes) -> Iterator[tuple[str, ...]]:
    """Each dim alone, the later ones first, and then those that are equal together, as a height and a width are."""
    involved = [dim for dim in reversed(sizes) if dim in dims]
    groups: list[tuple[str, ...]] = [(dim,) for dim in involved]
    for size in dict.fromkeys(sizes[dim] for dim in involved):
        groups.append(tuple(dim for dim in involved if sizes[dim] == size))
        groups.append(tuple(dim for dim in reversed(sizes) if sizes[dim] == size))
    return iter(dict.fromkeys(groups))
