"""The output of `map-version`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from onnxtools.render.text import escape
from onnxtools.versions.lookup import VersionMatch
from onnxtools.versions.onnx_releases import Release
from onnxtools.versions.runtime_releases import OLDEST_SUPPORTED_OPSET
from onnxtools.wording import counted

if TYPE_CHECKING:
    from onnxtools.versions.refresh import VersionMapUpdate

_HEADER = "ONNX", "IR", "ai.onnx", "ai.onnx.ml", "ai.onnx.training", "ONNX Runtime"


def match_lines(found: VersionMatch, *, reverse: bool, verbose: bool) -> Iterator[str]:
    release = found.release
    if release is None:
        yield "Unknown ONNX version"
    else:
        yield f"ONNX version {release.onnx_version}" + (f": {_release_versions(release)}" if reverse else "")
    if not verbose or found.ir_version is None:
        return
    if not reverse:
        yield f"versions: {_versions(found.ir_version, found.opset, found.ml_opset)}"
        if release:
            yield f"newest in that release: {_release_versions(release)}"
    old = found.min_onnxruntime and found.opset is not None and found.opset < OLDEST_SUPPORTED_OPSET
    caveat = f" (only opsets from {OLDEST_SUPPORTED_OPSET} on are sure to run)" if old else ""
    yield f"oldest ONNX Runtime that accepts these versions: {found.min_onnxruntime or 'none known'}{caveat}"


def miss_note(found: VersionMatch, newest: Release) -> str:
    """What to tell a user whose versions match no release."""
    if found.ir_version is None:
        return f"The map ends at {newest.onnx_version}. --list shows its releases, and --update refreshes it."
    asked = _versions(found.ir_version, found.opset, found.ml_opset)
    if reader := found.oldest_reader:
        return f"No release has {asked}. The oldest that can read such a model is {_named(reader)}."
    if found.ir_version < 1 or (found.opset is not None and found.opset < 1):
        return f"No release has {asked}: versions start at 1."
    return f"No known release can read {asked}. The newest is {_named(newest)}; --update refreshes the map."


def _named(release: Release) -> str:
    return f"ONNX {release.onnx_version} (IR {release.ir_version}, opset {release.opset})"


def _release_versions(release: Release) -> str:
    return _versions(release.ir_version, release.opset, release.ml_opset, release.training_opset)


def _versions(*versions: int | None) -> str:
    labels = "IR", "opset", "ai.onnx.ml", "ai.onnx.training"
    return ", ".join(f"{label} {each}" for label, each in zip(labels, versions, strict=False) if each is not None)


def match_json(found: VersionMatch) -> dict[str, Any]:
    return {
        "onnx_version": found.release and found.release.onnx_version,
        "ir_version": found.ir_version,
        "opset": found.opset,
        "ml_opset": found.ml_opset,
        "release": found.release and asdict(found.release),
        "oldest_reader": found.oldest_reader and found.oldest_reader.onnx_version,
        "min_onnxruntime": found.min_onnxruntime,
    }


def list_json(matches: Iterable[VersionMatch]) -> list[dict[str, Any]]:
    return [{**asdict(each.release), "min_onnxruntime": each.min_onnxruntime} for each in matches if each.release]


def list_lines(matches: Iterable[VersionMatch]) -> Iterator[str]:
    rows = [list(_HEADER)]
    for entry in list_json(matches):
        rows.append(["-" if cell is None else str(cell) for cell in entry.values()])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def update_json(update: VersionMapUpdate) -> dict[str, Any]:
    return {"path": str(update.path), "added": update.added, "changed": update.changed}


def update_lines(update: VersionMapUpdate) -> Iterator[str]:
    newest = update.releases[-1].onnx_version
    yield f"Updated {escape(str(update.path))}: the map has {counted(len(update.releases), 'release')}, up to {newest}"
    for label, names in (("added", update.added), ("changed", update.changed)):
        if names:
            yield f"{label}: {', '.join(names)}"
