"""Turning what a caller holds into a `Source`: a path, "-", bytes, a binary file or a protobuf message."""

import io
import os
import re
import stat
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from onnxtools.errors import LoadError
from onnxtools.sources.source import PIECE, FileSource, MemorySource, Source, file_id


@runtime_checkable
class Stream(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


@runtime_checkable
class Message(Protocol):
    """An `onnx.ModelProto`, named so that onnx need not be imported."""

    def SerializeToString(self) -> bytes: ...


Openable = str | os.PathLike[str] | bytes | bytearray | memoryview | Stream | Message | Source

# In a child process, these names would mean its own descriptors.
_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d+")
_URL = r"[a-zA-Z][a-zA-Z0-9+.-]+://"


def open_source(given: Openable) -> Source:
    """Raises `LoadError` if there is nothing to read."""
    if isinstance(given, Source):
        return given
    if isinstance(given, bytes | bytearray | memoryview):
        return MemorySource(bytes(given), "<bytes>")
    if isinstance(given, Message):
        return _from_message(given)
    label = os.fspath(given) if isinstance(given, str | os.PathLike) else "<stream>"
    try:
        return _from_path(label) if isinstance(given, str | os.PathLike) else _from_stream(given)
    except OSError as error:
        raise LoadError(f"{label}: {error.strerror or error}. Check the path and its permissions.") from error
    except ValueError as error:  # A closed file, or a path with a NUL in it.
        raise LoadError(f"{label}: {str(error).rstrip('.')}.") from error


def _from_message(message: Message) -> Source:
    from google.protobuf.message import EncodeError

    kind = type(message).__name__
    if kind != "ModelProto":
        raise LoadError(f"a {kind} is not a model. Give an onnx.ModelProto.")
    try:
        return MemorySource(message.SerializeToString(), "<ModelProto>")
    except (EncodeError, ValueError) as error:
        raise LoadError(f"<ModelProto>: {error}. If it is over 2 GB, save it and give the file.") from error


def _from_path(path: str) -> Source:
    if path == "-":
        if sys.stdin is None:
            raise LoadError("-: standard input is closed. Pipe a model in, or name its file.")
        return _Spool(sys.stdin.buffer, path)
    if not os.path.exists(path) and re.match(_URL, path):
        remedy = "Give its path" if path.lower().startswith("file:") else "Download it first, and give the file"
        raise LoadError(f"{path}: this is a URL, and only local files are read. {remedy}.")
    if stat.S_ISFIFO(os.stat(path).st_mode) or _DESCRIPTOR.fullmatch(path):
        with open(path, "rb") as pipe:
            return _Spool(pipe, path)
    return FileSource(path)


def _from_stream(stream: Any) -> Source:
    """A stream is read from where it stands, as `onnx.load` does."""
    if isinstance(stream, io.TextIOBase):
        raise LoadError("<stream>: the file is open as text. Open it with mode 'rb'.")
    if name := _whole_file(stream):
        return FileSource(name)
    source = MemorySource(stream.read(), "<stream>") if isinstance(stream, io.BytesIO) else _Spool(stream, "<stream>")
    if source.size == 0:
        raise LoadError("<stream>: nothing is left to read. If it holds a model, call seek(0) first.")
    return source


def _whole_file(stream: Any) -> str | None:
    """The path behind `open(path, "rb")`, which lets us find its weight files and spares a copy."""
    raw = getattr(stream, "raw", stream)
    if not isinstance(raw, io.FileIO) or not isinstance(raw.name, str):
        return None
    with suppress(OSError):
        if stream.tell() == 0 and os.path.isfile(raw.name) and os.path.samefile(raw.name, raw.fileno()):
            return raw.name
    return None


class _Spool(FileSource):
    """A stream can't be read twice, so it is copied to a temporary file that lives as long as this object."""

    def __init__(self, stream: Any, label: str) -> None:
        import shutil
        import tempfile

        descriptor, name = tempfile.mkstemp(prefix="onnxtools-")
        remove = weakref.finalize(self, _remove, name, os.getpid())
        try:
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(stream, copy, PIECE)
        except BaseException:
            remove()
            raise
        super().__init__(name, label)
        self.place, self.folder = None, Path.cwd()
        with suppress(AttributeError, OSError):
            self.file_id = file_id(os.fstat(stream.fileno()))

    def __reduce__(self) -> tuple[Any, ...]:
        return MemorySource, (self.read_start(self.size), self.label, self.folder)


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked process shares the file.
        os.unlink(name)


def copy_of(path: Path, label: str) -> Source:
    """A source that outlives the file at `path`."""
    with open(path, "rb") as file:
        return _Spool(file, label)
