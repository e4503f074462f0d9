"""Options whose values are pairs, as in `--rename x=image,y=scores`."""

import argparse
from collections.abc import Iterable
from typing import Any

from onnxtools.errors import OnnxToolsError
from onnxtools.render.text import argument_text, shorten


def add_option(group: argparse._ActionsContainer, flag: str, metavar: str, summary: str, **settings: Any) -> None:
    """It may be repeated, and takes commas between pairs. The parsed value is a list of pairs."""

    def parse(text: str) -> list[tuple[str, str]]:
        pairs = _split(argument_text(text))
        if not pairs or not all(left and right for left, right in pairs):
            raise argparse.ArgumentTypeError(f"{shorten(text, 60)!r} is not {metavar}")
        return pairs

    settings.setdefault("type", parse)
    group.add_argument(flag, metavar=metavar, action="extend", default=[], help=summary, **settings)


def whole_value(text: str) -> list[tuple[str, str]]:
    """One pair, whose value may be empty and may hold commas and "="."""
    key, equals, value = argument_text(text).partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{shorten(text, 60)!r} is not KEY=VALUE")
    return [(key.strip(), value)]


def as_mapping(flag: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise OnnxToolsError(f"{flag}: {key!r} is given twice, with different values.")
    return mapping


def _split(text: str) -> list[tuple[str, str]]:
    """A model's name may hold "," and "=", so a comma ends a pair only after an "=", and the last "=" divides it."""
    entries: list[str] = []
    for piece in text.strip().removesuffix(",").split(","):
        if entries and "=" not in entries[-1]:
            entries[-1] += f",{piece}"
        else:
            entries.append(piece)
    halves = [entry.rpartition("=") for entry in entries]
    return [(left.strip(), right.strip()) for left, _, right in halves]
