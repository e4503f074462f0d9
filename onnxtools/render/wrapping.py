"""Text in a given number of a terminal's columns. Nothing here cuts through a number."""

import os
import re
import sys
import unicodedata
from contextlib import suppress

SHORTEST_NAME = 16
HEAD_SHARES = 0.4, 0.6, 0.2, 0.8, 0.05
"""How much of a shortened name may come before the cut, the usual share first."""
_DOTS = "..."
_DEFAULT_WIDTH = 80
NUMBER = re.compile(r"\d+(?:[,.]\d+)*(?:e[-+]?\d+)?%?")
_KEPT_TOGETHER = (
    r"\d (?=(?:[KMGTP]iB|ms|dB|[BkMGT])\b)",  # 4.5 MiB
    r"(?<=\w) (?=\[[^][]{0,22}\]|\([\d,]+\)|\d+%)",  # A name, and its short shape, count or share.
    r"\[[^][]{0,22}\]",
    r"\([^()]{0,32}\)",
    r"`[^`]{0,24}`",
    r"--[a-z-]+ (?=\S*=)",
)
_WORD = re.compile(rf"(?:{'|'.join(_KEPT_TOGETHER)}|\S)+")
_FACTOR = re.compile(r".+?(?:(?<!\*)\*(?![*\d])|(?<!\d) |$)")
_CHARACTER = re.compile(f"{NUMBER.pattern}|.")


def screen_width() -> int | None:
    """The columns of the terminal on standard output, where COLUMNS has the last word. None for a pipe or a file."""
    if not sys.stdout.isatty():
        return None
    with suppress(KeyError, ValueError):
        if (stated := int(os.environ["COLUMNS"])) > 0:
            return stated
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stdout.fileno()).columns or _DEFAULT_WIDTH
    return _DEFAULT_WIDTH


def text_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def words(text: str) -> list[str]:
    """The pieces between which a line may break."""
    return _WORD.findall(text)


def middle(name: str, width: int, head_share: float = HEAD_SHARES[0]) -> str:
    """A name loses its middle. The last step of a path tells it from its neighbours, and is kept before the head."""
    if text_width(name) <= width:
        return name
    pieces = _CHARACTER.findall(name)
    room = width - len(_DOTS)
    last_step = text_width(name.rpartition("/")[2]) if "/" in name else 0
    head = "".join(_first(pieces, min(int(room * head_share), room - last_step)))
    tail = _first(pieces[::-1], room - text_width(head))
    return head + _DOTS + "".join(reversed(tail))


def _first(pieces: list[str], width: int) -> list[str]:
    """As many as fit."""
    for count, piece in enumerate(pieces):
        width -= text_width(piece)
        if width < 0:
            return pieces[:count]
    return pieces


def wrap(text: str, width: int | None, indent: str = "", hanging: str | None = None) -> list[str]:
    """All of the text, on as many lines as it takes. Those after the first start with `hanging`, or else `indent`."""
    if width is None or text_width(indent + text) <= width:
        return [indent + text]
    hanging = indent if hanging is None else hanging
    room = width - max(text_width(indent), text_width(hanging))
    lines, line, started = [], indent, False
    for word in words(text):
        gap = " " if started else ""
        for piece in _pieces(word, room):
            if started and text_width(line + gap + piece) > width:
                lines.append(line.rstrip())
                line, gap = hanging, ""
            line += gap + piece
            gap, started = "", True
    return [*lines, line]


def _pieces(word: str, width: int) -> list[str]:
    """A word that is longer than a line breaks at a space or between factors, or else between characters."""
    if text_width(word) <= width:
        return [word]
    pieces = []
    for factor in _FACTOR.findall(word):
        pieces += [factor] if text_width(factor) <= width else _CHARACTER.findall(factor)
    return pieces
