"""A file that is read again later, a part at a time."""

import os
import stat
import sys
import weakref
from collections.abc import Iterator
from typing import IO

from onnxtools.errors import WeightsError

PIECE = 4 << 20
_FIRST_PIECE = 64 << 10
"""Small, for readers that want only the first elements."""


class Source:
    """A regular file. It is opened for each read, so that holding many models holds no descriptors."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        status = os.stat(self.path)
        self.size = status.st_size
        self._modified = status.st_mtime_ns

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")

    def read(self, offset: int, length: int) -> Iterator[bytes]:
        """Tensor bytes, in pieces."""
        try:
            with self.open() as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
                    raise WeightsError(f"{self.path} changed after the model was opened. Open the model again.")
                file.seek(min(offset, self.size))
                most = _FIRST_PIECE
                while length > 0 and (piece := file.read(min(length, most))):
                    length, most = length - len(piece), PIECE
                    yield piece
        except OSError as error:
            raise WeightsError(f"can't read {self.path}: {error.strerror}.") from error


def open_source(path: str) -> Source:
    """Standard input ("-") and pipes can't seek, so they are copied to a file that lives as long as the result."""
    if path == "-":
        return _spool(sys.stdin.buffer)
    mode = os.stat(path).st_mode
    if stat.S_ISFIFO(mode):
        with open(path, "rb") as pipe:
            return _spool(pipe)
    return Source(path)


def _spool(stream: IO[bytes]) -> Source:
    import shutil
    import tempfile

    descriptor, name = tempfile.mkstemp(prefix="onnxtools-")
    try:
        with open(descriptor, "wb") as copy:
            shutil.copyfileobj(stream, copy, PIECE)
        source = Source(name)
    except BaseException:
        os.unlink(name)
        raise
    weakref.finalize(source, os.unlink, name)
    return source
