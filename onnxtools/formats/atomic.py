"""Writing files so that a failure leaves nothing half-written and no input changed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model


def refuse_overwrite(target: Path, models: Iterable[Model]) -> None:
    """Raise if `target` is one of the models or one of their weight files, under any name."""
    for model in models:
        weights = [file.path for file in model.external_files if file.path]
        for source in (Path(model.path), *weights):
            if _same_file(source, target):
                what = "a weight file of the input" if source in weights else "the input"
                raise OnnxToolsError(f"{target} is {what}, which is never written over. Choose another name.")


def _same_file(one: Path, other: Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def is_stream(target: Path) -> bool:
    """Whether something that is no regular file, such as a device or a pipe, has this name."""
    return target.exists() and not target.is_file()


@contextmanager
def replacing(target: Path, *, inputs: Iterable[Model] = ()) -> Iterator[BinaryIO]:
    """Give a temporary file that takes the name `target` if the block ends well, and is removed if it doesn't.

    Missing folders are made. A device or a pipe, such as /dev/stdout, is written directly.
    """
    refuse_overwrite(target, inputs)
    temporary = target.parent / f".{target.name[:40]}.{os.urandom(4).hex()}.tmp"
    try:
        if is_stream(target):
            with open(target, "wb") as file:
                yield file
            return
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb") as file:
            yield file
        os.replace(temporary, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OnnxToolsError(f"can't write {target}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(target: Path, text: str, *, inputs: Iterable[Model] = ()) -> None:
    with replacing(target, inputs=inputs) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
