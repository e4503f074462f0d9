"""`inspect --graph` and `--module`: which picture to draw."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnxtools.analysis.inspecting.inspection import shape_warnings
from onnxtools.analysis.inspecting.lookup import NameFinder
from onnxtools.analysis.inspecting.neighbourhood import neighbourhood
from onnxtools.analysis.inspecting.outline import Outliner
from onnxtools.analysis.inspecting.pictures import Picture, Scene
from onnxtools.model import Node
from onnxtools.shapes.results import ModelShapes


def draw(
    shapes: ModelShapes, *, names: Sequence[str], radius: int, only: Collection[Node] | None
) -> tuple[Picture, dict[str, tuple[str, ...]]]:
    """A picture, and the nearest names to each that is missing.

    It shows the neighbourhood of the names. Without any, it is the outline of the nodes in `only`, or of the model.
    """
    scene = Scene(shapes)
    if names:
        found, missing = NameFinder(shapes.index).find_all(names)
        picture = neighbourhood(scene, found, radius)
    else:
        picture, missing = Outliner(scene, only=only).whole(), {}
    picture.warnings[:0] = shape_warnings(shapes)
    return picture, missing


def children(shapes: ModelShapes, only: Collection[Node] | None) -> Picture:
    """The outline of a module or of the model, with no submodule opened, in the order of a run."""
    outliner = Outliner(Scene(shapes), boxes=0, only=only)
    picture = outliner.whole()
    picture.boxes = outliner.in_order(picture.boxes)
    picture.warnings[:0] = shape_warnings(shapes)
    return picture
