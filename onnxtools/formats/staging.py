"""Putting a model and its weight file in place together, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.atomic import is_stream, refuse_overwrite, replacing
from onnxtools.formats.saving import data_path
from onnxtools.model import Model


@dataclass(frozen=True, slots=True)
class Stage:
    """A hidden folder beside `target`, where the model can be written and run under its final name."""

    target: Path
    folder: Path
    inputs: tuple[Model, ...]

    @property
    def path(self) -> Path:
        return self.folder / "new" / self.target.name

    def publish(self) -> Path | None:
        """Move the model to `target`. Returns the place of its weight file, if it has one."""
        if data_path(self.path).exists():
            self._publish_pair()
            return data_path(self.target)
        if is_stream(self.target):
            with open(self.path, "rb") as staged, replacing(self.target) as stream:
                shutil.copyfileobj(staged, stream)
        else:
            os.replace(self.path, self.target)
        return None

    def _publish_pair(self) -> None:
        data, previous = data_path(self.target), self.folder / "previous.data"
        if is_stream(self.target):
            raise OnnxToolsError(f"{self.target} is not a file, so no weight file can go beside it. Name a file.")
        _check_target(data, self.inputs)
        try:
            with suppress(FileNotFoundError):
                os.replace(data, previous)
            os.replace(data_path(self.path), data)
            os.replace(self.path, self.target)
        finally:
            # Stopped between the renames: a model that was there before gets its own weights back.
            if self.path.exists():
                if os.path.lexists(previous):
                    os.replace(previous, data)
                elif not data_path(self.path).exists():
                    data.unlink(missing_ok=True)


@contextmanager
def staging(target: Path, *, inputs: Iterable[Model]) -> Iterator[Stage]:
    """Give a stage for `target`. All that the block doesn't publish is removed, with the folders made for it."""
    models = tuple(inputs)
    try:
        _check_target(target, models)
        if any(model.external_files for model in models):
            _check_target(data_path(target), models)
        with ExitStack() as cleanup:
            parent = None if is_stream(target) else target.absolute().parent
            for folder in reversed((parent, *parent.parents) if parent else ()):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    cleanup.callback(_remove_if_empty, folder)
            hidden = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".onnxtools-", dir=parent))
            stage = Stage(target, Path(hidden), models)
            stage.path.parent.mkdir()
            yield stage
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OnnxToolsError(f"can't write {target}: {error.strerror or error}.") from error


def _check_target(target: Path, inputs: Iterable[Model]) -> None:
    refuse_overwrite(target, inputs)
    if target.is_dir():
        raise OnnxToolsError(f"can't write {target}: it is a folder. Name a file.")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
