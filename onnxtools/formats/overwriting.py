"""The one rule for which existing files an output may replace. docs/command-line.md states it for users."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from onnxtools.errors import OnnxToolsError
from onnxtools.formats import loader
from onnxtools.model import Model
from onnxtools.sources.source import FileSource, Source

Kind = Literal["model", "weights", "other"]
"""What is written: a model, the weight file of one, or anything else."""

_MODEL_SUFFIXES = (".onnx", ".ort")


def refuse_inputs(name: str | Path, inputs: Iterable[Model | Source]) -> None:
    for given in inputs:
        source = given._source if isinstance(given, Model) else given
        if source.is_at(name):
            what = "the input" if isinstance(given, Model) else "an input of this call"
            raise _refusal(name, f"is {what}, which is never written over")
        if isinstance(given, Model) and _keeps_weights_in(given, name):
            raise _refusal(name, "is a weight file of the input, which is never written over")


def refuse_other_kind(name: str | Path, kind: Kind) -> None:
    if not os.path.isfile(name):
        return
    existing = FileSource(name)
    head = existing.read_start(loader.HEAD_BYTES)
    if head.startswith(b"PK\x03\x04") and b".npy" in head:
        raise _refusal(name, "is an .npz archive, and would be replaced by another kind of file")
    if kind != "model" and _is_model(existing, head):
        raise _refusal(name, "is a model, and would be replaced by another kind of file")


def refuse_weight_file(name: str | Path, kind: Kind, replaced: Iterable[Path]) -> None:
    """`replaced` are the real paths that the same call writes. A model among them gives up its weight file."""
    # A new weight file does harm also where it takes the name of one that is missing.
    if kind != "weights" and not os.path.isfile(name):
        return
    skipped = {*replaced, Path(os.path.realpath(name))}
    for model in _iter_models_with_weight_files(_iter_possible_readers(name), skipped):
        if _keeps_weights_in(model, name):
            other = os.path.relpath(model.path, Path(name).parent)
            raise _refusal(name, f"holds the weights of {other}, which would then load with wrong ones")


def refuse_foreign_weights(name: str | Path, new: Path, model: str | Path) -> None:
    """A weight file gives way only together with the model that reads it, since any other may be anywhere."""
    if _differs(name, new) and not is_weight_file_of(name, model):
        raise OnnxToolsError(
            f"{name} exists, and is not the weight file of a model {model}. Another model may need it. "
            "Choose another name, or remove it."
        )


def refuse_default_name(name: str | Path, new: Path) -> None:
    if _differs(name, new):
        raise OnnxToolsError(f"{name} exists, and differs from the result. Name the file to write with -o.")


def existing_model(name: str | Path) -> Model | None:
    if os.path.isfile(name):
        with suppress(OSError, OnnxToolsError):
            return loader.load(FileSource(name))
    return None


def is_weight_file_of(name: str | Path, model: str | Path) -> bool:
    existing = existing_model(model) if os.path.isfile(name) else None
    return existing is not None and _keeps_weights_in(existing, name)


def _differs(name: str | Path, new: Path) -> bool:
    return os.path.isfile(name) and not filecmp.cmp(name, new, shallow=False)


def _refusal(name: str | Path, reason: str) -> OnnxToolsError:
    return OnnxToolsError(f"{name} {reason}. Choose another name.")


def _keeps_weights_in(model: Model, name: str | Path) -> bool:
    for file in model.external_files:
        if file.path and os.path.realpath(file.path) == os.path.realpath(name):
            return True
        with suppress(OSError):
            if file.path and os.path.samefile(file.path, name):
                return True
    return False


def _is_model(existing: Source, head: bytes) -> bool:
    """A damaged model counts too, and so does the Git LFS pointer to one."""
    seems_one = loader.starts_like_a_model(head) or head.startswith(b"version https://git-lfs")
    if seems_one and existing.label.lower().endswith(_MODEL_SUFFIXES):
        return True
    return existing_model(existing.label) is not None


def _iter_possible_readers(name: str | Path) -> Iterator[Path]:
    """A model keeps its weights in its own folder or below it. Further up, only .onnx files are looked at."""
    for folder in dict.fromkeys([Path(os.path.abspath(name)).parent, Path(os.path.realpath(name)).parent]):
        yield from sorted(folder.glob("*"))
        for above in folder.parents if os.path.isfile(name) else ():
            yield from sorted(above.glob("*.onnx"))


def _iter_models_with_weight_files(paths: Iterable[Path], skipped: set[Path]) -> Iterator[Model]:
    for path in paths:
        with suppress(OSError, OnnxToolsError):
            if path.is_file() and Path(os.path.realpath(path)) not in skipped:
                source = FileSource(path)
                if loader.may_have_weight_files(source):
                    yield loader.load(source)
