"""Weights in files beside the model: https://onnx.ai/onnx/repo-docs/ExternalData.html"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnxtools.errors import WeightsError
from onnxtools.model import ExternalFile, Tensor
from onnxtools.sources.source import Source


def problem(file: ExternalFile) -> str | None:
    """What is wrong with a weight file, and the remedy."""
    match file.status:
        case "missing":
            return f"weight file {file.location!r} is missing. Put it there, relative to the model's folder."
        case "refused":
            return f"weight file {file.location!r} is refused: it must be inside the model's folder."
        case "short":
            remedy = "It is a Git LFS pointer: run `git lfs pull`" if _is_lfs_pointer(file) else "Download it again"
            return f"weight file {file.location!r} is short: the model needs {file.nbytes:,} bytes. {remedy}."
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
        self.source = Source(str(path)) if path and os.path.isfile(path) else None
        self.needed = 0

    def record(self) -> ExternalFile:
        if self.source is None:
            return ExternalFile(self.location, self.path, self.needed, "missing" if self.path else "refused")
        return ExternalFile(self.location, self.path, self.needed, "short" if self.source.size < self.needed else "ok")


@dataclass(slots=True)
class External:
    """A `model.Payload` in a weight file."""

    file: WeightFile
    offset: int
    nbytes: int | None

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        source = self.file.source
        if source is None or self.offset + (self.nbytes or 0) > source.size:
            raise WeightsError(f"can't read tensor {tensor.name!r}: {problem(self.file.record())}")
        return source.read(self.offset, source.size - self.offset if self.nbytes is None else self.nbytes)


class WeightFiles:
    """The weight files of one model. A piped model looks for them in the current folder."""

    def __init__(self, model_path: str) -> None:
        self._model = Path(model_path).absolute()
        self._files: dict[str, WeightFile] = {}

    def payload(self, location: str, offset: int, length: int | None) -> External:
        if location not in self._files:
            self._files[location] = WeightFile(location, self._resolve(location))
        file = self._files[location]
        file.needed = max(file.needed, offset + (length or 0))
        return External(file, offset, length)

    def records(self) -> tuple[ExternalFile, ...]:
        return tuple(file.record() for file in self._files.values())

    def _resolve(self, location: str) -> Path | None:
        # Windows' rules cover both kinds of separator, drives and shares.
        spelled = PureWindowsPath(location)
        if not location or "\0" in location or spelled.anchor or ".." in spelled.parts:
            return None
        # A name on disk is UTF-8 even where the locale says otherwise.
        path = self._model.parent / os.fsdecode(location.encode())
        real = Path(os.path.realpath(path))
        allowed = (Path(os.path.realpath(self._model.parent)), *self._blob_folders())
        return path if any(real.is_relative_to(folder) for folder in allowed) else None

    def _blob_folders(self) -> tuple[Path, ...]:
        """In a Hugging Face cache, every file links into its repository's `blobs`, and from there into the cache's."""
        if not self._model.is_symlink():
            return ()
        blobs = Path(os.path.realpath((self._model.parent / os.readlink(self._model)).parent))
        return (blobs, blobs.parent.parent / "blobs") if blobs.name == "blobs" else ()
