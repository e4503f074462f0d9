"""Aligned tables in plain text. rich would wrap names to the terminal's width, and takes minutes on a large graph."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_BAR_CELLS = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"
_WIDEST_COLUMN = 100


@dataclass(frozen=True, slots=True)
class Style:
    bars: bool = False
    colour: bool = False

    def bold(self, text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m" if self.colour else text

    def bar(self, share: float | None) -> str:
        if not self.bars or not share:
            return ""
        whole, part = divmod(max(round(share * _BAR_CELLS * 8), 1), 8)
        bar = ("█" * whole + _EIGHTHS[part]).rstrip()
        return f"\x1b[36m{bar}\x1b[0m" if self.colour else bar


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """`align` has "<" or ">" for each column. Cells must be safe to print, and those past `align` are not padded."""
    everything = [header, *rows] if header else rows
    widths = [
        max((width for row in everything if (width := _width(row[column])) <= _WIDEST_COLUMN), default=0)
        for column in range(len(align))
    ]
    for row in everything:
        cells = list(row)
        for column, (side, width) in enumerate(zip(align, widths, strict=True)):
            padding = " " * (width - _width(cells[column]))
            cells[column] = padding + cells[column] if side == ">" else cells[column] + padding
        yield ("  " + "  ".join(cells)).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
