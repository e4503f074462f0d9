"""Weights in files beside the model: https://onnx.ai/onnx/repo-docs/ExternalData.html"""

import os
from collections.abc import Iterator
from pathlib import Path

from onnxtools.errors import WeightsError
from onnxtools.model import ExternalFile, Tensor
from onnxtools.records import record
from onnxtools.sources.source import FileSource, Source


@record()
class Problem:
    """What is wrong with a weight file. As a string, it is both sentences."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


def problem(file: ExternalFile) -> Problem | None:
    name = f"weight file {file.location!r}"
    match file.status:
        case "missing":
            return Problem(f"{name} is missing", "Put it there, relative to the model's folder.")
        case "refused":
            remedy = "Move it there, and correct `location` in the model."
            return Problem(f"{name} is refused: it must be inside the model's folder", remedy)
        case "short":
            remedy = "It is a Git LFS pointer: run `git lfs pull`." if _is_lfs_pointer(file) else "Download it again."
            return Problem(f"{name} is short: the model needs {file.nbytes:,} bytes", remedy)
    return None


def _is_lfs_pointer(file: ExternalFile) -> bool:
    try:
        with open(file.path or "", "rb") as opened:
            return opened.read(23) == b"version https://git-lfs"
    except OSError:
        return False


class WeightFile:
    def __init__(self, location: str, path: Path | None) -> None:
        self.location = location
        self.path = path
        self.source = FileSource(path) if path and os.path.isfile(path) else None
        self.needed = 0

    def record(self) -> ExternalFile:
        if self.source is None:
            return ExternalFile(self.location, self.path, self.needed, "missing" if self.path else "refused")
        return ExternalFile(self.location, self.path, self.needed, "short" if self.source.size < self.needed else "ok")


@record()
class External:
    """A `model.Payload` in a weight file."""

    file: WeightFile
    offset: int
    nbytes: int | None
    other_keys: tuple[str, ...] = ()
    """The keys of its `external_data` that ONNX doesn't define."""

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        source = self.file.source
        if source is None or self.offset + (self.nbytes or 0) > source.size:
            found = problem(self.file.record())
            assert found, "the file's record covers every tensor in it"
            raise WeightsError(f"can't read tensor {tensor.name!r}: {found.cause}", remedy=found.remedy)
        return source.read_at(self.offset, source.size - self.offset if self.nbytes is None else self.nbytes)


class WeightFiles:
    """The weight files of one model."""

    def __init__(self, model: Source) -> None:
        self._model = model
        self._files: dict[str, WeightFile] = {}

    def payload(self, location: str, offset: int, length: int | None, other_keys: tuple[str, ...] = ()) -> External:
        if location not in self._files:
            self._files[location] = WeightFile(location, self._model.sibling(location))
        file = self._files[location]
        file.needed = max(file.needed, offset + (length or 0))
        return External(file, offset, length, other_keys)

    def sources(self) -> list[Source]:
        return [file.source for file in self._files.values() if file.source]

    def records(self) -> tuple[ExternalFile, ...]:
        return tuple(file.record() for file in self._files.values())
