"""Aligned tables in plain text, which fit the terminal. rich breaks numbers, and takes minutes on a large graph.

In a table that is too wide, the widest columns of text give way first, and columns of figures last. A cell that starts
with a long name loses the middle of that name. Any other cell goes on in the next line. A pipe gets every cell whole.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from onnxtools.render.wrapping import HEAD_SHARES, NUMBER, SHORTEST_NAME, middle, screen_width, text_width, words, wrap

Rows = Sequence[Sequence[str]]

_GAP = "  "
_SCREEN = -1
_SHORTEST_BAR, _LONGEST_BAR = 5, 20
_EIGHTHS = " ▏▎▍▌▋▊▉"
_WIDEST_COLUMN = 100
"""In a pipe, a wider cell sticks out and doesn't move the other rows."""
_WIDEST_FIGURE = 28
"""A wider cell among the figures is a formula."""
_BRANCHES = re.compile("[ │├└─]*")
_NO_NAME = re.compile(rf"[\[(].*|.*=.*|\W?{NUMBER.pattern}\W?( .*)?")


class Items(str):
    """A cell that lists items between commas. It loses the last of them, and so takes one line."""


class Style:
    """How text is set: with bars and colour or without, and in how many columns. A `width` of None is no limit."""

    def __init__(self, bars: bool = False, colour: bool = False, width: int | None = _SCREEN) -> None:
        self.bars, self.colour = bars, colour
        self.width = screen_width() if width == _SCREEN else width

    @staticmethod
    def of_stdout() -> "Style":
        terminal = sys.stdout.isatty()
        return Style(terminal, terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")

    def bold(self, text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m" if self.colour else text

    def paragraph(self, text: str, indent: str = _GAP, hanging: str | None = None) -> list[str]:
        return wrap(text, self.width, indent, hanging)

    def table(
        self, header: Sequence[str], rows: Rows, align: str, shares: Sequence[float | None] = ()
    ) -> Iterator[str]:
        """`align` has "<" for each column of text and ">" for each of figures. Further columns are text.

        Cells must be safe to print. `shares` gives the first rows a bar each, in the room that is left.
        """
        everything = [header, *rows] if header else rows
        align = align.ljust(max(map(len, everything), default=0), "<")
        columns = list(zip_longest(*everything, fillvalue=""))
        if self.width is None:
            widths = _whole_widths(columns)
            fitted = list(map(_whole, columns))
            room = _LONGEST_BAR
        else:
            widths = _fitted_widths(columns, align, self.width)
            fitted = list(map(_column_lines, columns, widths, align))
            room = self.width - sum(widths) - len(_GAP) * (len(widths) + 1)
        for cells, share in zip_longest(zip(*fitted, strict=True), [None, *shares] if header else shares):
            bar = self._bar(share, room)
            for parts in zip_longest(*cells, fillvalue=""):
                yield _GAP.join(("", *map(_padded, parts, widths, align), bar)).rstrip()
                bar = ""

    def _bar(self, share: float | None, room: int) -> str:
        if not self.bars or not share or room < _SHORTEST_BAR:
            return ""
        whole, part = divmod(max(round(share * min(room, _LONGEST_BAR) * 8), 1), 8)
        bar = ("█" * whole + _EIGHTHS[part]).rstrip()
        return f"\x1b[36m{bar}\x1b[0m" if self.colour else bar


def table_lines(header: Sequence[str], rows: Rows, align: str) -> Iterator[str]:
    """`Style.table`, for standard output."""
    return Style().table(header, rows, align)


def tree_lines(indent: str | None, *, last: bool) -> tuple[str, str]:
    """What comes before a name in a tree, and the `indent` of its children. None is the top, which has no lines."""
    if indent is None:
        return "", ""
    if last:
        return f"{indent}└─ ", f"{indent}   "
    return f"{indent}├─ ", f"{indent}│  "


def _padded(text: str, width: int, side: str) -> str:
    padding = " " * (width - text_width(text))
    return padding + text if side == ">" else text + padding


def _whole_widths(columns: Rows) -> list[int]:
    widths = []
    for column in columns:
        widths.append(max((width for width in map(text_width, column) if width <= _WIDEST_COLUMN), default=0))
    return widths


def _fitted_widths(columns: Rows, align: str, screen: int) -> list[int]:
    room = screen - len(_GAP) * len(columns)
    widths = [min(max(map(text_width, column)), screen) for column in columns]
    if sum(widths) <= room:
        return widths
    # First the figures stay on one line, then they may break between words, and last the names get shorter still.
    for figure, name in ((_WIDEST_FIGURE, SHORTEST_NAME + 4), (0, SHORTEST_NAME), (0, SHORTEST_NAME // 2)):
        least = [_least_width(column, side, figure, name) for column, side in zip(columns, align, strict=True)]
        while sum(widths) > room and (yielding := [at for at, width in enumerate(widths) if width > least[at]]):
            widths[max(yielding, key=widths.__getitem__)] -= 1
    return widths


def _least_width(column: Sequence[str], side: str, figure: int, name: int) -> int:
    least = name if side == "<" else 0
    for cell in set(column):
        if side == ">":
            least = max(least, min(text_width(cell), figure))
        for word in words(cell):
            if not _NO_NAME.fullmatch(word) and side == "<":
                continue
            least = max(least, min(text_width(word), name), *map(len, NUMBER.findall(word)))
    return least


def _whole(column: Sequence[str]) -> list[tuple[str, ...]]:
    return [(cell,) for cell in column]


def _column_lines(column: Sequence[str], width: int, side: str) -> list[tuple[str, ...]]:
    """The lines of each cell. Names are cut at the place that leaves the most of them different."""
    best: list[tuple[str, ...]] = []
    for head_share in HEAD_SHARES:
        cells = [tuple(_cell_lines(cell, width, side, head_share)) for cell in column]
        best = max(best, cells, key=lambda choice: len(set(choice)))
        if len(set(best)) == len(set(column)):
            break
    return best


def _cell_lines(cell: str, width: int, side: str, head_share: float) -> list[str]:
    if text_width(cell) <= width:
        return [cell]
    if side == ">":
        return wrap(cell, width)
    if isinstance(cell, Items):
        return [_first_items(cell, width)]
    text = _BRANCHES.sub("", cell, count=1)
    branches = cell.removesuffix(text)
    if len(branches) > width // 2:  # Deep in a tree, the lines would leave no room for the name.
        branches = branches[len(branches) - width // 2 :]
    room = width - len(branches)
    name, space, rest = text.partition(" ")
    if not _NO_NAME.fullmatch(name):
        left = room - text_width(space + rest)
        text = middle(name, left if left >= min(SHORTEST_NAME, room // 2) else room, head_share) + space + rest
    return wrap(text, width, branches, " " * len(branches))


def _first_items(cell: str, width: int) -> str:
    first, *others = cell.split(", ")
    more = ", ..." if others else ""
    kept = middle(first, width - len(more))
    for item in others:
        if text_width(f"{kept}, {item}{more}") > width:
            break
        kept += f", {item}"
    return kept + more
