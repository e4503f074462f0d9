"""`--test-data`: the inputs and outputs of each run, as files."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.data_sets import data_set_folder, existing_files, iter_places
from onnxtools.formats.outputs import OutputFiles
from onnxtools.formats.to_proto import array_proto

_MARK = "onnxtools extract"
"""The `doc_string` of each tensor. It is the last field, so our files end with it."""
_ANONYMIZED_MARK = f"anonymized by {_MARK}"
_DATA_SETS = "test_data_set_*"


class DataSets:
    """A folder for each run, in the layout of ONNX's own tests."""

    def __init__(self, folder: str | os.PathLike[str], count: int, *, anonymized: bool) -> None:
        """A model often comes with test data of its own, which has the same file names and must not be lost."""
        self.folder = data_set_folder(Path(folder)).parent
        self._mark = _ANONYMIZED_MARK if anonymized else _MARK
        self._written: set[Path] = set()
        for path in (path for number in range(count) for path in existing_files(self.data_set(number))):
            if not _ends_with(path, _MARK):
                raise OnnxToolsError(f"{path} was not written by `onnxtools extract`. Choose another folder.")

    def data_set(self, number: int) -> Path:
        return self.folder / _DATA_SETS.replace("*", str(number))

    def stage(self, outputs: OutputFiles, number: int, fed: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        for path, (name, array) in iter_places(self.data_set(number), list(fed.items()), list(expected.items())):
            tensor = array_proto(array, name)
            tensor.doc_string = self._mark
            outputs.stage(path).write_bytes(tensor.SerializeToString())
            self._written.add(path)

    def remove_earlier(self, outputs: OutputFiles) -> None:
        """A piece with more inputs or samples may have been here, and a test runner would read its files too."""
        for path in (path for folder in self.folder.glob(_DATA_SETS) for path in existing_files(folder)):
            if path not in self._written and _ends_with(path, _MARK):
                outputs.remove(path)


def iter_real_data(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """The test data of these values, in a folder or one below it, unless it is anonymized."""
    for data_set in (*folder.glob(_DATA_SETS), *folder.glob(f"*/{_DATA_SETS}")):
        for path in existing_files(data_set):
            with suppress(OSError, DecodeError):
                if not _ends_with(path, _ANONYMIZED_MARK) and onnx.load_tensor(path).name in names:
                    yield path


def _ends_with(path: Path, mark: str) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-len(mark), os.SEEK_END)
            return file.read() == mark.encode()
    except OSError:
        return False
