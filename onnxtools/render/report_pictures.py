"""A picture as the report's data: texts and coordinates, which the page draws itself.

Graphviz gets only empty boxes of the right sizes. That keeps the model's names away from it, takes a tenth of the bytes
of its SVG, and lets the page choose colours for its theme and its measure.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from onnxtools.analysis.costs.results import ModuleCost
from onnxtools.analysis.inspecting.pictures import Box, Picture
from onnxtools.render.graph_pictures import effort, nested
from onnxtools.render.graph_pictures_text import Labels
from onnxtools.render.sampled import Sampled

# In pixels, for the font sizes of report.css. The page narrows a line that its font makes wider than this.
_TITLE_LETTER, _LETTER, _LINE, _PADDING = 7.6, 6.4, 14, 9
_LETTERS = 30


class Sketch:
    """A picture on its way through Graphviz."""

    def __init__(self, picture: Picture, numbers: Sampled, spare_lines: Callable[[Box], int]) -> None:
        """`spare_lines` says for how many more lines a box keeps room."""
        self.picture = picture
        self.labels = Labels(picture, width=_LETTERS, numbers=numbers)
        self._ids = {box: number for number, box in enumerate(picture.boxes)}
        self._lines = {box: self.labels.box(box) for box in picture.boxes}
        self._arrow_lines = [self._arrow(*ends) for ends in picture.arrows]
        self._spare_lines = spare_lines
        self._frames: list[ModuleCost] = []

    def _arrow(self, source: Box, target: Box) -> list[str]:
        """The box of a value already has its shape."""
        if (source.value and source.value.type) or (target.value and target.value.type):
            return []
        return self.labels.arrow(self.picture.arrows[source, target])

    def source(self) -> str:
        lines = [
            f"graph [ranksep=0.22, nodesep=0.22, newrank=true, labeljust=l{effort(self.picture)}];",
            'node [shape=box, fixedsize=true, label=""];',
            "edge [arrowsize=0.7];",
            *nested(self.picture.boxes, self._box_source, self._frame_source),
        ]
        for number, (source, target) in enumerate(self.picture.arrows):
            texts = self._arrow_lines[number]
            label = f", label={_blank(_width(texts, _LETTER) + 8, _LINE * len(texts))}" if texts else ""
            lines.append(f"n{self._ids[source]} -> n{self._ids[target]} [id={number}{label}];")
        return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def _size(self, box: Box) -> tuple[int, int]:
        title, *details = self._lines[box]
        spare = self._spare_lines(box)
        width = max(_width([title], _TITLE_LETTER), _width(details, _LETTER), 104 if spare else 30)
        return width + 2 * _PADDING, _LINE * (1 + len(details) + spare) + _PADDING

    def _box_source(self, box: Box) -> str:
        width, height = self._size(box)
        return f"n{self._ids[box]} [width={width / 72:.3f}, height={height / 72:.3f}];"

    def _frame_source(self, _first: Box, _depth: int, module: ModuleCost) -> tuple[str, str]:
        self._frames.append(module)
        label = _blank(_width([self.labels.module(module)], _TITLE_LETTER), _LINE)
        return f"subgraph cluster_{len(self._frames) - 1} {{ label={label};", "}"

    def data(
        self, layout: dict[str, Any], target: Callable[[Box], Any], place: Callable[[ModuleCost], int]
    ) -> dict[str, Any]:
        """`target` tells what a click on a box leads to, and `place` does for a frame. picture.js names the columns."""
        *_, width, height = _numbers(layout["bb"])
        objects = {item["name"]: item for item in layout.get("objects", ())}
        frames, boxes, arrows = [], [], []
        for number, module in enumerate(self._frames):
            if "bb" in (frame := objects.get(f"cluster_{number}", {})):
                left, bottom, right, top = _numbers(frame["bb"])
                frames.append((left, height - top, right - left, top - bottom, place(module)))
        for box, number in self._ids.items():
            x, y = _numbers(objects[f"n{number}"]["pos"])
            across, down = self._size(box)
            corner = x - across // 2, height - y - down // 2
            boxes.append((*corner, across, down, box.kind, self._lines[box], target(box)))
        for edge in layout.get("edges", ()):
            if "pos" in edge:
                # The tip of the arrow comes first, and then the points of a Bézier curve.
                points = _flipped(edge["pos"], height)
                arrows.append((points, _flipped(edge.get("lp", ""), height), self._arrow_lines[int(edge["id"])]))
        return {
            "size": (width, height),
            "frames": frames,
            "boxes": boxes,
            "arrows": arrows,
            "droppedArrows": self.picture.dropped_arrows,
            "leftOut": self.picture.left_out,
        }


def _width(lines: Sequence[str], letter: float) -> int:
    """A character that takes three bytes or more is taken to be as wide as two letters, as those of Chinese are."""
    lengths = [len(line) + sum(char >= "\u0800" for char in line if not line.isascii()) for line in lines]
    return round(max(lengths, default=0) * letter)


def _blank(width: int, height: int) -> str:
    return f'<<table border="0" fixedsize="true" width="{width}" height="{height}"><tr><td></td></tr></table>>'


def _numbers(text: str) -> list[int]:
    return [round(float(number)) for number in re.findall(r"-?[\d.]+(?:e[-+]?\d+)?", text)]


def _flipped(points: str, height: int) -> list[int]:
    """Graphviz's y runs upward."""
    numbers = _numbers(points)
    numbers[1::2] = [height - y for y in numbers[1::2]]
    return numbers
