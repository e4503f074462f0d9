"""A model's bytes, which are read again later, a part at a time: from a file, or from memory."""

import io
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path, PureWindowsPath
from typing import IO

from onnxtools.errors import WeightsError

PIECE = 4 << 20
_FIRST_PIECE = 64 << 10
"""Small, for readers that want only the first elements."""


class Source(ABC):
    """It knows its places as absolute paths, so a later change of folder does not move it."""

    label: str
    """What messages call it: a path as the caller gave it, "-" for standard input, or a word such as "<bytes>"."""
    size: int
    folder: Path
    """Where its weight files are. For a pipe or memory, that is the folder which was current when it was opened."""
    place: Path | None = None
    """The user's file, if it is read from one."""
    file_id: tuple[int, int] | None = None
    """The device and inode of the user's file, also of one that was redirected to standard input."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Raises `WeightsError` if the bytes are no longer those that were loaded."""

    @abstractmethod
    def mapped(self) -> AbstractContextManager[mmap.mmap | bytes]:
        """All the bytes, of which only those that are touched are read."""

    @property
    def stem(self) -> str:
        """What files that are named after the model start with."""
        if self.place:
            return self.place.stem
        return "stdin" if self.label == "-" else "model"

    def read_at(self, offset: int, length: int) -> Iterator[bytes]:
        """Tensor bytes, in pieces."""
        try:
            with self.open() as file:
                file.seek(min(offset, self.size))
                most = _FIRST_PIECE
                while length > 0 and (piece := file.read(min(length, most))):
                    length, most = length - len(piece), PIECE
                    yield piece
        except OSError as error:
            raise WeightsError(f"can't read {self.place or self.label}: {error.strerror}.") from error

    def read_start(self, length: int) -> bytes:
        with self.open() as file:
            return file.read(length)

    def sibling(self, location: str) -> Path | None:
        """The place of a weight file. None if `location` is absolute or leads out of the model's folder."""
        # Windows' rules cover both kinds of separator, drives and shares.
        spelled = PureWindowsPath(location)
        if not location or "\0" in location or spelled.anchor or ".." in spelled.parts:
            return None
        # A name on disk is UTF-8 even where the locale says otherwise.
        path = self.folder / os.fsdecode(location.encode())
        real = Path(os.path.realpath(path))
        allowed = (Path(os.path.realpath(self.folder)), *self._blob_folders())
        return path if any(real.is_relative_to(folder) for folder in allowed) else None

    def _blob_folders(self) -> tuple[Path, ...]:
        """In a Hugging Face cache, every file links into its repository's `blobs`, and from there into the cache's."""
        if self.place is None or not self.place.is_symlink():
            return ()
        blobs = Path(os.path.realpath((self.folder / os.readlink(self.place)).parent))
        return (blobs, blobs.parent.parent / "blobs") if blobs.name == "blobs" else ()


class FileSource(Source):
    """A regular file. It is opened for each read, so that holding many models holds no descriptors."""

    def __init__(self, path: str | Path, label: str | None = None) -> None:
        status = os.stat(path)
        self.label = os.fspath(path) if label is None else label
        self.size = status.st_size
        self.place = self._file = Path(path).absolute()
        self.folder = self._file.parent
        self.file_id = file_id(status)
        self._version = _version(status)

    def open(self) -> IO[bytes]:
        file = self._file.open("rb")
        if _version(os.fstat(file.fileno())) != self._version:
            file.close()
            raise WeightsError(f"{self._file} changed after the model was opened. Open the model again.")
        return file

    @contextmanager
    def mapped(self) -> Iterator[mmap.mmap]:
        with self.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


class MemorySource(Source):
    def __init__(self, data: bytes, label: str, folder: Path | None = None) -> None:
        self.label = label
        self.size = len(data)
        self.folder = folder or Path.cwd()
        self._data = data

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._data)

    def mapped(self) -> AbstractContextManager[bytes]:
        return nullcontext(self._data)


def file_id(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
