"""Writing the files of one call: all of them, whole, or none.

Each file is first written under its own name in a hidden folder beside its place, where a model can be run with its
weight file. Publishing moves the old files aside and the new ones in, and moves them back if it is stopped.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onnxtools.errors import OnnxToolsError
from onnxtools.formats import overwriting
from onnxtools.formats.overwriting import Kind
from onnxtools.model import Model
from onnxtools.sources.source import Source

Name = str | Path
"""An output as the user spelled it. A `Path` loses the slash of "out/" and the dot of "./-"."""

_STDOUT = 1


class DefaultName(str):
    """A name that the user did not choose. A model that has it already is not replaced by another."""


def is_stdout(name: Name) -> bool:
    if name in ("-", "/dev/stdout"):
        return True
    with suppress(OSError, ValueError):
        return os.path.samefile(name, _STDOUT) and not os.path.samefile(name, os.devnull)
    return False


def is_stream(name: Name) -> bool:
    """Whether it is written to and not replaced, as a device or a pipe is."""
    return is_stdout(name) or (os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name))


def in_folder(name: str | os.PathLike[str] | None, default: str, folder: str | os.PathLike[str] = ".") -> str:
    """A name that ends with a slash means that folder, and None means `folder`. The file gets the `default` name."""
    if name is None:
        return DefaultName(Path(folder, default))
    text = os.fspath(name)
    return DefaultName(text + default) if text.endswith(("/", os.sep)) else text


def data_path(model: Name) -> Path:
    """Where a model that we write keeps its weights."""
    return Path(f"{model}.data")


@dataclass(frozen=True, slots=True)
class _Staged:
    """A file that is written out of sight, and the place that it will take."""

    name: Name
    kind: Kind
    path: Path
    place: Path | None
    """The file to replace, at the end of any links. None for a stream."""
    model: Name | None = None
    """For a weight file, the model that reads it."""

    @property
    def previous(self) -> Path:
        return self.path.parent.with_name("old") / self.path.name


class OutputFiles:
    """Leaving the block removes all that was not published, with the folders that were made for it."""

    def __init__(self, inputs: Iterable[Model | Source] = ()) -> None:
        self._needed = overwriting.NeededFiles(inputs)
        self._claims: dict[Path, Name] = {}
        self._folders: dict[Path, Name] = {}
        """Each folder above a claimed file."""
        self._staged: list[_Staged] = []
        self._obsolete: list[Path] = []
        self._cleanup = ExitStack()
        self._current: Name = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._cleanup.close()
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise OnnxToolsError(f"can't write {self._current}: {error.strerror or error}.") from error

    def claim(self, name: Name, kind: Kind = "other") -> None:
        """Raise unless the file may be written. Staging does this too; call it to fail ahead of long work."""
        self._current = name
        if not os.fspath(name) or "\0" in os.fspath(name):
            raise OnnxToolsError(f"can't write {os.fspath(name)!r}: that is no file's name.")
        if name != "-" and (os.path.isdir(name) or os.fspath(name).endswith(("/", os.sep))):
            raise OnnxToolsError(f"can't write {name}: it is a folder. Name a file.")
        spelled = "/dev/stdout" if name == "-" else name
        place = Path(os.path.realpath(spelled))
        for other in (self._folders.get(place), *map(self._claims.get, (place, *place.parents))):
            if other:
                raise OnnxToolsError(f"{name} is also needed for {other}, in the same call. Choose another name.")
        if os.path.isfile(spelled) or not is_stream(name):
            self._needed.refuse_input(spelled)
        if not is_stream(name):
            overwriting.refuse_other_kind(name, kind)
            self._needed.refuse_weight_file(name, kind, self._claims)
        if place != Path(os.devnull):
            self._claims[place] = name
            self._folders.update(dict.fromkeys(place.parents, name))

    def stage(self, name: Name, kind: Kind = "other") -> Path:
        """The path to write now, for the file that is to be `name`."""
        self.claim(name, kind)
        place = None if is_stream(name) else Path(os.path.realpath(name))
        path = self._hidden_folder(place) / "new" / Path(name).name
        self._staged.append(_Staged(name, kind, path, place))
        return path

    def stage_weights(self, model: Name) -> Path:
        """The same for the weight file of a model that is staged. It is staged beside that model."""
        staged = next(each for each in self._staged if each.name == model)
        name, path = data_path(model), data_path(staged.path)
        if any(each.path == path for each in self._staged):
            return path
        place = Path(os.path.realpath(name))
        if staged.place is None or is_stream(name):
            raise OnnxToolsError(f"{model} is not a file, so no weight file can go beside it. Name a file.")
        self.claim(name, "weights")
        if place.parent != staged.place.parent:
            raise OnnxToolsError(f"a link would put {model} and {name} in different folders. Name the real file.")
        self._staged.append(_Staged(name, "weights", path, place, staged.name))
        return path

    def write_text(self, name: Name, text: str) -> None:
        self.stage(name).write_bytes(text.encode("utf-8", "backslashreplace"))

    def remove(self, path: Path) -> None:
        """Delete a file that the new ones make obsolete, once they are published."""
        self._needed.refuse_input(path)
        self._needed.refuse_weight_file(path, "other", self._claims)
        self._obsolete.append(path)

    def changed_files(self) -> set[Path]:
        """The real paths that publishing replaces or deletes, as things stand."""
        places = (each.place for each in self._staged if each.place and each.path.exists())
        return {*places, *map(Path.resolve, self._obsolete)}

    def refuse_foreign_weights(self) -> None:
        """Raise if a weight file would replace one of another model. Call it once an edited model is written."""
        with self._locked_folders():
            for staged in self._staged:
                if staged.model and staged.path.exists():
                    overwriting.refuse_foreign_weights(staged.name, staged.path, staged.model)

    def publish(self) -> None:
        """A file that was staged but not written is left as it is."""
        written = [each for each in self._staged if each.path.exists()]
        for staged in written:
            self._current = staged.name
            if staged.place is None:
                _send(staged)
        # Models go last, so that none is ever seen beside another's weights.
        files = sorted((each for each in written if each.place), key=lambda each: each.kind == "model")
        with self._locked_folders():
            self._refuse_taken_names()
            _move_in(files)
            for path in self._obsolete:
                path.unlink(missing_ok=True)
                _remove_if_empty(path.parent)

    def _refuse_taken_names(self) -> None:
        for staged in self._staged:
            is_default = isinstance(staged.model or staged.name, DefaultName)
            if is_default and staged.kind != "other" and staged.place and staged.path.exists():
                overwriting.refuse_default_name(staged.name, staged.path)

    @contextmanager
    def _locked_folders(self) -> Iterator[None]:
        with ExitStack() as locks:
            for folder in sorted({each.place.parent for each in self._staged if each.place and each.kind == "model"}):
                locks.enter_context(_locked(folder))
            yield

    def _hidden_folder(self, place: Path | None) -> Path:
        for folder in reversed(place.parents) if place else ():
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                self._cleanup.callback(_remove_if_empty, folder)
        hidden = tempfile.TemporaryDirectory(prefix=".onnxtools-", dir=place and place.parent)
        folder = Path(self._cleanup.enter_context(hidden))
        (folder / "new").mkdir()
        (folder / "old").mkdir()
        return folder


def write_text(name: Name, text: str, *, inputs: Iterable[Model | Source] = ()) -> None:
    """For a call with one output."""
    with OutputFiles(inputs) as outputs:
        outputs.write_text(name, text)
        outputs.publish()


def _send(staged: _Staged) -> None:
    # Opening /dev/stdout again would start a redirected file from its beginning.
    to_stdout = is_stdout(staged.name)
    with (
        open(staged.path, "rb") as file,
        open(_STDOUT if to_stdout else staged.name, "wb", closefd=not to_stdout) as to,
    ):
        shutil.copyfileobj(file, to)


def _move_in(files: list[_Staged]) -> None:
    places = [(each, each.place) for each in files if each.place]
    try:
        for staged, place in reversed(places):
            with suppress(FileNotFoundError):
                shutil.copymode(place, staged.path)
                if len(places) > 1:  # One file is replaced in one step.
                    os.replace(place, staged.previous)
        for staged, place in places:
            os.replace(staged.path, place)
    finally:
        if any(staged.path.exists() for staged in files):
            for staged, place in places:
                if staged.previous.exists():
                    os.replace(staged.previous, place)
                elif not staged.path.exists():
                    place.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two processes take turns to publish. The lock is on the folder itself, so no lock file is left in it."""
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Some network file systems lock no folders.
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
