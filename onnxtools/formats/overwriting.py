"""The one rule for which existing files an output may replace. docs/command-line.md states it for users."""

import filecmp
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from onnxtools.errors import OnnxToolsError
from onnxtools.formats import loader
from onnxtools.model import Model
from onnxtools.sources.source import FileSource, Source, file_id

Kind = Literal["model", "weights", "arrays", "other"]
"""What is written: a model, the weight file of one, an .npz archive, or anything else."""

_Identity = str | tuple[int, int] | None
"""A file's real path, or its device and inode."""

_MODEL_SUFFIXES = (".onnx", ".ort")


class NeededFiles:
    """The inputs of a call, and the weight files of other models. Each folder is searched for those once."""

    def __init__(self, inputs: Iterable[Model | Source]) -> None:
        self._inputs: dict[_Identity, str] = {}
        self._readers: dict[_Identity, list[Path]] = {}
        self._searched: set[tuple[Path, str]] = set()
        for given in inputs:
            source = given._source if isinstance(given, Model) else given
            what = "the input" if isinstance(given, Model) else "an input of this call"
            for identity in (source.file_id, os.path.realpath(source.place) if source.place else None):
                self._inputs.setdefault(identity, what)
            for weights in _weight_identities(given) if isinstance(given, Model) else ():
                self._inputs.setdefault(weights, "a weight file of the input")

    def refuse_input(self, name: str | Path) -> None:
        for identity in _identities(name):
            if identity in self._inputs:
                raise _refusal(name, f"is {self._inputs[identity]}, which is never written over")

    def refuse_weight_file(self, name: str | Path, kind: Kind, replaced: Container[Path]) -> None:
        """`replaced` are the real paths that the same call writes. A model among them gives up its weight file."""
        exists = os.path.isfile(name)
        # A new weight file does harm also where it takes the name of one that is missing.
        if kind != "weights" and not exists:
            return
        for folder in (Path(os.path.abspath(name)).parent, Path(os.path.realpath(name)).parent):
            self._search(folder, "*")
            # A model keeps its weights in its own folder or below it.
            for above in folder.parents if exists else ():
                self._search(above, "*.onnx")
        for reader in (path for identity in _identities(name) for path in self._readers.get(identity, ())):
            if Path(os.path.realpath(reader)) not in replaced:
                other = os.path.relpath(reader, Path(name).parent)
                raise _refusal(name, f"holds the weights of {other}, which would then load with wrong ones")

    def _search(self, folder: Path, pattern: str) -> None:
        if (folder, pattern) in self._searched:
            return
        self._searched.add((folder, pattern))
        for path in sorted(folder.glob(pattern)):
            with suppress(OSError, OnnxToolsError):
                if path.is_file() and loader.may_have_weight_files(source := FileSource(path)):
                    for identity in _weight_identities(loader.load(source)):
                        self._readers.setdefault(identity, []).append(path)


def refuse_other_kind(name: str | Path, kind: Kind) -> None:
    if not os.path.isfile(name):
        return
    existing = FileSource(name)
    head = existing.read_start(loader.HEAD_BYTES)
    if kind != "arrays" and head.startswith(b"PK\x03\x04") and b".npy" in head:
        raise _refusal(name, "is an .npz archive, and would be replaced by another kind of file")
    if kind != "model" and _is_model(existing, head):
        raise _refusal(name, "is a model, and would be replaced by another kind of file")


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
    return existing is not None and not _weight_identities(existing).isdisjoint(_identities(name))


def _differs(name: str | Path, new: Path) -> bool:
    return os.path.isfile(name) and not filecmp.cmp(name, new, shallow=False)


def _refusal(name: str | Path, reason: str) -> OnnxToolsError:
    return OnnxToolsError(f"{name} {reason}. Choose another name.")


def _identities(name: str | Path) -> list[_Identity]:
    """A hard link has another path, and a missing file has no inode."""
    with suppress(OSError):
        return [os.path.realpath(name), file_id(os.stat(name))]
    return [os.path.realpath(name)]


def _weight_identities(model: Model) -> set[_Identity]:
    return {identity for file in model.external_files if file.path for identity in _identities(file.path)}


def _is_model(existing: Source, head: bytes) -> bool:
    """A damaged model counts too, and so does the Git LFS pointer to one."""
    seems_one = loader.starts_like_a_model(head) or head.startswith(b"version https://git-lfs")
    if seems_one and existing.label.lower().endswith(_MODEL_SUFFIXES):
        return True
    return existing_model(existing.label) is not None
