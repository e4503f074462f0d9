"""ONNX's layout of test data: `test_data_set_0/input_0.pb`, `output_0.pb` and so on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_DATA_SET = "test_data_set_0"


def data_set_folder(folder: Path) -> Path:
    return folder if folder.name == _DATA_SET else folder / _DATA_SET


def iter_places(folder: Path, inputs: Sequence[T], outputs: Sequence[T]) -> Iterator[tuple[Path, T]]:
    """Each item with the file that is to hold it."""
    for role, items in (("input", inputs), ("output", outputs)):
        for number, item in enumerate(items):
            yield folder / f"{role}_{number}.pb", item


def existing_files(folder: Path) -> list[Path]:
    """Those that a test runner would read."""
    return [path for pattern in ("input_*.pb", "output_*.pb") for path in folder.glob(pattern) if path.is_file()]
