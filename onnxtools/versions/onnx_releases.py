"""Which ONNX release brought which IR and opset versions: the bundled table, and the user's refresh of it."""

import json
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from onnxtools import bundled
from onnxtools.records import record

FILE_NAME = "onnx-versions.json"
STORED_FORMAT = 1
"""The layout of the user's map. Every later release must still read each earlier one."""
RELEASE_NAME = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}")
NO_OPSET = "-"
_KEYS = (
    "onnx_version",
    "ir_version",
    "opset_version_ai_onnx",
    "opset_version_ai_onnx_ml",
    "opset_version_ai_onnx_training",
)


@record()
class Release:
    """An ONNX release and the newest versions that it defines. An opset is None where its domain didn't exist yet."""

    onnx_version: str
    ir_version: int
    opset: int
    ml_opset: int | None = None
    training_opset: int | None = None


@record()
class ReleaseMap:
    """The known releases of ONNX, with their IR versions and opsets."""

    releases: tuple[Release, ...]
    """Oldest first."""
    warnings: tuple[str, ...] = ()

    def match(self, ir_version: int, opset: int) -> Release | None:
        """The first release with that IR and that opset, else the first with that IR and a higher opset."""
        fitting = [each for each in self.releases if each.ir_version == ir_version and each.opset >= opset >= 1]
        return min(fitting, key=lambda each: each.opset != opset, default=None)

    def oldest_reader(self, ir_version: int, opset: int, ml_opset: int = 0) -> Release | None:
        """The first release that knows all these versions."""
        for each in self.releases:
            if each.ir_version >= ir_version and each.opset >= opset and (each.ml_opset or 0) >= ml_opset:
                return each
        return None

    def find(self, name: str) -> Release | None:
        """The release of that name. "1.16" is 1.16.0, and "1.4" is 1.4.1, the first of its series in the table."""
        wanted = tuple(map(int, name.split(".")))
        for each in self.releases:
            if (*release_key(each.onnx_version), 0, 0, 0)[: len(wanted)] == wanted:
                return each
        return None


def release_key(name: str) -> tuple[int, ...]:
    """Sorts 1.9 before 1.10, and is the same for "1.2" and "1.2.0"."""
    parts = [int(part) for part in name.split(".")]
    while len(parts) > 1 and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def merge(old: Iterable[Release], new: Iterable[Release]) -> tuple[Release, ...]:
    """Both, oldest first. A new row replaces the old row of the same release."""
    by_key = {release_key(each.onnx_version): each for each in (*old, *new)}
    return tuple(by_key[key] for key in sorted(by_key))


def to_row(release: Release) -> dict[str, str]:
    cells = release.onnx_version, release.ir_version, release.opset, release.ml_opset, release.training_opset
    return {key: NO_OPSET if cell is None else str(cell) for key, cell in zip(_KEYS, cells, strict=True)}


def from_cells(name: str, ir_version: str, opset: str, ml_opset: str, training_opset: str) -> Release:
    """Raises ValueError for a cell that is not a version."""
    if not RELEASE_NAME.fullmatch(name):
        raise ValueError(f"{name[:40]!r} is not a release number")
    ml, training = (None if cell == NO_OPSET else _number(cell) for cell in (ml_opset, training_opset))
    return Release(name, _number(ir_version), _number(opset), ml, training)


def _number(cell: str) -> int:
    if not (cell.isascii() and cell.isdecimal() and len(cell) < 10):
        raise ValueError(f"{cell[:40]!r} is not a version number")
    return int(cell)


def from_rows(rows: Any) -> tuple[Release, ...]:
    """Read a list of `to_row` objects from JSON. Raises ValueError for anything else."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("it has no list of releases")
    return tuple(from_cells(*(str(row.get(key, NO_OPSET)) for key in _KEYS)) for row in rows)


def bundled_releases() -> tuple[Release, ...]:
    return from_rows(json.loads(bundled.read_text(FILE_NAME)))


def stored_path() -> Path:
    """Where `map-version --update` keeps the user's map."""
    if folder := os.environ.get("ONNXTOOLS_DATA_DIR"):
        return Path(folder, FILE_NAME)
    import platformdirs

    return platformdirs.user_data_path("onnxtools", appauthor=False) / FILE_NAME


def release_map() -> ReleaseMap:
    """The bundled releases with the user's refreshed ones. A stored map that can't be used is only a warning."""
    path = stored_path()
    try:
        stored = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        stored = None
    except OSError as error:
        return _without_stored(path, f"can't be read ({error.strerror})")
    return _with_stored(path, stored)


def match(ir_version: int, opset: int) -> Release | None:
    return release_map().match(ir_version, opset)


@lru_cache(maxsize=1)
def _with_stored(path: Path, stored: bytes | None) -> ReleaseMap:
    if stored is None:
        return ReleaseMap(bundled_releases())
    try:
        document = json.loads(stored)
        version = document.get("format") if isinstance(document, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no format version")
        if version > STORED_FORMAT:
            return _without_stored(path, f"has format {version}, from a newer onnxtools")
        return ReleaseMap(merge(bundled_releases(), from_rows(document.get("releases"))))
    except (ValueError, RecursionError) as error:
        return _without_stored(path, f"is damaged ({error})")


def _without_stored(path: Path, problem: str) -> ReleaseMap:
    remedy = "Run `onnxtools map-version --update`, or delete it."
    warning = f"the stored version map {path} {problem}, so the bundled one is used. {remedy}"
    return ReleaseMap(bundled_releases(), (warning,))
