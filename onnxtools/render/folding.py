"""One row for numbered inputs or outputs, as in `past.{0-29}.key (x30)`."""

import re
from collections.abc import Hashable, Iterable, Sequence

from onnxtools.render.text import escape

_NUMBER = re.compile(r"[0-9]{1,9}")


def folded(values: Iterable[tuple[str, Hashable]]) -> list[tuple[str, list[int]]]:
    """Each row's name, safe to print, and the positions of its values.

    A value is a name and a kind. Three or more fold if they are of one kind and their names differ in one number.
    """
    groups: dict[Hashable, dict[int, str]] = {}
    for position, (name, kind) in enumerate(values):
        groups.setdefault((*_NUMBER.split(name), kind), {})[position] = name
    rows = []
    for group in groups.values():
        names = list(group.values())
        columns = list(zip(*map(_NUMBER.findall, names), strict=True))
        if len(names) < 3 or sum(len(set(column)) > 1 for column in columns) != 1:
            rows += [(escape(name), [position]) for position, name in group.items()]
            continue
        pieces = zip(_NUMBER.split(names[0]), [*map(_span, columns), ""], strict=True)
        name = "".join(piece + number for piece, number in pieces)
        rows.append((f"{escape(name)} (x{len(names)})", list(group)))
    return rows


def _span(numbers: Sequence[str]) -> str:
    ordered = sorted(set(numbers), key=int)
    if len(ordered) == 1:
        return ordered[0]
    if int(ordered[-1]) - int(ordered[0]) + 1 == len(ordered):
        return f"{{{ordered[0]}-{ordered[-1]}}}"
    return f"{{{','.join(ordered if len(ordered) <= 4 else [*ordered[:2], '...', ordered[-1]])}}}"
