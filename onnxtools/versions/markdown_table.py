"""The table of releases in ONNX's docs/Versioning.md, found by its headers."""

import re
from collections.abc import Iterator
from itertools import takewhile

from onnxtools.versions.onnx_releases import NO_OPSET, Release, ReleaseMap, from_cells, merge

# In the order of `from_cells`. "IR version" was once "File format version", and "Opset" was "Operator set".
_COLUMNS = (
    re.compile(r"(^| )onnx (release|version)|^release"),
    re.compile(r"(^| )(ir|file format)( |$)"),
    re.compile(r"ai\.onnx(?![.\w])|^(opset|operator set)( version)?$"),
    re.compile(r"ai\.onnx\.ml|(^| )ml( |$)"),
    re.compile(r"training"),
)
_REQUIRED = 3
_RULE = re.compile(r":?-+:?")
_LINK = re.compile(r"\[([^\[\]]*)\]\([^()]*\)")
_BLANKS = ("", "\N{EN DASH}", "\N{EM DASH}", "n/a")


def read_table(page: str) -> ReleaseMap:
    """The releases on the page, with a warning for each row that can't be read. No releases if it has no table."""
    releases: list[Release] = []
    warnings: list[str] = []
    for (_, header), *rows in _iter_tables(page):
        columns = _find_columns(header)
        if None in columns[:_REQUIRED]:
            continue
        width = max(at or 0 for at in columns) + 1
        for line, cells in rows:
            try:
                releases.append(_release(cells, columns, width))
            except ValueError as error:
                warnings.append(f"line {line} is left out: {error}.")
    return ReleaseMap(merge((), releases), tuple(warnings))


def _iter_tables(page: str) -> Iterator[list[tuple[int, list[str]]]]:
    """Each table as its line numbers and cells: the header, then the rows."""
    lines = enumerate(page.splitlines(), 1)
    previous = ""
    for number, line in lines:
        if "|" in line and "|" in previous and "-" in line and all(map(_RULE.fullmatch, filter(None, _cells(line)))):
            rows = takewhile(lambda numbered: "|" in numbered[1], lines)
            yield [(at, _cells(text)) for at, text in ((number - 1, previous), *rows)]
        previous = line


def _cells(line: str) -> list[str]:
    plain = re.sub(r"[*`]", "", _LINK.sub(r"\1", line)).lower().strip()
    return [" ".join(cell.split()) for cell in plain.removeprefix("|").split("|")]


def _find_columns(header: list[str]) -> list[int | None]:
    """Each column gets the most specific meaning that fits it, so "ai.onnx version" is not the release."""
    columns: list[int | None] = [None] * len(_COLUMNS)
    for position, title in enumerate(header):
        meanings = [meaning for meaning, pattern in enumerate(_COLUMNS) if pattern.search(title)]
        if meanings and columns[meanings[-1]] is None:
            columns[meanings[-1]] = position
    return columns


def _release(cells: list[str], columns: list[int | None], width: int) -> Release:
    # A page that was cut short ends in a short row, whose last number may have lost a digit.
    if len(cells) < width:
        raise ValueError(f"it has {len(cells)} of the table's {width} cells")
    chosen = ("" if at is None else cells[at] for at in columns)
    name, *versions = (NO_OPSET if cell in _BLANKS else cell for cell in chosen)
    return from_cells(name.removeprefix("v"), *versions)
