"""`--test-data`: the inputs and outputs of one run, as files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.data_sets import data_set_folder, existing_files, iter_places
from onnxtools.formats.outputs import OutputFiles
from onnxtools.formats.to_proto import array_proto

_MARK = "onnxtools extract"
"""The `doc_string` of each tensor. It is the last field, so our files end with it."""


class SavedRun:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """A model often comes with test data of its own, which has the same file names and must not be lost."""
        self.folder = data_set_folder(Path(folder))
        self._written: set[Path] = set()
        for path in existing_files(self.folder):
            if not _is_ours(path):
                raise OnnxToolsError(f"{path} was not written by `onnxtools extract`. Choose another folder.")

    def stage(self, outputs: OutputFiles, fed: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        for path, (name, array) in iter_places(self.folder, list(fed.items()), list(expected.items())):
            tensor = array_proto(array, name)
            tensor.doc_string = _MARK
            outputs.stage(path).write_bytes(tensor.SerializeToString())
            self._written.add(path)

    def remove_earlier(self) -> None:
        """A piece with more inputs may have been here, and a test runner would read its files as this one's."""
        for path in existing_files(self.folder):
            if path not in self._written and _is_ours(path):
                path.unlink()


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-len(_MARK), os.SEEK_END)
            return file.read() == _MARK.encode()
    except OSError:
        return False
