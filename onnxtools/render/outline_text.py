"""A module's picture as text and as JSON: its parts in order, each with the values that it reads."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from onnxtools.analysis.inspecting.pictures import Box, Picture
from onnxtools.graph.names import node_name
from onnxtools.model import Value
from onnxtools.render.costs import module_name, repeated
from onnxtools.render.graph_pictures_text import Labels
from onnxtools.render.records_json import value_json
from onnxtools.render.tables import Style
from onnxtools.render.text import escape, type_text
from onnxtools.wording import counted

_ENDS = {"input": "(input)", "output": "(output)", "stub": "(outside)"}
_UNLIMITED = 200


def outline_lines(picture: Picture, style: Style) -> Iterator[str]:
    labels = Labels(picture, width=_UNLIMITED)
    names = _names(picture)
    for box in picture.parts():
        heading = ", ".join([names[box], *labels.costs(box.costs)])
        yield from map(style.bold, style.paragraph(heading, "", "    "))
        rows = [("from", names[source], value) for source, value in _arriving(picture, box)]
        rows += (("to", names[target], value) for target, value in _leaving(picture, box))
        cells = [(way, end, escape(value.name), type_text(labels.type(value))) for way, end, value in rows]
        yield from style.table((), cells, "<")
    notes = labels.caption()
    if picture.left_out:
        notes.append(f"Not shown: {counted(picture.left_out, 'node')} for shapes and weights")
    if notes:
        yield ""
    for note in notes:
        yield from style.paragraph(note, "")


def outline_json(picture: Picture) -> list[dict[str, Any]]:
    names = _names(picture)

    def link(key: str, box: Box, value: Value) -> dict[str, Any]:
        return {key: None if box.value else names[box], **value_json(value)}

    return [
        {
            "name": names[box],
            "kind": box.kind,
            "inputs": [link("from", *arrow) for arrow in _arriving(picture, box)],
            "outputs": [link("to", *arrow) for arrow in _leaving(picture, box)],
        }
        for box in picture.parts()
    ]


def _arriving(picture: Picture, box: Box) -> list[tuple[Box, Value]]:
    arrows = ((source, values) for (source, target), values in picture.arrows.items() if target is box)
    return [(source, value) for source, values in arrows for value in _shown(source, values)]


def _leaving(picture: Picture, box: Box) -> list[tuple[Box, Value]]:
    """Only what leaves the picture. Any other value is listed with its reader."""
    arrows = ((target, values) for (source, target), values in picture.arrows.items() if source is box and target.value)
    return [(target, value) for target, values in arrows for value in _shown(target, values)]


def _shown(end: Box, values: list[Value]) -> list[Value]:
    """Numbered inputs and outputs share a row, and so do the copies of a value in repeated layers."""
    if end.value and end.repeats > 1:
        return [Value(repeated(end.value.name, end.repeats), end.value.type)]
    firsts: dict[object, Value] = {}
    for value in values:
        firsts.setdefault((re.sub(r"\d+", "", value.name), value.type), value)
    return list(firsts.values())


def _names(picture: Picture) -> dict[Box, str]:
    """A name of its own for each box."""
    names = {box: _ENDS[box.kind] for box in picture.boxes if box.value}
    seen: Counter[str] = Counter()
    for box in picture.parts():
        name = escape(_name(box))
        seen[name] += 1
        names[box] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return names


def _name(box: Box) -> str:
    if box.module:
        return "/".join([*map(module_name, box.inside), module_name(box.module)])
    name, last = (node_name(node, "%").rpartition("/")[2] for node in (box.nodes[0], box.nodes[-1]))
    if box.kind == "group":
        return f"{name}..{last} ({counted(len(box.costs), 'node')})"
    operator = box.nodes[0].op_type
    return repeated(name if operator in name else f"{name} ({operator})", box.repeats)
