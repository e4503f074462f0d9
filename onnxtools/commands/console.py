"""How commands talk to the user: results on stdout; warnings, errors and progress on stderr."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from onnxtools.errors import LoadError, hide_passwords
from onnxtools.formats.loader import as_model
from onnxtools.model import Model
from onnxtools.render.text import escape


class OutputName(str):
    """The `type` of an option that names a file to write. If that is standard output, messages go to stderr."""


def print_lines(lines: Iterable[str]) -> None:
    remaining = iter(lines)
    while batch := list(islice(remaining, 4096)):
        sys.stdout.write("\n".join(batch) + "\n")


def note(message: str) -> None:
    sys.stdout.flush()
    with suppress(OSError):  # The result matters more than a message that nobody reads.
        print(escape(hide_passwords(message)), file=sys.stderr)


def warn(warnings: Iterable[str], path: str | None = None) -> None:
    for warning in warnings:
        note(f"warning: {path}: {warning}" if path else f"warning: {warning}")


def report_error(error: object) -> None:
    note(f"error: {error}")


def open_model(source: Model | str) -> Model:
    """Load a model and show the loader's warnings."""
    model = as_model(source)
    warn(model.warnings, model.path)
    return model


def models_in(names: Iterable[str]) -> list[str]:
    """The names, with each folder replaced by the .onnx and .ort files in it, sorted. Subfolders are not entered."""
    paths = []
    for name in names:
        if name == "-" or not os.path.isdir(name):
            paths.append(name)
        elif found := _model_files(name):
            paths += found
        else:
            raise LoadError(f"{name}: the folder has no .onnx or .ort file. {_where_else(name)}")
    return paths


def _model_files(folder: str) -> list[str]:
    paths = []
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        # macOS leaves a "._NAME" beside each file that it copies to another file system.
        if name.lower().endswith((".onnx", ".ort")) and not name.startswith("._") and not os.path.isdir(path):
            paths.append(path)
    return paths


def _where_else(folder: str) -> str:
    """A repository often keeps its models one level down, as in onnx/."""
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        with suppress(OSError):
            if _model_files(path):
                return f"There are some in {path}."
    return "Name a model file, or the folder that holds it."


@contextmanager
def progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Give `update(step, done, total)`, which draws a bar if stderr is a terminal. A total of None is unknown."""
    if not sys.stderr.isatty():
        yield lambda step, done, total: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:

        def update(step: str, done: int, total: int | None) -> None:
            label = escape(step)
            if bar.tasks and bar.tasks[0].description != label:
                bar.remove_task(bar.task_ids[0])
            task = bar.task_ids[0] if bar.tasks else bar.add_task(label, total=total)
            bar.update(task, completed=done, total=total)

        yield update
