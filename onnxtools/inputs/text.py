"""A line of text as a model's inputs: the string itself, or its ids, mask, token types and positions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.model_inputs import ModelInputs
from onnxtools.inputs.roles import find_role
from onnxtools.inputs.tokenizer import Tokenizer
from onnxtools.sources.source import Source
from onnxtools.wording import listing

# The first pattern that matches an input's name says what it takes. None is an input that text doesn't give.
_BY_NAME = {
    r"^decoder_|^encoder_|pixel|image": None,
    r"use_cache_branch": "no_cache",
    r"(^|_)attention_mask|input_mask": "mask",
    r"type_id|segment": "types",
    r"position": "positions",
    r"(input|token|word)_ids": "ids",
}
_MOST_TOKEN_TYPES = 4


class TextEncoder(Protocol):
    names: frozenset[str]
    """The inputs that it gives."""

    def encode(self, source: str, line: str) -> Mapping[str, Any]: ...


def encoder_for(
    inputs: ModelInputs, tokenizer: Source | None, name: str | None, left: Sequence[str], warnings: list[str]
) -> TextEncoder:
    """`name` is the input that the user gave the text to, and `left` are those that nothing else gives."""
    if tokenizer:
        return _Tokenized(inputs, tokenizer, name, left, warnings)
    strings = [each for each in ([name] if name else left) if inputs.kind(each) == "string"]
    if not strings:
        raise OnnxToolsError("lines of text need --tokenizer, with the model's tokenizer.json.")
    if len(strings) > 1:
        raise OnnxToolsError(f"the inputs {listing(strings)} take text. Name one, as in {strings[0]}=lines.txt.")
    return _Strings(inputs, strings[0])


class _Strings:
    """For a model that takes the text itself."""

    def __init__(self, inputs: ModelInputs, name: str) -> None:
        self.names = frozenset([name])
        self._shape = _sized(inputs, name, 1)

    def encode(self, source: str, line: str) -> Mapping[str, Any]:
        return dict.fromkeys(self.names, np.full(self._shape, line, object))


class _Tokenized:
    """For a model that takes token ids. A fixed batch gets the line in every row."""

    def __init__(
        self, inputs: ModelInputs, file: Source, name: str | None, left: Sequence[str], warnings: list[str]
    ) -> None:
        self._inputs, self._warnings = inputs, warnings
        self._has_cut = False
        self._contents = _find_contents(inputs, name, left)
        self._ids = next(each for each, content in self._contents.items() if content == "ids")
        shape = inputs.shape(self._ids) or (None, None)
        if len(shape) > 2:
            raise OnnxToolsError(f"{self._ids!r} has {len(shape)} axes, but the ids of a text have one or two.")
        self._rows = _sized(inputs, self._ids, 1)[:-1] if inputs.shape(self._ids) else [1]
        self._batch = self._rows[0] if self._rows else 1
        self._caches = _empty_caches(inputs, left, self._batch)
        self.names = frozenset([*self._contents, *self._caches])
        self._tokenizer = Tokenizer(file, shape[-1] if isinstance(shape[-1], int) else None)

    def encode(self, source: str, line: str) -> Mapping[str, Any]:
        tokens = self._tokenizer.encode(source, line)
        mask = tokens.mask
        if mask.sum() == self._tokenizer.longest and not self._has_cut:
            self._has_cut = True
            self._warnings.append(f"lines are cut after {mask.sum()} tokens, a length that {source} reaches")
        rows = {
            "ids": tokens.ids,
            "mask": mask,
            "padding": 1 - mask,
            "types": tokens.types,
            "positions": np.maximum(mask.cumsum() - 1, 0),
        }
        numbers = {"length": mask.sum(), "no_cache": 0}
        arrays = dict(self._caches)
        for name, content in self._contents.items():
            if content in rows:
                arrays[name] = np.tile(rows[content], (*self._rows, 1))
            else:
                arrays[name] = np.full(_sized(self._inputs, name, self._batch), numbers[content])
        return arrays


def _sized(inputs: ModelInputs, name: str, free: int) -> list[int]:
    """An input's shape, with `free` for each size that it leaves open."""
    return [dim if isinstance(dim, int) else free for dim in inputs.shape(name) or ()]


def _find_contents(inputs: ModelInputs, ids: str | None, left: Sequence[str]) -> dict[str, str]:
    """What each input takes of a tokenized text."""
    found = {name: _content(inputs, name) for name in left if name != ids}
    contents = {name: content for name, content in found.items() if content}
    candidates = [name for name, content in contents.items() if content == "ids"]
    if ids is None:
        if not candidates:
            integers = [name for name in left if inputs.kind(name) in ("int", "uint") and inputs.shape(name) != ()]
            candidates = [name for name in integers if name not in contents]
        if len(candidates) != 1:
            cause = f"{listing(candidates)} may each take" if candidates else "no input seems to take"
            raise OnnxToolsError(f"{cause} token ids. Name the one that does, as in NAME=lines.txt.")
        ids = candidates[0]
    return {name: content for name, content in contents.items() if content != "ids"} | {ids: "ids"}


def _content(inputs: ModelInputs, name: str) -> str | None:
    """By the usual names, or else by how the graph uses the input."""
    shape = inputs.shape(name)
    if shape is not None and len(shape) > 2:
        return None
    for pattern, content in _BY_NAME.items():
        if re.search(pattern, name.lower()):
            return content
    value = inputs.values[name][0]
    model = next(model for model in inputs.models if value in model.graph.inputs)
    role = find_role(model, value, lambda wire: ())
    if role.kind == "mask":
        return "padding" if role.ignores else "mask"
    if role.kind == "index" and shape != ():
        tables = [length for _, length in role.ranges if isinstance(length, int)]
        return "types" if tables and max(tables) <= _MOST_TOKEN_TYPES else "ids"
    return {"position": "positions", "length": "length"}.get(role.kind)


def _empty_caches(inputs: ModelInputs, left: Sequence[str], rows: int) -> dict[str, NDArray[Any]]:
    """A decoder starts a text with nothing in its cache."""
    if not any(inputs.kind(name) == "float" for name in left):
        return {}

    from onnxtools.shapes.decoders import find_decoder
    from onnxtools.shapes.inference import infer_from
    from onnxtools.shapes.inputs import Inputs

    model = inputs.models[0]
    decoder = find_decoder(infer_from(model, Inputs(model, {}, {}).with_named_axes()))
    caches = {}
    for cache in decoder.caches if decoder else ():
        shape = _sized(inputs, cache.input, rows)
        shape[cache.axis] = 0
        if cache.input in left:
            caches[cache.input] = np.empty(shape)
    return caches
