"""A tokenizer.json, set up for one model: a line is padded only if the model's length is fixed."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools import extras
from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.array_files import read_text, reading
from onnxtools.sources.source import Source

_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>")


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: NDArray[np.int64]
    types: NDArray[np.int64]
    mask: NDArray[np.int64]


class Tokenizer:
    """The settings are changed in the JSON, since the library's calls for them differ before and after its 1.0."""

    def __init__(self, file: Source, length: int | None) -> None:
        library = extras.require("tokenizers", "--tokenizer")
        text = read_text(file)
        with reading(file, "a tokenizer.json"):
            stored = json.loads(text)
            if not isinstance(stored, dict) or "model" not in stored:
                raise ValueError('it has no "model". Give tokenizer.json itself, not its config or vocabulary')
            padding, truncation = stored.get("padding") or {}, stored.get("truncation")
            if length is not None:
                truncation = {"direction": "Right", "max_length": length, "strategy": "LongestFirst", "stride": 0}
            tokenizer = library.Tokenizer.from_str(json.dumps(stored | {"padding": None, "truncation": truncation}))
            self._tokenizer: Any = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.longest: int | None = truncation["max_length"] if truncation else None
        """The length at which a line is cut."""
        self._length, self._pads_left = length, padding.get("direction") == "Left"
        known = (self._tokenizer.token_to_id(token) for token in _PAD_TOKENS)
        self._pad_id = padding.get("pad_id", next((each for each in known if each is not None), 0))

    def encode(self, source: str, line: str) -> Tokens:
        try:
            encoding = self._tokenizer.encode(line)
        except Exception as error:  # The library has no error class of its own.
            raise OnnxToolsError(f"{source}: the tokenizer fails on this line: {error}.") from error
        count = len(encoding.ids)
        room = 0 if self._length is None else self._length - count
        if room < 0:
            raise OnnxToolsError(f"{source}: a length of {self._length} has no room for the special tokens.")
        sides = (room, 0) if self._pads_left else (0, room)
        return Tokens(
            ids=np.pad(np.array(encoding.ids, np.int64), sides, constant_values=self._pad_id),
            types=np.pad(np.array(encoding.type_ids, np.int64), sides),
            mask=np.pad(np.ones(count, np.int64), sides),
        )
