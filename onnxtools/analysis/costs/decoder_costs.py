"""What a decoder with a cache costs at one context length: the prefill of all its tokens, and the step to the last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from onnxtools.analysis.costs.results import DecoderCost, Totals
from onnxtools.errors import OnnxToolsError
from onnxtools.operators.axes import with_extent
from onnxtools.operators.facts import Extent, Fact, length_of, total
from onnxtools.shapes.decoders import Decoder
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ModelShapes
from onnxtools.shapes.sizes import solve_sizes
from onnxtools.symbolic.formulas import Formula, names, substitute

_LONGEST = 2**31 - 1
_ROTARY_TABLE = 7
"""The input of GroupQueryAttention that has a row for each position."""


def decoder_cost(
    shapes: ModelShapes, decoder: Decoder | None, context: int, measure: Callable[[ModelShapes], Totals]
) -> tuple[DecoderCost, list[str]]:
    """With warnings. The sizes in `shapes` are kept, except for the lengths."""
    path = shapes.model.path
    if not 1 <= context <= _LONGEST:
        raise OnnxToolsError(f"{path}: the context can't be {context}. Give a number of tokens from 1 to 2**31 - 1.")
    if decoder is None:
        raise OnnxToolsError(
            f"{path}: --context is for a decoder with a cache, and none was found: no input of free length comes back "
            "as an output that has grown by the new tokens. Give the model's sizes with --dim or --input-shape."
        )
    runs = _Runs(shapes, decoder, context)
    prefill = runs.prefill()
    # A sliding window holds fewer tokens than the context.
    held = {}
    for cache in decoder.caches:
        length = length_of(prefill.graph.outputs[cache.output], cache.axis) if prefill else None
        held[cache.input] = min(length, context) if isinstance(length, int) else context
    step = runs.run(1, {name: min(length, context - 1) for name, length in held.items()})
    runs.check_positions(step.inputs)
    totals = {name: measure(run) for name, run in (("prefill", prefill), ("step", step)) if run}
    first, last = totals.get("prefill"), totals["step"]
    cost = DecoderCost(
        context=context,
        kv_bytes=_cache_bytes(decoder, step, held),
        kv_bytes_per_token=_cache_bytes(decoder, step, dict.fromkeys(held, 1)),
        prefill_macs=first.macs if first else None,
        decode_macs=last.macs,
        prefill_peak_bytes=first.peak_activation_bytes if first else None,
        decode_peak_bytes=last.peak_activation_bytes,
        dims={name: size for name, size in step.dims.items() if name not in runs.length_dims},
    )
    return cost, [*runs.warnings, *_iter_gaps(totals), *_iter_short_tables(step, context)]


class _Runs:
    """Passes over the decoder for given numbers of new and cached tokens."""

    def __init__(self, shapes: ModelShapes, decoder: Decoder, context: int) -> None:
        self._model, self._decoder, self._context = shapes.model, decoder, context
        self._given = shapes.inputs.with_named_axes()
        self._free = Inputs(shapes.model, {}, {}).with_named_axes().facts
        self.length_dims: set[str] = set()
        self.warnings: list[str] = []

    def prefill(self) -> ModelShapes | None:
        decoder = self._decoder
        fixed = length_of(self._free[decoder.tokens], decoder.token_axis)
        if fixed == 1 and self._context > 1:
            self.warnings.append(f"input {decoder.tokens!r} takes one token at a time, so there is no prefill.")
            return None
        if isinstance(fixed, int) and fixed != 1:
            raise OnnxToolsError(
                f"{self._model.path}: input {decoder.tokens!r} always takes {fixed} tokens, so --context can't set a "
                "prefill and a step. Export it with that axis free, or give the cache's length with --dim."
            )
        return self.run(self._context, dict.fromkeys((cache.input for cache in decoder.caches), 0))

    def run(self, new: int, cached: Mapping[str, int]) -> ModelShapes:
        inputs = self._inputs(new, cached)
        shapes = infer_from(self._model, inputs)
        if shapes.free_dims:
            inputs = inputs.with_sizes(solve_sizes(shapes, self._decoder).dims)
            shapes = infer_from(self._model, inputs)
        if shapes.conflicts:
            raise OnnxToolsError(
                f"{self._model.path}: the graph can't take a context of {self._context}. {shapes.conflicts[0]}. "
                "Give a shorter one, or check the other sizes."
            )
        return shapes

    def _lengths(self, new: int, cached: Mapping[str, int]) -> dict[tuple[str, int], int]:
        """By input and axis, for the free axes that count tokens."""
        decoder = self._decoder
        lengths = {(decoder.tokens, decoder.token_axis): new}
        lengths |= {(name, -1): new for name in decoder.positions}
        lengths |= {(cache.input, cache.axis): cached[cache.input] for cache in decoder.caches}
        if decoder.mask:
            lengths[decoder.mask, -1] = max(cached.values()) + new
            if len(self._free[decoder.mask].shape or ()) > 2:
                lengths[decoder.mask, -2] = new
        return {place: size for place, size in lengths.items() if self._is_free(*place)}

    def _inputs(self, new: int, cached: Mapping[str, int]) -> Inputs:
        decoder = self._decoder
        lengths = self._lengths(new, cached)
        # Other inputs share these dims. Where one name stands for several lengths, they get the first: the new tokens.
        dims: dict[str, int] = {}
        for (name, axis), size in lengths.items():
            extent = length_of(self._free[name], axis)
            if isinstance(extent, Formula) and names(extent) == {extent.label}:
                dims.setdefault(extent.label, size)
        dims = dict.fromkeys(decoder.token_dims, new) | dims
        self.length_dims.update(dims)
        inputs = self._given.with_sizes(dims)
        for name, free in self._free.items():
            for axis, extent in enumerate(free.shape or ()):
                if isinstance(extent, Formula) and not names(extent).isdisjoint(dims):
                    inputs.facts[name] = _resized(inputs.facts[name], axis, substitute(extent, inputs.dims))
        for (name, axis), size in lengths.items():
            inputs.overridden |= length_of(inputs.facts[name], axis) != size
            inputs.facts[name] = _resized(inputs.facts[name], axis, size)
        if decoder.mask:
            inputs.facts[decoder.mask] = _without_padding(inputs.facts[decoder.mask])
        return inputs

    def _is_free(self, name: str, axis: int) -> bool:
        return isinstance(length_of(self._free[name], axis), Formula)

    def check_positions(self, step: Inputs) -> None:
        """The caller numbers the tokens, so positions past the model's table are no fault of the sizes themselves."""
        if not self._decoder.positions:
            return
        numbered = step.with_sizes({})
        for name in self._decoder.positions:
            numbered.facts[name] = replace(numbered.facts[name], span=(self._context - 1, self._context - 1))
        for conflict in infer_from(self._model, numbered).conflicts[:1]:
            self.warnings.append(f"the model has no positions for a context of {self._context}. {conflict}.")


def _resized(fact: Fact, axis: int, length: Extent) -> Fact:
    return replace(fact, shape=with_extent(fact.shape or (), axis, length))


def _without_padding(mask: Fact) -> Fact:
    """A mask of all ones. Some graphs take the total length from its sum."""
    if mask.dtype and mask.dtype.kind == "int" and len(mask.shape or ()) == 2:
        return replace(mask, ramp=(1, 0))
    return mask


def _cache_bytes(decoder: Decoder, shapes: ModelShapes, lengths: Mapping[str, int]) -> int | None:
    facts = shapes.inputs.facts
    size = total(_resized(facts[cache.input], cache.axis, lengths[cache.input]).nbytes for cache in decoder.caches)
    return size if isinstance(size, int) else None


def _iter_gaps(runs: Mapping[str, Totals]) -> Iterator[str]:
    for name, totals in runs.items():
        if totals.macs is None:
            yield f"some nodes of the {name} can't be counted. The others have {totals.macs_counted:,} MACs."
        if totals.peak_activation_bytes is None:
            yield f"some values of the {name} have no known size. The others peak at {totals.peak_live_bytes:,} bytes."


def _iter_short_tables(shapes: ModelShapes, context: int) -> Iterator[str]:
    for visit in shapes.graph.nodes:
        if visit.node.op_type == "GroupQueryAttention" and len(visit.inputs) > _ROTARY_TABLE:
            table = visit.inputs[_ROTARY_TABLE]
            rows = length_of(table, 0) if table else None
            if isinstance(rows, int) and rows < context:
                name = visit.node.inputs[_ROTARY_TABLE]
                yield f"the model has no positions for a context of {context}. Its table {name!r} has {rows} rows."
                return
