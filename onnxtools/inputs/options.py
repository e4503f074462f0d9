"""The keywords that give a function its samples."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from onnxtools.sources.opening import Openable

InputSource = Mapping[str, Any] | Openable
"""Arrays by name, or what `--inputs` takes: a file, a folder, "NAME=FILE" or "NAME=VALUES"."""

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


class InputOptions(TypedDict, total=False):
    inputs: InputSource | Sequence[InputSource] | None
    tokenizer: str | os.PathLike[str] | None
    normalize: str | None
    bgr: bool
